"""The growing orthonormal basis of block Lanczos, and the matrix projected on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import Contract, Errors, TooLarge, Wanted, require_finite
from gpupca._accuracy.rounding import product_noise
from gpupca._backends import Array, Backend, HostArray, Precision, to_host
from gpupca._core.pca import perpendicular
from gpupca._eigen.orthogonal import Draws, orthonormalized

VECTOR_BYTES = 16  # derived: for each entry of the basis, a float64 and its copy as it grows
# Chosen: a second projection that removes less than this share of the square leaves no more.
CLEAN_SHARE = 1e-4


class Task(NamedTuple):
    """The leading eigenpairs of a positive semidefinite operator of trace 1."""

    apply: Callable[[Array], Array]
    """Multiplies each row by the operator."""
    backend: Backend
    shares: HostArray
    """Each column's share of the variance, from which the floors follow."""
    rank: int
    wanted: Wanted
    contract: Contract
    step_seconds: float
    time_limit: float
    """The seconds that another method would take."""
    room: float = math.inf
    """How many vectors fit in memory."""
    precision: Precision = "float64"
    """Of the products in `apply`."""
    locked: Array | None = None
    """Eigenvectors that were found earlier. The search stays perpendicular to them."""
    largest: float = 0.0
    """The largest of their eigenvalues."""

    @property
    def size(self) -> int:
        return len(self.shares)

    @property
    def n_locked(self) -> int:
        return 0 if self.locked is None else self.locked.shape[0]


class Ritz(NamedTuple):
    """The eigenpairs of the projected matrix, descending, with their residuals' lengths."""

    values: HostArray
    coordinates: HostArray
    residuals: HostArray


class Basis:
    """Orthonormal rows Q and H = Q A Q'.

    Q holds the locked vectors, then those that have been multiplied, then one block that has not.
    """

    def __init__(self, task: Task, width: int, draw: Draws) -> None:
        self.task = task
        self.width = min(width, task.size - task.n_locked)
        self._draw = draw
        self._rows = task.backend.zeros((0, task.size))
        self._matrix = np.zeros((0, 0))
        self._filled = 0
        self._first = task.n_locked
        self._multiplied = task.n_locked
        self._coupled = 0
        """The first row that the recurrence couples to the last block."""
        self._restart_noise: Errors | None = None
        self._first_image: Array = None
        if task.locked is not None:
            self._append(task.locked)
        start = draw((self.width, task.size))
        self._append(orthonormalized(task.backend, start, self._rows[: self._first, :], draw))

    @property
    def dimension(self) -> int:
        """How many vectors have been multiplied."""
        return self._multiplied - self._first

    @property
    def is_exhausted(self) -> bool:
        return self._multiplied == self.task.size

    def _append(self, block: Array) -> None:
        task = self.task
        end = self._filled + block.shape[0]
        if end > len(self._matrix):
            if end > task.room:
                raise TooLarge("its basis", 2 * end * VECTOR_BYTES * task.size)
            likely = 3 * (task.wanted.number or 0) + 12 * self.width
            capacity = int(min(max(2 * end, likely), task.size, task.room))
            rows = self._rows
            self._rows = task.backend.zeros((capacity, task.size))
            self._rows[: self._filled, :] = rows[: self._filled, :]
            self._matrix = np.pad(self._matrix, (0, capacity - len(self._matrix)))
        self._rows[self._filled : end, :] = block
        self._filled = end

    def step(self) -> None:
        """Multiply the last block, and append the part of the result that is new."""
        task = self.task
        backend = task.backend
        start = self._multiplied
        stop = self._filled
        image = task.apply(self._rows[start:stop, :])
        if task.locked is not None:
            image = perpendicular(image, task.locked)
        if self._first_image is None:
            self._first_image = image
        self._matrix[:stop, start:stop] = 0
        # First the blocks that the recurrence couples, then all, for what rounding left.
        overlaps = []
        for first in (self._coupled, 0):
            known = self._rows[first:stop, :]
            overlaps.append(backend.kernels.product(known, image.T))
            image = image - backend.kernels.product(overlaps[-1].T, known)
        coupled, removed, left = backend.kernels.fetch(*overlaps, backend.xp.sum(image**2))
        require_finite(coupled)
        require_finite(removed)
        self._matrix[self._coupled : stop, start:stop] += coupled
        self._matrix[:stop, start:stop] += removed
        self._multiplied = stop
        self._coupled = start
        if self.is_exhausted:
            return

        if task.size - stop >= self.width:
            is_clean = (removed**2).sum() < CLEAN_SHARE * float(left)
            block = orthonormalized(backend, image, known, self._draw, projected=is_clean)
        else:
            last_rows = self._draw((task.size - stop, task.size))
            block = orthonormalized(backend, last_rows, known, self._draw)
        self._append(block)
        self._matrix[stop : self._filled, :stop] = 0
        self._matrix[stop : self._filled, start:stop] = to_host(block @ image.T)

    @property
    def _active(self) -> slice:
        return slice(self._first, self._multiplied)

    @property
    def _next_block(self) -> slice:
        return slice(self._multiplied, self._filled)

    def ritz(self) -> Ritz:
        # The lower triangle is the exact recurrence; rounding shows only above it.
        lower = np.tril(self._matrix[self._active, self._active])
        values, vectors = self.task.backend.kernels.eigh(lower + np.tril(lower, -1).T)
        coordinates = np.ascontiguousarray(to_host(vectors))
        spill = coordinates @ self._matrix[self._next_block, self._active].T
        return Ritz(np.maximum(values, 0), coordinates, np.sqrt((spill**2).sum(axis=1)))

    def vectors(self, coordinates: HostArray) -> Array:
        placed = self.task.backend.put(np.ascontiguousarray(coordinates))
        return self.task.backend.kernels.product(placed, self._rows[self._active, :])

    def noise(self, ritz: Ritz, count: int) -> Errors:
        """What rounding in the products does to the first `count` Ritz pairs."""
        projected = self._matrix[self._active, self._active]
        noise = product_noise(projected, ritz.coordinates[:count], self.task.precision)
        before = self._restart_noise
        if before is None:
            return noise
        # Past the vectors kept at the restart, the last one's noise stands in.
        earlier = np.minimum(np.arange(count), len(before.residual) - 1)
        return Errors(
            np.hypot(noise.eigenvalue, before.eigenvalue[earlier]),
            np.hypot(noise.residual, before.residual[earlier]),
        )

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Shrink to the leading Ritz vectors and the block that comes next."""
        kept = ritz.coordinates[:keep]
        self._restart_noise = self.noise(ritz, keep)
        rows = self.task.backend.join([self.vectors(kept), self._rows[self._next_block, :]])
        coupling = self._matrix[self._next_block, self._active] @ kept.T
        self._multiplied = self._first + keep
        self._filled = self._first + rows.shape[0]
        self._coupled = 0
        self._rows[self._first : self._filled, :] = rows
        self._matrix[:] = 0
        self._matrix[self._active, self._active] = np.diag(ritz.values[:keep])
        self._matrix[self._next_block, self._active] = coupling

    def dropped_squares(self, kept: Array) -> float:
        """Hutchinson's estimate, from the random block that was multiplied first."""
        rest = perpendicular(self._first_image, kept)
        mean_square = float(self.task.backend.xp.sum(rest**2)) / rest.shape[0]
        return mean_square * (self.task.size - self._first)
