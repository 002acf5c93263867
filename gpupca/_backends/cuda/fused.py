"""Two fused kernels, each of which reads the rows once, with any strides."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpupca._backends.cuda import casts, runtime
from gpupca._backends.cuda.tuning import count
from gpupca._core.arrays import Array

C_TYPES = {"float16": "__half", "float32": "float", "float64": "double"}
WARP = 32  # derived: threads that run in step, on every CUDA card
DEPTH = 8  # chosen: warps in a thread block
LEAST_ROWS_PER_THREAD = 16  # chosen

# A thread owns one column and every `lanes`-th row, so a warp reads neighbouring columns.
_SOURCE = r"""
#include <cuda_fp16.h>

__device__ inline float value(__half x) { return __half2float(x); }
__device__ inline float value(float x) { return x; }
__device__ inline double value(double x) { return x; }

__device__ inline double widen(__half x) { return __half2float(x); }
__device__ inline double widen(float x) { Float32 y; y.value = x; return widen_bits(y.bits); }
__device__ inline double widen(double x) { return x; }

#define ROWS const T* __restrict__ x, long long row_step, long long column_step, \
             long long rows, long long columns
#define PLACE                                                                   \
    const long long j = blockIdx.x * (long long)blockDim.x + threadIdx.x;       \
    const long long lane = blockIdx.y * (long long)blockDim.y + threadIdx.y;    \
    const long long lanes = gridDim.y * (long long)blockDim.y;                  \
    if (j >= columns) return;

extern "C" __global__ void add_column_sums(ROWS, const double* shift, double* partial) {
    PLACE
    const double centre = shift[j];
    double first = 0, second = 0;
    #pragma unroll 4
    for (long long i = lane; i < rows; i += lanes) {
        const double d = widen(x[i * row_step + j * column_step]) - centre;
        first += d;
        second += d * d;
    }
    partial[2 * lane * columns + j] += first;
    partial[(2 * lane + 1) * columns + j] += second;
}

extern "C" __global__ void round_to_half(ROWS, const double* shift, const double* scaling,
                                         __half* __restrict__ out, long long out_step) {
    PLACE
    typedef decltype(value(x[0])) Work;
    const Work centre = (Work)shift[j], factor = (Work)scaling[j];
    #pragma unroll 4
    for (long long i = lane; i < rows; i += lanes) {
        const Work z = (value(x[i * row_step + j * column_step]) - centre) * factor;
        out[i * out_step + j] = __float2half_rn((float)z);
    }
}
"""


def source(type_name: str) -> str:
    """The CUDA source for rows of this type."""
    return casts.PREAMBLE + _SOURCE.replace("const T*", f"const {C_TYPES[type_name]}*")


@functools.cache
def _kernel(name: str, type_name: str) -> Any:
    return runtime.load().RawKernel(source(type_name), name)


def lanes(n_rows: int, n_columns: int) -> int:
    """How many threads share a column."""
    wanted = count("sum_threads") // max(n_columns, WARP)
    return DEPTH * max(1, min(wanted, n_rows // LEAST_ROWS_PER_THREAD) // DEPTH)


def _launch(name: str, block: Array, n_lanes: int, *rest: Any) -> None:
    steps = (stride // block.dtype.itemsize for stride in block.strides)
    sizes = map(np.int64, (*steps, *block.shape))
    grid = (-(-block.shape[1] // WARP), n_lanes // DEPTH)
    _kernel(name, block.dtype.name)(grid, (WARP, DEPTH), (block, *sizes, *rest))


def add_column_sums(block: Array, shift: Array, partial: Array) -> None:
    """Add the shifted columns' sums and squares to `partial`, of shape (lanes, 2 * columns)."""
    _launch("add_column_sums", block, partial.shape[0], shift, partial)


def round_to_half(block: Array, shift: Array, scaling: Array, out: Array) -> None:
    """Write ``(block - shift) * scaling`` into the first columns of a C-ordered float16 array."""
    _launch(
        "round_to_half", block, lanes(*block.shape), shift, scaling, out, np.int64(out.shape[1])
    )
