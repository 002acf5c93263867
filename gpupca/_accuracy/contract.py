"""What a solver is asked, the accuracy contract, and the eigenpairs that are held to it.

Variances here are shares of the total, which keeps every quantity in range.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from gpupca._backends import HOST, Array, Backend, Element, HostArray, Precision, to_host
from gpupca._core.arrays import TINY
from gpupca._core.moments import Columns, Summary, describe
from gpupca._errors import RouteFailed

EPS = {"float32": 2.0**-23, "float64": 2.0**-52}
FLOOR_EPS = 20  # the contract's floor, in units of eps
MARGIN = 0.9  # chosen: leaves room to round the result to its output type
RESCALING_EPS = 16  # derived: the roundings that turn a share back into a variance
# Chosen: of the floor's variance. Real errors are far below the floor, so with less a component is
# truly under it.
COVERED_SHARE = 1 / 4
SPARE_VECTORS = 8  # chosen: eigenvectors kept past the kth, to judge what was dropped
# Chosen: the host works through so many entries of vectors in about the time of a few waits.
MOST_HOST_ENTRIES = 1 << 20
SHARE_TIE = 1e-15  # derived: a few eps; a total this near a share does not exceed it
NOISE_TOLERANCE = 0.01  # the contract's relative error in the variance that is dropped
# Measured: a constant that is computed, as the sum of 100 shares is, deviates by up to 2 eps.
ROUNDED_CONSTANT_EPS = 4
RESCALE = "Divide the data by a power of ten that brings it nearer to 1."

Largest: TypeAlias = float | HostArray
"""A matrix's largest eigenvalue, or a column of those of a stack."""


class TooSlow(RouteFailed):
    """An iteration would take longer than the alternative."""


class SumsTooLong(RouteFailed):
    """The drift of long float32 sums is all that is wrong."""


class MostlyZero(RouteFailed):
    """A route failed, and saw that most columns are zero. A costly one could manage the rest."""

    def __init__(self, failure: RouteFailed, columns: Columns) -> None:
        super().__init__(*failure.args)
        self.columns = columns


class TooLarge(RouteFailed):
    """What a route has found out shows that it would pass the memory limit."""

    def __init__(self, what: str, needed: float) -> None:
        super().__init__(f"{what} would not fit in memory")
        self.needed = needed


class Wanted(NamedTuple):
    """A number of components, a share of the variance, or (with neither) all of them."""

    number: int | None = None
    share: float | None = None
    expected: int | None = None
    """About how many the share will take, if that has been forecast."""

    def among(self, shares: HostArray, most: int) -> int:
        """How many to keep, given the leading variances over the total.

        More than ``len(shares)`` if those are not enough, but never more than `most`.
        """
        if self.share is None:
            return most if self.number is None else min(self.number, most)
        is_short = np.cumulative_sum(shares) <= self.share * (1 + SHARE_TIE)
        return min(int(np.count_nonzero(is_short)) + 1, most)

    def after(self, shares: HostArray) -> Wanted:
        """What is still wanted once components with these shares have been found."""
        if self.share is not None:
            return Wanted(share=self.share - float(shares.sum()))
        return self if self.number is None else Wanted(number=self.number - shares.shape[0])


class Errors(NamedTuple):
    """For each component: of its eigenvalue, and the length of ``C v - l v``."""

    eigenvalue: HostArray
    residual: HostArray

    def plus(self, other: Errors) -> Errors:
        return Errors(self.eigenvalue + other.eigenvalue, self.residual + other.residual)

    def first(self, count: int) -> Errors:
        return Errors(self.eigenvalue[:count], self.residual[:count])

    def followed_by(self, other: Errors) -> Errors:
        """These components, and then the other's."""
        return Errors(
            np.concatenate([self.eigenvalue, other.eigenvalue]),
            np.concatenate([self.residual, other.residual]),
        )

    def worst_share_of(self, allowed: Errors) -> float:
        """The worst error over its allowance: at most 1 passes, and NaN does not."""
        shares = np.maximum(self.eigenvalue / allowed.eigenvalue, self.residual / allowed.residual)
        return float(shares.max())


class Eigen(NamedTuple):
    """Leading eigenpairs of a matrix of trace 1."""

    values: HostArray
    """Descending and nonnegative: the kept ones, then whatever else is known."""
    vectors: Array
    """As rows: the kept ones, then a few more."""
    kept: int
    errors: Errors
    diagonal_variance: HostArray
    """For each kept direction v, ``sum_j v_j^2 var_j``, which sets its floor."""
    dropped: float
    """The sum of the other eigenvalues."""
    dropped_squares: float
    """The sum of their squares; an estimate, unless the whole spectrum was computed."""
    is_rest_known: bool = True
    """False if the `values` past the kept ones are mere rounding errors of those."""
    host_copy: tuple[Array, HostArray] | None = None
    """Some vectors, and a copy of them that came to the host at no cost."""

    @property
    def leading(self) -> HostArray:
        return self.values[: self.kept]

    @property
    def has_host_copy(self) -> bool:
        return self.host_copy is not None and self.host_copy[0] is self.vectors

    def with_errors(self, errors: Errors) -> Eigen:
        return self._replace(errors=self.errors.plus(errors))


class Estimate(NamedTuple):
    """The worst relative error among the variances of the `covered` components."""

    error: float
    covered: tuple[int, ...]


