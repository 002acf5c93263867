"""CSR matrices on the card, without the copies, sorts and waits of CuPy's own methods."""

from __future__ import annotations

from collections.abc import Iterator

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
