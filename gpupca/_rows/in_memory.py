"""Which `MemoryTable` converts each kind of data in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca._backends import is_array, is_sharded, is_sparse, result_backend_of, sparse
from gpupca._errors import require
from gpupca._rows import dimensions, frames, labels, named, vectors
from gpupca._rows.matrix import as_matrix
from gpupca._rows.preparation import take_columns
from gpupca._rows.selection import ColumnChoice, names_at
from gpupca._rows.sparse import SparseTable
from gpupca._rows.tables import ArrayTable, MemoryTable, SlicedTable


def is_plain(data: object) -> bool:
    """Whether this is a NumPy array with no mask, fields or Python objects."""
    return type(data) is np.ndarray and data.dtype.kind != "O" and data.dtype.names is None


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
        return ArrayTable(as_matrix(data))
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
    if (
        is_sparse(data)
        and result_backend_of(data).is_host
        and not (data.ndim == 2 and sparse.is_canonical(data))
    ):
        return SparseTable(data)
    if is_sharded(data) and data.ndim:
        return SlicedTable(data, result_backend_of(data))
    is_host_array = isinstance(data, np.ndarray) or not is_array(data)
    if is_host_array and getattr(data, "ndim", None) == 2 and _needs_copy(data):
        return SlicedTable(data)
    return ArrayTable(as_matrix(data))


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
        matrix = take_columns(table_of(matrix).matrix().values, positions)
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
