"""Keeping the digits that float64 would round away, by subtracting an origin first.

Nanosecond timestamps are near 2e18, where float64 steps by 256. Their differences from a nearby
origin are small, and exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Origin = NDArray[np.float64]

EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this one."""
SAMPLE_ROWS = 64  # chosen
# Derived: values that span fewer steps of float64 have a variance of under nine good digits.
_FEWEST_STEPS = 1e9
# Derived: every multiple of this in a 64-bit integer type is a float64.
_COARSEST_STEP = 2**11


def is_long_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def is_blurred(lowest: Any, highest: Any) -> Any:
    """Whether values in this range may be 64-bit integers whose spread float64 has blurred."""
    size = np.abs(highest)
    with np.errstate(all="ignore"):
        spread = highest - lowest
        is_narrow = (spread > 0) & (spread < _FEWEST_STEPS * np.spacing(size))
    return (size > EXACT_INTEGERS) & (size <= 2.0**64) & is_narrow


def subtract(values: NDArray[Any], origin: Origin | float) -> NDArray[np.float64]:
    """``values - origin`` in float64, without rounding the values first."""
    if not is_long_integer(values.dtype):
        return values.astype(np.float64, copy=False) - origin
    is_large = np.abs(values.astype(np.float64)) >= EXACT_INTEGERS
    low_bits = np.fmod(values, _COARSEST_STEP) * is_large
    return ((values - low_bits).astype(np.float64) - origin) + low_bits


def typical(column: NDArray[Any]) -> float:
    """The median of the values that are present, or NaN if there are none."""
    present = column[~np.isnan(column)]
    return float(np.median(present)) if present.size else np.nan


def integer_origin(typical_values: NDArray[Any]) -> Origin | None:
    """An origin for the columns whose integers float64 rounds. None if there are none."""
    # Half, for a column that crosses the limit. One that starts lower has too wide a spread for
    # rounding to matter.
    is_large = np.isfinite(typical_values) & (np.abs(typical_values) > EXACT_INTEGERS / 2)
    return np.where(is_large, typical_values, 0.0) if is_large.any() else None
