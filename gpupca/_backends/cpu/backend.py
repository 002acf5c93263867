"""The tuned NumPy path: cache-sized blocks in a reused buffer, syrk, and all cores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from gpupca._backends.arrays import (
    Array,
    HostArray,
    Precision,
    element_of,
    is_column_major,
    is_sparse,
    to_host,
)
from gpupca._backends.base import Backend
from gpupca._backends.cpu import runs as host_runs
from gpupca._backends.cpu import threads
from gpupca._backends.cpu import tiles as host_tiles
from gpupca._backends.shifted import (
    CHAIN,
    SUBTOTAL_TERMS,
    ShiftedRows,
    Sums,
    added_up,
    shift_at,
    spans,
)

T = TypeVar("T")
R = TypeVar("R")

SYRK_ROWS = 4096
CACHE_BYTES = 1 << 20
SUM_CHAIN = 128
SUBTOTAL_ROWS = SUBTOTAL_TERMS * CHAIN


class HostBackend(Backend):
    is_host = True
    has_float64 = True

    def __init__(self, block_bytes: int = 64 << 20) -> None:
        super().__init__(np, "cpu")
        self.block_bytes = block_bytes

    @property
    def float64_backend(self) -> Backend:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return HostBackend, (self.block_bytes,)

    def within(self, memory: int | None) -> Backend:
        return self if memory is None else HostBackend(min(self.block_bytes, memory // 32))

    def busy(self) -> AbstractContextManager[Any]:
        # BLAS threads spin after each call, and would take the cores from the next pass.
        return threads.own_cores()

    def workers(self) -> int:
        return threads.usable_cores()

    def map(self, function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
        return threads.ordered_map(function, items, workers)

    def holds(self, values: Array) -> bool:
        return isinstance(values, np.ndarray)

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        return np.asarray(to_host(values), dtype=precision)

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        # In float64, adding up the short runs of a column drifts as much as the runs do.
        return CHAIN, SUM_CHAIN if precision == "float32" else CHAIN

    def multiplies_in_float32(self) -> bool:
        return True

    def block_rows(self, width: int, precision: Precision) -> int:
        return max(1, min(SYRK_ROWS, self.block_bytes // (8 * width)))

    def _scatter_rows(self, width: int, precision: Precision) -> int:
        """Longer blocks spare calls on narrow rows, and handling of the product on wide ones."""
        row_bytes = width * np.dtype(precision).itemsize
        runs = min(4, max(1, 2 * CACHE_BYTES // (SYRK_ROWS * row_bytes), width // 192))
        return max(1, min(runs * SYRK_ROWS, self.block_bytes // row_bytes))

    def _cached_rows(self, values: Array, precision: Precision, least: int) -> int:
        """A block length for kernels that read a block twice and do little with it."""
        if is_column_major(values):
            least = CHAIN
        row_bytes = values.shape[1] * (4 if precision == "float32" else 8)
        most = self.block_rows(values.shape[1], precision)
        return min(max(least, CACHE_BYTES // row_bytes), most)

    def blocks(
        self, slab: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        values, shift, factors = slab
        if slab.loses_digits():
            yield from self._huge_blocks(slab, length)
            return
        order: Any = "F" if is_column_major(values) else "C"
        buffer, shift = None, None if shift is None else shift.astype(precision)
        for span, piece in self.pieces(values, length):
            if shift is None and factors is None and _suits_blas(piece, precision):
                yield span, piece
                continue
            buffer = np.empty(piece.shape, precision, order) if buffer is None else buffer
            block = buffer[: len(piece)]
            if shift is None or piece.dtype != block.dtype:
                np.copyto(block, piece, casting="unsafe")
                piece = block
            if shift is not None:
                _subtract(piece, shift_at(shift, span), block)
            if factors is not None:
                block *= factors[span, None].astype(precision)
            yield span, block

    def _huge_blocks(self, slab: ShiftedRows, length: int) -> Iterator[tuple[slice, Array]]:
        """Shift first and round after, for values with more digits than float64."""
        if not element_of(slab.values.dtype).is_float:
            yield from super().blocks(slab, "float64", length)
            return
        for span, piece in self.pieces(slab.values, length):
            block = (piece - shift_at(slab.shift, span)).astype(np.float64)
            yield span, block if slab.factors is None else block * slab.factors[span, None]

    def scatter(self, slab: ShiftedRows, precision: Precision) -> Sums:
        p = slab.values.shape[1]
        length = self._scatter_rows(p, precision)
        tiled = p <= host_tiles.NARROW and slab.values.shape[0] > length and host_tiles.available()
        first = np.zeros(p)
        second = np.zeros((p, p))
        scratch = np.empty((p, p), precision)
        for span, block in self.blocks(slab, precision, length):
            if tiled and len(block) % CHAIN == 0 and block.flags.c_contiguous:
                second += host_tiles.narrow_scatter(block)
            else:
                host_runs.add_scatter(block, second, scratch)
            first += _column_sums(block, None if slab.factors is None else slab.factors[span])
        return Sums(first, second)

    def squares(self, slab: ShiftedRows, precision: Precision) -> Sums:
        if slab.stays_sparse():
            return super().squares(slab, precision)
        if _needs_subtotals(slab, precision):
            return added_up(self.squares(part, precision) for part in _parts(slab))
        p = slab.values.shape[1]
        first, second = np.zeros(p), np.zeros(p)
        length = min(CHAIN, self._cached_rows(slab.values, precision, 32))
        for span, block in self.blocks(slab, precision, length):
            first += _column_sums(block, None if slab.factors is None else slab.factors[span])
            second += np.einsum("ij,ij->j", block, block)
        return Sums(first, second)

    def apply(self, slab: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        if slab.stays_sparse():
            return super().apply(slab, vectors, centre, precision)
        if _needs_subtotals(slab, precision):
            return added_up(self.apply(part, vectors, centre, precision) for part in _parts(slab))
        columns = np.ascontiguousarray(to_host(vectors).T, precision)
        centre, (n, _) = self.put(centre, precision), slab.values.shape
        factors = None if slab.factors is None else slab.factors.astype(precision)
        first, second = np.zeros(len(centre)), np.zeros(vectors.shape)
        length = min(CHAIN, self._cached_rows(slab.values, precision, 256))
        if factors is None and host_tiles.suit(slab.values, len(centre)):
            length = min(CHAIN // 2, self._cached_rows(slab.values, precision, 64))
            tiles, run = host_tiles.Tiles(columns, centre, length), length * 64
            scores = np.empty((min(run, n), len(centre)), precision)
            for span, block in self.blocks(slab, precision, length):
                parts, start = tiles.cut(block), span.start % run
                tiles.add(tiles.scores(parts, scores[start : start + len(block)]), parts)
                if span.stop % run == 0 or span.stop == n:
                    tiles.drain_into(second)
                    first += _column_sums(scores[: start + len(block)], None)
            return Sums(first, second)
        for span, block in self.blocks(slab, precision, length):
            scores = host_runs.product(block, columns)
            scores -= centre if factors is None else factors[span, None] * centre
            first += _column_sums(scores, None if factors is None else factors[span])
            second += scores.T @ block
        return Sums(first, second)

    def project(
        self, slab: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        if slab.stays_sparse():
            return super().project(slab, matrix, minus, precision)
        scores = np.empty((slab.values.shape[0], matrix.shape[1]), precision)
        length = self._cached_rows(slab.values, precision, 1024)
        for span, block in self.blocks(slab, precision, length):
            product = host_runs.product(block, matrix, scores[span])
            product -= minus
        return scores

    def pieces(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        return super().pieces(to_host(values) if is_sparse(values) else values, length)

    def times_symmetric(self, rows: Array, matrix: Array) -> Array:
        # Small products run on one thread, so they win only while BLAS is held to one.
        tiled = len(rows) * len(matrix) <= host_tiles.SMALL // 32 and threads.blas_threads() == 1
        if tiled and host_tiles.suit(matrix, len(rows)):
            return np.ascontiguousarray(host_tiles.thin_product(matrix, rows.T.copy()).T)
        return rows @ matrix

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        try:
            return super().svd(matrix)
        except np.linalg.LinAlgError:  # divide and conquer fails on rare matrices; try another
            left, values, _ = np.linalg.svd(matrix[::-1].T, full_matrices=False)
            return values, left.T

    def qr_r(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")


def _needs_subtotals(slab: ShiftedRows, precision: Precision) -> bool:
    return precision == "float64" and slab.values.shape[0] > SUBTOTAL_ROWS


def _parts(slab: ShiftedRows) -> Iterator[ShiftedRows]:
    return map(slab.rows, spans(slab.values.shape[0], SUBTOTAL_ROWS))


def _suits_blas(values: Array, precision: Precision) -> bool:
    return (
        isinstance(values, np.ndarray)
        and values.dtype == precision
        and values.flags.aligned
        and min(values.strides) == values.itemsize
    )


def _subtract(rows: HostArray, shift: HostArray, out: HostArray) -> None:
    n, p = rows.shape
    if p < 128 and n % 128 == 0 and n > 1024 and shift.ndim == 1 and out.flags.c_contiguous:
        # Broadcasting over short rows is slow, so take 128 of them as one.
        rows, out, shift = rows.reshape(-1, 128 * p), out.reshape(-1, 128 * p), np.tile(shift, 128)
    np.subtract(rows, shift, out)


def _column_sums(block: HostArray, factors: HostArray | None) -> HostArray:
    """Sums by product, in runs of at most SUM_CHAIN rows: gemv does not cut its own."""
    n, p = block.shape
    factors = np.ones(n, block.dtype) if factors is None else factors.astype(block.dtype)
    whole = n - n % SUM_CHAIN
    if n <= SUM_CHAIN:
        return factors @ block
    runs = factors[:whole].reshape(-1, 1, SUM_CHAIN) @ block[:whole].reshape(-1, SUM_CHAIN, p)
    total = runs.sum(axis=(0, 1), dtype=np.float64)
    return total if whole == n else total + factors[whole:] @ block[whole:]


HOST = HostBackend()
