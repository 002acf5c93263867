"""cuBLAS's matrix product on views of arrays, with a compute type of its own for each call.

CuPy's public products copy slices, cannot take float16 into float32, and obey CUPY_TF32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._backends.base import PROBE_ENTRY, PROBE_SIZE
from gpupca._backends.cuda import runtime
from gpupca._core.arrays import Array, spans
from gpupca._core.kernels import CHAIN


class _Layout(NamedTuple):
    """Of a matrix, or a stack of them. Steps count elements."""

    is_row_major: bool
    leading_step: int
    stack_step: int


def _layout(view: Array) -> _Layout:
    rows, columns = view.shape[-2:]
    row_step, column_step = (stride // view.itemsize for stride in view.strides[-2:])
    stack_step = view.strides[0] // view.itemsize if view.ndim == 3 else 0
    # The step along an axis of length 1 may be anything.
    if columns == 1 or column_step == 1:
        return _Layout(
            is_row_major=True, leading_step=row_step if rows > 1 else columns, stack_step=stack_step
        )
    return _Layout(is_row_major=False, leading_step=column_step, stack_step=stack_step)


def multiply(a: Array, b: Array, out: Array, beta: float = 0.0) -> None:
    """``out = a @ b + beta * out``, for matrices or equal stacks of them.

    The rows of `out` are contiguous, and so are the rows or the columns of each operand.
    """
    from cupy_backends.cuda.libs import cublas

    cuda = runtime.load().cuda
    codes = {2: cuda.runtime.CUDA_R_16F, 4: cuda.runtime.CUDA_R_32F, 8: cuda.runtime.CUDA_R_64F}
    given = codes[a.itemsize]
    compute = cublas.CUBLAS_COMPUTE_64F if a.itemsize == 8 else cublas.CUBLAS_COMPUTE_32F
    scalars = np.array([1, beta], out.dtype)
    rows, columns = out.shape[-2:]
    of_a = _layout(a)
    of_b = _layout(b)
    of_out = _layout(out)

    handle = cuda.device.get_cublas_handle()
    mode = cublas.getPointerMode(handle)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        # cuBLAS is column-major, and so computes out' = b' a'.
        cublas.gemmStridedBatchedEx(
            handle,
            cublas.CUBLAS_OP_N if of_b.is_row_major else cublas.CUBLAS_OP_T,
            cublas.CUBLAS_OP_N if of_a.is_row_major else cublas.CUBLAS_OP_T,
            columns, rows, a.shape[-1], scalars.ctypes.data,
            b.data.ptr, given, of_b.leading_step, of_b.stack_step,
            a.data.ptr, given, of_a.leading_step, of_a.stack_step, scalars[1:].ctypes.data,
            out.data.ptr, codes[out.itemsize], of_out.leading_step, of_out.stack_step,
            len(out) if out.ndim == 3 else 1, compute, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
    finally:
        cublas.setPointerMode(handle, mode)


def multiply_by_short_sums(block: Array, matrix: Array, out: Array) -> None:
    """``out = block @ matrix``. Left to itself, cuBLAS may add up a whole row in one chain."""
    if not (matrix.flags.c_contiguous or matrix.flags.f_contiguous):
        matrix = matrix.copy()
    for span in spans(block.shape[1], CHAIN):
        multiply(block[:, span], matrix[span, :], out, beta=float(span.start > 0))


def keeps_float32_digits(product: Callable[[Array, Array, Array], object]) -> bool:
    """Whether ``product(a, b, out)`` does. It is judged on the host, so nothing is compiled."""
    cupy = runtime.load()
    probe = np.full((PROBE_SIZE, PROBE_SIZE), PROBE_ENTRY, np.float32)
    identity = np.eye(PROBE_SIZE, dtype=np.float32)
    out = cupy.empty(probe.shape, np.float32)
    product(cupy.asarray(probe), cupy.asarray(identity), out)
    return np.array_equal(out.get(), probe)
