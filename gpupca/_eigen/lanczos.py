"""Block Lanczos with full reorthogonalization, thick restarts and a guard for clusters."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    NOISE_TOLERANCE,
    SPARE_VECTORS,
    Contract,
    Eigen,
    Errors,
    TooSlow,
    diagonal_variance,
)
from gpupca._backends import HostArray
from gpupca._core.arrays import TINY
from gpupca._eigen.basis import Basis, Ritz, Task
from gpupca._eigen.orthogonal import LEVEL_RATIO, Draws
from gpupca._errors import RouteFailed

SHARE_OF_ALLOWANCE = 0.6  # chosen: the rest is left for rounding
RESOLUTION = 8 * EPS["float64"]  # measured: of the small eigensolve, over its largest eigenvalue
RESOLUTION_MARGIN = 10  # chosen: lock large eigenvalues if the rest are resolved by less than this

# Forecasting, all measured on spectra that fall as a power.
STEPS_PER_BLOCK = 1.6  # steps before each block of wanted eigenvalues starts to converge
STEEPEST_SLOPE = 8
SMALLEST_GAP = 1e-6
LATE_SPEEDUP = 1.5  # of convergence near its end, over the forecast rate
CONVERGED_SHARE = 0.02  # a residual under this share of its value says nothing of the slope
MOST_POSTPONEMENT = 1.4  # of the next check, by the forecast alone
BACKSTOP = 1.5  # give up after this many times the other method's seconds, whatever the forecast
NEAR_END = 0.25  # of those seconds: if the residuals promise to need less, it gets twice as long
EARLIEST_SHARE = 0.5  # of the steps that the residuals foretell, before which it is not checked
CHEAP_CHECK = 0.02  # of a step: a check that is always worth making
CHECK_PER_STEP = 0.03  # and what more it may cost for each step that it could save

BLOCK_COPIES = 3  # measured: the vectors of the basis that each one in a block displaces

# The guard for clusters. Stricter values restart needlessly, and looser ones miss copies.
BLUR_FACTOR = 10  # eigenvalues closer than this many errors may be copies
HARMLESS_SHARE = 0.1  # of the allowance: a missed copy so near the kth displaces nothing


class Found(NamedTuple):
    """Converged eigenpairs. If `is_partial`, only those that drown the other wanted ones."""

    eigen: Eigen
    is_partial: bool


class _BlockTooNarrow(Exception):
    """A block finds no more copies of an eigenvalue than it is wide."""

    def __init__(self, wanted: int) -> None:
        super().__init__()
        self.wanted = wanted


def basis_limit(k: int, width: int) -> int:
    """The vectors at which to restart. Measured: fewer slow convergence, more slow each step."""
    return max(5 * k, 24 * width)


def least_basis(k: int, width: int) -> int:
    """The fewest vectors with which it still converges, by restarting often. Measured."""
    return 2 * k + 6 * width


def typical_basis(k: int, width: int) -> float:
    """The vectors in the basis, on average over the steps. Measured."""
    return 1.5 * k + 6 * width


def _rate(k: int, width: int, slope: float = 1.0) -> float:
    """The log of what a step divides residuals by, for eigenvalues that fall as ``i ** -slope``."""
    gap = (1 + width / k) ** min(slope, STEEPEST_SLOPE) - 1
    return math.acosh(1 + 2 * max(gap, SMALLEST_GAP))


def expected_steps(k: int, width: int, contract: Contract, slope: float = 1.0) -> float:
    """A forecast, for eigenvalues that fall as ``i ** -slope``."""
    reduction = math.log(2 / min(contract.residual, math.sqrt(contract.eigenvalue)))
    return STEPS_PER_BLOCK * k / width + reduction / _rate(k, width, slope)


def iterate(task: Task, width: int, draw: Draws) -> Found:
    """Iterate from a random block, and again from a wider one while a cluster fills it."""
    while True:
        try:
            return _converge(Basis(task, width, draw))
        except _BlockTooNarrow as narrow:
            width = max(2 * width, (narrow.wanted + SPARE_VECTORS) * 4 // 3)
            task = task._replace(
                step_seconds=2 * task.step_seconds,
                time_limit=task.time_limit / 2,
                room=task.room - BLOCK_COPIES * width,
            )


def _converge(basis: Basis) -> Found:
    task = basis.task
    width = basis.width
    k = task.wanted.among(np.zeros(0), task.rank)
    due = expected_steps(k, width, task.contract)
    earliest = 0.0
    steps = 0
    solving_seconds = 0.0
    while True:
        basis.step()
        steps += 1
        if not _is_worth_checking(basis, k, steps_to_go=due - steps, is_too_soon=steps < earliest):
            continue
        ritz = basis.ritz()
        if task.backend.is_gpu:  # BACKSTOP was measured on a CPU with these left out
            solving_seconds += task.backend.tuning.eigh_seconds(basis.dimension)
        k = task.wanted.among(ritz.values, task.rank)
        if basis.is_exhausted:
            k = min(k, basis.dimension)

        steps_left = 0.0
        backstop = BACKSTOP
        if dominant := _dominant_count(basis, ritz, k):
            if task.precision == "float32":
                raise RouteFailed("its largest eigenvalues drown the others")
            is_settled = (ritz.residuals[:dominant] <= RESOLUTION * ritz.values[0]).all()
            if is_settled and _can_judge(basis, dominant):
                return Found(_accept(basis, ritz, dominant, displaced=0.0), is_partial=True)
            due = steps + 1
        else:
            steps_left = _steps_left(task, ritz, k, width, steps)
            if _can_judge(basis, k):
                eigen, excess = _try_to_finish(basis, ritz, k)
                if eigen is not None:
                    return Found(eigen, is_partial=False)
                needed = math.log(excess / SHARE_OF_ALLOWANCE) / (LATE_SPEEDUP * _rate(k, width))
                due = steps + min(needed, steps)
                earliest = steps + EARLIEST_SHARE * (due - steps)
                if needed * task.step_seconds < NEAR_END * task.time_limit:
                    backstop = 2 * BACKSTOP
            else:
                due = max(due, min(steps + steps_left, MOST_POSTPONEMENT * due))
                if task.wanted.share is not None:  # k grows with the basis until it holds the share
                    due = max(due, MOST_POSTPONEMENT * steps)

        # Steps already taken are spent either way, so they count only as a backstop.
        spent = steps * task.step_seconds + solving_seconds
        if max(spent / backstop, steps_left * task.step_seconds) > task.time_limit:
            raise TooSlow("the spectrum is too flat for it to converge in good time")
        if basis.is_exhausted:
            raise RouteFailed("it did not converge on the whole space")
        if _is_full(basis, k) and basis.dimension > k + 3 * width:
            basis.restart(ritz, (basis.dimension + k) // 2)


def _is_full(basis: Basis, k: int) -> bool:
    room = basis.task.room - basis.task.n_locked
    return basis.dimension + 2 * basis.width > min(basis_limit(k, basis.width), room)


def _can_judge(basis: Basis, count: int) -> bool:
    """Whether a block of Ritz values lies past the first `count`, to show the gap below them."""
    return basis.is_exhausted or count + basis.width <= basis.dimension


def _is_worth_checking(basis: Basis, k: int, steps_to_go: float, is_too_soon: bool) -> bool:
    if basis.is_exhausted or _is_full(basis, k):
        return True
    if basis.dimension <= basis.width:
        return False
    if steps_to_go <= 0.5:
        return True
    if is_too_soon:
        return False
    # Before the forecast says so, look only if that is cheap beside the steps it may save.
    cost = basis.task.backend.tuning.eigh_seconds(basis.dimension) / basis.task.step_seconds
    return cost <= CHEAP_CHECK + CHECK_PER_STEP * steps_to_go


def _allowed(task: Task, ritz: Ritz, values: HostArray, of_columns: HostArray) -> Errors:
    return task.contract.allowed(values, of_columns, max(task.largest, ritz.values[0]))


def _dominant_count(basis: Basis, ritz: Ritz, k: int) -> int:
    """How many eigenvalues are so large that their rounding errors would drown the kth."""
    task = basis.task
    largest = ritz.values[0]
    # The later half of the Ritz values is still far below the eigenvalues.
    count = k if _can_judge(basis, k) else min(k, basis.dimension // 2)
    last = ritz.values[count - 1 : count]
    if not last[0] < LEVEL_RATIO * largest:
        return 0
    least_variance = task.shares[task.shares > 0].min(keepdims=True)
    allowed = _allowed(task, ritz, last, least_variance).eigenvalue[0]
    if RESOLUTION_MARGIN * RESOLUTION * largest <= allowed:
        return 0
    return int(np.count_nonzero(ritz.values >= LEVEL_RATIO * largest))


def _try_to_finish(basis: Basis, ritz: Ritz, k: int) -> tuple[Eigen | None, float]:
    """The eigenpairs if they have converged, and the worst error over its allowance."""
    task = basis.task
    values = ritz.values[:k]
    errors = _convergence_errors(ritz, k, basis.width, task.rank)
    # Iterating cannot take a residual below the rounding of the small eigensolve.
    unsettled = errors.residual > RESOLUTION * values[0]
    errors = Errors(errors.eigenvalue * unsettled, errors.residual * unsettled)

    # The floors need the vectors, so these are formed only once the highest floor would do.
    most_variance = np.full(k, task.shares.max())
    excess = errors.worst_share_of(_allowed(task, ritz, values, most_variance))
    if task.precision == "float64" and k < min(task.rank, len(ritz.values)):
        # What the residuals leave behind would pass for variance that was dropped.
        left_behind = np.sum(errors.residual**2 / (values + TINY))
        dropped = max(1 - values.sum() if task.locked is None else 0, ritz.values[k:].sum())
        excess = max(excess, math.sqrt(left_behind / (NOISE_TOLERANCE * dropped + TINY)))
    if not excess <= SHARE_OF_ALLOWANCE:
        return None, excess
    eigen = _accept(basis, ritz, k, displaced=values[-1])
    excess = errors.worst_share_of(_allowed(task, ritz, values, eigen.diagonal_variance))
    return (eigen if excess <= SHARE_OF_ALLOWANCE else None), excess


def _accept(basis: Basis, ritz: Ritz, count: int, displaced: float) -> Eigen:
    """The first Ritz pairs. `displaced` is the eigenvalue that a missed copy would push out."""
    task = basis.task
    values = ritz.values[:count]
    vectors = basis.vectors(ritz.coordinates[: count + SPARE_VECTORS])
    of_columns = diagonal_variance(task.backend, vectors[:count, :], task.shares)
    resolution = np.full(count, RESOLUTION * values[0])
    noise = basis.noise(ritz, count).plus(Errors(resolution, resolution))

    if not basis.is_exhausted:
        blur = BLUR_FACTOR * (ritz.residuals[:count] + noise.residual)
        fills_block = _window_spreads(ritz, count, basis.width) <= blur
        harmless = HARMLESS_SHARE * _allowed(task, ritz, values, of_columns).eigenvalue[-1]
        holds_all_wanted = _window(basis.width) >= count + SPARE_VECTORS
        if (fills_block & (values - displaced > harmless)).any() and not holds_all_wanted:
            raise _BlockTooNarrow(count)
        if displaced and fills_block.any():  # a missed copy could lift each later value
            cluster = values[fills_block.argmax()]
            noise = noise.plus(Errors(np.maximum(cluster - values, 0), np.zeros(count)))

    return Eigen(
        values=ritz.values,
        vectors=vectors,
        kept=count,
        errors=_convergence_errors(ritz, count, basis.width, task.rank).plus(noise),
        diagonal_variance=of_columns,
        dropped=max(0.0, 1 - float(values.sum())) if count < task.rank else 0.0,
        dropped_squares=basis.dropped_squares(vectors[:count, :]),
    )


def _window(width: int) -> int:
    """Most of a block."""
    return max(2, width - width // 4)


def _window_spreads(ritz: Ritz, k: int, width: int) -> HostArray:
    """For each of the first k values, how far the spectrum surely falls over most of a block."""
    # A value that has not converged may yet rise by its residual, and join a cluster above it.
    ceilings = ritz.values + ritz.residuals
    following = np.arange(k)[:, None] + np.arange(1, _window(width))
    lowest = ceilings[np.minimum(following, len(ceilings) - 1)].min(axis=1)
    return np.maximum(ritz.values[:k] - lowest, 0)


def _convergence_errors(ritz: Ritz, k: int, width: int, rank: int) -> Errors:
    """An eigenvalue's error is its squared residual over the gap that a block can resolve."""
    residuals = ritz.residuals[:k]
    padded = np.concatenate([np.full(width - 1, np.inf), _window_spreads(ritz, k, width)])
    gaps = np.lib.stride_tricks.sliding_window_view(padded, width).min(axis=1)
    # With no gap, a block sees only width / rank of an eigenvalue that stands above a cluster.
    unresolved = math.sqrt(max(1, rank / width))
    factors = np.minimum(unresolved, 2 * residuals / (gaps + TINY))
    return Errors(2 * residuals * factors, residuals)


def _steps_left(task: Task, ritz: Ritz, k: int, width: int, steps: int) -> float:
    """A forecast from the slope of the part of the spectrum that has taken shape."""
    last = min(k + width, len(ritz.values) // 4) - 1
    if last < 3 or not ritz.values[last] > 0:
        return 0.0
    if ritz.residuals[last] < CONVERGED_SHARE * ritz.values[last]:
        return 0.0
    middle = last // 2
    slope = math.log(ritz.values[middle] / ritz.values[last]) / math.log((last + 1) / (middle + 1))
    return expected_steps(k, width, task.contract, slope) - steps
