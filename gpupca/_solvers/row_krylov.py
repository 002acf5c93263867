"""Few components of wide data in memory: block Lanczos on the products between rows.

Its vectors have an entry for each row, so they are far cheaper to keep and to orthogonalize than
those of `krylov.py`. One more pass turns them into components, as in `gram.py`.
"""

from __future__ import annotations

import numpy as np

from gpupca._accuracy.contract import RouteFailed, leaned_on
from gpupca._accuracy.rounding import worst_drift
from gpupca._backends import CHAIN, Precision
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.iteration import basis_room, has_room_to_iterate, iteration_cost, patience_of
from gpupca._solvers.linalg import deflation
from gpupca._solvers.linalg.basis import Task
from gpupca._solvers.linalg.operator import input_errors
from gpupca._solvers.linalg.passes import refuse_dominant_columns, survey
from gpupca._solvers.linalg.transpose import SAFE_UNITS, Transpose
from gpupca._solvers.problem import Problem, Solution
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.scan import Scan


class RowKrylovSolver(Solver):
    """Multiply a few vectors by ``G = Xc Xc'``, one pass each time, until they converge."""

    name = "krylov"

    def applies(self, work: Workload) -> bool:
        if not work.is_wide or work.is_sparse or not has_room_to_iterate(work, work.n):
            return False
        return work.has_compiled_pass(work.source.element.precision, by_rows=True)

    def cost(self, work: Workload, precision: Precision) -> Cost:
        cost = iteration_cost(work, precision, by_rows=True)
        return work.with_first_pass(
            cost._replace(
                seconds=cost.seconds + work.reread_seconds + work.direction_seconds(precision),
                shared_bytes=cost.shared_bytes + work.result_bytes,
            )
        )

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        precision = attempt.precision
        summary, columns = survey(problem, scan, precision)
        backend = summary.backend
        if not columns.spread:
            return Solution(backend, columns, None)
        refuse_dominant_columns(problem, columns, precision, summary.n_rows)
        units = columns.units[~columns.null]
        if not SAFE_UNITS[0] < units.min() <= units.max() < SAFE_UNITS[1]:
            raise RouteFailed("the columns' units are too far from 1 for products between rows")

        data = Transpose(problem, scan, summary, columns, precision, is_quantized=False)
        task = Task(
            apply=data.multiply,
            backend=backend,
            # The floors follow from the directions, which come last; until then the lowest must do.
            shares=np.full(data.n, columns.shares[~columns.null].min()),
            rank=columns.rank,
            wanted=problem.wanted,
            contract=problem.contract,
            step_seconds=attempt.cost.step_seconds,
            patience=patience_of(attempt),
            room=basis_room(attempt, data.n, data.p),
            precision=precision,
        )
        found = deflation.leading(task, attempt.cost.width, problem.seed)
        # No row can be larger than all of them together.
        magnitudes = np.full(found.kept, data.total_magnitude)
        drift = worst_drift(CHAIN, precision)
        found = found.with_errors(input_errors(found.leading, magnitudes, drift, precision))
        directions = data.directions(found, held_bytes=0)
        found = found._replace(
            vectors=directions, leaned_on=leaned_on(backend, directions, columns.shares)
        )
        problem.contract.enforce(found)
        return Solution(backend, columns, found)
