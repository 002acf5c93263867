"""HDF5 datasets, virtual ones included."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpupca._errors import InputError, require
from gpupca._io.chunked import ChunkedReader
from gpupca._io.common import choose_array, reading
from gpupca._io.options import FileOptions
from gpupca._io.packing import ATTRIBUTES
from gpupca._io.unwritten import ChunkLayout, between, chunk_grid, runs_of, unwritten_error
from gpupca._io.urls import Location

OPTIONS = ("array", "accept_unwritten")


class Hdf5Reader(ChunkedReader):
    def _load_codecs(self, stored: Any) -> None:
        load_filters(stored)

    def _backing_paths(self, stored: Any) -> list[Path]:
        paths = [path for source in _sources(stored) for path in _places(stored, source)]
        # A file that is open for writing changes whenever HDF5 empties its cache.
        if stored.file.mode == "r":
            return [Path(stored.file.filename), *paths]
        return [path for path in paths if path != Path(stored.file.filename)]

    def _attributes(self, stored: Any) -> Mapping[str, Any]:
        return {name: stored.attrs[name] for name in ATTRIBUTES if name in stored.attrs}

    def _check_written(self, stored: Any) -> None:
        for source in _sources(stored):
            if _is_lost(stored, source):
                raise unwritten_error(
                    self.source,
                    [_rows_of(source)],
                    f"come from {source.dset_name!r} in {source.file_name}, which is gone, and "
                    f"read as {stored.fillvalue}",
                )
        super()._check_written(stored)

    def _layout(self, stored: Any) -> ChunkLayout:
        n_rows = self.n_rows
        if stored.chunks:
            early = stored.id.get_create_plist().get_alloc_time() == _h5py().h5d.ALLOC_TIME_EARLY
            absent = _absent_chunks(stored)
            return ChunkLayout(
                fill=stored.fillvalue,
                chunk_rows=stored.chunks[0],
                absent=absent,
                allocates_on_write=not early,
            )
        if sources := _sources(stored):
            absent = between(map(_rows_of, sources), n_rows)
        elif stored.is_virtual or stored.id.get_storage_size():
            absent = []
        else:
            absent = [range(n_rows)]
        return ChunkLayout(
            fill=stored.fillvalue, chunk_rows=n_rows, absent=absent, allocates_on_write=False
        )


def _h5py() -> Any:
    return require("h5py", "hdf5", "Reading HDF5")


def load_filters(node: Any) -> None:
    """Have HDF5 ready to decompress an h5py dataset or group. Does nothing for anything else."""
    h5py = sys.modules.get("h5py")
    if h5py and isinstance(node, h5py.Group):
        node.visititems(lambda _, member: load_filters(member))
    if not h5py or not isinstance(node, h5py.Dataset):
        return
    _load_own_filters(node)
    for source in _sources(node):
        if source.file_name == ".":
            _load_own_filters(node.file.get(source.dset_name))
        elif path := next(filter(Path.is_file, _places(node, source)), None):
            with h5py.File(path, "r") as file:
                _load_own_filters(file.get(source.dset_name))


def _load_own_filters(stored: Any) -> None:
    if stored is None:  # a lost part of a virtual dataset, which is reported as unwritten
        return
    is_available = _h5py().h5z.filter_avail
    settings = stored.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if is_available(code):
            continue
        what = f"{stored.name!r} in {stored.file.filename}, compressed by HDF5 filter {code},"
        require("hdf5plugin", "hdf5", what)  # Importing it registers its filters.
        if not is_available(code):
            raise InputError(
                f"{what} needs a plugin that hdf5plugin lacks. Put that plugin's folder in "
                "HDF5_PLUGIN_PATH, or save the data again with gzip."
            )


def _absent_chunks(stored: Any) -> list[range]:
    """The rows that lack a chunk."""
    down, across = chunk_grid(stored.shape, stored.chunks)
    if stored.id.get_num_chunks() == down * across:
        return []
    counts = np.zeros(down, np.int64)

    def count(chunk: Any) -> None:
        counts[chunk.chunk_offset[0] // stored.chunks[0]] += 1

    stored.id.chunk_iter(count)
    return runs_of(counts < across, stored.chunks[0], stored.shape[0])


def _sources(stored: Any) -> list[Any]:
    """The parts of a virtual dataset."""
    try:
        return stored.virtual_sources() if stored.is_virtual else []
    except RuntimeError:  # h5py cannot list parts of unlimited size.
        return []


def _rows_of(source: Any) -> range:
    first, last = source.vspace.get_select_bounds()
    return range(first[0], last[0] + 1)


def _places(stored: Any, source: Any) -> list[Path]:
    """Where HDF5 looks for the file of a virtual dataset's part."""
    own = Path(stored.file.filename)
    if source.file_name == ".":
        return [own]
    name = Path(source.file_name)
    relative = name.name if name.is_absolute() else name
    return [
        name,
        own.parent / relative,
        Path(os.path.realpath(own)).parent / relative,
        Path(relative),
    ]


def _is_lost(stored: Any, source: Any) -> bool:
    corner, _ = source.vspace.get_select_bounds()
    if not np.array_equal(stored[corner], stored.fillvalue, equal_nan=True):
        return False
    if source.file_name == ".":
        return source.dset_name not in stored.file
    for path in filter(Path.is_file, _places(stored, source)):
        with _h5py().File(path, "r") as file:
            return source.dset_name not in file
    return True


@contextmanager
def _file(path: Location) -> Iterator[Any]:
    with (
        nullcontext(path) if isinstance(path, Path) else path.open("rb") as source,
        _h5py().File(source, "r") as file,
    ):
        yield file


@contextmanager
def _dataset(path: Location, name: str) -> Iterator[Any]:
    with _file(path) as file:
        yield file[name]


def open_file(path: Location, options: FileOptions) -> Hdf5Reader:
    h5py = _h5py()
    array = options.array
    shapes = {}

    def record(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            shapes[name] = node.shape

    with reading(path, "an HDF5 file"), _file(path) as file:
        if array:  # also finds links, which a walk skips
            record(array, file.get(array))
        if not shapes:
            file.visititems(record)
    opened = partial(_dataset, path, choose_array(path, shapes, array))
    return Hdf5Reader(str(path), opened, options.accept_unwritten)


def name_of(stored: Any) -> str:
    if not stored:
        raise InputError("The h5py dataset's file is closed. Keep it open, or give its path.")
    return f"the h5py array {stored.name or '/'!r}"


def open_object(stored: Any, options: FileOptions) -> Hdf5Reader:
    return Hdf5Reader(name_of(stored), partial(nullcontext, stored), options.accept_unwritten)
