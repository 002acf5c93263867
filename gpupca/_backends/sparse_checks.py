"""Whether a sparse matrix's arrays describe a matrix. Every kernel, SciPy's too, trusts them."""

from __future__ import annotations

from gpupca._backends.arrays import own_device
from gpupca._core.arrays import Array
from gpupca._errors import InputError

COMPRESSED_FORMATS = ("csr", "csc", "bsr")
INDEX_TYPES = ("int32", "int64")


def require_well_formed(matrix: Array) -> None:
    """Of SciPy or CuPy. Building one from arrays checks little, and editing them nothing."""
    with own_device(matrix):
        if matrix.format in COMPRESSED_FORMATS:
            _check_compressed(matrix)
        elif matrix.format == "coo":
            _check_coordinates(matrix)
        elif matrix.format == "lil":
            _check_lists(matrix)
        elif matrix.format == "dia" and matrix.offsets.shape != matrix.data.shape[:1]:
            raise _malformed(matrix, "it does not have one offset for each diagonal")


def _check_compressed(matrix: Array) -> None:
    count, length = (1, *matrix.shape)[-2:]
    block: tuple[int, ...] = ()
    if matrix.format == "csc":
        count, length = length, count
    elif matrix.format == "bsr":
        block = matrix.blocksize
        count, length = count // block[0], length // block[1]
    indptr = matrix.indptr
    indices = matrix.indices
    _check_types(matrix, indptr, indices)
    if indptr.shape != (count + 1,) or matrix.data.shape != (len(indices), *block):
        raise _malformed(matrix, "the lengths of its data, indices and indptr do not fit its shape")
    is_ordered = (indptr[0] == 0) & (indptr[-1] <= len(indices)) & (indptr[:-1] <= indptr[1:]).all()
    if is_ordered & _are_below(indices, length):  # a GPU is waited for once
        return
    if not is_ordered:
        raise _malformed(matrix, "its indptr does not rise from 0 to its number of entries")
    raise _outside(matrix)


def _check_coordinates(matrix: Array) -> None:
    coordinates = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
    _check_types(matrix, *coordinates)
    for indices, length in zip(coordinates, matrix.shape, strict=True):
        if indices.shape != matrix.data.shape:
            raise _malformed(matrix, "its data and its indices differ in length")
        if not _are_below(indices, length):
            raise _outside(matrix)


def _check_lists(matrix: Array) -> None:
    n, p = matrix.shape
    if len(matrix.rows) != n or list(map(len, matrix.rows)) != list(map(len, matrix.data)):
        raise _malformed(matrix, "its data and its rows differ in length")
    if any(min(row) < 0 or max(row) >= p for row in matrix.rows if row):
        raise _outside(matrix)


def _check_types(matrix: Array, *vectors: Array) -> None:
    if any(vector.ndim != 1 or vector.dtype.name not in INDEX_TYPES for vector in vectors):
        raise _malformed(matrix, "its indices are not vectors of int32 or int64")


def _are_below(indices: Array, length: int) -> Array:
    if not len(indices):
        return True
    return (indices.min() >= 0) & (indices.max() < length)


def _outside(matrix: Array) -> InputError:
    return _malformed(matrix, f"an index is outside its shape, {matrix.shape}")


def _malformed(matrix: Array, why: str) -> InputError:
    return InputError(
        f"The {matrix.format.upper()} matrix is malformed: {why}. Correct the code or the file "
        "that its arrays came from."
    )
