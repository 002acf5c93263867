"""The PCAs of a stack of small matrices, all at once and in float64.

As in `small.py`, crude bounds vouch for the results. Those that the covariance leaves in doubt get
the SVD, and the rest are left to the planner. Each array here has a row for each matrix.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, MARGIN, NOISE_TOLERANCE, Errors, Problem
from gpupca._accuracy.rounding import eigh_error, worst_drift
from gpupca._backends import FLOAT64, HOST, Array, Backend, Element, HostArray
from gpupca._core import pca
from gpupca._core.arrays import TINY
from gpupca._core.moments import LEAST_WEIGHT
from gpupca._solve.small import (
    LARGEST_VARIANCE,
    SAFETY,
    SMALLEST_SCALE,
    SMALLEST_VARIANCE,
    crude_drift,
)

# Measured: beyond these, a fit of its own is faster. On a card it always costs more launches.
MOST_HOST_COLUMNS = 100
MOST_CARD_COLUMNS = 1024
MOST_PRODUCT = 5e8
MOST_SVD_PRODUCT = 2e6
SHORT_AXIS = 8  # measured
CENTERING_ERRORS = 3  # derived: the products drift, and so does each factor of the mean's square


class Rows(NamedTuple):
    """A stack of matrices on a device, with what is known of them on the host."""

    backend: Backend
    values: Array
    weights: HostArray | None
    sizes: HostArray
    """How many rows each has, without its padding."""

    @property
    def total_weights(self) -> HostArray:
        """As a column."""
        totals = self.sizes if self.weights is None else self.weights.sum(axis=1)
        return totals[:, None].astype(np.float64)


class Figures(NamedTuple):
    """What a `Model` holds under these names, for each matrix."""

    components: HostArray
    explained_variance: HostArray
    mean: HostArray
    scale: HostArray
    resolved: HostArray
    total_variance: HostArray
    residual_moments: HostArray
    n_samples: HostArray
    column_variances: HostArray
    error_estimate: HostArray
    covered: HostArray
    """As a mask."""


class Solved(NamedTuple):
    figures: Figures
    is_accurate: HostArray
    """The other matrices' figures mean nothing."""
    has_constant_column: HostArray


class _Columns(NamedTuple):
    """As `moments.Columns`, for the plain cases."""

    mean: HostArray
    scale: HostArray
    constant: HostArray
    variances: HostArray
    """Once they are centered and scaled."""
    divisor: HostArray
    is_plain: HostArray
    """False where a square is out of range, or a column may be constant but for rounding."""


def suits_covariance(backend: Backend, n: int, p: int) -> bool:
    most_columns = MOST_CARD_COLUMNS if backend.is_gpu else MOST_HOST_COLUMNS
    return p <= most_columns and n * p * p <= MOST_PRODUCT


def suits_svd(n: int, p: int) -> bool:
    return n * p * min(n, p) <= MOST_SVD_PRODUCT


def by_covariance(problem: Problem, rows: Rows, element: Element) -> Solved:
    """One pass on the device, which is waited for once. The host finishes."""
    backend = rows.backend
    _, n, p = rows.values.shape
    shifts = backend.put(rows.values[:, 0, :], "float64")
    factors = None if rows.weights is None else np.sqrt(rows.weights)
    fetched = backend.kernels.fetch(
        shifts, *backend.kernels.scatter_each(rows.values, shifts, factors)
    )
    shifts, sums, scatter = map(_by_matrix, fetched)
    weights = rows.total_weights
    offsets = sums / weights
    magnitudes = np.linalg.diagonal(scatter).copy("K")
    scatter -= sums[:, :, None] * offsets[:, None, :]
    may_vary = (magnitudes > 0) | (element == FLOAT64)  # whose squares may underflow
    squares = np.maximum(np.linalg.diagonal(scatter), 0)
    columns = _describe(problem, rows, shifts + offsets, squares, may_vary)
    if not problem.center:
        scatter += (weights * columns.mean)[:, :, None] * columns.mean[:, None, :]
        magnitudes += weights * columns.mean**2

    units = columns.scale * np.sqrt(columns.divisor)
    covariances = pca.rescale(scatter, units)
    covariances[~columns.is_plain] = 0
    variances, components = map(_by_matrix, HOST.kernels.small_eigh(covariances))
    growth = (magnitudes / units**2).sum(axis=1, keepdims=True)
    errors = np.broadcast_to(CENTERING_ERRORS * crude_drift(n, p) * growth, variances.shape)
    if problem.scale is True:  # the divisors err too, by as much of 1
        errors = errors * (1 + variances)
    return _finished(problem, rows, element, columns, variances, components, Errors(errors, errors))


