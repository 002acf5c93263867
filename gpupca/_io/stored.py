"""A matrix on disk that gives slices of itself: dense, CSR or CSC."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca._backends import HOST, Array, HostArray, element_of, read_ahead, spans, sparse
from gpupca._errors import GpupcaError, InputError, require
from gpupca._io.changes import Watch
from gpupca._io.source import READ_SECONDS_PER_BYTE
from gpupca._rows import budget
from gpupca._rows.layout import Layout
from gpupca._rows.matrix import bytes_of, require_2d
from gpupca._rows.source import ROW_START_BYTES, Batch, Reading, Source
from gpupca._rows.sparse import SparseTable
from gpupca._rows.tables import ArrayTable

TURNED_SHARE = 1 / 16  # chosen: of the memory limit, for the rows that one reading of a CSC gives
TURNING_COPIES = 4  # derived: those rows in blocks, joined, as CSR, and the rows before them
LARGEST_INT32 = 2**31 - 1  # derived


@contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    """HDF5, Zarr, zip, their codecs, anndata and SciPy each have errors of their own."""
    try:
        yield
    except (GpupcaError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot be read ({error}). Restore it from a copy, or save it again."
        ) from error


class StoredSparse:
    """The three vectors of a CSR or CSC matrix. A slice of it is of rows, or of columns for CSC."""

    def __init__(
        self, format_name: str, shape: tuple[int, ...], data: Any, indices: Any, starts: HostArray
    ) -> None:
        require_2d(shape)
        self.is_csc = format_name == "csc"
        self.shape = shape
        self.dtype = data.dtype
        self.starts = starts.astype(np.int64)
        self._data = data
        self._indices = indices
        self._library = require("scipy.sparse", "sparse", "A sparse file")
        count, self._length = shape[::-1] if self.is_csc else shape
        if starts.shape != (count + 1,) or starts[0] or (np.diff(self.starts) < 0).any():
            raise ValueError("its indptr does not fit its shape")

    def __getitem__(self, span: slice) -> Array:
        starts = self.starts[span.start : span.stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        indices = self._indices[entries]
        # The sparse kernels trust the indices.
        if len(indices) and not 0 <= indices.min() <= indices.max() < self._length:
            raise ValueError("an index is outside its shape")
        index_type = np.int32 if max(len(indices), *self.shape) <= LARGEST_INT32 else np.int64
        indices = indices.astype(index_type, copy=False)
        arrays = (self._data[entries], indices, (starts - starts[0]).astype(index_type))
        matrix = self._library.csr_array(arrays, shape=(len(starts) - 1, self._length))
        return matrix.T if self.is_csc else matrix


def open_stored(matrix: Any, name: str, watch: Watch, layout: Layout) -> Source:
    """Load a `StoredSparse` if there is room. Otherwise, read it in batches on each pass."""
    require_2d(matrix.shape)
    n, p = map(int, matrix.shape)
    is_sparse = isinstance(matrix, StoredSparse)
    is_csc = is_sparse and matrix.is_csc
    turned_bytes = TURNED_SHARE * budget.allowed_bytes(layout.memory) if is_csc else 0.0
    held_bytes = TURNING_COPIES * turned_bytes
    if is_sparse:
        held_bytes += 2 * ROW_START_BYTES * n
    source = Source(
        n_rows=n,
        n_features=p,
        element=element_of(matrix.dtype),
        density=int(matrix.starts[-1]) / max(1, n * p) if is_sparse else None,
        held_bytes=held_bytes,
    )
    reader = _StoredReader(matrix, name, watch, source, turned_bytes)
    size = n * source.row_bytes
    if is_csc:  # which is slow to read by rows
        is_loaded = budget.has_room(layout.memory, size)
    else:  # the solver for wide data needs all of it
        is_loaded = (is_sparse or n < p) and budget.has_room_to_load(layout.memory, size)
    if not is_loaded:
        readings = 1 + math.ceil(size / turned_bytes) if is_csc else 1
        return source._replace(read=reader.read, seconds_per_byte=readings * READ_SECONDS_PER_BYTE)
    with watch.unchanged():
        whole = reader.read_slice(slice(0, p if is_csc else n))
    if is_sparse:
        whole = sparse.canonical(whole)
    return ArrayTable(whole, is_canonical=is_sparse).whole(held_bytes=bytes_of(whole))


@dataclass
class _StoredReader:
    """Reads a matrix from disk on each pass."""

    matrix: Any
    """A `StoredSparse`, or an open HDF5 or Zarr array."""
    name: str
    watch: Watch
    described: Source
    turned_bytes: float
    """How much of a CSC matrix is turned into rows for each reading of the whole. Otherwise 0."""

    def read(self, reading: Reading) -> Iterator[Batch]:
        batches = self._batches(reading.length)
        if reading.workers == 1:  # workers would already leave this thread free to read
            batches = read_ahead(batches)
        with self.watch.unchanged():
            for values in batches:
                yield Batch(HOST, values)

    def read_slice(self, span: slice) -> Array:
        with explaining_damage(self.name):
            return self.matrix[span]

    def _batches(self, batch_rows: int) -> Iterator[Array]:
        batch_bytes = batch_rows * self.described.row_bytes
        if self.described.density is None:
            yield from map(self.read_slice, spans(self.matrix.shape[0], batch_rows))
        elif self.matrix.is_csc:
            for table in map(SparseTable, self._turned()):
                yield from map(table.converted, table.spans(batch_rows, batch_bytes))
        else:
            most_entries = self._entries_in(batch_bytes)
            for span in sparse.spans_by_entries(self.matrix.starts, batch_rows, most_entries):
                yield sparse.canonical(self.read_slice(span))

    def _entries_in(self, size: float) -> float:
        return size / (self.described.element.size + sparse.INDEX_BYTES)

    def _turned(self) -> Iterator[Array]:
        """The rows of a CSC matrix, as many at a time as there is room for."""
        n, p = self.matrix.shape
        most_entries = self._entries_in(self.turned_bytes)
        groups = [*sparse.spans_by_entries(self.matrix.starts, p, most_entries / 2)]
        row_starts = np.zeros(n + 1, np.int64)
        for group in groups:
            np.add.at(row_starts[1:], self.read_slice(group).indices, 1)
        for span in sparse.spans_by_entries(np.cumsum(row_starts), n, most_entries):
            # Transposed, the columns are rows of a CSR matrix, and stack as they are.
            joined = sparse.stack([self.read_slice(group)[span, :].T for group in groups])
            yield sparse.canonical(joined.T)
