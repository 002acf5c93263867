"""A column of vectors in pandas, polars or Arrow, alone or in a frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._backends import FLOAT64, Array, Element, HostArray, element_of, spans
from gpupca._errors import InputError, Option, quoted, require, warn
from gpupca._rows import roles
from gpupca._rows.labels import is_instance
from gpupca._rows.matrix import as_array
from gpupca._rows.tables import MemoryTable, SlicedTable

CHECKED_ROWS = 1 << 13  # chosen: their lengths fit any memory limit
JUDGED_ROWS = 9  # chosen: enough that one odd entry is outvoted

# Chosen: a list this many times longer than the numeric columns beside it is the embedding.
_EMBEDDING_RATIO = 4


def is_column(data: Any) -> bool:
    """Whether this is a series, or an Arrow or object array, of vectors of numbers."""
    if is_instance(data, "polars", "Series"):
        inner = getattr(data.dtype, "inner", None)
        return inner is not None and (inner.is_numeric() or str(inner) == "Boolean")
    if is_instance(data, "pyarrow", "Array") or is_instance(data, "pyarrow", "ChunkedArray"):
        return _is_vector_type(data.type)
    if is_instance(data, "pandas", "Series") and hasattr(data.dtype, "pyarrow_dtype"):
        return _is_vector_type(data.dtype.pyarrow_dtype)
    return _is_of_objects(data) and _holds_vectors(np.asarray(data))


def _is_vector_type(kind: Any) -> bool:
    from gpupca._rows import arrow

    return arrow.is_vector(getattr(kind, "storage_type", kind))


def _holds_vectors(entries: HostArray) -> bool:
    """Judged by most of the first values, since one row of a frame may hold a list too."""
    present = (entry for entry in entries if not _is_null(entry))
    head = list(islice(present, JUDGED_ROWS))
    vectors = [entry for entry in head if _length(entry)]
    return 2 * len(vectors) > len(head) and all(map(_is_number, vectors[0][:2]))


def _is_null(entry: Any) -> bool:
    if isinstance(entry, float):
        return math.isnan(entry)
    is_empty = isinstance(entry, list | tuple | np.ndarray) and not _length(entry)
    return entry is None or is_empty or type(entry).__name__ == "NAType"


def _is_number(value: object) -> bool:
    if hasattr(value, "dtype"):  # a scalar of NumPy or torch
        return getattr(value, "ndim", 0) == 0 and not isinstance(value, str | bytes)
    return value is None or isinstance(value, Number)


def _length(entry: Any) -> int:
    """0 for anything but a vector."""
    is_vector = isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) == 1
    return len(entry) if is_vector else 0


def columns_in(frame: Any) -> dict[str, Any]:
    """A frame's columns of vectors, by name. Only those of a likely type are looked at."""
    if is_instance(frame, "pandas", "DataFrame"):
        places = [j for j, kind in enumerate(frame.dtypes) if kind.kind == "O"]
        likely = {str(frame.columns[j]): frame.iloc[:, j] for j in places}
    elif is_instance(frame, "polars", "DataFrame"):
        likely = {name: frame[name] for name, kind in frame.schema.items() if kind.is_nested()}
    elif is_instance(frame, "pyarrow", "Table") or is_instance(frame, "pyarrow", "RecordBatch"):
        fields = enumerate(frame.schema)
        likely = {field.name: frame[j] for j, field in fields if _is_vector_type(field.type)}
    else:
        return {}
    return {name: column for name, column in likely.items() if is_column(column)}


def width_of(column: Any) -> int:
    """The length of the first vector."""
    return int(_lengths(column, slice(0, 1)).sum())


def choose(columns: dict[str, Any], numeric: dict[str, bool]) -> str:
    """The column to fit. `numeric` says of each other variable whether it holds floats."""
    name = next(iter(columns))
    if len(columns) > 1:
        raise ambiguous(name, [*columns, *numeric])
    if not numeric:
        return name
    column = columns[name]
    width = int(_lengths(column, slice(0, roles.HEAD_ROWS)).max(initial=0))
    if not is_embedding(width, _holds_floats(column), len(numeric), any(numeric.values())):
        raise ambiguous(name, list(numeric))
    (note,) = roles.explain_labels(dict.fromkeys(numeric, roles.Role.BESIDE_EMBEDDING))
    warn(f"{note} They are not analysed.")
    return name


def _holds_floats(column: Any) -> bool:
    if _is_of_objects(column):
        return as_array(next(filter(_length, column))).dtype.kind == "f"
    return ArrowVectors(column, 0).dtype.kind == "f"


