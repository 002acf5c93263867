"""Leading eigenpairs of an explicit matrix by subspace iteration with Chebyshev filters.

A filter damps the spectrum below the block's last Ritz value. It is all matrix products, and a
device is waited for once in each round. docs/mathematics.md has the bounds.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    SPARE_VECTORS,
    Contract,
    Eigen,
    Errors,
    Problem,
    TooSlow,
    suits_host,
    whole_spectrum,
)
from gpupca._accuracy.rounding import PROBE_FACTOR, PROBES, eigh_error
from gpupca._backends import HOST, Array, Backend, HostArray
from gpupca._core.arrays import TINY
from gpupca._errors import RouteFailed

SHARE_OF_ALLOWANCE = 0.6  # chosen: the rest is left for the rounding in the matrix itself
LEAST_SPARE = 16  # chosen: vectors past the kth. Fewer converge slowly on a flat spectrum.
SPARE_SHARES = (0.5, 1.0)  # chosen: of k. More take fewer products, and a larger eigensolve.
# Chosen: a random block is first multiplied so many times, and orthonormalized after each pair.
FIRST_PAIRS = 2
MOST_ROUNDS = 8  # chosen: two or three are usual
MOST_FILTERS = 3  # chosen: in one round, with the block made orthonormal after each
MOST_DEGREE = 64  # chosen: after so many products, a better cutoff is worth a round
MOST_CONDITION = 1e6  # derived: of a filtered block, which Cholesky's method squares
AIM = 4  # chosen: a filter aims so far below the allowance, since another round costs more
CUTOFF_RESIDUALS = 1.5  # measured: with a lower cutoff, the first round falls short
LEAST_CUTOFF = 1e-3  # chosen: of the kth value. A lower one only makes the block lose rank.
STALLED_SHARE = 0.01  # chosen: of their allowance; smaller residuals sharpen no bound
MOST_LOG_SINE = 100  # chosen: keeps a bound that is useless anyway from overflowing
LIFT = 1e-14  # derived: of a Gram matrix's diagonal, so that rounding leaves it definite
MOST_DEPARTURE = 0.5  # chosen: from orthonormal; the host then straightens the rows at no loss
MOST_TRIES = 3  # derived: each takes seven digits off the condition of a block
MOST_KEPT_ENTRIES = 1 << 20  # chosen: drawing takes as long as a fit on a card, and this is 8 MB

# The cost, all measured.
ROUND_PRODUCTS = 14  # of the block with itself, or their equal, in one round
ORTHONORMALIZING_PRODUCTS = 7
TYPICAL_ROUNDS = 2
# Derived: the matrix, and eight sets of vectors.
MATRIX_BYTES = 8
VECTOR_BYTES = 64


class MatrixTask(NamedTuple):
    """A symmetric float64 matrix of trace 1, and what is asked of it."""

    backend: Backend
    matrix: Array
    shares: HostArray
    """Each column's share of the variance, from which the floors follow."""
    rank: int
    problem: Problem

    @property
    def size(self) -> int:
        return int(self.matrix.shape[0])


class RitzPairs(NamedTuple):
    """Descending values, the lengths of their residuals, and their vectors as rows."""

    values: HostArray
    residuals: HostArray
    vectors: Array
    on_host: Callable[[int], HostArray] | None
    """Gives the first so many vectors with no wait, if a GPU has sent their basis."""


