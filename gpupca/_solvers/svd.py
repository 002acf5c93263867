"""Any data, at a price: QR of the centered rows, then an SVD. Nothing is ever squared."""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import EPS, FLOOR_EPS, Eigen, Errors, RouteFailed, whole_spectrum
from gpupca._accuracy.rounding import Drift, Rounding, certified, count_near_duplicates
from gpupca._backends import Array, Backend, HostArray, to_host
from gpupca._core.moments import Summary
from gpupca._core.scaling import Columns
from gpupca._solvers.linalg import one_pass
from gpupca._solvers.linalg.decouple import rotate, rotation_angles
from gpupca._solvers.linalg.one_pass import CHOLESKY_ERROR
from gpupca._solvers.problem import Problem, Solution, require_finite
from gpupca._sources.base import Rows

# Measured: LAPACK's SVD stops at about this many eps of the largest value, five times the floor.
LAPACK_EPS = 100
# Derived: that is within the relative allowance of any deviation above this share of the largest.
SMALL = 1e-3


def solve(problem: Problem, rows: Rows) -> Solution:
    if rows.repeatable or rows.element.precision == "float32":
        return from_summary(problem, one_pass.by_qr(rows))
    return from_summary(problem, one_pass.by_products_or_qr(rows, problem))


def from_summary(problem: Problem, summary: Summary) -> Solution:
    """From moments in the form of a factor."""
    backend = summary.backend
    columns = problem.columns(summary)
    require_finite(columns.units)
    if not columns.spread:
        return Solution(backend, columns, None)
    factor = summary.matrix
    if not problem.center:
        restored_mean = backend.put(summary.mean * math.sqrt(summary.weight))
        factor = backend.join([restored_mean[None, :], factor])
    factor = factor / backend.put(columns.units)

    deviations, vectors = backend.kernels.svd(factor)
    kept = problem.wanted.among(deviations**2, min(columns.rank, len(deviations)))
    large = int((deviations > SMALL * deviations[0]).sum())
    if large < len(deviations) and (kept >= large or kept == columns.rank):
        deviations, vectors = _sharpen(backend, factor, deviations, vectors, large)
    leading = deviations[:kept]
    # This is the stable SVD by which the contract's floor is defined, so there is no check.
    deviation_errors = EPS["float64"] * (FLOOR_EPS * deviations[0] + LAPACK_EPS * leading)
    exact = Errors(np.zeros(kept), np.zeros(kept))
    values = deviations**2
    values[columns.rank :] = 0
    eigen = whole_spectrum(backend, values, vectors, exact, columns.shares)

    if summary.magnitudes.any():  # some rows were multiplied, not factored
        if problem.contract.eps == EPS["float32"]:
            eigen = _with_product_errors(problem, summary, columns, eigen)
        elif problem.contract.eigenvalue < 2 * CHOLESKY_ERROR:
            raise RouteFailed(f"they are good to {CHOLESKY_ERROR:g}, which is too near tol")
        else:
            deviation_errors += CHOLESKY_ERROR / 2 * leading
    errors = Errors(
        eigenvalue=deviation_errors * (2 * leading + deviation_errors),
        residual=deviation_errors * deviations[0],
    )
    return Solution(backend, columns, eigen.with_errors(errors))


def _with_product_errors(
    problem: Problem, summary: Summary, columns: Columns, eigen: Eigen
) -> Eigen:
    backend = summary.backend
    units = columns.units
    magnitudes = summary.magnitudes / units / units
    # No more of the mean can have been multiplied than the magnitudes hold.
    shifted_mean = summary.shifted_mean * math.sqrt(summary.weight) / units
    shifted_mean = np.clip(shifted_mean, -np.sqrt(magnitudes), np.sqrt(magnitudes))
    scaled = summary.matrix / backend.put(units)
    rounding = Rounding(
        backend, eigen, magnitudes, shifted_mean, count_near_duplicates(backend, scaled.T @ scaled)
    )
    drift = Drift.worst(backend.kernels.chains(len(units), "float64"), summary.n_rows, "float64")
    return certified(eigen, rounding, problem.contract, drift, None)


def _sharpen(
    backend: Backend, factor: Array, deviations: HostArray, vectors: Array, large: int
) -> tuple[HostArray, Array]:
    """Rotate the large directions out of the small ones, and factor those again on their own."""
    upper = vectors[:large, :]
    lower = vectors[large:, :]
    couplings = to_host((factor @ upper.T).T @ (factor @ lower.T))
    angles = rotation_angles(couplings, deviations[:large] ** 2, deviations[large:] ** 2)
    upper, lower = rotate(backend, upper, lower, angles)
    small, axes = backend.kernels.svd(factor @ lower.T)
    merged = np.minimum.accumulate(np.concatenate([deviations[:large], small]))
    return merged, backend.join([upper, axes @ lower])
