"""Few components of large data: block Lanczos on the rows, with no p x p matrix."""

from __future__ import annotations

import functools

import numpy as np

from gpupca._accuracy.contract import MostlyZero, RouteFailed
from gpupca._backends import Array, HostArray, Precision, take
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.iteration import basis_room, has_room_to_iterate, iteration_cost, patience_of
from gpupca._solvers.linalg import deflation
from gpupca._solvers.linalg.basis import Task
from gpupca._solvers.linalg.operator import Covariance
from gpupca._solvers.linalg.passes import refuse_dominant_columns
from gpupca._solvers.problem import Problem, Solution, check_null_space, with_zero_columns
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.scan import Scan

SPARSE_SCORE_BYTES = 24  # derived: a sparse batch's scores are held whole, in three copies
FEW_LIVE_SHARE = 1 / 2  # chosen: an SVD of this share of the columns costs a quarter or less


class KrylovSolver(Solver):
    """Multiply a few vectors by the covariance, one pass each time, until they converge."""

    name = "krylov"

    def applies(self, work: Workload) -> bool:
        return has_room_to_iterate(work, work.p)

    def refuse_unsuitable(self, work: Workload) -> None:
        work.refuse_one_pass()

    def gains_from_float32(self, work: Workload) -> bool:
        # A library's sparse products add too many terms in a row for float32.
        return not work.is_sparse or work.has_compiled_pass("float32")

    def cost(self, work: Workload, precision: Precision) -> Cost:
        cost = iteration_cost(work, precision, by_rows=False)
        if work.is_sparse:
            cost = cost._replace(row_bytes=cost.row_bytes + SPARSE_SCORE_BYTES * cost.width)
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
            patience=patience_of(attempt),
            room=basis_room(attempt, p, p),
            precision=attempt.precision,
        )
        try:
            found = deflation.leading(task, attempt.cost.width, problem.seed)
            found = found.with_errors(covariance.unseen_errors(found, live))
            problem.contract.enforce(found)
            check_null_space(problem, backend, found, task.shares, columns.rank)
        except RouteFailed as failure:
            if attempt.precision == "float64" and len(live) <= FEW_LIVE_SHARE * p:
                raise MostlyZero(failure, columns) from None
            raise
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
