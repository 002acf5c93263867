"""CSR matrices on the card, without the copies, sorts and waits of CuPy's own methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpupca._backends.arrays import element_of, to_host
from gpupca._backends.cuda import casts, runtime
from gpupca._core.arrays import Array, Precision, spans

ALIGNMENT = 16  # reported: cuSPARSE has failed on arrays that start between multiples of this


def _aligned(values: Array) -> Array:
    return values.copy() if values.data.ptr % ALIGNMENT else values


def _assemble(data: Array, indices: Array, indptr: Array, n_columns: int) -> Array:
    """Every source makes its rows canonical, so CuPy is told so, and checks nothing."""
    from cupyx.scipy.sparse import csr_matrix

    matrix = csr_matrix((len(indptr) - 1, n_columns), dtype=data.dtype)
    matrix.data = _aligned(data)
    matrix.indices = _aligned(indices)
    matrix.indptr = _aligned(indptr)
    matrix.has_canonical_format = True
    return matrix


def cast(matrix: Array, precision: Precision) -> Array:
    """A canonical matrix as cuSPARSE can take it, with its values in this precision."""
    data = casts.cast(matrix.data, precision)
    return _assemble(data, matrix.indices, matrix.indptr, matrix.shape[1])


class SparseBlock(NamedTuple):
    """Some rows of a canonical matrix. Unlike a slice, it is made with no wait for the card."""

    data: Array
    indices: Array
    """With `data`, those of the whole matrix."""
    starts: Array
    """The rows' part of ``indptr``."""
    shape: tuple[int, int]


def blocks(matrix: Array, length: int) -> Iterator[tuple[slice, SparseBlock]]:
    """The rows as `fused.shift_rows` reads them."""
    n, p = matrix.shape
    data = casts.cast(matrix.data, element_of(matrix.dtype).precision)
    arrays = (data, matrix.indices, matrix.indptr.astype(matrix.indices.dtype, copy=False))
    data, indices, indptr = map(runtime.load().ascontiguousarray, arrays)
    for span in spans(n, length):
        starts = indptr[span.start : span.stop + 1]
        yield span, SparseBlock(data, indices, starts, (span.stop - span.start, p))


def dense_blocks(matrix: Array, length: int) -> Iterator[tuple[slice, Array]]:
    """The rows as dense blocks of floats."""
    from cupyx.cusparse import sparseToDense

    n, p = matrix.shape
    precision = element_of(matrix.dtype).precision
    starts = to_host(matrix.indptr)  # read once, not in the loop
    for span in spans(n, length):
        first = int(starts[span.start])
        last = int(starts[span.stop])
        if first == last:
            yield span, runtime.load().zeros((span.stop - span.start, p), precision)
            continue
        data = casts.cast(matrix.data[first:last], precision)
        indptr = matrix.indptr[span.start : span.stop + 1] - first
        yield span, sparseToDense(_assemble(data, matrix.indices[first:last], indptr, p))
