"""The Gram operator of the centered, scaled data A, which every solver but the SVD works on.

It is A'A by columns, or AA' by rows (`by_rows.py`), scaled to a trace of 1. The two have the same
eigenvalues. Either can be formed as a matrix, or applied to vectors in one pass over the data.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    Eigen,
    Errors,
    Problem,
    diagonal_variance,
    require_finite,
)
from gpupca._accuracy.rounding import (
    Drift,
    check_null_space,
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
    Precision,
    Sums,
    is_sparse,
    is_wider,
    take,
    to_host,
)
from gpupca._core.arrays import TINY
from gpupca._core.moments import Columns, Summary, add_outer, needed_shift
from gpupca._errors import RouteFailed
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch
from gpupca._solve.arithmetic import IN_FLOAT32, IN_FLOAT64, Arithmetic, summarise

INPUT_EPS = 2  # derived: a value is rounded as it is shifted, and so is a vector's entry
# Measured: on a CPU, measuring the drift of fewer columns costs as much as a float64 product.
LEAST_MEASURED_COLUMNS = 128
# Derived: a mean square below this may have lost terms to underflow.
SMALLEST_SAFE = {"float32": 1e-30, "float64": 1e-290}
# Chosen: how far the squares that were summed in float32 may exceed the centered ones.
MOST_TOTAL_GROWTH = 4
MOST_COLUMN_GROWTH = 64
# Measured: of fewer rows, choosing a shift costs more than finding that one was needed.
LEAST_SAMPLED_ROWS = 2000


class Solution(NamedTuple):
    """What a solver found."""

    backend: Backend
    """Holds the vectors. It may be the host, although a GPU did the work."""
    columns: Columns
    eigen: Eigen | None
    """None if the data has no variance at all."""


class Formed(NamedTuple):
    """The operator as a matrix, with what is known of its rounding. `Rounding` explains these."""

    matrix: Array
    magnitudes: HostArray
    shifted_mean: HostArray
    count_near_duplicates: Callable[[], HostArray]
    """To be called after the eigensolve, whose wait for the device also brings its figures."""
    terms: int
    """How many products were added up for each entry."""
    steps: HostArray | None
    """The spacing of the grid for each column, if the values were rounded to one."""
    drift: Drift
    measure_drift: Callable[[], float] | None


class Gram:
    """What both orientations have. It takes the summary of a first pass over the rows."""

    size: int
    """The length of its vectors, before any zero columns are set aside."""
    shares: HostArray
    """For each entry of a vector, the variance from which the floors follow."""

    def __init__(
        self,
        problem: Problem,
        summary: Summary,
        columns: Columns,
        scan: Scan | None,
        arithmetic: Arithmetic,
    ) -> None:
        self.problem = problem
        self.summary = summary
        self.columns = columns
        self.arithmetic = arithmetic
        self.backend: Backend = summary.backend
        self.rank = columns.rank
        self._scan = scan

    @property
    def scan(self) -> Scan:
        assert self._scan is not None, "moments that were taken earlier can only be formed"
        return self._scan

    def form(self) -> Formed:
        """The whole matrix."""
        raise NotImplementedError

    def apply(self, vectors: Array) -> Array:
        """``vectors @ G``, in one pass."""
        raise NotImplementedError

    def require_safe_units(self) -> None:
        """Raise `RouteFailed` if the products of `apply` could leave the range of their type."""

    def unseen_errors(self, eigen: Eigen) -> Errors:
        """The rounding in `apply` that leaves its products symmetric, and so cannot be measured."""
        raise NotImplementedError

    def directions(self, found: Solution, held_bytes: float = 0) -> Solution:
        """The operator's eigenvectors as directions among the columns, which have true floors."""
        return found

    def completed(self, found: Solution) -> Solution:
        """Directions whose errors are final, with every column in its place."""
        return found

    def finished(self, eigen: Eigen) -> Solution:
        """From eigenpairs whose errors are final, or `RouteFailed` if those are too large."""
        found = self.directions(Solution(self.backend, self.columns, eigen))
        assert found.eigen is not None
        self.problem.contract.enforce(found.eigen)
        return self.completed(found)


