"""A dense or sparse matrix in memory, as it is or converted on each pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpupca._backends import Array, HostArray, element_of, is_sparse, spans, sparse
from gpupca._sources import budget
from gpupca._sources.base import Rows, refuse_too_few
from gpupca._sources.batch import Batch, numbered, offset_by
from gpupca._sources.matrix import Matrix, density_of, rows_of
from gpupca._sources.tables import ArrayTable, MemoryTable

UNEVEN = 1.25  # a sparse slab may have this many times the average's entries before it is cut
SCAN_SHARE = 1 / 32  # of the memory limit, for the rows that are looked over at once


class ResidentRows(Rows):
    may_change = False

    def __init__(self, matrix: Matrix, locate: Callable[[int], str] = numbered) -> None:
        values, backend, result_backend, names = matrix
        super().__init__(backend, result_backend, element_of(values.dtype), values.shape, names)
        self.resident = self._values = values
        self.density = density_of(values)
        self._locate = locate

    @property
    def _current(self) -> Array:
        """The matrix, or its copy on the backend's device while there is one."""
        return self._values if self.resident is None else self.resident

    def whole(self) -> Batch:
        return Batch(self.backend, self._current, self.weights, 0, self._locate, self.names)

    def _spans(self, length: int, most_bytes: float) -> Iterator[slice]:
        values = self._current
        if self.density is None:
            return spans(values.shape[0], length)
        return ArrayTable(Matrix(values, self.backend, self.result_backend, None)).spans(
            length, most_bytes
        )

    def batches(self) -> Iterator[tuple[Array, Callable[[int], str] | None]]:
        length = even_length(self._current.shape[0], self.batch_rows, self.workers)
        for span in self._spans(length, UNEVEN * self.batch_rows * self.row_bytes):
            yield rows_of(self._current, span), offset_by(self._locate, span.start)

    def common_shift(self) -> tuple[HostArray | None] | None:
        if self.drops_gaps or not self.whole().n_rows:
            return None
        return (self.whole().shift(),)

    def drop_gaps(self, memory: int | None) -> None:
        """Copy the complete rows if there is room. Otherwise every pass leaves out the rest."""
        whole = self.whole()
        n = whole.values.shape[0]
        scan_bytes = SCAN_SHARE * (memory or budget.SMALL_BYTES / SCAN_SHARE)
        length = max(1, int(scan_bytes / max(self.row_bytes, 8)))
        with self.backend.active():
            parts = map(whole.part, self._spans(length, scan_bytes))
            dropped = sum(int(np.count_nonzero(part.rows_with("isnan"))) for part in parts)
            refuse_too_few(n - dropped, dropped=True)
            if not dropped:
                return
            # Each kept row also has its old number, and perhaps a weight.
            copy_bytes = n * (self.row_bytes + 16)
            if not budget.has_room(memory, copy_bytes, self.backend):
                self.resident = None
                self.drops_gaps = True
                return
            kept = whole.without_gaps()
        self.resident = self._values = kept.values
        self.weights = kept.weights
        self._locate = kept.locate
        self.n_rows = n - dropped
        self.rows_dropped = dropped
        self.held_bytes += copy_bytes


class ConvertedRows(Rows):
    """Data for whose converted copy there is no room."""

    seconds_per_byte = 1e-9

    def __init__(self, source: MemoryTable, origin: HostArray | None, memory: int | None) -> None:
        super().__init__(
            source.backend, source.result_backend, source.element(), source.shape, source.names
        )
        self._data = source
        self.origin = origin
        self.may_change = source.may_change
        if source.stored_entries is not None:
            self.density = source.stored_entries / math.prod(source.shape)
            self.held_bytes = 8 * source.shape[0]  # where each row starts
        scan_rows = SCAN_SHARE * budget.allowed_bytes(memory) / max(self.row_bytes, 8)
        self.batch_rows = max(1, int(min(self.batch_rows, scan_rows)))

    def batches(self) -> Iterator[tuple[Array, None]]:
        for span in self._data.spans(self.batch_rows, self.batch_rows * self.row_bytes):
            yield self._data.rows(span, self.origin), None


def even_length(n_rows: int, longest: int, workers: int) -> int:
    """A length that gives every worker the same number of equal runs."""
    return max(1, math.ceil(n_rows / (workers * max(1, math.ceil(n_rows / (workers * longest))))))


def transposed(values: Array) -> Array:
    return sparse.canonical(values.T) if is_sparse(values) else values.T
