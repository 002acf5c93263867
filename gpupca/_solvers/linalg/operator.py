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
from gpupca._core.scaling import Columns
from gpupca._solvers.linalg.passes import survey
from gpupca._solvers.problem import Problem
from gpupca._sources.batch import Batch
from gpupca._sources.scan import Scan

INPUT_EPS = 2  # derived: a value is rounded as it is shifted, and so is a vector's entry


def rounded_mean(summary: Summary, precision: Precision) -> HostArray:
    """The nearest to the mean that can be subtracted exactly as it is, in this precision."""
    return summary.mean.astype(precision).astype(np.float64)


def shift_for(summary: Summary, precision: Precision, *, sparse: bool) -> HostArray | None:
    """What to subtract before multiplying, now that the mean is known."""
    spread = summary.norms() / math.sqrt(summary.weight)
    return needed_shift(rounded_mean(summary, precision), spread, sparse=sparse)


def _products(
    shift: HostArray | None,
    vectors: Array,
    centre: Array,
    precision: Precision,
    batch: Batch,
) -> Sums:
    kernels = batch.backend.at(precision).kernels
    return kernels.apply(batch.shifted(shift), vectors, centre, precision)


class Covariance:
    """The covariance of a scan's rows, scaled to trace 1.

    Making one takes a pass, unless the columns have been `surveyed` already.
    """

    def __init__(
        self,
        problem: Problem,
        scan: Scan,
        precision: Precision,
        surveyed: tuple[Summary, Columns] | None = None,
    ) -> None:
        self.scan = scan
        self.precision = precision
        self.backend = scan.backend.float64_backend
        self.summary, self.columns = surveyed or survey(problem, scan, precision)
        summary = self.summary

        self._shift = shift_for(summary, precision, sparse=scan.source.density is not None)
        rest_of_shift = summary.shift if self._shift is None else summary.shift - self._shift
        self._shifted_mean = rest_of_shift + summary.offset
        self._placed_mean = self.backend.put(self._shifted_mean)
        self._placed_units = self.backend.put(self.columns.units)
        self.restored_mean = None
        """Without centering, the vector whose outer product is added back."""
        if not problem.center:
            scaled_mean = summary.mean * math.sqrt(summary.weight) / self.columns.units
            self.restored_mean = self.backend.put(scaled_mean)

    def multiply(self, vectors: Array) -> Array:
        """``vectors @ C``, in one pass."""
        in_data_units = vectors / self._placed_units
        centre = in_data_units @ self._placed_mean
        task = functools.partial(_products, self._shift, in_data_units, centre, self.precision)
        # Centering the scores, then this correction, makes the mean's error second order.
        totals, products = self.scan.fold(task, Sums.plus)
        products = (products - totals[:, None] * self._placed_mean) / self._placed_units
        if self.restored_mean is not None:
            products += (vectors @ self.restored_mean)[:, None] * self.restored_mean
        return products

    def unseen_errors(self, eigen: Eigen, live: HostArray | slice = slice(None)) -> Errors:
        """The rounding that leaves the products symmetric, and so cannot be measured."""
        values = eigen.leading
        squares = self.summary.norms() ** 2 + self.summary.weight * self._shifted_mean**2
        magnitudes = (squares / self.columns.units**2)[live]
        leaning = leaned_on(self.backend, eigen.vectors[: eigen.kept, :], magnitudes)
        is_sparse = self.scan.source.density is not None
        # A sparse batch may be one running sum, up to twice the planned length. On the host it is
        # then a float64 one, whatever precision was asked for.
        is_long = is_sparse and not (self.scan.backend.is_host and self.precision == "float32")
        drift = worst_drift(2 * self.scan.batch_rows if is_long else CHAIN, self.precision)
        errors = input_errors(values, leaning, drift, self.precision)
        if self.restored_mean is None:
            return errors
        of_mean = 2 * drift * np.sqrt(leaning * values)
        return errors.plus(Errors(of_mean, of_mean))


def input_errors(
    values: HostArray, leaning: HostArray, drift: float, precision: Precision
) -> Errors:
    """From rounding the operands of a pass, for vectors that lean on squares of these sizes."""
    noise = INPUT_EPS * EPS[precision] * np.sqrt(leaning)
    errors = drift * values + noise * (2 * np.sqrt(values) + noise)
    return Errors(errors, errors + noise * math.sqrt(values[0]))
