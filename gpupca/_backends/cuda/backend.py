"""CuPy on one card and one stream."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpupca._backends import sparse
from gpupca._backends.arrays import is_cupy, is_sparse, to_host
from gpupca._backends.base import BLOCKS_IN_MEMORY, Backend, Tuning
from gpupca._backends.cuda import casts, csr, gemm, runtime
from gpupca._backends.cuda.self_check import CudaKernels
from gpupca._backends.cuda.transfer import is_pinned, uploaded, uploaded_sparse
from gpupca._backends.cuda.tuning import tuned, tuning_for
from gpupca._core.arrays import Array, Precision

_keeps_float32_digits: dict[tuple[int, int], bool] = {}  # by card and CuPy's compute type


class CudaBackend(Backend):
    """Work goes to `stream`, or else to the calling thread's current one."""

    is_gpu = True
    has_float64 = True
    kernel_overrides = CudaKernels

    def __init__(
        self, index: int | None = None, stream: Any = None, tuning: Tuning | None = None
    ) -> None:
        self._cupy = runtime.load()
        self._index = self._cupy.cuda.runtime.getDevice() if index is None else index
        self._stream = stream
        super().__init__(
            importlib.import_module("array_api_compat.cupy"),
            self._cupy.cuda.Device(self._index),
            tuning or tuning_for(runtime.card(self._index)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaBackend, (None, None, self.tuning)  # on the other process's own card

    def __deepcopy__(self, memo: dict[int, Any]) -> CudaBackend:
        return self  # a copy in this process stays on its card

    @property
    def identity(self) -> tuple[Any, ...]:
        # Arrays that are still being written on one stream cannot be shared with another.
        stream = self._stream or self._cupy.cuda.get_current_stream(self._index)
        return "cupy", self._index, stream.ptr, self.tuning

    @property
    def name(self) -> str:
        return "cupy"

    @property
    def device_name(self) -> str:
        return f"cuda:{self._index}"

    def multiplies_in_float32(self) -> bool:
        setting = self._index, self._cupy._core.get_compute_type(np.float32)
        if setting not in _keeps_float32_digits:
            _keeps_float32_digits[setting] = gemm.keeps_float32_digits(
                lambda a, b, out: self._cupy.matmul(a, b, out=out)
            )
        return _keeps_float32_digits[setting]

    def with_short_sums(self) -> Backend:
        return CudaBackend(self._index, self._stream, self.tuning._replace(has_short_sums=True))

    def within(self, memory: int | None) -> Backend:
        allowed = (memory or self.available_memory()) / BLOCKS_IN_MEMORY
        return self.with_block_bytes(int(min(self.tuning.block_bytes, allowed)))

    def with_block_bytes(self, block_bytes: int) -> Backend:
        """This backend with blocks of another size."""
        tuning = self.tuning._replace(block_bytes=block_bytes, qr_batch_bytes=block_bytes)
        return CudaBackend(self._index, self._stream, tuning)

    def available_memory(self) -> float:
        with runtime.working_on(self._index, self._stream, waits=False):
            cached = self._cupy.get_default_memory_pool().free_bytes()
            return tuned("memory_share") * (self._cupy.cuda.runtime.memGetInfo()[0] + cached)

    def require_working(self) -> None:
        runtime.probe(self._index)

    def give_back_memory(self, beyond: int = 0) -> None:
        with runtime.working_on(self._index, self._stream, waits=False):
            pool = self._cupy.get_default_memory_pool()
            if pool.free_bytes() > beyond:
                pool.free_all_blocks()

    def active(self, *, waits: bool = True) -> AbstractContextManager[Any]:
        return runtime.working_on(self._index, self._stream, waits=waits)

    def holds(self, values: Array) -> bool:
        stored = values.data if is_sparse(values) else values
        return is_cupy(values) and bool(stored.device.id == self._index)

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        if not self.holds(values):
            return self._cupy.asarray(np.asarray(to_host(values), precision))
        return values if precision is None else casts.cast(values, precision)

    def staged(self, values: Array) -> Array:
        if is_sparse(values):
            return csr.cast(uploaded_sparse(values), "float64") if sparse.suits(values) else values
        if self.holds(values):
            return values
        whole = None
        length = self.kernels.block_rows(values.shape[1], "float64")
        for span, block in self.raw_blocks(values, length):
            if whole is None:
                whole = self._cupy.empty(values.shape, block.dtype)
            whole[span] = block
        return whole

    def reads_directly(self, values: Array) -> bool:
        return isinstance(values, np.ndarray) and is_pinned(values)

    def raw_blocks(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        if sparse.suits(values):
            yield from csr.dense_blocks(uploaded_sparse(values), length)
        elif self.holds(values) or is_sparse(values):
            yield from super().raw_blocks(values, length)
        else:
            yield from uploaded(values, length)
