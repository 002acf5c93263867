"""The CPU: NumPy with a worker for each core, and the compiled kernels where they are faster.

`kernels.py` has NumPy's own, which do whatever the compiled ones cannot.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from gpupca._backends.arrays import is_sparse, to_host
from gpupca._backends.base import BLOCKS_IN_MEMORY, Backend
from gpupca._backends.cpu import native, resources, threads
from gpupca._backends.cpu.kernels import SUBTOTAL_ROWS, NumpyKernels
from gpupca._backends.cpu.tuning import (
    HOST_TUNING,
    MEMORY_SHARE,
)
from gpupca._backends.sparse_kernels import split_rows, stays_sparse
from gpupca._core.arrays import Array, Element, HostArray, Precision
from gpupca._core.device import Abilities
from gpupca._core.kernels import (
    CHAIN,
    Int16Sums,
    ShiftedRows,
    Sums,
    added_up,
)

# Measured, as multiples of the rates in `Speeds`, which are those of 512-bit vectors.
FLOAT_RATES = {"avx512": 1.0, "avx2": 0.53, "plain": 1.0}
INTEGER_RATES = {"avx512": 1.9, "avx2": 0.84, "plain": 0.0}
MOST_SCATTER_COLUMNS = 640  # measured: BLAS multiplies wider rows about as fast
# Measured: a block of wider rows leaves the cache, and BLAS is as fast.
MOST_PASS_COLUMNS = {"float32": 40_000, "float64": 20_000}
FLOAT64_PASS_ROWS = 36 * (CHAIN - 100)  # derived: the dense pass adds up blocks of 36 rows or more
# Measured: outside these sizes, the formulas of `pca.py` are about as fast as the kernels.
SMALL_EIGH_SIZES = range(13, 73)
LEAST_SMALL_ENTRIES = 4096

T = TypeVar("T")
R = TypeVar("R")
LONG_FACTORIZATION = 10**9  # chosen: rows x columns x the lesser, from about a tenth of a second


class CompiledKernels(NumpyKernels):
    """`Kernels` documents each method. Their running sums are no longer than NumPy's."""

    @property
    def description(self) -> str:
        variant = native.chosen()
        return super().description if variant is None else f"compiled, {variant.name}"

    def abilities(self, element: Element) -> Abilities:
        variant = native.chosen()
        return super().abilities(element) if variant is None else _abilities(variant, element.name)

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if rows.factors is None and native.has_exact_gram(rows.values, rows.shift):
            variant = _variant_for("exact_gram", rows)
            if variant is not None:
                totals = variant.exact_gram(rows.values, rows.shift)
                return Sums(totals.first, totals.second)
        is_narrow = rows.values.shape[1] <= MOST_SCATTER_COLUMNS
        if precision == "float64" and is_narrow and native.has_scatter(rows.values):
            variant = native.faster_at("scatter")
            if variant is not None:
                return added_up(starmap(variant.scatter, split_rows(rows, SUBTOTAL_ROWS)))
        return super().scatter(rows, precision)

    def int16_scatter(self, rows: ShiftedRows, seed: int) -> Int16Sums:
        variant = None if is_sparse(rows.values) else _variant_for("gram", rows)
        return super().int16_scatter(rows, seed) if variant is None else variant.gram(*rows, seed)

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        variant = _variant_for("csr_squares" if is_sparse(rows.values) else "squares", rows)
        if variant is None:
            return super().squares(rows, precision)
        # The dense kernel adds every block to one running total.
        batches = [rows] if is_sparse(rows.values) else split_rows(rows, SUBTOTAL_ROWS)
        totals = added_up(Sums(*variant.squares(*batch)) for batch in batches)
        # It adds in float64, but callers learn from these totals that the precision is too narrow.
        totals.second[totals.second > np.finfo(precision).max] = np.inf
        return totals

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        variant = _variant_for_pass(rows, precision)
        if variant is None:
            return super().apply(rows, vectors, centre, precision)
        is_one_total = precision == "float64" and not is_sparse(rows.values)
        batches = split_rows(rows, FLOAT64_PASS_ROWS) if is_one_total else [rows]
        operands = (to_host(vectors), to_host(centre), precision)
        return added_up(Sums(*variant.apply(*batch, *operands)) for batch in batches)

    def rough_eigh(
        self, matrix: HostArray, count: int, total: float | None, spare: int
    ) -> tuple[HostArray, HostArray]:
        variant = native.faster_at("eigen")
        if variant is None:
            return super().rough_eigh(matrix, count, total, spare)
        return variant.eigenpairs(matrix, count, total, spare)

    def small_covariance(self, X: Array, mean: Array) -> Array:
        variant = native.faster_at("scatter") if X.size >= LEAST_SMALL_ENTRIES else None
        if variant is None:
            return super().small_covariance(X, mean)
        return variant.scatter(X, mean, None).second / (len(X) - 1)

    def small_eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        variant = native.faster_at("eigen") if len(matrix) in SMALL_EIGH_SIZES else None
        return super().small_eigh(matrix) if variant is None else variant.small_eigh(matrix)


