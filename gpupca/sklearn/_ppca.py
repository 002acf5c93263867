"""Probabilistic PCA for `gpupca.sklearn`."""

from __future__ import annotations

import functools
import math
from numbers import Integral
from typing import Any

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from gpupca._api.fit import fit
from gpupca._api.moments import Moments
from gpupca._backends import own_device
from gpupca._core.projection import perpendicular
from gpupca._errors import InputError
from gpupca._model import noise as _noise
from gpupca._model.model import Model
from gpupca._model.transform import T_SQUARED, Q

PROJECTIONS = 3


def likeliest_rank(model: Model) -> int:
    """The rank from 1 to p - 1 with the most evidence, given a model of all p components.

    The evidence is the Laplace approximation in Minka's "Automatic choice of dimensionality
    for PCA". Its sums over pairs are carried from one rank to the next, so it costs O(p^2).
    """
    host = model.to("cpu")
    n, p, top = host.n_samples or 0, host.n_features, host.explained_variance[0]
    resolved = np.array(host.resolved)
    values = host.explained_variance * resolved / (top or 1.0)
    floors = host._fitted.floors**2 / (top or 1.0)

    def log_sum(terms: NDArray[Any]) -> float:
        return float(np.log(np.maximum(terms, np.finfo(float).tiny)).sum())  # ties give zeros

    best, carried = (-math.inf, 1), 0.0
    for k in range(1, p):
        if not resolved[k - 1]:
            break
        last, rest, half = values[k - 1], values[k:], (p - k + 1) / 2
        carried += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        carried -= n / 2 * math.log(last)
        carried -= (log_sum(last - rest) + log_sum(1 / last - 1 / values[: k - 1])) / 2
        # Rounding is no evidence of structure, so the noise lies below every kept variance.
        noise = rest.mean() or min(floors[k:].mean(), last / 2)
        parameters = p * k - k * (k - 1) / 2
        evidence = carried + parameters / 2 * math.log(2 * math.pi / n)
        evidence -= (p - k) / 2 * (n * math.log(noise) + log_sum(1 / noise - 1 / values[:k]))
        best = max(best, (evidence, k))
    return best[1]


class Normal:
    """The model's variance along its first k components, and one noise variance across them.

    It is in the units of the data, whether or not the model scales or whitens. A model cannot
    be empty, so k = 0 comes with a model of one component.
    """

    def __init__(self, model: Model, k: int) -> None:
        self.model, self.k, self.noise = model, k, model.noise_variance
        if k == 0:
            self.noise = model.total_variance / min(model.n_samples or 0, model.n_features)

    def _is_singular(self) -> bool:
        fitted = self.model._fitted
        if self.k == 0:
            return not fitted.resolved[0]
        if not fitted.resolved.all():
            return True
        if self.k == self.model.n_features:
            return False
        return not self.noise or _noise.variance(fitted) <= _noise.rounding_floor(fitted)

    def _power(self, exponent: int) -> Any:
        """The covariance or its inverse, which have the same eigenvectors."""
        model, components = self.model, self.model.components
        xp, device = compat.array_namespace(components), compat.device(components)
        variances = model.explained_variance[: self.k]
        with own_device(components):
            directions = xp.astype(components[: self.k, :], variances.dtype)
            matrix = (directions.T * variances**exponent) @ directions
            if self.k < model.n_features:
                across = xp.eye(model.n_features, dtype=variances.dtype, device=device)
                # One projection on rounded components would swamp a dominant column's entry.
                for _ in range(PROJECTIONS):
                    across = perpendicular(across, directions)
                matrix += self.noise**exponent * (across + across.T) / 2
            scale = model.scale**exponent
            return matrix * scale * scale[:, None]

    def covariance(self) -> Any:
        return self._power(1)

    def precision(self) -> Any:
        if self._is_singular():
            raise InputError(
                "The covariance is singular, so it has no inverse: the data has no variance in "
                "some direction. Keep fewer components than the rank of the centered data."
            )
        return self._power(-1)

    def log_density(self, X: Any) -> Any:
        """For each row, without a p x p matrix. Minus infinity if the covariance is singular."""
        fitted = self.model._fitted
        k, p = self.k, self.model.n_features
        distances = self.model._project("distances", X)
        with own_device(distances):
            squares = distances[:, T_SQUARED]
            if self._is_singular():
                return compat.array_namespace(squares).full_like(squares, -math.inf)
            log_volume = float(np.log(fitted.explained_variance[:k]).sum())
            log_volume += 2 * float(np.log(fitted.scale).sum())
            if k == 0:
                squares = squares * (float(fitted.explained_variance[0]) / self.noise)
            if k < p:
                squares = squares + distances[:, Q] / self.noise
                log_volume += (p - k) * math.log(self.noise)
            return -(squares + log_volume + p * math.log(2 * math.pi)) / 2


