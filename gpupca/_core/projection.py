"""Scores, reconstructions and their errors, in one precision on one backend."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from gpupca._core import pca
from gpupca._core.arrays import Array, Backend, HostArray, Precision, namespace
from gpupca._core.kernels import CHAIN, ShiftedRows
from gpupca._core.moments import needed_shift
from gpupca._core.pca import perpendicular

# Chosen: magnitudes within these leave a product's terms far from both ends of float32's range.
FLOAT32_SMALLEST = 1e-25
FLOAT32_LARGEST = 1e25
FLOAT32_LARGEST_MEAN = 1e30
ONE_BLOCK_ENTRIES = 1 << 16  # chosen: so few stay in cache whole, and need no kernel


class Subspace(NamedTuple):
    """A fitted model, as far as projecting needs it."""

    mean: HostArray
    scale: HostArray
    components: HostArray
    gains: HostArray
    """What each score is multiplied by: 1, or when whitening 1 / deviation, or 0."""
    spread: HostArray | float
    """The deviation of each scaled column, or one figure for them all."""

    def weights(self) -> HostArray:
        """(k, p): the components, with scaling and whitening folded in."""
        return self.components * self.gains[:, None] / self.scale

    def fits_float32(self) -> bool:
        """Whether projecting in float32 would neither overflow nor meet denormal numbers."""
        xp = namespace(self.mean)
        gains = xp.where(self.gains > 0, self.gains, 1.0)
        deviations = self.scale * self.spread
        least_deviation = float(xp.min(xp.where(deviations > 0, deviations, 1.0)))
        least_factor = float(xp.min(gains)) / float(xp.max(self.scale))
        largest_factor = float(xp.max(gains)) / float(xp.min(self.scale))
        return (
            min(least_deviation, least_factor) > FLOAT32_SMALLEST
            and largest_factor < FLOAT32_LARGEST
            and float(xp.max(xp.abs(self.mean))) < FLOAT32_LARGEST_MEAN
        )


class _Centering(NamedTuple):
    """The mean, as a shift that is exact in the working precision and the scores of the rest."""

    shift: HostArray | None
    shift_on_device: Array | None
    scores_of_rest: Array


class Projection:
    """A subspace made ready for rows of one precision on one backend."""

    def __init__(
        self,
        subspace: Subspace,
        backend: Backend,
        precision: Precision,
        mean_remainder: HostArray | float = 0.0,
    ) -> None:
        """`mean_remainder` is what the mean lost in float64. Only the residuals subtract it."""
        self.subspace = subspace
        self._mean_remainder = mean_remainder
        self.backend = backend
        self.precision = precision
        self._host = namespace(subspace.mean)
        self._forward = subspace.weights().T
        self._matrix = self._put(self._forward)
        self._dense_centering = self._centering(sparse=False)

    def scores(self, values: Array) -> Array:
        """The rows' coordinates along the components."""
        if not self._is_one_block(values):
            is_sparse = self.backend.is_sparse(values)
            centering = self._sparse_centering if is_sparse else self._dense_centering
            rows = ShiftedRows(values, centering.shift)
            return self.backend.kernels.project(
                rows, self._matrix, centering.scores_of_rest, self.precision
            )
        shift, placed_shift, scores_of_rest = self._dense_centering
        if shift is not None:
            values = pca.center(values, placed_shift)
        scores = pca.scores(values, self._matrix.T)
        scores -= scores_of_rest
        return scores

    def rows(self, scores: Array) -> Array:
        """The rows that these scores stand for."""
        components, mean = self._backward
        if self._is_one_block(scores, mean.shape[0]):
            return pca.reconstruct(scores, components, mean)
        return self.backend.kernels.project(ShiftedRows(scores), components, -mean, self.precision)

    def residuals(self, values: Array, *, scaled: bool) -> Array:
        """Each row's squared distance from the scored components, in scaled or the data's units."""
        shift, rest, scale, components = self._residual_terms
        # Float32 components are not orthonormal in float64, and leave some of a large score.
        twice = self.precision == "float64" and self.subspace.components.dtype == self._host.float32
        distances = []
        for block in self._shifted_blocks(values, shift):
            # Subtracting squared lengths instead would cancel on rows near the subspace.
            block = pca.center(block, rest)
            residual = perpendicular(block if scale is None else block / scale, components)
            if twice:
                residual = perpendicular(residual, components)
            if not scaled and scale is not None:
                residual = residual * scale
            distances.append(self.backend.kernels.squared_lengths(residual))
        return self.backend.join(distances)

    def _shifted_blocks(self, values: Array, shift: HostArray) -> Iterator[Array]:
        kernels = self.backend.kernels
        length = kernels.block_rows(values.shape[1], self.precision)
        blocks = kernels.blocks(ShiftedRows(values, shift), self.precision, length)
        return (block for _, block in blocks)

    def _is_one_block(self, values: Array, result_width: int = 0) -> bool:
        """Whether the formulas can take these rows as they are."""
        n, width = values.shape
        matrix = self._matrix
        return bool(
            type(values) is type(matrix)
            and values.dtype == matrix.dtype
            and values.device == matrix.device
            and width <= CHAIN
            and n * max(width, result_width) <= ONE_BLOCK_ENTRIES
            and self._formulas_keep_digits
        )

    def _put(self, values: HostArray) -> Array:
        return self.backend.put(values, self.precision)

    def _rounded(self, values: HostArray) -> HostArray:
        host = self._host
        return host.astype(host.astype(values, getattr(host, self.precision)), host.float64)

    def _centering(self, *, sparse: bool) -> _Centering:
        mean, scale, _, _, spread = self.subspace
        shift = needed_shift(self._rounded(mean), scale * spread, sparse=sparse)
        if shift is None:
            return _Centering(None, None, self._put(mean @ self._forward))
        return _Centering(shift, self._put(shift), self._put((mean - shift) @ self._forward))

    @functools.cached_property
    def _sparse_centering(self) -> _Centering:
        return self._centering(sparse=True)

    @functools.cached_property
    def _formulas_keep_digits(self) -> bool:
        return self.precision == "float64" or bool(self.backend.multiplies_in_float32())

    @functools.cached_property
    def _backward(self) -> tuple[Array, Array]:
        mean, scale, components, gains, _ = self.subspace
        inverse_gains = (gains > 0) / self._host.where(gains > 0, gains, 1.0)
        return self._put(components * inverse_gains[:, None] * scale), self._put(mean)

    @functools.cached_property
    def _residual_terms(self) -> tuple[HostArray, Array, Array | None, Array]:
        mean, scale, components, gains, _ = self.subspace
        shift = self._rounded(mean)
        scored = components * (gains > 0)[:, None]
        rest = mean - shift + self._mean_remainder
        placed_scale = None if self._host.all(scale == 1) else self._put(scale)
        return shift, self._put(rest), placed_scale, self._put(scored)


class TracedProjection(Projection):
    """Takes any rows as one block, by the formulas alone, so that gradients and traces follow."""

    def _is_one_block(self, values: Array, result_width: int = 0) -> bool:
        return True

    def _shifted_blocks(self, values: Array, shift: HostArray) -> Iterator[Array]:
        yield pca.center(values, self._put(shift))
