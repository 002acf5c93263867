"""Scores, reconstructions and their errors, in one precision on one backend."""

from __future__ import annotations

import functools
from typing import NamedTuple

from gpupca._backends import Array, Backend, HostArray, Precision, ShiftedRows, is_sparse, namespace
from gpupca._core.centering import needed_shift


class Subspace(NamedTuple):
    """A fitted model, as far as projecting needs it."""

    mean: HostArray
    scale: HostArray
    components: HostArray
    gains: HostArray
    """What each score is multiplied by: 1, or when whitening 1 / deviation, or 0."""
    spread: HostArray | float
    """The deviation of each scaled column, or one figure for them all."""

    def fits_float32(self) -> bool:
        xp = namespace(self.mean)
        gains = xp.where(self.gains > 0, self.gains, 1.0)
        low = float(xp.min(gains)) / float(xp.max(self.scale))
        high = float(xp.max(gains)) / float(xp.min(self.scale))
        return low > 1e-25 and high < 1e25 and float(xp.max(xp.abs(self.mean))) < 1e30


def perpendicular(rows: Array, components: Array) -> Array:
    """What is left of the rows after their projection on orthonormal components."""
    return rows - (rows @ components.T) @ components


class Projection:
    """A subspace made ready for rows of one precision on one backend."""

    def __init__(self, subspace: Subspace, backend: Backend, precision: Precision) -> None:
        self.subspace, self.backend, self.precision = subspace, backend, precision
        self._host = namespace(subspace.mean)
        self._forward = (subspace.components * subspace.gains[:, None] / subspace.scale).T
        self._matrix = self._put(self._forward)
        self._shifts = {sparse: self._shift(sparse) for sparse in (False, True)}

    def _put(self, values: HostArray) -> Array:
        return self.backend.put(values, self.precision)

    def _rounded(self, values: HostArray) -> HostArray:
        host = self._host
        return host.astype(host.astype(values, getattr(host, self.precision)), host.float64)

    def _shift(self, sparse: bool) -> tuple[HostArray | None, Array]:
        """What to subtract from the rows, and the scores of the rest of the mean."""
        mean, scale, _, _, spread = self.subspace
        shift = needed_shift(self._rounded(mean), scale * spread, sparse=sparse)
        return shift, self._put((mean if shift is None else mean - shift) @ self._forward)

    def scores(self, values: Array) -> Array:
        shift, rest = self._shifts[is_sparse(values)]
        return self.backend.kernels.project(
            ShiftedRows(values, shift), self._matrix, rest, self.precision
        )

    @functools.cached_property
    def _backward(self) -> tuple[Array, Array]:
        mean, scale, components, gains, _ = self.subspace
        inverse = (gains > 0) / self._host.where(gains > 0, gains, 1.0)
        return self._put(components * inverse[:, None] * scale), self._put(-mean)

    def rows(self, scores: Array) -> Array:
        return self.backend.kernels.project(ShiftedRows(scores), *self._backward, self.precision)

    @functools.cached_property
    def _residual_terms(self) -> tuple[HostArray, Array, Array, Array]:
        mean, scale, components, gains, _ = self.subspace
        shift = self._rounded(mean)
        scored = components * (gains > 0)[:, None]
        return shift, self._put(mean - shift), self._put(scale), self._put(scored)

    def residuals(self, values: Array, *, scaled: bool) -> Array:
        """Each row's squared distance from the scored components, in scaled or the data's units."""
        backend, (shift, rest, scale, components) = self.backend, self._residual_terms
        length = backend.kernels.block_rows(values.shape[1], self.precision)
        # Float32 components are not orthonormal in float64, and leave some of a large score.
        twice = self.precision == "float64" and self.subspace.components.dtype == self._host.float32
        distances = []
        for _, block in backend.kernels.blocks(ShiftedRows(values, shift), self.precision, length):
            # Subtracting squared lengths instead would cancel on rows near the subspace.
            residual = perpendicular((block - rest) / scale, components)
            if twice:
                residual = perpendicular(residual, components)
            distances.append(
                backend.xp.sum((residual if scaled else residual * scale) ** 2, axis=1)
            )
        return backend.join(distances)
