"""Batches of several items, as loaders give them: a tuple or dict of rows, labels and masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpupca._backends import HostArray, to_host
from gpupca._errors import InputError, Option
from gpupca._rows import axes, dimensions, frames, weights
from gpupca._rows.in_memory import chosen_table, table_of
from gpupca._rows.layout import Expected, Layout
from gpupca._rows.matrix import as_array, is_plain, shape_of
from gpupca._rows.selection import ColumnChoice, Selection
from gpupca._rows.tables import ArrayTable, MemoryTable
from gpupca._rows.weights import wrong_mask_shape

Key = str | int


def has_items(batch: Any, feature_axes: int | None = None) -> bool:
    """Whether this is a dict, or a tuple that holds more than single rows."""
    if isinstance(batch, Mapping):
        return True
    if not isinstance(batch, list | tuple) or not batch:
        return False
    if len({getattr(item, "shape", None) for item in batch}) > 1:
        return any(getattr(item, "ndim", 0) > 1 or frames.is_frame(item) for item in batch)
    return getattr(batch[0], "ndim", 0) > (feature_axes or 1) or frames.is_frame(batch[0])


def keys_of(batch: Any) -> list[Key]:
    return list(batch) if isinstance(batch, Mapping) else list(range(len(batch)))


def find_key(batch: Any, key: Key, option: str) -> Key:
    """The key as the batch has it. A named tuple's field becomes its position."""
    keys = keys_of(batch)
    if not isinstance(batch, Mapping):
        if key in getattr(batch, "_fields", ()):
            return int(batch._fields.index(key))
        if isinstance(key, int) and -len(keys) <= key < 0:
            return key + len(keys)
    for present in keys:
        if str(present) == str(key):  # a model remembers the key as text
            return present
    raise InputError(Option(option, key), f" is not in the batch. Give one of {keys}.")


def rows_in(batch: Any, wanted: Sequence[Key], weights_key: Key | None = None) -> tuple[Any, str]:
    """The item that holds the rows, and its key. Vectors are joined as columns, with no key."""
    keys = [find_key(batch, key, "columns") for key in wanted]
    if not keys:
        keys = [key for key in keys_of(batch) if key != weights_key]
        if len(keys) != 1:
            raise InputError(
                f"The batch is a {type(batch).__name__} of the items {keys_of(batch)}. Say which "
                "holds the rows, as with ",
                Option("columns", keys[0] if keys else ...),
                ".",
            )
    if len(keys) == 1 and getattr(batch[keys[0]], "ndim", None) != 1:
        return batch[keys[0]], str(keys[0])
    if len(keys) == 1 and batch[keys[0]].dtype == object:  # a column of vectors
        return batch[keys[0]], str(keys[0])
    columns = [to_host(as_array(batch[key])) for key in keys]
    if any(column.shape != columns[0].shape[:1] for column in columns):
        raise InputError(
            f"The items {keys} have the shapes {[column.shape for column in columns]}. Give ",
            Option("columns"),
            " one item that holds the rows, or several that each hold one number for each row.",
        )
    fields = [(str(key), column.dtype) for key, column in zip(keys, columns, strict=True)]
    return np.asarray(np.rec.fromarrays(columns, fields)), ""


def batch_weights(given: Any, table: MemoryTable) -> HostArray:
    """The weights that came with a batch, as a private vector."""
    given = dimensions.aligned_weights(given, table.row_axes, table.dimensions)
    values = as_array(given)
    leading = table.shape[:1] if table.leading_shape is None else table.leading_shape
    if tuple(values.shape) not in (leading, table.shape[:1]):
        raise wrong_mask_shape(tuple(values.shape), leading)
    return weights.kept(values)


def read_batch(
    batch: Any, index: int, layout: Layout, names: Sequence[str] | None, is_first: bool
) -> MemoryTable:
    """A table with the batch's own weights, if any. Later batches take the first one's names."""
    carried = layout.batch_weights
    is_as_it_comes = carried is None and layout.columns is None and layout.feature_axes is None
    if is_as_it_comes and is_plain(batch):
        return ArrayTable(batch)
    weights_key = carried if isinstance(carried, str | int) else None
    columns = layout.columns
    weights = None
    key = ""
    is_pair = weights_key is not None and isinstance(batch, list | tuple)
    if is_pair or has_items(batch, None if columns else layout.feature_axes):
        if weights_key is not None:
            weights_key = find_key(batch, weights_key, "weights")
            weights = batch[weights_key]
        batch, key = rows_in(batch, _keys(columns, batch), weights_key)
        columns = None
    elif weights_key is not None:
        weights, columns = _weight_column(batch, weights_key, columns)

    batch = dimensions.aligned(batch, layout.dimensions, names, layout.feature_axes)
    if axes.needs_flattening(batch, layout.feature_axes):
        table = axes.flattened(batch, layout.feature_axes or 1)
    else:
        table = chosen_table(batch, columns) if is_first else table_of(batch, names)
    if columns is None and layout.columns is not None:  # they chose items, and not features
        table.selection = Selection(np.arange(table.shape[1]), table.shape[1])
    if key:
        table.batch_item = key
    if isinstance(carried, Sequence) and weights_key is None:
        if index >= len(carried):
            raise InputError(f"There are only {len(carried)} masks. Give one for each batch.")
        weights = carried[index]
    if carried is not None:
        table.weights = batch_weights(weights, table)
    return table


def _keys(columns: ColumnChoice | None, batch: Any) -> list[Key]:
    if columns is None:
        return []
    if isinstance(columns.entries, slice):
        return keys_of(batch)[columns.entries]
    return list(columns.entries.tolist())


def _weight_column(
    batch: Any, key: Key, columns: ColumnChoice | None
) -> tuple[HostArray, ColumnChoice]:
    """A dataframe's column of weights, and the columns that are then the features."""
    if not frames.is_frame(batch) or not isinstance(key, str):
        raise InputError(
            Option("weights", key),
            f" names an item of each batch, and this one is a {type(batch).__name__}. Give "
            "batches that are dicts or tuples, or give one weight for each row.",
        )
    table = table_of(batch, [key])
    weights = table.converted(slice(0, table.shape[0]))[:, 0]
    others = [name for name in frames.names_of(batch) or () if name != key]
    return weights, columns or ColumnChoice.of(others)


def rows_of_batch(batch: Any, expected: Expected) -> Any:
    """The rows themselves, if the batch is a dict or a tuple that holds them."""
    key = expected.provenance.batch_item or expected.provenance.vector_column
    if not has_items(batch, None if key else expected.feature_axes):
        return batch
    is_alone = len(batch) == 1 and not isinstance(batch, Mapping)
    if key and not is_alone:
        return rows_in(batch, [key])[0]
    if isinstance(batch, Mapping) and expected.names:
        return rows_in(batch, expected.names)[0]
    held = [batch[each] for each in keys_of(batch)]
    tables = [item for item in held if len(shape_of(item)) > 1]
    if len(tables) != 1:
        raise InputError(
            f"The batch has the items {keys_of(batch)}, and the model was not fitted to such "
            "batches. Pass only the item that holds the rows."
        )
    return tables[0]
