"""Tall data: one pass for the p x p scatter matrix, then its eigenvectors."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._accuracy.rounding import Drift, Rounding, certified, count_near_duplicates, in_float64
from gpupca._backends import HostArray, Precision, take
from gpupca._core.moments import Summary, add_outer
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.passes import checked_columns, summarise
from gpupca._solvers.problem import Problem, Solution, check_null_space, with_zero_columns
from gpupca._sources.base import Rows


def solve(problem: Problem, rows: Rows, precision: Precision) -> Solution:
    return from_summary(problem, summarise(rows, "scatter", precision), precision, rows)


def from_summary(
    problem: Problem, summary: Summary, precision: Precision, rows: Rows | None = None
) -> Solution:
    """The summary's matrix is used up."""
    backend, columns = summary.backend, checked_columns(problem, summary, precision, rows)
    if not columns.spread:
        return Solution(backend, columns, None)
    diagonal, root, units = summary.diagonal(), math.sqrt(summary.weight), columns.units
    magnitudes = np.maximum(summary.magnitudes, diagonal) / units / units
    shifted_mean, matrix, divisors = (
        summary.shifted_mean * root / units,
        summary.matrix,
        backend.put(units),
    )
    matrix /= divisors
    matrix /= divisors[:, None]
    near_duplicates = count_near_duplicates(backend, matrix)
    if not problem.center:
        restored = summary.mean * root / units
        add_outer(matrix, backend.put(restored), 1.0)
        magnitudes += restored**2 * in_float64(precision)

    # Zero columns are set aside, since their eigenvalues need no proof.
    live = np.flatnonzero(~columns.null | (magnitudes > 0))
    if len(live) < len(units):
        matrix = take(take(matrix, live, 0), live, 1)
    shares = columns.shares[live]
    rank = min(summary.n_rows - problem.center, len(live))
    eigen = eigensolver.leading(backend, matrix, shares, rank, problem)
    rounding = Rounding(backend, eigen, magnitudes[live], shifted_mean[live], near_duplicates[live])
    measure = None
    multiplier = backend if rows is None else rows.backend.at(precision)
    # On a CPU, measuring few columns costs as much as starting again in float64.
    if rows is not None and precision == "float32" and (multiplier.is_gpu or len(units) >= 128):
        measure = functools.partial(_measured_drift, rows, summary, diagonal)
    drift = Drift.worst(multiplier.kernels.chains(len(units), precision), summary.n_rows, precision)
    eigen = certified(eigen, rounding, problem.contract, drift, measure)
    check_null_space(problem, backend, eigen, shares, rank)
    if len(live) < len(units):
        eigen = eigen._replace(vectors=with_zero_columns(backend, eigen.vectors, live, len(units)))
    return Solution(backend, columns, eigen)


def _measured_drift(rows: Rows, summary: Summary, diagonal: HostArray) -> float:
    exact = summarise(rows, "diagonal", "float64")
    sizes = summary.magnitudes + 1e-300
    gap = (exact.shift - summary.shift) + (exact.offset - summary.offset)
    squares, sums = (
        np.abs(diagonal - exact.diagonal()) / sizes,
        np.abs(gap) * np.sqrt(summary.weight / sizes),
    )
    return float(max(squares.max(), sums.max()))
