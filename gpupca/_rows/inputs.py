"""The kinds of input: the one place where they are told apart, for fit and for transform."""

from __future__ import annotations

import functools
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Sized
from typing import Any, NamedTuple

from gpupca._errors import InputError, Option
from gpupca._rows import dimensions, frames, labels, streams
from gpupca._rows.in_memory import is_plain
from gpupca._rows.mapping import RowFunction, map_table, rows_of_batch
from gpupca._rows.matrix import take_joined
from gpupca._rows.resident import open_in_memory
from gpupca._rows.source import Opening, Source

DATASET_BATCH = 64  # chosen: items, which may be large images


class Kind(NamedTuple):
    """A kind of input."""

    matches: Callable[[Any], bool]
    open: Callable[[Any, Opening], Source]
    """Gives its rows to a fit."""
    map: Callable[[RowFunction, Any], Any]
    """Applies a function to each of its rows, and answers in kind."""


IN_MEMORY = Kind(is_plain, open_in_memory, map_table)
STREAM = Kind(streams.is_stream, streams.open_stream, streams.map_stream)


@functools.cache
def kinds() -> tuple[Kind, ...]:
    """The first that matches is taken. A program that has only plain arrays never imports them."""
    from gpupca._rows import annotated, dask, downloads, files, lazy_frames, scipy_npz

    return (
        IN_MEMORY,
        Kind(dask.is_dask, dask.open_dask, dask.map_dask),
        Kind(frames.is_lazy, lazy_frames.open_lazy_frame, lazy_frames.map_lazy_frame),
        Kind(downloads.needs_local_path, downloads.open_url, downloads.map_url),
        Kind(annotated.is_annotated, annotated.open_annotated, annotated.map_annotated),
        Kind(scipy_npz.is_npz, scipy_npz.open_npz, scipy_npz.map_npz),
        Kind(files.is_files, files.open_file_source, files.map_files),
        STREAM,
    )


def _stored_arrays(data: Any, feature_axes: int | None) -> list[Any] | None:
    if feature_axes is None:
        return None
    from gpupca._rows import stored_axes

    return stored_axes.arrays_in(data, feature_axes)


def _is_dataset(data: Any) -> bool:
    """Whether this is a torch Dataset that is indexed, so that each item is one observation."""
    is_indexed = isinstance(data, Sized) and not isinstance(data, Iterable)
    return is_indexed and labels.is_instance(data, "torch.utils.data", "Dataset")


def _loader(dataset: Any) -> Any:
    torch = sys.modules["torch"]
    # With no generator of its own, each pass would draw from the user's.
    return torch.utils.data.DataLoader(dataset, DATASET_BATCH, generator=torch.Generator())


def kind_of(data: Any) -> Kind:
    for kind in kinds():
        if kind.matches(data):
            return kind
    return IN_MEMORY


def open_source(data: Any, opening: Opening) -> Source:
    """The rows of any input that `fit` takes."""
    if is_plain(data) and opening.batch_weights is None:
        return open_in_memory(data, opening)
    if _is_dataset(data):
        data = _loader(data)
    data = dimensions.aligned(data, opening.dimensions, None, opening.feature_axes)
    if arrays := _stored_arrays(data, opening.feature_axes):
        if len(arrays) == 1 and opening.batch_weights is None:
            return open_in_memory(arrays[0], opening)
        data = arrays
    if isinstance(data, dict | UserDict) and opening.columns is not None:  # a single batch
        data = [data]
    kind = kind_of(data)
    if opening.batch_weights is not None and kind is not STREAM:
        if not frames.is_frame(data) or frames.is_lazy(data):
            raise InputError(
                "weights must be real numbers, one for each row. Only batches that are dicts, "
                "tuples or dataframes can hold their own."
            )
        return STREAM.open([data], opening)
    source = kind.open(data, opening)
    if opening.feature_axes and len(source.provenance.feature_shape or (0,)) < opening.feature_axes:
        raise InputError(
            Option("feature_axes", opening.feature_axes), " is for arrays, and this is a table."
        )
    return source


def map_rows(function: RowFunction, data: Any) -> Any:
    """Apply a function to each row of any input, and answer in kind."""
    if is_plain(data):
        return map_table(function, data)
    if _is_dataset(data):
        if not len(data):
            raise InputError("The Dataset has no items. Pass one that has some.")
        return take_joined(list(STREAM.map(function, _loader(data))))
    if arrays := _stored_arrays(data, function.feature_axes):
        results = [map_table(function, array) for array in arrays]
        are_alike = len({result.shape[1:] for result in results}) == 1
        return take_joined(results) if are_alike else results
    if isinstance(data, dict | UserDict) and (function.batch_item or function.input_names):
        data = rows_of_batch(function, data)
    return kind_of(data).map(function, data)
