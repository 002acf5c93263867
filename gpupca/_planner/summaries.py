"""Solving from a summary alone, with no rows to go back to."""

from __future__ import annotations

import math

from gpupca._accuracy.contract import RouteFailed
from gpupca._core.moments import Summary
from gpupca._solvers import covariance, svd
from gpupca._solvers.linalg import remainder
from gpupca._solvers.problem import Problem, Solution

# Measured: the peak for each entry of a p x p summary, beside the summary itself.
COVARIANCE_BYTES = 48
SVD_BYTES = 88


def solve(problem: Problem, summary: Summary, solver: str) -> tuple[Solution, str]:
    """The solution, and the name of the solver that found it. The summary is left as it is."""
    entries = math.prod(summary.matrix.shape)
    if summary.form == "scatter" and solver != "svd":
        problem.reserve(COVARIANCE_BYTES * entries, "the eigensolver")
        try:
            solution = covariance.from_summary(problem, summary.copied(), "float64")
            return remainder.checked(problem, None, solution, "float64"), "covariance"
        except RouteFailed:
            if solver == "covariance":
                raise
    if solver == "covariance":
        raise RouteFailed("products would have lost the small components of these rows")
    problem.reserve(SVD_BYTES * entries, "the SVD")
    return svd.from_summary(problem, summary.as_factor()), "svd"
