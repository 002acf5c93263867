"""What the kernels take and give."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from gpupca._core.arrays import Array, HostArray

CHAIN = 512  # derived: a running sum of this many float32 terms is good to 1e-5 at worst
SUBTOTAL_TERMS = 64  # chosen: float64 totals drift too, so they are added in groups of this many


class ShiftedRows(NamedTuple):
    """The matrix ``B = (values - shift) * factors[:, None]``, which is only formed in blocks."""

    values: Array
    shift: HostArray | None = None
    """float64: one per column, or of shape (rows, 1) for one per row."""
    factors: HostArray | None = None
    """The root of each row's weight."""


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


def added_up(terms: Iterable[Sums]) -> Sums:
    """The total of one or more terms, by way of subtotals. The terms are used up."""
    terms = iter(terms)
    subtotals = (
        functools.reduce(Sums.plus, islice(terms, SUBTOTAL_TERMS - 1), first) for first in terms
    )
    return functools.reduce(Sums.plus, subtotals)


def shift_at(shift: Array, span: slice) -> Array:
    """The shift of these rows."""
    return shift if shift.ndim == 1 else shift[span, :]
