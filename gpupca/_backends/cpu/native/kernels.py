"""The compiled kernels as methods on arrays: which variant runs, and which matrices it reads."""

from __future__ import annotations

import functools
import importlib
import math
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpupca._backends.cpu.native import self_check
from gpupca._backends.cpu.native.operands import fields_of, has_exact_gram, is_csr, packed
from gpupca._core.arrays import Array, HostArray, Precision, spans
from gpupca._core.kernels import Int16Sums, Sums
from gpupca._core.observed import Observed
from gpupca._errors import DeviceError

try:
    compiled: Any = importlib.import_module("gpupca._backends.cpu.native._compiled")
except ImportError:  # installed without a C compiler
    compiled = None

GROUP = 16  # derived: as in kernels.h, the vectors that one pass takes
# Derived from the C sources: their buffers, and the most columns by which they round a width up.
GRAM_COLUMN_BYTES = 560
GRAM_STRIP_BYTES = 1 << 15
GRAM_PADDING = 32
SCATTER_COLUMN_BYTES = 1100
PASS_COLUMN_BYTES = {"float32": 650, "float64": 1160}
PASS_PADDING = 256
# Derived from the C sources: what a block of a column-major matrix takes beyond those.
LONG_BLOCK_ROWS = 384
LONG_BLOCK_BYTES = 2 << 20

Kernel = Literal[
    "gram", "exact_gram", "scatter", "apply", "project", "squares", "observe",
    "csr_apply", "csr_project", "csr_squares", "eigen",
]  # fmt: skip

SWITCH = "GPUPCA_KERNELS"
VARIANTS = ("avx512", "avx2", "plain")  # the best first
# Measured by bench/native.py. Plain C is no match for BLAS.
FASTER_IN_PLAIN_C = frozenset({"squares", "observe", "csr_apply", "csr_project", "csr_squares"})


def gram_bytes(width: int) -> int:
    """What a Gram product allocates beside its result."""
    padded = width + GRAM_PADDING
    return 2 * padded**2 + GRAM_COLUMN_BYTES * padded + GRAM_STRIP_BYTES


def scatter_bytes(width: int) -> int:
    """What a float64 product allocates beside its result."""
    padded = width + GRAM_PADDING
    return 4 * padded**2 + SCATTER_COLUMN_BYTES * padded


def pass_bytes(width: int, precision: Precision) -> int:
    """The most that a dense or sparse pass allocates in C."""
    long_block = min(LONG_BLOCK_BYTES, LONG_BLOCK_ROWS * width * np.dtype(precision).itemsize)
    return PASS_COLUMN_BYTES[precision] * (width + PASS_PADDING) + long_block


