"""Separating large eigenvectors from small ones, so that the small can be solved on their own.

An eigensolver's errors are eps times the largest eigenvalue, which can drown the small ones.
"""

from __future__ import annotations

import numpy as np

from gpupca._accuracy.contract import TINY
from gpupca._backends import Array, Backend, HostArray

LEAST_RATIO = 2  # chosen: between closer eigenvalues, a first-order rotation could be large
LARGEST_ANGLE = 1e-7  # derived: its square, by which the vectors lose orthogonality, is near eps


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
