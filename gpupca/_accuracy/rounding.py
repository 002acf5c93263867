"""Estimates of how far rounding in the large products takes a result from the truth."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    SPARE_VECTORS,
    TINY,
    Contract,
    Eigen,
    Errors,
    SumsTooLong,
    outside_weights,
)
from gpupca._backends import CHAIN, Array, Backend, HostArray, Precision, spans, to_host

OFF_DIAGONAL_FACTOR = 3  # measured: the worst drift of any entry, over the diagonal's
SAMPLED_COLUMNS = 512  # chosen: of many columns, so many find the groups large enough to matter
CACHED_ENTRIES = 1 << 15  # measured: of the correlations, worked on at once on a CPU
FEW_PAIRS = 16  # chosen: the asymmetry of fewer pairs of vectors may be slight by chance
# Chosen: margins on the asymmetry that is seen in a Ritz value, and on its typical size.
SEEN_FACTOR = 2
TYPICAL_FACTOR = 3


def worst_drift(chain: int, precision: Precision) -> float:
    """The relative error of a running sum whose roundings all go one way, as equal terms do.

    Each addition errs by up to half an ulp of the sum so far, which over a sum that grows evenly
    comes to about a sixth of the terms in eps. Shifting and multiplying add two more.
    """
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
        """For running sums of at most these lengths, over that many terms in all."""
        of_products, of_sums = chains
        return cls(
            products=worst_drift(min(of_products, terms), precision),
            sums=worst_drift(min(of_sums, terms), precision),
        )

    @classmethod
    def measured(cls, on_diagonal: float) -> Drift:
        """For float32 sums, from the worst relative error that was seen on the diagonal."""
        least = 2 * EPS["float32"]
        drift = least + max(OFF_DIAGONAL_FACTOR * on_diagonal, least)  # in this order, NaN stays
        return cls(drift, drift)


def count_near_duplicates(backend: Backend, matrix: Array) -> HostArray:
    """How many near copies each column has. They are rounded alike, so their errors add up.

    A correlation counts by its eighth power. Below 0.9 or so, the contrast between two columns
    has too much variance for such errors to matter.
    """
    diagonal = to_host(backend.xp.linalg.diagonal(matrix))
    return near_duplicates_from(to_host(correlation_powers(backend, matrix, diagonal)))


def correlation_powers(backend: Backend, matrix: Array, diagonal: HostArray) -> Array:
    """The part of `count_near_duplicates` that the device does: a sum for each column."""
    size = matrix.shape[0]
    inverse = backend.put(np.where(diagonal > 0, 1 / diagonal, 0.0))
    stride = math.ceil(size / SAMPLED_COLUMNS)
    sampled = matrix[::stride, :]
    if backend.is_gpu:  # each layout of an operand is one more kernel to compile
        sampled = backend.copied(sampled)
    sampled_inverse = inverse[::stride]
    block_rows = SAMPLED_COLUMNS if backend.is_gpu else max(1, CACHED_ENTRIES // size)
    total = None
    for span in spans(sampled.shape[0], block_rows):
        powers = sampled[span, :] ** 2 * inverse
        powers *= sampled_inverse[span][:, None]
        powers *= powers
        powers *= powers
        if backend.is_gpu:  # CuPy's own sum down the columns would leave most of the card idle
            sums = backend.put(np.ones(powers.shape[0])) @ powers
        else:
            sums = backend.xp.sum(powers, axis=0)
        total = sums if total is None else total + sums
    return total


def near_duplicates_from(powers: HostArray) -> HostArray:
    """The rest of `count_near_duplicates`."""
    size = len(powers)
    stride = math.ceil(size / SAMPLED_COLUMNS)
    is_sampled = np.arange(size) % stride == 0
    others = powers - is_sampled
    return np.clip(np.nan_to_num(1 + stride * others, nan=size), 1, size)


class Rounding:
    """The error made in forming a matrix of products, which no residual against it can show.

    Entry (i, j) is off by about ``drift.products * sqrt(magnitudes[i] * magnitudes[j])``, and
    the mean that was removed after multiplying (`shifted_mean`) by ``drift.sums`` of itself.
    """

    def __init__(
        self,
        backend: Backend,
        eigen: Eigen,
        magnitudes: HostArray,
        shifted_mean: HostArray,
        near_duplicates: HostArray,
    ) -> None:
        vectors = eigen.vectors
        self._size = len(magnitudes)
        self._trace = max(1.0, float(magnitudes.sum()))
        self._lean_length = math.sqrt(shifted_mean @ shifted_mean)
        # Near copies round alike, so their errors add up, to at most those of all the columns.
        per_column = np.stack(
            [
                near_duplicates * magnitudes,
                near_duplicates * shifted_mean**2,
                magnitudes,
                shifted_mean**2,
            ],
            axis=1,
        )
        along = to_host(vectors**2 @ backend.put(per_column))
        self._along = along[:, :2]
        self._most_along = self._size * along[:, 2:]
        placed_lean = backend.put(shifted_mean)
        leaning = vectors @ placed_lean
        self._leaning = np.abs(to_host(leaning))

        # The same for the worst direction that is perpendicular to all the known ones.
        self._unknown_along = np.zeros(2)
        self._unknown_leaning = 0.0
        if vectors.shape[0] < self._size:
            outside = outside_weights(backend, vectors)
            self._unknown_along = np.array(
                [_most_leaned_on(column, outside) for column in per_column.T[:2]]
            )
            self._unknown_leaning = float(np.linalg.norm(to_host(placed_lean - leaning @ vectors)))

    def add_to(self, eigen: Eigen, drift: Drift, contract: Contract) -> Eigen:
        """The eigenpairs, with the errors that this drift would cause."""
        kept = eigen.kept
        values = eigen.values[: len(self._along)]
        rates = np.array([drift.products, 2 * drift.sums])
        scattered = self._along @ rates
        # Within a cluster, errors mix the directions and add up like a random matrix's.
        mixed = np.sqrt(self._cluster_sizes(eigen.values, scattered)) * scattered
        # Errors of one sign in every entry scale the eigenvalue and the mean's square alike.
        coherent = drift.products * values + rates.sum() * self._leaning**2
        own = np.minimum(mixed, self._most_along @ rates) + coherent

        highest = values + own
        if len(values) < self._size:
            unknown = 2 * self._unknown_along @ rates + rates.sum() * self._unknown_leaning**2
            highest = np.append(highest, values[-1] + unknown)
        is_resolved = eigen.leading > contract.floors(eigen.leaned_on, values[0]) ** 2
        reordered = _reordering_errors(eigen.leading, values - own, highest)
        errors = np.maximum(own[:kept], np.where(is_resolved, reordered, 0))
        # Even at its floor, a component must not have taken the place of a dropped one.
        errors = np.maximum(errors, highest[kept:].max(initial=0) - eigen.leading)

        residuals = np.sqrt(scattered * (drift.products * self._trace / 4))
        residuals += drift.products * values + rates.sum() * self._lean_length * self._leaning
        return eigen.with_errors(Errors(errors, residuals[:kept]))

    def _cluster_sizes(self, values: HostArray, errors: HostArray) -> HostArray:
        """How many eigenvalues lie within reach of each one's error."""
        reach = math.sqrt(self._size) * errors
        ascending = -values
        centers = ascending[: len(errors)]
        sizes = ascending.searchsorted(centers + reach, "right")
        sizes -= ascending.searchsorted(centers - reach, "left")
        if len(values) < self._size:  # an iteration may have seen only part of a cluster
            sizes[sizes >= SPARE_VECTORS] = self._size
        return sizes


