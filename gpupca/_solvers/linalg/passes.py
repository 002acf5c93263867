"""Passes over the rows that end in a summary. Their functions may be sent to other processes."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from gpupca._accuracy.contract import EPS, RouteFailed
from gpupca._backends import HostArray, Precision, Sums, is_sparse, take, to_host
from gpupca._core import moments
from gpupca._core.moments import Form, Summary
from gpupca._core.scaling import Columns
from gpupca._solvers.problem import Problem, require_finite
from gpupca._sources.base import Rows
from gpupca._sources.batch import Batch

# A mean square below this may have lost terms to underflow.
SMALLEST_SAFE = {"float32": 1e-30, "float64": 1e-290}

# Chosen: how far the squares that were summed in float32 may exceed the centered ones.
MOST_TOTAL_GROWTH = 4
MOST_COLUMN_GROWTH = 64

Counted = tuple[Sums, int, float]


def _sums(form: Form, precision: Precision, shift: HostArray | None, block: Batch) -> Counted:
    backend = block.backend.at(precision)
    sums = (backend.kernels.scatter if form == "scatter" else backend.kernels.squares)(
        block.shifted(shift), precision
    )
    if not backend.all_finite(sums.first):
        block.refuse_nonfinite()
    return sums, block.n_rows, block.weight


def _add(a: Counted, b: Counted) -> Counted:
    return a[0].plus(b[0]), a[1] + b[1], a[2] + b[2]


def by_products(form: Form, precision: Precision, block: Batch) -> Summary:
    """The summary of one block, about a shift of its own."""
    shift = block.shift()
    return moments.from_sums(
        block.backend.float64_backend, *_sums(form, precision, shift, block), shift
    )


def summarise(rows: Rows, form: Form, precision: Precision, *, shifted: bool = True) -> Summary:
    common = rows.common_shift() if shifted else (None,)
    if common is None:
        return rows.fold(functools.partial(by_products, form, precision), moments.merge)
    totals = rows.fold(functools.partial(_sums, form, precision, *common), _add)
    return moments.from_sums(rows.backend.float64_backend, *totals, *common)


def _differs(indices: HostArray, mean: HostArray, block: Batch) -> bool:
    values = to_host(take(block.values, indices, 1))
    if block.weights is not None:
        values = take(values, np.flatnonzero(block.weights), 0)
    if not is_sparse(values):
        return bool((values != mean).any())
    return any((bound.toarray() != mean).any() for bound in (values.min(0), values.max(0)))


def checked_columns(
    problem: Problem, summary: Summary, precision: Precision, rows: Rows | None
) -> Columns:
    """Describe the columns, or raise `RouteFailed` if their squares were out of range."""
    require_finite(summary.magnitudes)
    columns = problem.columns(summary)
    require_finite(columns.spread * columns.spread * columns.divisor)
    if problem.scale is True and (columns.constant & (summary.magnitudes > 0)).any():
        raise RouteFailed("a column's spread is lost in rounding")
    least_size = 4 if precision == "float32" else 8  # the squares of a narrower type stay in range
    if rows is None or not rows.element.is_float or rows.element.size < least_size:
        return columns
    smallest = SMALLEST_SAFE[precision]
    doubtful = summary.magnitudes < smallest * summary.weight
    if problem.scale is not True:  # only a loss that shows beside the total matters
        lost = math.sqrt(np.finfo(precision).tiny)
        doubtful &= lost > EPS["float64"] * columns.spread * columns.scale
    if doubtful.any():
        indices = np.flatnonzero(doubtful)
        differs = functools.partial(_differs, indices, summary.mean[indices])
        if not rows.repeatable or rows.fold(differs, operator.or_):
            raise RouteFailed("the squares of the values may underflow")
    return columns


def survey(problem: Problem, rows: Rows, precision: Precision) -> tuple[Summary, Columns]:
    """Means and variances alone, good enough to need no error estimate of their own."""
    if problem.scale is not True and precision == "float32":
        # Of few long rows, choosing a shift would cost more than finding that one was needed.
        few = rows.resident is not None and rows.resident.shape[0] < 2000
        summary = summarise(rows, "diagonal", precision, shifted=not few)
        columns = checked_columns(problem, summary, precision, rows)
        total_growth = (summary.magnitudes / columns.units**2).sum()
        each_is_sharp = (summary.magnitudes <= MOST_COLUMN_GROWTH * summary.diagonal()).all()
        if columns.spread and total_growth <= MOST_TOTAL_GROWTH and each_is_sharp:
            return summary, columns
    summary = summarise(rows, "diagonal", "float64")
    return summary, checked_columns(problem, summary, "float64", rows)


def refuse_dominant_columns(
    problem: Problem, columns: Columns, precision: Precision, terms: int
) -> None:
    """Give up at once on a route that mixes all the columns into sums of `terms` in one matrix.

    The kth eigenvalue is at most the variance outside the k - 1 largest columns. If rounding
    those is already too much for it, nothing later can pass.
    """
    if problem.wanted.share is not None:
        return
    k = problem.wanted.among(columns.shares, columns.rank)
    if k < 2:
        return
    ceiling = np.partition(columns.shares, -(k - 1))[: -(k - 1)].sum()
    if EPS[precision] / terms > problem.contract.eigenvalue * ceiling:
        raise RouteFailed("a few columns in large units drown the others")