class Solution:
    """A fit that is made when first needed, so that adding a batch costs no eigensolve."""

    def __init__(self, data: Any, wanted: Any, **options: Any) -> None:
        self._data, self._wanted, self._options = data, wanted, options
        n, p = (data.n_samples, data.n_features) if isinstance(data, Moments) else data.shape
        count = int(wanted) if isinstance(wanted, Integral) else 0
        if isinstance(wanted, bool) or count > p:
            raise InputError(
                f"n_components={wanted!r} is not valid. Give a count from 0 to n_features={p}."
            )
        self.shortfall = ""
        """Why these rows are too few, if they are."""
        if n < 2:
            self.shortfall = f"PCA needs at least 2 rows, and has n_samples={n}. Check the data."
        elif n < count:
            self.shortfall = f"n_components={count} is more than n_samples={n}. Ask for fewer."
        elif wanted == "mle" and n < p:
            self.shortfall = (
                "n_components='mle' is only supported if n_samples >= n_features, and "
                f"{n} < {p}. Ask for a count or a share of the variance."
            )

    def check_options(self) -> None:
        """Refuse a bad device or scale now, not after the last of many batches."""
        fit(np.arange(2.0).repeat(self._data.n_features).reshape(2, -1), 1, **self._options)

    @functools.cached_property
    def normal(self) -> Normal:
        if self.shortfall:
            raise InputError(self.shortfall)
        if self._wanted == "mle":
            model = fit(self._data, **self._options)
            model = model.truncate(likeliest_rank(model))
        else:
            model = fit(self._data, 1 if self._wanted == 0 else self._wanted, **self._options)
        if not isinstance(self._data, Moments):
            self._data = None  # the user's rows must not be kept alive, or pickled
        return Normal(model, 0 if self._wanted == 0 else model.n_components)

    def moments(self) -> Moments:
        """Of the rows so far. A model that dropped no component holds as much as they do."""
        if isinstance(self._data, Moments):
            return self._data
        model = self.normal.model
        host, n = model.to("cpu"), int(model.n_samples or 0)
        rank = min(n - 1, model.n_features)
        if model.n_components < rank:
            raise InputError(
                "partial_fit cannot continue from fit, which dropped some components of its rows. "
                "Give every batch, the first too, to partial_fit of a new estimator."
            )
        # These rank + 1 weighted rows have the same count, mean and scatter as the data.
        weights = np.append(np.ones(rank), n - rank)
        roots = np.sqrt(weights)[:, None]
        contrasts = np.linalg.qr(roots, mode="complete").Q[:, 1:] / roots
        lengths = np.sqrt(host.explained_variance[:rank] * (n - 1))
        rows = host.mean + (contrasts * lengths) @ host.components[:rank] * host.scale
        like = model.mean
        xp, device = compat.array_namespace(like), compat.device(like)
        return Moments.of(xp.asarray(rows, dtype=like.dtype, device=device), weights=weights)
