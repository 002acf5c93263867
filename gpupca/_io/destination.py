"""Where output may go, and how it arrives there whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupca._errors import InputError
from gpupca._io.paths import PathName
from gpupca._io.zarr import is_zarr


def check_destination(path: PathName, inputs: Iterable[PathName] = ()) -> Path:
    """Refuse a path that cannot be written or would overwrite an input; else resolve it."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if os.fspath(path).endswith(os.sep) or (os.path.exists(target) and not target.is_file()):
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    if not os.path.isdir(target.parent):
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    exists = os.path.exists(target)
    for source in filter(os.path.exists, map(Path, inputs)):
        if exists and target.samefile(source):
            raise InputError(
                f"Writing {path} would overwrite the input {source}. Use another name."
            )
        if is_zarr(source) and any(map(source.samefile, target.parents)):
            raise InputError(f"{path} is inside the input {source}. Write to another folder.")
    if not os.access(target.parent, os.W_OK) or (exists and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it or its folder is read-only. Write elsewhere.")
    return target


@contextmanager
def atomic_output(path: PathName) -> Iterator[Path]:
    """Yield a temporary sibling of ``path``, which replaces it only if the block succeeds."""
    target = check_destination(path)
    # Hidden, so that no glob of shards finds it; the same suffix, for writers that go by it.
    temporary = target.with_name(f".gpupca-{os.urandom(8).hex()}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():  # a private file stays private
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
