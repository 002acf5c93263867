"""A matrix on disk that gives slices of itself: dense, CSR or CSC."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca._backends import HOST, Array, HostArray, element_of, read_ahead, spans, sparse
from gpupca._errors import GpupcaError, InputError
from gpupca._io.changes import Watch
from gpupca._sources import budget
from gpupca._sources.batch import Locate
from gpupca._sources.files import READ_SECONDS_PER_BYTE
from gpupca._sources.matrix import as_matrix, bytes_of, require_2d
from gpupca._sources.resident import ResidentSource
from gpupca._sources.source import ROW_START_BYTES, Opening, Source
from gpupca._sources.sparse import SparseTable

ALL = slice(None)
TURNED_SHARE = 1 / 16  # chosen: of the memory limit, for the rows that one reading of a CSC gives
TURNING_COPIES = 4  # derived: those rows in blocks, joined, as CSR, and the rows before them


def open_stored(matrix: Any, name: str, watch: Watch, opening: Opening) -> Source:
    """Load a sparse matrix if there is room, and otherwise read it in batches on each pass.

    A sparse one has a `format`, and its ``indptr`` in its `group`.
    """
    require_2d(matrix.shape)
    n, p = map(int, matrix.shape)
    is_sparse = hasattr(matrix, "format")
    starts = None
    if is_sparse:
        with reading(name):
            starts = np.asarray(matrix.group["indptr"][...])
            length = n if matrix.format == "csr" else p
            if starts.shape != (length + 1,) or starts[0] or (starts[1:] < starts[:-1]).any():
                raise ValueError("its indptr does not fit its shape")
    is_csc = is_sparse and matrix.format == "csc"
    turned_bytes = TURNED_SHARE * budget.allowed_bytes(opening.memory) if is_csc else 0.0
    held_bytes = TURNING_COPIES * turned_bytes
    if is_sparse:
        held_bytes += 2 * ROW_START_BYTES * n
    source = StoredSource(
        n_rows=n,
        n_features=p,
        element=element_of(matrix.dtype),
        backend=HOST,
        result_backend=HOST,
        density=None if starts is None else int(starts[-1]) / max(1, n * p),
        held_bytes=held_bytes,
        matrix=matrix,
        name=name,
        watch=watch,
        starts=starts,
        turned_bytes=turned_bytes,
    )
    size = n * source.row_bytes
    if is_csc:  # which is slow to read by rows
        is_loaded = budget.has_room(opening.memory, size)
    else:  # the solver for wide data needs all of it
        is_loaded = (is_sparse or n < p) and budget.has_room_to_load(opening.memory, size)
    if not is_loaded:
        return source
    with watch.unchanged():
        whole = source.read_slice(ALL, ALL)
    return ResidentSource.of(as_matrix(whole), held_bytes=bytes_of(whole))


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredSource(Source):
    """A matrix that is read from disk on each pass."""

    matrix: Any
    name: str
    watch: Watch
    starts: HostArray | None
    """The ``indptr`` of a sparse matrix."""
    turned_bytes: float
    """How much of a CSC matrix is turned into rows for each reading of the whole."""

    @property
    def seconds_per_byte(self) -> float:
        if self.starts is None or self.matrix.format == "csr":
            return READ_SECONDS_PER_BYTE
        readings = math.ceil((self.n_rows or 0) * self.row_bytes / self.turned_bytes)
        return readings * READ_SECONDS_PER_BYTE

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        batches = self._batches(batch_rows)
        if workers == 1:  # workers would already leave this thread free to read
            batches = read_ahead(batches)
        with self.watch.unchanged():
            for values in batches:
                yield values, None

    def read_slice(self, rows: slice, columns: slice, *, as_csr: bool = True) -> Array:
        """Some of the matrix, checked, since the sparse kernels trust the indices."""
        with reading(self.name):
            values = self.matrix[rows, columns]
            if self.starts is None:
                return np.asarray(values)
            values.check_format(full_check=True)
        return sparse.canonical(values) if as_csr else values

    def _batches(self, batch_rows: int) -> Iterator[Array]:
        batch_bytes = batch_rows * self.row_bytes
        if self.starts is None:
            for span in spans(self.n_rows or 0, batch_rows):
                yield self.read_slice(span, ALL)
        elif self.matrix.format == "csr":
            for span in sparse.spans_by_entries(
                self.starts, batch_rows, self._entries(batch_bytes)
            ):
                yield self.read_slice(span, ALL)
        else:
            for table in map(SparseTable, self._turned(self.starts)):
                for span in table.spans(batch_rows, batch_bytes):
                    yield table.converted(span)

    def _entries(self, size: float) -> float:
        return size / (self.element.size + sparse.INDEX_BYTES)

    def _turned(self, column_starts: HostArray) -> Iterator[Array]:
        """The rows of a CSC matrix, as many at a time as there is room for."""
        n = self.n_rows or 0
        most_entries = self._entries(self.turned_bytes)
        groups = [*sparse.spans_by_entries(column_starts, self.n_features, most_entries / 2)]
        row_starts = np.zeros(n + 1, np.int64)
        for group in groups:
            np.add.at(row_starts[1:], self.read_slice(ALL, group, as_csr=False).indices, 1)
        for span in sparse.spans_by_entries(np.cumsum(row_starts), n, most_entries):
            # Transposed, the columns are rows of a CSR matrix, and stack as they are.
            blocks = [self.read_slice(ALL, group, as_csr=False)[span, :].T for group in groups]
            joined = sparse.stack(blocks)
            del blocks
            yield sparse.canonical(joined.T)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """HDF5, Zarr, zip, their codecs, anndata and SciPy each have errors of their own."""
    try:
        yield
    except (GpupcaError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot be read ({error}). Restore it from a copy, or save it again."
        ) from error