class Contract(NamedTuple):
    """The relative errors allowed in eigenvalues and residuals, and the input type's eps."""

    eigenvalue: float
    residual: float
    eps: float

    @classmethod
    def of(cls, precision: Precision, tol: float | None) -> Contract:
        if precision == "float32":
            contract = cls(eigenvalue=1e-4, residual=1e-3, eps=EPS[precision])
        else:
            contract = cls(eigenvalue=1e-9, residual=1e-6, eps=EPS[precision])
        return contract if tol is None else contract._replace(eigenvalue=tol)

    def part(self, share: float) -> Contract:
        """For a step that may take only this share of the errors."""
        return self._replace(eigenvalue=share * self.eigenvalue, residual=share * self.residual)

    def floors(self, diagonal_variance: HostArray, largest: Largest) -> HostArray:
        """The standard deviation that rounding alone could give each direction."""
        of_input = self.eps * np.sqrt(diagonal_variance)
        of_stable_svd = EPS["float64"] * np.sqrt(largest)
        return FLOOR_EPS * np.maximum(of_input, of_stable_svd)

    def allowed(self, values: HostArray, diagonal_variance: HostArray, largest: Largest) -> Errors:
        """The errors allowed in these eigenpairs, of a matrix with that largest eigenvalue."""
        deviations = np.sqrt(values)
        floors = self.floors(diagonal_variance, largest)
        slack = MARGIN * (self.eigenvalue / 2 * deviations + floors)
        return Errors(
            eigenvalue=slack * np.maximum(2 * deviations - slack, slack),
            residual=MARGIN * (self.residual * values + floors * np.sqrt(largest)),
        )

    def excess(self, eigen: Eigen) -> float:
        """The worst error over its allowance: at most 1 passes, and NaN does not."""
        allowed = self.allowed(eigen.leading, eigen.diagonal_variance, eigen.values[0])
        return eigen.errors.worst_share_of(allowed)

    def enforce(self, eigen: Eigen) -> None:
        """Raise `RouteFailed` unless the estimated errors are within the contract."""
        excess = self.excess(eigen)
        if not excess <= 1:
            raise RouteFailed(f"its estimated error is {excess:.2g} times what the contract allows")

    def estimate(self, eigen: Eigen) -> Estimate:
        """The worst relative error among the eigenvalues that may be above their floors."""
        floors = self.floors(eigen.diagonal_variance, eigen.values[0])
        error, is_covered = self.relative_error(eigen.leading, eigen.errors.eigenvalue, floors)
        return Estimate(float(error), tuple(np.flatnonzero(is_covered).tolist()))

    def relative_error(
        self, values: HostArray, errors: HostArray, floors: HostArray
    ) -> tuple[HostArray, HostArray]:
        """The parts of an `Estimate`, for one matrix or a stack: the error, and a mask."""
        is_covered = values > COVERED_SHARE * floors**2
        relative = np.where(is_covered, errors, 0.0)
        relative /= np.maximum(values - errors, floors**2 + TINY)
        # A device may also hold the variances in the narrow type.
        output_rounding = RESCALING_EPS * EPS["float64"] + self.eps / 2
        return relative.max(axis=-1) + output_rounding, is_covered


def suits_host(backend: Backend, vectors: Array) -> bool:
    """Whether the host would finish with these vectors about as soon as their GPU."""
    return backend.is_gpu and math.prod(vectors.shape) <= MOST_HOST_ENTRIES


def moved_to_host(backend: Backend, eigen: Eigen) -> tuple[Backend, Eigen]:
    """The eigenpairs, on the host if that suits them, and the backend that now holds them."""
    if not suits_host(backend, eigen.vectors):
        return backend, eigen
    if eigen.host_copy is not None and eigen.has_host_copy:
        vectors = eigen.host_copy[1]
    else:
        vectors = to_host(eigen.vectors)
    return HOST, eigen._replace(vectors=vectors, host_copy=None)


def diagonal_variance(backend: Backend, vectors: Array, shares: HostArray) -> HostArray:
    """For each row v, ``sum_j v_j^2 var_j``: its variance if the columns were uncorrelated."""
    return to_host(vectors**2 @ backend.put(shares))


def outside_weights(backend: Backend, vectors: Array) -> HostArray:
    """For each column, the squared length of the part of its axis outside these rows' span."""
    inside = to_host(backend.xp.sum(vectors**2, axis=0))
    return np.maximum(1 - inside, 0)


def whole_spectrum(
    backend: Backend,
    values: HostArray,
    vectors: Array,
    errors: Errors,
    shares: HostArray,
    on_host: HostArray | None = None,
) -> Eigen:
    """From every eigenvalue. As many components are kept as have errors.

    Giving the known vectors `on_host` too saves a wait for the device.
    """
    kept = len(errors.eigenvalue)
    rest = values[kept:]
    known = vectors[: min(kept + SPARE_VECTORS, vectors.shape[0]), :]
    if on_host is None and suits_host(backend, known):
        on_host = to_host(known)
    if on_host is not None:
        backend, vectors = HOST, on_host
    return Eigen(
        values=values,
        vectors=known,
        kept=kept,
        errors=errors,
        diagonal_variance=diagonal_variance(backend, vectors[:kept, :], shares),
        dropped=float(rest.sum()),
        dropped_squares=float(rest @ rest),
        host_copy=None if on_host is None else (known, on_host),
    )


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


def require_finite(values: HostArray | float) -> None:
    """Give up the route if these totals overflowed."""
    if not np.isfinite(values).all():
        raise RouteFailed("the squares of the values overflow")
