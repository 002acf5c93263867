"""Turning something in memory into a matrix that the kernels accept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca._backend import Array, Backend, adopt, element_of, home_of, is_array, is_sparse, sparse
from gpupca._errors import InputError
from gpupca._rows import frames


class Matrix(NamedTuple):
    values: Array
    backend: Backend
    home: Backend
    names: tuple[str, ...] | None


def as_array(data: Any) -> Array:
    """An array of some library. A masked entry or None becomes NaN: a missing value."""
    if type(data) is np.ndarray and data.dtype.kind != "O":
        return data
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        masked: Any = data
        if not masked.mask.any():
            return as_array(masked.data)
        return masked.astype(element_of(masked.dtype).precision).filled(np.nan)
    if is_array(data) and not isinstance(data, np.ndarray | np.generic):
        return data
    try:
        values = np.asarray(data)
        if values.dtype.kind != "O" or not values.ndim:
            return values
        if any(isinstance(entry, str | bytes) for entry in values.flat):
            return values.astype(str)
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The data is not a table of numbers with rows of one length: {error}"
        ) from error


def as_matrix(data: Any, names: Sequence[str] | None = None) -> Matrix:
    """A 2-D array of real numbers. A dataframe gives the columns in `names`, if any."""
    found = None
    if frames.is_frame(data):
        data, found = frames.to_array(data, names)
    values = as_array(data)
    if values.ndim == 0:
        raise InputError(
            f"Cannot use a {type(data).__name__} as data. Pass a 2-D array, a sparse matrix, a "
            "dataframe, a path, or an iterator of row blocks."
        )
    element_of(values.dtype)
    if values.ndim != 2:
        remedy = (
            "Use reshape(-1, 1) for a single column, or reshape(1, -1) for a single row."
            if values.ndim == 1
            else "Use reshape(len(X), -1) to make each item one row."
        )
        raise InputError(
            f"The data is {values.ndim}-D with shape {tuple(values.shape)}, and must be 2-D: "
            f"rows by features. {remedy}"
        )
    return Matrix(*adopt(values), home_of(values), found)


def rows_of(values: Array, span: slice) -> Array:
    return sparse.rows_of(values, span) if is_sparse(values) else values[span, :]


def density_of(values: Array) -> float | None:
    return values.nnz / max(1, values.shape[0] * values.shape[1]) if is_sparse(values) else None
