"""What a solver is asked, and what it answers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpupca._backend import Array, Backend, HostArray
from gpupca._core.columns import Columns, describe
from gpupca._core.moments import Summary
from gpupca._core.spectrum import Wanted
from gpupca._solvers.accuracy import Contract, Eigen, Errors, Miss
from gpupca._solvers.rounding import null_error


class Problem(NamedTuple):
    wanted: Wanted
    center: bool
    scale: bool | HostArray
    contract: Contract
    seed: int

    def columns(self, summary: Summary) -> Columns:
        return describe(summary, center=self.center, scale=self.scale)

    def check_null_space(self, eigen: Eigen, rank: int, size: int) -> None:
        """Components past the rank are made by completing the basis; check that they are null."""
        if self.wanted.share is None and eigen.kept == rank < self.wanted.among(eigen.values, size):
            leak = np.array([0.0, null_error(eigen, size - rank)])
            self.contract.enforce(np.array([eigen.values[0], 0.0]), Errors(leak, np.zeros(2)))


class Solution(NamedTuple):
    backend: Backend
    """Holds the vectors."""
    columns: Columns
    eigen: Eigen | None
    """None if the data has no variance at all."""


class Draws:
    """Random numbers that are the same on every backend."""

    def __init__(self, backend: Backend, seed: int) -> None:
        self._backend, self._generator = backend, np.random.default_rng(seed)

    def __call__(self, shape: tuple[int, ...]) -> Array:
        return self._backend.put(self._generator.standard_normal(shape))


def require_finite(values: HostArray | float) -> None:
    if not np.isfinite(values).all():
        raise Miss("the squares of the values overflow")
