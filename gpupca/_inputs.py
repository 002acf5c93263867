"""The kinds of input: the one place where they are told apart, for a fit and for a model.

A kind is a module with ``matches(data, layout)`` and ``open_rows(data, layout)``, which returns a
`Source`. One that holds several tables, and answers each by itself, also has
``map_parts(function, data)``.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections import UserDict
from collections.abc import Iterator
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np

from gpupca._backends import HostArray, is_array
from gpupca._errors import InputError, Option
from gpupca._rows import dimensions
from gpupca._rows.frames import is_frame
from gpupca._rows.items import rows_of_batch
from gpupca._rows.layout import Expected, Layout
from gpupca._rows.mapping import RowFunction, map_source
from gpupca._rows.matrix import is_plain
from gpupca._rows.source import Source
from gpupca._rows.weights import come_with_batches, weighted

FILES = "gpupca._io.source"
FIELDS = ("gpupca._rows.fields", "gpupca._io.netcdf")
# The first that matches is taken. Those of `_io` are imported only if the data may be on disk.
KINDS = (
    "gpupca._rows.dask",
    "gpupca._rows.lazy_frames",
    *FIELDS,
    "gpupca._io.stored_axes",
    "gpupca._io.downloads",
    "gpupca._io.anndata_source",
    "gpupca._io.scipy_npz",
    FILES,
    "gpupca._rows.streams",
    "gpupca._rows.in_memory",
)

_kind = functools.cache(importlib.import_module)


def open_source(data: Any, layout: Layout) -> Source:
    """The rows of any input that `fit` takes, with their weights."""
    if layout.missing_codes and not _is_files(data):
        raise no_texts_here(layout.missing_codes)
    if layout.weights is not None and come_with_batches(layout.weights, data):
        key = layout.weights
        key = int(key) if isinstance(key, Integral) else key
        layout = layout._replace(weights=None, batch_weights=key)

    if layout.sample_dims and _kind_of(data, layout).__name__ not in FIELDS:
        raise InputError(
            Option("sample_dims"),
            " is for one DataArray, or one netCDF file. For an array, pass ",
            Option("feature_axes"),
            ".",
        )
    if _is_plain_matrix(data) and layout.feature_axes is None:
        source = Source.of(data)
    else:
        data = dimensions.aligned(data, layout.dimensions, None, layout.feature_axes)
        source = _kind_of(data, layout).open_rows(data, layout)

    if not source.n_features:
        raise InputError("The data has no columns. PCA needs at least one numeric column.")
    if layout.batch_weights is not None and source.weights is None and not source.carries_weights:
        raise InputError(
            "weights must be real numbers, one for each row. Only batches that are dicts, "
            "tuples or dataframes can hold their own."
        )
    if layout.feature_axes and len(source.provenance.feature_shape or (0,)) < layout.feature_axes:
        raise InputError(
            Option("feature_axes", layout.feature_axes), " is for arrays, and this is a table."
        )
    return source if layout.weights is None else weighted(source, layout.weights)


def map_rows(function: RowFunction, data: Any) -> Any:
    """Apply a function to each row of any input, and answer in kind."""
    expected = function.expected
    if (expected.provenance.batch_item or expected.names) and isinstance(data, dict | UserDict):
        data = rows_of_batch(data, expected)
    layout = function.layout
    kind = _kind_of(data, layout)
    if hasattr(kind, "map_parts"):
        return kind.map_parts(function, data)
    return map_source(function, kind.open_rows(data, layout))


def names_in_files(data: Any, expected: Expected) -> HostArray | None:
    """A name for each row, if the data is files that have a column of labels."""
    return _kind(FILES).row_names(data, expected) if _may_be_on_disk(data) else None


def no_texts_here(codes: tuple[str, ...]) -> InputError:
    texts = Option("na", list(codes))
    return InputError(texts, " has text, which only tables on disk hold. Give numbers.")


def _kind_of(data: Any, layout: Layout) -> ModuleType:
    if is_plain(data):
        return _kind(KINDS[-1])
    may_be_on_disk = _may_be_on_disk(data)
    names = (name for name in KINDS if may_be_on_disk or not name.startswith("gpupca._io."))
    return next(kind for kind in map(_kind, names) if kind.matches(data, layout))


def _is_plain_matrix(data: Any) -> bool:
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "biuf"


def _is_files(data: Any) -> bool:
    return _may_be_on_disk(data) and _kind(FILES).matches(data, Layout())


def _may_be_on_disk(data: Any) -> bool:
    """False for what plainly is not, so that fitting it imports nothing that reads files."""
    if isinstance(data, list | tuple):
        return len(data) > 0 and isinstance(data[0], str | os.PathLike)
    if is_array(data) or is_frame(data) or dimensions.is_data_array(data):
        return False
    return not (isinstance(data, Iterator) or callable(data))
