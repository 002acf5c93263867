"""Leading eigenpairs of an explicit matrix: by the cheapest method that is accurate enough."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    NOISE_TOLERANCE,
    SPARE_VECTORS,
    Eigen,
    Errors,
    Problem,
    TooSlow,
    Wanted,
    diagonal_variance,
    whole_spectrum,
)
from gpupca._accuracy.rounding import eigh_error
from gpupca._backends import FLOAT64, Array, Backend, HostArray, to_host
from gpupca._eigen import deflation, filtered, lanczos, refined
from gpupca._eigen.basis import Task
from gpupca._eigen.filtered import MatrixTask
from gpupca._eigen.orthogonal import LEVEL_RATIO, coupling_shifts, rotate, rotation_angles
from gpupca._errors import RouteFailed

ASSUMED_COMPONENTS = 64  # chosen: for planning, when a share has no forecast

# The cost of an iteration, all measured.
RITZ_CHECKS = 2  # small eigensolves, counted at the final size
ORTHOGONALIZING_OPERATIONS = 16  # in a step, for each entry of the basis and vector of the block
ORTHOGONALIZING_BYTES = 40  # moved in a step, for each entry of the basis
SPARE_CHECKED_VECTORS = 200  # how far the basis grows past five times k before it is checked

SHARE_OF_ALLOWANCE = 0.3  # chosen: the rest is left for the rounding in the matrix itself
LEVEL_BYTES = 72  # derived: per entry, the matrix, the vectors twice, the projection and its eigh

# When `refined.solve` is tried.
LEAST_SIZE = 96  # measured: LAPACK solves a smaller matrix whole in about the same time
LEAST_RESIDUAL = 1e-6  # chosen: float32 and a short filter seldom meet a stricter contract
LEAST_EIGENVALUE_ERROR = 1e-9  # chosen, for that reason too
MOST_GAP_SHARE = 0.8  # chosen: of that gap, which the error may take
ROUGH_RESIDUAL = 1e-4  # chosen: float32 alone usually meets a contract that allows this
# Measured, in float64 operations of a large product.
REDUCING_OPERATIONS = 2.2  # for each size^3
REFINING_OPERATIONS = 12  # for each size^2 and vector
# Derived: the matrix, a float32 array of its size, and eight sets of vectors.
MATRIX_BYTES = 12
VECTOR_BYTES = 64


def planned_count(wanted: Wanted, size: int) -> int:
    """How many components to plan for."""
    if wanted.share is not None:
        return min(size, wanted.expected or ASSUMED_COMPONENTS)
    return min(size, wanted.number or size)


def step_overhead(backend: Backend, size: int, k: int, width: int) -> float:
    """The seconds of a Lanczos step apart from the product: mostly reorthogonalization."""
    speeds = backend.tuning.speeds
    entries = size * lanczos.typical_basis(k, width)
    arithmetic = ORTHOGONALIZING_OPERATIONS * width / speeds.float64
    return speeds.step + entries * (arithmetic + ORTHOGONALIZING_BYTES / speeds.memory)


def _step_seconds(backend: Backend, size: int, k: int) -> float:
    speeds = backend.tuning.speeds
    # A thin product runs at about half the peak rate.
    width = backend.tuning.krylov_width
    each_entry = 4 * width / speeds.float64 + 8 / speeds.memory
    return size**2 * each_entry + step_overhead(backend, size, k, width)


def _iteration_seconds(backend: Backend, size: int, problem: Problem) -> float:
    k = planned_count(problem.wanted, size)
    width = backend.tuning.krylov_width
    if size < 4 * width + 3 * k:  # the basis would fill the space
        return math.inf
    steps = lanczos.expected_steps(k, width, problem.contract)
    checked_size = int(min(steps * width, 5 * k + SPARE_CHECKED_VECTORS))
    checks = RITZ_CHECKS * backend.tuning.eigh_seconds(checked_size)
    return steps * _step_seconds(backend, size, k) + checks


def _refining_seconds(backend: Backend, size: int, problem: Problem) -> float:
    """About how long `refined.solve` takes; infinite if it does not apply."""
    contract = problem.contract
    if size < LEAST_SIZE:
        return math.inf
    if contract.residual < LEAST_RESIDUAL or contract.eigenvalue < LEAST_EIGENVALUE_ERROR:
        return math.inf
    count = planned_count(problem.wanted, size) + SPARE_VECTORS
    most = refined.most_vectors(problem.wanted, size)
    has_room = size * (2 * MATRIX_BYTES * size + VECTOR_BYTES * most) <= problem.memory
    if count > refined.MOST_SHARE * size or not has_room:
        return math.inf
    # For eigenvalues that fall as 1 / i, the gap after the last must stand above float32's error.
    if count**2 * eigh_error(size) * EPS["float32"] / EPS["float64"] > MOST_GAP_SHARE:
        return math.inf
    if not backend.kernels.abilities(FLOAT64).has_rough_eigh:
        return math.inf
    rounds = 1 if contract.residual >= ROUGH_RESIDUAL else 2
    operations = size**2 * (REDUCING_OPERATIONS * size + rounds * REFINING_OPERATIONS * count)
    return operations / backend.tuning.speeds.float64 + rounds * backend.tuning.eigh_seconds(count)


def _filtering_seconds(backend: Backend, size: int, problem: Problem) -> float:
    """About how long `filtered.solve` takes; infinite if it does not apply."""
    k = planned_count(problem.wanted, size)
    width = filtered.block_width(backend, size, k, problem.contract)
    needed = size * (2 * filtered.MATRIX_BYTES * size + filtered.VECTOR_BYTES * width)
    if 2 * width > size or needed > problem.memory:
        return math.inf
    return filtered.seconds(backend, size, k, width, problem.contract)


def _by_filtering(task: MatrixTask, time_limit: float) -> Eigen:
    return filtered.solve(task, planned_count(task.problem.wanted, task.size), time_limit)


def _by_lanczos(task: MatrixTask, time_limit: float) -> Eigen:
    backend = task.backend
    problem = task.problem
    of_operator = Task(
        apply=functools.partial(backend.kernels.times_symmetric, matrix=task.matrix),
        backend=backend,
        shares=task.shares,
        rank=task.rank,
        wanted=problem.wanted,
        contract=problem.contract,
        step_seconds=_step_seconds(backend, task.size, planned_count(problem.wanted, task.size)),
        time_limit=time_limit,
    )
    eigen = deflation.leading(of_operator, backend.tuning.krylov_width, problem.seed)
    problem.contract.enforce(eigen)
    return eigen


class Shortcut(NamedTuple):
    """A way to the leading pairs alone, which may fail."""

    seconds: float
    solve: Callable[[MatrixTask, float], Eigen]
    """It also takes a time limit."""
    is_iteration: bool


class Plan(NamedTuple):
    """How `leading` goes about a matrix."""

    shortcuts: list[Shortcut]
    """Those that should be faster than a full solve, the fastest first."""
    seconds: float


def plan(backend: Backend, size: int, problem: Problem) -> Plan:
    solving = backend.tuning.eigh_seconds(size)
    candidates = [
        Shortcut(_refining_seconds(backend, size, problem), refined.solve, is_iteration=False),
        Shortcut(_iteration_seconds(backend, size, problem), _by_lanczos, is_iteration=True),
        Shortcut(_filtering_seconds(backend, size, problem), _by_filtering, is_iteration=True),
    ]
    shortcuts = [each for each in candidates if each.seconds < solving]
    shortcuts.sort(key=lambda shortcut: shortcut.seconds)
    return Plan(shortcuts, shortcuts[0].seconds if shortcuts else solving)


def leading(
    backend: Backend, matrix: Array, shares: HostArray, rank: int, problem: Problem
) -> Eigen:
    """For a symmetric float64 matrix of trace 1. The `shares` of its columns set the floors."""
    task = MatrixTask(backend, matrix, shares, rank, problem)
    left = plan(backend, task.size, problem).shortcuts
    while left:
        shortcut = left.pop(0)
        # The two iterations are slow on the same spectra, though only Lanczos solves steep ones.
        unlike = [each for each in left if not (each.is_iteration and shortcut.is_iteration)]
        time_limit = unlike[0].seconds if unlike else backend.tuning.eigh_seconds(task.size)
        try:
            return shortcut.solve(task, time_limit)
        except refined.MostOfSpectrum:
            break
        except TooSlow:
            left = unlike
        except (RouteFailed, np.linalg.LinAlgError):
            continue
    return solve_whole(backend, matrix, shares, rank, problem)


class _Levels(NamedTuple):
    """Eigenpairs, of which the first `settled` will not be solved again."""

    values: HostArray
    vectors: Array
    errors: Errors
    settled: int


def solve_whole(
    backend: Backend, matrix: Array, shares: HostArray, rank: int, problem: Problem
) -> Eigen:
    """Every eigenpair, with small eigenvalues as sharp as the entries allow.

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
    allowed = problem.contract.allowed(eigen.leading, eigen.diagonal_variance, largest)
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
    of_columns = diagonal_variance(backend, axes, diagonal_variance(backend, lower, shares))
    errors = Errors(
        eigenvalue=of_solving + shifts + error * of_columns,
        residual=of_solving
        + np.linalg.norm(unrotated, axis=0)
        + error * np.sqrt(of_columns * levels.values[0]),
    )
    return _Levels(
        values=np.minimum.accumulate(np.concatenate([levels.values[:large], values])),
        vectors=backend.join([upper, axes @ lower]),
        errors=levels.errors.first(large).followed_by(errors),
        settled=large,
    )
