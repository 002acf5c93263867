"""Which matrices the compiled kernels read, and the fields in which they take them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpupca._backends.arrays import HostArray
from gpupca._backends.edited import Edited
from gpupca._core.arrays import Array

# In the order of Element in kernels.h.
ELEMENTS = (
    *("float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "uint16"),
    *("float64", "int32", "uint32", "int64", "uint64"),
)
EXACT_RANGES = {"bool": (0, 1), "int8": (-128, 127), "uint8": (0, 255)}


@functools.lru_cache(64)
def _element_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if dtype.isnative else None


def is_csr(values: Array) -> bool:
    return getattr(values, "format", None) == "csr" and isinstance(values.data, np.ndarray)


def reads(values: Array) -> bool:
    """Whether this is a NumPy matrix, an `Edited` one or a SciPy CSR one, of one of ELEMENTS."""
    if isinstance(values, Edited):
        values = values.stored
    if isinstance(values, np.ndarray):
        return values.ndim == 2 and _element_name(values.dtype) in ELEMENTS
    return is_csr(values) and _element_name(values.data.dtype) in ELEMENTS


def has_exact_gram(values: Array, shift: HostArray | None) -> bool:
    """Whether the values are dense and of 8 bits, and the shift is whole and in their range."""
    if not isinstance(values, np.ndarray) or _element_name(values.dtype) not in EXACT_RANGES:
        return False
    if shift is None:
        return True
    lowest, highest = EXACT_RANGES[values.dtype.name]
    return bool((np.rint(shift).clip(lowest, highest) == shift).all())


def packed(array: HostArray, dtype: Any = None) -> HostArray:
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def _float64(array: HostArray | None) -> HostArray | None:
    return None if array is None else packed(array, np.float64)


def _element_code(values: Array) -> int:
    if not reads(values):
        raise TypeError("The compiled kernels do not read this matrix. Ask reads() first.")
    return ELEMENTS.index(str(_element_name(values.dtype)))


def fields_of(values: Array, shift: HostArray | None, factors: HostArray | None) -> tuple[Any, ...]:
    """What module.c makes a `Dense` or a `Csr` of."""
    if is_csr(values):
        return _csr_fields(values, shift, factors)
    edits = None
    if isinstance(values, Edited):
        codes = _float64(values.codes)
        fill, *bounds = map(_float64, values.figures)
        edits = (len(values.codes), codes, fill, *(bounds or (None, None)), values.is_transposed)
        values = values.stored
    element = _element_code(values)
    if ELEMENTS[element] == "bfloat16":  # the buffer protocol has no code for it
        values = values.view(np.uint16)
    if shift is not None and shift.ndim == 2:
        return values, element, None, _float64(shift), _float64(factors), edits
    return values, element, _float64(shift), None, _float64(factors), edits


def _csr_fields(
    matrix: Array, shift: HostArray | None, factors: HostArray | None
) -> tuple[Any, ...]:
    element = _element_code(matrix)
    if shift is not None and shift.ndim == 2:
        raise ValueError("A sparse matrix cannot be shifted by rows.")
    for array in (matrix.indices, matrix.indptr):
        if array.dtype not in (np.int32, np.int64):
            raise ValueError("The sparse matrix is malformed: its indices are not int32 or int64.")
    arrays = (packed(matrix.data), element, packed(matrix.indices), packed(matrix.indptr))
    return *arrays, *matrix.shape, _float64(shift), _float64(factors)