class Block:
    """Orthonormal rows, which filters turn towards the leading eigenvectors.

    The last few may be probes. They take every filter, and no part in the Ritz pairs.
    """

    def __init__(self, backend: Backend, matrix: Array, rows: Array, n_probes: int = 0) -> None:
        self.backend = backend
        self.matrix = matrix
        self._rows = rows
        self._count = rows.shape[0] - n_probes
        self._lift = backend.put(1 + LIFT * np.eye(rows.shape[0]))
        self._filters: list[Callable[[HostArray], HostArray]] = []
        """For each one so far, the logarithm of its gain."""
        self._probe_factors: list[HostArray] = []
        entries = backend.xp.reshape(matrix, (-1,))
        self.squared_norm = backend.kernels.start_download(entries[None, :] @ entries)
        """Of the matrix. It arrives with the first Ritz pairs."""

    @property
    def width(self) -> int:
        return int(self._rows.shape[0])

    def multiply(self) -> None:
        """By the square of the matrix, which needs no knowledge of the spectrum."""
        times = self.backend.kernels.times_symmetric
        self._rows = times(times(self._rows, self.matrix), self.matrix)
        self._filters.append(lambda values: 2 * np.log(values + TINY))
        self.orthonormalize()

    def filter(self, cutoff: float, degree: int) -> None:
        """By the Chebyshev polynomial that stays within 1 from zero to the cutoff."""
        times = self.backend.kernels.times_symmetric
        # The recurrence, written for the sum of two neighbouring polynomials, takes fewer steps.
        current = self._rows
        both = times(current, self.matrix) * (2 / cutoff)
        for _ in range(degree - 1):
            current = both - current
            both = times(current, self.matrix) * (4 / cutoff) - both
        self._rows = both - current
        self._filters.append(lambda values: degree * _log_gain(values, cutoff) - math.log(2))
        self.orthonormalize()

    def orthonormalize(self) -> None:
        """Roughly, by Cholesky's method, which waits for nothing."""
        linalg = self.backend.xp.linalg
        product = self.backend.kernels.product
        factor = linalg.cholesky(product(self._rows, self._rows.T) * self._lift)
        self._rows = product(linalg.inv(factor), self._rows)
        if self._count < self.width:
            of_probes = factor[self._count :, self._count :]
            self._probe_factors.append(self.backend.kernels.start_download(of_probes))

    def ritz_pairs(self) -> RitzPairs:
        """The best in the span of the rows, which then become those vectors."""
        count = self._count
        overlaps, projected, squares, basis = self._projections()
        factor = np.linalg.cholesky(overlaps)
        self._probe_factors.append(factor[count:, count:])
        straighten = np.linalg.inv(factor)
        of_basis = straighten[:count, :count]
        values, turns = HOST.kernels.eigh(of_basis @ projected @ of_basis.T)
        coordinates = np.ascontiguousarray(turns) @ of_basis

        # The basis was not quite orthonormal, so projecting left a little of each image in it.
        left_over = projected - projected @ overlaps[:count, :count]
        within = np.linalg.norm(coordinates @ left_over @ of_basis.T, axis=1)
        outside_squares = np.abs(((coordinates @ squares) * coordinates).sum(axis=1) - within**2)
        outside_squares += EPS["float64"] * squares.diagonal().max()
        outside_squares += 2 * within * eigh_error(self.matrix.shape[0]) * abs(values[0])

        straighten[:count, :count] = coordinates
        self._rows = self.backend.kernels.product(self.backend.put(straighten), self._rows)
        return RitzPairs(
            values=np.maximum(values, 0),
            residuals=np.sqrt(outside_squares),
            vectors=self._rows[:count, :],
            on_host=None if basis is None else lambda first: coordinates[:first] @ basis,
        )

    def _projections(self) -> tuple[HostArray, HostArray, HostArray, HostArray | None]:
        """For nearly orthonormal rows R with basis Q: RR', QCQ', the squares of the rest, and Q."""
        kernels = self.backend.kernels
        for _ in range(MOST_TRIES):
            basis = self._rows[: self._count, :]
            images = kernels.times_symmetric(basis, self.matrix)
            projected = kernels.product(images, basis.T)
            rest = images - kernels.product(projected, basis)
            host_basis = kernels.start_download(basis) if suits_host(self.backend, basis) else None
            overlaps, projected, squares = kernels.fetch(
                kernels.product(self._rows, self._rows.T), projected, kernels.product(rest, rest.T)
            )
            if np.linalg.norm(overlaps - np.eye(self.width)) <= MOST_DEPARTURE:
                return overlaps, projected, squares, host_basis
            self.orthonormalize()
        raise RouteFailed("its block lost rank")

    def errors_by_probes(self, ritz: RitzPairs) -> HostArray:
        """Of the Ritz values, even if a direction was missed.

        The filters magnified any such direction in the probes, so it cannot be longer, outside
        the basis, than they are. An eigenvalue errs by the square of that sine.
        """
        left = functools.reduce(np.matmul, self._probe_factors)
        longest = PROBE_FACTOR * np.linalg.norm(left, axis=1).max()
        log_gains = sum(log_gain(ritz.values) for log_gain in self._filters)
        log_sines = np.minimum(math.log(longest + TINY) - log_gains, MOST_LOG_SINE)
        squared_sines = np.exp(2 * log_sines)
        # From a half on, this exceeds the value itself, and says only how much filtering is left.
        return ritz.values * squared_sines / (1 - np.minimum(squared_sines, 0.5))


