"""Summaries of rows that merge exactly, and the figures of each column that follow from one.

A shift near the mean is subtracted before any product, so that the mean cannot cancel the spread.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

from gpupca._core import pca
from gpupca._core.arrays import TINY, Array, Backend, HostArray, namespace, spans
from gpupca._core.kernels import Int16Sums, Sums
from gpupca._errors import InputError, Option

# A mean of m spreads makes the products 1 + m^2 times larger, and their rounding errors too.
TYPICAL_GROWTH = 1.0  # chosen: the m^2 that is tolerated on average
WORST_GROWTH = 16.0  # chosen: and in any one column

Form: TypeAlias = Literal["diagonal", "scatter", "factor"]

STRIP_ENTRIES = 1 << 17  # chosen: a strip of this size stays in cache
MOST_STRIPS = 16  # chosen: more would cost more in calls than they save in memory
GOLDEN_STEP = 0.618033988749895  # derived: the golden ratio less 1, whose multiples never repeat

# Derived: 2, less rounding. Weights that add up to 1 would make the divisor N - 1 a rounding error.
LEAST_WEIGHT = 2 - 1e-9
CONSTANT_SPREAD = 2e-15  # chosen: of the shifted mean; about 9 eps, which rounding alone can give
LEAST_SPREAD_SHARE = 0.1  # chosen: of the values multiplied; far more than their rounding can give


def needed_shift(centre: Array, spread: Array, *, sparse: bool) -> Array | None:
    """The centre, or None where subtracting it would gain no accuracy."""
    xp = namespace(centre)
    growth = (centre / (spread + TINY)) ** 2
    if sparse:  # a column that is this far from zero has few zeros for a shift to fill
        far = ~(growth <= WORST_GROWTH)
        return xp.where(far, centre, 0.0) if xp.any(far) else None
    harmless = xp.max(growth) <= WORST_GROWTH and xp.sum(growth) <= TYPICAL_GROWTH * growth.shape[0]
    return None if harmless else centre


def median(sample: Array) -> Array:
    """An entry of each column: robust to outliers, and exact on constant and discrete data."""
    xp = namespace(sample)
    return xp.sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]


def shift_from(sample: Array, *, sparse: bool) -> Array | None:
    """The shift for data of which these float64 rows are typical."""
    xp = namespace(sample)
    ordered = xp.sort(sample, axis=0, stable=False)
    count = sample.shape[0]
    # The middle two thirds of normal data span two standard deviations.
    spread = (ordered[count - 1 - count // 6, :] - ordered[count // 6, :]) / 2
    return needed_shift(ordered[count // 2, :], spread, sparse=sparse)


class Summary(NamedTuple):
    """The first two moments of some rows.

    The mean is kept as ``shift + offset``: one float64 could not hold the small gap between
    two large means, and merging depends on that gap.
    """

    backend: Backend
    form: Form
    n_rows: int
    """Rows of positive weight, which bound the rank."""
    weight: float
    shift: HostArray
    offset: HostArray
    matrix: Array
    """The scatter Xc'Xc, its diagonal, or a factor F with F'F equal to it."""
    magnitudes: HostArray
    """Sums of the squares that were really multiplied. Rounding errors scale with them."""
    shifted_mean: HostArray
    """The mean of the values that were really multiplied."""
    grid: Grid | None = None
    """If the values were rounded to 16 bits before they were multiplied."""

    @property
    def mean(self) -> HostArray:
        """The weighted mean of each column."""
        return self.shift + self.offset

    def diagonal(self) -> HostArray:
        """The diagonal of the scatter matrix, unless this is a factor."""
        return self.backend.to_host(
            self.matrix if self.form == "diagonal" else diagonal_of(self.backend, self.matrix)
        )

    def norms(self) -> HostArray:
        """The length of each centered column."""
        xp = self.backend.xp
        if self.form != "factor":
            squares = self.diagonal()
            return (squares * (squares > 0)) ** 0.5
        unit = xp.max(xp.abs(self.matrix), axis=0) + TINY  # keeps the squares in range
        return self.backend.to_host(unit * xp.sqrt(xp.sum((self.matrix / unit) ** 2, axis=0)))

    def as_scatter(self) -> Summary:
        """These moments, with a factor multiplied out."""
        if self.form != "factor":
            return self
        matrix = pca.scatter(self.matrix)
        squares = self.backend.to_host(diagonal_of(self.backend, matrix))
        magnitudes = namespace(squares).maximum(self.magnitudes, squares)
        return self._replace(form="scatter", matrix=matrix, magnitudes=magnitudes)

    def as_factor(self) -> Summary:
        """These moments as a factor, by Cholesky on the scatter scaled to unit diagonal."""
        if self.form == "factor":
            return self
        norms = self.norms()
        host = namespace(norms)
        units = host.where(norms > 0, norms, 1.0)
        correlations = self.backend.to_host(self.matrix) / units / units[:, None]
        factor = _semidefinite_cholesky(correlations).T * norms
        return self._replace(form="factor", matrix=self.backend.put(factor))

    def of_columns(self, positions: HostArray) -> Summary:
        """The moments of these columns, in this order."""
        backend = self.backend
        matrix = backend.take(self.matrix, positions, 1)
        if self.form == "scatter":
            matrix = backend.take(matrix, positions, 0)
        elif len(positions) < len(self.shift):
            matrix = reduce_to_square(backend, matrix)
        return self._replace(
            shift=self.shift[positions],
            offset=self.offset[positions],
            matrix=matrix,
            magnitudes=self.magnitudes[positions],
            shifted_mean=self.shifted_mean[positions],
        )

    def copied(self) -> Summary:
        """A copy that `merge` may use up."""
        return self._replace(matrix=self.backend.copied(self.matrix))

    def on(self, backend: Backend) -> Summary:
        """These moments on another backend."""
        return self._replace(backend=backend, matrix=backend.put(self.matrix))


class Grid(NamedTuple):
    """What goes with a scatter matrix of rounded values."""

    unrounded: Summary
    """The means and variances, from the values before rounding."""
    steps: HostArray
    """The coarsest unit in which each column was rounded."""
    drift: float = 0.0
    """Of the products, if tensor cores cut their sums short."""

    def merge(self, other: Grid) -> Grid:
        steps = namespace(self.steps).maximum(self.steps, other.steps)
        return Grid(merge(self.unrounded, other.unrounded), steps, max(self.drift, other.drift))


def _semidefinite_cholesky(correlations: HostArray) -> HostArray:
    """Lift the diagonal by just as much as rounding took the matrix below zero."""
    host = namespace(correlations)
    identity = host.eye(correlations.shape[0])
    lift = 0.0
    while lift < 1:
        try:
            return host.linalg.cholesky(correlations + lift * identity)
        except host.linalg.LinAlgError:
            lift = max(4 * lift, host.finfo(host.float64).eps)
    raise FloatingPointError("the scatter matrix is not finite")


def diagonal_of(backend: Backend, matrix: Array) -> Array:
    return backend.copied(backend.xp.linalg.diagonal(matrix))


def add_outer(
    backend: Backend, matrix: Array, left: Array, weight: float, right: Array | None = None
) -> None:
    """``matrix += weight * left right'``, in strips so that no second matrix is made."""
    size = left.shape[0]
    if right is None:
        right = left
    if weight != -1:  # a subtraction is the usual case, and then needs no product
        left = -weight * left
    entries = backend.tuning.block_bytes // 8 if backend.is_gpu else STRIP_ENTRIES
    for span in spans(size, max(entries // size, size // MOST_STRIPS, 1)):
        matrix[span, :] -= left[span][:, None] * right


def from_sums(
    backend: Backend, sums: Sums | Int16Sums, n_rows: int, weight: float, shift: HostArray | None
) -> Summary:
    """Center the totals of shifted rows. They are used up."""
    if isinstance(sums, Int16Sums):
        rounded = from_sums(backend, Sums(sums.first, sums.second), n_rows, weight, shift)
        unrounded = from_sums(backend, Sums(sums.first, sums.squares), n_rows, weight, shift)
        return rounded._replace(grid=Grid(unrounded, sums.steps))
    first, matrix = sums
    squares = matrix if matrix.ndim == 1 else diagonal_of(backend, matrix)
    fetched = Sums(*backend.kernels.fetch(first, squares))
    return centered(backend, matrix, fetched, n_rows, weight, shift)


def centered(
    backend: Backend,
    matrix: Array,
    fetched: Sums,
    n_rows: int,
    weight: float,
    shift: HostArray | None,
) -> Summary:
    """The rest of `from_sums`, once the column sums and the diagonal are on the host."""
    totals, magnitudes = fetched
    form: Form = "diagonal" if matrix.ndim == 1 else "scatter"
    offset = totals / weight
    if form == "diagonal":
        matrix = backend.put(magnitudes - totals * offset)
    else:
        add_outer(backend, matrix, backend.put(weight * offset), -1.0, backend.put(offset))
    return Summary(
        backend=backend,
        form=form,
        n_rows=n_rows,
        weight=weight,
        shift=namespace(offset).zeros_like(offset) if shift is None else shift,
        offset=offset,
        matrix=matrix,
        magnitudes=magnitudes,
        shifted_mean=offset,
    )


def diagonal_from_sums(summary: Summary) -> HostArray:
    """The diagonal of a scatter matrix as `from_sums` left it, without asking its device."""
    return summary.magnitudes - summary.weight * summary.offset * summary.offset


def reduce_to_square(backend: Backend, factor: Array) -> Array:
    return backend.kernels.qr_r(factor) if factor.shape[0] > factor.shape[1] else factor


def merge(a: Summary, b: Summary) -> Summary:
    """Chan's update. A scatter matrix in `a` is used up."""
    if a.form != b.form:
        a = a.as_factor()
        b = b.as_factor()
    backend = a.backend
    weight = a.weight + b.weight
    share = b.weight / weight
    gap = (b.shift - a.shift) + (b.offset - a.offset)
    between = backend.put(gap * math.sqrt(a.weight * share))
    matrix = a.matrix
    if a.form == "factor":
        matrix = reduce_to_square(backend, backend.join([matrix, b.matrix, between[None, :]]))
    elif a.form == "diagonal":
        matrix = matrix + b.matrix + between**2
    else:
        matrix += b.matrix
        add_outer(backend, matrix, between, 1.0)
    # The heavier side's shift is the nearer to the mean.
    if share <= 0.5:
        shift = a.shift
        offset = a.offset + gap * share
    else:
        shift = b.shift
        offset = b.offset - gap * (a.weight / weight)
    return Summary(
        backend=backend,
        form=a.form,
        n_rows=a.n_rows + b.n_rows,
        weight=weight,
        shift=shift,
        offset=offset,
        matrix=matrix,
        magnitudes=a.magnitudes + b.magnitudes,
        shifted_mean=a.shifted_mean + (b.shifted_mean - a.shifted_mean) * share,
        grid=None if a.grid is None or b.grid is None else a.grid.merge(b.grid),
    )


class Columns(NamedTuple):
    """The analysed matrix is ``(X - mean) / scale``, and its covariance has this divisor."""

    mean: HostArray
    scale: HostArray
    constant: HostArray
    """Which columns of X have no spread."""
    null: HostArray
    """Which columns of the analysed matrix are zero."""
    weight: float
    divisor: float
    spread: float
    """The root of the total variance, which stays in range when its square does not."""
    rank: int
    """An upper bound: all later eigenvalues are exactly zero."""
    shares: HostArray
    """Each analysed column's share of the total variance."""
    mean_remainder: HostArray | float = 0.0
    """What `mean` lost as it was rounded to float64."""
    only_rounding: HostArray | None = None
    """Which of the `constant` columns are so but for the rounding of their values."""

    @property
    def units(self) -> HostArray:
        """Dividing the centered columns by these gives a scatter matrix of trace 1."""
        units = self.scale * (math.sqrt(self.divisor) * (self.spread or 1.0))
        if self.only_rounding is None:
            return units
        return namespace(units).where(self.only_rounding & self.null, math.inf, units)


def describe(
    summary: Summary, *, center: bool, scale: bool | HostArray, rounding: float = 0.0
) -> Columns:
    """The columns of the summarized rows, once they are centered and scaled as asked.

    A column whose deviation is within `rounding` of its mean is not standardized, but constant.
    """
    weight = summary.weight
    norms = summary.norms()
    mean = summary.mean
    xp = namespace(norms)
    if weight < LEAST_WEIGHT and (center or scale is True):
        raise InputError(
            f"The weights add up to {weight:g}, and a variance needs at least 2: a weight counts "
            "a row that many times. Rescale them to add up to the number of rows, as with "
            "weights * len(weights) / weights.sum()."
        )
    # No float64 shift equals a huge integer, so such a column is constant but not zero.
    constant = norms <= CONSTANT_SPREAD * math.sqrt(weight) * xp.abs(summary.offset)
    only_rounding = None
    if scale is True:
        only_rounding = (norms > 0) & (norms <= rounding * math.sqrt(weight) * xp.abs(mean))
        constant = constant | only_rounding
    norms = xp.where(constant, 0.0, norms)
    if scale is True:
        scale = xp.where(constant, 1.0, norms / math.sqrt(weight - 1))
    elif scale is False:
        scale = xp.ones_like(norms)
    else:
        scale = _given_divisors(scale, summary, norms, rounding)
    mean_remainder = (summary.shift - mean) + summary.offset
    if not center:
        mean_remainder = xp.zeros_like(mean)
        norms = xp.hypot(norms, mean * math.sqrt(weight))
        mean = xp.zeros_like(mean)
    divisor = weight - 1 if center else weight
    null = norms == 0
    norms = norms / scale
    unit = float(xp.max(norms)) or 1.0
    norms = norms / unit
    spread = unit * math.sqrt(float(norms @ norms) / divisor)
    free_rows = summary.n_rows - 1 if center else summary.n_rows
    rank = min(free_rows, norms.shape[0] - int(xp.count_nonzero(null)))
    shares = norms**2 / (float(norms @ norms) or 1.0)
    return Columns(
        mean=mean,
        scale=scale,
        constant=constant,
        null=null,
        weight=weight,
        divisor=divisor,
        spread=spread,
        rank=rank,
        shares=shares,
        mean_remainder=mean_remainder,
        only_rounding=only_rounding,
    )


def _given_divisors(
    given: HostArray, summary: Summary, norms: HostArray, rounding: float
) -> HostArray:
    """1 in place of the deviation of a constant column, which is 0 or the rounding of its mean."""
    xp = namespace(norms)
    of_mean = summary.n_rows * rounding * xp.abs(summary.mean)  # of a plain sum, at the worst
    varies = norms > LEAST_SPREAD_SHARE * xp.sqrt(summary.magnitudes)
    is_refused = varies & (given == 0)
    if xp.any(is_refused):
        raise InputError(
            f"scale[{int(xp.argmax(is_refused))}] is 0, and that column is not constant. Give it a "
            "positive divisor, or pass ",
            Option("scale", True),
            ".",
        )
    is_rounding = (norms == 0) & (given <= of_mean)
    return xp.where((given == 0) | is_rounding, 1.0, given)
