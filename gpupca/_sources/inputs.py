"""Telling the kinds of input apart."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from gpupca._backends import is_array
from gpupca._io import Files, TableDefaults, open_stored, open_with_defaults
from gpupca._sources import budget, frames
from gpupca._sources.base import Rows
from gpupca._sources.dask import DaskRows, is_dask
from gpupca._sources.files import FileRows
from gpupca._sources.in_memory import is_plain, is_table, table_of
from gpupca._sources.matrix import as_matrix
from gpupca._sources.resident import SCAN_SHARE, ConvertedRows, ResidentRows
from gpupca._sources.streams import StreamRows
from gpupca._sources.tables import ArrayTable, MemoryTable

NO_DEFAULTS = TableDefaults()


def as_files(data: Any, defaults: TableDefaults = NO_DEFAULTS) -> Files | None:
    items = data if isinstance(data, list | tuple) and data else [data]
    # A row from `itertuples` may begin with a label, which is no path.
    if isinstance(data, Files) or all(isinstance(item, str | os.PathLike) for item in items):
        return open_with_defaults(data, defaults)
    return open_stored(data)


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):  # of blocks, or else of rows
        return bool(data) and is_table(data[0])
    if is_array(data) or is_table(data) or hasattr(data, "__array__") or isinstance(data, Mapping):
        return False
    return callable(data) or isinstance(data, Iterable)


def open_rows(data: Any, memory: int | None = None, *, use_origin: bool = False) -> Rows:
    """With `use_origin`, the caller must add `Rows.origin` to any mean that it takes."""
    if is_plain(data):  # the usual case, which small fits should not wait for
        return ResidentRows(as_matrix(data))
    if is_dask(data):
        return DaskRows(data)
    if (files := as_files(data)) is not None:
        return FileRows(files, use_origin)
    if is_stream(data):
        return StreamRows(data, memory, use_origin)
    if frames.is_lazy(data) and memory is not None:
        return _open_lazy_frame(data, memory, use_origin)
    return _open_source(table_of(data), memory, use_origin)


def _open_source(source: MemoryTable, memory: int | None, use_origin: bool) -> Rows:
    if isinstance(source, ArrayTable):
        return ResidentRows(source.matrix())
    n, p = source.shape
    origin = source.origin() if use_origin else None
    copy_bytes: float = 8 * n * p  # at most, and finding out takes time
    if origin is None and (memory is not None or copy_bytes > budget.SMALL_BYTES):
        copy_bytes = source.copy_bytes()
    rows: Rows
    if budget.has_room(memory, copy_bytes):
        rows = ResidentRows(source.matrix(origin))
        rows.origin = origin
        rows.held_bytes = copy_bytes
    elif source.is_sliceable:
        rows = ConvertedRows(source, origin, memory)
    else:
        raise budget.no_room_for_csr(memory, copy_bytes)
    rows.index = source.index
    return rows


def _open_lazy_frame(frame: Any, memory: int, use_origin: bool) -> Rows:
    n, p = frames.lazy_shape(frame)
    frame_bytes = 8 * n * p
    if budget.has_room(memory, 2 * frame_bytes):  # the computed frame, and its matrix
        rows = _open_source(table_of(frame), memory, use_origin)
        rows.held_bytes += frame_bytes
        return rows
    length = max(1, int(SCAN_SHARE * memory / (8 * p)))
    return StreamRows(functools.partial(frames.lazy_parts, frame, length), memory, use_origin)
