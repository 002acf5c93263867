"""Dataframes in and out, through narwhals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca._backend import HostArray
from gpupca._errors import InputError, require

_FRAME_TYPES = {"DataFrame", "LazyFrame", "Table"}
_LIBRARIES = {"pandas", "polars", "pyarrow", "modin", "cudf"}


def is_frame(data: object) -> bool:
    return any(
        kind.__name__ in _FRAME_TYPES and kind.__module__.partition(".")[0] in _LIBRARIES
        for kind in type(data).__mro__
    )


def _wrapped(data: Any) -> tuple[Any, Any]:
    nw = require("narwhals", "frames", "A dataframe")
    try:
        frame = nw.from_native(data)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Give each column its own name. {error}") from error
    return nw, frame


def names_of(data: Any) -> list[str]:
    return [str(name) for name in _wrapped(data)[1].collect_schema().names()]


def to_array(data: Any, wanted: Sequence[str] | None) -> tuple[HostArray, tuple[str, ...]]:
    """The values and names of the wanted columns, or of all. A null becomes NaN."""
    nw, frame = _wrapped(data)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    position = {str(name): index for index, name in enumerate(frame.columns)}
    names = tuple(position if wanted is None else wanted)
    if absent := [name for name in names if name not in position]:
        raise InputError(
            f"The dataframe lacks the columns {absent}. Columns are matched by name: add or "
            "rename them, or pass an array to match by position."
        )
    if names != tuple(position):
        frame = frame[:, [position[name] for name in names]]
    schema = frame.schema
    if other := [name for name, kind in schema.items() if not _is_number(nw, frame, name, kind)]:
        raise InputError(
            f"The columns {other} hold text, dates or other values that are not numbers. Leave "
            f"them out, as with df.drop(columns={other}) in pandas or df.drop({other}) in polars."
        )
    if not names:
        return np.empty((len(frame), 0)), names
    if len(set(schema.dtypes())) == 1 and (values := frame.to_numpy()).dtype != object:
        return values, names
    return _stacked([_column(nw, frame.get_column(name)) for name in frame.columns]), names


def _is_number(nw: Any, frame: Any, name: str, kind: Any) -> bool:
    if kind == nw.Unknown:  # float16, in some releases
        return bool(frame.get_column(name).to_numpy().dtype.kind == "f")
    return bool(kind.is_numeric() or kind == nw.Boolean)


def _column(nw: Any, series: Any) -> HostArray:
    values = series.to_numpy()
    return series.cast(nw.Float64).to_numpy() if values.dtype == object else values


def _stacked(columns: list[HostArray]) -> HostArray:
    dtype = np.result_type(*{column.dtype for column in columns})
    integers = (column for column in columns if column.dtype.kind in "iu" and column.size)
    if dtype.kind == "f" and any(max(-int(c.min()), int(c.max())) > 2**53 for c in integers):
        dtype = np.dtype(np.longdouble)  # nanosecond timestamps beside floats keep their digits
    return np.array(columns, dtype).T


def like(data: Any, values: HostArray, names: Sequence[str]) -> Any:
    """The values as the same kind of frame as `data`, with its index."""
    nw, frame = _wrapped(data)
    result = nw.from_numpy(values, list(names), backend=frame.implementation)
    if isinstance(frame, nw.LazyFrame):
        return result.lazy().to_native()
    native, index = result.to_native(), nw.maybe_get_index(frame)
    if index is not None:
        native.index = index
    return native


def in_order(data: Any, names: Sequence[str] | None) -> Any:
    """One row of a pandas frame, matched by name if its index has the names. Else unchanged."""
    if names is None or type(data).__name__ != "Series" or not hasattr(data, "iloc"):
        return data
    position = {str(name): index for index, name in enumerate(data.index)}
    return data.iloc[[position[name] for name in names]] if position.keys() >= {*names} else data
