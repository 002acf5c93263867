"""A function that is applied row by row, and how it is applied to a table in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import Array, HostArray, is_array
from gpupca._errors import InputError
from gpupca._io import TableDefaults
from gpupca._rows import axes, dimensions, frames, items, labels, named, score_names
from gpupca._rows.batch import Locate, numbered, offset_by
from gpupca._rows.dimensions import Dimension
from gpupca._rows.in_memory import is_plain, is_table, names_in, table_of
from gpupca._rows.matrix import Matrix, Shape, as_array, as_matrix, take_joined
from gpupca._rows.selection import names_at
from gpupca._rows.tables import ArrayTable, MemoryTable

COPIED_BYTES = 8 << 20  # chosen: of an array that has no flat view, at one time


class RowFunction(NamedTuple):
    apply: Callable[[Matrix, Locate], Array]
    """Takes the rows, and a way to name one in a message."""
    input_names: tuple[str, ...] | None
    output_names: Callable[[], tuple[str, ...]] | None
    """With none, a dataframe is answered with an array."""
    needs_names: bool
    """If not, columns that lack the input names are taken by position."""
    mean: HostArray | None = None
    """What the function subtracts from each row first, if anything."""
    apply_about: Callable[[HostArray, Matrix, Locate], Array] | None = None
    """`apply`, for rows from which an origin has been subtracted. It takes that first."""
    table_defaults: TableDefaults = TableDefaults()
    vector_column: str = ""
    """The column of vectors to take from a table that has it."""
    input_positions: HostArray | None = None
    """Where the input names were in the fitted data, if some of its columns were left out."""
    batch_item: str = ""
    """The key of the rows in a batch that is a dict or a tuple."""
    feature_axes: int | None = None
    """How many of an array's last axes make up one row. If None, rows are 2-D."""
    feature_shape: Shape = ()
    """What those axes must be, if there are several and that is known."""
    keeps_axes: bool = False
    """Whether the result keeps the leading axes. Otherwise they are flattened."""
    gives_rows: bool = False
    """Whether a result has the shape of its row."""
    output_shape: Shape = ()
    """Of one result, if it has several axes whatever its row has."""
    apply_to_only: Callable[[tuple[str, ...]], Callable[[Matrix, Locate], Array]] | None = None
    """For a function of scores: gives the `apply` that takes only the named ones."""
    dimensions: tuple[Dimension, ...] = ()
    """The axes of the features, if they came from a DataArray."""

    def aligned(self, data: Any) -> Any:
        """A DataArray with its features laid out as the function takes them."""
        names = self.input_names if self.needs_names else None
        return dimensions.aligned(data, self.dimensions, names, self.feature_axes)

    def feature_axes_of(self, data: Any) -> int | None:
        """None for rows that are already flat."""
        if not self.feature_shape:
            return self.feature_axes
        shape = axes.shape_of(data)
        if shape[-len(self.feature_shape) :] == self.feature_shape:
            return len(self.feature_shape)
        if len(shape) > 2:
            raise InputError(
                f"The data has shape {shape}, and the model takes features of shape "
                f"{self.feature_shape}. Give it those last axes, in the same order."
            )
        return None

    def of_flat_rows(self) -> RowFunction:
        return self._replace(feature_axes=None, feature_shape=(), output_shape=())

    def result_shape(self, leading: Shape | None, features: Shape, flat: Shape) -> Shape | None:
        """For a flat result of rows that had these axes. None if it stays as it is."""
        if not self.keeps_axes or (leading is None and not self.output_shape):
            return None
        row = self.output_shape or tuple(flat[1:])
        if self.gives_rows and features and math.prod(features) == math.prod(row):
            row = self.output_shape or features
        return (*(flat[:1] if leading is None else leading), *row)

    def for_columns(self, present: Collection[str] | None) -> RowFunction:
        """The function of those scores that the columns name. Any other function is unchanged."""
        if self.apply_to_only is None or self.input_names is None:
            return self
        names = score_names.matched(self.input_names, present or ())
        if not names:
            return self
        apply = self.apply if names == self.input_names else self.apply_to_only(names)
        return self._replace(apply=apply, input_names=names, needs_names=True, apply_to_only=None)

    def names_among(self, present: Collection[str] | None) -> tuple[str, ...] | None:
        names = self.input_names
        return names if self.needs_names or {*(present or ())} >= {*(names or ())} else None

    def positions_among(self, present: Sequence[str], owner: str) -> HostArray | None:
        """Where the input names are. None if the columns are to be taken as they come."""
        names = self.names_among(present)
        if names is None or names == tuple(present):
            return None
        # Repeated names cannot be matched, but may well lie where they did.
        former = self.input_positions
        if former is not None and former.max() < len(present):
            is_unmoved = names_at(present, former) == names
            if is_unmoved:
                return former
        return np.array(labels.positions(present, names, owner))

    def origin_for(self, own: HostArray | None) -> HostArray | None:
        """The mean, in the columns for which the data would need an origin of its own."""
        if own is None or self.mean is None or len(own) != len(self.mean):
            return None
        return np.where(own != 0, self.mean, 0.0)

    def on(self, matrix: Matrix, origin: HostArray | None, locate: Locate) -> Array:
        if origin is None or self.apply_about is None:
            return self.apply(matrix, locate)
        return self.apply_about(origin, matrix, locate)