def by_svd(problem: Problem, rows: Rows, element: Element) -> Solved:
    """On the host. Nothing is squared, so small components keep twice as many digits."""
    values = HOST.put(rows.values, "float64")
    count, n, p = values.shape
    weights = np.ones((count, n)) if rows.weights is None else rows.weights
    roots = np.sqrt(weights)[:, :, None]
    shifted = pca.center(values, values[:, :1, :])
    offsets = weights[:, None, :] @ shifted / rows.total_weights[:, None]
    centered = pca.center(shifted, offsets) * roots
    mean = values[:, 0, :] + offsets[:, 0, :]
    squares = np.einsum("gij,gij->gj", centered, centered)
    columns = _describe(problem, rows, mean, squares, shifted.any(axis=1))

    units = columns.scale * np.sqrt(columns.divisor)
    analysed = (centered if problem.center else values * roots) / units[:, None, :]
    analysed[~columns.is_plain] = 0
    if (missing_rows := (problem.wanted.number or 0) - n) > 0:  # for the components past the rank
        analysed = np.pad(analysed, ((0, 0), (0, missing_rows), (0, 0)))
    deviations, components = pca.svd(analysed)
    largest = deviations[:, :1]
    drift = worst_drift(n, "float64")
    error = (drift + eigh_error(min(n, p))) * largest
    if problem.center:  # each value was rounded as it was shifted
        moved = np.sqrt(squares + rows.total_weights * offsets[:, 0, :] ** 2) / units
        error += EPS["float64"] * moved.max(axis=1, keepdims=True)
    of_divisors = 2 * drift * deviations**2 if problem.scale is True else 0.0
    variances = deviations**2

    # LAPACK's vectors are now and then worse than its values, so their errors are measured.
    scores = pca.scores(analysed, components)
    captured = np.einsum("gij,gij->gj", scores, scores)
    residuals = np.linalg.norm(scores.mT @ analysed - variances[:, :, None] * components, axis=2)
    of_values = np.maximum(error * (2 * deviations + error), SAFETY * np.abs(captured - variances))
    of_vectors = np.maximum(error * (largest + deviations), SAFETY * residuals)
    errors = Errors(of_values + of_divisors, of_vectors + of_divisors)
    return _finished(problem, rows, element, columns, variances, components, errors)


def _by_matrix(figures: HostArray) -> HostArray:
    """With the first axis together in memory, if the last is so short that NumPy is slow on it."""
    return np.asfortranarray(figures) if figures.shape[-1] <= SHORT_AXIS else figures


def _describe(
    problem: Problem, rows: Rows, mean: HostArray, squares: HostArray, may_vary: HostArray
) -> _Columns:
    """From each column's mean, and the sum of its squares about that."""
    weights = rows.total_weights
    constant = squares == 0
    lone = rows.sizes[:, None] == 1  # a group of one row has no variance, whatever its weight
    scale = np.ones_like(mean)
    is_doubtful = np.zeros_like(constant)
    if problem.scale is True:
        scale = np.where(constant, 1.0, np.sqrt(squares / (weights - 1)))
        least = np.maximum(2 * problem.rounding * np.abs(mean), SMALLEST_SCALE)
        is_doubtful = may_vary & (constant | ~(scale > least))
    elif problem.scale is not False:
        scale = scale * problem.scale
        of_mean = rows.sizes[:, None] * problem.rounding * np.abs(mean)
        is_doubtful = (scale < SMALLEST_SCALE) | (constant & (scale <= of_mean) & ~lone)

    is_zero = ~may_vary
    divisor = np.where(lone, 1.0, weights - 1)
    if not problem.center:
        is_zero &= mean == 0
        squares = squares + weights * mean**2
        divisor = weights
    variances = squares / (divisor * scale**2)
    total = variances.sum(axis=1)
    is_in_range = ((total > SMALLEST_VARIANCE) & (total < LARGEST_VARIANCE)) | is_zero.all(axis=1)
    is_plain = is_in_range & np.isfinite(total) & ~is_doubtful.any(axis=1)
    if problem.center or problem.scale is True:
        is_plain &= (lone | (weights >= LEAST_WEIGHT))[:, 0]
    return _Columns(mean, scale, constant, variances, divisor, is_plain)


def _finished(
    problem: Problem,
    rows: Rows,
    element: Element,
    columns: _Columns,
    variances: HostArray,
    components: HostArray,
    errors: Errors,
) -> Solved:
    """From every eigenvalue, held to the contract."""
    contract = problem.contract
    k = problem.wanted.number
    is_within_rank = np.arange(variances.shape[1]) < rows.sizes[:, None] - problem.center
    variances = np.maximum(variances, 0) * _by_matrix(is_within_rank)
    kept = variances[:, :k]
    components = components[:, :k, :]
    squared = components**2
    diagonal_variance = np.einsum("gij,gj->gi", squared, columns.variances)
    allowed = contract.allowed(kept, diagonal_variance, variances[:, :1])
    floors = contract.floors(diagonal_variance, variances[:, :1])
    is_within = errors.eigenvalue[:, :k] <= allowed.eigenvalue
    is_within &= errors.residual[:, :k] <= allowed.residual
    dropped = variances[:, k:]
    doubt = (errors.eigenvalue * is_within_rank)[:, k:].sum(axis=1)
    rest_is_within = doubt <= MARGIN * NOISE_TOLERANCE * dropped.sum(axis=1) + floors[:, -1] ** 2

    error_estimate, covered = contract.relative_error(kept, errors.eigenvalue[:, :k], floors)
    mean = columns.mean if problem.center else np.zeros_like(columns.mean)
    if element.is_float:  # values far from zero were rounded before they ever got here
        coarseness = contract.eps / 2 * mean / columns.scale * ~columns.constant
        floors = floors + np.sqrt(np.einsum("gij,gj->gi", squared, coarseness**2))
    total = columns.variances.sum(axis=1)
    shares = dropped / (total[:, None] + TINY)
    figures = Figures(
        components=components,
        explained_variance=kept,
        mean=mean,
        scale=columns.scale,
        resolved=np.sqrt(kept) > floors,
        total_variance=total,
        residual_moments=np.stack([(shares**power).sum(axis=1) for power in (1, 2, 3)], axis=1),
        n_samples=rows.total_weights[:, 0],
        column_variances=columns.variances,
        error_estimate=error_estimate,
        covered=covered,
    )
    is_accurate = columns.is_plain & is_within.all(axis=1) & rest_is_within
    return Solved(figures, is_accurate, np.any(columns.constant, axis=1))
