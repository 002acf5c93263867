"""A backend: an array library on one device, with its kernels and its tuning."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

import array_api_compat as compat
import numpy as np

from gpupca._backends import arrays, overrides, sparse, tracing
from gpupca._backends.arrays import to_host
from gpupca._core.arrays import Array, Element, Precision, namespace, spans
from gpupca._core.kernels import Kernels

T = TypeVar("T")
R = TypeVar("R")

# Measured: a host eigensolve of size p takes START + p^2 (p + SMALL_PENALTY) / RATE seconds.
HOST_EIGH_START = 5e-5
HOST_EIGH_SMALL_PENALTY = 700
HOST_EIGH_RATE = 1.3e10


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
    """The numbers that suit the work to a device. None of them changes what is computed."""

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


# For a device of which nothing is known. The speeds were measured on a CPU; the sizes are chosen.
DEFAULT_TUNING = Tuning(
    speeds=Speeds(float32=3.2e11, float64=1.5e11, memory=3e10, step=4e-4, start=3e-4, sparse=0.08),
    krylov_width=16,
    block_bytes=16 << 20,
    buffers=2,
    resident_batch_bytes=32 << 20,
    streamed_batch_bytes=8 << 20,
    qr_batch_bytes=1 << 20,
)
BLOCKS_IN_MEMORY = 32  # chosen: under a memory limit, a block takes at most this share of it
# Chosen: between calls that come in a loop, so much may stay cached, which saves allocating it.
REUSED_BYTES = 64 << 20
PROBE_ENTRY = 1 + 2.0**-18  # derived: float32 holds it, and TF32 and the 16-bit types do not
PROBE_SIZE = 128  # chosen: large enough for a library to use tensor cores


class Backend:
    """Puts arrays on one device. `kernels` computes there, and `tuning` says in what sizes.

    Two backends are equal if they can share arrays and settings.
    """

    is_host = False
    is_gpu = False
    kernel_overrides: Callable[[Any], Kernels] = Kernels

    # `_core` names no array library, so it asks these questions through the backend.
    to_host = staticmethod(arrays.to_host)
    is_sparse = staticmethod(arrays.is_sparse)
    take = staticmethod(arrays.take)
    copied = staticmethod(arrays.copied)

    def __init__(self, xp: Any, device: Any, tuning: Tuning = DEFAULT_TUNING) -> None:
        self.xp = xp
        self.device = device
        self.tuning = tuning

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Backend) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash((self.name, self.device_name))

    @property
    def identity(self) -> tuple[Any, ...]:
        """What equality compares, as it is now: a key for arrays that are cached."""
        return self.xp, str(self.device), self.tuning

    @property
    def kernels(self) -> Kernels:
        """This backend's own kernels, or the portable ones if overrides are switched off."""
        return self.kernel_overrides(self) if overrides.enabled else Kernels(self)

    @property
    def name(self) -> str:
        """The array library."""
        return str(self.xp.__name__).removeprefix("array_api_compat.").partition(".")[0]

    @property
    def device_name(self) -> str:
        """The device, as the report gives it."""
        return str(self.device)

    # Precision.

    @functools.cached_property
    def has_float64(self) -> bool:
        """Whether this device can hold float64."""
        if self.name == "jax":  # its inspection API ignores the x64 switch
            return self.element_of(self.xp.asarray(np.zeros(0))).size == 8
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.device)

    @property
    def float64_backend(self) -> Backend:
        """Where the float64 totals and factorizations live."""
        return self

    def at(self, precision: Precision) -> Backend:
        """The backend that multiplies in this precision."""
        return self if precision == "float32" or self.has_float64 else self.float64_backend

    def multiplies_in_float32(self) -> bool:
        """False if a global setting makes the library's ``@`` drop digits, as TF32 does."""
        probe = self.zeros((PROBE_SIZE, PROBE_SIZE), "float32") + PROBE_ENTRY
        identity = self.xp.eye(PROBE_SIZE, dtype=probe.dtype, device=self.device)
        return bool(self.xp.all(probe @ identity == PROBE_ENTRY))

    def with_short_sums(self) -> Backend:
        """This backend with its shortest running sums, which drift the least."""
        return self

    # Memory and threads.

    def within(self, memory: int | None) -> Backend:
        """This backend with blocks small enough for a memory limit."""
        return self

    def available_memory(self) -> float:
        """What a fit may use by default, in bytes."""
        return math.inf

    def require_working(self) -> None:
        """Raise `DeviceError` unless a small trial succeeds here."""

    def give_back_memory(self, beyond: int = 0) -> None:
        """Let other libraries have the memory that this one caches, if it is over so many bytes."""

    def active(self, *, waits: bool = True) -> AbstractContextManager[Any]:
        """The context for any work here. Overflow is found from the totals, so it is quiet.

        If it `waits`, the work is over when it ends, and any stream may use the results.
        """
        return self._in_full_precision()

    @contextmanager
    def _in_full_precision(self) -> Iterator[None]:
        with np.errstate(all="ignore"), tracing.full_precision(self.name, self.device):
            yield

    def busy(self) -> AbstractContextManager[Any]:
        """The context for a series of passes with small products between them."""
        return nullcontext()

    def interruptible(self, factorize: Callable[..., R], matrix: Array) -> Callable[..., R]:
        """The function, made to hear Ctrl-C if it will take long over this matrix."""
        return factorize

    def workers(self) -> int:
        """How many batches can be worked on at once."""
        return 1

    def map(self, function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
        """Map in order, on at most so many workers."""
        yield from map(function, items)

    # Arrays.

    def dtype(self, precision: str) -> Any:
        """The library's type of this name."""
        return getattr(self.xp, precision)

    def element_of(self, values: Array) -> Element:
        """The type of these values' entries."""
        return arrays.element_of(values.dtype)

    def zeros(self, shape: tuple[int, ...], precision: Precision = "float64") -> Array:
        """A new array here."""
        return self.xp.zeros(shape, dtype=self.dtype(precision), device=self.device)

    def holds(self, values: Array) -> bool:
        """Whether the values are of this library and on this device."""
        return namespace(values) is self.xp and compat.device(values) == self.device

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        """The values here, copied only if they are elsewhere or of another type."""
        if not self.holds(values):
            host = np.array(to_host(values), dtype=precision, order="C")
            return self.xp.asarray(host, device=self.device)
        if precision is None:
            return values
        return self.xp.astype(values, self.dtype(precision), copy=False)

    def staged(self, values: Array) -> Array:
        """The values in the place from which many passes are cheapest."""
        return values

    def reads_directly(self, values: Array) -> bool:
        """Whether these values are elsewhere, and come here at no more cost than a copy there."""
        return False

    def raw_blocks(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        """Dense blocks on this device, in their own type. Each is valid until the next is taken."""
        is_sparse = arrays.is_sparse(values)
        for span in spans(values.shape[0], length):
            block = sparse.rows_of(values, span).toarray() if is_sparse else values[span, :]
            yield span, self.put(block)

    def join(self, arrays: list[Array]) -> Array:
        """The arrays one below another. A single one is not copied."""
        return arrays[0] if len(arrays) == 1 else self.xp.concat(arrays, axis=0)

    def all_finite(self, values: Array) -> bool:
        """False may also mean that their sum overflows."""
        return math.isfinite(float(namespace(values).sum(values)))
