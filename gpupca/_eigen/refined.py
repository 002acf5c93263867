"""Leading eigenpairs from the compiled float32 eigensolver, refined and bounded in float64."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    SPARE_VECTORS,
    Eigen,
    Errors,
    Problem,
    Wanted,
    diagonal_variance,
)
from gpupca._accuracy.rounding import eigh_error
from gpupca._backends import HOST, HostArray
from gpupca._eigen.lanczos import SHARE_OF_ALLOWANCE
from gpupca._errors import RouteFailed

MOST_POWER_STEPS = 3  # chosen: more cost as much as a full solve; fewer give up on steep spectra
MOST_SHARE = 0.5  # measured: LAPACK is as fast for more vectors than this share of the size


def most_vectors(wanted: Wanted, size: int) -> int:
    """For a share, the reduction itself shows how many are needed, up to this."""
    return int(MOST_SHARE * size) if wanted.number is None else wanted.number + SPARE_VECTORS


def solve(matrix: HostArray, shares: HostArray, rank: int, problem: Problem) -> Eigen:
    """For a symmetric float64 matrix of trace 1, or `RouteFailed` if float32 is too coarse."""
    size = len(matrix)
    wanted = problem.wanted
    if (wanted.number or 1) + SPARE_VECTORS > rank:
        raise RouteFailed("too little of the spectrum lies below the components")
    most = min(most_vectors(wanted, size), rank)
    rough_values, rough_vectors = HOST.kernels.rough_eigh(matrix, most, wanted.share, SPARE_VECTORS)
    if not len(rough_values):
        raise RouteFailed("the share takes too many components")
    if not np.isfinite(rough_vectors).all():
        raise RouteFailed("the inverse iteration broke down")

    squares = float(np.vdot(matrix, matrix))
    basis = _orthonormalized(rough_vectors)
    ritz = _rayleigh_ritz(matrix, basis)
    # As LAPACK's error, but in float32. Sums that drift show in the largest vectors' residuals.
    backward = eigh_error(size) * EPS["float32"] / EPS["float64"] * math.sqrt(squares)
    backward += float(ritz.residuals.max())

    for steps_left in range(MOST_POWER_STEPS, -1, -1):
        kept = wanted.among(ritz.values, rank)
        # What was dropped is found by subtraction, so the next eigenvalue must be resolved too.
        if not (kept < len(ritz.values) and ritz.values[kept] > backward):
            break
        eigen = _with_errors(ritz, rough_values, backward, kept, matrix, squares, shares)
        if problem.contract.excess(eigen) <= SHARE_OF_ALLOWANCE:
            return eigen
        if not (steps_left and ritz.values[-1] > backward):
            break
        # Rounding errors lie mostly along the small eigenvectors, which a product shrinks.
        ritz = _rayleigh_ritz(matrix, _orthonormalized(ritz.images / ritz.values[:, None]))
    raise RouteFailed("float32 does not resolve its small eigenvalues")


class _Ritz(NamedTuple):
    values: HostArray
    vectors: HostArray
    images: HostArray
    residuals: HostArray


def _rayleigh_ritz(matrix: HostArray, basis: HostArray) -> _Ritz:
    images = basis @ matrix
    values, coordinates = HOST.kernels.eigh(images @ basis.T)
    coordinates = np.ascontiguousarray(coordinates)
    vectors = coordinates @ basis
    images = coordinates @ images
    residuals = np.linalg.norm(images - values[:, None] * vectors, axis=1)
    return _Ritz(values, vectors, images, residuals)


def _with_errors(
    ritz: _Ritz,
    rough_values: HostArray,
    backward: float,
    kept: int,
    matrix: HostArray,
    squares: float,
    shares: HostArray,
) -> Eigen:
    resolution = eigh_error(len(matrix)) * ritz.values[0]
    errors = _eigenvalue_errors(ritz.values, rough_values, ritz.residuals, backward)
    values = np.maximum(ritz.values, 0)
    leading = values[:kept]
    return Eigen(
        values=values,
        vectors=ritz.vectors,
        kept=kept,
        errors=Errors(errors[:kept] + resolution, ritz.residuals[:kept] + resolution),
        diagonal_variance=diagonal_variance(HOST, ritz.vectors[:kept], shares),
        dropped=max(0.0, float(matrix.trace() - leading.sum())),
        dropped_squares=max(
            squares - float(leading @ leading), float(values[kept:] @ values[kept:])
        ),
    )


def _orthonormalized(rows: HostArray) -> HostArray:
    """Rows that are nearly orthonormal already take two terms of the series for (I + E)^-1/2."""
    identity = np.eye(len(rows))
    overlap = rows @ rows.T - identity
    if np.linalg.norm(overlap) ** 3 > eigh_error(len(rows)):
        return np.ascontiguousarray(np.linalg.qr(rows.T)[0].T)
    return (identity - overlap / 2 + 3 / 8 * overlap @ overlap) @ rows


def _eigenvalue_errors(
    values: HostArray, rough_values: HostArray, residuals: HostArray, backward: float
) -> HostArray:
    """For Ritz values, given the exact eigenvalues of a matrix within `backward` of this one.

    By Weyl's inequality each true eigenvalue is within `backward` of the rough one. Where the first
    Ritz values stand clear above the next true eigenvalue, nothing among them was missed, and the
    error is the squared residual over the gap.
    """
    first_order = np.abs(values - rough_values) + backward
    coupling = float(np.linalg.norm(residuals))
    ceilings = rough_values[1:] + backward + coupling
    clear = np.flatnonzero(values[:-1] > ceilings)
    if not len(clear):
        return first_order
    count = clear[-1] + 1
    second_order = coupling**2 / (values[:count] - ceilings[count - 1])
    return np.concatenate([np.minimum(first_order[:count], second_order), first_order[count:]])
