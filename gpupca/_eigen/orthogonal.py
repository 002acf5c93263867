"""Making vectors perpendicular: to one another, and the small eigenvectors to the large.

An eigensolver's errors are eps times the largest eigenvalue, which can drown the small ones. Once
the two sets are rotated apart, the small ones can be solved on their own.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpupca._backends import Array, Backend, HostArray, to_host
from gpupca._core.arrays import TINY

MOST_ATTEMPTS = 12  # chosen: two or three are usual
LEAST_GRAM = 1e-200  # chosen: rows whose squares are smaller count as zero
GRAM_RESOLUTION = 1e-15  # derived: a few eps; smaller eigenvalues of a Gram matrix are noise
WELL_CONDITIONED = 1e-2  # chosen: with eigenvalues within this ratio, one pass loses two digits
NUDGE = 1e-16  # derived: under eps, so that it changes only rows that are zero

LEAST_RATIO = 2  # chosen: between closer eigenvalues, a first-order rotation could be large
LARGEST_ANGLE = 1e-7  # derived: its square, by which the vectors lose orthogonality, is near eps
LEVEL_RATIO = 1e-3  # chosen: eigenvalues within this of the largest lose 3 digits at most


def orthonormalized(
    backend: Backend,
    rows: Array,
    against: Array,
    draw: Callable[[tuple[int, ...]], Array],
    *,
    projected: bool = False,
) -> Array:
    """Orthonormal rows, perpendicular to `against`, that span what `rows` add to it.

    Where they add too little, the rest is random. Everything large here is a product, which
    is much faster than Householder QR on any device. `projected` says that the rows are
    perpendicular to `against` to working precision already.
    """
    for attempt in range(MOST_ATTEMPTS):
        removed = 0.0
        if against.shape[0] and (attempt or not projected):
            overlap = rows @ against.T
            rows = rows - overlap @ against
            removed = float(backend.to_host(backend.xp.sum(overlap**2, axis=1)).max())
        gram = backend.to_host(rows @ rows.T)
        sizes, axes = np.linalg.eigh(gram)
        largest = float(sizes[-1])
        if not largest > LEAST_GRAM:
            rows = draw(rows.shape)
            projected = False
            continue
        root = axes.T / np.sqrt(np.maximum(sizes, GRAM_RESOLUTION * largest))[:, None]
        if sizes[0] > WELL_CONDITIONED * max(largest, removed):
            return backend.put(axes @ root) @ rows  # the symmetric root moves the rows least
        # Not that one here: it would mix magnified noise into the dominant direction.
        rows = backend.put(root) @ rows
        if sizes[0] < GRAM_RESOLUTION * largest and attempt:
            rows = rows + NUDGE * draw(rows.shape)
    raise FloatingPointError("the basis could not be orthonormalized")


def rotation_angles(couplings: HostArray, large: HostArray, small: HostArray) -> HostArray:
    """The angle that cancels each coupling ``u'Cv``, to first order; zero if that is too rough."""
    large = large[:, None]
    angles = couplings / np.where(large > LEAST_RATIO * small, large - small, np.inf)
    return np.where(np.abs(angles) <= LARGEST_ANGLE, angles, 0.0)


def coupling_shifts(couplings: HostArray, large: HostArray, small: HostArray) -> HostArray:
    """How far couplings c across gaps g move each small eigenvalue: c^2 / g, and at most c."""
    sizes = np.abs(couplings)
    gaps = np.abs(large[:, None] - small) + TINY
    return (sizes * np.minimum(1, sizes / gaps)).sum(axis=0)


def rotate(backend: Backend, upper: Array, lower: Array, angles: HostArray) -> tuple[Array, Array]:
    """Turn each row of `upper` towards each row of `lower`, by angles near eps."""
    turns = backend.put(angles)
    return upper + turns @ lower, lower - turns.T @ upper


class Draws:
    """Random numbers that are the same on every backend."""

    def __init__(self, backend: Backend, seed: int) -> None:
        self._backend = backend
        self._generator = np.random.default_rng(seed)

    def __call__(self, shape: tuple[int, ...]) -> Array:
        return self._backend.put(self._generator.standard_normal(shape))


def row_lengths(backend: Backend, rows: Array) -> HostArray:
    return np.sqrt(to_host(backend.xp.sum(rows**2, axis=1)))
