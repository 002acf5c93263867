"""The accuracy contract, and the eigenpairs with errors that are held to it.

Variances here are shares of the total, which keeps every quantity in range.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._backend import Array, HostArray, Precision

EPS = {"float32": 2.0**-23, "float64": 2.0**-52}
FLOOR_EPS = 20  # deviations may be off by this many eps times the largest, as in a stable SVD
MARGIN = 0.9  # leaves room to round the result to its output type


class Miss(Exception):
    """A route cannot vouch for its result. The message completes "It failed because ..."."""


class TooSlow(Miss):
    """An iteration would take longer than the alternative."""


class Errors(NamedTuple):
    """For each component: of its eigenvalue, and the length of ``C v - l v``."""

    eigenvalue: HostArray
    residual: HostArray

    def plus(self, other: Errors) -> Errors:
        return Errors(self.eigenvalue + other.eigenvalue, self.residual + other.residual)


class Contract(NamedTuple):
    eigenvalue: float
    residual: float
    eps: float

    @classmethod
    def of(cls, precision: Precision, tol: float | None) -> Contract:
        eigenvalue, residual = (1e-4, 1e-3) if precision == "float32" else (1e-9, 1e-6)
        return cls(eigenvalue if tol is None else tol, residual, EPS[precision])

    def allowed(self, values: HostArray) -> Errors:
        """For descending, nonnegative eigenvalues."""
        largest, deviations = float(values[0]), np.sqrt(values)
        floor = MARGIN * FLOOR_EPS * self.eps
        slack = (MARGIN * self.eigenvalue / 2) * deviations + floor * math.sqrt(largest)
        return Errors(
            slack * np.maximum(2 * deviations - slack, slack),
            (MARGIN * self.residual) * values + floor * largest,
        )

    def excess(self, values: HostArray, errors: Errors) -> float:
        """The worst error over its allowance: at most 1 passes, and NaN does not."""
        allowed = self.allowed(values)
        worst = np.maximum(
            errors.eigenvalue / allowed.eigenvalue, errors.residual / allowed.residual
        )
        return float(worst.max())

    def enforce(self, values: HostArray, errors: Errors) -> None:
        excess = self.excess(values, errors)
        if not excess <= 1:
            raise Miss(f"its estimated error is {excess:.2g} times what the contract allows")

    def relative(self, values: HostArray, errors: Errors) -> float:
        """The worst relative error among the eigenvalues that may be above the floor."""
        floor, error = (FLOOR_EPS * self.eps) ** 2 * float(values[0]), errors.eigenvalue
        worst = (error / np.maximum(values - error, floor))[values + error > floor].max()
        # Undoing the scaling rounds them, and a device may hold them in the narrow type.
        return float(worst) + 16 * EPS["float64"] + self.eps / 2


class Eigen(NamedTuple):
    """Leading eigenpairs of a matrix of trace 1."""

    values: HostArray
    """Descending and nonnegative: the kept ones, then whatever else is known."""
    vectors: Array
    """As rows: the kept ones, then a few more."""
    kept: int
    errors: Errors
    dropped: float
    """The sum of the other eigenvalues."""
    dropped_squares: float
    """The sum of their squares; an estimate, unless the whole spectrum was computed."""

    @property
    def leading(self) -> HostArray:
        return self.values[: self.kept]

    def with_errors(self, errors: Errors) -> Eigen:
        return self._replace(errors=self.errors.plus(errors))


SPARE_VECTORS = 8


def whole_spectrum(values: HostArray, vectors: Array, kept: int, errors: Errors) -> Eigen:
    rest, spare = values[kept:], min(kept + SPARE_VECTORS, vectors.shape[0])
    return Eigen(values, vectors[:spare, :], kept, errors, float(rest.sum()), float(rest @ rest))
