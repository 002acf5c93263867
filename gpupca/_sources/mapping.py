"""Applying a row-by-row function to any kind of input, and answering in kind."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import Array, HostArray, read_ahead
from gpupca._errors import InputError
from gpupca._io import FileBatch, Files, TableDefaults
from gpupca._sources import dask, frames, labels, named
from gpupca._sources.batch import numbered, offset_by
from gpupca._sources.in_memory import is_plain, is_table, names_in, table_of
from gpupca._sources.inputs import as_files, is_stream
from gpupca._sources.matrix import Matrix, as_array, as_matrix
from gpupca._sources.streams import batches_of
from gpupca._sources.tables import ArrayTable

FILE_BATCH_BYTES = 32 << 20


class RowFunction(NamedTuple):
    apply: Callable[[Matrix, Callable[[int], str]], Array]
    """Takes the rows, and a way to name one in a message."""
    input_names: tuple[str, ...] | None
    output_names: Callable[[], tuple[str, ...]] | None
    """With none, a dataframe is answered with an array."""
    needs_names: bool
    """If not, columns that lack the input names are taken by position."""
    mean: HostArray | None = None
    """What the function subtracts from each row first, if anything."""
    apply_about: Callable[[HostArray, Matrix, Callable[[int], str]], Array] | None = None
    """`apply`, for rows from which an origin has been subtracted. It takes that first."""
    table_defaults: TableDefaults = TableDefaults()

    def names_among(self, present: Collection[str] | None) -> tuple[str, ...] | None:
        names = self.input_names
        return names if self.needs_names or {*(present or ())} >= {*(names or ())} else None

    def origin_for(self, own: HostArray | None) -> HostArray | None:
        """The mean, in the columns for which the data would need an origin of its own."""
        if own is None or self.mean is None or len(own) != len(self.mean):
            return None
        return np.where(own != 0, self.mean, 0.0)

    def on(self, matrix: Matrix, origin: HostArray | None, locate: Callable[[int], str]) -> Array:
        if origin is None or self.apply_about is None:
            return self.apply(matrix, locate)
        return self.apply_about(origin, matrix, locate)


def map_rows(function: RowFunction, data: Any) -> Any:
    if type(data) is not np.ndarray:
        if dask.is_dask(data):
            return _map_dask(function, data)
        if isinstance(data, FileBatch):
            return _map_batch(function, data)
        if frames.is_dask_frame(data):
            return _map_dask_frame(function, data)
        if (files := as_files(data, function.table_defaults)) is not None:
            return _map_files(function, files)
        if is_stream(data):
            results = _map_stream(function, batches_of(data))
            return list(results) if isinstance(data, list | tuple) else results
    return _map_matrix(function, data, numbered)


def _map_matrix(function: RowFunction, data: Any, locate: Callable[[int], str]) -> Any:
    if is_plain(data) and data.ndim != 1:
        return function.apply(as_matrix(data), locate)
    if (row := _as_one_row(function, data)) is not None:
        return _map_matrix(function, row, locate)[0, ...]
    if frames.is_dask_frame(data):
        data = frames.collected(data)
    source = table_of(data, function.names_among(names_in(data)))
    origin = None if isinstance(source, ArrayTable) else function.origin_for(source.origin())
    result = function.on(source.matrix(origin), origin, locate)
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


def _map_batch(function: RowFunction, batch: FileBatch) -> Array:
    return function.on(as_matrix(batch.values), batch.origin, batch.locate)


def _map_dask_frame(function: RowFunction, frame: Any) -> Any:
    if function.output_names is None:
        return _map_matrix(function, frame, numbered)
    task = functools.partial(dask.in_task, _map_matrix, function)
    return frame.map_partitions(task, _in_partition, meta=task(frame._meta, numbered))


def _in_partition(row: int) -> str:
    return f"row {row} of a partition"


def _map_stream(function: RowFunction, batches: Any) -> Iterator[Any]:
    start = 0
    for batch in batches:
        result = _map_matrix(function, batch, offset_by(numbered, start))
        start += frames.lazy_shape(result)[0] if frames.is_lazy(result) else result.shape[0]
        yield result


def _map_files(function: RowFunction, files: Files) -> Array:
    if (names := function.names_among(files.feature_names)) is not None:
        files = files.select(names)
    length = max(1, FILE_BATCH_BYTES // (files.dtype.itemsize * max(1, files.n_features)))
    empty = _map_matrix(function, np.empty((0, files.n_features), files.dtype), numbered)
    result, start = np.empty((files.n_rows, *empty.shape[1:]), empty.dtype), 0
    origin = function.origin_for(files.origin)
    for batch in read_ahead(files.batches(length, origin=origin)):
        result[start : start + len(batch.values)] = _map_batch(function, batch)
        start += len(batch.values)
    if start != files.n_rows:
        raise InputError(f"{files} changed while it was being read. Try again.")
    return result


def _map_chunk(
    function: RowFunction, locators: list[Any], chunk: Any, block_id: Any = None
) -> Array:
    return dask.in_task(_map_matrix, function, chunk, locators[block_id[0]])


def _map_dask(function: RowFunction, array: Any) -> Any:
    array = dask.whole_rows(array)
    meta = _map_matrix(function, dask.no_rows(array), numbered)
    task = functools.partial(_map_chunk, function, dask.locators(array))
    chunks = (array.chunks[0], *((size,) for size in meta.shape[1:]))
    dropped = [1] * (meta.ndim == 1)
    return array.map_blocks(task, chunks=chunks, drop_axis=dropped, meta=meta, dtype=meta.dtype)
