"""Sums of B'B on the card, one triangle at a time. Every operand here is C-contiguous."""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from gpupca._backends.cuda import runtime
from gpupca._backends.cuda.tuning import count
from gpupca._core.arrays import Array, spans

ALIGNMENT = 8  # derived: tensor cores want leading dimensions in multiples of this


def aligned(width: int) -> int:
    """The width, rounded up to a multiple of ALIGNMENT."""
    return -(-width // ALIGNMENT) * ALIGNMENT


def panels(width: int) -> list[slice]:
    """Column ranges. cuBLAS is asked only for the pairs on and above the diagonal."""
    number = max(1, min(width // count("panel_width"), count("most_panels")))
    return list(spans(width, aligned(-(-width // number))))


def add_product(total: Array, a: Array, b: Array) -> None:
    """``total += a.T @ b``, for a float64 total and operands of any one floating type."""
    cupy = runtime.load()
    if a.dtype == np.float64:
        cupy.cublas.gemm("T", "N", a, b, out=total, beta=1.0)
        return
    product = cupy.empty(total.shape, np.float32)
    if a.dtype == np.float32:
        cupy.cublas.gemm("T", "N", a, b, out=product)
    else:
        _tensor_product(product, a, b)
    total += product


def _tensor_product(out: Array, a: Array, b: Array) -> None:
    """``out = a.T @ b`` from float16 into float32, which CuPy's public products cannot do."""
    from cupy_backends.cuda.libs import cublas

    cupy = runtime.load()
    half, single = cupy.cuda.runtime.CUDA_R_16F, cupy.cuda.runtime.CUDA_R_32F
    alpha, beta = np.ones(1, np.float32), np.zeros(1, np.float32)
    (rows, a_width), b_width = a.shape, b.shape[1]
    handle = cupy.cuda.device.get_cublas_handle()
    mode = cublas.getPointerMode(handle)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        # cuBLAS is column-major and so sees every array transposed: out' = b' (a')'.
        cublas.gemmEx(
            handle, cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T, b_width, a_width, rows,
            alpha.ctypes.data, b.data.ptr, half, b_width, a.data.ptr, half, a_width,
            beta.ctypes.data, out.data.ptr, single, b_width,
            cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
    finally:
        cublas.setPointerMode(handle, mode)


class Triangle:
    """The float64 total of B'B over blocks that arrive as column panels."""

    def __init__(self, columns: list[slice], *, padded: bool = False) -> None:
        self._cupy = runtime.load()
        self._columns = columns
        sizes = [panel.stop - panel.start for panel in columns]
        self.widths = [aligned(size) if padded else size for size in sizes]
        self._tiles = {
            (i, j): self._cupy.zeros((self.widths[i], self.widths[j]), np.float64)
            for i, j in combinations_with_replacement(range(len(columns)), 2)
        }

    def add(self, block_panels: list[Array]) -> None:
        for (i, j), tile in self._tiles.items():
            add_product(tile, block_panels[i], block_panels[j])

    def matrix(self) -> Array:
        size = self._columns[-1].stop
        if self.widths == [size]:
            return self._tiles[0, 0]
        matrix = self._cupy.empty((size, size), np.float64)
        while self._tiles:
            (i, j), tile = self._tiles.popitem()
            rows, columns = self._columns[i], self._columns[j]
            tile = tile[: rows.stop - rows.start, : columns.stop - columns.start]
            matrix[rows, columns] = tile
            matrix[columns, rows] = tile.T
        return matrix


class SyrkTriangle:
    """The same total by syrk, for blocks that arrive whole."""

    def __init__(self, width: int) -> None:
        self._cupy = runtime.load()
        self._upper = self._cupy.zeros((width, width), np.float64)

    def add(self, block_panels: list[Array]) -> None:
        # Only a C-ordered block with a C-ordered `out` is both right and copy-free in CuPy.
        (block,) = block_panels
        cupy = self._cupy
        if block.dtype == np.float64:
            cupy.cublas.syrk("T", block, out=self._upper, beta=1.0)
        else:
            self._upper += cupy.cublas.syrk(
                "T", block, out=cupy.zeros(self._upper.shape, np.float32)
            )

    def matrix(self) -> Array:
        self._upper += self._cupy.triu(self._upper, 1).T
        return self._upper
