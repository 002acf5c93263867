"""What the mathematics asks of the place where it runs. `_backends` provides it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from gpupca._core.arrays import Array, Element, HostArray, Precision
from gpupca._core.tuning import Tuning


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
