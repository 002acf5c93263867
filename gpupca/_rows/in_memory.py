"""Data in memory: the kind of input that takes whatever no other does.

A `MemoryTable` converts each type of it to a matrix.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca._backends import Array, is_array, is_sharded, is_sparse, result_backend_of, sparse
from gpupca._errors import require
from gpupca._rows import axes, budget, dimensions, frames, labels, named, vectors
from gpupca._rows.layout import Expected, Layout
from gpupca._rows.mapping import Output, RowFunction, in_kind, map_source
from gpupca._rows.matrix import as_array, as_matrix, is_plain, take_columns
from gpupca._rows.selection import ColumnChoice, names_at
from gpupca._rows.source import Locate, Source, numbered
from gpupca._rows.sparse import SparseTable
from gpupca._rows.tables import ArrayTable, MemoryTable, SlicedTable


def matches(data: Any, layout: Layout) -> bool:
    return True


def open_rows(data: Any, layout: Layout) -> Source:
    """Convert the data whole if there is room, and otherwise batch by batch on each pass."""
    if layout.expected is not None:
        return _open_as_expected(data, layout.expected)
    if layout.feature_axes and axes.needs_flattening(data, layout.feature_axes):
        table = axes.flattened(data, layout.feature_axes)
    else:
        table = chosen_table(data, layout.columns)
    source = _opened(table, layout)
    is_as_given = source.density is None and source.origin is None
    frames.refuse_summaries(data, table, source.values if is_as_given else None)
    return source


def _opened(table: MemoryTable, layout: Layout) -> Source:
    if isinstance(table, ArrayTable):
        return table.whole()
    origin = table.origin() if layout.use_origin else None
    copy_bytes: float = 8 * math.prod(table.shape)  # at most, and finding out takes time
    if origin is None and (layout.memory is not None or copy_bytes > budget.SMALL_BYTES):
        copy_bytes = table.copy_bytes()
    if budget.has_room(layout.memory, copy_bytes, table.backend):
        return table.whole(origin, held_bytes=copy_bytes)
    if not table.is_sliceable:
        raise budget.no_room_for_csr(layout.memory, copy_bytes)
    return table.in_batches(origin)


def map_table(function: RowFunction, data: Any, locate: Locate = numbered) -> Any:
    """Apply a function to one part of a larger input. `locate` names its rows."""
    return map_source(function, open_rows(data, function.layout)._replace(locate=locate))


def _open_as_expected(data: Any, expected: Expected) -> Source:
    rows = data if is_plain(data) else expected.aligned(data)
    feature_axes = expected.feature_axes_of(rows)
    if feature_axes and axes.needs_flattening(rows, feature_axes):
        table = axes.flattened(rows, feature_axes)
        is_view = isinstance(table, ArrayTable) or 0 in table.shape
        source = table.whole() if is_view else table.in_batches()
    else:
        source = _open_flat(rows, expected)
    if rows is data:
        return source

    def as_data_array(results: Array, output: Output) -> Any:
        """A bare array would seem to lie as the data does, and not as the model's features do."""
        results = in_kind(source, results, output)
        is_alike = output.is_rows and results.shape == rows.shape
        return rows.copy(deep=False, data=results) if is_alike else results

    return source._replace(wrap=as_data_array)


def _open_flat(data: Any, expected: Expected) -> Source:
    if is_plain(data):
        if data.ndim == 1:
            return Source.of(data[None, :], wrap=_as_one_result)
        return Source.of(as_matrix(data))
    if expected.are_scores:
        expected = expected.among(labels_of(data))
    row = _as_one_row(data, expected.names)
    if row is not None:
        return _open_flat(row, expected)._replace(names=expected.names, wrap=_as_one_result)
    if frames.is_dask_frame(data):
        data = frames.collected(data)
    wanted = expected.names
    is_frame = frames.is_frame(data)
    if wanted is None and is_frame:  # by position, every column counts
        wanted = tuple(frames.names_of(data))
        vector_column = expected.provenance.vector_column
        if vector_column and vector_column in wanted:
            wanted = (vector_column,)
    table = table_of(data, wanted)
    origin = None if isinstance(table, ArrayTable) else expected.origin_for(table.origin())
    wrap = functools.partial(_as_frame, data) if is_frame else None
    return table.whole(origin, wrap=wrap)._replace(names=expected.names or table.names)


def _as_one_result(results: Array, output: Output) -> Array:
    return output.shaped(results)[0, ...]


def _as_frame(data: Any, results: Array, output: Output) -> Any:
    if output.names is None:
        return output.shaped(results)
    return frames.like(data, results, output.names())


