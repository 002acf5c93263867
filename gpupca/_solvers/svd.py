"""Any data, at a price: QR of the centered rows, then an SVD. Nothing is ever squared."""

from __future__ import annotations

import math

import numpy as np

from gpupca._core.moments import Summary
from gpupca._rows.base import Rows
from gpupca._solvers.accuracy import EPS, FLOOR_EPS, Errors, whole_spectrum
from gpupca._solvers.passes import summarise
from gpupca._solvers.problem import Problem, Solution, require_finite


def solve(problem: Problem, rows: Rows) -> Solution:
    return from_summary(problem, summarise(rows, "factor", "float64"))


def from_summary(problem: Problem, summary: Summary) -> Solution:
    backend, columns, factor = summary.backend, problem.columns(summary), summary.matrix
    require_finite(columns.units)
    if not columns.spread:
        return Solution(backend, columns, None)
    if not problem.center:
        factor = backend.join(
            [backend.put(summary.mean * math.sqrt(summary.weight))[None, :], factor]
        )
    deviations, vectors = backend.svd(factor / backend.put(columns.units))
    values = deviations[: columns.rank] ** 2
    kept = problem.wanted.among(values, len(values))
    # This is the stable SVD by which the contract's floor is defined, so there is no check.
    slip = FLOOR_EPS * EPS["float64"] * deviations[0]
    errors = Errors(slip * (2 * deviations[:kept] + slip), np.full(kept, slip * deviations[0]))
    return Solution(backend, columns, whole_spectrum(values, vectors, kept, errors))
