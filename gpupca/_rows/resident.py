"""A dense or sparse matrix in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from gpupca._backend import Array, HostArray, element_of, is_sparse, spans, sparse
from gpupca._rows.base import Rows, refuse_too_few
from gpupca._rows.block import Block, numbered, offset_by
from gpupca._rows.matrix import Matrix, density_of, rows_of


class ResidentRows(Rows):
    resident: Array

    def __init__(self, matrix: Matrix, locate: Callable[[int], str] = numbered) -> None:
        values, backend, home, names = matrix
        super().__init__(backend, home, element_of(values.dtype), values.shape, names)
        self.resident, self.density, self._locate = values, density_of(values), locate

    def whole(self) -> Block:
        return Block(self.backend, self.resident, self.weights, 0, self._locate, self.names)

    def batches(self) -> Iterator[tuple[Array, Callable[[int], str] | None]]:
        n = self.resident.shape[0]
        for span in spans(n, even_length(n, self.slab_rows, self.workers)):
            yield rows_of(self.resident, span), offset_by(self._locate, span.start)

    def common_shift(self) -> tuple[HostArray | None] | None:
        return (self.whole().shift(),) if self.whole().n_rows else None

    def drop_gaps(self) -> None:
        with self.backend.active():
            kept = self.whole().without_gaps()
        self.rows_dropped = self.resident.shape[0] - kept.values.shape[0]
        self.resident, self.weights, self._locate = kept.values, kept.weights, kept.locate
        self.n_rows = kept.values.shape[0]
        refuse_too_few(kept.values.shape[0], dropped=True)


def even_length(n_rows: int, longest: int, workers: int) -> int:
    """A length that gives every worker the same number of equal runs."""
    return max(1, math.ceil(n_rows / (workers * max(1, math.ceil(n_rows / (workers * longest))))))


def transposed(values: Array) -> Array:
    return sparse.canonical(values.T) if is_sparse(values) else values.T
