"""Turning an array, or something like one, into a matrix that the kernels accept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca._backends import (
    Array,
    HostArray,
    element_of,
    is_array,
    is_sparse,
    namespace,
    own_device,
    refuse_unsupported,
    sparse,
    take,
)
from gpupca._errors import InputError, Option

Shape = tuple[int, ...]

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__buffer__")


def unusable(data: object) -> InputError:
    inner = " If its matrix is its attribute X, pass that." if hasattr(type(data), "X") else ""
    return InputError(
        f"Cannot use a {type(data).__name__} as data. Pass a 2-D array, a sparse matrix, a "
        f"dataframe, a path, or an iterator of row blocks.{inner}"
    )


def _is_array_like(data: object) -> bool:
    return isinstance(data, Sequence) or any(hasattr(data, name) for name in _ARRAY_PROTOCOLS)


def _has_mask(data: object) -> bool:
    return isinstance(data, np.ndarray) and hasattr(data, "mask")


def as_array(data: Any) -> Array:
    """An array of some library. A masked entry or None becomes NaN: a missing value."""
    if type(data) is np.ndarray and data.dtype.kind != "O":
        return data
    if is_array(data) and not isinstance(data, np.ndarray | np.generic):
        refuse_unsupported(data)
        return data
    if not _is_array_like(data):
        raise unusable(data)
    try:
        values: Any = _from_sequence(data) if isinstance(data, Sequence) else np.asanyarray(data)
        if _has_mask(values) and values.mask.any():
            precision = "float64" if values.dtype == object else element_of(values.dtype).precision
            return values.astype(precision).filled(np.nan)
        values = np.asarray(values)
        if values.dtype.kind != "O" or not values.ndim:
            return values
        if any(isinstance(entry, str | bytes) for entry in values.flat):
            return values.astype(str)
        return values.astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The data is not a table of numbers with rows of one length: {error}"
        ) from error


def _from_sequence(items: Sequence[Any]) -> Array:
    examples = {type(item): item for item in items}.values()
    for item in examples:
        # NumPy would index such an object entry by entry, which can take minutes.
        if hasattr(item, "__getitem__") and not (_is_array_like(item) or is_array(item)):
            raise unusable(item)
    if any(map(_has_mask, examples)):
        return np.ma.stack([np.ma.asanyarray(item) for item in items])
    try:
        return np.asarray(items)
    except RuntimeError as error:
        raise InputError(
            "The rows in the list cannot be read as plain numbers, as happens when they require "
            "gradients. Join them into one tensor, as with torch.stack(rows)."
        ) from error


def require_2d(shape: tuple[int, ...]) -> None:
    if len(shape) == 2:
        return
    problem = f"The data is {len(shape)}-D with shape {tuple(shape)}"
    if len(shape) < 2:
        raise InputError(
            f"{problem}, and must be 2-D: rows by features. Use reshape(-1, 1) for a single "
            "column, or reshape(1, -1) for a single row."
        )
    raise InputError(
        f"{problem}, and not 2-D: say which axes are features. If the last holds them, as for "
        "token embeddings or the spectra of an image cube, pass ",
        Option("feature_axes", 1),
        f", which reads it as reshape(-1, {shape[-1]}) would. If each of the {shape[0]:,} items "
        "is one observation, as for whole images, pass ",
        Option("feature_axes", len(shape) - 1),
        f", as for reshape({shape[0]}, -1).",
    )


def as_matrix(data: Any) -> Array:
    """A 2-D array of real numbers, with no names."""
    values = as_array(data)
    if values.ndim == 0:
        raise unusable(data)
    element_of(values.dtype)
    require_2d(values.shape)
    return values


def transposed(values: Array) -> Array:
    """The columns as rows: a view of a dense matrix, and a copy of a sparse one."""
    return sparse.canonical(values.T) if is_sparse(values) else values.T


def bytes_of(values: Array) -> int:
    size = element_of(values.dtype).size
    if is_sparse(values):
        return int(values.nnz) * (size + sparse.INDEX_BYTES)
    return math.prod(values.shape) * size


def are_alike(a: Array, b: Array) -> bool:
    return type(a) is type(b) and bool(a.dtype == b.dtype)


def take_joined(waiting: list[Array]) -> Array:
    """One array of the waiting arrays, which are let go."""
    arrays = waiting.copy()
    waiting.clear()
    first = arrays[0]
    if len(arrays) == 1:
        return first
    with own_device(first):
        return sparse.stack(arrays) if is_sparse(first) else namespace(first).concat(arrays, axis=0)


def shape_of(data: Any) -> Shape:
    """Of an array, or of nested lists as their first items suggest."""
    if isinstance(data, list | tuple):
        return (len(data), *shape_of(data[0])) if data else (0,)
    return tuple(getattr(data, "shape", None) or ())


def reshaped(values: Array, shape: Shape) -> Array:
    with own_device(values):
        return namespace(values).reshape(values, shape)


def take_columns(values: Array, positions: HostArray) -> Array:
    """A copy of these columns, in the layout that the kernels want."""
    if type(values) is np.ndarray and values.flags.c_contiguous:
        return values.take(positions, axis=1)  # indexing would give a column-major copy
    taken = take(values, positions, 1)
    if is_sparse(taken):
        with own_device(taken):
            taken.sort_indices()
            return sparse.canonical(taken)
    return taken


def is_plain(data: object) -> bool:
    """Whether this is a NumPy array with no mask, fields or Python objects."""
    return type(data) is np.ndarray and data.dtype.kind != "O" and data.dtype.names is None


def with_gap_columns(values: Array, positions: HostArray, width: int) -> Array:
    """Rows of this width that hold these columns at these positions, and NaN elsewhere."""
    sources = np.full(width, len(positions))
    sources[positions] = np.arange(len(positions))
    with own_device(values):
        xp = namespace(values)
        padded = xp.concat([values, xp.full_like(values[:, :1], math.nan)], axis=1)
        return padded[:, sources] if hasattr(values, "dask") else take(padded, sources, 1)
