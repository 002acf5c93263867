"""Solving from a summary that the user brought, with no rows to go back to."""

from __future__ import annotations

import math

import numpy as np

from gpupca._backend import Array, Backend, HostArray, to_host
from gpupca._core.columns import Columns
from gpupca._core.moments import Summary
from gpupca._errors import AccuracyError, InputError
from gpupca._solvers import covariance, svd
from gpupca._solvers.accuracy import Miss, whole_spectrum
from gpupca._solvers.eigen import solver_errors
from gpupca._solvers.plan import Outcome, Request
from gpupca._solvers.problem import Problem, Solution


def from_moments(problem: Problem, summary: Summary, request: Request) -> Outcome:
    """The summary's matrix is used up."""
    solver = "svd" if summary.form == "factor" else "covariance"
    if request.solver not in ("auto", solver) or request.precision == "mixed":
        raise InputError(
            f'These moments suit only the {solver} solver. Leave solver and precision at "auto".'
        )
    try:
        if solver == "svd":
            solution = svd.from_summary(problem, summary)
        else:
            solution = covariance.from_summary(problem, summary, "float64")
    except Miss as miss:
        raise AccuracyError(
            f"The moments cannot be fitted because {miss}. Fit the data itself."
        ) from miss
    return Outcome(solution, solver, "float64", "the moments hold what this solver needs")


def from_covariance(
    problem: Problem, backend: Backend, matrix: Array, mean: HostArray, n_samples: int | None
) -> Outcome:
    xp, p = backend.xp, matrix.shape[0]
    largest = float(xp.max(xp.abs(matrix)))
    matrix = matrix / (largest or 1.0)
    slack = math.sqrt(problem.contract.eps)
    if float(xp.max(xp.abs(matrix - matrix.T))) > slack:
        raise InputError(
            "The covariance matrix is not symmetric. Pass both triangles; for data, use fit."
        )
    values, vectors = backend.eigh((matrix + matrix.T) / 2)
    if values[-1] < -slack * abs(values[0]):
        raise InputError(
            f"The matrix has a negative eigenvalue, {values[-1] * largest:.3g}, so it is not a "
            "covariance. If it was computed pair by pair from data with gaps, use complete rows."
        )
    values = np.maximum(values, 0)
    total, zero = float(values.sum()), to_host(xp.linalg.diagonal(matrix)) == 0
    weight = float(n_samples or p)
    spread = math.sqrt(total) * math.sqrt(largest)
    column_shares = np.maximum(to_host(xp.linalg.diagonal(matrix)), 0) / (total or 1.0)
    columns = Columns(mean, np.ones(p), zero, zero, weight, weight - 1, spread, p, column_shares)
    eigen = None
    if total:
        shares = values / total
        kept = problem.wanted.among(shares, p if problem.wanted.number else min(p, int(weight)))
        eigen = whole_spectrum(shares, vectors, kept, solver_errors(shares, kept, p))
    return Outcome(
        Solution(backend, columns, eigen), "covariance", "float64", "a covariance was given"
    )