class ByColumns(Gram):
    """The p x p covariance. Zero columns are set aside, so that vectors are exactly zero there."""

    def __init__(
        self,
        problem: Problem,
        summary: Summary,
        columns: Columns,
        scan: Scan | None,
        arithmetic: Arithmetic,
        diagonal: HostArray | None = None,
    ) -> None:
        """Giving the `diagonal` of the summary's scatter matrix saves a wait for the device."""
        super().__init__(problem, summary, columns, scan, arithmetic)
        self._diagonal = diagonal
        self._unrounded = summary if summary.grid is None else summary.grid.unrounded
        self.size = len(columns.null)
        self._units = columns.units
        self.keep(~columns.null)

    def keep(self, is_live: HostArray) -> None:
        """Set the other columns aside."""
        self.live = np.flatnonzero(is_live)
        self.shares = self.columns.shares[self.live]

    @functools.cached_property
    def _placed_units(self) -> Array:
        return self.backend.put(self._units)

    def _scaled(self, mean: HostArray) -> HostArray:
        """The vector whose outer product a mean adds to the operator."""
        return mean * math.sqrt(self.summary.weight) / self._units

    def form(self) -> Formed:
        """From a summary that is a scatter matrix, which is used up."""
        summary = self.summary
        backend = self.backend
        units = self._units
        precision = self.arithmetic.precision
        diagonal = summary.diagonal() if self._diagonal is None else self._diagonal
        magnitudes = np.maximum(summary.magnitudes, diagonal) / units / units
        matrix = summary.matrix
        matrix /= self._placed_units
        matrix /= self._placed_units[:, None]
        powers = correlation_powers(backend, matrix, diagonal / units / units)
        powers = backend.kernels.start_download(powers)
        if not self.problem.center:  # add back what the summary took out
            add_outer(backend, matrix, self._restored_mean, 1.0)
            magnitudes += self._scaled(summary.mean) ** 2 * in_float64(precision)

        # A column that only seems to be zero must still show that its eigenvalue is.
        self.keep(~self.columns.null | (magnitudes > 0))
        live = self.live
        self.rank = min(summary.n_rows - self.problem.center, len(live))
        if len(live) < self.size:
            matrix = take(take(matrix, live, 0), live, 1)
        multiplier = backend if self._scan is None else self._scan.backend
        is_worth_measuring = multiplier.at(precision).is_gpu or self.size >= LEAST_MEASURED_COLUMNS
        may_measure = self.arithmetic.name == "float32" and is_worth_measuring
        drift = self.arithmetic.drift(multiplier, self.size, summary.n_rows)
        if summary.grid is not None:
            drift = drift._replace(products=drift.products + summary.grid.drift)
        return Formed(
            matrix=matrix,
            magnitudes=magnitudes[live],
            shifted_mean=self._scaled(summary.shifted_mean)[live],
            count_near_duplicates=lambda: near_duplicates_from(powers)[live],
            terms=summary.n_rows,
            steps=None if summary.grid is None else (summary.grid.steps / units)[live],
            drift=drift,
            measure_drift=functools.partial(self._measure_drift, diagonal) if may_measure else None,
        )

    def _measure_drift(self, diagonal: HostArray) -> float:
        exact = summarise(self.scan, "diagonal", IN_FLOAT64)
        return drift_against(exact, self.summary, diagonal)

    @functools.cached_property
    def _shift(self) -> HostArray | None:
        is_sparse = self.scan.source.density is not None
        return shift_for(self._unrounded, self.arithmetic.precision, sparse=is_sparse)

    @functools.cached_property
    def _shifted_mean(self) -> HostArray:
        summary = self._unrounded
        rest_of_shift = summary.shift if self._shift is None else summary.shift - self._shift
        return rest_of_shift + summary.offset

    @functools.cached_property
    def _placed_mean(self) -> Array:
        return self.backend.put(self._shifted_mean)

    @functools.cached_property
    def _restored_mean(self) -> Array:
        return self.backend.put(self._scaled(self._unrounded.mean))

    def apply(self, vectors: Array) -> Array:
        is_narrowed = len(self.live) < self.size
        if is_narrowed:
            vectors = with_zero_columns(self.backend, vectors, self.live, self.size)
        in_data_units = vectors / self._placed_units
        centre = in_data_units @ self._placed_mean
        precision = self.arithmetic.precision
        task = functools.partial(_products, self._shift, in_data_units, centre, precision)
        # Centering the scores, then this correction, makes the mean's error second order.
        totals, products = map(self.backend.put, self.scan.fold(task, Sums.plus))
        products = (products - totals[:, None] * self._placed_mean) / self._placed_units
        if not self.problem.center:
            products += (vectors @ self._restored_mean)[:, None] * self._restored_mean
        return take(products, self.live, 1) if is_narrowed else products

    def unseen_errors(self, eigen: Eigen) -> Errors:
        scan = self.scan
        precision = self.arithmetic.precision
        values = eigen.leading
        squares = self._unrounded.norms() ** 2 + self.summary.weight * self._shifted_mean**2
        magnitudes = (squares / self._units**2)[self.live]
        along = diagonal_variance(self.backend, eigen.vectors[: eigen.kept, :], magnitudes)
        # A sparse batch may be one running sum, up to twice the planned length. On the host it is
        # then a float64 one, whatever precision was asked for.
        is_sparse = scan.source.density is not None
        is_long = is_sparse and not (scan.backend.is_host and precision == "float32")
        drift = worst_drift(2 * scan.batch_rows if is_long else CHAIN, precision)
        errors = input_errors(values, along, drift, precision)
        if self.problem.center:
            return errors
        of_mean = 2 * drift * np.sqrt(along * values)
        return errors.plus(Errors(of_mean, of_mean))

    def completed(self, found: Solution) -> Solution:
        backend, _, eigen = found
        assert eigen is not None
        check_null_space(self.problem, backend, eigen, self.shares, self.rank)
        if len(self.live) == self.size:
            return found
        vectors = with_zero_columns(backend, eigen.vectors, self.live, self.size)
        return found._replace(eigen=eigen._replace(vectors=vectors))


