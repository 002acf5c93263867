"""Tall data: one pass for the p x p scatter matrix, then its eigenvectors."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._accuracy.contract import moved_to_host
from gpupca._accuracy.rounding import (
    Drift,
    Rounding,
    certify,
    correlation_powers,
    in_float64,
    near_duplicates_from,
)
from gpupca._backends import HOST, HostArray, Precision, take
from gpupca._core.moments import Summary, add_outer, diagonal_from_sums
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg import quantized
from gpupca._solvers.linalg.passes import describe_columns, drift_against, summarise
from gpupca._solvers.problem import Problem, Solution, check_null_space, with_zero_columns
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.scan import Scan

BATCH_ROWS_PER_COLUMN = 16  # measured: shorter batches spend too much on adding up their totals
# Measured: on a CPU, measuring the drift of fewer columns costs as much as a float64 product.
LEAST_MEASURED_COLUMNS = 128
MOST_NARROW_COLUMNS = 640  # measured: workers multiply narrower rows faster than threaded BLAS
BRIEF_SECONDS = 0.2  # chosen: longer than OpenBLAS's idle threads spin


class CovarianceSolver(Solver):
    """Form ``C = Xc' Xc`` and solve it. Squaring loses the smallest eigenvalues of hard data."""

    name = "covariance"

    def applies(self, work: Workload) -> bool:
        return not work.is_wide

    def cost(self, work: Workload, precision: Precision) -> Cost:
        seconds = work.first_read_seconds
        seconds += work.square_seconds(work.p, work.n, precision, is_quantized=self.is_quantized)
        cost = work.square_cost(work.p, work.n, seconds, BATCH_ROWS_PER_COLUMN * work.p)
        if not self.is_quantized and _is_left_to_blas(work, cost):
            return cost._replace(most_workers=1)
        return cost

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        summary = summarise(scan, "scatter", attempt.precision)
        diagonal = None
        if summary.backend.is_gpu and scan.source.resident is not None:  # nothing was merged
            diagonal = diagonal_from_sums(summary)
        return solve_scatter(problem, summary, attempt.precision, scan, diagonal=diagonal)


class IntegerCovarianceSolver(CovarianceSolver):
    """The same from rows that are rounded to 16-bit integers, which multiply twice as fast."""

    is_quantized = True

    def applies(self, work: Workload) -> bool:
        return work.may_quantize(work.p, work.n)

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        summary, rounded = quantized.summarise(scan, problem)
        return solve_scatter(problem, summary, "float32", scan, rounded)


def _is_left_to_blas(work: Workload, cost: Cost) -> bool:
    """Whether BLAS's threads make a brief product, as they will solve it.

    After each solve they spin for a while, and would take the cores from the next fit's workers.
    """
    if cost.is_all_passes or not work.backend.is_host or work.source.resident is None:
        return False
    if work.is_sparse or work.has_exact_product or work.p <= MOST_NARROW_COLUMNS:
        return False
    return cost.seconds < BRIEF_SECONDS + work.eigensolve(work.p).seconds


def solve_scatter(
    problem: Problem,
    summary: Summary,
    precision: Precision,
    scan: Scan | None = None,
    rounded: quantized.Quantized | None = None,
    diagonal: HostArray | None = None,
) -> Solution:
    """From a scatter matrix that was multiplied in this precision. The matrix is used up.

    Giving its `diagonal` saves a wait for the device.
    """
    backend = summary.backend
    if diagonal is None:
        diagonal = summary.diagonal()
    unrounded = summary._replace(backend=HOST, form="diagonal", matrix=diagonal)
    if rounded is not None:
        unrounded = rounded.unrounded
    columns = describe_columns(problem, unrounded, precision, scan)
    if not columns.spread:
        return Solution(backend, columns, None)
    units = columns.units
    p = len(units)
    root_weight = math.sqrt(summary.weight)
    magnitudes = np.maximum(summary.magnitudes, diagonal) / units / units
    shifted_mean = summary.shifted_mean * root_weight / units

    matrix = summary.matrix
    divisors = backend.put(units)
    matrix /= divisors
    matrix /= divisors[:, None]
    # The eigensolve waits for this download.
    powers = backend.kernels.start_download(
        correlation_powers(backend, matrix, diagonal / units / units)
    )
    if not problem.center:
        restored_mean = summary.mean * root_weight / units
        add_outer(matrix, backend.put(restored_mean), 1.0)
        magnitudes += restored_mean**2 * in_float64(precision)

    # Zero columns are set aside, since their eigenvalues need no proof.
    live = np.flatnonzero(~columns.null | (magnitudes > 0))
    if len(live) < p:
        matrix = take(take(matrix, live, 0), live, 1)
    shares = columns.shares[live]
    rank = min(summary.n_rows - problem.center, len(live))
    measure_drift = None
    if rounded is None:
        eigen = eigensolver.leading(backend, matrix, shares, rank, problem)
        multiplier = backend if scan is None else scan.backend.at(precision)
        drift = Drift.worst(multiplier.kernels.chains(p, precision), summary.n_rows, precision)
        is_worth_measuring = multiplier.is_gpu or p >= LEAST_MEASURED_COLUMNS
        if scan is not None and precision == "float32" and is_worth_measuring:
            measure_drift = functools.partial(_measure_drift, scan, summary, diagonal)
    else:
        steps = (rounded.steps / units)[live]
        terms = summary.n_rows
        eigen = quantized.leading(matrix, shares, rank, problem, steps, terms, shifted_mean[live])
        drift = quantized.drift_over(terms)
    backend, eigen = moved_to_host(backend, eigen)
    near_duplicates = near_duplicates_from(powers)
    rounding = Rounding(backend, eigen, magnitudes[live], shifted_mean[live], near_duplicates[live])
    eigen = certify(eigen, rounding, problem.contract, drift, measure_drift)
    check_null_space(problem, backend, eigen, shares, rank)

    if len(live) < p:
        eigen = eigen._replace(vectors=with_zero_columns(backend, eigen.vectors, live, p))
    return Solution(backend, columns, eigen)


def _measure_drift(scan: Scan, summary: Summary, diagonal: HostArray) -> float:
    return drift_against(summarise(scan, "diagonal", "float64"), summary, diagonal)
