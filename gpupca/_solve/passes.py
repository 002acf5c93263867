"""Passes over the rows that end in a summary, and the arithmetic in which they multiply.

Their functions may be sent to other processes.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, Problem, require_finite
from gpupca._accuracy.rounding import Drift
from gpupca._backends import (
    HOST,
    Backend,
    HostArray,
    Precision,
    ShiftedRows,
    Sums,
    is_sparse,
    is_wider,
    take,
    to_host,
)
from gpupca._core import moments
from gpupca._core.arrays import TINY
from gpupca._core.kernels import Int16Sums
from gpupca._core.moments import Form, Summary
from gpupca._core.scaling import Columns
from gpupca._errors import RouteFailed
from gpupca._rows.batch import Batch
from gpupca._rows.scan import Scan

# Derived: a mean square below this may have lost terms to underflow.
SMALLEST_SAFE = {"float32": 1e-30, "float64": 1e-290}
# Chosen: how far the squares that were summed in float32 may exceed the centered ones.
MOST_TOTAL_GROWTH = 4
MOST_COLUMN_GROWTH = 64
# Measured: of fewer rows, choosing a shift costs more than finding that one was needed.
LEAST_SAMPLED_ROWS = 2000


class _Totals(NamedTuple):
    sums: Any
    n_rows: int
    weight: float

    def plus(self, other: _Totals) -> _Totals:
        return _Totals(
            self.sums.plus(other.sums), self.n_rows + other.n_rows, self.weight + other.weight
        )


class Arithmetic:
    """How the large products are multiplied: here, in floats as they are.

    `int16.py` and `float16.py` round the values first.
    """

    is_rounded = False
    has_one_shift = True
    """Whether all the batches of a matrix in memory are multiplied about the same shift."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.name: str = precision
        """What the report calls it."""

    def shift_of_all(self, whole: Batch) -> HostArray | None:
        """What to subtract from a matrix in memory."""
        return whole.shift()

    def shift_of(self, batch: Batch) -> HostArray | None:
        """What to subtract from a batch that has a shift of its own."""
        return batch.shift()

    def kernel(self, form: Form, batch: Batch) -> Callable[[ShiftedRows], Sums | Int16Sums]:
        """What multiplies this batch, once it is shifted."""
        kernels = batch.backend.at(self.precision).kernels
        multiply = kernels.scatter if form == "scatter" else kernels.squares
        return functools.partial(multiply, precision=self.precision)

    def drift(self, backend: Backend, width: int, terms: int) -> Drift:
        """The worst error of the sums, in a product of that width over so many rows."""
        chains = backend.at(self.precision).kernels.chains(width, self.precision)
        return Drift.worst(chains, terms, self.precision)

    def summarise_batch(self, form: Form, batch: Batch) -> Summary:
        """The summary of one batch, about a shift of its own."""
        shift = self.shift_of(batch)
        totals = _totals_of(form, self, shift, batch)
        summary = moments.from_sums(batch.backend.float64_backend, *totals, shift)
        if batch.backend.is_gpu and not np.isfinite(summary.offset).all():
            batch.refuse_nonfinite()
        return summary


IN_FLOAT64 = Arithmetic("float64")
IN_FLOAT32 = Arithmetic("float32")


class _Unshifted(Arithmetic):
    def shift_of_all(self, whole: Batch) -> None:
        return None


def _totals_of(
    form: Form, arithmetic: Arithmetic, shift: HostArray | None, batch: Batch
) -> _Totals:
    multiply = arithmetic.kernel(form, batch)
    sums = multiply(batch.shifted(shift))
    backend = batch.backend.at(arithmetic.precision)
    # A GPU's totals are looked at once they are fetched, which saves a wait.
    if not backend.is_gpu and not backend.all_finite(sums.first):
        batch.refuse_nonfinite()
    return _Totals(sums, batch.n_rows, batch.weight)


def summarise(scan: Scan, form: Form, arithmetic: Arithmetic) -> Summary:
    """One pass of products: about one shift if rows from all over the data are at hand.

    A scatter matrix that the host would solve anyway may be left there.
    """
    whole = scan.whole() if arithmetic.has_one_shift else None
    if whole is None:
        return scan.fold(functools.partial(arithmetic.summarise_batch, form), moments.merge)
    shift = arithmetic.shift_of_all(whole)
    totals = scan.fold(functools.partial(_totals_of, form, arithmetic, shift), _Totals.plus)

    backend = scan.backend.float64_backend
    is_small = scan.source.n_features <= backend.tuning.host_eigh_size
    if backend.is_gpu and form == "scatter" and is_small:
        totals = totals._replace(sums=Sums(*backend.kernels.fetch(*totals.sums)))
        backend = HOST
    summary = moments.from_sums(backend, *totals, shift)
    if scan.backend.is_gpu and not np.isfinite(summary.offset).all():
        for batch in scan.batches():
            batch.refuse_nonfinite()
    return summary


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