def _variant_for(kernel: native.Kernel, rows: ShiftedRows) -> native.Variant | None:
    if not native.reads(rows.values):
        return None
    if is_sparse(rows.values) and not stays_sparse(rows):
        return None
    return native.faster_at(kernel)


def _variant_for_pass(rows: ShiftedRows, precision: Precision) -> native.Variant | None:
    if is_sparse(rows.values):
        return _variant_for("csr_apply", rows)
    if rows.values.shape[1] > MOST_PASS_COLUMNS[precision]:
        return None
    if precision == "float32":
        return _variant_for("apply", rows)
    return native.faster_at("apply") if native.has_scatter(rows.values) else None


@functools.cache
def _abilities(variant: native.Variant, element: str) -> Abilities:
    def has(kernel: native.Kernel) -> bool:
        return native.takes(kernel, element) and native.is_faster(variant, kernel)

    return Abilities(
        float_rate=FLOAT_RATES[variant.name],
        integer_rate=INTEGER_RATES[variant.name],
        has_int16=has("gram"),
        has_exact_scatter=has("exact_gram"),
        has_rough_eigh=native.is_faster(variant, "eigen"),
        has_sparse_pass=has("csr_apply"),
        widest_pass=(
            MOST_PASS_COLUMNS["float32"] if has("apply") else 0,
            MOST_PASS_COLUMNS["float64"] if has("scatter") else 0,
        ),
        pass_bytes=native.pass_bytes,
        scatter_bytes=_scatter_bytes if has("gram") or has("scatter") else None,
    )


def _scatter_bytes(width: int) -> int:
    """The kernel's buffers and its total. In float64, a long batch adds a subtotal."""
    total_bytes = 8 * width**2
    in_integers = total_bytes + native.gram_bytes(width)
    if width > MOST_SCATTER_COLUMNS:
        return in_integers
    return max(in_integers, 2 * total_bytes + native.scatter_bytes(width))


class HostBackend(Backend):
    """The CPU. `HOST` is the one with no memory limit."""

    is_host = True
    has_float64 = True
    kernel_overrides = CompiledKernels

    def __init__(self, block_bytes: int = HOST_TUNING.block_bytes) -> None:
        super().__init__(np, "cpu", HOST_TUNING._replace(block_bytes=block_bytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return HostBackend, (self.tuning.block_bytes,)

    def multiplies_in_float32(self) -> bool:
        return True

    def within(self, memory: int | None) -> Backend:
        if memory is None:
            return self
        return HostBackend(min(self.tuning.block_bytes, memory // BLOCKS_IN_MEMORY))

    def available_memory(self) -> float:
        return MEMORY_SHARE * resources.memory()

    def active(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")

    def busy(self) -> AbstractContextManager[Any]:
        # BLAS threads spin after each call, and would take the cores from the next pass.
        return threads.own_cores()

    def interruptible(self, factorize: Callable[..., R], matrix: Array) -> Callable[..., R]:
        if matrix.size * min(matrix.shape) < LONG_FACTORIZATION:
            return factorize
        return lambda values: threads.interruptible(functools.partial(factorize, values))

    def workers(self) -> int:
        return threads.usable_cores()

    def map(self, function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
        return threads.ordered_map(function, items, workers)

    def all_finite(self, values: Array) -> bool:
        if self.holds(values):  # `np.sum` would take a tenth of a one-row transform
            return math.isfinite(np.add.reduce(values, axis=None))
        return super().all_finite(values)

    def holds(self, values: Array) -> bool:
        return isinstance(values, np.ndarray)

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        return np.asarray(to_host(values), dtype=precision)

    def raw_blocks(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        return super().raw_blocks(to_host(values) if is_sparse(values) else values, length)


HOST = HostBackend()
