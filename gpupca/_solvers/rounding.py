"""Estimates of how far rounding in the large products takes a result from the truth."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._backend import CHAIN, Array, Backend, HostArray, Precision, spans, to_host
from gpupca._solvers.accuracy import EPS, SPARE_VECTORS, Contract, Eigen, Errors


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


def twins_of(backend: Backend, matrix: Array) -> HostArray:
    """How many near copies each column has. They are rounded alike, so their errors add up.

    A correlation counts by its eighth power. Below 0.9 or so, the contrast between two columns
    has too much variance for such errors to matter.
    """
    size, diagonal = matrix.shape[0], to_host(backend.xp.linalg.diagonal(matrix))
    inverse = backend.put(np.where(diagonal > 0, 1 / diagonal, 0.0))
    stride = -(-size // 512)  # of many columns, a sample finds the groups large enough to matter
    sampled, factors = matrix[::stride, :], inverse[::stride]
    total = backend.zeros((size,))
    for span in spans(sampled.shape[0], 512 if backend.is_gpu else max(1, (1 << 15) // size)):
        powers = sampled[span, :] ** 2 * inverse
        powers *= factors[span][:, None]
        powers *= powers
        powers *= powers
        total += backend.xp.sum(powers, axis=0)
    others = to_host(total) - (np.arange(size) % stride == 0)
    return np.clip(np.nan_to_num(1 + stride * others, nan=size), 1, size)


class Rounding:
    """The error made in forming a matrix of products, which no residual against it can show.

    Entry (i, j) is off by about ``drift.products * sqrt(magnitudes[i] * magnitudes[j])``, and
    the mean that was removed after multiplying (`lean`) by ``drift.sums`` of itself.
    """

    def __init__(
        self,
        backend: Backend,
        eigen: Eigen,
        magnitudes: HostArray,
        lean: HostArray,
        twins: HostArray,
    ) -> None:
        self._eigen, self._trace = eigen, max(1.0, float(magnitudes.sum()))
        self._lean_squared = float(lean @ lean)
        self._magnitudes, self._lean_squares = twins * magnitudes, twins * lean**2
        columns = backend.put(np.stack([self._magnitudes, self._lean_squares], axis=1))
        self._along, self._lean_along = to_host(eigen.vectors**2 @ columns).T
        self._leaning = np.abs(to_host(eigen.vectors @ backend.put(lean)))

    def errors(self, drift: Drift) -> Errors:
        values, k, magnitudes = self._eigen.values, self._eigen.kept, self._magnitudes
        count, size, (products, sums) = len(self._along), len(magnitudes), drift
        scattered = products * self._along + 2 * sums * self._lean_along
        # Errors of one sign in every entry scale the eigenvalue and the mean's square alike.
        of_mean, lean_squared = products + 2 * sums, self._lean_squared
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

        residual = np.sqrt(scattered[:k] * (products * self._trace / 4))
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


def product_noise(projected: HostArray, coordinates: HostArray, precision: Precision) -> Errors:
    """What rounding in ``Q C Q'``, seen as its asymmetry, does to vectors with these rows."""
    asymmetry, squared = projected - projected.T, coordinates**2
    seen = np.abs(((coordinates @ np.triu(asymmetry)) * coordinates).sum(axis=1))
    # Noise between two basis vectors counts as far as a Ritz vector leans on both.
    typical = np.sqrt(((squared @ asymmetry**2) * squared).sum(axis=1))
    # A small basis has few pairs, whose asymmetry may be slight by chance.
    least = EPS[precision] + worst_drift(CHAIN, precision) * min(1, 16 / len(projected) ** 2)
    unseen = least * (squared @ np.abs(projected.diagonal()))
    residual = 2 * np.linalg.norm(coordinates @ asymmetry, axis=1) + unseen
    return Errors(2 * seen + 3 * typical + unseen, residual)


def null_error(eigen: Eigen, nullity: int) -> float:
    """The variance that may leak into a direction chosen perpendicular to all the kept ones."""
    values, errors = eigen.leading, eigen.errors
    leaks = errors.residual**2 / (np.maximum(values, 1e-300) * nullity)
    return float(np.minimum(leaks, values + errors.eigenvalue).sum())
