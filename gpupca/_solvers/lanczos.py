"""Block Lanczos with full reorthogonalization, thick restarts and a guard for clusters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._backend import Array, Backend, HostArray, Precision, to_host
from gpupca._core.spectrum import Wanted, orthonormalized
from gpupca._solvers.accuracy import EPS, SPARE_VECTORS, Contract, Eigen, Errors, Miss, TooSlow
from gpupca._solvers.problem import Draws, require_finite
from gpupca._solvers.rounding import product_noise

SHARE_OF_ALLOWANCE = 0.6  # the rest is left for rounding


class Task(NamedTuple):
    """The leading eigenpairs of a positive semidefinite operator of trace 1."""

    apply: Callable[[Array], Array]
    backend: Backend
    size: int
    rank: int
    wanted: Wanted
    contract: Contract
    step_seconds: float
    patience: float
    """The seconds that another method would take."""
    room: float = math.inf
    """How many vectors fit in memory."""
    precision: Precision = "float64"
    """Of the products in `apply`."""


def basis_limit(k: int, width: int) -> int:
    return max(5 * k, 24 * width)


def _rate(k: int, width: int, slope: float = 1.0) -> float:
    """The log of what a step divides residuals by, for eigenvalues that fall as ``i ** -slope``."""
    gap = (1 + width / k) ** min(slope, 8) - 1
    return math.acosh(1 + 2 * max(gap, 1e-6))


def expected_steps(k: int, width: int, contract: Contract, slope: float = 1.0) -> float:
    reduction = math.log(2 / min(contract.residual, math.sqrt(contract.eigenvalue)))
    return 1.6 * k / width + reduction / _rate(k, width, slope)


def leading(task: Task, width: int, seed: int) -> Eigen:
    draw = Draws(task.backend, seed)
    while True:
        result = _converge(task, _Basis(task, min(width, task.size), draw))
        if isinstance(result, Eigen):
            return result
        # A block finds no more copies of an eigenvalue than it is wide.
        width = max(2 * width, (result + SPARE_VECTORS) * 4 // 3)
        task = task._replace(step_seconds=2 * task.step_seconds, patience=task.patience / 2)


class _Ritz(NamedTuple):
    values: HostArray
    coordinates: HostArray
    residuals: HostArray


class _Basis:
    """Orthonormal rows Q and H = Q A Q'. The last block of Q has not been multiplied yet."""

    def __init__(self, task: Task, width: int, draw: Draws) -> None:
        self.task, self.width, self._draw = task, width, draw
        self.done = self.filled = self._coupled = 0
        self._rows, self._matrix = task.backend.zeros((0, task.size)), np.zeros((0, 0))
        self.restart_noise: Errors | None = None
        self._append(orthonormalized(task.backend, draw((width, task.size)), self._rows, draw))
        self._first_image: Array = None

    def _append(self, block: Array) -> None:
        task, end = self.task, self.filled + block.shape[0]
        if end > len(self._matrix):
            if end > task.room:
                raise Miss("its basis outgrew the memory limit")
            guess = 3 * (task.wanted.number or 0) + 12 * self.width
            capacity = int(min(max(2 * end, guess), task.size, task.room))
            rows, self._rows = self._rows, task.backend.zeros((capacity, task.size))
            self._rows[: self.filled, :] = rows[: self.filled, :]
            self._matrix = np.pad(self._matrix, (0, capacity - len(self._matrix)))
        self._rows[self.filled : end, :] = block
        self.filled = end

    def step(self) -> None:
        task, start, stop = self.task, self.done, self.filled
        image = task.apply(self._rows[start:stop, :])
        if self._first_image is None:
            self._first_image = image
        self._matrix[:stop, start:stop] = 0
        # First the blocks that the recurrence couples, then all, for what rounding left.
        for first in (self._coupled, 0):
            known = self._rows[first:stop, :]
            overlap = known @ image.T
            image = image - overlap.T @ known
            removed = to_host(overlap)
            require_finite(removed)
            self._matrix[first:stop, start:stop] += removed
        self.done, self._coupled = stop, start
        if stop == task.size:
            return
        room, backend = task.size - stop, task.backend
        fresh = image if room >= self.width else self._draw((room, task.size))
        # Little having been removed the second time shows that nothing more is left.
        clean = fresh is image and (removed**2).sum() < 1e-4 * float(backend.xp.sum(image**2))
        self._append(orthonormalized(backend, fresh, known, self._draw, projected=clean))
        self._matrix[stop : self.filled, :stop] = 0
        self._matrix[stop : self.filled, start:stop] = to_host(
            self._rows[stop : self.filled, :] @ image.T
        )

    def ritz(self) -> _Ritz:
        m = self.done
        # The lower triangle is the exact recurrence; rounding shows only above it.
        lower = np.tril(self._matrix[:m, :m])
        values, vectors = self.task.backend.eigh(lower + np.tril(lower, -1).T)
        coordinates = np.ascontiguousarray(to_host(vectors))
        spill = coordinates @ self._matrix[m : self.filled, :m].T
        return _Ritz(np.maximum(values, 0), coordinates, np.sqrt((spill**2).sum(axis=1)))

    def vectors(self, coordinates: HostArray) -> Array:
        return self.task.backend.put(np.ascontiguousarray(coordinates)) @ self._rows[: self.done, :]

    def noise(self, ritz: _Ritz, k: int) -> Errors:
        matrix = self._matrix[: self.done, : self.done]
        noise = product_noise(matrix, ritz.coordinates[:k], self.task.precision)
        if self.restart_noise is None:
            return noise
        # Past the vectors kept at the restart, the last one's noise stands in.
        earlier = np.minimum(np.arange(k), len(self.restart_noise.residual) - 1)
        return Errors(
            *(np.hypot(a, b[earlier]) for a, b in zip(noise, self.restart_noise, strict=True))
        )

    def restart(self, ritz: _Ritz, keep: int) -> None:
        """Shrink to the leading Ritz vectors and the block that comes next."""
        m, end, kept = self.done, self.filled, ritz.coordinates[:keep]
        self.restart_noise = self.noise(ritz, keep)
        rows = self.task.backend.join([self.vectors(kept), self._rows[m:end, :]])
        coupling = self._matrix[m:end, :m] @ kept.T
        self.done, self.filled, self._coupled = keep, rows.shape[0], 0
        self._rows[: self.filled, :] = rows
        self._matrix[:] = 0
        self._matrix[:keep, :keep] = np.diag(ritz.values[:keep])
        self._matrix[keep : self.filled, :keep] = coupling

    def dropped_squares(self, kept: Array) -> float:
        """Hutchinson's estimate, from the random block that was multiplied first."""
        rest = self._first_image - (self._first_image @ kept.T) @ kept
        return float(self.task.backend.xp.sum(rest**2)) * self.task.size / rest.shape[0]


