"""Arrays of any number of axes, read as rows: the last axes are features, and the others lead."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca._backends import (
    Array,
    Element,
    HostArray,
    element_of,
    is_array,
    is_sharded,
    is_sparse,
    to_host,
)
from gpupca._errors import InputError, Option
from gpupca._rows import dimensions, frames
from gpupca._rows.matrix import (
    Shape,
    as_array,
    reshaped,
    shape_of,
    take_joined,
    unusable,
)
from gpupca._rows.tables import ArrayTable, MemoryTable


def split_shape(shape: Sequence[int], feature_axes: int) -> tuple[Shape, Shape]:
    """The leading shape, and that of the features."""
    shape = tuple(shape)
    if feature_axes > len(shape):
        raise InputError(
            Option("feature_axes", feature_axes),
            f" is more than the data has: its shape is {shape}. Count only the last axes, which "
            "make up one observation.",
        )
    return shape[:-feature_axes], shape[-feature_axes:]


def needs_flattening(data: Any, feature_axes: int | None) -> bool:
    """Whether the data is an array that is not yet rows by features."""
    if feature_axes is None:
        return False
    return feature_axes > 1 or len(shape_of(data)) > 2


def flattened(data: Any, feature_axes: int) -> MemoryTable:
    """A view if the layout allows one. Otherwise rows are copied as they are read."""
    if dimensions.is_data_array(data):
        unlabelled = flattened(data.variable, feature_axes)
        unlabelled.label_like(data, feature_axes)
        return unlabelled
    if isinstance(data, list | tuple) or is_sharded(data):
        data = to_host(as_array(data))
    if is_sparse(data) or frames.is_frame(data):
        raise InputError(Option("feature_axes", feature_axes), " takes dense arrays. Leave it out.")
    if not hasattr(data, "dtype") or not shape_of(data):
        raise unusable(data)
    leading, features = split_shape(data.shape, feature_axes)
    table: MemoryTable
    if _reshapes_in_place(data, len(leading)):
        table = ArrayTable(reshaped(data, (math.prod(leading), math.prod(features))))
    else:
        table = FlattenedTable(data, leading, features)
    table.leading_shape = leading
    table.feature_shape = features
    return table


def _reshapes_in_place(data: Any, leading_axes: int) -> bool:
    if not is_array(data) or hasattr(data, "mask") or data.dtype == object:
        return False
    strides = data.stride() if hasattr(data, "stride") else getattr(data, "strides", None)
    if strides is None or 0 in data.shape:  # a library without strides has one layout
        return True
    axes = list(zip(data.shape, strides, strict=True))
    return _are_one_run(axes[:leading_axes]) and _are_one_run(axes[leading_axes:])


def _are_one_run(axes: list[tuple[int, int]]) -> bool:
    """Whether one stride steps through all of these (length, stride) axes."""
    moving = [(length, stride) for length, stride in axes if length > 1]
    return all(outer == length * inner for (_, outer), (length, inner) in pairwise(moving))


class FlattenedTable(MemoryTable):
    """A strided, masked or stored array, of which only the rows that are asked for are copied."""

    may_lose_digits = False

    def __init__(self, data: Any, leading: Shape, features: Shape) -> None:
        self._data = data
        self.leading_shape = leading
        self.shape = (math.prod(leading), math.prod(features))
        self.may_change = not is_array(data)
        first = data[(slice(0, 1),) * len(data.shape)]
        head = ArrayTable(reshaped(as_array(first), (math.prod(first.shape), 1)))
        self.backend = head.backend
        self.result_backend = head.result_backend
        self._element = element_of(head.values.dtype)
        if hasattr(first, "mask"):  # a later row may have a gap
            self._element = element_of(np.dtype(self._element.precision))

    def converted(self, span: slice) -> Array:
        if not self.leading_shape or 0 in self.shape:
            return self._rows_at((...,), self.shape[0])[span, :]
        indexes = _indexes(self.leading_shape, span.start, span.stop)
        return take_joined([self._rows_at((*index, ...), count) for index, count in indexes])

    def _rows_at(self, index: tuple[Any, ...], count: int) -> Array:
        return ArrayTable(reshaped(as_array(self._data[index]), (count, self.shape[1]))).values

    def exact(self, span: slice, column: int) -> HostArray:
        return to_host(self.converted(span)[:, column])

    def element(self) -> Element:
        return self._element

    def gives_views(self) -> bool:
        return False


def _indexes(leading: Shape, start: int, stop: int) -> list[tuple[tuple[Any, ...], int]]:
    """The fewest indexes that cover these rows in order, each with its number of rows."""
    rows_each = math.prod(leading[1:])
    indexes: list[tuple[tuple[Any, ...], int]] = []
    while start < stop:
        item, offset = divmod(start, rows_each)
        whole_items = 0 if offset else (stop - start) // rows_each
        if whole_items:
            count = whole_items * rows_each
            indexes.append(((slice(item, item + whole_items),), count))
        else:
            count = min(stop - start, rows_each - offset)
            within = _indexes(leading[1:], offset, offset + count)
            indexes += [((item, *index), rows) for index, rows in within]
        start += count
    return indexes
