"""Every eigenpair of an explicit matrix, with small eigenvalues as sharp as its entries allow."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, Eigen, Errors, leaned_on, whole_spectrum
from gpupca._backends import Array, Backend, HostArray, to_host
from gpupca._core.spectrum import Wanted
from gpupca._solvers.linalg.decouple import coupling_shifts, rotate, rotation_angles
from gpupca._solvers.problem import NOISE_TOLERANCE, Problem

LEVEL_RATIO = 1e-3  # chosen: eigenvalues within this of the largest lose 3 digits at most
SHARE_OF_ALLOWANCE = 0.3  # chosen: the rest is left for the rounding in the matrix itself
LEVEL_BYTES = 72  # derived: per entry, the matrix, the vectors twice, the projection and its eigh


class _Levels(NamedTuple):
    """Eigenpairs, of which the first `settled` will not be solved again."""

    values: HostArray
    vectors: Array
    errors: Errors
    settled: int


def eigh_error(size: int) -> float:
    """LAPACK's error in an eigenvalue or a residual, over the largest eigenvalue. Measured."""
    return EPS["float64"] * (4 + math.sqrt(size))


def solve(backend: Backend, matrix: Array, shares: HostArray, rank: int, problem: Problem) -> Eigen:
    """For a symmetric float64 matrix of trace 1, whose columns have those shares of the variance.

    Where LAPACK's error is too large for the small eigenvalues, as beside a column in large
    units, the matrix is projected on their vectors and solved again, level by level.
    """
    size = matrix.shape[0]
    values, vectors = backend.kernels.eigh(matrix)
    errors = np.full(size, eigh_error(size) * values[0])
    levels = _Levels(values, vectors, Errors(errors, errors), settled=0)
    del vectors
    while True:
        eigen = _as_eigen(backend, levels, shares, rank, problem.wanted)
        unsettled = levels.values[levels.settled :]
        large = levels.settled + int(np.count_nonzero(unsettled > LEVEL_RATIO * unsettled[0]))
        can_improve = levels.settled < large <= min(eigen.kept, rank - 1)
        if not can_improve or _is_sharp(eigen, levels, shares, problem):
            return eigen
        needed = LEVEL_BYTES * size**2 + backend.tuning.eigh_bytes(size)
        problem.reserve(needed, "solving the small eigenvalues again")
        del eigen
        levels = _next_level(backend, matrix, shares, levels, large)


def _as_eigen(
    backend: Backend,
    levels: _Levels,
    shares: HostArray,
    rank: int,
    wanted: Wanted,
) -> Eigen:
    values = np.maximum(levels.values, 0)
    values[rank:] = 0
    kept = wanted.among(values, rank)
    return whole_spectrum(backend, values, levels.vectors, levels.errors.first(kept), shares)


def _is_sharp(eigen: Eigen, levels: _Levels, shares: HostArray, problem: Problem) -> bool:
    """Whether the kept eigenvalues meet the contract, and the next one says what was dropped."""
    largest = eigen.values[0]
    allowed = problem.contract.allowed(eigen.leading, eigen.leaned_on, largest)
    if not (eigen.errors.eigenvalue <= SHARE_OF_ALLOWANCE * allowed.eigenvalue).all():
        return False
    if eigen.kept == len(eigen.values):
        return True
    # Where no column is small either, a dropped eigenvalue near zero is lost in the entries.
    next_size = max(eigen.values[eigen.kept], shares[shares > 0].min())
    return bool(levels.errors.eigenvalue[eigen.kept] <= NOISE_TOLERANCE * next_size)


def _next_level(
    backend: Backend, matrix: Array, shares: HostArray, levels: _Levels, large: int
) -> _Levels:
    """Settle the first `large` eigenpairs, and solve the matrix again on the other vectors."""
    upper = levels.vectors[:large, :]
    lower = levels.vectors[large:, :]
    couplings = to_host(upper @ matrix @ lower.T)
    small = np.maximum(levels.values[large:], 0)
    angles = rotation_angles(couplings, levels.values[:large], small)
    upper, lower = rotate(backend, upper, lower, angles)

    values, axes = backend.kernels.eigh(lower @ matrix @ lower.T)
    error = eigh_error(len(levels.values))
    of_solving = error * np.abs(values).max()
    # A pair that was not rotated apart keeps its coupling, as an error.
    unrotated = np.where(angles == 0, couplings, 0) @ to_host(axes).T
    shifts = coupling_shifts(unrotated, levels.values[:large], values)
    # Projecting rounds in proportion to the columns that the old vectors lean on.
    leaning = leaned_on(backend, axes, leaned_on(backend, lower, shares))
    errors = Errors(
        eigenvalue=of_solving + shifts + error * leaning,
        residual=of_solving
        + np.linalg.norm(unrotated, axis=0)
        + error * np.sqrt(leaning * levels.values[0]),
    )
    return _Levels(
        values=np.minimum.accumulate(np.concatenate([levels.values[:large], values])),
        vectors=backend.join([upper, axes @ lower]),
        errors=levels.errors.first(large).followed_by(errors),
        settled=large,
    )