@dataclass(frozen=True)
class Variant:
    """The kernels for one instruction set.

    Each works on ``B = (values - shift) * factors[:, None]`` without forming it, on the calling
    thread and with the GIL released. `values` is a matrix that `reads` accepts. `shift` is None, of
    shape (width,), or for dense values of shape (rows, 1). `factors` is None or of shape (rows,).
    A malformed sparse matrix raises ValueError.
    """

    name: str

    def gram(
        self, values: HostArray, shift: HostArray | None, factors: HostArray | None, seed: int
    ) -> Int16Sums:
        """Column sums and ``B.T @ B`` of a dense matrix, multiplied in 16-bit integers.

        A column that holds NaN or infinity, or whose squares overflow or underflow float32, has an
        entry on the product's diagonal that is not finite.

        Parameters
        ----------
        seed : int
            Sets the random rounding. Batches whose results are added need different seeds, or
            their errors would not be independent.
        """
        fields = fields_of(values, shift, factors)
        totals = _no_totals(values.shape[1])
        compiled.gram(self.name, fields, False, int(seed), *totals)
        return totals

    def exact_gram(self, values: HostArray, shift: HostArray | None) -> Int16Sums:
        """Column sums and ``B.T @ B`` with no rounding at all, where `has_exact_gram` holds."""
        if not has_exact_gram(values, shift):
            raise ValueError("The exact product needs 8-bit values, and a whole shift in range.")
        fields = fields_of(values, shift, None)
        totals = _no_totals(values.shape[1])
        compiled.gram(self.name, fields, True, 0, *totals)
        return totals

    def scatter(
        self, values: HostArray, shift: HostArray | None, factors: HostArray | None
    ) -> Sums:
        """``factors @ B`` and ``B.T @ B`` of a dense matrix, in float64.

        Each block of 128 rows is added to one running total.
        """
        width = values.shape[1]
        sums = np.zeros(width)
        product = np.zeros((width, width))
        compiled.scatter(self.name, fields_of(values, shift, factors), 1, sums, product)
        return Sums(sums, product)

    def scatter_each(self, stack: HostArray, shifts: HostArray, factors: HostArray | None) -> Sums:
        """`scatter` for each matrix of a stack, which has a row of `shifts` and of `factors`."""
        count, _, width = stack.shape
        sums = np.empty((count, width))
        products = np.empty((count, width, width))
        fields = fields_of(stack.reshape(-1, width), shifts.ravel(), factors)
        compiled.scatter(self.name, fields, count, sums, products)
        return Sums(sums, products)

    def squares(
        self, values: Array, shift: HostArray | None, factors: HostArray | None
    ) -> tuple[HostArray, HostArray]:
        """``factors @ B`` and the diagonal of ``B.T @ B``, computed in float64.

        A sparse matrix that repeats an entry may raise ValueError.
        """
        sums = np.zeros(values.shape[1])
        squares = np.zeros(values.shape[1])
        kernel = compiled.csr_squares if is_csr(values) else compiled.squares
        kernel(self.name, fields_of(values, shift, factors), sums, squares)
        return sums, squares

    def apply(
        self,
        values: Array,
        shift: HostArray | None,
        factors: HostArray | None,
        vectors: HostArray,
        center: HostArray,
        precision: Precision,
    ) -> tuple[HostArray, HostArray]:
        """``factors @ Y`` and ``Y.T @ B``, for ``Y = B @ vectors.T - outer(factors, center)``.

        Parameters
        ----------
        vectors : ndarray of shape (count, width)
            The matrix is read once for each 16 of them.
        center : ndarray of shape (count,)
        precision : {"float32", "float64"}
            Of the products. For a dense matrix in float64, each block of 36 rows is added to one
            running total. The results are float64.
        """
        fields = fields_of(values, shift, factors)
        count = len(vectors)
        width = values.shape[1]
        if vectors.shape != (count, width) or center.shape != (count,):
            raise ValueError("The vectors and their center do not match the matrix.")

        vectors = packed(vectors, np.float64)
        center = packed(center, np.float64)
        sums = np.zeros(count)
        product = np.zeros((count, width))
        kernel = compiled.csr_apply if is_csr(values) else compiled.apply
        for span in spans(count, GROUP):
            group = (len(sums[span]), vectors[span], center[span], sums[span], product[span])
            kernel(self.name, fields, group, precision == "float64")
        return sums, product

    def project(
        self,
        values: Array,
        shift: HostArray | None,
        factors: HostArray | None,
        matrix: HostArray,
        minus: HostArray,
        precision: Precision,
    ) -> HostArray:
        """``B @ matrix - minus``, in this precision."""
        count = matrix.shape[1]
        scores = np.empty((values.shape[0], count), precision)
        operands = (count, packed(matrix, precision), packed(minus, precision), scores)
        kernel = compiled.csr_project if is_csr(values) else compiled.project
        kernel(self.name, fields_of(values, shift, factors), operands, precision == "float64")
        return scores

    def observe(self, values: Array, weights: HostArray | None) -> Observed:
        """What the columns of a dense matrix hold outside their gaps."""
        figures = np.zeros((len(Observed._fields), values.shape[1]))
        compiled.observe(self.name, fields_of(values, None, weights), figures)
        weight, mean, lowest, highest, gaps = figures
        return Observed(weight, mean, lowest, highest, has_gaps=gaps > 0)

    def eigenpairs(
        self, matrix: HostArray, count: int, total: float | None = None, spare: int = 0
    ) -> tuple[HostArray, HostArray]:
        """The largest eigenvalues and their vectors as rows, good to float32 beside the first.

        Nothing is checked, and the vectors of a cluster need not be perpendicular.

        Parameters
        ----------
        matrix : ndarray of shape (size, size)
            Symmetric, with a norm not far below 1.
        count : int
        total : float, optional
            Stop `spare` pairs after the values add up to more. If that would take more than
            `count` pairs, there are none.
        spare : int
        """
        values = np.full(count, np.nan)  # which stays where no pair is found
        vectors = np.zeros((count, len(matrix)))
        entries = np.ascontiguousarray(matrix, np.float64)
        wanted = (count, spare, np.inf if total is None else total)
        compiled.eigenpairs(self.name, entries, len(matrix), wanted, values, vectors)
        found = count if total is None else np.count_nonzero(~np.isnan(values))
        return values[:found], vectors[:found]

    def small_eigh(self, matrix: HostArray) -> tuple[HostArray, HostArray]:
        """All the eigenvalues, descending, and their vectors as rows, in float64.

        Parameters
        ----------
        matrix : ndarray of shape (size, size), or a stack of them
            Finite, symmetric and semidefinite.
        """
        values = np.empty(matrix.shape[:-1])
        vectors = np.empty(matrix.shape)
        entries = np.ascontiguousarray(matrix, np.float64)
        count = math.prod(matrix.shape[:-2])
        compiled.small_eigh(self.name, entries, count, matrix.shape[-1], values, vectors)
        return values, vectors

    def run_peak_loop(self, is_integer: bool, rounds: int) -> float:
        """Do arithmetic on registers alone, for benchmarks, and return the operations done.

        Parameters
        ----------
        is_integer : bool
            Whether to multiply 16-bit integers, or float32.
        rounds : int
        """
        return compiled.peak(self.name, is_integer, rounds)


