"""Batches of several items, as loaders give them: a tuple or dict of rows, labels and masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpupca._backends import HostArray, to_host
from gpupca._errors import InputError, Option
from gpupca._sources import dimensions, frames, weights
from gpupca._sources.matrix import as_array
from gpupca._sources.source import wrong_mask_shape
from gpupca._sources.tables import MemoryTable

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