def _log_gain(values: HostArray, cutoff: float) -> HostArray:
    """What each degree of a filter adds to the logarithm of its gain."""
    return np.arccosh(np.maximum(2 * values / cutoff - 1, 1))


def block_width(backend: Backend, size: int, k: int, contract: Contract) -> int:
    widths = [k + max(int(share * k), LEAST_SPARE) + PROBES for share in SPARE_SHARES]
    return min(widths, key=lambda width: seconds(backend, size, k, width, contract))


def product_seconds(backend: Backend, size: int, width: int) -> float:
    speeds = backend.tuning.speeds
    return size**2 * (2 * width / speeds.float64 + 8 / speeds.memory) + speeds.step / ROUND_PRODUCTS


def round_seconds(backend: Backend, size: int, width: int) -> float:
    """Apart from its filter."""
    speeds = backend.tuning.speeds
    thin_products = ROUND_PRODUCTS * size * width**2 / speeds.float64
    small_eigensolve = HOST.tuning.eigh_seconds(width)
    return product_seconds(backend, size, width) + thin_products + small_eigensolve + speeds.step


def _orthonormalizing_seconds(backend: Backend, size: int, width: int) -> float:
    speeds = backend.tuning.speeds
    each_product = size * width**2 / speeds.float64 + speeds.step / ROUND_PRODUCTS
    return ORTHONORMALIZING_PRODUCTS * each_product


def seconds(backend: Backend, size: int, k: int, width: int, contract: Contract) -> float:
    """A forecast for `solve`, for eigenvalues that fall as 1 / i."""
    reduction = math.log(AIM * size / min(contract.residual, math.sqrt(contract.eigenvalue)))
    products = FIRST_PAIRS + reduction / math.acosh(2 * width / k - 1)
    filtering = products * product_seconds(backend, size, width)
    return filtering + TYPICAL_ROUNDS * round_seconds(backend, size, width)


def _normal_rows(count: int, size: int, seed: int) -> HostArray:
    return np.random.default_rng(seed).standard_normal((count, size))


_kept_normal_rows = functools.lru_cache(maxsize=1)(_normal_rows)


def solve(task: MatrixTask, k: int, time_limit: float) -> Eigen:
    """From a random block for about k components."""
    width = block_width(task.backend, task.size, k, task.problem.contract)
    draw = _kept_normal_rows if width * task.size <= MOST_KEPT_ENTRIES else _normal_rows
    rows = task.backend.put(draw(width, task.size, task.problem.seed))
    block = Block(task.backend, task.matrix, rows, PROBES)
    for _ in range(FIRST_PAIRS):
        block.multiply()
    _, eigen = converge(task, block, block.ritz_pairs(), block.errors_by_probes, time_limit)
    return eigen


