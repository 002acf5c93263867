"""Where in each batch of a stream the rows and their weights are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import InputError, Option
from gpupca._sources import axes, dimensions, frames, items
from gpupca._sources.in_memory import chosen_table, table_of
from gpupca._sources.selection import ColumnChoice, Selection
from gpupca._sources.source import Opening
from gpupca._sources.tables import MemoryTable


def read_batch(
    batch: Any, index: int, opening: Opening, names: Sequence[str] | None, is_first: bool
) -> MemoryTable:
    """A table with the batch's own weights, if any. Later batches take the first one's names."""
    carried = opening.batch_weights
    weights_key = carried if isinstance(carried, str | int) else None
    columns = opening.columns
    weights = None
    key = ""
    is_pair = weights_key is not None and isinstance(batch, list | tuple)
    if is_pair or items.has_items(batch, None if columns else opening.feature_axes):
        if weights_key is not None:
            weights_key = items.find_key(batch, weights_key, "weights")
            weights = batch[weights_key]
        batch, key = items.rows_in(batch, _keys(columns, batch), weights_key)
        columns = None
    elif weights_key is not None:
        weights, columns = _weight_column(batch, weights_key, columns)

    batch = dimensions.aligned(batch, opening.dimensions, names, opening.feature_axes)
    if axes.needs_flattening(batch, opening.feature_axes):
        table = axes.flattened(batch, opening.feature_axes or 1)
    else:
        table = chosen_table(batch, columns) if is_first else table_of(batch, names)
    if columns is None and opening.columns is not None:  # they chose items, and not features
        table.selection = Selection(np.arange(table.shape[1]), table.shape[1])
    if key:
        table.batch_item = key
    if isinstance(carried, Sequence) and weights_key is None:
        if index >= len(carried):
            raise InputError(f"There are only {len(carried)} masks. Give one for each batch.")
        weights = carried[index]
    if carried is not None:
        table.weights = items.batch_weights(weights, table)
    return table


def _keys(columns: ColumnChoice | None, batch: Any) -> list[items.Key]:
    if columns is None:
        return []
    if isinstance(columns.entries, slice):
        return items.keys_of(batch)[columns.entries]
    return list(columns.entries.tolist())


def _weight_column(
    batch: Any, key: items.Key, columns: ColumnChoice | None
) -> tuple[HostArray, ColumnChoice]:
    """A dataframe's column of weights, and the columns that are then the features."""
    if not frames.is_frame(batch) or not isinstance(key, str):
        raise InputError(
            Option("weights", key),
            f" names an item of each batch, and this one is a {type(batch).__name__}. Give "
            "batches that are dicts or tuples, or give one weight for each row.",
        )
    weights = table_of(batch, [key]).matrix().values[:, 0]
    others = [name for name in frames.names_of(batch) or () if name != key]
    return weights, columns or ColumnChoice.of(others)
