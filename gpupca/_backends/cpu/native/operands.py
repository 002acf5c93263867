"""Which matrices the compiled kernels read, and the form in which the extension takes them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpupca._core.arrays import Array, HostArray

# In the order of Element in kernels.h.
DENSE_ELEMENTS = ("float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "uint16")
ELEMENTS = (*DENSE_ELEMENTS, "float64", "int32", "uint32", "int64", "uint64")
SCATTER_ELEMENTS = ("float32", "float64")
EXACT_RANGES = {"bool": (0, 1), "int8": (-128, 127), "uint8": (0, 255)}


@functools.lru_cache(64)
def _element_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if dtype.isnative else None


def is_csr(values: Array) -> bool:
    return getattr(values, "format", None) == "csr" and isinstance(values.data, np.ndarray)


def reads(values: Array) -> bool:
    """Whether the kernels read this matrix.

    Parameters
    ----------
    values : array
        They read a NumPy matrix of float32, float16, bfloat16, booleans or integers of up to 16
        bits, at any strides; and a SciPy CSR matrix of float32, float64, booleans or any integers.
    """
    if isinstance(values, np.ndarray):
        return values.ndim == 2 and _element_name(values.dtype) in DENSE_ELEMENTS
    return is_csr(values) and _element_name(values.data.dtype) in ELEMENTS


def takes(kernel: str, element: str) -> bool:
    """Whether the kernel of this name reads values of that type."""
    if kernel == "scatter":
        return element in SCATTER_ELEMENTS
    if kernel == "exact_gram":
        return element in EXACT_RANGES
    return element in (ELEMENTS if kernel.startswith("csr") else DENSE_ELEMENTS)


def has_scatter(values: Array) -> bool:
    """Whether `Variant.scatter` reads this matrix."""
    return isinstance(values, np.ndarray) and _element_name(values.dtype) in SCATTER_ELEMENTS


def has_exact_gram(values: Array, shift: HostArray | None) -> bool:
    """Whether `Variant.exact_gram` applies.

    Parameters
    ----------
    values : array
        It must be dense, and of booleans or 8-bit integers.
    shift : ndarray or None
        It must hold whole numbers within the range of that type.
    """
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


def dense_fields(
    values: HostArray, shift: HostArray | None, factors: HostArray | None
) -> tuple[Any, ...]:
    element = _element_code(values)
    if ELEMENTS[element] == "bfloat16":  # the buffer protocol has no code for it
        values = values.view(np.uint16)
    return _shifted_fields(values, element, shift, factors)


def scatter_fields(
    values: HostArray, shift: HostArray | None, factors: HostArray | None
) -> tuple[Any, ...]:
    if not has_scatter(values):
        raise TypeError("The compiled kernel does not read this matrix. Ask has_scatter() first.")
    return _shifted_fields(values, ELEMENTS.index(str(_element_name(values.dtype))), shift, factors)


def _shifted_fields(
    values: HostArray, element: int, shift: HostArray | None, factors: HostArray | None
) -> tuple[Any, ...]:
    if shift is not None and shift.ndim == 2:
        return values, element, None, _float64(shift), _float64(factors)
    return values, element, _float64(shift), None, _float64(factors)


def csr_fields(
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
