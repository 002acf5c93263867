"""Control limits for T-squared and Q on normal data. docs/outliers.md gives the derivations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import InputError, require
from gpupca._model.fitted import Fitted
from gpupca._model.noise import (
    KNOWN_COVARIANCE_ROWS,
    Shape,
    population_shape,
    residual_column_variances,
    residual_variance,
    rounding_floor,
    sample_shape,
)

SHAPE_COST = 1.0  # measured: degrees of freedom lost to an uneven residual, for each one kept
LEAST_OBSERVED_SHARE = 0.05  # chosen: with less, the limit of data that is mostly gaps has no bound
NODES = 200  # chosen: of the integral; fewer blur its tail, and more only take longer
LEAKAGE_ROUNDS = 8  # chosen: the iteration has settled long before
SETTLED_SPECTRUM = 50  # chosen: this many sample eigenvalues spread nearly as they do on average
LEAST_PARAMETER = 1e-12  # chosen: keeps the parameters of a nearly degenerate distribution positive


class Limits(NamedTuple):
    t_squared: float
    q: float


def check(fitted: Fitted, alpha: float) -> None:
    """Refuse a rate or a model for which there are no limits."""
    if not 0 < alpha < 1:
        raise InputError(
            f"alpha is a false-alarm rate between 0 and 1, such as 0.01, not {alpha!r}."
        )
    _special()
    k, n = int(fitted.resolved.sum()), fitted.n_samples
    if n is not None and n - fitted.center - k < 1:
        raise InputError(
            f"{k} components of {n:g} rows leave nothing from which to set control limits. "
            "Keep fewer components, as with model.truncate(2)."
        )


def for_new_rows(fitted: Fitted, alpha: float) -> Limits:
    """For rows that had no part in the fit."""
    n = fitted.n_samples or KNOWN_COVARIANCE_ROWS
    k, p = int(fitted.resolved.sum()), len(fitted.mean)
    dof = n - fitted.center
    spare = dof - k
    for_the_mean = 1 + fitted.center / n
    t_squared = 0.0
    if k:
        t_squared = for_the_mean * k * dof / (spare + 1) * _f_quantile(k, spare + 1, alpha)

    q = 0.0
    if k < p and (residual := residual_variance(fitted)):
        shape = population_shape(fitted)
        if _has_estimated_scales(fitted):
            inflation, shape = _allow_for_scales(fitted, shape, dof, spare)
            residual *= inflation
        variances = fitted.explained_variance[fitted.resolved] / residual
        noise, leaks = _noise_and_leaks(variances, shape, dof)
        # An uneven spectrum has a shape to estimate as well as a size.
        unevenness = 1 - 1 / (shape.squares * (p - k))
        certainty = spare / (1 + SHAPE_COST * unevenness)
        q = for_the_mean * residual * noise * _new_quantile(shape, *leaks, dof, certainty, alpha)
        q *= _imputation_factor(fitted)
    return Limits(float(t_squared), float(q) + rounding_floor(fitted))


def for_fitted_rows(fitted: Fitted, n: float, alpha: float) -> Limits:
    """For the `n` equally weighted rows that were fitted, which share fixed totals."""
    assert fitted.n_samples is not None
    k, p = int(fitted.resolved.sum()), len(fitted.mean)
    dof = n - fitted.center
    spare = dof - k
    mean_square = 1 - fitted.center / fitted.n_samples  # of a whitened score
    t_squared = 0.0
    if k:
        t_squared = mean_square * dof * _special().betaincinv(k / 2, spare / 2, 1 - alpha)
    q = 0.0
    if k < p and (residual := residual_variance(fitted)):
        shape = sample_shape(fitted)
        if min(spare, p - k) >= SETTLED_SPECTRUM:
            shape = _at_least_as_spread_as_noise(shape, spare, p - k)
        q = mean_square * residual * _fitted_quantile(shape, k, spare, alpha)
    return Limits(float(t_squared), float(q) + rounding_floor(fitted))


def took_fillings_for_data(fitted: Fitted) -> bool:
    """Whether the variances lack the noise that the missing values would have had."""
    return fitted.report.imputed_cells > 0 and not fitted.report.factors


def _imputation_factor(fitted: Fitted) -> float:
    """How much residual a complete row has over a fitted one, whose filled cells had none."""
    if not took_fillings_for_data(fitted) or fitted.n_samples is None:
        return 1.0
    dof, p = fitted.n_samples - fitted.center, len(fitted.mean)
    rank = min(int(fitted.resolved.sum()), dof / 2, p / 2)  # the most that fills gaps
    filled_share = fitted.report.imputed_cells / ((dof - rank) * (p - rank))
    return 1 / max(1 - filled_share, LEAST_OBSERVED_SHARE)


def _special() -> Any:
    return require("scipy.special", "stats", "outliers()")


def _f_quantile(numerator: float, denominator: float, alpha: float) -> float:
    return float(_special().fdtri(numerator, denominator, 1 - alpha))


def _at_least_as_spread_as_noise(shape: Shape, spare: float, directions: int) -> Shape:
    """An iterative solver only estimates the shape, and may give less than sampling alone would."""
    population = max(shape.squares - 1 / spare, 1 / directions)
    cubes = population**2 + 3 * population / spare + 1 / spare**2
    return Shape(population + 1 / spare, max(shape.cubes, cubes))


def _has_estimated_scales(fitted: Fitted) -> bool:
    if (fitted.scale == 1).all():
        return False
    variances = fitted.column_variances
    if variances is None or not fitted.center:  # there is no telling, so take the wider limit
        return True
    return bool(np.allclose(variances[variances > 0], 1, rtol=1e-3))


def _allow_for_scales(
    fitted: Fitted, shape: Shape, dof: float, spare: float
) -> tuple[float, Shape]:
    """How much larger Q is, and its shape, when noise is divided by its own estimated deviation.

    A column of pure noise then follows Student's t. One that the components explain is unchanged.
    """
    unique = np.minimum(residual_column_variances(fitted), 1.0)
    if not unique.any():
        return 1.0, shape
    inflated = unique / np.maximum(1 - 2 * unique / spare, 0.5)
    shares = inflated / inflated.sum()
    # The noise's part of each column's variance, before the components took some of it.
    noisy = np.minimum(unique * dof / spare, 1.0)
    spread = 2 * noisy**2 / max(dof - 4, 1)
    squares = min(shape.squares + float(shares**2 @ spread), 1.0)
    cubes = shape.cubes + float(shares**3 @ ((1 + spread) ** 3 - 1))
    shape = Shape(squares, min(max(cubes, squares**2), squares**1.5))
    return float(inflated.sum() / unique.sum()), shape


def _noise_and_leaks(
    variances: HostArray, shape: Shape, dof: float
) -> tuple[float, tuple[float, float]]:
    """The true noise, and what leaks into Q because the components point slightly wrong.

    Variances and noise are in units of the fitted rows' residual variance. The leaks are in units
    of noise / dof, 1 for a strong component: returned are their sum and the sum of their squares.
    The formulas are those of the spiked covariance model.
    """
    aspect = 1 / (shape.squares * dof)  # directions of noise per row
    weakest = math.sqrt(aspect)
    noise = dof / (dof - len(variances))
    for _ in range(LEAKAGE_ROUNDS):
        level = noise * shape.squares
        excess = np.maximum(variances / level - 1 - aspect, LEAST_PARAMETER)
        spikes = excess * (1 + np.sqrt(np.maximum(1 - (2 * weakest / excess) ** 2, 0))) / 2
        # What each sample eigenvalue took from the noise. Below the weakest spike that sampling
        # can show, this and the leak fall linearly.
        taken = aspect + np.minimum(aspect / spikes, spikes)
        noise = 1 / max(1 - float(taken.sum()) * shape.squares, 1 / (4 * dof))
    leaks = np.minimum((1 + spikes) / (aspect + spikes), spikes / aspect)
    return noise, (float(leaks.sum()), float(leaks @ leaks))


@functools.lru_cache(maxsize=32)
def _new_quantile(
    shape: Shape, leak: float, leak_squares: float, dof: float, certainty: float, alpha: float
) -> float:
    """Of Q over the noise: a shifted F for the noise itself, times one plus an F for the leak."""
    special = _special()
    weight = shape.squares**2 / shape.cubes
    numerator = shape.squares**3 / shape.cubes**2
    denominator = max(certainty * numerator, 1.0)
    chances, weights = _nodes(alpha)
    factors = np.ones(NODES)
    if leak:
        count = leak**2 / leak_squares
        left = dof + 1 - min(leak, count)
        factors += leak / left * special.fdtri(count, left, chances)

    def tail(limit: float) -> float:
        excess = np.maximum(limit / factors - (1 - weight), 0) / weight
        return float(weights @ special.fdtrc(numerator, denominator, excess))

    return _solve(tail, alpha)


@functools.lru_cache(maxsize=32)
def _fitted_quantile(shape: Shape, k: int, spare: float, alpha: float) -> float:
    """Of a fitted row's Q over the mean of them all.

    The row's leverage outside the components is Beta. It is shared at random among the `spare`
    residual eigenvalues, which are replaced by two levels with the same three moments.
    """
    special = _special()
    deviation = math.sqrt(max(spare * shape.squares - 1, LEAST_PARAMETER))
    skewness = (spare**2 * shape.cubes - 3 * deviation**2 - 1) / deviation**3
    high_share = (1 - skewness / math.hypot(skewness, 2)) / 2
    high_share = min(max(high_share, min(1 / spare, 0.5)), max(1 - 1 / spare, 0.5))
    width = deviation / math.sqrt(high_share * (1 - high_share))
    low = 1 - high_share * width
    chances, weights = _nodes(alpha)
    factors = np.ones(NODES)
    if k:
        factors = special.betaincinv(spare / 2, k / 2, chances) * (spare + k) / spare

    def tail(limit: float) -> float:
        rest = np.clip(1 - (limit / factors - low) / width, 0, 1)
        return float(
            weights @ special.betainc((1 - high_share) * spare / 2, high_share * spare / 2, rest)
        )

    return _solve(tail, alpha)


def _nodes(alpha: float) -> tuple[HostArray, HostArray]:
    """Probabilities, closer together in the tails, and their weights in an average."""
    reach = min(7 - math.log(alpha), 30.0)
    chances = 1 / (1 + np.exp(-np.linspace(-7, reach, NODES)))
    weights = chances * (1 - chances)
    return chances, weights / weights.sum()


def _solve(tail: Callable[[float], float], alpha: float) -> float:
    """Where a falling tail probability equals alpha."""
    optimize = require("scipy.optimize", "stats", "outliers()")
    high = 2.0
    while tail(high) > alpha:
        high *= high
    if tail(0.0) <= alpha:
        return 0.0
    return float(optimize.brentq(lambda limit: tail(limit) - alpha, 0, high, maxiter=1000))