def _window_spreads(ritz: _Ritz, k: int, width: int) -> HostArray:
    """For each of the first k values, how far the spectrum surely falls over most of a block."""
    # A value that has not converged may yet rise by its residual, and join a cluster above it.
    ceilings = ritz.values + ritz.residuals
    following = np.arange(k)[:, None] + np.arange(1, max(2, width - width // 4))
    lowest = ceilings[np.minimum(following, len(ceilings) - 1)].min(axis=1)
    return np.maximum(ritz.values[:k] - lowest, 0)


def _errors(ritz: _Ritz, k: int, width: int, rank: int) -> Errors:
    """An eigenvalue's error is its squared residual over the gap that a block can resolve."""
    spreads, residuals = _window_spreads(ritz, k, width), ritz.residuals[:k]
    padded = np.concatenate([np.full(width - 1, np.inf), spreads])
    gaps = np.lib.stride_tricks.sliding_window_view(padded, width).min(axis=1)
    # With no gap, a block sees only width / rank of an eigenvalue that stands above a cluster.
    unresolved = math.sqrt(max(1, rank / width))
    factors = np.minimum(unresolved, 2 * residuals / (gaps + 1e-300))
    return Errors(2 * residuals * factors, residuals)


def _may_hide_copies(ritz: _Ritz, k: int, width: int, noise: Errors, allowed: Errors) -> bool:
    """Whether a cluster fills a block, high enough that more of it would displace the kth."""
    values = ritz.values[:k]
    blur = 10 * (ritz.residuals[:k] + noise.residual + 8 * EPS["float64"] * values[0])
    crowded = _window_spreads(ritz, k, width) <= blur
    return bool((crowded & (values - values[-1] > 0.1 * allowed.eigenvalue[-1])).any())


def _steps_left(task: Task, ritz: _Ritz, k: int, width: int, steps: int) -> float:
    """A forecast from the slope of the part of the spectrum that has taken shape."""
    last = min(k + width, len(ritz.values) // 4) - 1
    if last < 3 or ritz.residuals[last] < 0.02 * ritz.values[last] or not ritz.values[last] > 0:
        return 0.0
    middle = last // 2
    slope = math.log(ritz.values[middle] / ritz.values[last]) / math.log((last + 1) / (middle + 1))
    return expected_steps(k, width, task.contract, slope) - steps


def _converge(task: Task, basis: _Basis) -> Eigen | int:
    """The eigenpairs; or how many are wanted, if the block proves too narrow to trust."""
    width, steps, k = basis.width, 0, task.wanted.among(np.zeros(0), task.rank)
    due = expected_steps(k, width, task.contract)
    while True:
        basis.step()
        steps += 1
        m, exhausted = basis.done, basis.done == task.size
        check_cost = task.backend.eigh_seconds(m) / task.step_seconds
        full = m + 2 * width > min(basis_limit(k, width), task.room)
        # Before the forecast says so, look only if that is cheap beside the steps it may save.
        early = steps + 0.5 < due and check_cost > 0.02 + 0.03 * (due - steps)
        if not (exhausted or full) and (m <= width or early):
            continue
        ritz = basis.ritz()
        k = task.wanted.among(ritz.values, task.rank)
        if exhausted or k + width <= m:
            k = min(k, m)
            values, errors = ritz.values[:k], _errors(ritz, k, width, task.rank)
            # Iterating cannot take a residual below the rounding of the small eigensolve.
            settled = errors.residual <= 8 * EPS["float64"] * values[0]
            excess = task.contract.excess(values, Errors(*(e * ~settled for e in errors)))
            if excess <= SHARE_OF_ALLOWANCE:
                noise = basis.noise(ritz, k)
                allowed = task.contract.allowed(values)
                if not exhausted and _may_hide_copies(ritz, k, width, noise, allowed):
                    return k
                vectors = basis.vectors(ritz.coordinates[: k + SPARE_VECTORS])
                dropped = max(0.0, 1 - float(values.sum())) * (k < task.rank)
                squares = basis.dropped_squares(vectors[:k, :])
                return Eigen(ritz.values, vectors, k, errors.plus(noise), dropped, squares)
            due = steps + min(
                math.log(excess / SHARE_OF_ALLOWANCE) / (1.5 * _rate(k, width)), steps
            )
        left = _steps_left(task, ritz, k, width, steps)
        due = max(due, min(steps + left, 1.4 * due)) if m < k + width else due
        # Steps already taken are spent either way, so they count only as a backstop.
        if max(steps / 1.5, left) * task.step_seconds > task.patience:
            raise TooSlow("the spectrum is too flat for it to converge in good time")
        if m + 2 * width > min(basis_limit(k, width), task.room) and m > k + 3 * width:
            basis.restart(ritz, (m + k) // 2)
