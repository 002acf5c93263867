"""The kernels, written once against the Array API. `host` and `cuda` override a few."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

import array_api_compat as compat
import numpy as np

from gpupca._backends import sparse, tracing
from gpupca._backends.arrays import (
    Array,
    HostArray,
    Precision,
    element_of,
    is_sparse,
    namespace,
    to_host,
)
from gpupca._backends.cpu import resources
from gpupca._backends.shifted import CHAIN, ShiftedRows, Sums, added_up, shift_at, spans

T = TypeVar("T")
R = TypeVar("R")


class Speeds(NamedTuple):
    """Rough rates for the planner, which only compares one route with another."""

    float32: float
    """Floating-point operations per second in a large product."""
    float64: float
    memory: float
    """Bytes read per second."""
    step: float
    """Seconds of overhead in one Lanczos step."""
    start: float
    """Seconds to set a pass going."""
    sparse: float
    """The rate of a sparse product, as a share of the dense rate."""
    float16: float = 1.0
    upload: float = math.inf


class Backend:
    """An array library on one device."""

    speeds = Speeds(float32=3.2e11, float64=1.5e11, memory=3e10, step=4e-4, start=3e-3, sparse=0.08)
    krylov_width = 16
    block_bytes = 16 << 20
    is_host = False
    is_gpu = False
    trusts_mixed = False
    buffers = 2
    """How many blocks' worth of memory a kernel uses."""

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device

    def __reduce__(self) -> tuple[Any, ...]:
        from gpupca._backends.dispatch import result_backend_of

        return result_backend_of, (self.put(np.zeros(0, np.float32)),)

    @property
    def kernels(self) -> Backend:
        return self

    @property
    def tuning(self) -> Backend:
        return self

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for backends that can share arrays and settings."""
        return self.xp, str(self.device)

    @property
    def name(self) -> str:
        return str(self.xp.__name__).removeprefix("array_api_compat.").partition(".")[0]

    @property
    def device_name(self) -> str:
        return str(self.device)

    @functools.cached_property
    def has_float64(self) -> bool:
        if self.name == "jax":  # its inspection API ignores the x64 switch
            return element_of(self.xp.asarray(np.zeros(0)).dtype).size == 8
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.device)

    @property
    def float64_backend(self) -> Backend:
        """Where the float64 totals and factorizations live: here if possible, else the host."""
        from gpupca._backends.cpu.backend import HOST

        # The totals are updated in place, which JAX does not allow.
        return self if self.has_float64 and self.name != "jax" else HOST

    def at(self, precision: Precision) -> Backend:
        """The backend that multiplies in this precision."""
        return self if precision == "float32" or self.has_float64 else self.float64_backend

    def within(self, memory: int | None) -> Backend:
        """This backend with blocks small enough for a memory limit."""
        return self

    def with_short_sums(self) -> Backend:
        """This backend with float64 running sums short enough for rows seen only once."""
        return self

    def available_memory(self) -> float:
        """What a fit may use by default."""
        return 0.75 * resources.memory()

    def active(self) -> AbstractContextManager[Any]:
        """The context for any work here. Overflow is found from the totals, so it is quiet."""
        if self.xp is np:
            return np.errstate(all="ignore")
        return self._in_full_precision()

    @contextmanager
    def _in_full_precision(self) -> Iterator[None]:
        with np.errstate(all="ignore"), tracing.full_precision(self.name, self.device):
            yield

    def busy(self) -> AbstractContextManager[Any]:
        """The context for a series of passes with small products between them."""
        return nullcontext()

    def workers(self) -> int:
        return 1

    def map(self, function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
        yield from map(function, items)

    # Placement.

    def dtype(self, precision: str) -> Any:
        return getattr(self.xp, precision)

    def zeros(self, shape: tuple[int, ...], precision: Precision = "float64") -> Array:
        return self.xp.zeros(shape, dtype=self.dtype(precision), device=self.device)

    def holds(self, values: Array) -> bool:
        return namespace(values) is self.xp and compat.device(values) == self.device

    def put(self, values: Array, precision: Precision | None = None) -> Array:
        """The values here, copied only if they are elsewhere or of another type."""
        if not self.holds(values):
            host = np.array(to_host(values), dtype=precision, order="C")
            return self.xp.asarray(host, device=self.device)
        if precision is None:
            return values
        return self.xp.astype(values, self.dtype(precision), copy=False)

    # Rounding.

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        """The most terms in one running sum of `scatter`: of products, and of a column."""
        return CHAIN, CHAIN

    def multiplies_in_float32(self) -> bool:
        """False if a global setting makes float32 products drop digits, as TF32 does."""
        entry = 1 + 2.0**-18
        probe = self.zeros((128, 128), "float32") + entry
        identity = self.xp.eye(128, dtype=probe.dtype, device=self.device)
        return bool(self.xp.all(probe @ identity == entry))

    def is_worth_float32(self) -> bool:
        """Whether a scatter matrix is much cheaper in float32 than in float64."""
        return True

    # Blocks.

    def block_rows(self, width: int, precision: Precision) -> int:
        return max(1, min(CHAIN, self.block_bytes // (8 * width)))

    def batch_bytes(self, resident: bool) -> float:
        """How much of the data one kernel call should get."""
        return 32 << 20

    def qr_bytes(self) -> int:
        """The same for a QR factorization."""
        return 1 << 20

    def staged(self, values: Array) -> Array:
        """The values in the place from which many passes are cheapest."""
        return values

    def formed(self, slab: ShiftedRows, precision: Precision) -> Array:
        """A sparse slab as a sparse matrix here."""
        return sparse.formed(to_host(slab.values), slab.shift, slab.factors, precision)

    def pieces(self, values: Array, length: int) -> Iterator[tuple[slice, Array]]:
        """Dense runs of rows on this device, in their own type."""
        for span in spans(values.shape[0], length):
            if is_sparse(values):
                yield span, self.put(sparse.rows_of(values, span).toarray())
            else:
                yield span, self.put(values[span, :])

    def blocks(
        self, slab: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        """The slab's rows in the working precision. A block is valid until the next is taken."""
        xp, dtype = self.xp, self.dtype(precision)
        shift = None if slab.shift is None else self.put(slab.shift, precision)
        factors = None if slab.factors is None else self.put(slab.factors, precision)
        split = slab.loses_digits()
        for span, piece in self.pieces(slab.values, length):
            if split:  # the high part has at most 53 bits, so it is cast exactly
                low = piece & 2047
                block = xp.astype(piece - low, dtype) - shift_at(shift, span)
                block = block + xp.astype(low, dtype)
            else:
                block = xp.astype(piece, dtype, copy=False)
                block = block if shift is None else block - shift_at(shift, span)
            yield span, block if factors is None else block * factors[span][:, None]

    def dense(self, slab: ShiftedRows) -> Array:
        """The whole slab in float64. It may be the input itself."""
        ((_, block),) = self.blocks(slab, "float64", slab.values.shape[0])
        return block

    # Kernels.

    def _total(self, terms: Iterable[Sums]) -> Sums:
        wide = self.float64_backend
        widened = (Sums(wide.put(a, "float64"), wide.put(b, "float64")) for a, b in terms)
        return added_up(widened)

    def _put_factors(self, slab: ShiftedRows, precision: Precision) -> Array:
        if slab.factors is None:
            return self.zeros((slab.values.shape[0],), precision) + 1
        return self.put(slab.factors, precision)

    def _weighted_blocks(
        self, slab: ShiftedRows, precision: Precision
    ) -> Iterator[tuple[Array, Array]]:
        p, factors = slab.values.shape[1], self._put_factors(slab, precision)
        for span, block in self.blocks(slab, precision, self.block_rows(p, precision)):
            yield factors[span], block

    def _product_in_runs(self, block: Array, matrix: Array) -> Array:
        """``block @ matrix``, with no sum left to the library that is longer than CHAIN."""
        terms = [block[:, span] @ matrix[span, :] for span in spans(block.shape[1], CHAIN)]
        return terms[0] if len(terms) == 1 else self.xp.sum(self.xp.stack(terms), axis=0)

    def scatter(self, slab: ShiftedRows, precision: Precision) -> Sums:
        """Column sums and B'B."""
        blocks = self._weighted_blocks(slab, precision)
        return self._total(Sums(factors @ block, block.T @ block) for factors, block in blocks)

    def squares(self, slab: ShiftedRows, precision: Precision) -> Sums:
        """Column sums and the diagonal of B'B."""
        if slab.stays_sparse():
            return Sums(*sparse.column_sums(self.formed(slab, "float64"), slab.factors))
        blocks = self._weighted_blocks(slab, precision)
        return self._total(
            Sums(f @ block, self.xp.sum(block * block, axis=0)) for f, block in blocks
        )

    def rounded_scatter(self, slab: ShiftedRows, units: HostArray, precision: Precision) -> Array:
        """Roughly Z'Z for ``Z = B / units``, from float16 operands as on tensor cores."""
        wide, p = self.float64_backend, slab.values.shape[1]
        total, scaling = wide.zeros((p, p)), self.put(1 / units, precision)
        for _, block in self._weighted_blocks(slab, precision):
            scaled = self.put(block * scaling, "float32")
            spread = scaled * 8193.0  # Veltkamp's split keeps float16's 11 bits
            rounded = spread - (spread - scaled)
            total += wide.put(rounded.T @ rounded, "float64")
        return total

    def apply(self, slab: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        """Column sums of the scores ``Y = B @ vectors.T - centre``, and Y'B.

        Both products are made while a block is in cache.
        """
        columns, centre = self.put(vectors, precision).T, self.put(centre, precision)

        if slab.stays_sparse():
            matrix = self.formed(slab, precision)
            roots = self._put_factors(slab, precision)
            scores = matrix @ self.xp.ascontiguousarray(columns) - roots[:, None] * centre
            return self._total([Sums(roots @ scores, (matrix.T @ scores).T)])

        def products(factors: Array, block: Array) -> Sums:
            scores = self._product_in_runs(block, columns) - factors[:, None] * centre
            return Sums(factors @ scores, scores.T @ block)

        return self._total(starmap(products, self._weighted_blocks(slab, precision)))

    def project(
        self, slab: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        """``B @ matrix - minus``, for operands that are already here in that precision."""
        if slab.stays_sparse():
            return self.formed(slab, precision) @ matrix - minus
        length = self.block_rows(slab.values.shape[1], precision)
        blocks = self.blocks(slab, precision, length)
        return self.join([block @ matrix - minus for _, block in blocks])

    def all_finite(self, values: Array) -> bool:
        """False may also mean that their sum overflows."""
        return math.isfinite(float(namespace(values).sum(values)))

    def join(self, parts: list[Array]) -> Array:
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=0)

    def times_symmetric(self, rows: Array, matrix: Array) -> Array:
        """``rows @ matrix``, for a few rows."""
        return rows @ matrix

    def eigh_seconds(self, size: int) -> float:
        return 5e-5 + size**2 * (size + 700) / 8e9  # small solves run far below the peak rate

    def eigh(self, matrix: Array) -> tuple[HostArray, Array]:
        """Descending eigenvalues on the host, and the eigenvectors as rows."""
        values, vectors = self.xp.linalg.eigh(self.put(matrix))
        return to_host(values)[::-1], self.xp.flip(vectors.T, axis=0)

    def svd(self, matrix: Array) -> tuple[HostArray, Array]:
        """Singular values on the host, and the right singular vectors as rows."""
        _, values, vectors = self.xp.linalg.svd(matrix, full_matrices=False)
        return to_host(values), vectors

    def qr_r(self, matrix: Array) -> Array:
        """The R of a QR factorization."""
        return self.xp.linalg.qr(matrix)[1]
