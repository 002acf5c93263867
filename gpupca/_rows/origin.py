"""Keeping the digits of numbers that float64 cannot hold, such as nanosecond timestamps.

An origin is a float64 near each such column, and zero for the others. It is subtracted exactly,
and only the difference is rounded.
"""

from __future__ import annotations

import decimal
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._backends import HostArray

EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this one."""
LARGE = EXACT_INTEGERS / 2  # chosen: half, for a column that crosses the limit
FAR = 1e3  # chosen: a decimal this many ranges from zero loses three digits of its spread

_EXACT = decimal.Context(prec=80, traps=[])

Origin = NDArray[np.float64]

SAMPLE_ROWS = 64  # chosen: their median is typical of a column, and they are quick to read
# Derived: values that span fewer steps of float64 have a variance of under nine good digits.
_FEWEST_STEPS = 1e9
# Derived: every multiple of this in a 64-bit integer type is a float64.
_COARSEST_STEP = 2**11


def is_far(values: HostArray, may_be_decimal: HostArray | bool) -> HostArray:
    """Which of these rounded columns may have lost digits that matter. NaN is passed over."""
    low = np.fmin.reduce(values, axis=0).astype(np.float64)
    high = np.fmax.reduce(values, axis=0).astype(np.float64)
    size = np.maximum(np.abs(low), np.abs(high))
    with np.errstate(all="ignore"):
        is_narrow = size > FAR * (high - low)
    return np.isfinite(size) & ((size >= LARGE) | (may_be_decimal & is_narrow))


def near(exact: HostArray) -> float:
    """The origin for a column that holds these values, or zero if rounding does them no harm."""
    if exact.dtype.kind not in "iuO":
        return 0.0
    middle = sorted(exact.tolist())[len(exact) // 2]
    if isinstance(middle, decimal.Decimal):
        return float(middle)
    return float(middle) if isinstance(middle, Integral) and abs(int(middle)) >= LARGE else 0.0


def combined(first: HostArray | None, second: HostArray | None) -> HostArray | None:
    """The first origin, and the second for the columns that have none yet."""
    if first is None or second is None:
        return second if first is None else first
    return np.where(first == 0, second, first)


def difference(exact: HostArray, origin: float) -> HostArray:
    """``exact - origin`` in float64, subtracted before it is rounded."""
    if exact.dtype == object:
        start = decimal.Decimal(origin)
        return np.array([float(_EXACT.subtract(_as_decimal(value), start)) for value in exact])
    return subtract(exact, origin)


def _as_decimal(value: Any) -> decimal.Decimal:
    if isinstance(value, decimal.Decimal):
        return value
    return decimal.Decimal(int(value) if isinstance(value, Integral) else float(value))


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
