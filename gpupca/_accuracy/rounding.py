"""Estimates of how far rounding in the large products takes a result from the truth."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    NOISE_TOLERANCE,
    SPARE_VECTORS,
    Contract,
    Eigen,
    Errors,
    Problem,
    SumsTooLong,
    outside_weights,
)
from gpupca._backends import (
    CHAIN,
    HOST,
    Array,
    Backend,
    HostArray,
    Precision,
    spans,
    to_host,
)
from gpupca._core.arrays import TINY
from gpupca._errors import RouteFailed

OFF_DIAGONAL_FACTOR = 3  # measured: the worst drift of any entry, over the diagonal's
SAMPLED_COLUMNS = 512  # chosen: of many columns, so many find the groups large enough to matter
CACHED_ENTRIES = 1 << 15  # measured: of the correlations, worked on at once on a CPU
FEW_PAIRS = 16  # chosen: the asymmetry of fewer pairs of vectors may be slight by chance
# Chosen: margins on the asymmetry that is seen in a Ritz value, and on its typical size.
SEEN_FACTOR = 2
TYPICAL_FACTOR = 3
LEAST_VARIANCE_SHARE = 0.25  # chosen: of its expected value, for a random direction of no variance
DEVIATIONS = 6  # chosen: Hoeffding's inequality puts a larger error at 3e-8
SPREAD = 2  # derived: a symmetric random matrix's norm over the length of one of its rows
MOST_CUTS = 16  # chosen: gaps in a spectrum that are tried for a bound
SECULAR_STEPS = 4  # chosen: any number gives an upper bound, and more tighten it little
PROBES = 8  # chosen: random vectors that measure an error. Fewer need a larger PROBE_FACTOR
# Derived: a deviation exceeds this many times the largest of 8 normal values 3 times in a million.
PROBE_FACTOR = 4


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
        block = sampled[span, :]
        powers = block * block * inverse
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
        self._mean_length = math.sqrt(shifted_mean @ shifted_mean)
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
        placed_mean = backend.put(shifted_mean)
        mean_along = vectors @ placed_mean
        self._mean_along = np.abs(to_host(mean_along))

        # For the worst direction that is perpendicular to all the known ones.
        self._unknown_along = np.zeros(2)
        self._unknown_mean_along = 0.0
        if vectors.shape[0] < self._size:
            outside = outside_weights(backend, vectors)
            self._unknown_along = np.array(
                [_largest_weighted_sum(column, outside) for column in per_column.T[:2]]
            )
            self._unknown_mean_along = float(
                np.linalg.norm(to_host(placed_mean - mean_along @ vectors))
            )

    def add_to(self, eigen: Eigen, drift: Drift, contract: Contract) -> Eigen:
        """The eigenpairs, with the errors that this drift would cause."""
        kept = eigen.kept
        values = eigen.values[: len(self._along)]
        rates = np.array([drift.products, 2 * drift.sums])
        scattered = self._along @ rates
        # Within a cluster, errors mix the directions and add up like a random matrix's.
        mixed = np.sqrt(self._cluster_sizes(eigen.values, scattered)) * scattered
        # Errors of one sign in every entry scale the eigenvalue and the mean's square alike.
        coherent = drift.products * values + rates.sum() * self._mean_along**2
        own = np.minimum(mixed, self._most_along @ rates) + coherent

        highest = values + own
        if len(values) < self._size:
            unknown = 2 * self._unknown_along @ rates + rates.sum() * self._unknown_mean_along**2
            highest = np.append(highest, values[-1] + unknown)
        is_resolved = eigen.leading > contract.floors(eigen.diagonal_variance, values[0]) ** 2
        reordered = _reordering_errors(eigen.leading, values - own, highest)
        errors = np.maximum(own[:kept], np.where(is_resolved, reordered, 0))
        # Even at its floor, a component must not have taken the place of a dropped one.
        errors = np.maximum(errors, highest[kept:].max(initial=0) - eigen.leading)

        residuals = np.sqrt(scattered * (drift.products * self._trace / 4))
        residuals += drift.products * values + rates.sum() * self._mean_length * self._mean_along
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


def _largest_weighted_sum(sizes: HostArray, limits: HostArray) -> float:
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


def doubt_in_dropped(eigen: Eigen, precision: Precision) -> float:
    """The error of the dropped variance, when it is found by subtracting the kept from 1."""
    return float(eigen.errors.eigenvalue.sum()) + worst_drift(CHAIN, precision)


def is_dropped_in_doubt(eigen: Eigen | None, rank: int, precision: Precision) -> bool:
    """Whether the dropped variance might be off by more than the contract allows."""
    if eigen is None or eigen.kept >= rank:
        return False
    return not doubt_in_dropped(eigen, precision) <= NOISE_TOLERANCE * eigen.dropped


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


def ritz_value_errors(
    values: HostArray, residuals: HostArray, rough: HostArray, rough_errors: HostArray | float
) -> HostArray:
    """For Ritz values, given rough eigenvalues that are known to have missed none.

    Where the first few Ritz values stand clear above the next true eigenvalue, nothing among them
    was missed, and each errs by their squared residuals over its gap.
    """
    count = min(len(values), len(rough) - 1)
    errors = np.abs(values - rough[: len(values)])
    errors += np.broadcast_to(rough_errors, rough.shape)[: len(values)]
    couplings = np.cumsum(residuals[:count] ** 2)
    ceilings = (rough + rough_errors)[1 : count + 1] + np.sqrt(couplings)
    clear = np.flatnonzero(values[:count] > ceilings)
    for cut in clear[-MOST_CUTS:].tolist():
        first = slice(cut + 1)
        errors[first] = np.minimum(errors[first], couplings[cut] / (values[first] - ceilings[cut]))
    return errors


def null_error(eigen: Eigen, nullity: int) -> float:
    """The variance that may leak into a direction chosen perpendicular to all the kept ones."""
    values = eigen.leading
    errors = eigen.errors
    leaks = errors.residual**2 / (np.maximum(values, TINY) * nullity)
    return float(np.minimum(leaks, values + errors.eigenvalue).sum())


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
    variance = LEAST_VARIANCE_SHARE * np.array([outside @ shares / nullity])
    allowed = problem.contract.allowed(np.zeros(1), variance, eigen.values[0])
    if not null_error(eigen, nullity) <= allowed.eigenvalue[0]:
        raise RouteFailed("variance would leak into the components past the rank")


def eigh_error(size: int) -> float:
    """LAPACK's error in an eigenvalue or a residual, over the largest eigenvalue. Measured."""
    return EPS["float64"] * (4 + math.sqrt(size))