def _no_totals(width: int) -> Int16Sums:
    return Int16Sums(
        first=np.zeros(width),
        second=np.zeros((width, width)),
        squares=np.zeros(width),
        steps=np.zeros(width),
    )


def is_supported(name: str) -> bool:
    """Whether the extension is installed, and this processor has the variant's instructions."""
    return compiled is not None and compiled.is_supported(name)


@functools.cache
def _is_usable(name: str) -> bool:
    return is_supported(name) and (
        name == "plain" or self_check.agree(Variant(name), Variant("plain"))
    )


def available() -> tuple[Variant, ...]:
    """The variants that run here and pass their check, the best first."""
    return tuple(Variant(name) for name in VARIANTS if _is_usable(name))


def chosen() -> Variant | None:
    """The variant that GPUPCA_KERNELS names, or else the best one. None means NumPy.

    Raises
    ------
    DeviceError
        If the variable names a variant that cannot be used here.
    """
    name = os.environ.get(SWITCH, "").strip().lower()
    if name in ("", "auto"):
        return next((Variant(name) for name in VARIANTS if _is_usable(name)), None)
    if name == "numpy":
        return None
    if name in VARIANTS and _is_usable(name):
        return Variant(name)
    usable = ", ".join([*(variant.name for variant in available()), "numpy"])
    raise DeviceError(
        f"{SWITCH} is {name!r}, but this installation and processor have no such kernels. "
        f"Unset it, or set it to one of: {usable}."
    )


def is_faster(variant: Variant, kernel: Kernel) -> bool:
    """Whether a compiled kernel beats the same work done by NumPy, BLAS or SciPy."""
    return variant.name != "plain" or kernel in FASTER_IN_PLAIN_C


def faster_at(kernel: Kernel) -> Variant | None:
    """The chosen variant, if it `is_faster` at this kernel."""
    variant = chosen()
    return variant if variant is not None and is_faster(variant, kernel) else None
