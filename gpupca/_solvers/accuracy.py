"""The accuracy contract, and estimates of how far rounding takes a result from the truth.

Variances here are shares of the total, which keeps every quantity in range.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._backend import Array, Backend, HostArray, Precision, to_host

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


def worst_drift(chain: int, precision: Precision) -> float:
    """The relative error of a running sum whose roundings all go one way, as equal terms do."""
    return (chain / 6 + 2) * EPS[precision]


def in_float64(precision: Precision) -> float:
    """What a term added in float64 counts for, beside products in this precision."""
    return EPS["float64"] / EPS[precision]


class Drift(NamedTuple):
    """The relative errors of a sum of products and of a column's sum."""

    products: float
    sums: float

    @classmethod
    def worst(cls, chains: tuple[int, int], terms: int, precision: Precision) -> Drift:
        return cls(*(worst_drift(min(chain, terms), precision) for chain in chains))


class Rounding:
    """The error made in forming a matrix of products, which no residual against it can show.

    Entry (i, j) is off by about ``drift.products * sqrt(magnitudes[i] * magnitudes[j])``, and
    the mean that was removed after multiplying (`lean`) by ``drift.sums`` of itself.
    """

    def __init__(
        self, backend: Backend, eigen: Eigen, magnitudes: HostArray, lean: HostArray
    ) -> None:
        self._eigen, self._magnitudes, self._lean_squares = eigen, magnitudes, lean**2
        columns = backend.put(np.stack([magnitudes, self._lean_squares], axis=1))
        self._along, self._lean_along = to_host(eigen.vectors**2 @ columns).T
        self._leaning = np.abs(to_host(eigen.vectors @ backend.put(lean)))

    def errors(self, drift: Drift) -> Errors:
        values, k, magnitudes = self._eigen.values, self._eigen.kept, self._magnitudes
        count, size, (products, sums) = len(self._along), len(magnitudes), drift
        scattered = products * self._along + 2 * sums * self._lean_along
        # Errors of one sign in every entry scale the eigenvalue and the mean's square alike.
        of_mean, lean_squared = products + 2 * sums, float(self._lean_squares.sum())
        coherent = products * values[:count] + of_mean * self._leaning**2

        # Within a cluster, errors mix the directions and add up like a random matrix's.
        reach, negated = math.sqrt(size) * scattered, -values
        crowd = negated.searchsorted(negated[:count] + reach, "right")
        crowd -= negated.searchsorted(negated[:count] - reach, "left")
        if len(values) < size:  # an iteration may have seen only part of a cluster
            crowd[crowd >= SPARE_VECTORS] = size
        own = np.sqrt(crowd) * scattered + coherent
        if count > k:  # a dropped direction may really belong among the kept
            ceiling = float((values[k:count] + own[k:]).max())
            if count < size:
                entry = float((products * magnitudes + 2 * sums * self._lean_squares).max())
                ceiling = max(ceiling, values[count - 1] + 2 * entry + of_mean * lean_squared)
            own = np.maximum(own, ceiling - values[:count])

        residual = np.sqrt(scattered[:k] * (products * max(1.0, float(magnitudes.sum())) / 4))
        residual += products * values[:k] + of_mean * math.sqrt(lean_squared) * self._leaning[:k]
        return Errors(own[:k], residual)


def certified(
    eigen: Eigen,
    rounding: Rounding,
    contract: Contract,
    drift: Drift,
    measure_drift: Callable[[], float] | None,
) -> Eigen:
    """Add the error of forming the matrix, or raise `Miss`.

    The worst-case drift is tried first. Real drift is often twenty times less, so where that
    would decide the matter, it is measured against a float64 pass over the diagonal.
    """

    def passes(result: Eigen) -> bool:
        return contract.excess(eigen.leading, result.errors) <= 1

    def at(measured: float) -> Eigen:
        both = 2 * EPS["float32"] + max(2 * EPS["float32"], 3 * measured)
        return eigen.with_errors(rounding.errors(Drift(both, both)))

    result = eigen.with_errors(rounding.errors(drift))
    if passes(result):
        return result
    if measure_drift is not None and passes(at(0.0)):
        result = at(measure_drift())
    contract.enforce(eigen.leading, result.errors)
    return result


def product_noise(asymmetry: HostArray, coordinates: HostArray) -> Errors:
    """What rounding in ``Q C Q'``, seen as its asymmetry, does to vectors with these rows."""
    squared = coordinates**2
    seen = np.abs(((coordinates @ np.triu(asymmetry)) * coordinates).sum(axis=1))
    # Noise between two basis vectors counts as far as a Ritz vector leans on both.
    typical = np.sqrt(((squared @ asymmetry**2) * squared).sum(axis=1))
    return Errors(2 * seen + 3 * typical, 2 * np.linalg.norm(coordinates @ asymmetry, axis=1))


def null_error(eigen: Eigen, nullity: int) -> float:
    """The variance that may leak into a direction chosen perpendicular to all the kept ones."""
    values, errors = eigen.leading, eigen.errors
    leaks = errors.residual**2 / (np.maximum(values, 1e-300) * nullity)
    return float(np.minimum(leaks, values + errors.eigenvalue).sum())
