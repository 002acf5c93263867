"""Probabilistic PCA for `gpupca.sklearn`."""

from __future__ import annotations

import math
from typing import Any

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from gpupca._api.model import Model
from gpupca._backends import own_device
from gpupca._core.pca import perpendicular
from gpupca._errors import InputError
from gpupca._model import noise
from gpupca._stats.distances import DISTANCES, T_SQUARED, Q
from gpupca._stats.distances import distances as distances_of

PROJECTIONS = 3  # chosen: each one multiplies what is left by the components' rounding


def likeliest_rank(model: Model) -> int:
    """The rank from 1 to p - 1 with the most evidence, given a model of all p components.

    The evidence is the Laplace approximation in Minka's "Automatic choice of dimensionality
    for PCA". Its sums over pairs are carried from one rank to the next, so it costs O(p^2).
    """
    host = model.to("cpu")
    n = host.n_samples or 0
    p = host.n_features
    top = host.explained_variance[0]
    resolved = host.resolved
    values = host.explained_variance * resolved / (top or 1.0)
    floors = host._fitted.floors**2 / (top or 1.0)

    def log_sum(terms: NDArray[Any]) -> float:
        return float(np.log(np.maximum(terms, np.finfo(float).tiny)).sum())  # ties give zeros

    best = (-math.inf, 1)
    carried = 0.0
    for k in range(1, p):
        if not resolved[k - 1]:
            break
        last = values[k - 1]
        rest = values[k:]
        half = (p - k + 1) / 2
        carried += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        carried -= n / 2 * math.log(last)
        carried -= (log_sum(last - rest) + log_sum(1 / last - 1 / values[: k - 1])) / 2
        # Rounding is no evidence of structure, so the noise lies below every kept variance.
        level = rest.mean() or min(floors[k:].mean(), last / 2)
        parameters = p * k - k * (k - 1) / 2
        evidence = carried + parameters / 2 * math.log(2 * math.pi / n)
        evidence -= (p - k) / 2 * (n * math.log(level) + log_sum(1 / level - 1 / values[:k]))
        best = max(best, (evidence, k))
    return best[1]


class Normal:
    """The model's variance along its first k components, and one noise variance across them.

    It is in the units of the data, whether or not the model scales or whitens. A model cannot
    be empty, so k = 0 comes with a model of one component.
    """

    def __init__(self, model: Model, k: int) -> None:
        self.model = model
        self.k = k
        self.noise = model.noise_variance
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
        return not self.noise or noise.residual_variance(fitted) <= noise.rounding_floor(fitted)

    def _power(self, exponent: int) -> Any:
        """The covariance or its inverse, which have the same eigenvectors."""
        model = self.model
        components = model.components
        xp = compat.array_namespace(components)
        device = compat.device(components)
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
        k = self.k
        p = self.model.n_features
        distances = self.model._projector.map(distances_of, X, DISTANCES)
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
