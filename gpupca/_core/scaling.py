"""What is done to each column before the decomposition."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._backends import HostArray, namespace
from gpupca._core.moments import Summary
from gpupca._errors import InputError

# Weights that add up to 1 would make the divisor N - 1 a rounding error. This is 2, less rounding.
LEAST_WEIGHT = 2 - 1e-9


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

    @property
    def units(self) -> HostArray:
        """Dividing the centered columns by these gives a scatter matrix of trace 1."""
        return self.scale * (math.sqrt(self.divisor) * (self.spread or 1.0))


def describe(summary: Summary, *, center: bool, scale: bool | HostArray) -> Columns:
    weight, norms, mean = summary.weight, summary.norms(), summary.mean
    xp = namespace(norms)
    if weight < LEAST_WEIGHT and (center or scale is True):
        raise InputError(
            f"The weights add up to {weight:g}, and a variance needs at least 2: a weight counts "
            "a row that many times. Rescale them to add up to the number of rows, as with "
            "weights * len(weights) / weights.sum()."
        )
    # No float64 shift equals a huge integer, so such a column is constant but not zero.
    constant = norms <= 2e-15 * math.sqrt(weight) * xp.abs(summary.offset)
    norms = xp.where(constant, 0.0, norms)
    if scale is True:
        scale = xp.where(constant, 1.0, norms / math.sqrt(weight - 1))
    elif scale is False:
        scale = xp.ones_like(norms)
    if not center:
        norms, mean = xp.hypot(norms, mean * math.sqrt(weight)), xp.zeros_like(mean)
    divisor, null = weight - 1 if center else weight, norms == 0
    norms = norms / scale
    unit = float(xp.max(norms)) or 1.0
    norms = norms / unit
    spread = unit * math.sqrt(float(norms @ norms) / divisor)
    rank = min(summary.n_rows - center, norms.shape[0] - int(xp.count_nonzero(null)))
    shares = norms**2 / (float(norms @ norms) or 1.0)
    return Columns(mean, scale, constant, null, weight, divisor, spread, rank, shares)
