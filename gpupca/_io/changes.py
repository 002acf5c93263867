"""Noticing that a file is no longer the one that was opened."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupca._errors import InputError
from gpupca._io.urls import Location, Url

# More would slow every pass over many shards; fewer would miss more of the edits that keep a file's
# size and time.
_END_BYTES = 1 << 14


def changed(source: object) -> InputError:
    return InputError(
        f"The data changed while it was being used: {source} was rewritten, replaced or removed "
        "after it was opened. Open it again when nothing is writing it."
    )


class Watch:
    """Remembers the state of some files and folders."""

    def __init__(self, paths: Iterable[Location]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}

    def only(self, path: Location) -> Watch:
        """A watch over one of these files, from the state in which it was first seen."""
        watch = Watch(())
        if path in self._stamps:
            watch._stamps[path] = self._stamps[path]
        return watch

    def check(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise changed(path)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check before and after the block."""
        self.check()
        try:
            yield
        except InputError:  # A file that is being rewritten also looks damaged.
            self.check()
            raise
        self.check()


def _stamp(path: Location) -> tuple[object, ...] | None:
    if isinstance(path, Url):
        return path.stamp()
    try:
        return _folder_stamp(path) if path.is_dir() else _file_stamp(path)
    except OSError:
        return None


def _file_stamp(path: Path) -> tuple[int, ...] | None:
    if not path.is_file():  # Opening a pipe would wait for a writer.
        return None
    # Clocks are coarse, and copying tools restore times, so both ends are compared as well.
    status = path.stat()
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(0, status.st_size - _END_BYTES))
        return status.st_size, status.st_mtime_ns, zlib.crc32(head + file.read(_END_BYTES))


def _folder_stamp(path: Path) -> tuple[int, ...]:
    total = 0  # A sum, as the order of a listing is arbitrary.
    for folder, _, names in os.walk(path):
        for name in names:
            if not name.startswith("."):  # such as .DS_Store
                file = os.path.join(folder, name)
                status = os.stat(file)
                total += zlib.crc32(repr((file, status.st_size, status.st_mtime_ns)).encode())
    return (total,)
