"""Casts between float64 and the narrow types that keep denormal numbers.

CuPy compiles every kernel to flush float32 denormals to zero, its own casts included. Data with
a spread near 1e-38 is largely made of them, so these casts go by the bits.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpupca._backends.cuda import runtime
from gpupca._core.arrays import Array, Precision

# A denormal float32 is its low 23 bits times 2^-149.
PREAMBLE = r"""
union Float32 { float value; unsigned int bits; };

__device__ inline double widen_bits(unsigned int bits) {
    Float32 x;
    x.bits = bits;
    if (bits & 0x7f800000u) return x.value;
    const double size = (bits & 0x007fffffu) * 0x1p-149;
    return bits >> 31 ? -size : size;
}

__device__ inline unsigned int narrow_to_bits(double value) {
    Float32 x;
    x.value = (float)value;
    if (!(fabs(value) < 0x1p-126)) return x.bits;
    return (x.bits & 0x80000000u) | (unsigned int)rint(fabs(value) * 0x1p149);
}
"""

# The types that have float32's range: the integer that holds one, and the C for its float32 bits.
FLUSHED_TYPES = {
    "float32": ("uint32", "bits"),
    "bfloat16": ("uint16", "(unsigned int)bits << 16"),
}


@functools.cache
def _widening_kernel(type_name: str) -> Any:
    integer, float32_bits = FLUSHED_TYPES[type_name]
    return runtime.load().ElementwiseKernel(
        f"{integer} bits",
        "float64 wide",
        f"wide = widen_bits({float32_bits})",
        f"gpupca_widen_{type_name}",
        preamble=PREAMBLE,
    )


@functools.cache
def _narrowing_kernel() -> Any:
    return runtime.load().ElementwiseKernel(
        "float64 wide",
        "uint32 bits",
        "bits = narrow_to_bits(wide)",
        "gpupca_narrow",
        preamble=PREAMBLE,
    )


def cast(values: Array, precision: Precision) -> Array:
    """The values in this precision, copied only if they are of another type."""
    if precision == "float64" and values.dtype.name in FLUSHED_TYPES:
        wide = runtime.load().empty_like(values, np.float64)
        integer, _ = FLUSHED_TYPES[values.dtype.name]
        _widening_kernel(values.dtype.name)(values.view(integer), wide)
        return wide
    if precision == "float32" and values.dtype == np.float64:
        narrow = runtime.load().empty_like(values, np.float32)
        _narrowing_kernel()(values, narrow.view(np.uint32))
        return narrow
    return values.astype(precision, copy=False)
