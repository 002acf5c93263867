"""SciPy matrices that are not canonical CSR, and must be copied to become it."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from gpupca._backends import Array, Element, HostArray, element_of, spans, sparse
from gpupca._rows.matrix import require_2d
from gpupca._rows.tables import SCAN_ENTRIES, MemoryTable


class SparseTable(MemoryTable):
    may_lose_digits = False
    stored_entries: int

    def __init__(self, matrix: Array) -> None:
        require_2d(matrix.shape)
        self._matrix = matrix
        self._element = element_of(matrix.dtype)
        self.shape = matrix.shape
        self.stored_entries = matrix.nnz
        self.is_sliceable = matrix.format in ("csr", "csc", "coo", "lil")

    def converted(self, span: slice) -> Array:
        matrix = self._matrix
        if span.stop - span.start == self.shape[0]:
            return sparse.canonical(matrix)
        if matrix.format == "coo":
            return sparse.canonical(_coo_rows(matrix, span))
        if not self.is_sliceable:
            return sparse.rows_of(self._whole, span)
        return sparse.canonical(matrix[span, :])

    def exact(self, span: slice, column: int) -> HostArray:
        return self.converted(span)[:, [column]].toarray()[:, 0]

    def element(self) -> Element:
        return self._element

    def copy_bytes(self) -> float:
        entry_bytes = self._element.size + self._index_bytes
        return self.stored_entries * entry_bytes + self.shape[0] * self._index_bytes

    def spans(self, most_rows: int, most_bytes: float) -> Iterator[slice]:
        most_entries = most_bytes / (self._element.size + self._index_bytes)
        if self.shape[0] <= most_rows and self.stored_entries <= most_entries:
            return spans(self.shape[0], most_rows)
        return sparse.spans_by_entries(self._starts, most_rows, most_entries)

    @property
    def _index_bytes(self) -> int:
        matrix = self._matrix
        indices = matrix.row if matrix.format == "coo" else getattr(matrix, "indices", None)
        return sparse.INDEX_BYTES if indices is None else int(indices.itemsize)

    @functools.cached_property
    def _whole(self) -> Array:
        return sparse.canonical(self._matrix)

    @functools.cached_property
    def _starts(self) -> HostArray:
        """How many entries come before each row, as in CSR's ``indptr``."""
        matrix = self._matrix
        if matrix.format == "csr":
            return matrix.indptr
        if not self.is_sliceable:
            return self._whole.indptr
        starts = np.zeros(self.shape[0] + 1, np.int64)
        if matrix.format == "lil":
            starts[1:] = np.fromiter(map(len, matrix.rows), np.int64)
        else:
            rows = matrix.row if matrix.format == "coo" else matrix.indices
            for span in spans(self.stored_entries, SCAN_ENTRIES):
                np.add.at(starts[1:], rows[span], 1)
        return np.cumsum(starts, out=starts)


def _coo_rows(matrix: Array, span: slice) -> Array:
    """Some rows of a COO matrix, found without an array as long as its entries."""
    found = [np.empty(0, np.intp)]
    for part in spans(matrix.nnz, SCAN_ENTRIES):
        rows = matrix.row[part]
        found.append(part.start + np.flatnonzero((rows >= span.start) & (rows < span.stop)))
    entries = np.concatenate(found)
    places = (matrix.row[entries] - span.start, matrix.col[entries])
    shape = (span.stop - span.start, matrix.shape[1])
    return type(matrix)((matrix.data[entries], places), shape=shape)
