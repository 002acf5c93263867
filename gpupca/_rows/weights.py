"""The weights that a user gives, checked and matched to the rows."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from gpupca._backends import HostArray, element_of, is_array, to_host
from gpupca._errors import InputError
from gpupca._rows import dimensions, labels
from gpupca._rows.matrix import Shape, as_array, shape_of
from gpupca._rows.source import Source


def come_with_batches(given: Any, data: Any) -> bool:
    """Whether the weights are a key into each batch, or a mask for each."""
    if isinstance(given, str | Integral) and not isinstance(given, bool):
        return True
    is_masks = isinstance(given, list | tuple) and given and getattr(given[0], "ndim", 0) > 0
    return bool(is_masks) and not is_array(data)


def weighted(source: Source, given: Any) -> Source:
    """The source with these weights, which are matched to its rows by any labels that both have."""
    ordered = dimensions.aligned_weights(given, source.row_axes, source.provenance.dimensions)
    ordered = labels.aligned_weights(ordered, source.row_labels)
    shape = shape_of(ordered)
    leading = source.leading_shape or (source.n_rows or 0,)
    if len(shape) > 1 and shape != leading:
        raise wrong_mask_shape(shape, leading)
    values = kept(ordered)
    if source.n_rows not in (None, len(values)) or (len(values) == 1 and not np.ndim(ordered)):
        count = "" if source.n_rows is None else f" ({source.n_rows})"
        raise InputError(f"weights has shape {shape}. Give one number for each row{count}.")
    return source.with_weights(values)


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


def wrong_mask_shape(shape: Shape, leading: Shape) -> InputError:
    return InputError(
        f"weights has shape {shape}, and the rows have the leading shape {leading}. Give one "
        "number for each row, in that shape."
    )
