"""The two hand-written kernels: one reads each value once for every purpose, and one adds up."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends.cuda import casts, runtime
from gpupca._backends.cuda.tuning import count
from gpupca._core.arrays import Array
from gpupca._core.sums import CHAIN

C_TYPES = {
    "float16": "__half",
    "bfloat16": "BrainFloat",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
}
NARROW_FLOATS = ("float16", "bfloat16", "float32")
WARP = 32  # derived: threads that run in step, on every CUDA card
THREADS = 256  # chosen: in a thread block
LEAST_TERMS = 32  # chosen: a thread with fewer rows or slots to add spends too much on its result
LEAST_GROUPS = 4  # chosen: less parallelism than this does not repay a second launch
MOST_GROUPS = 64  # chosen: the second launch adds so many terms in a few microseconds

_HALF_SOURCE = r"""
#include <cuda_fp16.h>
__device__ inline void convert(__half x, float& y) { y = __half2float(x); }
__device__ inline void convert(__half x, double& y) { y = __half2float(x); }
__device__ inline void convert(float x, __half& y) { y = __float2half_rn(x); }
__device__ inline void convert(double x, __half& y) { y = __float2half_rn((float)x); }
"""

# A thread block takes a run of rows. Each thread owns one column, so a warp reads neighbours.
_SHIFT_SOURCE = r"""
template <class From, class To> __device__ inline void convert(From x, To& y) { y = (To)x; }
__device__ inline void convert(float x, double& y) {
    Float32 number;
    number.value = x;
    y = widen_bits(number.bits);
}
__device__ inline void convert(BrainFloat x, double& y) { y = widen_bits((unsigned)x.bits << 16); }
__device__ inline void convert(BrainFloat x, float& y) {
    Float32 number;
    number.bits = (unsigned)x.bits << 16;
    y = number.value;
}

template <class Real>
__device__ inline Real shifted(In x, Real shift, const double* row_shift, const double* factors,
                               int is_weighted, long long i) {
    Real value;
    convert(x, value);
    if (row_shift) shift = (Real)row_shift[i];
    if (!factors) return value - shift;
    const Real factor = (Real)factors[i];
    return is_weighted ? value - factor * shift : (value - shift) * factor;
}

#define AHEAD 4  // loads in flight for each thread

extern "C" __global__ void gpupca_shift_rows(
        const In* __restrict__ x, long long row_step, long long column_step,
        long long rows, long long columns,
        const double* column_shift, const double* row_shift, const double* factors, int is_weighted,
        const double* scaling, Out* __restrict__ out, long long out_step,
        double* __restrict__ sums, int powers) {
    const long long j = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (j >= columns) return;
    const long long run = (rows + gridDim.y - 1) / gridDim.y;
    const long long start = blockIdx.y * run;
    const long long stop = start + run < rows ? start + run : rows;
    const long long step = blockDim.y;
    const Summed summed_shift = column_shift ? (Summed)column_shift[j] : 0;
    const Work shift = (Work)summed_shift;
    const Work scale = scaling ? (Work)scaling[j] : 1;
    double first = 0;
    double second = 0;
    for (long long base = start + threadIdx.y; base < stop; base += AHEAD * step) {
        In loaded[AHEAD];
        #pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            const long long i = base + a * step;
            loaded[a] = x[(i < stop ? i : base) * row_step + j * column_step];
        }
        #pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            const long long i = base + a * step;
            if (i >= stop) break;
            if (out) {
                const Work value = shifted(loaded[a], shift, row_shift, factors, is_weighted, i);
                convert(scaling ? value * scale : value, out[i * out_step + j]);
            }
            if (!powers) continue;
            const double value =
                shifted(loaded[a], summed_shift, row_shift, factors, is_weighted, i);
            first += factors ? factors[i] * value : value;
            if (powers > 1) second += value * value;
        }
    }
    const long long lane = blockIdx.y * step + threadIdx.y;
    if (powers) sums[lane * powers * columns + j] += first;
    if (powers > 1) sums[(lane * powers + 1) * columns + j] += second;
}
"""

# A thread owns one entry. Each row of the grid adds every gridDim.y-th slot to its own total.
ADD_SOURCE = r"""
template <class Real>
__device__ inline double added(const void* slots, long long at, long long step, long long count) {
    double sum = 0;
    #pragma unroll 8
    for (long long slot = blockIdx.y; slot < count; slot += gridDim.y)
        sum += ((const Real*)slots)[slot * step + at];
    return sum;
}

