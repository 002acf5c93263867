"""Keeping the digits of numbers that float64 cannot hold, such as nanosecond timestamps.

An origin is a float64 near each such column, and zero for the others. It is subtracted exactly,
and only the difference is rounded.
"""

from __future__ import annotations

import decimal
from numbers import Integral
from typing import Any

import numpy as np

from gpupca._backends import HostArray
from gpupca._io.origin import EXACT_INTEGERS, subtract

LARGE = EXACT_INTEGERS / 2  # chosen: half, for a column that crosses the limit
FAR = 1e3  # chosen: a decimal this many ranges from zero loses three digits of its spread

_EXACT = decimal.Context(prec=80, traps=[])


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
