"""What Lanczos on the data costs in time and memory, for both Krylov solvers."""

from __future__ import annotations

import math

from gpupca._backends import Precision
from gpupca._solvers import pass_cost
from gpupca._solvers.base import Attempt
from gpupca._solvers.linalg import eigen, lanczos
from gpupca._solvers.linalg.basis import VECTOR_BYTES
from gpupca._solvers.workload import COLUMN_BYTES, Cost, Workload

LEAST_BLOCKS = 8  # measured: with fewer blocks' worth of columns, a square matrix is cheaper
MOST_COMPONENT_SHARE = 1 / 3  # measured: the same, for more components than this of the columns
RISK = 1.2  # chosen: the spectrum may be flatter than the forecast assumes
MOST_STEPS = 3000  # chosen: give up then, even with no other route
LEAST_BATCH_ROWS = 256  # measured: shorter batches spend too much on adding up their totals
WORKER_ENTRIES = 1 << 19  # measured: the least share of one pass that repays a worker
WORKER_ROWS_PER_VECTOR = 8  # measured: the same, against the block of vectors that it returns

# Memory, in bytes.
PROJECTED_BYTES = 64  # measured: the peak for each entry of the projected matrix
BLOCK_BYTES = 40  # measured: in a worker, for each entry of the block of vectors
BATCH_SHARE = 0.25  # chosen: of the spare memory; the rest lets the basis grow


def has_room_to_iterate(work: Workload, size: int) -> bool:
    """Whether vectors of this length outnumber both a block and the components enough."""
    k = eigen.planned_count(work.problem.wanted, size)
    is_large = size > LEAST_BLOCKS * work.backend.tuning.krylov_width
    return is_large and k < int(MOST_COMPONENT_SHARE * size)


def iteration_cost(work: Workload, precision: Precision, by_rows: bool) -> Cost:
    """Of the steps alone, with vectors that have an entry for each column or else for each row."""
    size = work.n if by_rows else work.p
    length = work.p if by_rows else work.n
    width = min(pass_cost.krylov_width(work, precision, by_rows), size)
    step = pass_cost.pass_seconds(work, width, precision, by_rows)
    step += eigen.step_overhead(work.backend, size, work.k, width)
    steps = min(lanczos.expected_steps(work.k, width, work.problem.contract), size / width)
    checks = eigen.RITZ_CHECKS * work.backend.tuning.eigh_seconds(int(steps * width))
    vectors = min(size, lanczos.least_basis(work.k, width))
    cost = work.streaming_cost(
        seconds=RISK * steps * step + checks,
        shared_bytes=vectors * (VECTOR_BYTES * size + PROJECTED_BYTES * vectors)
        + work.result_bytes,
        worker_bytes=BLOCK_BYTES * width * size,
        least_rows=LEAST_BATCH_ROWS,
    )
    workers = min(length / (WORKER_ROWS_PER_VECTOR * width), work.n * work.p / WORKER_ENTRIES)
    cost = cost._replace(
        most_workers=max(2, workers),
        batch_share=BATCH_SHARE,
        is_all_passes=True,
        step_seconds=step,
        width=width,
    )
    pass_bytes = work.abilities.pass_bytes
    if pass_bytes is None or not work.has_compiled_pass(precision, by_rows):
        return cost
    cost = cost._replace(worker_bytes=cost.worker_bytes + pass_bytes(size, precision))
    return work.with_compiled_batches(cost)


def patience_of(attempt: Attempt) -> float:
    return min(attempt.patience, MOST_STEPS * attempt.cost.step_seconds)


def basis_room(attempt: Attempt, size: int, p: int) -> float:
    """How many vectors of that size fit in the spare memory, with their projected matrix."""
    spare = max(0, attempt.spare_bytes - COLUMN_BYTES * p)
    if attempt.cost.is_staged:  # the data may take half
        spare /= 2
    linear = VECTOR_BYTES * size
    root = math.sqrt(linear**2 + 4 * PROJECTED_BYTES * spare)
    return (root - linear) / (2 * PROJECTED_BYTES)
