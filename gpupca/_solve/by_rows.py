"""The Gram operator by rows, AA', for wide data in memory. It is read column by column.

Its vectors have an entry for each row, so they are far cheaper to keep and to orthogonalize than
those by columns. One more pass turns them into components.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpupca._accuracy.contract import Eigen, Errors, Problem, diagonal_variance, require_finite
from gpupca._accuracy.rounding import (
    correlation_powers,
    in_float64,
    near_duplicates_from,
    worst_drift,
)
from gpupca._backends import (
    CHAIN,
    Array,
    Backend,
    HostArray,
    ShiftedRows,
    Sums,
    spans,
    to_host,
)
from gpupca._backends.sparse_kernels import part_of
from gpupca._core.arrays import TINY
from gpupca._core.moments import Columns, Form, Summary, add_outer
from gpupca._eigen.orthogonal import Draws, orthonormalized, row_lengths
from gpupca._errors import RouteFailed
from gpupca._rows.matrix import transposed
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch, even_length
from gpupca._solve.arithmetic import IN_FLOAT64, Arithmetic
from gpupca._solve.gram import (
    Formed,
    Gram,
    Solution,
    input_errors,
    refuse_dominant_columns,
    rounded_mean,
    shift_for,
)

S = TypeVar("S")

DIRECTION_BYTES = 48  # measured: the peak for each entry of the components
BATCH_COLUMNS_PER_ROW = 8  # measured: shorter batches spend too much on adding up their totals
SAFE_UNITS = (1e-8, 1e12)  # derived: between these, float32 products of the data stay in range
LEAST_SQUARED_RATIO = 1e-4  # chosen: squaring the images loses no more than these digits


class ByRows(Gram):
    """The N x N products between the rows. Its batches are columns of the data."""

    def __init__(
        self,
        problem: Problem,
        summary: Summary,
        columns: Columns,
        scan: Scan,
        arithmetic: Arithmetic,
    ) -> None:
        super().__init__(problem, summary, columns, scan, arithmetic)
        source = scan.source
        precision = arithmetic.precision
        refuse_dominant_columns(problem, columns, precision, summary.n_rows)
        values = transposed(source.resident)
        self._n_columns, self.size = values.shape
        # The floors follow from the directions, which come last; until then the lowest must do.
        self.shares = np.full(self.size, columns.shares[~columns.null].min())
        self._multiplier = scan.backend.at(precision)

        roots = np.ones(self.size) if source.weights is None else np.sqrt(source.weights)
        self._constant = self.backend.put(roots / math.sqrt(summary.weight))
        """The unit vector that centering removes."""
        # One common unit can wait until after the products, unless they would leave the range.
        unit = float(columns.units[0])
        if problem.scale is False and SAFE_UNITS[0] < unit < SAFE_UNITS[1]:
            column_factors = None
            self._row_factors = roots / unit
        else:
            column_factors = 1 / columns.units
            self._row_factors = roots

        shift = None
        if problem.center:
            shift = shift_for(summary, precision, sparse=source.density is not None)
        if shift is not None and not source.element.is_float and source.element.size == 1:
            shift = np.rint(shift)  # within a deviation of the mean, and the products are exact
        self._whole = ShiftedRows(values, None if shift is None else shift[:, None], column_factors)

    def _fold(
        self, whole: ShiftedRows, visit: Callable[[ShiftedRows, int], S], merge: Callable[[S, S], S]
    ) -> S:
        """One pass. `visit` takes some of the columns, and where they start."""
        scan = self.scan
        scan.log.passes += 1

        def visit_span(span: slice) -> S:
            with self._multiplier.active():
                return visit(part_of(whole, span), span.start)

        p = self._n_columns
        longest = max(BATCH_COLUMNS_PER_ROW * self.size, scan.batch_rows * p // self.size)
        batches = spans(p, even_length(p, longest, scan.workers))
        return functools.reduce(merge, self._multiplier.map(visit_span, batches, scan.workers))

    def _products(self, whole: ShiftedRows, form: Form, arithmetic: Arithmetic) -> Any:
        def multiply(rows: ShiftedRows, start: int) -> Any:
            return arithmetic.kernel(form, Batch(self.scan.backend, rows.values, start=start))(rows)

        return self._fold(whole, multiply, lambda left, right: left.plus(right))

    def form(self) -> Formed:
        backend = self.backend
        arithmetic = self.arithmetic
        whole = self._whole
        if arithmetic.is_rounded and self.problem.center:  # any mean would make the grid coarser
            whole = whole._replace(shift=rounded_mean(self.summary, arithmetic.precision)[:, None])
        totals = self._products(whole, "scatter", arithmetic)
        matrix = backend.put(totals.second)
        diagonal = to_host(backend.xp.linalg.diagonal(matrix)).copy()
        require_finite(diagonal)
        factors = self._row_factors
        matrix *= backend.put(factors)
        matrix *= backend.put(factors[:, None])
        squares = diagonal * factors**2
        powers = backend.kernels.start_download(correlation_powers(backend, matrix, squares))
        if self.problem.center:
            _project_out(self.backend, matrix, self._constant)
        centered = np.abs(to_host(backend.xp.linalg.diagonal(matrix)))
        measure_drift = functools.partial(self._measure_drift, diagonal)
        return Formed(
            matrix=matrix,
            magnitudes=squares + centered * in_float64(arithmetic.precision),
            shifted_mean=np.zeros(self.size),  # the projection removes it from the errors too
            count_near_duplicates=functools.partial(near_duplicates_from, powers),
            terms=self._n_columns,
            steps=totals.steps * factors if arithmetic.is_rounded else None,
            drift=arithmetic.drift(self.scan.backend, self.size, self._n_columns),
            measure_drift=measure_drift if arithmetic.name == "float32" else None,
        )

    def _measure_drift(self, diagonal: HostArray) -> float:
        """The worst relative error on the diagonal of the products, against a float64 pass."""
        exact = to_host(self._products(self._whole, "diagonal", IN_FLOAT64).second)
        return float((np.abs(exact - diagonal) / (diagonal + TINY)).max())

    def require_safe_units(self) -> None:
        """The scores of a pass are in the units of the data."""
        units = self.columns.units[~self.columns.null]
        if not SAFE_UNITS[0] < units.min() <= units.max() < SAFE_UNITS[1]:
            raise RouteFailed("the columns' units are too far from 1 for products between rows")

    def apply(self, vectors: Array) -> Array:
        row_factors = self.backend.put(self._row_factors)
        scaled = self._centered(vectors) * row_factors
        zeros = self.backend.zeros((vectors.shape[0],))

        def multiply(rows: ShiftedRows, start: int) -> Sums:
            return self._multiplier.kernels.apply(rows, scaled, zeros, self.arithmetic.precision)

        return self._centered(self._fold(self._whole, multiply, Sums.plus).second * row_factors)

    def unseen_errors(self, eigen: Eigen) -> Errors:
        """No row can be larger than all of them together."""
        summary = self.summary
        precision = self.arithmetic.precision
        removed = 0.0 if self._whole.shift is None else self._whole.shift[:, 0]
        squares = summary.norms() ** 2 + summary.weight * (summary.mean - removed) ** 2
        magnitudes = np.full(eigen.kept, (squares / self.columns.units**2).sum())
        return input_errors(eigen.leading, magnitudes, worst_drift(CHAIN, precision), precision)

    def directions(self, found: Solution, held_bytes: float = 0) -> Solution:
        """From the left singular vectors U, by one pass for U'A."""
        backend = self.backend
        _, columns, eigen = found
        assert eigen is not None
        needed = DIRECTION_BYTES * eigen.kept * self._n_columns + held_bytes
        self.problem.reserve(needed, f"{eigen.kept:,} components")
        images = self._images(self._centered(backend.put(eigen.vectors[: eigen.kept, :])))
        vectors = _right_vectors(backend, images, self.problem.seed)
        along = diagonal_variance(backend, vectors, columns.shares)
        return Solution(backend, columns, eigen._replace(vectors=vectors, diagonal_variance=along))

    def _centered(self, vectors: Array) -> Array:
        if not self.problem.center:
            return vectors
        return vectors - (vectors @ self._constant)[:, None] * self._constant

    def _images(self, left: Array) -> Array:
        """``left @ A``, in float64."""
        multiplier = self._multiplier
        precision = self.arithmetic.precision
        matrix = multiplier.put((left * self.backend.put(self._row_factors)).T, precision)
        zeros = multiplier.zeros((left.shape[0],), precision)

        def project(rows: ShiftedRows, start: int) -> list[Array]:
            return [multiplier.kernels.project(rows, matrix, zeros, precision)]

        parts = self._fold(self._whole, project, operator.iadd)
        return self.backend.put(multiplier.join(parts), "float64").T


def _right_vectors(backend: Backend, images: Array, seed: int) -> Array:
    """The right singular vectors of ``U'X``. Normalizing alone would magnify errors in U."""
    squares, axes = backend.kernels.eigh(images @ images.T)
    if squares[-1] > LEAST_SQUARED_RATIO * squares[0]:
        return (axes / backend.put(np.sqrt(squares))[:, None]) @ images
    lengths = backend.put(row_lengths(backend, images) + TINY)
    basis = orthonormalized(backend, images / lengths[:, None], images[:0, :], Draws(backend, seed))
    _, turns = backend.kernels.svd(images @ basis.T)
    return turns @ basis


def _project_out(backend: Backend, matrix: Array, unit_vector: Array) -> None:
    """P M P for P = I - u u', which finishes the centering in float64."""
    image = matrix @ unit_vector
    image = image - (float(image @ unit_vector) / 2) * unit_vector
    add_outer(backend, matrix, image, -1.0, unit_vector)
    add_outer(backend, matrix, unit_vector, -1.0, image)
