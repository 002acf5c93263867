"""The shift that is subtracted before any product, so that the mean cannot cancel the spread."""

from __future__ import annotations

from gpupca._core.arrays import TINY, Array, namespace

# A mean of m spreads makes the products 1 + m^2 times larger, and their rounding errors too.
TYPICAL_GROWTH = 1.0  # chosen: the m^2 that is tolerated on average
WORST_GROWTH = 16.0  # chosen: and in any one column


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
