"""CSR matrices on the card, without the copies, sorts and waits of CuPy's own methods."""

from __future__ import annotations

from collections.abc import Iterator

from gpupca._backends.arrays import to_host
from gpupca._backends.cuda import casts, runtime
from gpupca._core.arrays import Array, Precision, spans


def _assemble(data: Array, indices: Array, indptr: Array, n_columns: int) -> Array:
    """Every source makes its rows canonical, so CuPy is told so, and checks nothing."""
    from cupyx.scipy.sparse import csr_matrix

    matrix = csr_matrix((len(indptr) - 1, n_columns), dtype=data.dtype)
    matrix.data = data
    matrix.indices = indices
    matrix.indptr = indptr
    matrix.has_canonical_format = True
    return matrix


def cast(matrix: Array, precision: Precision) -> Array:
    """A view of a canonical matrix, with its values in this precision."""
    data = casts.cast(matrix.data, precision)
    return _assemble(data, matrix.indices, matrix.indptr, matrix.shape[1])


def dense_blocks(matrix: Array, length: int) -> Iterator[tuple[slice, Array]]:
    """The rows as blocks of float64, in which no float32 value is denormal."""
    from cupyx.cusparse import sparseToDense

    n, p = matrix.shape
    starts = to_host(matrix.indptr)  # read once, not in the loop
    for span in spans(n, length):
        first = int(starts[span.start])
        last = int(starts[span.stop])
        if first == last:
            yield span, runtime.load().zeros((span.stop - span.start, p))
            continue
        data = casts.cast(matrix.data[first:last], "float64")
        indptr = matrix.indptr[span.start : span.stop + 1] - first
        yield span, sparseToDense(_assemble(data, matrix.indices[first:last], indptr, p))
