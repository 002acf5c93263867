"""Solving a covariance matrix that the user brought."""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import Problem, Wanted
from gpupca._backends import Array, Backend, HostArray, to_host
from gpupca._core.moments import Columns
from gpupca._eigen.dense import solve_whole
from gpupca._errors import InputError, Option
from gpupca._solve.gram import Solution
from gpupca._solve.solver import Outcome


def solve_covariance(
    problem: Problem, backend: Backend, matrix: Array, mean: HostArray, n_samples: int | None
) -> Outcome:
    """For a float64 matrix on this backend, which is checked to be a covariance."""
    solution = _solve(problem, backend, matrix, mean, n_samples)
    return Outcome(
        solution,
        solver="covariance",
        arithmetic="float64",
        why="a covariance was given",
        backend=backend,
    )


def _solve(
    problem: Problem, backend: Backend, matrix: Array, mean: HostArray, n_samples: int | None
) -> Solution:
    xp = backend.xp
    p = matrix.shape[0]
    largest = float(xp.max(xp.abs(matrix)))
    matrix = matrix / (largest or 1.0)
    slack = math.sqrt(problem.contract.eps)
    if float(xp.max(xp.abs(matrix - matrix.T))) > slack:
        raise InputError(
            "The covariance matrix is not symmetric. Pass both triangles; for data, use fit."
        )
    matrix = (matrix + matrix.T) / 2
    _refuse_indefinite(to_host(matrix), slack, largest)

    variances = np.maximum(to_host(xp.linalg.diagonal(matrix)), 0)
    total = float(variances.sum())
    weight = float(n_samples or p)
    columns = Columns(
        mean=mean,
        scale=np.ones(p),
        constant=variances == 0,
        null=variances == 0,
        weight=weight,
        divisor=weight - 1,
        spread=math.sqrt(total) * math.sqrt(largest),
        rank=p,
        shares=variances / (total or 1.0),
    )
    if not total:
        return Solution(backend, columns, None)
    if problem.wanted == Wanted():
        problem = problem._replace(wanted=Wanted(number=min(p, int(weight))))
    eigen = solve_whole(backend, matrix / total, columns.shares, p, problem)
    return Solution(backend, columns, eigen)


def _refuse_indefinite(matrix: HostArray, slack: float, unit: float) -> None:
    values = np.linalg.eigvalsh(matrix)
    if values[0] < -slack * abs(values[-1]):
        raise InputError(
            f"The matrix has a negative eigenvalue, {values[0] * unit:.3g}, so it is not a "
            "covariance. If it was computed pair by pair from data with gaps, give that data to ",
            Option("missing", "impute", "fit"),
            ".",
        )
