"""Checking the arguments of the public functions."""

from __future__ import annotations

import math
import re
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpupca._backends import HostArray, element_of, to_host
from gpupca._core.scaling import LEAST_WEIGHT
from gpupca._core.spectrum import Wanted
from gpupca._errors import InputError
from gpupca._sources.base import Rows
from gpupca._sources.labels import in_order
from gpupca._sources.matrix import as_array


def is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def wanted(n_components: Any, n_features: int) -> Wanted:
    if n_components is None:
        return Wanted()
    if is_count(n_components, 1) and n_components <= n_features:
        return Wanted(number=int(n_components))
    if isinstance(n_components, Real) and 0 < float(n_components) < 1:
        return Wanted(share=float(n_components))
    raise InputError(
        f"n_components={n_components!r} is not valid. Give an integer from 1 to {n_features} (the "
        "number of columns), a share of the variance strictly between 0 and 1, or None for all."
    )


def choice(name: str, value: object, options: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def tolerance(tol: Any) -> float | None:
    if tol is not None and not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise InputError(f"tol is a relative error between 0 and 1, such as 1e-6, not {tol!r}.")
    return None if tol is None else float(tol)


def seed(value: Any) -> int:
    if not is_count(value, 0):
        raise InputError(f"seed must be a nonnegative integer, not {value!r}.")
    return int(value)


def memory(limit: Any) -> int | None:
    if limit is None:
        return None
    size = float(limit) if isinstance(limit, Real) else math.nan
    pattern = r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*"
    if isinstance(limit, str) and (match := re.fullmatch(pattern, limit.lower())):
        power = " kmgt".index(match[2] or " ")
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if isinstance(limit, bool) or not 1 <= size < math.inf:
        raise InputError(f'memory must be a number of bytes or text such as "2GB", not {limit!r}.')
    return int(size)


def vector(name: str, given: Any, length: int | None, each: str) -> HostArray:
    """A private float64 copy, checked to be finite and of the right length."""
    try:
        values = as_array(given)
        element_of(values.dtype)
    except InputError as error:
        raise InputError(f"{name} must be real numbers, one for each {each}.") from error
    values = np.array(values if hasattr(values, "dask") else to_host(values), np.float64)
    if values.ndim != 1 or length not in (None, len(values)):
        count = "" if length is None else f" ({length})"
        raise InputError(
            f"{name} has shape {values.shape}. Give one number for each {each}{count}."
        )
    _refuse(name, values, ~np.isfinite(values), "finite")
    return values


def _refuse(name: str, values: HostArray, bad: HostArray, quality: str) -> None:
    if bad.any():
        index = int(bad.argmax())
        raise InputError(f"{name}[{index}] is {values[index]:g}. Every entry must be {quality}.")


def weights(given: Any, n_rows: int | None) -> HostArray | None:
    if given is None:
        return None
    values = vector("weights", given, n_rows, "row")
    _refuse("weights", values, values < 0, "zero or more")
    return values


def weights_for(rows: Rows, given: Any) -> HostArray | None:
    """The weights of these rows. A Series is matched to a dataframe by their indexes."""
    return None if given is None else weights(rows.aligned(given), rows.n_rows)


def require_enough_weight(values: HostArray) -> None:
    """For a variance, whose divisor is the total weight less one."""
    total = float(values.sum())
    if 0 < total < LEAST_WEIGHT:
        raise InputError(
            f"The weights add up to {total:.6g}, and a variance needs at least 2: a "
            "weight counts a row that many times. Multiply the weights so that they add up to the "
            "number of rows, as with w * len(w) / w.sum()."
        )


def scale(given: Any, n_features: int, names: tuple[str, ...] | None) -> bool | HostArray:
    if isinstance(given, bool | np.bool_):
        return bool(given)
    values = vector("scale", in_order(given, names, "scale"), n_features, "column")
    _refuse("scale", values, values <= 0, "positive")
    return values
