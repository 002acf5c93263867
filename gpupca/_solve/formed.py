"""The "covariance" and "gram" solvers: form the Gram matrix in one pass, and solve it.

Squaring loses the smallest eigenvalues of hard data, which the estimate of its rounding then shows.
"""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import Eigen, Problem, Wanted, moved_to_host
from gpupca._accuracy.rounding import (
    Drift,
    Rounding,
    certify,
    quantization_errors,
)
from gpupca._backends import HOST, Backend, to_host
from gpupca._core.moments import Summary, diagonal_from_sums
from gpupca._eigen import dense
from gpupca._errors import RouteFailed
from gpupca._rows.scan import Scan
from gpupca._solve import float16, polish
from gpupca._solve.arithmetic import (
    IN_FLOAT64,
    ROUGH_CONTRACT,
    Arithmetic,
    Int16,
    judge_columns,
    summarise,
)
from gpupca._solve.by_rows import ByRows
from gpupca._solve.costs import Cost, Workload
from gpupca._solve.float16 import Float16, suits_float32
from gpupca._solve.gram import (
    ByColumns,
    Formed,
    Gram,
    Solution,
    describe_columns,
    refuse_dominant_columns,
    survey,
)
from gpupca._solve.solver import Attempt

BATCH_ROWS_PER_COLUMN = 16  # measured: shorter batches spend too much on adding up their totals
MOST_NARROW_COLUMNS = 640  # measured: workers multiply narrower rows faster than threaded BLAS
ESTIMATING_SECONDS = 3e-4  # measured: for the error of rounding to a grid
BRIEF_SECONDS = 0.2  # chosen: longer than OpenBLAS's idle threads spin


