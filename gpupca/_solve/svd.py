"""Any data, at a price: QR of the centered rows, then an SVD. Nothing is ever squared."""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    FLOOR_EPS,
    Eigen,
    Errors,
    Problem,
    require_finite,
    whole_spectrum,
)
from gpupca._accuracy.rounding import Drift, Rounding, certify, count_near_duplicates
from gpupca._backends import HOST, Array, Backend, HostArray, to_host
from gpupca._core.moments import Columns, Summary
from gpupca._eigen.orthogonal import rotate, rotation_angles
from gpupca._errors import RouteFailed
from gpupca._rows.scan import Scan
from gpupca._solve import factoring
from gpupca._solve.arithmetic import Arithmetic
from gpupca._solve.costs import ROW_BYTES, SQUARE_WORKER_BYTES, Cost, Workload
from gpupca._solve.factoring import CHOLESKY_ERROR
from gpupca._solve.gram import Solution
from gpupca._solve.solver import Attempt

# Measured: LAPACK's SVD stops at about this many eps of the largest value, five times the floor.
LAPACK_EPS = 100
# Derived: that is within the relative allowance of any deviation above this share of the largest.
SMALL = 1e-3

# The cost, all measured.
QR_OPERATIONS = 10  # at a product's rate, for each entry of the data and column of the factor
QR_OVERHEAD_COLUMNS = 32  # a narrow factor takes as long as one this much wider
SVD_OVER_EIGH = 3
# Shorter batches spend too much on merging their factors.
QR_ROWS_PER_COLUMN = 4
CHOLESKY_ROWS_PER_COLUMN = 32

# Derived: with fewer rows for each column, merging two factors is all the work again.
LEAST_SHARED_ROWS = 2


def solve(problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
    """Reduce the centered rows to a triangular factor, and take that factor's SVD."""
    if scan.source.repeatable or scan.source.element.precision == "float32":
        return solve_factor(problem, factoring.by_qr(scan))
    return solve_factor(problem, factoring.by_products_or_qr(scan, problem))


def cost(work: Workload, arithmetic: Arithmetic, by_rows: bool) -> Cost:
    p = work.p
    rank = min(work.n, p)
    operations = QR_OPERATIONS * work.n * p * (rank + QR_OVERHEAD_COLUMNS)
    reducing = operations / work.rate("float64")
    solving = SVD_OVER_EIGH * HOST.tuning.eigh_seconds(rank) * p / rank
    rows_per_column = QR_ROWS_PER_COLUMN if work.source.repeatable else CHOLESKY_ROWS_PER_COLUMN
    buffer_rows = work.backend.tuning.qr_batch_bytes / (8 * p)
    return Cost(
        seconds=work.first_read_seconds + reducing + solving,
        shared_bytes=factoring.QR_SQUARE_BYTES * rank * p + work.result_bytes,
        worker_bytes=SQUARE_WORKER_BYTES * rank * p,
        row_bytes=ROW_BYTES + factoring.QR_ENTRY_BYTES * p,
        batch_rows=max(factoring.QR_ROWS, buffer_rows, rows_per_column * p),
        most_workers=work.square_workers(p, work.n) if work.n > LEAST_SHARED_ROWS * p else 1,
        is_all_passes=work.is_small_square(p),
    )


def solve_factor(problem: Problem, summary: Summary) -> Solution:
    """From moments in the form of a factor."""
    backend = summary.backend
    columns = problem.columns(summary)
    require_finite(columns.units[~columns.null])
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
    return certify(eigen, rounding, problem.contract, drift, None)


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
