"""Arrays on disk that have more than two axes, which the readers of matrices do not take."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from gpupca._errors import InputError
from gpupca._io.formats import is_open_array
from gpupca._io.hdf5 import load_filters
from gpupca._io.npy import NpyReader
from gpupca._io.packing import ATTRIBUTES
from gpupca._io.paths import find_files
from gpupca._io.source import is_paths
from gpupca._io.unwritten import NEVER_WRITTEN, chunk_grid, listed_rows
from gpupca._rows import in_memory, streams
from gpupca._rows.axes import needs_flattening
from gpupca._rows.layout import Layout
from gpupca._rows.mapping import RowFunction
from gpupca._rows.matrix import take_joined
from gpupca._rows.source import Source


def matches(data: Any, layout: Layout) -> bool:
    """For an open HDF5 or Zarr array, or local .npy files, whose axes must be flattened."""
    feature_axes = layout.feature_axes
    if feature_axes is None:
        return False
    if is_open_array(data):
        return hasattr(data, "attrs") and needs_flattening(data, feature_axes)
    if not is_paths(data):
        return False
    paths, _ = find_files(data)
    local = [path for path in paths if isinstance(path, Path) and path.suffix.lower() == ".npy"]
    if len(local) < len(paths):
        return False
    return any(needs_flattening(_mapped(path), feature_axes) for path in local)


def open_rows(data: Any, layout: Layout) -> Source:
    arrays = _arrays_in(data, layout.feature_axes)
    if len(arrays) == 1 and layout.batch_weights is None:
        return in_memory.open_rows(arrays[0], layout)
    return streams.open_rows(arrays, layout)


def map_parts(function: RowFunction, data: Any) -> Any:
    """One array of the results, or a list of them if the files' leading axes differ."""
    arrays = _arrays_in(data, function.expected.feature_axes)
    results = [in_memory.map_table(function, array) for array in arrays]
    are_alike = len({result.shape[1:] for result in results}) == 1
    return take_joined(results) if are_alike else results


def _arrays_in(data: Any, feature_axes: int | None) -> list[Any]:
    if not is_open_array(data):
        return [_written(Path(str(path)), feature_axes) for path in find_files(data)[0]]
    if coded := [name for name in ATTRIBUTES if name in data.attrs]:
        raise InputError(
            f"The array's values are coded by the attributes {coded}. Open it with xarray, "
            "which decodes them, and pass the DataArray."
        )
    load_filters(data)
    if _may_be_unfinished(data):
        raise InputError(
            "Part of the array seems never to have been written, and reads as its fill value. "
            "Complete it, or take it as it reads: pass array[...], or "
            "dask.array.from_array(array) if it is large."
        )
    return [data]


def _may_be_unfinished(stored: Any) -> bool:
    """Whether a chunk is absent, or the last entry holds nothing but the fill value."""
    if not stored.size:
        return False
    if hasattr(stored, "nchunks_initialized"):  # Zarr
        fill = 0 if stored.fill_value is None else stored.fill_value
        lacks_chunks = stored.nchunks_initialized < stored.nchunks
    else:
        fill = stored.fillvalue
        lacks_chunks = False
        if stored.chunks:
            n_chunks = math.prod(chunk_grid(stored.shape, stored.chunks))
            lacks_chunks = stored.id.get_num_chunks() < n_chunks
    # Such cells are missing values, which are never taken as data.
    if stored.dtype.kind == "f" and np.isnan(fill):
        return False
    return bool(lacks_chunks or np.all(stored[-1] == fill))


def _mapped(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or save it again.") from error


def _written(path: Path, feature_axes: int | None) -> Any:
    """The file mapped into memory, unless part of it was never written."""
    array = _mapped(path)
    if needs_flattening(array, feature_axes) and array.ndim and array.dtype.kind in "biuf":
        shape = (len(array), math.prod(array.shape[1:]))
        reader = NpyReader(path, shape, array.dtype, array.offset, np.isfortran(array))
        if runs := reader.unwritten_rows():
            raise InputError(
                f"Entries {listed_rows(runs)} of {path} {NEVER_WRITTEN} 0. Complete the array, or "
                "take it as it reads: pass numpy.load(path, mmap_mode='r')."
            )
    return np.asarray(array)
