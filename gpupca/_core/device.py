"""What the mathematics knows of the place where it runs. `_backends` provides it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from gpupca._core.arrays import Array, Element, HostArray, Precision

T = TypeVar("T")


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
    """Whether `Kernels.float16_scatter` really multiplies in float16, and so saves time."""
    has_exact_scatter: bool = False
    """Whether `Kernels.scatter` multiplies dense, unweighted rows as integers."""
    has_edits: bool = False
    """Whether the kernels mark, fill and clip dense rows as they read them."""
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
    tuning: Any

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

    def interruptible(self, factorize: Callable[..., T], matrix: Array) -> Callable[..., T]: ...

    def join(self, arrays: list[Array]) -> Array: ...

    def raw_blocks(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]: ...
