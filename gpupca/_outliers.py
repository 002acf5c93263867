"""Control limits for rows that a model fits badly, assuming normal data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpupca._backend import Array, Backend, deliver
from gpupca._errors import InputError, require
from gpupca._fitted import Fitted
from gpupca._projector import Projector
from gpupca._solvers.accuracy import EPS, FLOOR_EPS


@dataclass(frozen=True)
class Outliers:
    """Two distances for each row, and the limits that a new normal row exceeds by chance."""

    t_squared: Array
    """Hotelling's T-squared: how unusual the row is within the kept components."""
    q: Array
    """The squared residual, in scaled units: how far the row is from those components."""
    t_squared_limit: float
    q_limit: float
    alpha: float
    """The false-alarm rate of each limit."""

    @property
    def flagged(self) -> Array:
        """Which rows are over either limit."""
        return (self.t_squared > self.t_squared_limit) | (self.q > self.q_limit)


def judge(project: Projector, home: Backend, X: Any, alpha: float) -> Outliers:
    found, both = limits(project.fitted, alpha), project("distances", X)
    if isinstance(both, list | Iterator):
        both = home.join([deliver(part, home) for part in both])
    return Outliers(both[..., 0], both[..., 1], *found, alpha)


def limits(fitted: Fitted, alpha: float) -> tuple[float, float]:
    if not 0 < alpha < 1:
        raise InputError(
            f"alpha is a false-alarm rate between 0 and 1, such as 0.01, not {alpha!r}."
        )
    special = require("scipy.special", "stats", "outliers()")
    k, n, p = int(fitted.resolved.sum()), fitted.n_samples, len(fitted.mean)
    if n is None:
        t_squared, inflation, sampling = special.chdtri(k, alpha), 1.0, 0.0
    else:
        spare = n - fitted.center - k
        if spare < 1:
            raise InputError(
                f"{k} components of {n:g} rows leave nothing from which to set control limits. "
                "Keep fewer components, as with model.truncate(2)."
            )
        quantile = special.fdtri(k, spare + 1, 1 - alpha)
        t_squared = k * (spare + k) * (n + fitted.center) / (n * (spare + 1)) * quantile
        # New rows lie farther from the subspace than the rows that chose it.
        inflation, sampling = (n + k + fitted.center) * (spare + k) / (n * spare), 1 / spare

    first, second, third = fitted.residual_moments.tolist()
    q = 0.0
    if first > 0 and k < p:
        # Sampling spreads eigenvalues out; take that back, then match three moments (Pearson).
        squares = max(second / first**2 - sampling, 1 / (p - k))
        cubes = max(third / first**3 - 3 * sampling * squares - sampling**2, squares**2)
        dof = squares**3 / cubes**2
        standard = (special.chdtri(dof, alpha) - dof) / math.sqrt(2 * dof)
        q = inflation * first * fitted.total_variance * (1 + standard * math.sqrt(2 * squares))
    eps = FLOOR_EPS * EPS[fitted.precision]
    offsets = eps * fitted.mean / fitted.scale
    rounding = eps**2 * fitted.total_variance * p + float(offsets @ offsets) / FLOOR_EPS**2
    return (float(t_squared) if k else 0.0), float(max(q, rounding))
