"""Data in memory, which becomes a matrix either whole or some rows at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpupca._backends import (
    FLOAT64,
    HOST,
    Array,
    Backend,
    Element,
    HostArray,
    adopt,
    element_of,
    is_sparse,
    result_backend_of,
    spans,
    sparse,
    to_host,
)
from gpupca._errors import InputError
from gpupca._rows import dimensions
from gpupca._rows import origin as origins
from gpupca._rows.dimensions import Dimension, RowAxis
from gpupca._rows.layout import Provenance
from gpupca._rows.matrix import Shape, as_array, as_matrix, require_2d
from gpupca._rows.selection import Selection
from gpupca._rows.source import ROW_START_BYTES, Batch, Reading, Source, rows_of

HEAD_ROWS = 32  # chosen: from which the type of the rest is guessed
SCAN_ENTRIES = 1 << 15  # chosen: few enough for any memory limit
CONVERSION_SECONDS_PER_BYTE = 1e-9  # measured


class MemoryTable:
    """Subclasses say how rows are converted, and what the values were before that."""

    shape: tuple[int, int]
    backend: Backend = HOST
    result_backend: Backend = HOST
    names: tuple[str, ...] | None = None
    index: Any = None
    """The labels of the rows, as a pandas Index."""
    selection: Selection | None = None
    """Which columns of the data these are, if they were chosen."""
    vector_column: str = ""
    """The name of the column of vectors that was chosen, if one was."""
    batch_item: str = ""
    """The key of these rows in a batch that is a dict or a tuple."""
    weights: HostArray | None = None
    """Those that came in the same batch."""
    leading_shape: Shape | None = None
    """Of an array whose axes were flattened. `feature_shape` is that of one of its rows."""
    feature_shape: Shape = ()
    variable: Any = None
    """The name of a DataArray. `row_axes` and `dimensions` are its leading and its last axes."""
    row_axes: tuple[RowAxis, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    stored_entries: int | None = None
    """For a sparse matrix."""
    may_lose_digits = True
    may_be_decimal: HostArray | bool = False
    """For each column, or for all."""
    is_sliceable = True
    """Whether some rows can be converted without the rest."""
    may_change = False
    """Whether the rows are read from somewhere else each time."""

    @property
    def provenance(self) -> Provenance:
        return Provenance(
            notes=getattr(self, "notes", ()),
            vector_column=self.vector_column,
            batch_item=self.batch_item,
            feature_shape=self.feature_shape,
            dimensions=self.dimensions,
        )

    def label_like(self, array: Any, feature_axes: int) -> None:
        """Take the labels of the DataArray that these rows are."""
        self.variable = array.name
        self.names = dimensions.feature_names(array, feature_axes)
        self.dimensions = dimensions.of_features(array, feature_axes)
        self.row_axes = dimensions.of_rows(array, feature_axes)
        if len(self.row_axes) == 1:
            self.index = self.row_axes[0].labels

    def converted(self, span: slice) -> Array:
        """Some rows as an array of real numbers, with NaN for a gap."""
        raise NotImplementedError

    def exact(self, span: slice, column: int) -> HostArray:
        """Part of a column with all its digits. A gap may hold anything."""
        raise NotImplementedError

    def element(self) -> Element:
        """A type that holds every converted row."""
        raise NotImplementedError

    def copy_bytes(self) -> float:
        """About the size of the copy that `whole` makes."""
        size = self.shape[0] * self.shape[1] * self.element().size
        return 0.0 if self.gives_views() else size

    def gives_views(self) -> bool:
        """Whether converting copies nothing, as shows when doing it twice gives the same memory."""
        head = slice(0, min(self.shape[0], 2))
        return bool(np.may_share_memory(self.converted(head), self.converted(head)))

    def spans(self, most_rows: int, most_bytes: float) -> Iterator[slice]:
        """Batches, each within both limits once converted, or else a single row."""
        row_bytes = max(1, self.shape[1] * self.element().size)
        return spans(self.shape[0], max(1, int(min(most_rows, most_bytes / row_bytes))))

    def scan(self) -> Iterator[slice]:
        """Batches that are short enough for any memory limit."""
        return spans(self.shape[0], max(1, SCAN_ENTRIES // max(1, self.shape[1])))

    def origin(self) -> HostArray | None:
        """What to subtract so that no digit is lost, judged by each column's first values."""
        if not self.may_lose_digits:
            return None
        origin = np.zeros(self.shape[1])
        unseen = np.ones(self.shape[1], bool)
        for span in self.scan():
            values = self.converted(span)
            present = ~np.isnan(values)
            far = unseen & origins.is_far(values, self.may_be_decimal)
            for column in np.flatnonzero(far).tolist():
                origin[column] = origins.near(self.exact(span, column)[present[:, column]])
            unseen &= ~present.any(axis=0)
            if not unseen.any():
                break
        return origin if origin.any() else None

    def has_complete_row(self) -> bool:
        return any(not np.isnan(self.converted(span)).any(axis=1).all() for span in self.scan())

    def rows(self, span: slice, origin: HostArray | None) -> Array:
        """Some rows, less the origin."""
        values = self.converted(span)
        if origin is None:
            return values
        values = to_host(values)
        values = np.array(values.toarray() if is_sparse(values) else values, np.float64)
        for column in np.flatnonzero(origin).tolist():
            present = ~np.isnan(values[:, column])
            exact = self.exact(span, column)[present]
            values[present, column] = origins.difference(exact, origin[column])
        return values

    def whole(self, origin: HostArray | None = None, **fields: Any) -> Source:
        """A source of all the rows, converted at once."""
        values = self.rows(slice(0, self.shape[0]), origin)
        return Source.of(values, self.backend, **self._described(origin), **fields)

    def in_batches(self, origin: HostArray | None = None) -> Source:
        """A source that converts them batch by batch, on each pass."""
        entries = self.stored_entries

        def read(reading: Reading) -> Iterator[Batch]:
            for span in self.spans(reading.length, reading.length * source.row_bytes):
                yield Batch(self.backend, self.rows(span, origin))

        source = Source(
            n_rows=self.shape[0],
            n_features=self.shape[1],
            element=self.element(),
            backend=self.backend,
            density=None if entries is None else entries / math.prod(self.shape),
            held_bytes=0 if entries is None else ROW_START_BYTES * self.shape[0],
            may_change=self.may_change,
            seconds_per_byte=CONVERSION_SECONDS_PER_BYTE,
            **self._described(origin),
        )
        return source._replace(read=read)

    def _described(self, origin: HostArray | None) -> dict[str, Any]:
        return {
            "result_backend": self.result_backend,
            "names": self.names,
            "selection": self.selection,
            "row_labels": self.index,
            "row_axes": self.row_axes,
            "leading_shape": self.leading_shape,
            "provenance": self.provenance,
            "find_origin": lambda: origin,
        }