def map_table(function: RowFunction, data: Any, locate: Locate = numbered) -> Any:
    """Apply the function to a table in memory, or to one row. A frame is answered with a frame."""
    rows = function.aligned(data)
    if function.feature_axes is None:
        result = _map_flat(function, rows, locate)
    else:
        result = _map_axes(function, rows, locate)
    if rows is not data and function.gives_rows and result.shape == rows.shape:
        return rows.copy(deep=False, data=result)  # a bare array would seem to lie as the data does
    return result


def _map_flat(function: RowFunction, data: Any, locate: Locate) -> Any:
    if is_plain(data) and data.ndim != 1:
        return function.apply(as_matrix(data), locate)
    if function.apply_to_only is not None:
        function = function.for_columns(score_names.labels_of(data))
    if (row := _as_one_row(function, data)) is not None:
        return _map_flat(function, row, locate)[0, ...]
    if frames.is_dask_frame(data):
        data = frames.collected(data)
    present = names_in(data)
    wanted = function.names_among(present)
    if wanted is None and frames.is_frame(data):  # By position, every column counts.
        wanted = tuple(present or ())
        if function.vector_column and function.vector_column in wanted:
            wanted = (function.vector_column,)
    table = table_of(data, wanted)
    origin = None if isinstance(table, ArrayTable) else function.origin_for(table.origin())
    result = function.on(table.matrix(origin), origin, locate)
    if function.output_names is None or not frames.is_frame(data):
        return result
    return frames.like(data, result, function.output_names())


def rows_of_batch(function: RowFunction, batch: Any) -> Any:
    """The rows themselves, if the batch is a dict or a tuple that holds them."""
    key = function.batch_item or function.vector_column
    if not items.has_items(batch, None if key else function.feature_axes):
        return batch
    is_alone = len(batch) == 1 and not isinstance(batch, Mapping)
    if key and not is_alone:
        return items.rows_in(batch, [key])[0]
    if isinstance(batch, Mapping) and function.input_names:
        return items.rows_in(batch, function.input_names)[0]
    held = [batch[each] for each in items.keys_of(batch)]
    tables = [item for item in held if len(axes.shape_of(item)) > 1]
    if len(tables) != 1:
        raise InputError(
            f"The batch has the items {items.keys_of(batch)}, and the model was not fitted to such "
            "batches. Pass only the item that holds the rows."
        )
    return tables[0]


def _map_axes(function: RowFunction, data: Any, locate: Locate) -> Any:
    """Flatten the axes, and give them back to the result."""
    feature_axes = function.feature_axes_of(data)
    if feature_axes is None or not axes.needs_flattening(data, feature_axes):
        result = _map_flat(function.of_flat_rows(), data, locate)
        if not (function.output_shape and is_array(result)):
            return result
        return axes.reshaped(result, (*result.shape[:-1], *function.output_shape))
    table = axes.flattened(data, feature_axes)
    if isinstance(table, ArrayTable) or 0 in table.shape:
        result = function.apply(table.matrix(), locate)
    else:
        result = _map_by_batches(function, table, locate)
    shape = function.result_shape(table.leading_shape, table.feature_shape, result.shape)
    return result if shape is None else axes.reshaped(result, shape)


def _map_by_batches(function: RowFunction, table: MemoryTable, locate: Locate) -> Array:
    results = []
    for span in table.spans(table.shape[0], COPIED_BYTES):
        matrix = Matrix(table.converted(span), table.backend, table.result_backend, None)
        results.append(function.apply(matrix, offset_by(locate, span.start)))
    return take_joined(results)


def _as_one_row(function: RowFunction, data: Any) -> Any:
    """A table of one row, if the data is a single row. Otherwise None."""
    if is_table(data):
        return None
    if named.is_structured(data):
        return data.reshape(1) if hasattr(data, "mask") else np.array([data])
    if isinstance(data, list | tuple) and data:
        if hasattr(data, "_fields"):  # a named tuple
            return [data]
        is_number = not hasattr(data[0], "__len__") or getattr(data[0], "ndim", None) == 0
        return [data] if is_number and not named.is_structured(data[0]) else None
    if (index := labels.index_of(data)) is not None:
        data = labels.in_order(data, function.names_among([*map(str, index)]), "The row")
        return [data.to_numpy()]
    if getattr(data, "ndim", None) == 1 and hasattr(data, "mask") and isinstance(data, np.ndarray):
        return data[None, :]
    values = as_array(data)
    return values[None, :] if values.ndim == 1 else None