def _as_one_row(data: Any, names: Sequence[str] | None) -> Any:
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
    if labels.index_of(data) is not None:
        data = labels.in_order(data, names, "The row")
        return [data.to_numpy()]
    if getattr(data, "ndim", None) == 1 and hasattr(data, "mask") and isinstance(data, np.ndarray):
        return data[None, :]
    values = as_array(data)
    return values[None, :] if values.ndim == 1 else None


def is_table(data: Any) -> bool:
    """Whether this holds many rows, and is not one."""
    if named.is_structured(data):
        return bool(data.ndim)
    if vectors.is_column(data):
        return True
    return frames.is_frame(data) or named.is_anndata(data) or getattr(data, "ndim", None) == 2


def names_in(data: Any) -> Sequence[str] | None:
    if frames.is_frame(data):
        return frames.names_of(data)
    if named.is_anndata(data):
        return [str(name) for name in data.var_names]
    if isinstance(data, list | tuple) and data:  # of rows, which may have names
        index = labels.index_of(data[0])
        return names_in(data[0]) if index is None else [str(label) for label in index]
    return data.dtype.names if named.is_structured(data) else named.coordinates_of(data)


def table_of(data: Any, names: Sequence[str] | None = None) -> MemoryTable:
    """Data with named columns gives those in `names`, if any, in that order."""
    if is_plain(data):
        return ArrayTable(data)
    if frames.is_frame(data):
        return frames.table_of(data, names)
    if vectors.is_column(data):
        return vectors.table_of(data)
    if named.is_structured(data):
        return named.StructuredTable(data, names)
    if dimensions.is_data_array(data):
        return named.DataArrayTable(data, names)
    if named.is_anndata(data):
        return _from_anndata(data, names)
    if isinstance(data, list | tuple) and data:
        return _from_rows(data, names)
    if is_sparse(data) and result_backend_of(data).is_host:
        is_ready = data.ndim == 2 and sparse.is_canonical(data)
        return ArrayTable(data, is_canonical=True) if is_ready else SparseTable(data)
    if is_sharded(data) and data.ndim:
        return SlicedTable(data, result_backend_of(data))
    is_host_array = isinstance(data, np.ndarray) or not is_array(data)
    if is_host_array and getattr(data, "ndim", None) == 2 and _needs_copy(data):
        return SlicedTable(data)
    return ArrayTable(data)


def chosen_table(data: Any, columns: ColumnChoice | None) -> MemoryTable:
    """Named columns are chosen here, since the others need not be numbers. Unnamed ones stay."""
    present = None if columns is None else names_in(data)
    if columns is None or present is None:
        return table_of(data)
    selection = columns.among(present, len(present))
    if frames.is_frame(data):
        table = frames.chosen_table(data, present, selection)
        if table.names is None and len(selection.positions) == 1:
            table.vector_column = present[selection.positions[0]]
        return table
    table = table_of(data, names_at(present, selection.positions))
    if table.names is not None:
        table.selection = selection
    return table


def _needs_copy(array: Any) -> bool:
    return hasattr(array, "mask") or getattr(array, "dtype", None) == frames.OBJECT


def _from_anndata(batch: Any, names: Sequence[str] | None) -> MemoryTable:
    """One batch of a stream. A whole AnnData need not be in memory, and is a kind of its own."""
    present = tuple(names_in(batch) or ())
    names = present if names is None else tuple(names)
    matrix = batch.X.to_memory() if hasattr(batch.X, "to_memory") else batch.X
    if names != present:
        positions = np.array(labels.positions(present, names, "The AnnData"))
        matrix = take_columns(table_of(matrix).whole().values, positions)
    table = table_of(matrix)
    table.names = names
    table.index = batch.obs_names
    return table


def _from_rows(rows: Sequence[Any], names: Sequence[str] | None) -> MemoryTable:
    if named.is_structured(rows[0]):
        return named.StructuredTable(np.array(rows), names)
    if labels.index_of(rows[0]) is not None:
        series = [row.to_series() if hasattr(row, "dims") else row for row in rows]
        frame = require("pandas", "frames", "A list of labelled rows").DataFrame(series)
        if type(frame.columns).__name__ != "RangeIndex":
            return frames.FrameTable(frame, names)
    if names is not None and {*names} <= {*getattr(rows[0], "_fields", ())}:  # named tuples
        return SlicedTable([[getattr(row, name) for name in names] for row in rows])
    return SlicedTable(rows)


def labels_of(data: Any) -> Sequence[str] | None:
    """The names of the columns of a table in memory, or of the entries of one row."""
    if not is_table(data) and (index := labels.index_of(data)) is not None:
        return [str(label) for label in index]
    first = data[0] if isinstance(data, list | tuple) and data else None
    return getattr(data, "_fields", None) or getattr(first, "_fields", None) or names_in(data)
