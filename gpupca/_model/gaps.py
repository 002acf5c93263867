"""Filling the gaps in rows with their expected values under a fitted model."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._backends import HostArray, spans
from gpupca._core.pca import perpendicular
from gpupca._model import noise
from gpupca._model.fitted import Fitted

BLOCK_ENTRIES = 1 << 17  # chosen, to stay in the cache
BYTES_PER_ENTRY = 128  # derived: a block's temporaries, with as many components as columns
LEAST_NOISE = 1e-10  # chosen, of the smallest variance: data of exact rank still has a density
TOLERANCE = 1e-14  # chosen, of a row's squared Mahalanobis distance
SPARE_STEPS = 10  # chosen: rounding delays conjugate gradients
# Chosen. A gap in a dominant column starts far off, and its rounding misleads the others.
RESTARTS = 4
MOST_DIRECT_COMPONENTS = 40  # chosen: the solves grow as k cubed, and iterating only as k
PAIR_BLOCKS = 8  # derived: half of BYTES_PER_ENTRY, in float64, for the products of pairs
RIDGE = 1e-13  # chosen: well above the rounding of a system whose entries are at most 1


def _noise_variance(fitted: Fitted) -> float:
    """The mean residual eigenvalue, or half of a typical large one if that is more.

    With less, a noisy column in large units would be trusted, and give wild scores.
    """
    others = len(fitted.mean) - int(fitted.resolved.sum())
    if others == 0:
        return float(fitted.explained_variance[-1])
    level = noise.residual_variance(fitted)
    if level:
        level *= max(1 / others, noise.population_shape(fitted).squares / 2)
    return max(level, _least_noise(fitted))


def _least_noise(fitted: Fitted) -> float:
    others = len(fitted.mean) - int(fitted.resolved.sum())
    if others == 0:
        return 0.0
    smallest = noise.smallest_variance(fitted) or 1.0
    return max(noise.rounding_floor(fitted) / others, LEAST_NOISE * smallest)


class GapFiller:
    """Probabilistic PCA: the resolved components, and one noise variance across them."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        variances = fitted.explained_variance[fitted.resolved]
        smallest = noise.smallest_variance(fitted) or 1.0
        level = _noise_variance(fitted)
        self.least_noise = _least_noise(fitted)
        """Noise that the data may not have. Filling can add this times T-squared to a row's Q."""
        directions = fitted.components[fitted.resolved].astype(np.float64, copy=False)
        if fitted.precision == "float32":  # make them orthonormal again, first to last
            directions = np.linalg.solve(np.linalg.cholesky(directions @ directions.T), directions)
        self.directions = directions
        self.noise_ratios = level / variances
        self._diagonal = noise.axis_residuals(fitted) + self.noise_ratios @ directions**2
        self._enough = TOLERANCE * level * min(1.0, level / smallest)
        self.varies = np.ones(len(fitted.mean), bool)
        if fitted.column_variances is not None:
            self.varies = fitted.column_variances > 0

    def fill(
        self,
        values: HostArray,
        gaps: HostArray,
        units: HostArray | float = 1.0,
        block_entries: int = BLOCK_ENTRIES,
    ) -> float:
        """Overwrite the gaps with their mean given the rest of the row.

        Returns the sum of the squared changes, measured in each column's `units`.
        """
        mean = self._fitted.mean
        scale = self._fitted.scale
        incomplete = np.flatnonzero(gaps.any(axis=1))
        k, p = self.directions.shape
        # With fewer rows than components, the products of pairs would be most of the work.
        has_few_components = k <= min(MOST_DIRECT_COMPONENTS, len(incomplete))
        is_direct = has_few_components and k * k * p <= PAIR_BLOCKS * block_entries
        row_entries = max(p, k * k) if is_direct else p
        change = 0.0
        for span in spans(len(incomplete), max(1, block_entries // row_entries)):
            rows = incomplete[span]
            holes = gaps[rows]
            block = values[rows]
            # A constant column predicts nothing, and its gaps are its mean.
            guess = np.where(holes | ~self.varies, 0.0, (block - mean) / scale)
            unknown = holes & self.varies
            if is_direct:
                guess += self._solve_in_scores(guess, unknown)
            for _ in range(RESTARTS):
                if not self._reduce_distance(guess, unknown):
                    break
            values[rows] = np.where(holes, guess * scale + mean, block)
            change += float((((values[rows] - block) / units) ** 2).sum())
        return change

    @functools.cached_property
    def residual_variances(self) -> HostArray:
        """What each column is expected to add to a row's Q, which its filled value does not."""
        return noise.residual_column_variances(self._fitted)

    @functools.cached_property
    def _pair_products(self) -> HostArray:
        """For each column, the outer product of its loadings, flattened."""
        loadings = self.directions.T
        return (loadings[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)

    def _solve_in_scores(self, known: HostArray, holes: HostArray) -> HostArray:
        """The holes' values from a k x k system for each row, which spares most of the iteration.

        With directions D and shrinkages S, the holes are D_h' S t for the completed row's scores t,
        and (I - D_h D_h' S) t is the scores of the known cells.
        """
        k = len(self.directions)
        shrinkage = 1 - self.noise_ratios
        systems = np.eye(k) - (holes @ self._pair_products).reshape(len(holes), k, k) * shrinkage
        # The ridge keeps rounding from making a system singular. The iteration corrects for it.
        systems += RIDGE * np.eye(k)
        scores = np.linalg.solve(systems, (known @ self.directions.T)[:, :, None])[:, :, 0]
        return holes * ((scores * shrinkage) @ self.directions)

    def _times_precision(self, rows: HostArray) -> HostArray:
        """The product with the model's precision matrix, times the noise variance."""
        directions = self.directions
        scores = rows @ directions.T
        # The second projection removes what rounding left of a dominant column.
        across = perpendicular(rows - scores @ directions, directions)
        return across + (scores * self.noise_ratios) @ directions

    def _reduce_distance(self, guess: HostArray, holes: HostArray) -> bool:
        """Move the holes to the least Mahalanobis distance. False if they were there already.

        Conjugate gradients run on every row at once, scaled so that units do not matter.
        """
        residual = holes * -self._times_precision(guess)
        step = residual / self._diagonal
        size = (residual * step).sum(axis=1, keepdims=True)
        moves = bool((size > self._enough).any())
        for _ in range(3 * int(holes.sum(axis=1).max()) + SPARE_STEPS):
            active = size > self._enough
            if not active.any():
                break
            image = holes * self._times_precision(step)
            curvature = (step * image).sum(axis=1, keepdims=True)
            length = size / np.where(active & (curvature > 0), curvature, math.inf)
            guess += length * step
            residual -= length * image
            scaled = residual / self._diagonal
            previous = np.where(active, size, math.inf)
            size = (residual * scaled).sum(axis=1, keepdims=True)
            step = scaled + size / previous * step
        return moves