def solve(problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
    arithmetic = attempt.arithmetic
    if not attempt.by_rows:
        summary = summarise(scan, "scatter", arithmetic)
        if summary.grid is not None and arithmetic.is_rough and not arithmetic.has_exact_sums:
            exact = summarise(scan, "diagonal", IN_FLOAT64)
            summary = summary._replace(grid=summary.grid._replace(unrounded=exact))
        return solve_scatter(problem, summary, scan, arithmetic)
    if isinstance(arithmetic, Int16):
        judge_columns(arithmetic.problem, scan.source.resident)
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
    is_one_sum = scan is not None and scan.source.resident is not None
    saves_a_wait = summary.backend.is_gpu and is_one_sum
    diagonal = diagonal_from_sums(summary) if saves_a_wait else summary.diagonal()
    if summary.grid is None:
        unrounded = summary._replace(backend=HOST, form="diagonal", matrix=diagonal)
    else:
        unrounded = summary.grid.unrounded
    if isinstance(arithmetic, Int16) and not np.isfinite(summary.magnitudes).all():
        raise RouteFailed("the squares of the values are outside float32's range")
    precision = "float64" if arithmetic.has_exact_sums else arithmetic.precision
    columns = describe_columns(problem, unrounded, precision, scan)
    if not columns.spread:
        return Solution(summary.backend, columns, None)
    if isinstance(arithmetic, Float16) and scan is not None:
        refuse_dominant_columns(problem, columns, arithmetic.precision, len(diagonal))
        if arithmetic.was_misled(summary, columns):
            summary = arithmetic.summarise_again(scan, unrounded)
            diagonal = summary.diagonal()
    return solve_formed(ByColumns(problem, summary, columns, scan, arithmetic, diagonal))


def solve_formed(gram: Gram) -> Solution:
    """The eigenpairs of the whole matrix, with the errors of forming it."""
    problem = gram.problem
    contract = problem.contract
    formed = gram.form()
    if gram.arithmetic.is_rough:
        return _solve_by_polishing(gram, formed)
    if formed.steps is not None:
        problem = problem._replace(contract=contract.part(polish.SOLVING_SHARE))
    eigen = dense.leading(gram.backend, formed.matrix, gram.shares, gram.rank, problem)
    backend, eigen, rounding = _with_rounding(gram, formed, eigen)

    if gram.arithmetic.has_exact_sums:
        eigen = rounding.add_to(eigen, formed.drift, contract)
        if not contract.excess(eigen) <= 1:
            return _solve_by_polishing(gram, formed, eigen.kept)
        return gram.completed(Solution(backend, gram.columns, eigen))
    if isinstance(gram, ByRows):  # before its next pass, see that the highest floor would do
        at_best = eigen._replace(diagonal_variance=np.full(eigen.kept, gram.columns.shares.max()))
        least_drift = min(formed.drift, Drift.measured(0.0))
        contract.enforce(rounding.add_to(at_best, least_drift, contract))
    formed = formed._replace(matrix=None)  # which leaves room for the directions
    found = gram.directions(Solution(backend, gram.columns, eigen), held_bytes=8 * gram.size**2)
    assert found.eigen is not None
    eigen = certify(found.eigen, rounding, contract, formed.drift, formed.measure_drift)
    return gram.completed(found._replace(eigen=eigen))


def _with_rounding(gram: Gram, formed: Formed, eigen: Eigen) -> tuple[Backend, Eigen, Rounding]:
    """The eigenpairs with the errors of any grid, and apart from them those of the sums."""
    backend, eigen = moved_to_host(gram.backend, eigen)
    if formed.steps is not None:
        backend = HOST
        eigen = eigen._replace(vectors=to_host(eigen.vectors))
        of_grid = quantization_errors(eigen, formed.steps, formed.terms, formed.shifted_mean)
        eigen = eigen.with_errors(of_grid)
    near_duplicates = formed.count_near_duplicates()
    rounding = Rounding(backend, eigen, formed.magnitudes, formed.shifted_mean, near_duplicates)
    return backend, eigen, rounding


def _solve_by_polishing(gram: Gram, formed: Formed, k: int | None = None) -> Solution:
    """`k` is the number of components, if a first solve has shown it."""

    def leading(wanted: Wanted) -> Eigen:
        contract = ROUGH_CONTRACT.part(polish.SOLVING_SHARE)
        problem = gram.problem._replace(wanted=wanted, contract=contract)
        return dense.leading(gram.backend, formed.matrix, gram.shares, gram.rank, problem)

    k = k or gram.problem.wanted.number or leading(gram.problem.wanted).kept
    rough = leading(Wanted(polish.subspace_size(k, gram.rank)))
    _, rough, rounding = _with_rounding(gram, formed, rough)
    rough = rounding.add_to(rough, formed.drift, ROUGH_CONTRACT)
    if gram.arithmetic.precision == "float32" and not suits_float32(gram, rough.leading[:k]):
        gram.arithmetic = IN_FLOAT64
    return gram.finished(polish.polished(gram, formed.matrix, rough))


def cost(work: Workload, arithmetic: Arithmetic, by_rows: bool) -> Cost:
    if by_rows:
        return _cost_by_rows(work, arithmetic)
    least_rows = BATCH_ROWS_PER_COLUMN * work.p
    precision = arithmetic.precision
    if isinstance(arithmetic, Float16):
        return _cost_in_float16(work, arithmetic)
    seconds = work.first_read_seconds
    in_integers = arithmetic.is_rounded or work.has_exact_product
    seconds += work.square_seconds(work.p, work.n, precision, in_integers=in_integers)
    if arithmetic.is_rounded:
        seconds += ESTIMATING_SECONDS
    elif _is_sure_to_measure_drift(work, arithmetic):
        seconds += work.reread_seconds
    if arithmetic.is_rough:
        seconds += work.reread_seconds + polish.seconds(work, precision, by_rows)
    total = work.square_cost(work.p, work.n, seconds, least_rows)
    if not arithmetic.is_rounded and _is_left_to_blas(work, total):
        return total._replace(most_workers=1)
    return total


def _is_sure_to_measure_drift(work: Workload, arithmetic: Arithmetic) -> bool:
    """Whether a card's sums are so long that their worst case takes most of the tolerance."""
    if not work.backend.is_gpu or arithmetic.precision == "float64":
        return False
    drift = arithmetic.drift(work.backend, work.p, work.n).products
    return drift > work.problem.contract.eigenvalue / 2


def _cost_in_float16(work: Workload, arithmetic: Float16) -> Cost:
    precision = arithmetic.precision
    seconds = float16.product_seconds(work) + ESTIMATING_SECONDS
    seconds += work.square_seconds(work.p, 0, precision)
    if arithmetic.is_rough or float16.may_need_polishing(work):
        seconds += work.eigensolve(work.p).seconds + polish.seconds(work, precision, by_rows=False)
    total = work.square_cost(work.p, work.n, seconds, BATCH_ROWS_PER_COLUMN * work.p)
    if work.backend.is_gpu and work.source.resident is not None:
        total = total._replace(batch_rows=math.inf)  # sparse rows too: their sums are cut anyway
    return work.with_first_pass(total)


def _cost_by_rows(work: Workload, arithmetic: Arithmetic) -> Cost:
    precision = arithmetic.precision
    seconds = 2 * work.reread_seconds + work.direction_seconds(precision)
    in_integers = arithmetic.is_rounded or (work.has_exact_product and work.problem.scale is False)
    seconds += work.square_seconds(work.n, work.p, precision, in_integers=in_integers)
    if arithmetic.is_rough:
        seconds += polish.seconds(work, precision, by_rows=True)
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
