"""Files as a kind of input: paths, `Files`, one of their batches, or an open HDF5 or Zarr array."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpupca._backends import HOST, HostArray, element_of, read_ahead
from gpupca._io.formats import TableDefaults, is_open_array
from gpupca._io.reader import FileBatch
from gpupca._io.shards import Files, open_with_defaults
from gpupca._rows import budget
from gpupca._rows.budget import Room
from gpupca._rows.derived import join_batches, joined
from gpupca._rows.layout import Expected, Layout, Provenance
from gpupca._rows.selection import ColumnChoice, Selection, names_at
from gpupca._rows.source import Batch, Reading, Source

READ_SECONDS_PER_BYTE = 3e-10  # measured: from the page cache
SMALL_FILE_BYTES = 1 << 20  # chosen: no more than one batch would take
NAME_BATCH_BYTES = 32 << 20  # chosen: of the values that are read along with the rows' names


def is_paths(data: Any) -> bool:
    # A row from `itertuples` may begin with a label, which is no path.
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def matches(data: Any, layout: Layout) -> bool:
    return isinstance(data, Files | FileBatch) or is_paths(data) or is_open_array(data)


def open_rows(data: Any, layout: Layout) -> Source:
    """The readers themselves check that their files have not changed."""
    if layout.expected is not None:
        return _open_as_expected(data, layout.expected)
    names = layout.columns and layout.columns.names
    defaults = TableDefaults(layout.missing_codes, columns=names or (), room=Room(layout.memory))
    files = open_with_defaults(data, defaults)
    selection = None
    if layout.columns is not None and (files.feature_names or layout.columns.names):
        files, selection = _choose(files, layout.columns)
    provenance = Provenance(
        notes=files.notes,
        missing_codes=files.missing_codes,
        decimal=files.decimal,
        vector_column=names[0] if names and files.feature_names is None else "",
    )
    source = _source_of(files, lambda: files.origin if layout.use_origin else None)
    held_bytes = files.buffer_bytes
    source = source._replace(selection=selection, held_bytes=held_bytes, provenance=provenance)
    size = files.n_rows * source.row_bytes
    is_wide_table = files._has_tables and files.n_rows < files.n_features  # it would be read often
    is_better_whole = is_wide_table or size <= SMALL_FILE_BYTES
    if files.n_rows and is_better_whole and budget.has_room_to_load(layout.memory, size):
        whole = join_batches([*map(_as_batch, files.batches(files.n_rows, origin=source.origin))])
        return source.holding(whole, held_bytes=size + held_bytes)
    return source


def _choose(files: Files, columns: ColumnChoice) -> tuple[Files, Selection | None]:
    """Only the chosen columns are read. A name may also be that of a label, such as an id."""
    features = files.feature_names or ()
    if columns.names is not None and not {*columns.names}.isdisjoint(files.other_names):
        files = files.select(columns.names)
        return files, Selection(np.arange(files.n_features), files.n_features)
    selection = columns.among(files.feature_names, files.n_features)
    return files.select(names_at(features, selection.positions) or ()), selection


def table_defaults(expected: Expected) -> TableDefaults:
    """How a model's own tables were read, which holds for later ones too."""
    provenance = expected.provenance
    columns = (provenance.vector_column,) if provenance.vector_column else expected.names or ()
    return TableDefaults(provenance.missing_codes, provenance.decimal, columns=columns)


def _open_as_expected(data: Any, expected: Expected) -> Source:
    if isinstance(data, FileBatch):
        return Source.of(data.values, locate=data.locate, find_origin=lambda: data.origin)
    files = open_with_defaults(data, table_defaults(expected)._replace(room=Room(None)))
    if expected.provenance.vector_column in files.other_names:
        files = files.select([expected.provenance.vector_column])
    names = expected.among(files.feature_names).names
    if names is not None:
        files = files.select(names)
    origin = expected.origin_for(files.origin)
    return _source_of(files, lambda: origin)


def _source_of(files: Files, find_origin: Callable[[], HostArray | None]) -> Source:
    def read(reading: Reading) -> Iterator[Batch]:
        stored = files.batches(reading.length, origin=find_origin())
        batches = joined(map(_as_batch, stored), reading.length)
        # Workers would already leave this thread free to read.
        return read_ahead(batches) if reading.workers == 1 else batches

    return Source(
        n_rows=files.n_rows,
        n_features=files.n_features,
        element=element_of(files.dtype),
        read=read,
        names=files.feature_names,
        find_origin=find_origin,
        seconds_per_byte=READ_SECONDS_PER_BYTE + files._parsing_seconds_per_byte,
    )


def _as_batch(stored: FileBatch) -> Batch:
    return Batch(HOST, stored.values, locate=stored.locate)


def row_names(data: Any, expected: Expected) -> HostArray | None:
    """The first label column, if the data is files that have one."""
    if not matches(data, Layout()) or isinstance(data, FileBatch):
        return None
    files = open_with_defaults(data, table_defaults(expected))
    if expected.names is not None:
        files = files.select(expected.names)
    if not files.label_names or not files.n_rows:
        return None
    length = max(1, NAME_BATCH_BYTES // (files.dtype.itemsize * files.n_features))
    first = files.label_names[0]
    return np.concatenate([batch.labels[first] for batch in files.batches(length, labels=True)])
