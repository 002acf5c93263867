"""CuPy's overrides of the portable kernels. No loop waits for the card or copies the data whole."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpupca._backends import sparse
from gpupca._backends.arrays import HostArray, is_sparse, to_host
from gpupca._backends.cpu.backend import HOST
from gpupca._backends.cuda import csr, fused, gemm, linalg, products, runtime, transfer
from gpupca._backends.cuda.fused import ColumnSums, Shift
from gpupca._backends.cuda.products import Products, Runs
from gpupca._backends.cuda.tuning import RESIDENT_BLOCKS, count
from gpupca._backends.sparse_kernels import SparseKernels, split_rows, stays_sparse
from gpupca._core.arrays import Array, Precision
from gpupca._core.kernels import (
    CHAIN,
    SUBTOTAL_TERMS,
    Float16Figures,
    Kernels,
    ShiftedRows,
    Sums,
    added_up,
)

RUN_ROWS_PER_COLUMN = 4  # derived: float32 slots then add two bytes of traffic to each entry
MOST_GEMM_ROWS = 1 << 30  # derived: cuBLAS counts rows in an int

_keeps_float32_digits: dict[str, bool] = {}  # by card


def _whole_runs(length: int, run: int = CHAIN) -> int:
    return length if length < run else length - length % run


class TunedKernels(SparseKernels):
    """`Kernels` documents each method."""

    def _panels(self, width: int, tunable: str) -> list[slice]:
        return products.panels(width, count(tunable))

    def multiplies_in_float32(self) -> bool:
        card = self.backend.device_name
        if card not in _keeps_float32_digits:
            _keeps_float32_digits[card] = gemm.keeps_float32_digits(gemm.multiply)
        return _keeps_float32_digits[card]

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        is_short = self.backend.tuning.has_short_sums
        if precision == "float64":
            longest = count("one_pass_rows" if is_short else "float64_rows")
        elif is_short:
            longest = CHAIN
        else:
            longest = min(count("float32_rows"), _whole_runs(RUN_ROWS_PER_COLUMN * width))
            longest = max(CHAIN, longest)
        length = min(longest, max(CHAIN, self.block_rows(width, precision)))
        return length, length

    def block_rows(self, width: int, precision: Precision) -> int:
        return _whole_runs(max(1, self.backend.tuning.block_bytes // (8 * width)))

    def _runs(self, rows: ShiftedRows, row_bytes: int, most_rows: int) -> Runs:
        """The cuts for a kernel that buffers so many bytes for each row of a block."""
        n, p = rows.values.shape
        block_bytes = self.backend.tuning.block_bytes
        if self._is_read_in_place(rows) or sparse.suits(rows.values):
            # The upload buffers' memory is free for a longer block.
            length = RESIDENT_BLOCKS * block_bytes // row_bytes
        else:
            length = block_bytes // max(row_bytes, 8 * p)
        length = min(n, _whole_runs(_whole_runs(max(1, length)), most_rows))
        return Runs(
            most_rows=most_rows,
            block_rows=length,
            total_rows=n,
            slot_bytes=min(block_bytes, 8 * n * p),
        )

    def _is_read_in_place(self, rows: ShiftedRows) -> bool:
        values = rows.values
        is_resident = self.backend.holds(values) and not is_sparse(values)
        return is_resident and not self.loses_digits(rows)

    def _is_ready(self, rows: ShiftedRows, type_name: str) -> bool:
        """Whether cuBLAS can take the values as they are."""
        if rows.shift is not None or rows.factors is not None or not self._is_read_in_place(rows):
            return False
        return bool(rows.values.dtype.name == type_name and rows.values.flags.c_contiguous)

    def _vector(self, values: Array | None) -> Array | None:
        return None if values is None else self.backend.put(values, "float64").ravel()

    def _shift_of(self, rows: ShiftedRows) -> Shift:
        """What remains to be done to the `_raw_blocks`."""
        shift = Shift(factors=self._vector(rows.factors))
        if self.loses_digits(rows):
            return shift
        if rows.shift is not None and rows.shift.ndim == 2:
            return shift._replace(of_rows=self._vector(rows.shift))
        return shift._replace(of_columns=self._vector(rows.shift))

    def _raw_blocks(self, rows: ShiftedRows, length: int) -> Iterator[tuple[slice, Array]]:
        """Blocks on the card, as `fused.shift_rows` reads them."""
        if self.loses_digits(rows):
            return Kernels.blocks(self, rows._replace(factors=None), "float64", length)
        if sparse.suits(rows.values):
            return csr.blocks(transfer.uploaded_sparse(rows.values), length)
        return self.backend.raw_blocks(rows.values, length)

    def _shifted_blocks(
        self,
        rows: ShiftedRows,
        type_name: str,
        length: int,
        sums: ColumnSums | None = None,
        shift: Shift | None = None,
    ) -> Iterator[tuple[slice, Array]]:
        """C-contiguous blocks of B in one reused buffer. Float16 ones are padded on the right."""
        n, p = rows.values.shape
        width = products.aligned(p) if type_name == "float16" else p
        buffer = None
        if shift is not None or not self._is_ready(rows, type_name):
            allocate = runtime.load().empty if width == p else runtime.load().zeros
            buffer = allocate((min(n, length), width), type_name)
        shift = shift or self._shift_of(rows)
        for span, raw in self._raw_blocks(rows, length):
            out = None if buffer is None else buffer[: raw.shape[0]]
            if out is not None or sums is not None:
                fused.shift_rows(raw, shift.at(span), type_name, out, sums)
            yield span, raw if out is None else out

    def blocks(
        self, rows: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        return self._shifted_blocks(rows, precision, length)

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        n, p = rows.values.shape
        runs = self._runs(rows, p * np.dtype(precision).itemsize, self.chains(p, precision)[0])
        # Adding up the blocks' products is a running sum too.
        subtotal_rows = SUBTOTAL_TERMS * runs.block_rows
        if precision == "float64" and n > subtotal_rows:
            subtotals = split_rows(rows, subtotal_rows)
            return added_up(self._scatter(each, precision, runs) for each in subtotals)
        return self._scatter(rows, precision, runs)

    def _scatter(self, rows: ShiftedRows, precision: Precision, runs: Runs) -> Sums:
        p = rows.values.shape[1]
        sums = ColumnSums(runs.block_rows, p)
        triangle = Products((p, p), precision, runs, self._panels(p, "panel_width"))
        for _, block in self._shifted_blocks(rows, precision, runs.block_rows, sums):
            triangle.add(block, block)
        return Sums(sums.totals()[0], triangle.total())

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if stays_sparse(rows):
            return self._sparse_squares(rows)
        p = rows.values.shape[1]
        length = self._runs(rows, p, CHAIN).block_rows  # only the sums are buffered
        sums = ColumnSums(length, p, powers=2)
        shift = self._shift_of(rows)
        for span, raw in self._raw_blocks(rows, length):
            fused.shift_rows(raw, shift.at(span), precision, None, sums)
        return Sums(*sums.totals())

    def float16_scatter(self, rows: ShiftedRows, units: HostArray, seed: int) -> Sums:
        p = rows.values.shape[1]
        tuning = self.backend.tuning
        # Polishing sparse rows is slow, and shorter sums leave less need of it.
        is_short = tuning.has_short_sums or is_sparse(rows.values)
        most_rows = CHAIN if is_short else count("float16_rows")
        runs = self._runs(rows, 2 * products.aligned(p), most_rows)
        n_figures = len(Float16Figures._fields)
        sums = ColumnSums(runs.block_rows, p, n_figures, in_pairs=tuning.has_slow_float64)
        triangle = Products((p, p), "float16", runs, self._panels(p, "float16_panel"))
        shift = self._shift_of(rows)._replace(scaling=self._vector(1 / units), seed=seed)
        for _, block in self._shifted_blocks(rows, "float16", runs.block_rows, sums, shift):
            triangle.add(block, block)
        return Sums(sums.totals(), triangle.total())

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        if stays_sparse(rows):
            return self._sparse_apply(rows, vectors, centre, precision)
        cupy = runtime.load()
        width, p = vectors.shape
        columns = self.backend.put(vectors, precision).T
        buffered = 2 * width if self._is_ready(rows, precision) else 2 * width + p
        most_rows = CHAIN if precision == "float32" else self.chains(p, precision)[0]
        runs = self._runs(rows, buffered * columns.itemsize, most_rows)
        centering = Shift(
            of_columns=self._vector(centre), factors=self._vector(rows.factors), is_weighted=True
        )
        sums = ColumnSums(runs.block_rows, width)
        images = Products((width, p), precision, runs)
        buffers = cupy.empty((2, runs.block_rows, width), precision)
        for span, block in self._shifted_blocks(rows, precision, runs.block_rows):
            scores, centered = buffers[:, : len(block)]
            gemm.multiply_by_short_sums(block, columns, scores)
            fused.shift_rows(scores, centering.at(span), precision, centered, sums)
            images.add(centered, block)
        return Sums(sums.totals()[0], images.total())

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        if stays_sparse(rows):
            return self._sparse_project(rows, matrix, minus, precision)
        n, p = rows.values.shape
        scores = runtime.load().empty((n, matrix.shape[1]), precision)
        length = (
            MOST_GEMM_ROWS if self._is_ready(rows, precision) else self.block_rows(p, precision)
        )
        for span, block in self._shifted_blocks(rows, precision, length):
            gemm.multiply_by_short_sums(block, matrix, scores[span])
        scores -= minus
        return scores

    def _sparse_matrix(self, rows: ShiftedRows, precision: Precision) -> Array:
        matrix = csr.cast(transfer.uploaded_sparse(rows.values), precision)
        return csr.cast(sparse.shift_and_weight(matrix, rows.shift, rows.factors), precision)

    def start_download(self, values: Array) -> HostArray:
        return transfer.start_download(values)

    def eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        large = matrix.shape[0] > self.backend.tuning.host_eigh_size
        if large and (result := linalg.checked_eigh(self.backend.put(matrix))) is not None:
            return result
        values, vectors = HOST.kernels.eigh(to_host(matrix))
        return values, self.backend.put(np.ascontiguousarray(vectors))

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        # cuSOLVER's is slower than LAPACK's on small matrices and has been wrong on large ones.
        values, vectors = HOST.kernels.svd(to_host(matrix))
        return values, self.backend.put(vectors)

    def qr_r(self, matrix: Array) -> Array:
        result = linalg.checked_qr_r(matrix)
        return self.backend.put(HOST.kernels.qr_r(to_host(matrix))) if result is None else result
