"""What the kernels take and give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpupca._backend import sparse
from gpupca._backend.arrays import Array, HostArray, element_of

CHAIN = 512  # a running sum of this many float32 terms is good to 1e-5 at worst


class Slab(NamedTuple):
    """The matrix ``(values - shift) * factors[:, None]``, which is only ever formed in blocks."""

    values: Array
    shift: HostArray | None = None
    """float64: one per column, or of shape (rows, 1) for one per row."""
    factors: HostArray | None = None

    def stays_sparse(self) -> bool:
        return sparse.suits(self.values) and (self.shift is None or self.shift.ndim == 1)

    def loses_digits(self) -> bool:
        """Whether casting to float64 before shifting would round away part of the spread."""
        element = element_of(self.values.dtype)
        if self.shift is None or not element.exceeds_float64:
            return False
        return element.is_float or bool(np.abs(self.shift).max() >= 2**52)


class Sums(NamedTuple):
    """A kernel's totals over rows, in float64: weighted column sums, and sums of products."""

    first: Array
    second: Array

    def plus(self, other: Sums) -> Sums:
        """Add in place: both operands are used up."""
        first, second = self
        first += other.first
        second += other.second
        return Sums(first, second)


def spans(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def shift_at(shift: Array, span: slice) -> Array:
    return shift if shift.ndim == 1 else shift[span, :]