def converge(
    task: MatrixTask,
    block: Block,
    ritz: RitzPairs,
    errors_of: Callable[[RitzPairs], HostArray],
    time_limit: float,
) -> tuple[RitzPairs, Eigen]:
    """Filter the block until the wanted pairs meet the contract, or raise `RouteFailed`."""
    backend = task.backend
    contract = task.problem.contract
    spent = 0.0
    last_excess = math.inf
    for _ in range(MOST_ROUNDS):
        values = ritz.values
        kept = task.problem.wanted.among(values, task.rank)
        if kept >= len(values) and len(values) < task.rank:
            raise RouteFailed("the share takes too many components")
        resolution = eigh_error(task.size) * values[0]
        errors = Errors(errors_of(ritz) + resolution, ritz.residuals + resolution).first(kept)
        # The floors need the vectors, which would be one more wait, so the lowest must do.
        least_variance = np.full(kept, task.shares[task.shares > 0].min())
        allowed = contract.part(SHARE_OF_ALLOWANCE).allowed(
            values[:kept], least_variance, values[0]
        )
        excess = errors.worst_share_of(allowed)
        if excess <= 1:
            return ritz, _as_eigen(task, ritz, errors, float(block.squared_norm[0]))
        if (errors.residual <= STALLED_SHARE * allowed.residual).all() and excess > last_excess / 2:
            raise RouteFailed("its eigenvalues are too close together for it to bound them")
        last_excess = excess
        if not resolution < allowed.eigenvalue.min():
            raise RouteFailed("its largest eigenvalues drown the others")

        if not values[kept - 1] > resolution:
            raise RouteFailed("it has fewer eigenvalues than were asked for")
        cutoff = _cutoff(ritz, kept)
        rates = _log_gain(values, cutoff) + TINY
        degree = _degree_needed(rates[:kept], errors, allowed)
        spent += round_seconds(backend, task.size, block.width)
        safe_degree = max(1, _safe_degree(ritz, rates))
        step = product_seconds(backend, task.size, block.width)
        step += _orthonormalizing_seconds(backend, task.size, block.width) / safe_degree
        if not spent + degree * step <= time_limit:
            raise TooSlow("the spectrum is too flat for it to converge in good time")
        degree = min(math.ceil(degree), MOST_FILTERS * safe_degree, MOST_DEGREE)
        spent += degree * step
        n_filters = math.ceil(degree / safe_degree)
        for _ in range(n_filters):
            block.filter(cutoff, math.ceil(degree / n_filters))
        ritz = block.ritz_pairs()
    raise TooSlow("it did not converge")


def _cutoff(ritz: RitzPairs, kept: int) -> float:
    """About the first eigenvalue past the block. The last Ritz value lags behind it."""
    last = ritz.values[-1]
    wanted = ritz.values[kept - 1]
    raised = min(last + CUTOFF_RESIDUALS * ritz.residuals[-1], (last + wanted) / 2)
    return float(max(raised, LEAST_CUTOFF * wanted))


def _degree_needed(rates: HostArray, errors: Errors, allowed: Errors) -> float:
    of_values = np.sqrt(errors.eigenvalue / allowed.eigenvalue)
    excess = np.maximum(errors.residual / allowed.residual, of_values)
    return float((np.log(2 * AIM * excess) / rates)[excess > 1].max(initial=1))


def _safe_degree(ritz: RitzPairs, rates: HostArray) -> int:
    """Each vector holds a little of the larger ones, and a filter must not drown it in them."""
    leaks = np.minimum(ritz.residuals / (ritz.values + TINY), 1) + EPS["float64"]
    return int(min((np.log(MOST_CONDITION / leaks) / rates).min(), MOST_DEGREE))


def _as_eigen(task: MatrixTask, ritz: RitzPairs, errors: Errors, squared_norm: float) -> Eigen:
    kept = len(errors.residual)
    known = ritz.values[: kept + SPARE_VECTORS]
    on_host = None if ritz.on_host is None else ritz.on_host(len(known))
    eigen = whole_spectrum(task.backend, known, ritz.vectors, errors, task.shares, on_host)
    leading = eigen.leading
    return eigen._replace(
        dropped=max(0.0, 1 - float(leading.sum())) if kept < task.rank else 0.0,
        dropped_squares=max(squared_norm - float(leading @ leading), eigen.dropped_squares),
    )
