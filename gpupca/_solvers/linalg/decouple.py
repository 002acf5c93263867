"""Separating large eigenvectors from small ones, so that the small can be solved on their own.

An eigensolver's errors are eps times the largest eigenvalue, which can drown the small ones.
"""

from __future__ import annotations

import numpy as np

from gpupca._backends import Array, Backend, HostArray

LEAST_RATIO = 2  # chosen: between closer eigenvalues, a first-order rotation could be large


def rotation_angles(couplings: HostArray, large: HostArray, small: HostArray) -> HostArray:
    """The angle that cancels each coupling ``u'Cv``, to first order; zero for close pairs."""
    large = large[:, None]
    return couplings / np.where(large > LEAST_RATIO * small, large - small, np.inf)


def rotate(backend: Backend, upper: Array, lower: Array, angles: HostArray) -> tuple[Array, Array]:
    """Turn each row of `upper` towards each row of `lower`, by angles near eps."""
    turns = backend.put(angles)
    return upper + turns @ lower, lower - turns.T @ upper
