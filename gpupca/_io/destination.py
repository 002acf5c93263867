"""Where output may go, and how it arrives there whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gpupca._errors import GpupcaError, InputError
from gpupca._io.formats import is_store
from gpupca._io.urls import Location, PathName, Url, locate, underlying


def check_destination(path: PathName, inputs: Iterable[PathName] = ()) -> Location:
    """Refuse a path that cannot be written or would overwrite an input; else resolve it."""
    location = underlying(locate(path))
    sources = [underlying(locate(source)) for source in inputs]
    if isinstance(location, Url):
        return _check_url(location, sources)
    target = Path(os.path.realpath(os.path.expanduser(location)))
    if str(path).endswith(os.sep) or (os.path.exists(target) and not target.is_file()):
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    if not os.path.isdir(target.parent):
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    exists = os.path.exists(target)
    for source in sources:
        if isinstance(source, Url) or not os.path.exists(source):
            continue
        if exists and target.samefile(source):
            raise overwrites(path, source)
        if is_store(source) and any(map(source.samefile, target.parents)):
            raise _inside(path, source)
    if not os.access(target.parent, os.W_OK) or (exists and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it or its folder is read-only. Write elsewhere.")
    return target


def _check_url(target: Url, sources: list[Location]) -> Url:
    if target.is_web:
        raise InputError(f"Cannot write {target}: web addresses are only read. Write elsewhere.")
    if target.exists() and target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    for source in sources:
        if source == target:
            raise overwrites(target, source)
        if str(target).startswith(f"{source}/") and is_store(source):
            raise _inside(target, source)
    return target


def overwrites(path: object, source: object) -> InputError:
    return InputError(f"Writing {path} would overwrite the input {source}. Use another name.")


def _inside(path: object, source: object) -> InputError:
    return InputError(f"{path} is inside the input {source}. Write to another folder.")


@contextmanager
def explain_write_errors(name: object) -> Iterator[None]:
    """Turn a failure to write into a message that names the file."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise GpupcaError(
            f"Cannot write {name}: {cause}. Make room, or write elsewhere."
        ) from error


@contextmanager
def atomic_output(path: PathName) -> Iterator[Path]:
    """Yield a temporary local file, which replaces ``path`` only if the block succeeds."""
    with Transaction() as transaction, transaction.new(path) as temporary:
        yield temporary


class Transaction:
    """Files that reach their destinations together when its block succeeds, or not at all."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._staged: list[tuple[Any, Any]] = []
        """Each complete file and its destination: two paths, or two URLs."""

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._cleanup:
            if kind is None:
                self._commit()

    @contextmanager
    def new(self, path: PathName) -> Iterator[Path]:
        """Yield the local file that stands for ``path``."""
        target = check_destination(path)
        staged = _hidden_sibling(target, locate(path).suffix)
        self._cleanup.callback(staged.unlink, missing_ok=True)
        if isinstance(staged, Url):
            with tempfile.TemporaryDirectory(prefix="gpupca-") as folder:
                yield Path(folder, staged.name)
                staged.upload(Path(folder, staged.name))
        else:
            staged.touch(exist_ok=False)
            if target.exists():  # a private file stays private
                shutil.copymode(str(target), staged)
            yield staged
            with staged.open("rb+") as file:  # a full disk must show before any file is renamed
                os.fsync(file.fileno())
        self._staged.append((staged, target))

    def make_parents(self, target: Location) -> None:
        """Create the folders of a destination. Local ones that stay empty are removed again."""
        if isinstance(target, Url):
            target.make_parents()
            return
        for folder in reversed(target.parents):
            if not folder.exists():
                folder.mkdir()
                self._cleanup.callback(_remove_if_empty, folder)

    def _commit(self) -> None:
        """The old files are set aside until the last new one is in place."""
        backups = []
        with ExitStack() as undo:
            for staged, target in self._staged[:-1]:
                if target.exists():
                    backups.append(_hidden_sibling(target, target.suffix))
                    undo.callback(_restore, backups[-1], target)
                    target.replace(backups[-1])
                else:
                    undo.callback(target.unlink, missing_ok=True)
                staged.replace(target)
            for staged, target in self._staged[-1:]:
                staged.replace(target)
            undo.pop_all()
        for backup in backups:
            backup.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _restore(backup: Any, target: Any) -> None:
    if backup.exists():
        backup.replace(target)


def _hidden_sibling(target: Location, suffix: str) -> Location:
    """Hidden, so that no glob of shards finds it; with a suffix, for writers that go by it."""
    return target.with_name(f".gpupca-{os.urandom(8).hex()}{suffix}")
