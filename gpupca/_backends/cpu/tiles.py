"""Thin products as batches of small ones, for OpenBLAS on AVX-512.

It multiplies small matrices where they lie, and first repacks larger ones, which takes as long
as a thin product itself. Blocks here are row-major.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._backends.arrays import HostArray, is_column_major
from gpupca._backends.cpu import threads
from gpupca._core.arrays import Array
from gpupca._core.kernels import CHAIN

SMALL = 1_000_000  # derived: OpenBLAS's limit on m * n * k
NARROW = 44  # derived: the most columns for which a product over CHAIN rows is small
THIN_ROWS = 64  # chosen: the most rows in one small product
WIDEST_FACTOR = 32  # measured: with more columns, a plain product is as fast


@functools.cache
def available() -> bool:
    """Whether the BLAS in use has kernels for small matrices."""
    kernels = threads.blas_kernels()
    return bool(kernels) and kernels <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


def suit(values: Array, width: int) -> bool:
    """Whether `Tiles` beat a plain product of these values with a matrix of that width."""
    return width <= WIDEST_FACTOR and not is_column_major(values) and available()


def narrow_scatter(block: HostArray) -> HostArray:
    """B'B in float64, for a block of few columns and a multiple of CHAIN rows."""
    runs = block.reshape(-1, CHAIN, block.shape[1])
    # Leaving out a column keeps NumPy from calling syrk, which always repacks.
    lower = (runs[:, :, 1:].mT @ runs).sum(axis=0, dtype=np.float64)
    corner = np.vecdot(runs[:, :, 0], runs[:, :, 0]).sum(dtype=np.float64)
    return np.vstack([np.append(corner, lower[:, 0]), lower])


def thin_product(block: HostArray, matrix: HostArray) -> HostArray:
    """``block @ matrix``, a few rows at a time."""
    run = max(1, min(THIN_ROWS, SMALL // matrix.size))
    whole = len(block) - len(block) % run
    runs = block[:whole].reshape(-1, run, block.shape[1]) @ matrix
    return np.vstack([runs.reshape(whole, matrix.shape[1]), block[whole:] @ matrix])


class Tiles:
    """Products of blocks with one thin matrix, and sums of products with their scores.

    Each NumPy call may hand the interpreter to another thread, so a block takes few of them.
    """

    def __init__(self, matrix: HostArray, minus: HostArray, rows: int) -> None:
        p, width = matrix.shape
        # A small product is summed in one run, so a tile has at most CHAIN columns.
        count = math.ceil(max(p * rows * width / SMALL, p / CHAIN))
        size = max(1, p // count)
        whole = p - p % size
        self._ranges = [(0, whole, size)]
        if whole < p:
            self._ranges.append((whole, p, p - whole))
        self._factors = [matrix[a:b].reshape(-1, n, width) for a, b, n in self._ranges]
        self._sums = [np.zeros(factor.mT.shape, matrix.dtype) for factor in self._factors]
        self._terms = np.empty((whole // size + len(self._ranges), rows, width), matrix.dtype)
        self._terms[-1] = -minus

    def cut(self, block: HostArray) -> list[HostArray]:
        """Views of the block, as stacks of tiles of equal width."""
        return [block[:, a:b].reshape(len(block), -1, n).swapaxes(0, 1) for a, b, n in self._ranges]

    def scores(self, tiles: list[HostArray], out: HostArray) -> HostArray:
        """``block @ matrix - minus``."""
        terms = self._terms[:, : len(out)]
        start = 0
        for group, factor in zip(tiles, self._factors, strict=True):
            np.matmul(group, factor, out=terms[start : start + len(group)])
            start += len(group)
        return np.add.reduce(terms, out=out)

    def add(self, scores: HostArray, tiles: list[HostArray]) -> None:
        """Add ``scores.T @ block`` to the sums."""
        for total, group in zip(self._sums, tiles, strict=True):
            total += scores.T @ group

    def drain_into(self, total: HostArray) -> None:
        """Move the sums so far to a (width, p) total."""
        for (a, b, _), sums in zip(self._ranges, self._sums, strict=True):
            total[:, a:b] += sums.swapaxes(0, 1).reshape(len(total), -1)
            sums[:] = 0
