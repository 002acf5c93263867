"""The compiled kernels as methods on arrays."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca._backends.cpu.native import operands
from gpupca._core.arrays import Array, HostArray, Precision, spans
from gpupca._core.kernels import Int16Sums, Sums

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

    Attributes
    ----------
    name : {"avx512", "avx2", "plain"}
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
        values, shift, factors
            See `Variant`.
        seed : int
            Sets the random rounding. Batches whose results are added need different seeds, or
            their errors would not be independent.
        """
        fields = operands.dense_fields(values, shift, factors)
        totals = _no_totals(values.shape[1])
        compiled.gram(self.name, fields, False, int(seed), *totals)
        return totals

    def exact_gram(self, values: HostArray, shift: HostArray | None) -> Int16Sums:
        """Column sums and ``B.T @ B`` with no rounding at all, where `has_exact_gram` holds.

        Parameters
        ----------
        values, shift
            See `Variant`.
        """
        if not operands.has_exact_gram(values, shift):
            raise ValueError("The exact product needs 8-bit values, and a whole shift in range.")
        fields = operands.dense_fields(values, shift, None)
        totals = _no_totals(values.shape[1])
        compiled.gram(self.name, fields, True, 0, *totals)
        return totals

    def scatter(
        self, values: HostArray, shift: HostArray | None, factors: HostArray | None
    ) -> Sums:
        """``factors @ B`` and ``B.T @ B`` in float64, where `has_scatter` holds.

        Each block of 128 rows is added to one running total.

        Parameters
        ----------
        values, shift, factors
            See `Variant`.
        """
        width = values.shape[1]
        sums = np.zeros(width)
        product = np.zeros((width, width))
        compiled.scatter(self.name, operands.scatter_fields(values, shift, factors), sums, product)
        return Sums(sums, product)

    def squares(
        self, values: Array, shift: HostArray | None, factors: HostArray | None
    ) -> tuple[HostArray, HostArray]:
        """``factors @ B`` and the diagonal of ``B.T @ B``, computed in float64.

        Parameters
        ----------
        values, shift, factors
            See `Variant`. A sparse matrix that repeats an entry may raise ValueError.
        """
        sums = np.zeros(values.shape[1])
        squares = np.zeros(values.shape[1])
        if operands.is_csr(values):
            fields = operands.csr_fields(values, shift, factors)
            compiled.csr_squares(self.name, fields, sums, squares)
        else:
            fields = operands.dense_fields(values, shift, factors)
            compiled.squares(self.name, fields, sums, squares)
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
        values, shift, factors
            See `Variant`.
        vectors : ndarray of shape (count, width)
            The matrix is read once for each 16 of them.
        center : ndarray of shape (count,)
        precision : {"float32", "float64"}
            Of the products. For a dense matrix, float64 needs `has_scatter`, and each block of 36
            rows is then added to one running total. The results are float64.
        """
        is_sparse = operands.is_csr(values)
        if is_sparse:
            fields = operands.csr_fields(values, shift, factors)
        elif precision == "float32":
            fields = operands.dense_fields(values, shift, factors)
        else:
            fields = operands.scatter_fields(values, shift, factors)
        count = len(vectors)
        width = values.shape[1]
        if vectors.shape != (count, width) or center.shape != (count,):
            raise ValueError("The vectors and their center do not match the matrix.")

        vectors = operands.packed(vectors, np.float64)
        center = operands.packed(center, np.float64)
        sums = np.zeros(count)
        product = np.zeros((count, width))
        kernel = compiled.csr_apply if is_sparse else compiled.apply
        for span in spans(count, GROUP):
            group = (len(sums[span]), vectors[span], center[span], sums[span], product[span])
            kernel(self.name, fields, group, precision == "float64")
        return sums, product

    def eigenpairs(self, matrix: HostArray, count: int) -> tuple[HostArray, HostArray]:
        """The largest eigenvalues and their vectors as rows, good to float32 beside the first.

        Nothing is checked, and the vectors of a cluster need not be perpendicular.

        Parameters
        ----------
        matrix : ndarray of shape (size, size)
            Symmetric, with a norm not far below 1.
        count : int
        """
        values = np.zeros(count)
        vectors = np.zeros((count, len(matrix)))
        entries = np.ascontiguousarray(matrix, np.float64)
        compiled.eigenpairs(self.name, entries, len(matrix), count, values, vectors)
        return values, vectors

    def small_eigh(self, matrix: HostArray) -> tuple[HostArray, HostArray]:
        """All the eigenvalues, descending, and their vectors as rows, in float64.

        Parameters
        ----------
        matrix : ndarray of shape (size, size)
            Finite, symmetric and semidefinite.
        """
        size = len(matrix)
        values = np.empty(size)
        vectors = np.empty((size, size))
        entries = np.ascontiguousarray(matrix, np.float64)
        compiled.small_eigh(self.name, entries, size, values, vectors)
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
