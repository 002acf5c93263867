"""Kernels on CSR matrices, written against the interface that SciPy and CuPy share."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca._backends.arrays import (
    HostArray,
    element_of,
    is_cupy,
    is_sparse,
    own_device,
    to_host,
)
from gpupca._backends.sparse_checks import require_well_formed
from gpupca._core.arrays import Array, namespace

INDEX_BYTES = 4  # derived: indices are int32 on all but enormous matrices


def _library(matrix: Array) -> Any:
    return sys.modules["cupyx.scipy.sparse" if is_cupy(matrix) else "scipy.sparse"]


def _assemble(like: Array, data: Array, indices: Array, indptr: Array, rows: int) -> Array:
    if is_cupy(like):
        return _library(like).csr_matrix((data, indices, indptr), shape=(rows, like.shape[1]))
    # SciPy's constructor would copy arrays that are views of larger ones.
    matrix = _library(like).csr_array((rows, like.shape[1]), dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix


def suits(values: Array) -> bool:
    """Whether the sparse kernels apply: they cast before they shift."""
    if not is_sparse(values):
        return False
    if not element_of(values.dtype).exceeds_float64 or values.nnz == 0:
        return True
    return max(-float(values.data.min()), float(values.data.max())) < 2**53


def is_canonical(matrix: Array) -> bool:
    """Whether this is CSR with sorted indices and no repeated entries. Or raise, if malformed."""
    require_well_formed(matrix)
    # Asked of a view, because the answer is stored in the matrix and may be stale.
    return matrix.format == "csr" and bool(with_data(matrix, matrix.data).has_canonical_format)


def canonical(matrix: Array) -> Array:
    """CSR with no repeated entries. The caller's matrix is left as it is."""
    if is_canonical(matrix):
        return with_data(matrix, matrix.data)
    if is_cupy(matrix) and matrix.format != "csc":  # CuPy converts the others in place
        matrix = matrix.copy().tocsr()
    else:
        matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    return matrix


def rows_of(matrix: Array, span: slice, starts: HostArray | None = None) -> Array:
    """A view of some rows. `starts` is a host copy of ``indptr``, which saves waiting for a GPU."""
    if span.stop - span.start == matrix.shape[0]:
        return matrix
    indptr = matrix.indptr[span.start : span.stop + 1]
    starts = matrix.indptr if starts is None else starts
    first, last = int(starts[span.start]), int(starts[span.stop])
    data, indices = matrix.data[first:last], matrix.indices[first:last]
    with own_device(matrix):
        return _assemble(matrix, data, indices, indptr - first, span.stop - span.start)


def spans_by_entries(indptr: Array, most_rows: int, most_entries: float) -> Iterator[slice]:
    """Runs of rows within both limits. A row with more entries than that is a run of its own."""
    starts = to_host(indptr)
    n_rows = len(starts) - 1
    start = 0
    while start < n_rows:
        stop = min(start + most_rows, n_rows)
        if starts[stop] - starts[start] > most_entries:
            last_entry = starts.dtype.type(starts[start] + int(most_entries))
            stop = max(start + 1, int(np.searchsorted(starts, last_entry, side="right")) - 1)
        yield slice(start, stop)
        start = stop


def stack(matrices: list[Array]) -> Array:
    """The matrices one below another, as CSR."""
    return _library(matrices[0]).vstack(matrices, format="csr")


def with_data(matrix: Array, data: Array) -> Array:
    """A matrix with other stored values in the same places."""
    return _assemble(matrix, data, matrix.indices, matrix.indptr, matrix.shape[0])


def shift_and_weight(matrix: Array, shift: HostArray | None, factors: HostArray | None) -> Array:
    """``(matrix - shift) * factors[:, None]``, sparse because few columns have a shift."""
    xp = namespace(matrix.data)
    n = matrix.shape[0]
    if shift is not None:
        columns = np.flatnonzero(shift)
        on_host = (
            np.tile(shift[columns].astype(matrix.dtype), n),
            np.tile(columns, n).astype(matrix.indices.dtype),
            (np.arange(n + 1) * len(columns)).astype(matrix.indices.dtype),
        )
        data, indices, indptr = (xp.asarray(each) for each in on_host)
        matrix = matrix - _assemble(matrix, data, indices, indptr, n)
    if factors is not None:
        repeated = np.repeat(factors.astype(matrix.dtype), np.diff(to_host(matrix.indptr)))
        matrix = with_data(matrix, matrix.data * xp.asarray(repeated))
    return matrix


def column_sums(matrix: Array, factors: HostArray | None) -> tuple[Array, Array]:
    """Weighted sums and sums of squares of a float64 matrix's columns."""
    xp = namespace(matrix.data)
    ones = xp.ones(matrix.shape[0])
    first = matrix.T @ (ones if factors is None else xp.asarray(factors))
    return first, with_data(matrix, matrix.data * matrix.data).T @ ones
