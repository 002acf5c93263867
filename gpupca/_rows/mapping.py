"""Applying a row-by-row function to any kind of input, and answering in kind."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpupca._backend import Array, read_ahead
from gpupca._errors import InputError
from gpupca._files import Batch, Files
from gpupca._rows import dask, frames
from gpupca._rows.block import numbered, offset_by
from gpupca._rows.inputs import as_files, is_stream
from gpupca._rows.matrix import Matrix, as_array, as_matrix

FILE_BATCH_BYTES = 32 << 20


class RowFunction(NamedTuple):
    apply: Callable[[Matrix, Callable[[int], str]], Array]
    """Takes the rows, and a way to name one in a message."""
    input_names: tuple[str, ...] | None
    output_names: Callable[[], tuple[str, ...]] | None
    """With none, a dataframe is answered with an array."""
    needs_names: bool
    """If not, columns that lack the input names are taken by position."""

    def names_among(self, present: Collection[str] | None) -> tuple[str, ...] | None:
        names = self.input_names
        return names if self.needs_names or {*(present or ())} >= {*(names or ())} else None


def map_rows(function: RowFunction, data: Any) -> Any:
    if type(data) is not np.ndarray:
        if dask.is_dask(data):
            return _map_dask(function, data)
        if isinstance(data, Batch):
            return _map_matrix(function, data.values, data.locate)
        if (files := as_files(data)) is not None:
            return _map_files(function, files)
        if is_stream(data):
            results = _map_stream(function, data() if callable(data) else data)
            return list(results) if isinstance(data, list | tuple) else results
    return _map_matrix(function, data, numbered)


def _map_matrix(function: RowFunction, data: Any, locate: Callable[[int], str]) -> Any:
    if frames.is_frame(data):
        result = function.apply(
            as_matrix(data, function.names_among(frames.names_of(data))), locate
        )
        names = function.output_names
        return result if names is None else frames.like(data, result, names())
    values = as_array(frames.in_order(data, function.input_names))
    if values.ndim == 1:
        return function.apply(as_matrix(values[None, :]), locate)[0, ...]
    return function.apply(as_matrix(values), locate)


def _map_stream(function: RowFunction, batches: Any) -> Iterator[Any]:
    start = 0
    for batch in batches:
        result = _map_matrix(function, batch, offset_by(numbered, start))
        start += result.shape[0]
        yield result


def _map_files(function: RowFunction, files: Files) -> Array:
    if (names := function.names_among(files.feature_names)) is not None:
        files = files.select(names)
    length = max(1, FILE_BATCH_BYTES // (files.dtype.itemsize * max(1, files.n_features)))
    empty = _map_matrix(function, np.empty((0, files.n_features), files.dtype), numbered)
    result, start = np.empty((files.n_rows, *empty.shape[1:]), empty.dtype), 0
    for batch in read_ahead(files.batches(length)):
        result[start : start + len(batch.values)] = _map_matrix(
            function, batch.values, batch.locate
        )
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
