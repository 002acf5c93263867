"""CuPy's overrides of the portable kernels. No loop waits for the card or copies the data whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpupca._backends.arrays import HostArray, element_of, to_host
from gpupca._backends.cpu.backend import HOST
from gpupca._backends.cuda import casts, fused, gram, linalg, runtime
from gpupca._backends.cuda.tuning import count
from gpupca._backends.cuda.upload import uploaded_sparse
from gpupca._backends.sparse_kernels import SparseKernels, split_rows, stays_sparse
from gpupca._core.arrays import Array, Precision
from gpupca._core.sums import CHAIN, ShiftedRows, Sums, added_up

SUBTOTAL_SHARE = 8  # chosen: a subtotal has this many times fewer terms than a block's sum


class _Factors(NamedTuple):
    """The rows' factors as a column on the card. One block's worth of ones serves every block."""

    column: Array
    are_ones: bool

    def at(self, span: slice) -> Array:
        return self.column[: span.stop - span.start] if self.are_ones else self.column[span]


def _shift_into(out: Array, values: Array, shift: Array | None) -> None:
    """``out = values - shift``, with one kernel that both casts and shifts where possible."""
    if out.dtype == np.float64 and values.dtype.name in casts.FLUSHED_TYPES:
        casts.widen_into(out, values, 0.0 if shift is None else shift)
    elif shift is None:
        out[...] = values
    elif values.dtype.name == "bfloat16":  # it has few mixed loops
        out[...] = values
        out -= shift
    else:
        runtime.load().subtract(values, shift, out=out)


class CudaKernels(SparseKernels):
    """`Kernels` documents each method."""

    @property
    def description(self) -> str:
        return "tuned for CUDA"

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        length = self._scatter_rows(width, precision)
        return length, length

    def block_rows(self, width: int, precision: Precision) -> int:
        length = max(1, self.backend.tuning.block_bytes // (8 * width))
        return length if length < CHAIN else length - length % CHAIN

    def _scatter_rows(self, width: int, precision: Precision) -> int:
        chain = self._float64_chain if precision == "float64" else count("float32_rows")
        return min(self.block_rows(width, precision), chain)

    @property
    def _float64_chain(self) -> int:
        return self.backend.tuning.float64_chain or count("float64_rows")

    def _put_sparse(self, matrix: Array) -> Array:
        return uploaded_sparse(matrix)

    def _panels(
        self, rows: ShiftedRows, precision: Precision, length: int, columns: list[slice]
    ) -> Iterator[tuple[slice, list[Array]]]:
        """The blocks of B, each as C-contiguous column panels in reused buffers."""
        cupy = runtime.load()
        if self.loses_digits(rows):
            for span, block in super().blocks(rows, precision, length):
                yield span, [cupy.ascontiguousarray(block[:, panel]) for panel in columns]
            return
        shift = None if rows.shift is None else self.backend.put(rows.shift, precision)
        factors = None if rows.factors is None else self.backend.put(rows.factors, precision)
        untouched = shift is None and factors is None and len(columns) == 1
        buffers: list[Array] = []
        for span, raw in self.backend.raw_blocks(rows.values, length):
            if untouched and raw.dtype == precision and raw.flags.c_contiguous:
                yield span, [raw]
                continue
            n = raw.shape[0]
            if not buffers:
                buffers = [cupy.empty((n, each.stop - each.start), precision) for each in columns]
            panels = [buffer[:n] for buffer in buffers]
            for panel_columns, panel in zip(columns, panels, strict=True):
                if shift is None:
                    panel_shift = None
                else:
                    panel_shift = shift[panel_columns] if shift.ndim == 1 else shift[span]
                _shift_into(panel, raw[:, panel_columns], panel_shift)
                if factors is not None:
                    panel *= factors[span, None]
            yield span, panels

    def blocks(
        self, rows: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        whole = [slice(0, rows.values.shape[1])]
        return ((span, block) for span, (block,) in self._panels(rows, precision, length, whole))

    def _factor_column(self, rows: ShiftedRows, precision: Precision, length: int) -> _Factors:
        if rows.factors is None:
            ones = runtime.load().ones((min(length, rows.values.shape[0]), 1), precision)
            return _Factors(ones, are_ones=True)
        return _Factors(self.backend.put(rows.factors[:, None], precision), are_ones=False)

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        n, p = rows.values.shape
        # Adding up the blocks' products is a running sum too.
        subtotal_rows = self._float64_chain * max(1, self._float64_chain // SUBTOTAL_SHARE)
        if precision == "float64" and n > subtotal_rows:
            return added_up(
                self.scatter(each, precision) for each in split_rows(rows, subtotal_rows)
            )
        by_syrk = p >= count("syrk_width")
        columns = [slice(0, p)] if by_syrk else gram.panels(p)
        triangle = gram.SyrkTriangle(p) if by_syrk else gram.Triangle(columns)
        length = self._scatter_rows(p, precision)
        factors = self._factor_column(rows, precision, length)
        first = self.backend.zeros((1, p))
        for span, panels in self._panels(rows, precision, length, columns):
            triangle.add(panels)
            # CuPy's own sum over rows would leave most of the card idle.
            for panel_columns, panel in zip(columns, panels, strict=True):
                gram.add_product(first[:, panel_columns], factors.at(span), panel)
        return Sums(first[0], triangle.matrix())

    def _kernel_input(
        self, rows: ShiftedRows, precision: Precision, length: int
    ) -> tuple[Array, Iterator[tuple[slice, Array]]]:
        """The shift that a fused kernel should subtract, and the blocks it should read."""
        values, shift, factors = rows
        direct = element_of(values.dtype).name in fused.C_TYPES and factors is None
        if not direct or (shift is not None and shift.ndim == 2):
            return self.backend.zeros((values.shape[1],)), self.blocks(rows, precision, length)
        centre = (
            self.backend.zeros((values.shape[1],))
            if shift is None
            else self.backend.put(shift, "float64")
        )
        return centre, self.backend.raw_blocks(values, length)

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if stays_sparse(rows):
            return self._sparse_squares(rows)
        n, p = rows.values.shape
        length = self.block_rows(p, "float64")
        partial = self.backend.zeros((fused.lanes(min(n, length), p), 2 * p))
        weighted = self.backend.zeros((1, p))
        factors = self._factor_column(rows, "float64", length)
        shift, raw_blocks = self._kernel_input(rows, "float64", length)
        for span, raw in raw_blocks:
            fused.add_column_sums(raw, shift, partial)
            if rows.factors is not None:
                gram.add_product(weighted, factors.at(span), raw)
        totals = runtime.load().ones(partial.shape[0]) @ partial
        return Sums(totals[:p] if rows.factors is None else weighted[0], totals[p:])

    def rounded_scatter(self, rows: ShiftedRows, units: HostArray, precision: Precision) -> Array:
        n, p = rows.values.shape
        length = min(n, count("float16_rows"), 2 * self.block_rows(p, precision))
        columns = gram.panels(p)
        scaling = self.backend.put(1 / units)
        triangle = gram.Triangle(columns, padded=True)
        buffers = [runtime.load().zeros((length, width), np.float16) for width in triangle.widths]
        shift, raw_blocks = self._kernel_input(rows, precision, length)
        for _, raw in raw_blocks:
            panels = [buffer[: raw.shape[0]] for buffer in buffers]
            for panel, out in zip(columns, panels, strict=True):
                fused.round_to_half(raw[:, panel], shift[panel], scaling[panel], out)
            triangle.add(panels)
        return triangle.matrix()

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        if stays_sparse(rows):
            return self._sparse_apply(rows, vectors, centre, precision)
        width, p = vectors.shape
        columns = self.backend.put(vectors, precision).T
        centre = self.backend.put(centre, precision)
        length = self.block_rows(max(p, width), precision)
        first = self.backend.zeros((1, width))
        second = self.backend.zeros((width, p))
        factors = self._factor_column(rows, precision, length)
        for span, block in self.blocks(rows, precision, length):
            scores = block @ columns
            scores -= centre if rows.factors is None else factors.at(span) * centre
            gram.add_product(first, factors.at(span), scores)
            # Short float32 sums, batched so that they still fill the card.
            runs = block.shape[0] // CHAIN if precision == "float32" else 0
            if whole := runs * CHAIN:
                left = scores[:whole].reshape(runs, CHAIN, width).transpose(0, 2, 1)
                second += (left @ block[:whole].reshape(runs, CHAIN, p)).sum(
                    axis=0, dtype=np.float64
                )
            if whole < block.shape[0]:
                gram.add_product(second, scores[whole:], block[whole:])
        return Sums(first[0], second)

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        if stays_sparse(rows):
            return self._sparse_project(rows, matrix, minus, precision)
        n, p = rows.values.shape
        scores = runtime.load().empty((n, matrix.shape[1]), precision)
        for span, block in self.blocks(rows, precision, self.block_rows(p, precision)):
            runtime.load().cublas.gemm("N", "N", block, matrix, out=scores[span])
        scores -= minus
        return scores

    def eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        large = matrix.shape[0] > self.backend.tuning.host_eigh_size
        if large and (result := linalg.checked_eigh(self.backend.put(matrix))) is not None:
            return result
        values, vectors = HOST.kernels.eigh(to_host(matrix))
        return values, self.backend.put(vectors)

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        # cuSOLVER's is slower than LAPACK's on small matrices and has been wrong on large ones.
        values, vectors = HOST.kernels.svd(to_host(matrix))
        return values, self.backend.put(vectors)

    def qr_r(self, matrix: Array) -> Array:
        result = linalg.checked_qr_r(matrix)
        return self.backend.put(HOST.kernels.qr_r(to_host(matrix))) if result is None else result
