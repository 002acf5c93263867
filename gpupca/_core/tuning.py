"""The numbers that suit the work to a device. None of them changes what is computed."""

from __future__ import annotations

import math
from typing import NamedTuple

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
    streamed_batch_bytes: float
    qr_batch_bytes: int
    has_slow_float64: bool = True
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

    def batch_bytes(self, resident: bool) -> float:
        """How much of the data one kernel call should get."""
        return self.resident_batch_bytes if resident else self.streamed_batch_bytes

    def qr_bytes(self) -> int:
        """The same for a QR factorization."""
        return self.qr_batch_bytes

    def is_worth_float32(self) -> bool:
        """Whether a scatter matrix is much cheaper in float32 than in float64."""
        return self.has_slow_float64

    def eigh_seconds(self, size: int) -> float:
        """Roughly how long a dense eigensolve takes."""
        if size <= self.host_eigh_size:
            return HOST_EIGH_START + size**2 * (size + HOST_EIGH_SMALL_PENALTY) / HOST_EIGH_RATE
        return size * self.eigh_latency + size**3 / self.eigh_rate

    def eigh_bytes(self, size: int) -> float:
        """What a dense eigensolve allocates here, and would not on the host."""
        return 0.0 if size <= self.host_eigh_size else self.eigh_workspace * size**2
