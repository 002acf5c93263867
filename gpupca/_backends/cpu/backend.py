"""NumPy on the CPU, with a worker thread for each core."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from gpupca._backends.arrays import is_sparse, to_host
from gpupca._backends.base import BLOCKS_IN_MEMORY, Backend
from gpupca._backends.cpu import resources, threads
from gpupca._backends.cpu.compiled import CompiledKernels
from gpupca._backends.cpu.tuning import HOST_TUNING, MEMORY_SHARE
from gpupca._core.arrays import Array, Precision

T = TypeVar("T")
R = TypeVar("R")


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

    def workers(self) -> int:
        return threads.usable_cores()

    def map(self, function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
        return threads.ordered_map(function, items, workers)

    def holds(self, values: Array) -> bool:
        return isinstance(values, np.ndarray)

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        return np.asarray(to_host(values), dtype=precision)

    def raw_blocks(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        return super().raw_blocks(to_host(values) if is_sparse(values) else values, length)


HOST = HostBackend()
