"""The CF attributes with which xarray and netCDF pack values and mark missing ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._rows.origin import Origin, subtract

ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


class Packing:
    """Turns stored codes into values: ``code * scale_factor + add_offset``, or NaN."""

    def __init__(self, source: str, stored: np.dtype[Any], attributes: Mapping[str, Any]) -> None:
        self._code_type = _code_type(stored, attributes.get("_Unsigned"))
        scale = _numbers(source, attributes, "scale_factor")
        offset = _numbers(source, attributes, "add_offset")
        factors = [given for given in (scale, offset) if given.size]
        if any(given.size > 1 or not np.isfinite(given).all() for given in factors):
            raise InputError(
                f"The scale_factor and add_offset of {source} must be single finite numbers. "
                "Correct these attributes, or save the decoded values."
            )
        self._scale = scale[0] if scale.size else 1
        self._offset = offset[0] if offset.size else 0
        self._is_scaled = bool(factors)
        self._missing = [
            code.view(self._code_type)
            for name in ("_FillValue", "missing_value")
            for number in _numbers(source, attributes, name).tolist()
            if (code := _as_stored(number, stored)) is not None
        ]

        self.dtype = self._code_type
        if self._is_scaled:
            is_single = scale.size and all(given.dtype == np.float32 for given in factors)
            fits_single = is_single and np.can_cast(stored, np.float32)
            self.dtype = np.dtype(np.float32 if fits_single else np.float64)
        elif self._missing and stored.kind != "f":
            self.dtype = np.dtype(np.float64)

    def decode(self, stored: NDArray[Any], origin: Origin | None = None) -> NDArray[Any]:
        """The values, minus ``origin`` if there is one. May overwrite ``stored``."""
        codes = stored.view(self._code_type)
        is_missing = np.isin(codes, self._missing) if self._missing else None
        values = codes
        if self._is_scaled:
            values = codes.astype(self.dtype, copy=False)
            if is_missing is not None:  # or a code such as 1e37 would overflow
                values[is_missing] = np.nan
            values *= self._scale
            values += self._offset
        values = (
            values.astype(self.dtype, copy=False) if origin is None else subtract(values, origin)
        )
        if is_missing is not None:
            values[is_missing] = np.nan
        return values


def _code_type(stored: np.dtype[Any], unsigned: Any) -> np.dtype[Any]:
    if unsigned is None or stored.kind not in "iu":
        return stored
    word = np.ravel(unsigned).astype(str)[0].lower()
    kind = {"true": "u", "false": "i"}.get(word, stored.kind)
    return np.dtype(f"{kind}{stored.itemsize}")


def _numbers(source: str, attributes: Mapping[str, Any], name: str) -> NDArray[Any]:
    given = attributes.get(name)
    numbers = np.ravel([] if given is None else given)
    try:
        return numbers if numbers.dtype.kind in "iuf" else numbers.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            f"The attribute {name} of {source} is {given!r:.40}, not a number. Correct it."
        ) from None


def _as_stored(number: float, stored: np.dtype[Any]) -> NDArray[Any] | None:
    """None for a code that needs no masking: NaN, or one that the type cannot hold."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            code = np.array(number, stored)
        return code if np.isfinite(code) or np.isinf(number) else None
    if stored.kind not in "iu" or not float(number).is_integer():
        return None
    return (
        np.array(int(number), stored)
        if np.iinfo(stored).min <= number <= np.iinfo(stored).max
        else None
    )
