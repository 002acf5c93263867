"""Small, easy arrays, on which planning and a sharp error estimate would cost more than the fit.

They get `pca.fit`, in float64 and under a crude error bound. What fails that goes to the planner.
"""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import EPS, NOISE_TOLERANCE, Errors, Problem, Wanted, whole_spectrum
from gpupca._backends import HOST, Array, HostArray
from gpupca._core import pca
from gpupca._core.moments import Columns
from gpupca._errors import RouteFailed
from gpupca._rows.origin import EXACT_INTEGERS
from gpupca._rows.scan import PassLog
from gpupca._rows.source import Source
from gpupca._solve.gram import Solution
from gpupca._solve.solver import Outcome

OTHER_ROUNDINGS = 8  # chosen: covers the few operations that are not terms of a sum
SAFETY = 2  # chosen: the bound may take half of each tolerance
# Chosen: within these, no square underflows or overflows.
SMALLEST_SCALE = 1e-50
SMALLEST_VARIANCE = 1e-100
LARGEST_VARIANCE = 1e200


def crude_drift(n: int, p: int) -> float:
    """Of any sum in the fit of an n x p matrix, at the very worst."""
    return (n + p + OTHER_ROUNDINGS) * EPS["float64"]


def may_lose_digits(source: Source, values: Array) -> bool:
    """Whether float64 rounds some of the source's values, which may already have been cast."""
    if not source.element.exceeds_float64:
        return False
    backend = source.backend.float64_backend
    with backend.active():
        sizes = backend.xp.abs(backend.put(values, "float64"))
        return source.element.size > 8 or bool(backend.xp.max(sizes) >= EXACT_INTEGERS)


def solve(problem: Problem, source: Source, log: PassLog) -> Outcome | None:
    """The fit, or None if the crude bound cannot vouch for it."""
    log.passes += 1
    backend = source.backend.float64_backend
    X = backend.put(source.resident, "float64")
    n, p = X.shape
    weights = None if source.weights is None else backend.put(source.weights, "float64")
    weight = float(n if source.weights is None else source.weights.sum())
    if may_lose_digits(source, X):
        return None

    drift = crude_drift(n, p)
    tolerance = problem.contract.eigenvalue
    variances = np.zeros(p)  # of the scaled columns, once the covariance has been seen
    mean = np.zeros(p)

    def fetched_covariance(X: Array, placed_mean: Array, weights: Array | None) -> HostArray:
        """The host finishes so small a matrix sooner than any device, which is waited for once."""
        covariance = backend.kernels.small_covariance(X, placed_mean, weights)
        mean[:], covariance = backend.kernels.fetch(placed_mean, covariance)
        return covariance

    def checked_eigh(covariance: HostArray) -> tuple[HostArray, HostArray]:
        variances[:] = covariance.diagonal()
        if not SMALLEST_VARIANCE < variances.sum() < LARGEST_VARIANCE:
            raise RouteFailed("the squares of the values are out of range")
        if problem.wanted == Wanted() and tolerance * variances.min() < drift * variances.sum():
            raise RouteFailed("the last eigenvalue is too small")
        return HOST.kernels.small_eigh(covariance)

    try:
        _, divisors, eigenvalues, components = pca.fit(
            X, problem.scale, weights, covariance_about=fetched_covariance, eigh=checked_eigh
        )
    except RouteFailed:
        return None
    scale = np.ones(p) if divisors is None else divisors
    if divisors is not None and not scale.min() > SMALLEST_SCALE:
        return None
    total = float(variances.sum())
    column_shares = variances / total
    shares = np.maximum(eigenvalues / total, 0)
    k = problem.wanted.among(shares, p)

    scaled_mean = mean / scale
    if (np.sqrt(variances) <= max(drift, 2 * problem.rounding) * np.abs(scaled_mean)).any():
        return None  # a column may be constant, with only the rounding of its mean for a variance
    mean_error = drift * math.sqrt(float(scaled_mean @ scaled_mean) / total * weight / (weight - 1))
    error = drift + mean_error**2
    errors = np.full(k, error)
    eigen = whole_spectrum(HOST, shares, components, Errors(errors, errors), column_shares)
    allowed_in_mean = tolerance * math.sqrt(shares[0]) / (p if problem.scale is True else 1)
    kept_are_accurate = SAFETY * error <= min(tolerance, problem.contract.residual) * shares[k - 1]
    mean_is_accurate = SAFETY * mean_error <= allowed_in_mean
    rest_is_accurate = k == p or p * error <= NOISE_TOLERANCE * eigen.dropped
    if not (kept_are_accurate and mean_is_accurate and rest_is_accurate):
        return None

    no_columns = np.zeros(p, bool)
    columns = Columns(
        mean=mean,
        scale=scale,
        constant=no_columns,
        null=no_columns,
        weight=weight,
        divisor=weight - 1,
        spread=math.sqrt(total),
        rank=p,
        shares=column_shares,
    )
    log.rows_used = n
    squares = n if source.weights is None else float(source.weights @ source.weights)
    log.note_weights(weight, squares)
    return Outcome(
        solution=Solution(HOST, columns, eigen),
        solver="covariance",
        arithmetic="float64",
        why="the data is small and well conditioned",
        backend=backend,
    )
