"""Arrow IPC, in its file form (Feather 2) and its stream form."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpupca._io.changes import changed
from gpupca._io.columnar import ColumnarReader
from gpupca._io.common import reading
from gpupca._io.options import FileOptions
from gpupca._io.urls import Location

OPTIONS = ("columns", "exclude", "keep_totals")

_FILE_SIGNATURE = b"ARROW1"
_PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def open_file(path: Location, options: FileOptions) -> IpcReader:
    return IpcReader(path, options)


class IpcReader(ColumnarReader):
    def __init__(self, path: Location, options: FileOptions) -> None:
        self._path = path
        self._row_bytes = 0
        self._decoded_bytes = 0
        n_rows = 0
        with self._opened() as file:
            self._is_stream = file.is_stream
            for rows in file.stored_batches():  # The format does not record its length.
                n_rows += len(rows)
                size = rows.get_total_buffer_size()
                self._row_bytes = max(self._row_bytes, size // max(1, len(rows)))
                self._decoded_bytes = max(self._decoded_bytes, file.unmapped_bytes(rows))
            super().__init__(str(path), file, n_rows, options)

    @property
    def buffer_bytes(self) -> int:
        return 2 * self._decoded_bytes  # a record batch, and the one before it

    def record_bytes(self) -> int:
        return self._row_bytes

    @contextmanager
    def _opened(self) -> Iterator[_IpcFile]:
        with reading(self._path, "an Arrow file"), self._path.open("rb") as file:
            yield _IpcFile(self._path, file)

    def new_writer(self, path: Path, schema: Any) -> Any:
        """Begins a file of the same form, for a shard that is written again."""
        new = pa.ipc.new_stream if self._is_stream else pa.ipc.new_file
        return new(str(path), schema)


class _IpcFile:
    """A local file is mapped, since one record batch may be all of it, and larger than memory."""

    def __init__(self, path: Location, file: Any) -> None:
        self._path = path
        self._file = file
        self.is_stream = file.read(len(_FILE_SIGNATURE)) != _FILE_SIGNATURE
        self._map = None
        if isinstance(path, Path):
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.schema_arrow = self._new_reader().schema

    def _new_reader(self) -> Any:
        self._file.seek(0)
        source = self._file if self._map is None else pa.py_buffer(self._map)
        return pa.ipc.open_stream(source) if self.is_stream else pa.ipc.open_file(source)

    def stored_batches(self) -> Iterator[Any]:
        reader = self._new_reader()
        batches = reader
        if not self.is_stream:
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for rows in batches:
            yield rows
            self._release_pages()

    def unmapped_bytes(self, rows: Any) -> int:
        """The memory that a record batch takes because it was fetched or decompressed."""
        buffers = [buffer for column in rows.columns for buffer in column.buffers() if buffer]
        return sum(buffer.size for buffer in buffers if self._map is None or buffer.is_mutable)

    def iter_batches(self, max_rows: int, columns: Sequence[str]) -> Iterator[Any]:
        """Long record batches are cut, and short ones joined."""
        pending: list[Any] = []
        count = 0
        for stored in self.stored_batches():
            rest = stored.select(columns)
            while len(rest):
                pending.append(rest[: max_rows - count])
                rest = rest[len(pending[-1]) :]
                count += len(pending[-1])
                if count == max_rows:
                    yield _copy_joined(pending)
                    self._release_pages()
                    pending = []
                    count = 0
        if pending:
            yield _copy_joined(pending)

    def _release_pages(self) -> None:
        """Pages that were touched would otherwise stay resident."""
        if self._map is None:
            return
        if self._map.size() < len(self._map):  # Reading past the end would kill the process.
            raise changed(self._path)
        if hasattr(self._map, "madvise"):  # not on Windows
            self._map.madvise(mmap.MADV_DONTNEED)


def _copy_joined(batches: list[Any]) -> Any:
    for rows in batches:
        rows.validate()
    table = pa.Table.from_batches(batches)
    columns = [_compact(pa.concat_arrays(column.chunks)) for column in table.columns]
    joined = pa.RecordBatch.from_arrays(columns, schema=table.schema)
    joined.validate(full=True)  # The format has no checksums, and Arrow trusts its offsets.
    return joined


def _compact(column: Any) -> Any:
    """A slice of string views, as polars writes them, keeps the text of every other row too."""
    if not (pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type)):
        return column
    column.validate(full=True)
    return column.cast(_PLAIN_TYPES[column.type]).cast(column.type)
