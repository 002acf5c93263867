"""Rows from files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca._backends import HOST, Array, HostArray, element_of, read_ahead
from gpupca._errors import InputError
from gpupca._io import FileBatch, Files, TableDefaults, open_with_defaults
from gpupca._io.formats import is_open_array
from gpupca._rows.batch import Locate, numbered
from gpupca._rows.mapping import RowFunction, map_table
from gpupca._rows.matrix import as_matrix
from gpupca._rows.selection import ColumnChoice, Selection, names_at
from gpupca._rows.source import Opening, Provenance, Rows, Source
from gpupca._rows.waiting import Waiting

READ_SECONDS_PER_BYTE = 5e-10  # measured: from the page cache
TRANSFORM_BATCH_BYTES = 32 << 20  # chosen


def is_paths(data: Any) -> bool:
    # A row from `itertuples` may begin with a label, which is no path.
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def is_files(data: Any) -> bool:
    """Whether this is paths, opened files, one of their batches, or an open HDF5 or Zarr array."""
    return isinstance(data, Files | FileBatch) or is_paths(data) or is_open_array(data)


def open_as_files(data: Any, defaults: TableDefaults) -> Files:
    return open_with_defaults(data, defaults)


def _choose(files: Files, columns: ColumnChoice) -> tuple[Files, Selection | None]:
    """Only the chosen columns are read. A name may also be that of a label, such as an id."""
    features = files.feature_names or ()
    if columns.names is not None and not {*columns.names}.isdisjoint(files.other_names):
        files = files.select(columns.names)
        return files, Selection(np.arange(files.n_features), files.n_features)
    selection = columns.among(files.feature_names, files.n_features)
    return files.select(names_at(features, selection.positions) or ()), selection


def open_file_source(data: Any, opening: Opening) -> Source:
    names = opening.columns and opening.columns.names
    files = open_as_files(data, TableDefaults(opening.missing_codes, columns=names or ()))
    selection = None
    if opening.columns is not None and (files.feature_names or opening.columns.names):
        files, selection = _choose(files, opening.columns)
    vector_column = names[0] if names and files.feature_names is None else ""
    return FileSource(
        n_rows=files.n_rows,
        n_features=files.n_features,
        element=element_of(files.dtype),
        backend=HOST,
        result_backend=HOST,
        names=files.feature_names,
        selection=selection,
        held_bytes=files.buffer_bytes,
        provenance=Provenance(files.notes, files.missing_codes, files.decimal, vector_column),
        files=files,
        uses_origin=opening.use_origin,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class FileSource(Source):
    """Files, whose readers themselves check that they have not changed."""

    files: Files
    uses_origin: bool

    @property
    def seconds_per_byte(self) -> float:
        return READ_SECONDS_PER_BYTE

    @property
    def origin(self) -> HostArray | None:
        return self.files.origin if self.uses_origin else None

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        batches = _joined(self.files.batches(batch_rows, origin=self.origin), batch_rows)
        if workers == 1:  # workers would already leave this thread free to read
            batches = read_ahead(batches)
        for batch in batches:
            yield batch.values, batch.locate


def _joined(batches: Iterator[FileBatch], most_rows: int) -> Iterator[Rows]:
    """The batches, with those of small files joined, since each costs a total of its own."""
    waiting = Waiting()
    for batch in batches:
        is_long = waiting.n_rows + len(batch.values) > most_rows
        if waiting.arrays and (is_long or not waiting.takes(batch.values)):
            yield waiting.take()
            waiting = Waiting()
        waiting.add(Rows(batch.values, batch.locate, None))
        if waiting.n_rows == most_rows or waiting.is_worth_a_merge:
            yield waiting.take()
            waiting = Waiting()
    if waiting.arrays:
        yield waiting.take()


def map_files(function: RowFunction, data: Any) -> Array:
    """One NumPy array of the results for all the files' rows."""
    if isinstance(data, FileBatch):
        return _map_batch(function, data)
    files = open_as_files(data, function.table_defaults)
    if function.vector_column in files.other_names:
        files = files.select([function.vector_column])
    function = function.for_columns(files.feature_names)
    names = function.names_among(files.feature_names)
    if names is not None:
        files = files.select(names)
    row_bytes = files.dtype.itemsize * max(1, files.n_features)
    batch_rows = max(1, TRANSFORM_BATCH_BYTES // row_bytes)
    empty = map_table(function, np.empty((0, files.n_features), files.dtype), numbered)
    result = np.empty((files.n_rows, *empty.shape[1:]), empty.dtype)
    start = 0
    for batch in read_ahead(files.batches(batch_rows, origin=function.origin_for(files.origin))):
        stop = start + len(batch.values)
        result[start:stop] = _map_batch(function, batch)
        start = stop
    if start != files.n_rows:
        raise InputError(f"{files} changed while it was being read. Try again.")
    return result


def _map_batch(function: RowFunction, batch: FileBatch) -> Array:
    return function.on(as_matrix(batch.values), batch.origin, batch.locate)