def _most_leaned_on(sizes: HostArray, limits: HostArray) -> float:
    """The largest ``sum_j w_j^2 sizes_j`` for a unit vector w with each ``w_j^2 <= limits_j``."""
    order = np.argsort(-sizes)
    taken = np.minimum(np.cumsum(limits[order]), 1)
    return float(np.diff(taken, prepend=0) @ sizes[order])


def _reordering_errors(values: HostArray, lowest: HostArray, highest: HostArray) -> HostArray:
    """How far the ith largest eigenvalue can be from ``values[i]``, given a range for each.

    One with a wide range may really lie on the other side of its neighbours, and move them all.
    """
    count = len(values)
    above = np.sort(highest)[::-1][:count] - values
    below = values - np.sort(lowest)[::-1][:count]
    return np.maximum(above, below)


def certify(
    eigen: Eigen,
    rounding: Rounding,
    contract: Contract,
    drift: Drift,
    measure_drift: Callable[[], float] | None,
) -> Eigen:
    """Add the error of forming the matrix, or raise `RouteFailed`.

    The worst-case drift is tried first. Real drift is often twenty times less, so where that
    would decide the matter, it is measured against a float64 pass over the diagonal.
    """
    result = rounding.add_to(eigen, drift, contract)
    if contract.excess(result) <= 1:
        return result
    at_best = rounding.add_to(eigen, Drift.measured(0.0), contract)
    if measure_drift is not None and contract.excess(at_best) <= 1:
        result = rounding.add_to(eigen, Drift.measured(measure_drift()), contract)
        if not contract.excess(result) <= 1 and drift.products > worst_drift(CHAIN, "float32"):
            raise SumsTooLong("its long sums drift by more than the contract allows")
    contract.enforce(result)
    return result


def product_noise(projected: HostArray, coordinates: HostArray, precision: Precision) -> Errors:
    """What rounding in ``Q C Q'``, seen as its asymmetry, does to vectors with these rows."""
    asymmetry = projected - projected.T
    squared = coordinates**2
    seen = np.abs(((coordinates @ np.triu(asymmetry)) * coordinates).sum(axis=1))
    # Noise between two basis vectors counts as far as a Ritz vector leans on both.
    typical = np.sqrt(((squared @ asymmetry**2) * squared).sum(axis=1))
    least = EPS[precision] + worst_drift(CHAIN, precision) * min(1, FEW_PAIRS / len(projected) ** 2)
    unseen = least * (squared @ np.abs(projected.diagonal()))
    residual = SEEN_FACTOR * np.linalg.norm(coordinates @ asymmetry, axis=1) + unseen
    return Errors(SEEN_FACTOR * seen + TYPICAL_FACTOR * typical + unseen, residual)


def null_error(eigen: Eigen, nullity: int) -> float:
    """The variance that may leak into a direction chosen perpendicular to all the kept ones."""
    values = eigen.leading
    errors = eigen.errors
    leaks = errors.residual**2 / (np.maximum(values, TINY) * nullity)
    return float(np.minimum(leaks, values + errors.eigenvalue).sum())
