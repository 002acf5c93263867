"""A function that is applied row by row, and how it is applied to a table in memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import Array, HostArray
from gpupca._io import TableDefaults
from gpupca._sources import frames, labels, named
from gpupca._sources.batch import Locate, numbered
from gpupca._sources.in_memory import is_plain, is_table, names_in, table_of
from gpupca._sources.matrix import Matrix, as_array, as_matrix
from gpupca._sources.selection import names_at
from gpupca._sources.tables import ArrayTable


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
    if is_plain(data) and data.ndim != 1:
        return function.apply(as_matrix(data), locate)
    if (row := _as_one_row(function, data)) is not None:
        return map_table(function, row, locate)[0, ...]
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
