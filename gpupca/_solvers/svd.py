"""Any data, at a price: QR of the centered rows, then an SVD. Nothing is ever squared."""

from __future__ import annotations

import math

import numpy as np

from gpupca._backend import Array, Backend, HostArray, to_host
from gpupca._core.moments import Summary
from gpupca._rows.base import Rows
from gpupca._solvers.accuracy import EPS, FLOOR_EPS, Errors, Miss, whole_spectrum
from gpupca._solvers.passes import CHOLESKY_ERROR, factored
from gpupca._solvers.problem import Problem, Solution, require_finite

# LAPACK's SVD stops at about 100 eps of the largest value, five times the contract's floor.
# That is within the relative allowance of any deviation above this share of the largest.
LAPACK_EPS = 100
SMALL = 1e-3


def solve(problem: Problem, rows: Rows) -> Solution:
    quick = not rows.repeatable and problem.contract.eigenvalue >= 2 * CHOLESKY_ERROR
    return from_summary(problem, factored(rows, quick=quick))


def from_summary(problem: Problem, summary: Summary) -> Solution:
    backend, columns, factor = summary.backend, problem.columns(summary), summary.matrix
    require_finite(columns.units)
    if not columns.spread:
        return Solution(backend, columns, None)
    if not problem.center:
        factor = backend.join(
            [backend.put(summary.mean * math.sqrt(summary.weight))[None, :], factor]
        )
    factor = factor / backend.put(columns.units)
    deviations, vectors = backend.svd(factor)
    kept = problem.wanted.among(deviations**2, min(columns.rank, len(deviations)))
    large = int((deviations > SMALL * deviations[0]).sum())
    if large < len(deviations) and (kept >= large or kept == columns.rank):
        deviations, vectors = _sharpened(backend, factor, deviations, vectors, large)
    values, leading = deviations[: columns.rank] ** 2, deviations[:kept]
    # This is the stable SVD by which the contract's floor is defined, so there is no check.
    slip = FLOOR_EPS * EPS["float64"] * deviations[0] + LAPACK_EPS * EPS["float64"] * leading
    if summary.magnitudes.any():  # some rows were multiplied, not factored
        if problem.contract.eigenvalue < 2 * CHOLESKY_ERROR:
            raise Miss(f"they are good to {CHOLESKY_ERROR:g}, which is too near tol")
        slip += CHOLESKY_ERROR / 2 * leading
    errors = Errors(slip * (2 * leading + slip), slip * deviations[0])
    return Solution(backend, columns, whole_spectrum(values, vectors, kept, errors))


def _sharpened(
    backend: Backend, factor: Array, deviations: HostArray, vectors: Array, large: int
) -> tuple[HostArray, Array]:
    """Rotate the large directions out of the small ones, and factor those again on their own."""
    upper, lower = vectors[:large, :], vectors[large:, :]
    couplings = to_host((factor @ upper.T).T @ (factor @ lower.T))
    above, below = deviations[:large, None] ** 2, deviations[large:] ** 2
    angles = backend.put(couplings / np.where(above > 2 * below, above - below, np.inf))
    upper, lower = upper + angles @ lower, lower - angles.T @ upper
    small, axes = backend.svd(factor @ lower.T)
    merged = np.minimum.accumulate(np.concatenate([deviations[:large], small]))
    return merged, backend.join([upper, axes @ lower])