def ambiguous(name: str, others: Sequence[str]) -> InputError:
    return InputError(
        f"The dataframe has the list column {name!r} and also "
        f"{quoted(other for other in others if other != name)}. Pass one list column alone, as "
        f"data[{name!r}], or name it or the numeric columns with ",
        Option("columns"),
        " when fitting.",
    )


def table_of(column: Any, name: str = "") -> MemoryTable:
    """The vectors as rows. All their lengths are checked at once."""
    width = width_of(column)
    owner = f"Column {name!r}" if name else "The vector"
    for span in spans(len(column), CHECKED_ROWS):
        check_lengths(_lengths(column, span), width, _locator(owner, span.start))
    table = SlicedTable(column.tolist()) if _is_of_objects(column) else ArrowVectors(column, width)
    table.index = column.index if is_instance(column, "pandas", "Series") else None
    return table


def _locator(owner: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{owner} in row {start + row}"


def _is_of_objects(column: Any) -> bool:
    may_be = type(column) is np.ndarray or is_instance(column, "pandas", "Series")
    return may_be and column.ndim == 1 and column.dtype == object


def _lengths(column: Any, span: slice) -> HostArray:
    if _is_of_objects(column):
        return np.fromiter(map(_length, np.asarray(column)[span]), np.intp)
    require("pyarrow", "parquet", "A list column")
    from gpupca._rows import arrow

    return np.concatenate([np.zeros(0, int), *map(arrow.lengths, _arrays(column, span))])


def _as_arrow(column: Any, span: slice) -> Any:
    if is_instance(column, "polars", "Series"):
        return column[span].to_arrow()
    if is_instance(column, "pandas", "Series"):
        return column.array.__arrow_array__()[span]
    return column[span]


def _arrays(column: Any, span: slice) -> Iterator[Any]:
    """Some rows as plain Arrow list arrays, in order and not copied."""
    rows = _as_arrow(column, span)
    for array in getattr(rows, "chunks", [rows]):
        if len(array):
            yield getattr(array, "storage", array)


class ArrowVectors(MemoryTable):
    """Lists of one length. A null within one becomes NaN."""

    def __init__(self, column: Any, width: int) -> None:
        from gpupca._rows import arrow

        self._column = column
        self.shape = (len(column), width)
        kind = _as_arrow(column, slice(0, 0)).type
        kind = getattr(kind, "storage_type", kind).value_type
        self._numbers = arrow.numbers
        self.dtype = arrow.numpy_type(kind)
        self.may_lose_digits = arrow.exceeds_float64(kind)
        self.may_be_decimal = self.may_lose_digits and self.dtype.kind == "f"

    def converted(self, span: slice) -> Array:
        cells = [self._numbers(array.flatten()) for array in _arrays(self._column, span)]
        values = cells[0] if len(cells) == 1 else np.concatenate([np.zeros(0, self.dtype), *cells])
        return values.reshape(span.stop - span.start, self.shape[1])

    def exact(self, span: slice, column: int) -> HostArray:
        arrays = [array.flatten()[column :: self.shape[1]] for array in _arrays(self._column, span)]
        return np.concatenate([array.fill_null(0).to_numpy(False) for array in arrays])

    def element(self) -> Element:
        return element_of(self.dtype) if self.dtype.kind == "f" else FLOAT64

    def gives_views(self) -> bool:
        """Only one array of floats with no nulls is not copied, whatever the first rows show."""
        if is_instance(self._column, "polars", "Series") and self._column.n_chunks() > 1:
            return False
        arrays = list(_arrays(self._column, slice(0, self.shape[0])))
        if len(arrays) != 1 or hasattr(arrays[0], "sizes"):  # List views may be in any order.
            return False
        return not arrays[0].flatten().null_count and super().gives_views()


def is_embedding(width: int, holds_floats: bool, n_others: int, others_hold_floats: bool) -> bool:
    """Whether a list column is plainly the features, although numeric columns stand beside it."""
    # Beside measurements, a list of integers is as likely to hold tags as an embedding.
    may_be_tags = others_hold_floats and not holds_floats
    return width >= _EMBEDDING_RATIO * n_others and not may_be_tags


def check_lengths(lengths: NDArray[Any], width: int, locate: Callable[[int], str]) -> None:
    """Name the first vector that is not as long as that of row 0. A null has length 0."""
    wrong = np.flatnonzero((lengths != width) | (lengths == 0))
    if not wrong.size:
        return
    row = int(wrong[0])
    found = f"{lengths[row]} values, but row 0 has {width}" if lengths[row] else "no values"
    raise InputError(
        f"{locate(row)} has {found}. Remove that row, or give every row a list of the same length."
    )
