"""Few components of large data: block Lanczos on the rows, with no p x p matrix."""

from __future__ import annotations

from gpupca._backend import Precision
from gpupca._rows.base import Rows
from gpupca._solvers import lanczos
from gpupca._solvers.operator import Covariance
from gpupca._solvers.problem import Problem, Solution


def solve(
    problem: Problem,
    rows: Rows,
    precision: Precision,
    step_seconds: float,
    patience: float,
    room: float,
) -> Solution:
    covariance = Covariance(problem, rows, precision)
    backend, columns, size = covariance.backend, covariance.columns, rows.n_features
    if not columns.spread:
        return Solution(backend, columns, None)
    task = lanczos.Task(
        covariance, backend, size, columns.rank, problem.wanted, problem.contract,
        step_seconds, patience, room, precision,
    )  # fmt: skip
    eigen = lanczos.leading(task, rows.backend.krylov_width, problem.seed)
    eigen = eigen.with_errors(covariance.unseen_errors(eigen))
    problem.contract.enforce(eigen.leading, eigen.errors)
    problem.check_null_space(eigen, columns.rank, size)
    return Solution(backend, columns, eigen)
