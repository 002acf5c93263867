"""The weights of rows, as a source keeps them and as a batch has them."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpupca._backends import HostArray, element_of, to_host
from gpupca._errors import InputError
from gpupca._rows.matrix import as_array


def kept(given: Any) -> HostArray:
    """A private vector: booleans for a mask, which then takes an eighth of the memory."""
    try:
        values = as_array(given)
        element_of(values.dtype)
    except InputError as error:
        raise InputError("weights must be real numbers, one for each row.") from error
    values = np.asarray(values if hasattr(values, "dask") else to_host(values))
    mask = np.equal(values, 1, order="C")
    if np.count_nonzero(mask) == np.count_nonzero(values):
        return mask.reshape(-1)
    weights = np.array(values, np.float64, order="C").reshape(-1)
    _require(weights, np.isfinite(weights), "finite")
    _require(weights, weights >= 0, "zero or more")
    return weights


def _require(weights: HostArray, is_valid: HostArray, quality: str) -> None:
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise InputError(f"weights[{index}] is {weights[index]:g}. Every entry must be {quality}.")


def widened(weights: HostArray | None, span: slice = slice(None)) -> HostArray | None:
    """Some rows' weights in float64, which every kernel takes."""
    return None if weights is None else weights[span].astype(np.float64, copy=False)
