"""The "covariance" and "gram" solvers: form the Gram matrix in one pass, and solve it.

Squaring loses the smallest eigenvalues of hard data, which the estimate of its rounding then shows.
"""

from __future__ import annotations

import numpy as np

from gpupca._accuracy.contract import Problem, moved_to_host
from gpupca._accuracy.rounding import (
    Drift,
    Rounding,
    certify,
    quantization_errors,
)
from gpupca._backends import HOST
from gpupca._core.moments import Summary, diagonal_from_sums
from gpupca._eigen import dense
from gpupca._errors import RouteFailed
from gpupca._rows.scan import Scan
from gpupca._solve import float16
from gpupca._solve.arithmetic import IN_FLOAT64, Arithmetic, Int16, judge_columns, summarise
from gpupca._solve.by_rows import ByRows
from gpupca._solve.costs import Cost, Workload
from gpupca._solve.gram import ByColumns, Gram, Solution, describe_columns, survey
from gpupca._solve.solver import Attempt

BATCH_ROWS_PER_COLUMN = 16  # measured: shorter batches spend too much on adding up their totals
MOST_NARROW_COLUMNS = 640  # measured: workers multiply narrower rows faster than threaded BLAS
BRIEF_SECONDS = 0.2  # chosen: longer than OpenBLAS's idle threads spin
SOLVING_SHARE = 0.4  # chosen: of the contract, for an iteration; rounding to a grid needs the rest


def solve(problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
    arithmetic = attempt.arithmetic
    if not attempt.by_rows:
        return solve_scatter(problem, summarise(scan, "scatter", arithmetic), scan, arithmetic)
    if isinstance(arithmetic, Int16):
        judge_columns(problem, scan.source.resident)
    summary, columns = survey(problem, scan, arithmetic.precision)
    if not columns.spread:
        return Solution(summary.backend, columns, None)
    return solve_formed(ByRows(problem, summary, columns, scan, arithmetic))


def solve_scatter(
    problem: Problem,
    summary: Summary,
    scan: Scan | None = None,
    arithmetic: Arithmetic = IN_FLOAT64,
) -> Solution:
    """From a scatter matrix that was multiplied in this arithmetic. The matrix is used up."""
    diagonal = None
    if summary.grid is None:
        is_one_sum = scan is not None and scan.source.resident is not None
        saves_a_wait = summary.backend.is_gpu and is_one_sum
        diagonal = diagonal_from_sums(summary) if saves_a_wait else summary.diagonal()
        unrounded = summary._replace(backend=HOST, form="diagonal", matrix=diagonal)
    else:
        unrounded = summary.grid.unrounded
    if isinstance(arithmetic, Int16) and not np.isfinite(summary.magnitudes).all():
        raise RouteFailed("the squares of the values are outside float32's range")
    is_mixed = isinstance(arithmetic, float16.Float16)
    precision = "float64" if is_mixed else arithmetic.precision
    columns = describe_columns(problem, unrounded, precision, scan)
    if not columns.spread:
        return Solution(summary.backend, columns, None)
    gram = ByColumns(problem, summary, columns, scan, arithmetic, diagonal)
    return float16.solve_rounded(gram) if is_mixed else solve_formed(gram)


def solve_formed(gram: Gram) -> Solution:
    """The eigenpairs of the whole matrix, with the errors of forming it."""
    problem = gram.problem
    contract = problem.contract
    formed = gram.form()
    if formed.steps is not None:
        problem = problem._replace(contract=contract.part(SOLVING_SHARE))
    eigen = dense.leading(gram.backend, formed.matrix, gram.shares, gram.rank, problem)
    formed = formed._replace(matrix=None)  # which leaves room for the directions
    backend, eigen = moved_to_host(gram.backend, eigen)
    if formed.steps is not None:
        of_grid = quantization_errors(eigen, formed.steps, formed.terms, formed.shifted_mean)
        eigen = eigen.with_errors(of_grid)
    near_duplicates = formed.count_near_duplicates()
    rounding = Rounding(backend, eigen, formed.magnitudes, formed.shifted_mean, near_duplicates)

    if isinstance(gram, ByRows):  # before its next pass, see that the highest floor would do
        at_best = eigen._replace(diagonal_variance=np.full(eigen.kept, gram.columns.shares.max()))
        least_drift = min(formed.drift, Drift.measured(0.0))
        contract.enforce(rounding.add_to(at_best, least_drift, contract))
    found = gram.directions(Solution(backend, gram.columns, eigen), held_bytes=8 * gram.size**2)
    assert found.eigen is not None
    eigen = certify(found.eigen, rounding, contract, formed.drift, formed.measure_drift)
    return gram.completed(found._replace(eigen=eigen))


def cost(work: Workload, arithmetic: Arithmetic, by_rows: bool) -> Cost:
    if by_rows:
        return _cost_by_rows(work, arithmetic)
    least_rows = BATCH_ROWS_PER_COLUMN * work.p
    precision = arithmetic.precision
    if isinstance(arithmetic, float16.Float16):
        seconds = float16.seconds(work, precision)
        return work.with_first_pass(work.square_cost(work.p, work.n, seconds, least_rows))
    seconds = work.first_read_seconds
    seconds += work.square_seconds(work.p, work.n, precision, in_int16=arithmetic.is_rounded)
    total = work.square_cost(work.p, work.n, seconds, least_rows)
    if not arithmetic.is_rounded and _is_left_to_blas(work, total):
        return total._replace(most_workers=1)
    return total


def _cost_by_rows(work: Workload, arithmetic: Arithmetic) -> Cost:
    precision = arithmetic.precision
    seconds = 2 * work.reread_seconds + work.direction_seconds(precision)
    seconds += work.square_seconds(work.n, work.p, precision, in_int16=arithmetic.is_rounded)
    total = work.square_cost(work.n, work.p, seconds)
    shared_bytes = total.shared_bytes + work.result_bytes
    if work.is_sparse:  # for its transpose
        shared_bytes += work.data_bytes
    return work.with_first_pass(total._replace(shared_bytes=shared_bytes))


def _is_left_to_blas(work: Workload, cost: Cost) -> bool:
    """Whether BLAS's threads make a brief product, as they will solve it.

    After each solve they spin for a while, and would take the cores from the next fit's workers.
    """
    if cost.is_all_passes or not work.backend.is_host or work.source.resident is None:
        return False
    if work.is_sparse or work.has_exact_product or work.p <= MOST_NARROW_COLUMNS:
        return False
    return cost.seconds < BRIEF_SECONDS + work.eigensolve(work.p).seconds
