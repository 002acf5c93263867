"""The few words for arrays that the mathematics needs, whichever library holds them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import array_api_compat as compat

Array: TypeAlias = Any
HostArray: TypeAlias = Any  # an array in the CPU's memory
Backend: TypeAlias = Any  # a `device.Device` with its `kernels`: see `_backends/base.py`
Precision: TypeAlias = Literal["float32", "float64"]

TINY = 1e-300  # chosen: keeps a divisor above zero, and is lost beside any ordinary value

_namespaces: dict[type, Any] = {}  # asking anew each time shows in a small fit


class Element(NamedTuple):
    """An element type, described the same way for every library."""

    name: str
    size: int

    @property
    def is_float(self) -> bool:
        """Whether this is a floating-point type."""
        return "float" in self.name

    @property
    def precision(self) -> Precision:
        """The type of components and scores, which also selects the accuracy contract."""
        return "float32" if self.is_float and self.size <= 4 else "float64"

    @property
    def exceeds_float64(self) -> bool:
        """Whether a cast to float64 can lose digits."""
        return self.size > 8 or (self.size == 8 and not self.is_float)


FLOAT64 = Element("float64", 8)


def is_wider(a: Precision, b: Precision) -> bool:
    """Whether `a` has more digits than `b`."""
    return a == "float64" and b == "float32"


def namespace(values: Array) -> Any:
    """The Array API functions for these values."""
    kind = type(values)
    if kind not in _namespaces:
        # A library that conforms by itself needs no wrapper, which would be slow to import.
        if hasattr(values, "__array_namespace__"):
            _namespaces[kind] = values.__array_namespace__()
        else:
            _namespaces[kind] = compat.array_namespace(values)
    return _namespaces[kind]


def spans(count: int, length: int) -> Iterator[slice]:
    """Slices of at most `length` that cover ``range(count)`` in order."""
    return (slice(start, min(start + length, count)) for start in range(0, count, length))
