"""Telling the kinds of input apart."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpupca._backend import is_array
from gpupca._files import Files, open_files, open_stored
from gpupca._rows.base import Rows
from gpupca._rows.dask import DaskRows, is_dask
from gpupca._rows.frames import is_frame
from gpupca._rows.matrix import as_matrix
from gpupca._rows.resident import ResidentRows
from gpupca._rows.streams import FileRows, StreamRows


def as_files(data: Any) -> Files | None:
    if isinstance(data, Files):
        return data
    first = data[0] if isinstance(data, list | tuple) and data else data
    return open_files(data) if isinstance(first, str | os.PathLike) else open_stored(data)


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):  # of blocks, or else of rows
        return bool(data) and (is_frame(data[0]) or getattr(data[0], "ndim", None) == 2)
    if is_array(data) or is_frame(data) or hasattr(data, "__array__") or isinstance(data, Mapping):
        return False
    return callable(data) or isinstance(data, Iterable)


def open_rows(data: Any) -> Rows:
    if type(data) is np.ndarray:  # the usual case, which small fits should not wait for
        return ResidentRows(as_matrix(data))
    if is_dask(data):
        return DaskRows(data)
    if (files := as_files(data)) is not None:
        return FileRows(files)
    return StreamRows(data) if is_stream(data) else ResidentRows(as_matrix(data))