def _products(
    shift: HostArray | None,
    vectors: Array,
    centre: Array,
    precision: Precision,
    batch: Batch,
) -> Sums:
    kernels = batch.backend.at(precision).kernels
    return kernels.apply(batch.shifted(shift), vectors, centre, precision)


def rounded_mean(summary: Summary, precision: Precision) -> HostArray:
    """The nearest to the mean that can be subtracted exactly as it is, in this precision."""
    return summary.mean.astype(precision).astype(np.float64)


def shift_for(summary: Summary, precision: Precision, *, sparse: bool) -> HostArray | None:
    """What to subtract before multiplying, now that the mean is known."""
    spread = summary.norms() / math.sqrt(summary.weight)
    return needed_shift(rounded_mean(summary, precision), spread, sparse=sparse)


def input_errors(
    values: HostArray, magnitudes: HostArray, drift: float, precision: Precision
) -> Errors:
    """From rounding the operands of a pass, for vectors that lean on squares of these sizes."""
    noise = INPUT_EPS * EPS[precision] * np.sqrt(magnitudes)
    errors = drift * values + noise * (2 * np.sqrt(values) + noise)
    return Errors(errors, errors + noise * math.sqrt(values[0]))


def with_zero_columns(backend: Backend, vectors: Array, live: HostArray, size: int) -> Array:
    """Rows of `size` entries that hold these at the `live` positions, and zero elsewhere."""
    source = np.full(size, len(live))
    source[live] = np.arange(len(live))
    padded = backend.xp.concat([vectors, backend.zeros((vectors.shape[0], 1))], axis=1)
    return take(padded, source, 1)


