"""What is done to each column before the decomposition."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._core.arrays import HostArray, namespace
from gpupca._core.moments import Summary
from gpupca._errors import InputError, Option

# Derived: 2, less rounding. Weights that add up to 1 would make the divisor N - 1 a rounding error.
LEAST_WEIGHT = 2 - 1e-9
CONSTANT_SPREAD = 2e-15  # chosen: of the shifted mean; about 9 eps, which rounding alone can give
LEAST_SPREAD_SHARE = 0.1  # chosen: of the values multiplied; far more than their rounding can give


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
