"""The compiled kernels as overrides of NumPy's, which do whatever those cannot."""

from __future__ import annotations

import functools
from typing import NamedTuple, get_args

import numpy as np

from gpupca._backends.arrays import is_sparse, to_host
from gpupca._backends.base import Backend
from gpupca._backends.cpu import native
from gpupca._backends.cpu.kernels import SUBTOTAL_ROWS, NumpyKernels
from gpupca._backends.sparse_kernels import split_rows, stays_sparse
from gpupca._core import pca
from gpupca._core.arrays import Array, HostArray, Precision
from gpupca._core.sums import CHAIN, ShiftedRows, Sums, added_up


class Rates(NamedTuple):
    """Multiples of the rates in `Speeds`, which were measured with 512-bit vectors."""

    floats: float
    integers: float
    """Of a Gram product in 16-bit integers, over the float32 rate there."""


WIDE_RATES = Rates(floats=1.0, integers=2.3)  # measured, on a prototype of the kernel
AVX2_RATES = Rates(floats=0.53, integers=0.84)  # measured
MOST_SCATTER_COLUMNS = 640  # measured: BLAS multiplies wider rows about as fast
# Measured: a block of wider rows leaves the cache, and BLAS is as fast.
MOST_PASS_COLUMNS = {"float32": 40_000, "float64": 20_000}
FLOAT64_PASS_ROWS = 36 * (CHAIN - 100)  # derived: the dense pass adds up blocks of 36 rows or more
SMALL_SIZE = 72  # measured: LAPACK solves a larger matrix about as fast


class CompiledKernels(NumpyKernels):
    """`Kernels` documents each method. Their running sums are no longer than NumPy's."""

    @property
    def description(self) -> str:
        variant = native.chosen()
        return super().description if variant is None else f"compiled, {variant.name}"

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if rows.factors is None and native.has_exact_gram(rows.values, rows.shift):
            variant = _variant_for("exact_gram", rows)
            if variant is not None:
                totals = variant.exact_gram(rows.values, rows.shift)
                return Sums(totals.sums, totals.product)
        is_narrow = rows.values.shape[1] <= MOST_SCATTER_COLUMNS
        if precision == "float64" and is_narrow and native.has_scatter(rows.values):
            variant = native.faster_at("scatter")
            if variant is not None:
                batches = split_rows(rows, SUBTOTAL_ROWS)
                return added_up(Sums(*variant.scatter(*batch)) for batch in batches)
        return super().scatter(rows, precision)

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


def _variant_of(backend: Backend) -> native.Variant | None:
    return native.chosen() if isinstance(backend.kernels, CompiledKernels) else None


def compiled_kernels(backend: Backend, element: str) -> frozenset[native.Kernel]:
    """The compiled kernels that the backend would run on values of that type."""
    variant = _variant_of(backend)
    return frozenset() if variant is None else _faster_kernels(variant, element)


@functools.cache
def _faster_kernels(variant: native.Variant, element: str) -> frozenset[native.Kernel]:
    kernels = [kernel for kernel in get_args(native.Kernel) if native.takes(kernel, element)]
    return frozenset(kernel for kernel in kernels if native.is_faster(variant, kernel))


def rates(backend: Backend) -> Rates:
    """The speed of the backend's arithmetic, going by its vector instructions."""
    variant = _variant_of(backend)
    return AVX2_RATES if variant is not None and variant.name == "avx2" else WIDE_RATES


def small_covariance(backend: Backend, X: Array, mean: Array) -> Array:
    """`pca.covariance` of float64 rows, centered as they are read if a compiled kernel can."""
    variant = native.faster_at("scatter") if isinstance(backend.kernels, CompiledKernels) else None
    if variant is None:
        return pca.covariance(pca.center(X, mean))
    _, scatter = variant.scatter(X, mean, None)
    return scatter / (len(X) - 1)


def small_eigh(backend: Backend, matrix: Array) -> tuple[HostArray, Array]:
    """`Kernels.eigh` for a small covariance. Errors may reach its size in eps of the trace."""
    variant = None
    if matrix.shape[0] <= SMALL_SIZE and isinstance(backend.kernels, CompiledKernels):
        variant = native.faster_at("eigen")
    return backend.kernels.eigh(matrix) if variant is None else variant.small_eigh(matrix)


def integer_gram(rows: ShiftedRows, seed: int) -> native.Gram | None:
    """B'B in 16-bit integers. None if this process has no such kernel for these rows."""
    variant = None if is_sparse(rows.values) else _variant_for("gram", rows)
    return None if variant is None else variant.gram(*rows, seed)