extern "C" __global__ void gpupca_add_slots(
        const void* slots, int is_float32, long long count, long long slot_step, long long row_step,
        double* totals, long long rows, long long columns, int is_upper, int mirrors) {
    const long long entry = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    const long long i = entry / columns;
    const long long j = entry % columns;
    if (i >= rows || (is_upper && j < i)) return;
    double* total = totals + blockIdx.y * rows * columns;
    const long long at = i * row_step + j;
    const double sum = total[entry] + (is_float32 ? added<float>(slots, at, slot_step, count)
                                                  : added<double>(slots, at, slot_step, count));
    total[entry] = sum;
    if (mirrors) total[j * columns + i] = sum;
}
"""


def shift_source(in_type: str, out_type: str) -> str:
    """The CUDA source that reads rows of one type and writes them in another."""
    is_narrow = in_type in NARROW_FLOATS and out_type != "float64"
    work = "float" if is_narrow else "double"
    # Sums beside a float16 product must be exact; beside another, they are of the same values.
    summed = "double" if out_type == "float16" else work
    lines = [
        casts.PREAMBLE,
        _HALF_SOURCE if "float16" in (in_type, out_type) else "",
        "struct BrainFloat { unsigned short bits; };",
        f"typedef {C_TYPES[in_type]} In;",
        f"typedef {C_TYPES[out_type]} Out;",
        f"typedef {work} Work;",
        f"typedef {summed} Summed;",
        _SHIFT_SOURCE,
    ]
    return "\n".join(lines)


@functools.cache
def _shift_kernel(in_type: str, out_type: str) -> Any:
    return runtime.load().RawKernel(shift_source(in_type, out_type), "gpupca_shift_rows")


@functools.cache
def _add_kernel() -> Any:
    return runtime.load().RawKernel(ADD_SOURCE, "gpupca_add_slots")


def launch(kernel: Any, grid: tuple[int, int], threads: tuple[int, int], *arguments: Any) -> None:
    """Run a kernel. A bool arrives as an int, an int as a long long, and None as a null pointer."""
    kernel(
        grid, threads, tuple(np.int32(each) if type(each) is bool else each for each in arguments)
    )


class Shift(NamedTuple):
    """What `shift_rows` does to a block: contiguous float64 vectors on the card, or None."""

    of_columns: Array | None = None
    of_rows: Array | None = None
    factors: Array | None = None
    """Each shifted row is multiplied by its own, and once more in the column sums."""
    is_weighted: bool = False
    """Whether the rows hold their factors already, so that only the shift is multiplied."""
    scaling: Array | None = None
    """Each column is multiplied by its own as it is written, but not in the sums."""

    def at(self, span: slice) -> Shift:
        """The same for some of the rows."""
        return self._replace(
            of_rows=None if self.of_rows is None else self.of_rows[span],
            factors=None if self.factors is None else self.factors[span],
        )


def _thread_block(n_columns: int) -> tuple[int, int]:
    across = min(WARP, 1 << (n_columns - 1).bit_length())
    return across, THREADS // across


def _lanes(n_rows: int, n_columns: int) -> int:
    """How many threads share a column. None of them adds more than CHAIN rows."""
    across, down = _thread_block(n_columns)
    wanted = min(count("sum_threads") // max(n_columns, across), n_rows // LEAST_TERMS)
    return down * max(wanted // down, -(-n_rows // (CHAIN * down)))


class ColumnSums:
    """Sums of each column, and with two `powers` of its squares, over blocks of so many rows."""

    def __init__(self, n_rows: int, n_columns: int, powers: int = 1) -> None:
        self.slots = runtime.load().zeros((_lanes(n_rows, n_columns), powers, n_columns))

    def totals(self) -> Array:
        """A row for each power."""
        totals = runtime.load().zeros(self.slots.shape[1:])
        add_slots(totals, self.slots)
        return totals


def shift_rows(
    block: Array, shift: Shift, out_type: str, out: Array | None, sums: ColumnSums | None
) -> None:
    """Read a block of any strides once, to write it shifted, to add up its columns, or both.

    `out` is C-contiguous and may be wider than the block.
    """
    n, p = block.shape
    across, down = _thread_block(p)
    lanes, powers = (_lanes(n, p), 0) if sums is None else sums.slots.shape[:2]
    row_step, column_step = (stride // block.dtype.itemsize for stride in block.strides)
    launch(
        _shift_kernel(block.dtype.name, out_type), (-(-p // across), lanes // down), (across, down),
        block, row_step, column_step, n, p,
        shift.of_columns, shift.of_rows, shift.factors, shift.is_weighted,
        shift.scaling, out, 0 if out is None else out.shape[1],
        None if sums is None else sums.slots, np.int32(powers),
    )  # fmt: skip


def add_slots(total: Array, slots: Array, *, is_upper: bool = False, mirrors: bool = False) -> None:
    """``total += slots.sum(axis=0)`` in float64, for contiguous slots that may be padded.

    With `is_upper`, only the upper triangle is read; `mirrors` then copies it to the lower one.
    """
    groups = min(MOST_GROUPS, len(slots) // LEAST_TERMS, count("sum_threads") // total.size)
    if groups >= LEAST_GROUPS:  # so few entries would leave the card idle
        subtotals = runtime.load().zeros((groups, *total.shape))
        _add_in_groups(subtotals, slots, is_upper, mirrors=False)
        slots = subtotals
    _add_in_groups(total[None], slots, is_upper, mirrors)


def _add_in_groups(totals: Array, slots: Array, is_upper: bool, mirrors: bool) -> None:
    groups, rows, columns = totals.shape
    n_slots, slot_rows, slot_columns = slots.shape
    launch(
        _add_kernel(), (-(-rows * columns // THREADS), groups), (THREADS, 1),
        slots, slots.dtype.name == "float32", n_slots, slot_rows * slot_columns, slot_columns,
        totals, rows, columns, is_upper, mirrors,
    )  # fmt: skip
