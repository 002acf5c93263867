"""A device as the check and the benchmarks use it: its arrays, its memory and a clock."""

from __future__ import annotations

import importlib
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from gpupca._backends import Array, HostArray, backend_named
from gpupca._backends.cpu.native.kernels import SWITCH
from gpupca._backends.cuda import runtime

T = TypeVar("T")

# Timed calls, and the time after which none is begun. More lengthen the check; fewer give a noisier
# median.
MOST_ROUNDS = 7
ENOUGH_SECONDS = 0.5


class Timing(NamedTuple):
    """In seconds."""

    warm: float
    """The median of the later calls."""
    first: float
    """With any compiling, and from an empty memory pool."""


class Machine:
    """The CPU, or the card that `device` names."""

    def __init__(self, device: str) -> None:
        self._backend = backend_named(device)
        self.device = self._backend.device_name
        self.is_card = self._backend.is_gpu
        self.xp = runtime.load() if self.is_card else np
        self.name = runtime.card(self._backend.device.id).name if self.is_card else "the CPU"

    @contextmanager
    def current(self) -> Iterator[None]:
        """New arrays are made here."""
        if self.is_card:
            with self._backend.device:
                yield
        else:
            yield

    def put(self, values: HostArray) -> Array:
        return self._backend.put(values) if self.is_card else values

    @property
    def has_sparse(self) -> bool:
        return self.is_card or importlib.util.find_spec("scipy") is not None

    def sparse(self, rows: HostArray, copies: int = 1) -> Array:
        """A CSR matrix of these rows, so many times over."""
        library = importlib.import_module("cupyx.scipy.sparse" if self.is_card else "scipy.sparse")
        row_numbers, columns = np.nonzero(rows)
        lengths = np.tile(np.bincount(row_numbers, minlength=len(rows)), copies)
        parts = (
            np.tile(rows[row_numbers, columns], copies),
            np.tile(columns.astype(np.int32), copies),
            np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32),
        )
        return library.csr_matrix(tuple(map(self.put, parts)), shape=(len(lengths), rows.shape[1]))

    def failed_kernels(self) -> tuple[str, ...]:
        """A sentence for each that has failed its self-check so far."""
        return self._backend.kernels.notes

    def free_bytes(self) -> float:
        return self._backend.available_memory()

    def release(self) -> None:
        """Empty the libraries' caches of memory, so that each contender has the whole card."""
        if self.is_card:
            self._backend.give_back_memory()
            if "torch" in sys.modules:
                sys.modules["torch"].cuda.empty_cache()

    def once(self, function: Callable[[], T]) -> tuple[float, T]:
        """The seconds that a call takes to finish, and its result."""
        self._wait()
        start = time.perf_counter()
        result = function()
        self._wait()
        return time.perf_counter() - start, result

    def time(self, function: Callable[[], T]) -> tuple[Timing, T]:
        """A slow first call may be all compilation, so there is always another."""
        self.release()
        first, result = self.once(function)
        later = [self.once(function)[0]]
        while len(later) < MOST_ROUNDS and sum(later) < ENOUGH_SECONDS:
            later.append(self.once(function)[0])
        return Timing(warm=statistics.median(later), first=first), result

    def _wait(self) -> None:
        if self.is_card:
            self._backend.device.synchronize()


@contextmanager
def cpu_kernels(variant: str | None) -> Iterator[None]:
    """Use that variant of the CPU's kernels. None leaves the choice as it is."""
    before = os.environ.get(SWITCH)
    if variant is not None:
        os.environ[SWITCH] = variant
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(SWITCH, None)
        else:
            os.environ[SWITCH] = before
