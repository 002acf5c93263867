"""Passes over the rows that end in a summary. Their functions may be sent to other processes."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from gpupca._backend import HostArray, Precision, Sums, is_sparse, take, to_host
from gpupca._core import moments
from gpupca._core.centering import median
from gpupca._core.columns import Columns
from gpupca._core.moments import Form, Summary
from gpupca._rows.base import Rows
from gpupca._rows.block import Block
from gpupca._solvers.accuracy import EPS, Miss
from gpupca._solvers.problem import Problem, require_finite
from gpupca._solvers.rounding import worst_drift

# A mean square below this may have lost terms to underflow.
SMALLEST_SAFE = {"float32": 1e-30, "float64": 1e-290}

CHOLESKY_ERROR = 1e-10

Counted = tuple[Sums, int, float]


def _sums(form: Form, precision: Precision, shift: HostArray | None, block: Block) -> Counted:
    backend = block.backend.at(precision)
    sums = (backend.scatter if form == "scatter" else backend.squares)(block.slab(shift), precision)
    if not backend.all_finite(sums.first):
        block.refuse_nonfinite()
    return sums, block.n_rows, block.weight


def _add(a: Counted, b: Counted) -> Counted:
    return a[0].plus(b[0]), a[1] + b[1], a[2] + b[2]


def _by_products(form: Form, precision: Precision, block: Block) -> Summary:
    shift = block.shift()
    return moments.from_sums(block.backend.wide, *_sums(form, precision, shift, block), shift)


def _by_qr(block: Block) -> Summary:
    backend, shift = block.backend.wide, median(block.sample())
    slab = block.slab(shift)
    rows = backend.dense(slab)
    if not backend.all_finite(rows):
        block.refuse_nonfinite()
        raise Miss("the differences between the values overflow")
    roots = backend.put(np.ones(rows.shape[0]) if slab.factors is None else slab.factors)
    return moments.from_rows(backend, rows, roots, block.n_rows, block.weight, shift)


def _by_cholesky(block: Block) -> Summary | None:
    """The factor from a product, which is faster than QR, if the block is well conditioned.

    The scatter must then exceed its own rounding error 1 / CHOLESKY_ERROR times in every
    direction, which stays true of its sum with any other rows.
    """
    p, backend = block.values.shape[1], block.backend.wide
    if block.n_rows < 4 * p:
        return None
    summary = _by_products("scatter", "float64", block)
    sizes = summary.magnitudes
    if not SMALLEST_SAFE["float64"] * summary.weight < sizes.min() <= sizes.max() < 1e290:
        return None
    drift = worst_drift(backend.chains(p, "float64")[0], "float64")
    error = drift * (2 * math.sqrt(p) + 3 * summary.weight * (summary.lean**2 / sizes).sum())
    scatter = to_host(summary.matrix)
    try:
        np.linalg.cholesky(scatter - np.diag(error / CHOLESKY_ERROR * sizes))
    except np.linalg.LinAlgError:
        return None
    return summary._replace(form="factor", matrix=backend.put(np.linalg.cholesky(scatter).T))


def _factors(quick: bool, block: Block) -> list[Summary]:
    return [(quick and _by_cholesky(block)) or _by_qr(block)]


def _merge_pairwise(stack: list[Summary], more: list[Summary]) -> list[Summary]:
    """Merge factors of like size, so that their rounding grows with the logarithm of N."""
    for summary in more:
        while stack and stack[-1].n_rows < 8 * summary.n_rows:
            summary = moments.merge(stack.pop(), summary)
        stack.append(summary)
    return stack


def factored(rows: Rows, *, quick: bool) -> Summary:
    """`quick` lets eigenvalues be off by CHOLESKY_ERROR, for rows that allow only this pass."""
    stack = rows.fold(functools.partial(_factors, quick), _merge_pairwise)
    return functools.reduce(moments.merge, reversed(stack))


def summarise(rows: Rows, form: Form, precision: Precision, *, shifted: bool = True) -> Summary:
    common = rows.common_shift() if shifted else (None,)
    if common is None:
        return rows.fold(functools.partial(_by_products, form, precision), moments.merge)
    totals = rows.fold(functools.partial(_sums, form, precision, *common), _add)
    return moments.from_sums(rows.backend.wide, *totals, *common)


def _differs(indices: HostArray, mean: HostArray, block: Block) -> bool:
    values = to_host(take(block.values, indices, 1))
    if block.weights is not None:
        values = take(values, np.flatnonzero(block.weights), 0)
    if not is_sparse(values):
        return bool((values != mean).any())
    return any((bound.toarray() != mean).any() for bound in (values.min(0), values.max(0)))


def checked_columns(
    problem: Problem, summary: Summary, precision: Precision, rows: Rows | None
) -> Columns:
    """Describe the columns, or raise `Miss` if their squares were out of range."""
    require_finite(summary.magnitudes)
    columns = problem.columns(summary)
    require_finite(columns.spread * columns.spread * columns.divisor)
    if problem.scale is True and (columns.constant & (summary.magnitudes > 0)).any():
        raise Miss("a column's spread is lost in rounding")
    least_size = 4 if precision == "float32" else 8  # the squares of a narrower type stay in range
    if rows is None or not rows.element.is_float or rows.element.size < least_size:
        return columns
    smallest = SMALLEST_SAFE[precision]
    doubtful = summary.magnitudes < smallest * summary.weight
    if problem.scale is not True:  # only a loss that shows beside the total matters
        doubtful &= math.sqrt(smallest) > EPS[precision] * columns.spread * columns.scale
    if doubtful.any():
        indices = np.flatnonzero(doubtful)
        differs = functools.partial(_differs, indices, summary.mean[indices])
        if not rows.repeatable or rows.fold(differs, operator.or_):
            raise Miss("the squares of the values may underflow")
    return columns


def survey(problem: Problem, rows: Rows, precision: Precision) -> tuple[Summary, Columns]:
    """Means and variances alone, good enough to need no error estimate of their own."""
    if problem.scale is not True and precision == "float32":
        # Of few long rows, choosing a shift would cost more than finding that one was needed.
        few = rows.resident is not None and rows.resident.shape[0] < 2000
        summary = summarise(rows, "diagonal", precision, shifted=not few)
        columns = checked_columns(problem, summary, precision, rows)
        if columns.spread and (summary.magnitudes / columns.units**2).sum() <= 4:
            return summary, columns
    summary = summarise(rows, "diagonal", "float64")
    return summary, checked_columns(problem, summary, "float64", rows)
