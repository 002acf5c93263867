"""NumPy's overrides of the portable kernels: cache-sized blocks in a reused buffer, and syrk."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca._backends.arrays import HostArray, is_column_major, to_host
from gpupca._backends.cpu import runs, threads, tiles, tuning
from gpupca._backends.cpu.tuning import CACHE_BYTES, SHORT_ROW, SUM_CHAIN, SYRK_ROWS
from gpupca._backends.sparse_kernels import SparseKernels, split_rows, stays_sparse
from gpupca._core.arrays import Array, Precision
from gpupca._core.kernels import CHAIN, SUBTOTAL_TERMS, ShiftedRows, Sums, added_up, shift_at

SUBTOTAL_ROWS = SUBTOTAL_TERMS * CHAIN  # derived


class NumpyKernels(SparseKernels):
    """`Kernels` documents each method."""

    @property
    def description(self) -> str:
        return "tuned for NumPy"

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        # In float64, adding up the short runs of a column drifts as much as the runs do.
        return CHAIN, SUM_CHAIN if precision == "float32" else CHAIN

    def block_rows(self, width: int, precision: Precision) -> int:
        return max(1, min(SYRK_ROWS, self.backend.tuning.block_bytes // (8 * width)))

    def _scatter_rows(self, width: int, precision: Precision) -> int:
        """Longer blocks spare calls on narrow rows, and handling of the product on wide ones."""
        row_bytes = width * np.dtype(precision).itemsize
        for_narrow = 2 * CACHE_BYTES // (SYRK_ROWS * row_bytes)
        for_wide = width // tuning.COLUMNS_PER_MULTIPLE
        multiple = min(tuning.MOST_SYRK_MULTIPLE, max(1, for_narrow, for_wide))
        return max(1, min(multiple * SYRK_ROWS, self.backend.tuning.block_bytes // row_bytes))

    def _cached_rows(self, values: Array, precision: Precision, least: int) -> int:
        """A block length for kernels that read a block twice and do little with it."""
        if is_column_major(values):
            least = CHAIN
        row_bytes = values.shape[1] * (4 if precision == "float32" else 8)
        most = self.block_rows(values.shape[1], precision)
        return min(max(least, CACHE_BYTES // row_bytes), most)

    def blocks(
        self, rows: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        values, shift, factors = rows
        if self.loses_digits(rows):
            yield from super().blocks(rows, "float64", length)
            return
        order: Any = "F" if is_column_major(values) else "C"
        shift = None if shift is None else shift.astype(precision)
        buffer = None
        for span, raw in self.backend.raw_blocks(values, length):
            if shift is None and factors is None and _suits_blas(raw, precision):
                yield span, raw
                continue
            buffer = np.empty(raw.shape, precision, order) if buffer is None else buffer
            block = buffer[: len(raw)]
            if shift is None or raw.dtype != block.dtype:
                np.copyto(block, raw, casting="unsafe")
                raw = block
            if shift is not None:
                _subtract(raw, shift_at(shift, span), block)
            if factors is not None:
                block *= factors[span, None].astype(precision)
            yield span, block

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        p = rows.values.shape[1]
        length = self._scatter_rows(p, precision)
        tiled = p <= tiles.NARROW and rows.values.shape[0] > length and tiles.available()
        first = np.zeros(p)
        second = np.zeros((p, p))
        scratch = np.empty((p, p), precision)
        for span, block in self.blocks(rows, precision, length):
            if tiled and len(block) % CHAIN == 0 and block.flags.c_contiguous:
                second += tiles.narrow_scatter(block)
            else:
                runs.add_scatter(block, second, scratch)
            first += _column_sums(block, None if rows.factors is None else rows.factors[span])
        return Sums(first, second)

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if stays_sparse(rows):
            return self._sparse_squares(rows)
        if _needs_subtotals(rows, precision):
            return added_up(
                self.squares(each, precision) for each in split_rows(rows, SUBTOTAL_ROWS)
            )
        p = rows.values.shape[1]
        first = np.zeros(p)
        second = np.zeros(p)
        length = min(CHAIN, self._cached_rows(rows.values, precision, tuning.LEAST_SQUARES_ROWS))
        for span, block in self.blocks(rows, precision, length):
            first += _column_sums(block, None if rows.factors is None else rows.factors[span])
            second += np.einsum("ij,ij->j", block, block)
        return Sums(first, second)

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        if stays_sparse(rows):  # SciPy's running sums are too long for float32
            return self._sparse_apply(rows, vectors, centre, "float64")
        if _needs_subtotals(rows, precision):
            batches = split_rows(rows, SUBTOTAL_ROWS)
            return added_up(self.apply(each, vectors, centre, precision) for each in batches)
        columns = np.ascontiguousarray(to_host(vectors).T, precision)
        centre = self.backend.put(centre, precision)
        factors = None if rows.factors is None else rows.factors.astype(precision)
        if factors is None and tiles.suit(rows.values, len(centre)):
            return self._apply_by_tiles(rows, columns, centre, precision)
        first = np.zeros(len(centre))
        second = np.zeros(vectors.shape)
        length = min(CHAIN, self._cached_rows(rows.values, precision, tuning.LEAST_APPLY_ROWS))
        for span, block in self.blocks(rows, precision, length):
            scores = runs.product(block, columns)
            scores -= centre if factors is None else factors[span, None] * centre
            first += _column_sums(scores, None if factors is None else factors[span])
            second += scores.T @ block
        return Sums(first, second)

    def _apply_by_tiles(
        self, rows: ShiftedRows, columns: HostArray, centre: HostArray, precision: Precision
    ) -> Sums:
        n = rows.values.shape[0]
        first = np.zeros(len(centre))
        second = np.zeros(columns.T.shape)
        length = min(CHAIN // 2, self._cached_rows(rows.values, precision, tuning.LEAST_TILE_ROWS))
        subtotal_rows = length * tuning.TILED_BLOCKS
        products = tiles.Tiles(columns, centre, length)
        scores = np.empty((min(subtotal_rows, n), len(centre)), precision)
        for span, block in self.blocks(rows, precision, length):
            block_tiles = products.cut(block)
            start = span.start % subtotal_rows
            stop = start + len(block)
            products.add(products.scores(block_tiles, scores[start:stop]), block_tiles)
            if stop == subtotal_rows or span.stop == n:
                products.drain_into(second)
                first += _column_sums(scores[:stop], None)
        return Sums(first, second)

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        if stays_sparse(rows):
            return self._sparse_project(rows, matrix, minus, precision)
        scores = np.empty((rows.values.shape[0], matrix.shape[1]), precision)
        length = self._cached_rows(rows.values, precision, tuning.LEAST_PROJECT_ROWS)
        for span, block in self.blocks(rows, precision, length):
            if is_column_major(block):  # measured: BLAS repacks it faster this way round
                scores[span] = runs.product(matrix.T, block.T).T
            else:
                runs.product(block, matrix, scores[span])
            scores[span] -= minus
        return scores

    def squared_lengths(self, rows: Array) -> Array:
        return np.einsum("ij,ij->i", rows, rows)

    def product(self, left: Array, right: Array) -> Array:
        workers = _workers_for(left.size * right.shape[1])
        if workers == 1:
            return left @ right
        n, terms = left.shape
        width = right.shape[1]
        if terms > max(n, width):
            parts = threads.in_parts(lambda span: left[:, span] @ right[span], terms, workers)
            return functools.reduce(operator.iadd, parts)
        out = np.empty((n, width), np.result_type(left, right))
        if n >= width:
            threads.in_parts(lambda span: np.matmul(left[span], right, out[span]), n, workers)
        else:
            threads.in_parts(lambda at: np.matmul(left, right[:, at], out[:, at]), width, workers)
        return out

    def times_symmetric(self, rows: Array, matrix: Array) -> Array:
        # Small products run on one thread, so they win only while BLAS is held to one.
        tiled = (
            len(rows) * len(matrix) <= tiles.SMALL // tiles.WIDEST_FACTOR
            and threads.blas_threads() == 1
        )
        if not (tiled and tiles.suit(matrix, len(rows))):
            return self.product(rows, matrix)
        columns = rows.T.copy()
        workers = _workers_for(matrix.size * len(rows))
        parts = threads.in_parts(
            lambda span: tiles.thin_product(matrix[span], columns), len(matrix), workers
        )
        return np.hstack([part.T for part in parts])

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        try:
            return super().svd(matrix)
        except np.linalg.LinAlgError:  # divide and conquer fails on rare matrices; try another
            left, values, _ = np.linalg.svd(matrix[::-1].T, full_matrices=False)
            return values, left.T

    def qr_r(self, matrix: Array) -> Array:
        return self.backend.interruptible(functools.partial(np.linalg.qr, mode="r"), matrix)(matrix)


def _workers_for(multiplications: int) -> int:
    return threads.idle_workers() if multiplications >= tuning.LEAST_SHARED_PRODUCT else 1


def _needs_subtotals(rows: ShiftedRows, precision: Precision) -> bool:
    return precision == "float64" and rows.values.shape[0] > SUBTOTAL_ROWS


def _suits_blas(values: Array, precision: Precision) -> bool:
    return (
        isinstance(values, np.ndarray)
        and values.dtype == precision
        and values.flags.aligned
        and min(values.strides) == values.itemsize
    )


def _subtract(rows: HostArray, shift: HostArray, out: HostArray) -> None:
    n, p = rows.shape
    is_long_and_narrow = p < SHORT_ROW and n > tuning.LEAST_REGROUPED_ROWS
    if is_long_and_narrow and n % SHORT_ROW == 0 and shift.ndim == 1 and out.flags.c_contiguous:
        rows = rows.reshape(-1, SHORT_ROW * p)
        out = out.reshape(-1, SHORT_ROW * p)
        shift = np.tile(shift, SHORT_ROW)
    np.subtract(rows, shift, out)


def _column_sums(block: HostArray, factors: HostArray | None) -> HostArray:
    """Sums by product, in runs of at most SUM_CHAIN rows: gemv does not cut its own."""
    n, p = block.shape
    factors = np.ones(n, block.dtype) if factors is None else factors.astype(block.dtype)
    whole = n - n % SUM_CHAIN
    if n <= SUM_CHAIN:
        return factors @ block
    subtotals = factors[:whole].reshape(-1, 1, SUM_CHAIN) @ block[:whole].reshape(-1, SUM_CHAIN, p)
    total = subtotals.sum(axis=(0, 1), dtype=np.float64)
    return total if whole == n else total + factors[whole:] @ block[whole:]
