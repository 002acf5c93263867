"""What the kernels take and give."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpupca._backends import sparse
from gpupca._backends.arrays import Array, HostArray, element_of, is_sparse

CHAIN = 512  # a running sum of this many float32 terms is good to 1e-5 at worst
SUBTOTAL_TERMS = 64  # float64 totals of runs drift too, so they are added in groups


class ShiftedRows(NamedTuple):
    """The matrix ``(values - shift) * factors[:, None]``, which is only ever formed in blocks."""

    values: Array
    shift: HostArray | None = None
    """float64: one per column, or of shape (rows, 1) for one per row."""
    factors: HostArray | None = None

    def stays_sparse(self) -> bool:
        return sparse.suits(self.values) and (self.shift is None or self.shift.ndim == 1)

    def rows(self, span: slice) -> ShiftedRows:
        shift = None if self.shift is None else shift_at(self.shift, span)
        factors = None if self.factors is None else self.factors[span]
        if is_sparse(self.values):
            return ShiftedRows(sparse.rows_of(self.values, span), shift, factors)
        return ShiftedRows(self.values[span, :], shift, factors)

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


def added_up(terms: Iterable[Sums]) -> Sums:
    """The total of one or more terms, by way of subtotals. The terms are used up."""
    terms = iter(terms)
    subtotals = (
        functools.reduce(Sums.plus, islice(terms, SUBTOTAL_TERMS - 1), first) for first in terms
    )
    return functools.reduce(Sums.plus, subtotals)


def spans(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def shift_at(shift: Array, span: slice) -> Array:
    return shift if shift.ndim == 1 else shift[span, :]
