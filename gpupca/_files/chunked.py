"""HDF5 and Zarr: arrays stored in chunks, each of which is decoded whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError, require
from gpupca._files.common import ArrayReader, choose_array, reading

_READ_AHEAD_BYTES = 32 << 20


class ChunkedReader(ArrayReader):
    """Reads the h5py Dataset or Zarr array that ``opened()`` provides for one pass."""

    def __init__(self, source: str, opened: Callable[[], AbstractContextManager[Any]]) -> None:
        self._opened = opened
        with reading(source, "readable"), opened() as stored:
            super().__init__(source, stored.shape or (), np.dtype(stored.dtype))
            self._chunks = stored.chunks
            # HDF5 can read part of a chunk that is not compressed.
            self._decoded_whole = getattr(stored, "compression", True) is not None

    def _stored_rows(self, max_rows: int) -> Iterator[NDArray[Any]]:
        if not self.n_rows:
            return
        step = self._rows_per_read(max_rows)
        with reading(self.source, "readable"), self._opened() as stored:
            for start in range(0, self.n_rows, step):
                stop = min(start + step, self.n_rows)
                with reading(f"rows {start} to {stop - 1} of {self.source}", "decodable here"):
                    rows = np.asarray(stored[start:stop], self.dtype)
                for first in range(0, len(rows), max_rows):
                    yield rows[first : first + max_rows]

    def _rows_per_read(self, max_rows: int) -> int:
        """Whole chunks where memory allows, so that none is decoded more than once."""
        chunk_rows: int = self._chunks[0] if self._chunks else 1
        if chunk_rows <= max_rows:
            return max_rows - max_rows % chunk_rows
        if not self._decoded_whole:
            return max_rows
        cells = max(_READ_AHEAD_BYTES // self.dtype.itemsize, math.prod(self._chunks))
        return max(max_rows, min(chunk_rows, cells // max(self.n_features, 1)))


@contextmanager
def _dataset(path: Path, name: str) -> Iterator[Any]:
    with require("h5py", "hdf5", f"Reading {path}").File(path, "r") as file:
        yield file[name]


def open_hdf5(path: Path, array: str | None = None) -> ChunkedReader:
    h5py = require("h5py", "hdf5", f"Reading {path}")
    shapes = {}

    def record(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            shapes[name] = node.shape

    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        if array:  # also finds links, which a walk skips
            record(array, file.get(array))
        if not shapes:
            file.visititems(record)
    return ChunkedReader(str(path), partial(_dataset, path, choose_array(path, shapes, array)))


def open_zarr(path: Path, array: str | None = None) -> ChunkedReader:
    zarr = require("zarr", "zarr", f"Reading {path}")
    if not is_zarr(path):
        raise InputError(
            f"{path} is not a Zarr store: it has no zarr.json, .zarray or .zgroup. Give the "
            "folder that has one, or copy the store again with its hidden files."
        )
    with reading(path, "a Zarr store"):
        stored = zarr.open(path, mode="r")
        if isinstance(stored, zarr.Group):
            members = stored.members(max_depth=None)
            arrays = {name: node for name, node in members if isinstance(node, zarr.Array)}
            shapes = {name: arrays[name].shape for name in sorted(arrays)}
            stored = arrays[choose_array(path, shapes, array and array.strip("/"))]
        elif array is not None:
            raise InputError(f"{path} is one array, with no name. Leave out array= (--array).")
        reader = ChunkedReader(str(path), partial(nullcontext, stored))
        absent = stored.nchunks - stored.nchunks_initialized
    # Zarr omits chunks that hold only the fill value, so a lost chunk cannot be told from those.
    if absent > 0:
        reader.notes = (
            f"{absent} of the {stored.nchunks} chunks of {path} are not stored, and read as "
            f"{stored.fill_value}. If the data has no such blocks, the store is incomplete.",
        )
    return reader


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))
