"""Arrow columns as NumPy arrays."""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpupca._rows.origin import EXACT_INTEGERS, subtract, typical

# Derived: one under Arrow's limit, which a difference needs for its carry.
_DECIMAL_DIGITS = 75
# Derived: decimals this much farther from zero than from each other lose three digits in float64.
_FAR_FROM_ZERO = 1000


def is_number(kind: Any) -> bool:
    # A column of nothing but nulls counts, so that it is reported as missing and not dropped.
    tests = ("is_integer", "is_floating", "is_boolean", "is_decimal", "is_null")
    return any(getattr(pa.types, test)(kind) for test in tests)


def is_vector(kind: Any) -> bool:
    is_list = isinstance(
        kind,
        pa.ListType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    )
    return is_list and is_number(kind.value_type) and not pa.types.is_null(kind.value_type)


def exceeds_float64(kind: Any) -> bool:
    """Whether this type has values that float64 rounds."""
    return pa.types.is_decimal(kind) or kind in (pa.int64(), pa.uint64())


def storage(column: Any) -> Any:
    return getattr(column, "storage", column)


def lengths(lists: Any) -> NDArray[Any]:
    """A null has length 0."""
    return storage(lists).value_lengths().fill_null(0).to_numpy()


def numpy_type(kind: Any) -> np.dtype[Any]:
    return numbers(pa.array([], kind)).dtype if is_number(kind) else np.dtype(np.float64)


def numbers(column: Any) -> NDArray[Any]:
    """Nulls become NaN."""
    column = storage(column)
    is_native = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if not (pa.types.is_floating(column.type) or (is_native and not column.null_count)):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def origin_of(column: Any) -> float:
    """A typical value if rounding to float64 may matter, else 0. NaN if all are null."""
    values = numbers(column).astype(np.float64)
    middle = typical(values)
    if np.isnan(middle) or abs(middle) > EXACT_INTEGERS / 2:
        return middle
    spread = np.nanmax(values) - np.nanmin(values)
    if pa.types.is_decimal(storage(column).type) and abs(middle) > _FAR_FROM_ZERO * spread:
        return middle
    return 0.0


def numbers_minus(column: Any, origin: float) -> NDArray[np.float64]:
    """``column - origin`` in float64, without rounding the column first."""
    column = storage(column)
    kind = column.type
    if pa.types.is_decimal(kind) and 0 < abs(origin) < 10 ** (_DECIMAL_DIGITS - kind.scale - 1):
        # Arrow subtracts exactly the part of the origin that the column's scale can hold.
        wide = pa.decimal256(_DECIMAL_DIGITS, kind.scale)
        nearest = Decimal(f"{origin:.{kind.scale}f}")
        difference = pc.subtract(column.cast(wide), pa.scalar(nearest, wide))
        return numbers(difference) - float(Fraction(origin) - Fraction(nearest))
    if pa.types.is_integer(kind) and column.null_count:
        values = subtract(column.fill_null(0).to_numpy(), origin)
        values[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return values
    return subtract(numbers(column), origin)


def label(column: Any) -> NDArray[Any]:
    if getattr(column.type, "tz", None):  # NumPy has no time zones
        column = column.cast(pa.string())
    if column.null_count and not pa.types.is_temporal(column.type):
        # Floats with NaN would round long integer ids.
        return np.array(column.to_pylist(), dtype=object)
    return column.to_numpy(zero_copy_only=False)
