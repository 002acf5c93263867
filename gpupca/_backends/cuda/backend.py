"""The tuned CuPy path. No block loop here waits for the card, and none copies the data whole."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpupca._backends import sparse
from gpupca._backends.arrays import (
    Array,
    HostArray,
    Precision,
    element_of,
    is_cupy,
    is_sparse,
    to_host,
)
from gpupca._backends.base import Backend, Speeds
from gpupca._backends.cpu.backend import HOST
from gpupca._backends.cuda import gram as cuda_gram
from gpupca._backends.cuda import kernels as cuda_kernels
from gpupca._backends.cuda import linalg as cuda_linalg
from gpupca._backends.cuda import runtime as cuda_runtime
from gpupca._backends.cuda.tuning import count, tuned
from gpupca._backends.cuda.upload import uploaded
from gpupca._backends.shifted import CHAIN, ShiftedRows, Sums, spans


class CudaBackend(Backend):
    is_gpu = has_float64 = True
    buffers = 6  # two uploads, the shifted block, and the products' temporaries

    def __init__(self, index: int | None = None, stream: Any = None) -> None:
        """Work goes to `stream`, or else to the calling thread's current one."""
        self._cupy = cupy = cuda_runtime.load()
        self._index = index = cupy.cuda.runtime.getDevice() if index is None else index
        self._card, self._stream = cuda_runtime.card(index), stream
        super().__init__(importlib.import_module("array_api_compat.cupy"), cupy.cuda.Device(index))
        self.block_bytes, self.krylov_width = count("block_bytes"), count("krylov_width")
        self.trusts_mixed = bool(tuned("mixed_verified"))
        rate = self._card.multiprocessors * tuned("sm_flops")
        # Data-center cards run float64 products on tensor cores, as fast as float32.
        slowdown = self._card.float64_ratio if self.is_worth_float32() else 1
        self.speeds = Speeds(
            float32=rate,
            float64=rate / slowdown,
            float16=rate * tuned("tensor_speedup"),
            memory=self._card.multiprocessors * tuned("sm_bandwidth"),
            upload=tuned("upload_rate"),
            step=tuned("step_seconds"),
            start=tuned("step_seconds") / 2,
            sparse=0.02,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaBackend, (), {"block_bytes": self.block_bytes}  # the other process's own card

    def __deepcopy__(self, memo: dict[int, Any]) -> CudaBackend:
        return self  # a copy in this process stays on its card

    @property
    def identity(self) -> tuple[Any, ...]:
        # Arrays that are still being written on one stream cannot be shared with another.
        stream = self._stream or self._cupy.cuda.get_current_stream(self._index)
        return "cupy", self._index, stream.ptr, self.block_bytes

    @property
    def name(self) -> str:
        return "cupy"

    @property
    def device_name(self) -> str:
        return f"cuda:{self._index}"

    @property
    def float64_backend(self) -> Backend:
        return self

    def available_memory(self) -> float:
        with self.active():
            cached = self._cupy.get_default_memory_pool().free_bytes()
            return tuned("memory_share") * (self._cupy.cuda.runtime.memGetInfo()[0] + cached)

    def within(self, memory: int | None) -> Backend:
        limited = CudaBackend(self._index, self._stream)
        limited.block_bytes = int(min(self.block_bytes, (memory or self.available_memory()) / 32))
        return limited

    def active(self) -> AbstractContextManager[Any]:
        return cuda_runtime.working_on(self._index, self._stream)

    def holds(self, values: Array) -> bool:
        stored = values.data if is_sparse(values) else values
        return is_cupy(values) and bool(stored.device.id == self._index)

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        if not self.holds(values):
            return self._cupy.asarray(np.asarray(to_host(values), precision))
        return values if precision is None else values.astype(precision, copy=False)

    def staged(self, values: Array) -> Array:
        if self.holds(values):
            return values
        if is_sparse(values):
            return self._sparse(values) if sparse.suits(values) else values
        whole = None
        for span, piece in self.pieces(values, self.block_rows(values.shape[1], "float64")):
            whole = self._cupy.empty(values.shape, piece.dtype) if whole is None else whole
            whole[span] = piece
        return whole

    def _sparse(self, values: Array) -> Array:
        if self.holds(values):
            return values
        from cupyx.scipy.sparse import csr_matrix

        matrix = to_host(values)
        data = self.put(matrix.data, element_of(matrix.dtype).precision)
        parts = (data, self.put(matrix.indices), self.put(matrix.indptr))
        return csr_matrix(parts, shape=matrix.shape)

    def formed(self, slab: ShiftedRows, precision: Precision) -> Array:
        return sparse.formed(self._sparse(slab.values), slab.shift, slab.factors, precision)

    def is_worth_float32(self) -> bool:
        return self._card.float64_ratio > tuned("cheap_float64")

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        rows = self._scatter_rows(width, precision)
        return rows, rows

    def block_rows(self, width: int, precision: Precision) -> int:
        rows = max(1, self.block_bytes // (8 * width))
        return rows if rows < CHAIN else rows - rows % CHAIN

    def _scatter_rows(self, width: int, precision: Precision) -> int:
        return min(self.block_rows(width, precision), count(f"{precision}_rows"))

    def batch_bytes(self, resident: bool) -> float:
        return np.inf if resident else tuned("stream_bytes")

    def qr_bytes(self) -> int:
        return self.block_bytes

    def pieces(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        if sparse.suits(values):
            matrix = self._sparse(values)
            starts = to_host(matrix.indptr)  # read once, not in the loop
            for span in spans(matrix.shape[0], length):
                yield span, sparse.rows_of(matrix, span, starts).toarray()
        elif self.holds(values) or is_sparse(values):
            yield from super().pieces(values, length)
        else:
            yield from uploaded(values, length)

    def _panels(
        self, slab: ShiftedRows, precision: Precision, length: int, columns: list[slice]
    ) -> Iterator[tuple[slice, list[Array]]]:
        """The slab's blocks, each as C-contiguous column panels in reused buffers."""
        cupy, (values, host_shift, host_factors) = self._cupy, slab
        if slab.loses_digits():
            for span, block in super().blocks(slab, precision, length):
                yield span, [cupy.ascontiguousarray(block[:, panel]) for panel in columns]
            return
        shift, factors = (
            None if v is None else self.put(v, precision) for v in (host_shift, host_factors)
        )
        untouched = shift is None and factors is None and len(columns) == 1
        buffers: list[Array] = []
        for span, piece in self.pieces(values, length):
            if untouched and piece.dtype == precision and piece.flags.c_contiguous:
                yield span, [piece]
                continue
            rows = piece.shape[0]
            buffers = buffers or [cupy.empty((rows, c.stop - c.start), precision) for c in columns]
            parts = [buffer[:rows] for buffer in buffers]
            for panel, part in zip(columns, parts, strict=True):
                source = piece[:, panel]
                if shift is None or piece.dtype.name == "bfloat16":  # it has few mixed loops
                    part[...] = source
                    source = part
                if shift is not None:  # one kernel widens and shifts
                    cupy.subtract(
                        source, shift[panel] if shift.ndim == 1 else shift[span], out=part
                    )
                if factors is not None:
                    part *= factors[span, None]
            yield span, parts

    def blocks(
        self, slab: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        whole = [slice(0, slab.values.shape[1])]
        return ((span, block) for span, (block,) in self._panels(slab, precision, length, whole))

    def _factors(self, slab: ShiftedRows, precision: Precision, length: int) -> Any:
        """A function from a span to its factors as a column."""
        if slab.factors is None:
            ones = self._cupy.ones((min(length, slab.values.shape[0]), 1), precision)
            return lambda span: ones[: span.stop - span.start]
        return self.put(slab.factors[:, None], precision).__getitem__

    def scatter(self, slab: ShiftedRows, precision: Precision) -> Sums:
        p = slab.values.shape[1]
        by_syrk, length = p >= count("syrk_width"), self._scatter_rows(p, precision)
        columns = [slice(0, p)] if by_syrk else cuda_gram.panels(p)
        triangle = cuda_gram.SyrkTriangle(p) if by_syrk else cuda_gram.Triangle(columns)
        first, factors = self.zeros((1, p)), self._factors(slab, precision, length)
        for span, parts in self._panels(slab, precision, length, columns):
            triangle.add(parts)
            # CuPy's own sum over rows would leave most of the card idle.
            for panel, part in zip(columns, parts, strict=True):
                cuda_gram.add_product(first[:, panel], factors(span), part)
        return Sums(first[0], triangle.matrix())

    def _kernel_input(
        self, slab: ShiftedRows, precision: Precision, length: int
    ) -> tuple[Array, Iterator[tuple[slice, Array]]]:
        """The shift that a fused kernel should subtract, and the pieces it should read."""
        values, shift, factors = slab
        direct = element_of(values.dtype).name in cuda_kernels.C_TYPES and factors is None
        if not direct or (shift is not None and shift.ndim == 2):
            return self.zeros((values.shape[1],)), self.blocks(slab, precision, length)
        centre = self.zeros((values.shape[1],)) if shift is None else self.put(shift, "float64")
        return centre, self.pieces(values, length)

    def squares(self, slab: ShiftedRows, precision: Precision) -> Sums:
        if slab.stays_sparse():
            return super().squares(slab, precision)
        n, p = slab.values.shape
        length = self.block_rows(p, "float64")
        partial = self.zeros((cuda_kernels.lanes(min(n, length), p), 2 * p))
        weighted, factors = self.zeros((1, p)), self._factors(slab, "float64", length)
        shift, pieces = self._kernel_input(slab, "float64", length)
        for span, piece in pieces:
            cuda_kernels.add_column_sums(piece, shift, partial)
            if slab.factors is not None:
                cuda_gram.add_product(weighted, factors(span), piece)
        totals = self._cupy.ones(partial.shape[0]) @ partial
        return Sums(totals[:p] if slab.factors is None else weighted[0], totals[p:])

    def rounded_scatter(self, slab: ShiftedRows, units: HostArray, precision: Precision) -> Array:
        n, p = slab.values.shape
        length = min(n, count("float16_rows"), 2 * self.block_rows(p, precision))
        columns, scaling = cuda_gram.panels(p), self.put(1 / units)
        triangle = cuda_gram.Triangle(columns, padded=True)
        buffers = [self._cupy.zeros((length, width), np.float16) for width in triangle.widths]
        shift, pieces = self._kernel_input(slab, precision, length)
        for _, piece in pieces:
            parts = [buffer[: piece.shape[0]] for buffer in buffers]
            for panel, part in zip(columns, parts, strict=True):
                cuda_kernels.round_to_half(piece[:, panel], shift[panel], scaling[panel], part)
            triangle.add(parts)
        return triangle.matrix()

    def apply(self, slab: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        if slab.stays_sparse():
            return super().apply(slab, vectors, centre, precision)
        width, p = vectors.shape
        columns, centre = self.put(vectors, precision).T, self.put(centre, precision)
        length = self.block_rows(max(p, width), precision)
        first, second = self.zeros((1, width)), self.zeros((width, p))
        factors = self._factors(slab, precision, length)
        for span, block in self.blocks(slab, precision, length):
            scores = block @ columns
            scores -= centre if slab.factors is None else factors(span) * centre
            cuda_gram.add_product(first, factors(span), scores)
            # Short float32 sums, batched so that they still fill the card.
            runs = block.shape[0] // CHAIN if precision == "float32" else 0
            if whole := runs * CHAIN:
                left = scores[:whole].reshape(runs, CHAIN, width).transpose(0, 2, 1)
                second += (left @ block[:whole].reshape(runs, CHAIN, p)).sum(
                    axis=0, dtype=np.float64
                )
            if whole < block.shape[0]:
                cuda_gram.add_product(second, scores[whole:], block[whole:])
        return Sums(first[0], second)

    def project(
        self, slab: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        if slab.stays_sparse():
            return super().project(slab, matrix, minus, precision)
        n, p = slab.values.shape
        scores = self._cupy.empty((n, matrix.shape[1]), precision)
        for span, block in self.blocks(slab, precision, self.block_rows(p, precision)):
            self._cupy.cublas.gemm("N", "N", block, matrix, out=scores[span])
        scores -= minus
        return scores

    def eigh_seconds(self, size: int) -> float:
        if size <= count("host_eigh_size"):
            return HOST.eigh_seconds(size)
        rate = tuned("eigh_rate") * min(1.0, 8 * self.speeds.float64 / self.speeds.float32)
        return size * tuned("eigh_latency") + size**3 / rate

    def eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        large = matrix.shape[0] > count("host_eigh_size")
        if large and (result := cuda_linalg.checked_eigh(self.put(matrix))) is not None:
            return result
        values, vectors = HOST.eigh(to_host(matrix))
        return values, self.put(vectors)

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        # cuSOLVER's is slower than LAPACK's on small matrices and has been wrong on large ones.
        values, vectors = HOST.svd(to_host(matrix))
        return values, self.put(vectors)

    def qr_r(self, matrix: Array) -> Array:
        result = cuda_linalg.checked_qr_r(matrix)
        return self.put(HOST.qr_r(to_host(matrix))) if result is None else result
