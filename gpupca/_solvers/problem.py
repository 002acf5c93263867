"""What a solver is asked, and what it answers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, Contract, Eigen, RouteFailed, TooLarge, outside_weights
from gpupca._accuracy.rounding import null_error
from gpupca._backends import Array, Backend, Element, HostArray, take
from gpupca._core.moments import Summary
from gpupca._core.scaling import Columns, describe
from gpupca._core.spectrum import Wanted

NOISE_TOLERANCE = 0.01  # the contract's relative error in the variance that is dropped
LEAST_LEANING = 0.25  # chosen: of its expected value, for a random direction of no variance
# Measured: a constant that is computed, as the sum of 100 shares is, deviates by up to 2 eps.
ROUNDED_CONSTANT_EPS = 4

RESCALE = "Divide the data by a power of ten that brings it nearer to 1."


class Problem(NamedTuple):
    """The analysis that was asked for, and the bytes that it may allocate."""

    wanted: Wanted
    center: bool
    scale: bool | HostArray
    contract: Contract
    seed: int
    memory: float = math.inf
    rounding: float = 0.0
    """The deviation, over its mean, that rounding alone can give a column of the input's type."""

    def columns(self, summary: Summary) -> Columns:
        return describe(summary, center=self.center, scale=self.scale, rounding=self.rounding)

    def reserve(self, size: float, what: str) -> None:
        """Raise before an allocation that planning could not foresee passes the limit."""
        if size > self.memory:
            raise TooLarge(what, size)


def rounding_of(element: Element) -> float:
    """For `Problem.rounding`. Integers are exact."""
    return ROUNDED_CONSTANT_EPS * EPS[element.precision] if element.is_float else 0.0


class Solution(NamedTuple):
    """What a solver found."""

    backend: Backend
    """Holds the vectors. It may be the host, although a GPU did the work."""
    columns: Columns
    eigen: Eigen | None
    """None if the data has no variance at all."""


class Draws:
    """Random numbers that are the same on every backend."""

    def __init__(self, backend: Backend, seed: int) -> None:
        self._backend = backend
        self._generator = np.random.default_rng(seed)

    def __call__(self, shape: tuple[int, ...]) -> Array:
        return self._backend.put(self._generator.standard_normal(shape))


def require_finite(values: HostArray | float) -> None:
    """Give up the route if these totals overflowed."""
    if not np.isfinite(values).all():
        raise RouteFailed("the squares of the values overflow")


def check_null_space(
    problem: Problem, backend: Backend, eigen: Eigen, shares: HostArray, rank: int
) -> None:
    """Components past the rank are made by completing the basis; check that they will be null."""
    size = len(shares)
    if problem.wanted.share is not None or eigen.kept < rank:
        return
    if problem.wanted.among(eigen.values, size) <= rank:
        return
    nullity = size - rank
    outside = outside_weights(backend, eigen.vectors[: eigen.kept, :])
    leaning = LEAST_LEANING * np.array([outside @ shares / nullity])
    allowed = problem.contract.allowed(np.zeros(1), leaning, eigen.values[0])
    if not null_error(eigen, nullity) <= allowed.eigenvalue[0]:
        raise RouteFailed("variance would leak into the components past the rank")


def with_zero_columns(backend: Backend, vectors: Array, live: HostArray, size: int) -> Array:
    """Rows of `size` entries that hold these at the `live` positions, and zero elsewhere."""
    source = np.full(size, len(live))
    source[live] = np.arange(len(live))
    padded = backend.xp.concat([vectors, backend.zeros((vectors.shape[0], 1))], axis=1)
    return take(padded, source, 1)
