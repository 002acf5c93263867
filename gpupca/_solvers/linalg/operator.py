"""The covariance matrix as a product with vectors, one pass over the rows each."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._accuracy.contract import EPS, Eigen, Errors, leaned_on
from gpupca._accuracy.rounding import worst_drift
from gpupca._backends import CHAIN, Array, HostArray, Precision, Sums
from gpupca._core.centering import needed_shift
from gpupca._core.moments import Summary
from gpupca._solvers.linalg.passes import survey
from gpupca._solvers.problem import Problem
from gpupca._sources.base import Rows
from gpupca._sources.batch import Batch


def rounded_mean(summary: Summary, precision: Precision) -> HostArray:
    return summary.mean.astype(precision).astype(np.float64)


def shift_for(summary: Summary, precision: Precision, *, sparse: bool) -> HostArray | None:
    spread = summary.norms() / math.sqrt(summary.weight)
    return needed_shift(rounded_mean(summary, precision), spread, sparse=sparse)


def _products(
    shift: HostArray | None, vectors: Array, centre: Array, precision: Precision, block: Batch
) -> Sums:
    return block.backend.at(precision).kernels.apply(
        block.shifted(shift), vectors, centre, precision
    )


class Covariance:
    """Scaled to trace 1."""

    def __init__(self, problem: Problem, rows: Rows, precision: Precision) -> None:
        self.rows, self.precision, self.backend = rows, precision, rows.backend.float64_backend
        self.summary, self.columns = summary, columns = survey(problem, rows, precision)
        self._shift = shift_for(summary, precision, sparse=rows.density is not None)
        self._offset = (
            summary.shift - (0 if self._shift is None else self._shift)
        ) + summary.offset
        self._put_offset, self._units = map(self.backend.put, (self._offset, columns.units))
        self.restored_mean = None
        """Without centering, the vector whose outer product is added back."""
        if not problem.center:
            root = math.sqrt(summary.weight)
            self.restored_mean = self.backend.put(summary.mean * root / columns.units)

    def __call__(self, vectors: Array) -> Array:
        raw = vectors / self._units
        centre = raw @ self._put_offset
        task = functools.partial(_products, self._shift, raw, centre, self.precision)
        # Centering the scores, then this correction, makes the mean's error second order.
        totals, products = self.rows.fold(task, Sums.plus)
        products = (products - totals[:, None] * self._put_offset) / self._units
        if self.restored_mean is not None:
            products += (vectors @ self.restored_mean)[:, None] * self.restored_mean
        return products

    def unseen_errors(self, eigen: Eigen, live: HostArray | slice = slice(None)) -> Errors:
        """The rounding that leaves the products symmetric, and so cannot be measured."""
        summary, values = self.summary, eigen.leading
        squares = (summary.norms() ** 2 + summary.weight * self._offset**2) / self.columns.units**2
        along = leaned_on(self.backend, eigen.vectors[: eigen.kept, :], squares[live])
        chain = CHAIN if self.rows.density is None else 2 * self.rows.batch_rows
        bias = worst_drift(chain, self.precision)
        noise = 2 * EPS[self.precision] * np.sqrt(along)
        error = bias * values + noise * (2 * np.sqrt(values) + noise)
        if self.restored_mean is not None:
            error += 2 * bias * np.sqrt(along * values)
        return Errors(error, error + noise * math.sqrt(values[0]))
