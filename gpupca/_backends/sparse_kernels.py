"""Overrides that keep sparse rows sparse, shared by SciPy on the host and CuPy on a card."""

from __future__ import annotations

from collections.abc import Iterator

from gpupca._backends import sparse
from gpupca._backends.arrays import is_sparse, to_host
from gpupca._core.arrays import Array, Precision, spans
from gpupca._core.kernels import Kernels, ShiftedRows, Sums, shift_at


def stays_sparse(rows: ShiftedRows) -> bool:
    """Whether the sparse kernels can take these rows."""
    return sparse.suits(rows.values) and (rows.shift is None or rows.shift.ndim == 1)


def part_of(rows: ShiftedRows, span: slice) -> ShiftedRows:
    """A view of some rows, dense or sparse."""
    values, shift, factors = rows
    return ShiftedRows(
        values=sparse.rows_of(values, span) if is_sparse(values) else values[span, :],
        shift=None if shift is None else shift_at(shift, span),
        factors=None if factors is None else factors[span],
    )


def split_rows(rows: ShiftedRows, length: int) -> Iterator[ShiftedRows]:
    """Views of at most `length` rows each."""
    return (part_of(rows, span) for span in spans(rows.values.shape[0], length))


class SparseKernels(Kernels):
    """A backend's dense overrides call these for rows that pass `stays_sparse`."""

    def _sparse_squares(self, rows: ShiftedRows) -> Sums:
        return Sums(*sparse.column_sums(self._sparse_matrix(rows, "float64"), rows.factors))

    def _sparse_apply(
        self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision
    ) -> Sums:
        backend = self.backend
        columns = backend.xp.ascontiguousarray(backend.put(vectors, precision).T)
        matrix = self._sparse_matrix(rows, precision)
        factors = self._factors(rows, precision)
        scores = matrix @ columns - factors[:, None] * backend.put(centre, precision)
        return self._total([Sums(factors @ scores, (matrix.T @ scores).T)])

    def _sparse_project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        return self._sparse_matrix(rows, precision) @ matrix - minus

    def _sparse_matrix(self, rows: ShiftedRows, precision: Precision) -> Array:
        """B as a sparse matrix on this device."""
        matrix = to_host(rows.values)
        matrix = sparse.with_data(matrix, self.backend.put(matrix.data, precision))
        return sparse.shift_and_weight(matrix, rows.shift, rows.factors)
