"""Wide data in memory, read column by column: the products between its rows."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpupca._accuracy.contract import TINY, Eigen
from gpupca._accuracy.rounding import Drift
from gpupca._backends import Array, Backend, HostArray, Precision, ShiftedRows, Sums, spans, to_host
from gpupca._core.kernels import Int16Sums
from gpupca._core.moments import Summary
from gpupca._core.scaling import Columns
from gpupca._core.spectrum import orthonormalized
from gpupca._solvers.linalg import quantized
from gpupca._solvers.linalg.basis import row_lengths
from gpupca._solvers.linalg.operator import rounded_mean, shift_for
from gpupca._solvers.problem import Draws, Problem
from gpupca._sources.matrix import rows_of, transposed
from gpupca._sources.resident import even_length
from gpupca._sources.scan import Scan

S = TypeVar("S")

DIRECTION_BYTES = 48  # measured: the peak for each entry of the components
BATCH_COLUMNS_PER_ROW = 8  # measured: shorter batches spend too much on adding up their totals
SAFE_UNITS = (1e-8, 1e12)  # derived: between these, float32 products of the data stay in range
LEAST_SQUARED_RATIO = 1e-4  # chosen: squaring the images loses no more than these digits


class Transpose:
    """The shifted and scaled data, with its columns as the rows of batches."""

    def __init__(
        self,
        problem: Problem,
        scan: Scan,
        summary: Summary,
        columns: Columns,
        precision: Precision,
        is_quantized: bool,
    ) -> None:
        source = scan.source
        self._problem = problem
        self._scan = scan
        self.precision = precision
        self.is_quantized = is_quantized
        self.backend = summary.backend
        self.multiplier = scan.backend.at(precision)
        values = transposed(source.resident)
        self.p, self.n = values.shape

        roots = np.ones(self.n) if source.weights is None else np.sqrt(source.weights)
        self.constant = self.backend.put(roots / math.sqrt(summary.weight))
        """The unit vector that centering removes."""
        # One common unit can wait until after the products, unless they would leave the range.
        unit = float(columns.units[0])
        if problem.scale is False and SAFE_UNITS[0] < unit < SAFE_UNITS[1]:
            column_factors = None
            self.row_factors = roots / unit
        else:
            column_factors = 1 / columns.units
            self.row_factors = roots

        shift = None
        self._mean = rounded_mean(summary, precision)[:, None] if problem.center else None
        if problem.center:
            shift = shift_for(summary, precision, sparse=source.density is not None)
        if shift is not None and not source.element.is_float and source.element.size == 1:
            shift = np.rint(shift)  # within a deviation of the mean, and the products are exact
        removed = 0.0 if shift is None else shift
        left_over = summary.weight * (summary.mean - removed) ** 2
        self.total_magnitude = float(((summary.norms() ** 2 + left_over) / columns.units**2).sum())
        """The sum of the squares that are multiplied, over G's trace."""
        self._whole = ShiftedRows(values, None if shift is None else shift[:, None], column_factors)

    def _batch(self, span: slice) -> ShiftedRows:
        values, shift, factors = self._whole
        return ShiftedRows(
            rows_of(values, span),
            None if shift is None else shift[span],
            None if factors is None else factors[span],
        )

    def _fold(self, summarise: Callable[[ShiftedRows], S], merge: Callable[[S, S], S]) -> S:
        return self._fold_spans(lambda span: summarise(self._batch(span)), merge)

    def _fold_spans(self, summarise: Callable[[slice], S], merge: Callable[[S, S], S]) -> S:
        scan = self._scan
        scan.tally.passes += 1

        def visit(span: slice) -> S:
            with self.multiplier.active():
                return summarise(span)

        longest = max(BATCH_COLUMNS_PER_ROW * self.n, scan.batch_rows * self.p // self.n)
        batches = spans(self.p, even_length(self.p, longest, scan.workers))
        return functools.reduce(merge, self.multiplier.map(visit, batches, scan.workers))

    def products(self) -> Array:
        """The N x N matrix, before `row_factors`."""
        scatter = functools.partial(self.multiplier.kernels.scatter, precision=self.precision)
        return self.backend.put(self._fold(scatter, Sums.plus).second)

    def integer_products(self, seed: int) -> Int16Sums:
        """The same from rounded values."""

        def multiply(span: slice) -> Int16Sums:
            batch = self._batch(span)
            if self._mean is not None:  # even a small mean would make the grid coarser
                batch = batch._replace(shift=self._mean[span])
            return quantized.products(batch, seed, span.start)

        return self._fold_spans(multiply, Int16Sums.plus)

    def worst_drift(self) -> Drift:
        if self.is_quantized:
            return quantized.drift_over(self.p)
        chains = self.multiplier.kernels.chains(self.n, self.precision)
        return Drift.worst(chains, self.p, self.precision)

    def measure_drift(self, diagonal: HostArray) -> float:
        """The worst relative error on the diagonal of `products`, against a float64 pass."""
        squares = functools.partial(self.backend.kernels.squares, precision="float64")
        exact = to_host(self._fold(squares, Sums.plus).second)
        return float((np.abs(exact - diagonal) / (diagonal + TINY)).max())

    def multiply(self, vectors: Array) -> Array:
        """``vectors @ G`` in one pass, for the centered N x N matrix G of trace 1."""
        row_factors = self.backend.put(self.row_factors)
        apply = functools.partial(
            self.multiplier.kernels.apply,
            vectors=self._centered(vectors) * row_factors,
            centre=self.backend.zeros((vectors.shape[0],)),
            precision=self.precision,
        )
        return self._centered(self._fold(apply, Sums.plus).second * row_factors)

    def directions(self, eigen: Eigen, held_bytes: float) -> Array:
        """The components, from the eigenvectors of G. It takes a pass."""
        needed = DIRECTION_BYTES * eigen.kept * self.p + held_bytes
        self._problem.reserve(needed, f"{eigen.kept:,} components")
        images = self._images(self._centered(eigen.vectors[: eigen.kept, :]))
        return _right_vectors(self.backend, images, self._problem.seed)

    def _centered(self, vectors: Array) -> Array:
        if not self._problem.center:
            return vectors
        return vectors - (vectors @ self.constant)[:, None] * self.constant

    def _images(self, left: Array) -> Array:
        """``left @ X``, in float64."""
        multiplier = self.multiplier
        matrix = multiplier.put((left * self.backend.put(self.row_factors)).T, self.precision)
        zero = multiplier.zeros((left.shape[0],), self.precision)

        def project(batch: ShiftedRows) -> list[Array]:
            return [multiplier.kernels.project(batch, matrix, zero, self.precision)]

        return self.backend.put(multiplier.join(self._fold(project, operator.iadd)), "float64").T


def _right_vectors(backend: Backend, images: Array, seed: int) -> Array:
    """The right singular vectors of ``U'X``. Normalizing alone would magnify errors in U."""
    squares, axes = backend.kernels.eigh(images @ images.T)
    if squares[-1] > LEAST_SQUARED_RATIO * squares[0]:
        return (axes / backend.put(np.sqrt(squares))[:, None]) @ images
    lengths = backend.put(row_lengths(backend, images) + TINY)
    basis = orthonormalized(backend, images / lengths[:, None], images[:0, :], Draws(backend, seed))
    _, turns = backend.kernels.svd(images @ basis.T)
    return turns @ basis
