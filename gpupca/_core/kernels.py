"""The formulas of `pca.py`, applied to a batch of rows one block at a time.

These kernels run on every library and are the reference. A backend may override any of them with
a faster one that gives the same result. B is the matrix that a `ShiftedRows` stands for.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from itertools import islice, starmap
from typing import NamedTuple

from gpupca._core import pca
from gpupca._core.arrays import Array, Element, HostArray, Precision, namespace, spans
from gpupca._core.device import Abilities, Device
from gpupca._core.observed import Observed
from gpupca._errors import RouteFailed

CHAIN = 512  # derived: a running sum of this many float32 terms is good to 1e-5 at worst
SUBTOTAL_TERMS = 64  # chosen: float64 totals drift too, so they are added in groups of this many
# The most float32 terms that a product of rounded values adds up: of products, and of a column.
ROUNDED_CHAINS = (64, 66)

LOW_BITS = (1 << 11) - 1  # derived: without these, a 64-bit integer fits float64's 53 bits
EXACT_SHIFT = 2**52  # derived: integers that are near a smaller shift are exact in float64
PORTABLE = Abilities()
FLOAT16_STEP = 2.0**-10  # derived: float16's spacing, over the power of two below a value
FLOAT16_SMALLEST = 2.0**-14  # derived: below this its spacing shrinks no more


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


class Int16Sums(NamedTuple):
    """The `Sums` of B's values rounded to 16-bit integers, Q, with the size of that rounding."""

    first: HostArray
    """``factors @ B``, from the values before rounding."""
    second: HostArray
    """``Q.T @ Q``, exactly symmetric."""
    squares: HostArray
    """The diagonal of ``B.T @ B``. Do not put it into `second`, whose small eigenvalues rely on
    its being the Gram matrix of something near B."""
    steps: HostArray
    """The widest spacing of the grids to which each column was rounded; 0 if it was not."""

    def plus(self, other: Int16Sums) -> Int16Sums:
        """Add in place: both operands are used up."""
        first, second = Sums(self.first, self.second).plus(Sums(other.first, other.second))
        steps = namespace(second).maximum(self.steps, other.steps)
        return Int16Sums(first, second, squares=self.squares + other.squares, steps=steps)


class Float16Figures(NamedTuple):
    """The rows of `float16_scatter`'s first result. Each is a sum down every column."""

    sums: HostArray
    """``factors @ B``, as good as in float64."""
    squares: HostArray
    """Of B, likewise."""
    added_squares: HostArray
    """What rounding added to the squares of Z."""
    fourth_powers: HostArray
    """Of Z. With the sixth, they say how large the values that matter are."""
    sixth_powers: HostArray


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


