"""Few components of large data: block Lanczos on the rows, with no p x p matrix."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._backends import Array, HostArray, Precision, take
from gpupca._backends.cpu import native
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.linalg import deflation, eigen, lanczos
from gpupca._solvers.linalg.basis import VECTOR_BYTES, Task
from gpupca._solvers.linalg.operator import Covariance
from gpupca._solvers.linalg.passes import refuse_dominant_columns
from gpupca._solvers.problem import Problem, Solution, check_null_space, with_zero_columns
from gpupca._solvers.workload import COLUMN_BYTES, Cost, Workload
from gpupca._sources.scan import Scan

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
SPARSE_SCORE_BYTES = 24  # derived: a sparse batch's scores are held whole, in three copies
BATCH_SHARE = 0.25  # chosen: of the spare memory; the rest lets the basis grow


class KrylovSolver(Solver):
    """Multiply a few vectors by the covariance, one pass each time, until they converge."""

    name = "krylov"

    def applies(self, work: Workload) -> bool:
        has_many_columns = work.p > LEAST_BLOCKS * work.backend.tuning.krylov_width
        k = eigen.planned_count(work.problem.wanted, work.p)
        return has_many_columns and k < int(MOST_COMPONENT_SHARE * work.p)

    def refuse_unsuitable(self, work: Workload) -> None:
        work.refuse_one_pass()

    def gains_from_float32(self, work: Workload) -> bool:
        # A library's sparse products add too many terms in a row for float32.
        return not work.is_sparse or work.has_compiled_pass("float32")

    def cost(self, work: Workload, precision: Precision) -> Cost:
        p = work.p
        width = min(work.backend.tuning.krylov_width, p)
        step = work.pass_seconds(width, precision) + eigen.step_overhead(work.backend, p, work.k)
        steps = min(lanczos.expected_steps(work.k, width, work.problem.contract), p / width)
        checks = eigen.RITZ_CHECKS * work.backend.tuning.eigh_seconds(int(steps * width))
        vectors = min(p, lanczos.least_basis(work.k, width))
        cost = work.streaming_cost(
            seconds=RISK * steps * step + checks,
            shared_bytes=vectors * (VECTOR_BYTES * p + PROJECTED_BYTES * vectors)
            + work.result_bytes,
            worker_bytes=BLOCK_BYTES * width * p,
            least_rows=LEAST_BATCH_ROWS,
        )
        workers = min(work.n / (WORKER_ROWS_PER_VECTOR * width), work.n * p / WORKER_ENTRIES)
        cost = cost._replace(
            most_workers=max(2, workers),
            batch_share=BATCH_SHARE,
            is_all_passes=True,
            step_seconds=step,
        )
        if work.has_compiled_pass(precision):
            cost = cost._replace(worker_bytes=cost.worker_bytes + native.pass_bytes(p, precision))
            cost = work.with_compiled_batches(cost)
        if work.is_sparse:
            cost = cost._replace(row_bytes=cost.row_bytes + SPARSE_SCORE_BYTES * width)
        return work.with_first_pass(cost)

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        covariance = Covariance(problem, scan, attempt.precision)
        backend = covariance.backend
        columns = covariance.columns
        p = scan.source.n_features
        if not columns.spread:
            return Solution(backend, columns, None)
        if attempt.precision == "float32":
            refuse_dominant_columns(problem, columns, attempt.precision, p)

        # Zero columns are set aside, so that the vectors are exactly zero there.
        live = np.flatnonzero(~columns.null)
        task = Task(
            apply=functools.partial(_multiply_live, covariance, live),
            backend=backend,
            shares=columns.shares[live],
            rank=columns.rank,
            wanted=problem.wanted,
            contract=problem.contract,
            step_seconds=attempt.cost.step_seconds,
            patience=min(attempt.patience, MOST_STEPS * attempt.cost.step_seconds),
            room=_basis_room(attempt, p),
            precision=attempt.precision,
        )
        found = deflation.leading(task, scan.backend.tuning.krylov_width, problem.seed)
        found = found.with_errors(covariance.unseen_errors(found, live))
        problem.contract.enforce(found)
        check_null_space(problem, backend, found, task.shares, columns.rank)
        if len(live) < p:
            found = found._replace(vectors=with_zero_columns(backend, found.vectors, live, p))
        return Solution(backend, columns, found)


def _multiply_live(covariance: Covariance, live: HostArray, vectors: Array) -> Array:
    """The product with the covariance of the `live` columns alone."""
    p = len(covariance.columns.null)
    if len(live) == p:
        return covariance.multiply(vectors)
    padded = with_zero_columns(covariance.backend, vectors, live, p)
    return take(covariance.multiply(padded), live, 1)


def _basis_room(attempt: Attempt, p: int) -> float:
    """How many vectors fit in the spare memory, with their projected matrix."""
    spare = max(0, attempt.spare_bytes - COLUMN_BYTES * p)
    if attempt.cost.is_staged:  # the data may take half
        spare /= 2
    linear = VECTOR_BYTES * p
    root = math.sqrt(linear**2 + 4 * PROJECTED_BYTES * spare)
    return (root - linear) / (2 * PROJECTED_BYTES)
