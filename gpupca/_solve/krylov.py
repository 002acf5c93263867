"""The "krylov" solver: a few components by block Lanczos, with no square matrix.

It multiplies a few vectors by the Gram operator, one pass each time, until they converge.
"""

from __future__ import annotations

import math

from gpupca._accuracy.contract import MostlyZero, Problem
from gpupca._backends import Precision
from gpupca._eigen import deflation, dense, lanczos
from gpupca._eigen.basis import VECTOR_BYTES, Task
from gpupca._errors import RouteFailed
from gpupca._rows.scan import Scan
from gpupca._solve import pass_costs
from gpupca._solve.arithmetic import Arithmetic
from gpupca._solve.by_rows import ByRows
from gpupca._solve.costs import COLUMN_BYTES, Cost, Workload
from gpupca._solve.gram import ByColumns, Gram, Solution, refuse_dominant_columns, survey
from gpupca._solve.solver import Attempt

RISK = 1.2  # chosen: the spectrum may be flatter than the forecast assumes
MOST_STEPS = 3000  # chosen: give up then, even with no other route
LEAST_BATCH_ROWS = 256  # measured: shorter batches spend too much on adding up their totals
WORKER_ENTRIES = 1 << 19  # measured: the least share of one pass that repays a worker
WORKER_ROWS_PER_VECTOR = 8  # measured: with fewer, the vectors that it returns are most of its work

# Memory, in bytes.
PROJECTED_BYTES = 64  # measured: the peak for each entry of the projected matrix
BLOCK_BYTES = 40  # measured: in a worker, for each entry of the block of vectors
BATCH_SHARE = 0.25  # chosen: of the spare memory; the rest lets the basis grow
SPARSE_SCORE_BYTES = 24  # derived: a sparse batch's scores are held whole, in three copies
FEW_LIVE_SHARE = 1 / 2  # chosen: an SVD of this share of the columns costs a quarter or less


def solve(problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
    arithmetic = attempt.arithmetic
    precision = arithmetic.precision
    p = scan.source.n_features
    summary, columns = survey(problem, scan, precision)
    if not columns.spread:
        return Solution(summary.backend, columns, None)
    if attempt.by_rows:
        by_rows = ByRows(problem, summary, columns, scan, arithmetic)
        by_rows.require_safe_units()
        return _iterate(by_rows, attempt)

    if precision == "float32":
        refuse_dominant_columns(problem, columns, precision, p)
    by_columns = ByColumns(problem, summary, columns, scan, arithmetic)
    try:
        return _iterate(by_columns, attempt)
    except RouteFailed as failure:
        if precision == "float64" and len(by_columns.live) <= FEW_LIVE_SHARE * p:
            raise MostlyZero(failure, columns) from None
        raise


def _iterate(gram: Gram, attempt: Attempt) -> Solution:
    problem = gram.problem
    task = Task(
        apply=gram.apply,
        backend=gram.backend,
        shares=gram.shares,
        rank=gram.rank,
        wanted=problem.wanted,
        contract=problem.contract,
        step_seconds=attempt.cost.step_seconds,
        time_limit=min(attempt.time_limit, MOST_STEPS * attempt.cost.step_seconds),
        room=_basis_room(attempt, gram.size, gram.scan.source.n_features),
        precision=gram.arithmetic.precision,
    )
    eigen = deflation.leading(task, attempt.cost.width, problem.seed)
    return gram.finished(eigen.with_errors(gram.unseen_errors(eigen)))


def cost(work: Workload, arithmetic: Arithmetic, by_rows: bool) -> Cost:
    precision = arithmetic.precision
    total = _iteration_cost(work, precision, by_rows)
    if by_rows:
        total = total._replace(
            seconds=total.seconds + work.reread_seconds + work.direction_seconds(precision),
            shared_bytes=total.shared_bytes + work.result_bytes,
        )
    if work.is_sparse:
        total = total._replace(row_bytes=total.row_bytes + SPARSE_SCORE_BYTES * total.width)
    return work.with_first_pass(total)


def _iteration_cost(work: Workload, precision: Precision, by_rows: bool) -> Cost:
    """Of the steps alone, with vectors that have an entry for each column or else for each row."""
    size = work.n if by_rows else work.p
    length = work.p if by_rows else work.n
    width = min(pass_costs.krylov_width(work, precision, by_rows), size)
    step = pass_costs.pass_seconds(work, width, precision, by_rows)
    step += dense.step_overhead(work.backend, size, work.k, width)
    steps = min(lanczos.expected_steps(work.k, width, work.problem.contract), size / width)
    checks = dense.RITZ_CHECKS * work.backend.tuning.eigh_seconds(int(steps * width))
    vectors = min(size, lanczos.least_basis(work.k, width))
    total = work.streaming_cost(
        seconds=RISK * steps * step + checks,
        shared_bytes=vectors * (VECTOR_BYTES * size + PROJECTED_BYTES * vectors)
        + work.result_bytes,
        worker_bytes=BLOCK_BYTES * width * size,
        least_rows=LEAST_BATCH_ROWS,
    )
    workers = min(length / (WORKER_ROWS_PER_VECTOR * width), work.n * work.p / WORKER_ENTRIES)
    total = total._replace(
        most_workers=max(2, workers),
        batch_share=BATCH_SHARE,
        is_all_passes=True,
        step_seconds=step,
        width=width,
    )
    pass_bytes = work.abilities.pass_bytes
    if pass_bytes is None or not work.has_compiled_pass(precision, by_rows):
        return total
    total = total._replace(worker_bytes=total.worker_bytes + pass_bytes(size, precision))
    return work.with_compiled_batches(total)


def _basis_room(attempt: Attempt, size: int, p: int) -> float:
    """How many vectors of that size fit in the spare memory, with their projected matrix."""
    spare = max(0, attempt.spare_bytes - COLUMN_BYTES * p)
    if attempt.cost.is_staged:  # the data may take half
        spare /= 2
    linear = VECTOR_BYTES * size
    root = math.sqrt(linear**2 + 4 * PROJECTED_BYTES * spare)
    return (root - linear) / (2 * PROJECTED_BYTES)