def drift_against(exact: Summary, summary: Summary, diagonal: HostArray) -> float:
    """The worst relative error of a column's sum or sum of squares, against a float64 pass."""
    sizes = summary.magnitudes + TINY
    mean_errors = (exact.shift - summary.shift) + (exact.offset - summary.offset)
    of_squares = np.abs(diagonal - exact.diagonal()) / sizes
    of_sums = np.abs(mean_errors) * np.sqrt(summary.weight / sizes)
    return float(np.max([of_squares, of_sums]))


def describe_columns(
    problem: Problem, summary: Summary, precision: Precision, scan: Scan | None
) -> Columns:
    """Describe the columns, or raise `RouteFailed` if their squares were out of range."""
    require_finite(summary.magnitudes)
    columns = problem.columns(summary)
    require_finite(columns.spread * columns.spread * columns.divisor)
    if columns.only_rounding is not None:
        is_lost = columns.constant & ~columns.only_rounding & (summary.magnitudes > 0)
        if is_lost.any():
            raise RouteFailed("a column's spread is lost in rounding")
    if scan is None:
        return columns
    element = scan.source.element
    # The squares of a narrower type stay in range, unless it has float32's exponent.
    may_underflow = element.size >= np.dtype(precision).itemsize or element.name == "bfloat16"
    if not (element.is_float and may_underflow) or is_wider(precision, element.precision):
        return columns

    doubtful = summary.magnitudes < SMALLEST_SAFE[precision] * summary.weight
    if problem.scale is not True:  # only a loss that shows beside the total matters
        lost = math.sqrt(np.finfo(precision).tiny)
        doubtful &= lost > EPS["float64"] * columns.spread * columns.scale
    if doubtful.any():
        indices = np.flatnonzero(doubtful)
        varies = functools.partial(_varies, indices, summary.mean[indices])
        if not scan.source.repeatable or scan.fold(varies, operator.or_):
            raise RouteFailed("the squares of the values may underflow")
    return columns


def _varies(indices: HostArray, mean: HostArray, batch: Batch) -> bool:
    """Whether any of these columns holds a value other than its mean."""
    values = to_host(take(batch.values, indices, 1))
    if batch.weights is not None:
        values = take(values, np.flatnonzero(batch.weights), 0)
    if not is_sparse(values):
        return bool((values != mean).any())
    return any((bound.toarray() != mean).any() for bound in (values.min(0), values.max(0)))


class _Unshifted(Arithmetic):
    def shift_of_all(self, whole: Batch) -> None:
        return None


def survey(problem: Problem, scan: Scan, precision: Precision) -> tuple[Summary, Columns]:
    """Means and variances alone, good enough to need no error estimate of their own."""
    if problem.scale is not True and precision == "float32":
        resident = scan.source.resident
        is_short = resident is not None and resident.shape[0] < LEAST_SAMPLED_ROWS
        summary = summarise(scan, "diagonal", _Unshifted(precision) if is_short else IN_FLOAT32)
        columns = describe_columns(problem, summary, precision, scan)
        total_growth = (summary.magnitudes / columns.units**2).sum()
        each_is_sharp = (summary.magnitudes <= MOST_COLUMN_GROWTH * summary.diagonal()).all()
        if columns.spread and total_growth <= MOST_TOTAL_GROWTH and each_is_sharp:
            return summary, columns
    summary = summarise(scan, "diagonal", IN_FLOAT64)
    return summary, describe_columns(problem, summary, "float64", scan)


def refuse_dominant_columns(
    problem: Problem, columns: Columns, precision: Precision, terms: int
) -> None:
    """Give up at once on a route that mixes all the columns into sums of `terms` in one matrix.

    The kth eigenvalue is at most the variance outside the k - 1 largest columns. If rounding
    those is already too much for it, nothing later can pass.
    """
    if problem.wanted.share is not None:
        return
    larger = problem.wanted.among(columns.shares, columns.rank) - 1
    if larger < 1:
        return
    ceiling = np.partition(columns.shares, -larger)[:-larger].sum()
    if EPS[precision] / terms > problem.contract.eigenvalue * ceiling:
        raise RouteFailed("a few columns in large units drown the others")
