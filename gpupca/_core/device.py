"""What the mathematics knows of the place where it runs. `_backends` provides it.

None of the numbers here changes what is computed, only how fast.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from gpupca._core.arrays import Array, Element, HostArray, Precision

# Measured: a host eigensolve of size p takes START + p^2 (p + SMALL_PENALTY) / RATE seconds.
HOST_EIGH_START = 5e-5
HOST_EIGH_SMALL_PENALTY = 700
HOST_EIGH_RATE = 8e9


class Speeds(NamedTuple):
    """Rough rates for the planner, which only compares one route with another."""

    float32: float
    """Floating-point operations per second in a large product."""
    float64: float
    memory: float
    """Bytes read per second."""
    step: float
    """Seconds of overhead in one Lanczos step."""
    start: float
    """Seconds to set a pass going."""
    sparse: float
    """The rate of a sparse product, as a share of the dense rate."""
    float16: float = 1.0
    upload: float = math.inf


class Tuning(NamedTuple):
    """One device's settings. Each backend's `tuning.py` fills them in."""

    speeds: Speeds
    krylov_width: int
    """Vectors that a Krylov pass multiplies at once."""
    block_bytes: int
    """The most that one block may take."""
    buffers: int
    """How many blocks' worth of memory a kernel uses."""
    resident_batch_bytes: float
    """How much of a matrix in memory one kernel call should get."""
    streamed_batch_bytes: float
    qr_batch_bytes: int
    has_slow_float64: bool = True
    """Whether a scatter matrix is much cheaper in float32 than in float64."""
    has_short_sums: bool = False
    """Whether kernels that can choose keep their running sums short, at some cost in speed."""
    host_eigh_size: float = math.inf
    """The largest eigenproblem that is solved on the host."""
    eigh_latency: float = 0.0
    """Seconds for each row of a larger one."""
    eigh_rate: float = math.inf
    """Its cubed rows per second."""
    eigh_workspace: float = 0.0
    """Its bytes of workspace for each entry of the matrix, beyond what the host would take."""

    def eigh_seconds(self, size: int) -> float:
        """Roughly how long a dense eigensolve takes."""
        if size <= self.host_eigh_size:
            return HOST_EIGH_START + size**2 * (size + HOST_EIGH_SMALL_PENALTY) / HOST_EIGH_RATE
        return size * self.eigh_latency + size**3 / self.eigh_rate

    def eigh_bytes(self, size: int) -> float:
        """What a dense eigensolve allocates here, and would not on the host."""
        return 0.0 if size <= self.host_eigh_size else self.eigh_workspace * size**2


class Abilities(NamedTuple):
    """What a backend's kernels can do with rows of one type, beyond the portable ones.

    A fused kernel shifts and multiplies rows as it reads them, and so holds no copy of a batch.
    """

    float_rate: float = 1.0
    """Of floating-point products, as a multiple of the rates in `Speeds`."""
    integer_rate: float = 0.0
    """Of products in 16-bit integers, as a multiple of the float32 rate in `Speeds`."""
    has_int16: bool = False
    """Whether `Kernels.int16_scatter` takes dense rows of this type."""
    has_float16: bool = False
    """Whether `Kernels.rounded_scatter` really multiplies in float16, and so saves time."""
    has_exact_scatter: bool = False
    """Whether `Kernels.scatter` multiplies dense, unweighted rows as integers."""
    has_rough_eigh: bool = False
    """Whether there is a `Kernels.rough_eigh`."""
    has_sparse_pass: bool = False
    """Whether `Kernels.apply` is fused for sparse rows."""
    widest_pass: tuple[int, int] = (0, 0)
    """The most columns for which it is fused for dense rows, in float32 and in float64."""
    pass_bytes: Callable[[int, Precision], int] | None = None
    """What a fused pass over so many columns allocates."""
    scatter_bytes: Callable[[int], int] | None = None
    """What a fused scatter of so many columns allocates. None if there is no such kernel."""


class Device(Protocol):
    """An array library on one device. `_backends.base.Backend` documents each member."""

    xp: Any
    device: Any
    tuning: Tuning

    @property
    def float64_backend(self) -> Device: ...

    @property
    def device_name(self) -> str: ...

    def multiplies_in_float32(self) -> bool: ...

    def holds(self, values: Array) -> bool: ...

    def element_of(self, values: Array) -> Element: ...

    def zeros(self, shape: tuple[int, ...], precision: Precision = "float64") -> Array: ...

    def put(self, values: Array, precision: Precision | None = None) -> Array: ...

    def to_host(self, values: Array) -> HostArray: ...

    def join(self, arrays: list[Array]) -> Array: ...

    def raw_blocks(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]: ...