class ArrayTable(MemoryTable):
    """An array or a canonical CSR matrix, which needs no conversion."""

    def __init__(self, data: Any, *, is_canonical: bool = False) -> None:
        """`is_canonical` says that this is a SciPy matrix, which has just been checked."""
        given = as_matrix(data)
        if is_canonical:
            self.values, self.backend = sparse.with_data(given, given.data), HOST
        else:
            self.values, self.backend = adopt(given)
        self.result_backend = result_backend_of(given)
        self.shape = self.values.shape
        self.stored_entries = self.values.nnz if is_sparse(self.values) else None
        # The kernels keep an integer array's digits, but a later batch may have gaps.
        element = self.element()
        is_integer = isinstance(self.values, np.ndarray) and not element.is_float
        self.may_lose_digits = is_integer and element.exceeds_float64

    def converted(self, span: slice) -> Array:
        is_all = span == slice(0, self.shape[0])
        return self.values if is_all else rows_of(self.values, span)

    def exact(self, span: slice, column: int) -> HostArray:
        values = to_host(self.converted(span)[:, column : column + 1])
        return (values.toarray() if is_sparse(values) else values)[:, 0]

    def element(self) -> Element:
        return element_of(self.values.dtype)

    def copy_bytes(self) -> float:
        return 0.0

    def spans(self, most_rows: int, most_bytes: float) -> Iterator[slice]:
        if self.stored_entries is None:
            return super().spans(most_rows, most_bytes)
        most_entries = most_bytes / (self.element().size + sparse.INDEX_BYTES)
        return sparse.spans_by_entries(self.values.indptr, most_rows, most_entries)


class SlicedTable(MemoryTable):
    """Rows that are copied to be read: nested lists, masked or object arrays, netCDF variables."""

    def __init__(self, data: Any, result_backend: Backend = HOST) -> None:
        self._data = data
        self.result_backend = result_backend
        self.may_change = not isinstance(data, Sequence | np.ndarray)
        head = data[:HEAD_ROWS]
        self._head = as_array(head)
        element_of(self._head.dtype)
        require_2d((len(data), *self._head.shape[1:]))
        self.shape = (len(data), self._head.shape[1])
        holds_floats = getattr(getattr(data, "dtype", None), "kind", None) == "f"
        self.may_lose_digits = self._head.dtype.itemsize >= 8 and not holds_floats
        self.may_be_decimal = self.may_lose_digits and np.asarray(head).dtype.kind == "O"

    def converted(self, span: slice) -> Array:
        values = as_array(self._data[span])
        if values.shape[0] == 0:
            return self._head[:0]
        element_of(values.dtype)
        if values.shape[1:] != self.shape[1:]:
            raise InputError("The data is not a table of numbers with rows of one length.")
        return to_host(values)

    def exact(self, span: slice, column: int) -> HostArray:
        if isinstance(self._data, Sequence):
            return np.fromiter((row[column] for row in self._data[span]), object)
        return np.asarray(self._data[span, column])

    @functools.cached_property
    def _element(self) -> Element:
        element = element_of(self._head.dtype)
        if not element.is_float:
            return FLOAT64  # a later row may have a gap
        if element.size < 8 and isinstance(self._data, Sequence):  # or be of a wider type
            return element_of(np.result_type(*{self.converted(span).dtype for span in self.scan()}))
        return element

    def element(self) -> Element:
        return self._element

    def gives_views(self) -> bool:
        # A masked array's first rows are a view if the gaps come later.
        has_gaps = isinstance(self._data, np.ndarray) and np.any(getattr(self._data, "mask", False))
        return not has_gaps and super().gives_views()