def quantization_errors(
    eigen: Eigen, steps: HostArray, count: int, shifted_mean: HostArray
) -> Errors:
    """The errors of rounding to a grid, which add to those of the sums that `Rounding` estimates.

    Each value is rounded up or down at random, so the errors are independent and of mean zero
    whatever the data. docs/kernels.md derives the formulas.

    `eigen` is of ``Q.T @ Q - outer(shifted_mean, shifted_mean)``, where Q is the rounded matrix of
    `count` rows, in the units that give this a trace of 1. `steps` is the widest spacing to which
    each column of Q was rounded.
    """
    vectors = eigen.vectors
    known = len(vectors)
    values = eigen.values[:known]
    variances = steps**2 / 4  # the most that one value's error can have
    trace = 1 + shifted_mean @ shifted_mean

    # For each direction v: the variance of one row's error along it, and |Q v|^2.
    noise = vectors**2 @ variances
    mean_along = vectors @ shifted_mean
    energy = values + mean_along**2
    bias = count * noise
    first_order = 2 * DEVIATIONS * np.sqrt((energy + bias) * noise)
    # Errors times errors, which matter only beside an eigenvalue as small as the bias.
    squared = bias + DEVIATIONS * np.sqrt(2 * count) * noise
    own = first_order + squared

    # The directions that are not known count as one, as near as any of them can be.
    if known < len(steps):
        rest_noise = outside_weights(HOST, vectors) @ variances
        rest_energy = max(trace - energy.sum(), 0)
        worst_noise = min(rest_noise, variances.max())
        outside_mean = shifted_mean - mean_along @ vectors
        worst_energy = values[-1] + outside_mean @ outside_mean + count * worst_noise
        rest_own = 2 * DEVIATIONS * np.sqrt(worst_energy * worst_noise) + count * worst_noise
        values = np.append(values, values[-1])
        noise = np.append(noise, rest_noise)
        energy = np.append(energy, rest_energy)
        own = np.append(own, rest_own)

    kept = slice(eigen.kept)
    gaps = np.abs(values[kept, None] - values)
    # A direction with a larger error may really lie on this one's other side.
    overtaken = (own - gaps).max(axis=1)
    couplings = (
        np.outer(np.sqrt(energy[kept] + bias[kept]), np.sqrt(noise))
        + np.outer(np.sqrt(noise[kept]), np.sqrt(energy))
    ) ** 2
    np.fill_diagonal(couplings, 0)
    eigenvalue = overtaken + SPREAD * _mixing_shifts(couplings, gaps)

    # The residual's root mean square length, and its deviation along the worst direction.
    most_energy = values[0] + shifted_mean @ shifted_mean
    scores_energy = energy[kept] + bias[kept]
    scaled_length = np.sqrt(vectors[kept] ** 2 @ variances**2)
    from_both = 2 * scaled_length * np.sqrt(most_energy * scores_energy)
    length = np.sqrt(trace * noise[kept] + scores_energy * variances.sum() + from_both)
    deviation = np.sqrt(most_energy * noise[kept] + scores_energy * variances.max() + from_both)
    scattered = np.minimum(DEVIATIONS * length, length + DEVIATIONS * deviation)
    return Errors(eigenvalue, scattered + count * scaled_length)


def _mixing_shifts(couplings: HostArray, gaps: HostArray) -> HostArray:
    """For each row, an upper bound on the root t of ``t = sum(couplings / (gaps + t))``.

    The right side falls as t grows, so the root lies between any t and the right side there.
    """
    bound = np.sqrt(couplings.sum(axis=1))
    guess = bound
    for _ in range(SECULAR_STEPS):
        image = (couplings / (gaps + guess[:, None] + TINY)).sum(axis=1)
        bound = np.minimum(bound, np.maximum(guess, image))
        guess = np.sqrt(guess * image)
    return bound
