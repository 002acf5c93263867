"""The two hand-written kernels: one reads each value once for every purpose, and one adds up."""

from __future__ import annotations

import functools
import zlib
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends.cuda import casts, runtime
from gpupca._backends.cuda.csr import SparseBlock
from gpupca._backends.cuda.tuning import count
from gpupca._core.arrays import Array
from gpupca._core.kernels import CHAIN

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
# In a thread block. Larger blocks leave multiprocessors idle on small inputs; smaller ones are too
# few threads to hide the wait for memory.
THREADS = 256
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


def shift_source(
    in_type: str, out_type: str, in_pairs: bool = False, index_type: str | None = None
) -> str:
    """The CUDA source that reads rows of one type and writes them in another.

    With an `index_type`, the rows are sparse.
    """
    is_narrow = in_type in NARROW_FLOATS and out_type != "float64"
    work = "float" if is_narrow else "double"
    # Sums beside a float16 product must be exact; beside another, they are of the same values.
    summed = work
    if out_type == "float16":
        summed = "Pair" if is_narrow and in_pairs else "double"
    lines = [
        casts.PREAMBLE,
        _HALF_SOURCE if "float16" in (in_type, out_type) else "",
        "struct BrainFloat { unsigned short bits; };",
        "struct Pair;",
        f"typedef {C_TYPES[in_type]} In;",
        f"typedef {C_TYPES[out_type]} Out;",
        f"typedef {work} Work;",
        f"typedef {summed} Sum;",
        f"typedef {C_TYPES[index_type or 'int32']} Index;",
        f"constexpr bool IS_SPARSE = {int(index_type is not None)};",
        f"constexpr bool ROUNDS = {int(out_type == 'float16')};",
        resources.files(__package__).joinpath("shift_rows.cu").read_text(),
    ]
    return "\n".join(lines)


@functools.cache
def _shift_kernel(in_type: str, out_type: str, in_pairs: bool, index_type: str | None) -> Any:
    source = shift_source(in_type, out_type, in_pairs, index_type)
    return runtime.load().RawKernel(source, "gpupca_shift_rows")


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
    seed: int = 0
    """Of the rounding to float16."""

    def at(self, span: slice) -> Shift:
        """The part of this shift that applies to a span of the rows."""
        return self._replace(
            of_rows=None if self.of_rows is None else self.of_rows[span],
            factors=None if self.factors is None else self.factors[span],
            seed=zlib.crc32(f"{self.seed} {span.start}".encode()),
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
    """Sums of each column, and with two `powers` of its squares, over blocks of so many rows.

    Beside a float16 product they are the five `Float16Figures`, and `in_pairs` has the exact ones
    taken in pairs of float32.
    """

    def __init__(
        self, n_rows: int, n_columns: int, powers: int = 1, *, in_pairs: bool = False
    ) -> None:
        self.slots = runtime.load().zeros((_lanes(n_rows, n_columns), powers, n_columns))
        self.in_pairs = in_pairs

    def totals(self) -> Array:
        """A row for each power."""
        totals = runtime.load().zeros(self.slots.shape[1:])
        add_slots(totals, self.slots)
        return totals


def shift_rows(
    block: Array | SparseBlock,
    shift: Shift,
    out_type: str,
    out: Array | None,
    sums: ColumnSums | None,
) -> None:
    """Read a block once, to write it shifted, to add up its columns, or both.

    The block is sparse, or has any strides. `out` is C-contiguous and may be wider.
    """
    n, p = block.shape
    across, down = _thread_block(p)
    lanes, powers = (_lanes(n, p), 0) if sums is None else sums.slots.shape[:2]
    index_type = None
    layout: tuple[Any, ...]
    if isinstance(block, SparseBlock):
        values = block.data
        layout = (0, 0, block.starts, block.indices)
        index_type = block.indices.dtype.name
    else:
        values = block
        layout = (*(stride // block.dtype.itemsize for stride in block.strides), None, None)
    in_pairs = sums is not None and sums.in_pairs
    kernel = _shift_kernel(values.dtype.name, out_type, in_pairs, index_type)
    launch(
        kernel, (-(-p // across), lanes // down), (across, down),
        values, *layout, n, p,
        shift.of_columns, shift.of_rows, shift.factors, shift.is_weighted,
        shift.scaling, shift.seed, out, 0 if out is None else out.shape[1],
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
