"""The CPU: NumPy with a worker for each core, and the compiled kernels where they are faster.

`kernels.py` has NumPy's own, which do whatever the compiled ones cannot.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from gpupca._backends.arrays import is_sparse, to_host
from gpupca._backends.base import BLOCKS_IN_MEMORY, Backend
from gpupca._backends.cpu import native, resources, threads
from gpupca._backends.cpu.kernels import SUBTOTAL_ROWS, NumpyKernels
from gpupca._backends.cpu.tuning import (
    HOST_TUNING,
    LEAST_SHARED_PRODUCT,
    MEMORY_SHARE,
)
from gpupca._backends.sparse_kernels import part_of, split_rows, stays_sparse
from gpupca._core.arrays import Array, Element, HostArray, Precision
from gpupca._core.device import Abilities
from gpupca._core.kernels import (
    CHAIN,
    Int16Sums,
    ShiftedRows,
    Sums,
    added_up,
)
from gpupca._core.observed import Observed

# Measured, as multiples of the rates in `Speeds`.
FLOAT_RATES = {"avx512": 0.7, "avx2": 0.53, "plain": 1.0}
INTEGER_RATES = {"avx512": 1.7, "avx2": 0.84, "plain": 0.0}
MOST_SCATTER_COLUMNS = 640  # measured: BLAS multiplies wider rows about as fast
# Measured: a block of wider rows leaves the cache, and BLAS is as fast.
MOST_PASS_COLUMNS = {"float32": 40_000, "float64": 20_000}
FLOAT64_PASS_ROWS = 36 * (CHAIN - 100)  # derived: the dense pass adds up blocks of 36 rows or more
# Measured: outside these sizes, the formulas of `pca.py` are about as fast as the kernels.
SMALL_EIGH_SIZES = range(13, 101)
STACKED_EIGH_SIZES = range(1, SMALL_EIGH_SIZES.stop)
LEAST_SMALL_ENTRIES = 4096
LEAST_PROJECTED_ROWS = 24
SPARSE_KERNELS: dict[native.Kernel, native.Kernel] = {
    "apply": "csr_apply",
    "project": "csr_project",
    "squares": "csr_squares",
}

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
            variant = self._variant_for("exact_gram", rows)
            if variant is not None:
                totals = variant.exact_gram(rows.values, rows.shift)
                return Sums(totals.first, totals.second)
        is_narrow = rows.values.shape[1] <= MOST_SCATTER_COLUMNS
        if precision == "float64" and is_narrow:
            variant = self._variant_for("scatter", rows)
            if variant is not None:
                return added_up(starmap(variant.scatter, split_rows(rows, SUBTOTAL_ROWS)))
        return super().scatter(rows, precision)

    def scatter_each(self, stack: Array, shifts: Array, factors: HostArray | None) -> Sums:
        variant = self._variant_for("scatter", ShiftedRows(stack[0]))
        if variant is None:
            return super().scatter_each(stack, shifts, factors)
        return variant.scatter_each(stack, shifts, factors)

    def int16_scatter(self, rows: ShiftedRows, seed: int) -> Int16Sums:
        variant = self._variant_for("gram", rows)
        return super().int16_scatter(rows, seed) if variant is None else variant.gram(*rows, seed)

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        variant = self._variant_for("squares", rows)
        if variant is None:
            return super().squares(rows, precision)
        # The dense kernel adds every block to one running total.
        batches = [rows] if is_sparse(rows.values) else split_rows(rows, SUBTOTAL_ROWS)
        totals = added_up(Sums(*variant.squares(*batch)) for batch in batches)
        # It adds in float64, but callers learn from these totals that the precision is too narrow.
        totals.second[totals.second > np.finfo(precision).max] = np.inf
        return totals

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        variant = self._variant_for("apply", rows)
        if variant is None or _is_too_wide(rows, precision):
            return super().apply(rows, vectors, centre, precision)
        is_one_total = precision == "float64" and not is_sparse(rows.values)
        batches = split_rows(rows, FLOAT64_PASS_ROWS) if is_one_total else [rows]
        operands = (to_host(vectors), to_host(centre), precision)
        return added_up(Sums(*variant.apply(*batch, *operands)) for batch in batches)

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        is_long = rows.values.shape[0] >= LEAST_PROJECTED_ROWS
        variant = self._variant_for("project", rows) if is_long else None
        if variant is None or _is_too_wide(rows, precision):
            return super().project(rows, matrix, minus, precision)
        return variant.project(*rows, matrix, minus, precision)

    def observe(self, values: Array, weights: HostArray | None) -> Observed:
        variant = self._variant_for("observe", ShiftedRows(values))
        if variant is None:
            return super().observe(values, weights)
        batches = split_rows(ShiftedRows(values, factors=weights), SUBTOTAL_ROWS)
        each = (variant.observe(batch.values, batch.factors) for batch in batches)
        return functools.reduce(Observed.merge, each)

    def rough_eigh(
        self, matrix: HostArray, count: int, total: float | None, spare: int
    ) -> tuple[HostArray, HostArray]:
        variant = native.faster_at("eigen")
        if variant is None:
            return super().rough_eigh(matrix, count, total, spare)
        return variant.eigenpairs(matrix, count, total, spare)

    def small_covariance(self, X: Array, mean: Array, weights: Array | None) -> Array:
        variant = native.faster_at("scatter") if X.size >= LEAST_SMALL_ENTRIES else None
        if variant is None:
            return super().small_covariance(X, mean, weights)
        rows = ShiftedRows(X, mean, None if weights is None else np.sqrt(weights))
        is_shared = X.size * X.shape[1] >= LEAST_SHARED_PRODUCT
        parts = threads.in_parts(
            lambda span: variant.scatter(*part_of(rows, span)).second,
            len(X),
            threads.usable_cores() if is_shared else 1,
        )
        return sum(parts[1:], parts[0]) / ((len(X) if weights is None else weights.sum()) - 1)

    def small_eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        sizes = SMALL_EIGH_SIZES if matrix.ndim == 2 else STACKED_EIGH_SIZES
        variant = native.faster_at("eigen") if matrix.shape[-1] in sizes else None
        if variant is not None:
            with suppress(FloatingPointError):  # if it does not converge, LAPACK may
                return variant.small_eigh(matrix)
        return super().small_eigh(matrix)

    def _variant_for(self, kernel: native.Kernel, rows: ShiftedRows) -> native.Variant | None:
        """One that has this kernel for these rows, and is faster at it than NumPy."""
        if not native.reads(rows.values):
            return None
        if not is_sparse(rows.values):
            return None if self.loses_digits(rows) else native.faster_at(kernel)
        if kernel in SPARSE_KERNELS and stays_sparse(rows):
            return native.faster_at(SPARSE_KERNELS[kernel])
        return None


def _is_too_wide(rows: ShiftedRows, precision: Precision) -> bool:
    return not is_sparse(rows.values) and rows.values.shape[1] > MOST_PASS_COLUMNS[precision]


@functools.cache
def _abilities(variant: native.Variant, element: str) -> Abilities:
    def has(kernel: native.Kernel) -> bool:
        return element in native.ELEMENTS and native.is_faster(variant, kernel)

    return Abilities(
        float_rate=FLOAT_RATES[variant.name],
        integer_rate=INTEGER_RATES[variant.name],
        has_int16=has("gram"),
        has_exact_scatter=has("exact_gram") and element in native.EXACT_RANGES,
        has_edits=has("apply"),
        has_rough_eigh=native.is_faster(variant, "eigen"),
        has_sparse_pass=has("csr_apply"),
        widest_pass=(
            MOST_PASS_COLUMNS["float32"] if has("apply") else 0,
            MOST_PASS_COLUMNS["float64"] if has("apply") else 0,
        ),
        pass_bytes=native.pass_bytes,
        scatter_bytes=_scatter_bytes if has("scatter") else None,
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

    def active(self, *, waits: bool = True) -> AbstractContextManager[Any]:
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
