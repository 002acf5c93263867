"""The kinds of input: the one place where they are told apart, for fit and for transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from gpupca._sources import (
    annotated,
    dask,
    downloads,
    files,
    frames,
    lazy_frames,
    scipy_npz,
    streams,
)
from gpupca._sources.in_memory import is_plain
from gpupca._sources.mapping import RowFunction, map_table
from gpupca._sources.resident import open_in_memory
from gpupca._sources.source import Opening, Source


class Kind(NamedTuple):
    """A kind of input."""

    matches: Callable[[Any], bool]
    open: Callable[[Any, Opening], Source]
    """Gives its rows to a fit."""
    map: Callable[[RowFunction, Any], Any]
    """Applies a function to each of its rows, and answers in kind."""


IN_MEMORY = Kind(is_plain, open_in_memory, map_table)

# The first that matches is taken. A plain NumPy array comes first, so that small fits do not wait.
KINDS = (
    IN_MEMORY,
    Kind(dask.is_dask, dask.open_dask, dask.map_dask),
    Kind(frames.is_lazy, lazy_frames.open_lazy_frame, lazy_frames.map_lazy_frame),
    Kind(downloads.needs_local_path, downloads.open_url, downloads.map_url),
    Kind(annotated.is_annotated, annotated.open_annotated, annotated.map_annotated),
    Kind(scipy_npz.is_npz, scipy_npz.open_npz, scipy_npz.map_npz),
    Kind(files.is_files, files.open_file_source, files.map_files),
    Kind(streams.is_stream, streams.open_stream, streams.map_stream),
)


def kind_of(data: Any) -> Kind:
    for kind in KINDS:
        if kind.matches(data):
            return kind
    return IN_MEMORY


def open_source(data: Any, opening: Opening) -> Source:
    """The rows of any input that `fit` takes."""
    return kind_of(data).open(data, opening)


def map_rows(function: RowFunction, data: Any) -> Any:
    """Apply a function to each row of any input, and answer in kind."""
    return kind_of(data).map(function, data)