class Kernels:
    """The portable kernels on one device. Sparse rows are made dense a block at a time."""

    def __init__(self, backend: Device) -> None:
        self.backend = backend

    @property
    def description(self) -> str:
        """A few words on which kernels these are."""
        return "portable"

    @property
    def notes(self) -> tuple[str, ...]:
        """What a report should say about them."""
        return ()

    def abilities(self, element: Element) -> Abilities:
        """What the planner may count on, for rows of this type."""
        return PORTABLE

    def multiplies_in_float32(self) -> bool:
        """False if a global setting makes these kernels' float32 products drop digits."""
        return self.backend.multiplies_in_float32()

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        """Column sums and B'B."""
        blocks = self._weighted_blocks(rows, precision)
        return self._total(Sums(factors @ block, pca.scatter(block)) for factors, block in blocks)

    def scatter_each(self, stack: Array, shifts: Array, factors: HostArray | None) -> Sums:
        """`scatter` in float64 for each matrix of a stack, with its own shift and factors."""
        put = self.backend.put
        rows = pca.center(put(stack, "float64"), shifts[:, None, :])
        if factors is None:
            # One for each matrix: a card may broadcast only by building tables of pointers.
            roots = self.backend.zeros((stack.shape[0], 1, stack.shape[1])) + 1
        else:
            roots = put(factors)[:, None, :]
            rows = rows * roots.mT
        return Sums((roots @ rows)[:, 0, :], pca.scatter(rows))

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        """Column sums and the diagonal of B'B."""
        xp = self.backend.xp
        blocks = self._weighted_blocks(rows, precision)
        return self._total(
            Sums(factors @ block, xp.sum(block * block, axis=0)) for factors, block in blocks
        )

    def observe(self, values: Array, weights: HostArray | None) -> Observed:
        """What dense columns hold outside their gaps. The device must have float64."""
        backend = self.backend
        n, p = values.shape
        precision = backend.element_of(values).precision
        placed = backend.zeros((n,)) + 1 if weights is None else backend.put(weights, "float64")
        blocks = self.blocks(ShiftedRows(values), precision, self.block_rows(p, "float64"))
        each = (Observed.of(backend, block, placed[span]) for span, block in blocks)
        return functools.reduce(Observed.merge, each)

    def float16_scatter(self, rows: ShiftedRows, units: HostArray, seed: int) -> Sums:
        """`Float16Figures`, and R'R for the float16 values R near ``Z = B / units``.

        Each is rounded up or down at random, with the odds that make it right on average. The
        device must have float64.
        """
        xp = self.backend.xp
        put = self.backend.put
        scaling = put(1 / units)
        generator = namespace(units).random.default_rng(seed)

        def products(factors: Array, block: Array) -> Sums:
            scaled = block * scaling
            exponents = xp.floor(xp.log2(xp.clip(xp.abs(scaled), min=FLOAT16_SMALLEST)))
            steps = FLOAT16_STEP * 2.0**exponents
            rounded = steps * xp.floor(scaled / steps + put(generator.random(block.shape)))
            squares = scaled * scaled
            fourth_powers = squares * squares
            terms = (
                factors[:, None] * block,
                block * block,
                rounded * rounded - squares,
                fourth_powers,
                fourth_powers * squares,
            )
            return Sums(xp.stack([xp.sum(each, axis=0) for each in terms]), pca.scatter(rounded))

        return self._total(starmap(products, self._weighted_blocks(rows, "float64")))

    def int16_scatter(self, rows: ShiftedRows, seed: int) -> Int16Sums:
        """B'B from values that are rounded at random. Only a compiled kernel gains by that."""
        raise RouteFailed("its compiled kernel cannot read these rows")

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        """Column sums of the scores ``Y = B @ vectors.T - centre``, and Y'B.

        Both products are made while a block is in cache.
        """
        vectors = self.backend.put(vectors, precision)
        centre = self.backend.put(centre, precision)

        def products(factors: Array, block: Array) -> Sums:
            scores = self._scores_by_short_sums(block, vectors) - factors[:, None] * centre
            return Sums(factors @ scores, scores.T @ block)

        return self._total(starmap(products, self._weighted_blocks(rows, precision)))

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        """``B @ matrix - minus``, for operands that are already here in that precision."""
        length = self.block_rows(rows.values.shape[1], precision)
        blocks = self.blocks(rows, precision, length)
        scores = [self._scores_by_short_sums(block, matrix.T) - minus for _, block in blocks]
        return self.backend.join(scores)

    def squared_lengths(self, rows: Array) -> Array:
        """Of each row of a dense block."""
        return self.backend.xp.sum(rows * rows, axis=1)

    def product(self, left: Array, right: Array) -> Array:
        """``left @ right``, between passes, where a backend may have workers to spare."""
        return left @ right

    def times_symmetric(self, rows: Array, matrix: Array) -> Array:
        """``rows @ matrix``, for a few rows."""
        return rows @ matrix

    def eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        """Descending eigenvalues on the host, and the eigenvectors as rows."""
        matrix = self.backend.put(matrix)
        values, vectors = self.backend.interruptible(pca.eigh, matrix)(matrix)
        return self.backend.to_host(values), vectors

    def rough_eigh(
        self, matrix: HostArray, count: int, total: float | None, spare: int
    ) -> tuple[HostArray, HostArray]:
        """The leading eigenpairs, good to float32 and unchecked. Only a compiled kernel has it.

        With a `total`, they are those whose values add up to more, and `spare` others; or none,
        if that is more than `count`.
        """
        raise RouteFailed("there is no compiled eigensolver")

    def small_covariance(self, X: Array, mean: Array, weights: Array | None) -> Array:
        """The covariance of a small float64 array, whole."""
        return pca.covariance_about(X, mean, weights)

    def small_eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        """`eigh` of a small covariance, or of each in a stack.

        An error may reach its size in eps of the trace.
        """
        return self.eigh(matrix)

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        """Singular values on the host, and the right singular vectors as rows."""
        values, vectors = self.backend.interruptible(pca.svd, matrix)(matrix)
        return self.backend.to_host(values), vectors

    def qr_r(self, matrix: Array) -> Array:
        """The R of a QR factorization."""
        return self.backend.xp.linalg.qr(matrix)[1]

    def start_download(self, values: Array) -> HostArray:
        """A host copy that may be read only after something later has been brought to the host.

        A device can then make both copies with one wait.
        """
        return self.backend.to_host(values)

    def fetch(self, *arrays: Array) -> list[HostArray]:
        """Host copies of these arrays, with one wait for them all."""
        started = [self.start_download(each) for each in arrays[:-1]]
        last = self.backend.to_host(arrays[-1])
        return [*(each.copy() for each in started), last]

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        """The most terms in one running sum of `scatter`: of products, and of a column."""
        return CHAIN, CHAIN

    def block_rows(self, width: int, precision: Precision) -> int:
        """How many rows of this width make a block."""
        return max(1, min(CHAIN, self.backend.tuning.block_bytes // (8 * width)))

    def blocks(
        self, rows: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        """The blocks of B in the working precision. Each is valid until the next is taken."""
        backend = self.backend
        shift = None if rows.shift is None else backend.put(rows.shift, precision)
        factors = None if rows.factors is None else backend.put(rows.factors, precision)
        loses_digits = self.loses_digits(rows)
        for span, raw in backend.raw_blocks(rows.values, length):
            if shift is None:
                block = backend.put(raw, precision)
            elif loses_digits:
                block = self._center_then_round(raw, shift_at(shift, span), precision)
            else:
                block = pca.center(backend.put(raw, precision), shift_at(shift, span))
            if factors is not None:
                block = block * factors[span][:, None]
            yield span, block

    def dense(self, rows: ShiftedRows) -> Array:
        """The whole of B in float64. It may be the input itself."""
        ((_, block),) = self.blocks(rows, "float64", rows.values.shape[0])
        return block

    def loses_digits(self, rows: ShiftedRows) -> bool:
        """Whether casting to float64 before shifting would round away some of the spread."""
        if rows.shift is None:
            return False
        element = self.backend.element_of(rows.values)
        if not element.exceeds_float64:
            return False
        return element.is_float or bool((abs(rows.shift) >= EXACT_SHIFT).any())

    def _center_then_round(self, raw: Array, shift: Array, precision: Precision) -> Array:
        """For 64-bit integers and long doubles, which have more digits than float64."""
        put = self.backend.put
        if self.backend.element_of(raw).is_float:
            return put(pca.center(raw, shift), precision)
        low = raw & LOW_BITS
        return pca.center(put(raw - low, precision), shift) + put(low, precision)

    def _total(self, terms: Iterable[Sums]) -> Sums:
        put = self.backend.float64_backend.put
        return added_up(
            Sums(put(first, "float64"), put(second, "float64")) for first, second in terms
        )

    def _factors(self, rows: ShiftedRows, precision: Precision) -> Array:
        if rows.factors is None:
            return self.backend.zeros((rows.values.shape[0],), precision) + 1
        return self.backend.put(rows.factors, precision)

    def _weighted_blocks(
        self, rows: ShiftedRows, precision: Precision
    ) -> Iterator[tuple[Array, Array]]:
        factors = self._factors(rows, precision)
        length = self.block_rows(rows.values.shape[1], precision)
        for span, block in self.blocks(rows, precision, length):
            yield factors[span], block

    def _scores_by_short_sums(self, block: Array, vectors: Array) -> Array:
        """No running sum that is left to the library is longer than CHAIN."""
        first, *rest = spans(block.shape[1], CHAIN)
        scores = pca.scores(block[:, first], vectors[:, first])
        for span in rest:
            scores = scores + pca.scores(block[:, span], vectors[:, span])
        return scores
