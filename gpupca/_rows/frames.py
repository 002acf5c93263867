"""Dataframes in and out, through narwhals."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gpupca._backends import FLOAT64, Array, Element, HostArray, element_of, spans
from gpupca._errors import InputError, Option, listed, require, warn
from gpupca._rows import labels, roles, summaries, vectors
from gpupca._rows.selection import Selection, names_at
from gpupca._rows.sparse import SparseTable
from gpupca._rows.tables import MemoryTable

_FRAME_TYPES = {"DataFrame", "LazyFrame", "Table", "RecordBatch"}
_LIBRARIES = {"pandas", "polars", "pyarrow", "modin", "cudf", "dask", "dask_expr"}
_NUMERIC_OBJECTS = {"decimal", "integer", "floating", "mixed-integer-float", "boolean", "empty"}
OBJECT = np.dtype(object)
_SUMMARY_ROWS = 1 << 14  # chosen: of the few columns that are examined, which then fit a cache
_FEW_ROWS = 10  # chosen: in fewer, a column that counts up is no surprise


def is_frame(data: object) -> bool:
    return any(
        kind.__name__ in _FRAME_TYPES and kind.__module__.partition(".")[0] in _LIBRARIES
        for kind in type(data).__mro__
    )


def is_dask_frame(data: object) -> bool:
    return is_frame(data) and hasattr(data, "map_partitions")


def is_lazy(data: object) -> bool:
    return is_dask_frame(data) or labels.is_instance(data, "polars", "LazyFrame")


def _wrapped(data: Any) -> tuple[Any, Any]:
    nw = require("narwhals", "frames", "A dataframe")
    if labels.is_instance(data, "pyarrow", "RecordBatch"):
        data = require("pyarrow", "parquet", "A record batch").Table.from_batches([data])
    try:
        frame = nw.from_native(data)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Give each column its own name. {error}") from error
    return nw, frame


def names_of(data: Any) -> list[str]:
    if is_dask_frame(data):
        return [str(name) for name in data.columns]
    return [str(name) for name in _wrapped(data)[1].collect_schema().names()]


def collected(data: Any) -> Any:
    """A lazy frame, computed."""
    return data.compute() if is_dask_frame(data) else data.collect()


def lazy_shape(data: Any) -> tuple[int, int]:
    """The rows, and the cells in each. A vector counts for its length."""
    if is_dask_frame(data):
        return len(data), len(data.columns)
    nw, frame = _wrapped(data)
    width = len(names_of(data))
    if any(kind.is_nested() for kind in data.collect_schema().dtypes()):
        width += sum(map(vectors.width_of, vectors.columns_in(data.head(1).collect()).values()))
    return int(frame.select(nw.len()).collect().item()), width


def lazy_parts(data: Any, length: int) -> Iterator[Any]:
    """A lazy frame's rows: a Dask frame's by partition, a polars frame's in runs of this length."""
    if is_dask_frame(data):
        return (part.compute() for part in data.to_delayed())
    if hasattr(data, "collect_batches"):
        return iter(data.collect_batches(chunk_size=length))
    starts = range(0, lazy_shape(data)[0], length)
    return (data.slice(start, length).collect() for start in starts)


def table_of(data: Any, wanted: Sequence[str] | None) -> MemoryTable:
    """The wanted columns or else the variables: numeric columns, or one column of vectors."""
    data = collected(data) if is_lazy(data) else data
    if (sparse := _sparse_table(data, wanted)) is not None:
        return sparse
    columns = vectors.columns_in(data)
    if wanted is not None:
        columns = {name: columns[name] for name in wanted if name in columns}
    if not columns:
        return FrameTable(data, wanted)
    name = next(iter(columns))
    if wanted is None:
        name = vectors.choose(columns, _numeric_variables(data, columns))
    elif len(columns) > 1 or list(wanted) not in ([name], names_of(data)):
        # A model without names asks for every column, and a list column must then be the one.
        raise vectors.ambiguous(name, wanted)
    return vectors.table_of(columns[name], name)


def _sparse_table(data: Any, wanted: Sequence[str] | None) -> MemoryTable | None:
    """The wanted columns as a sparse matrix, if pandas stores each without its zeros."""
    if not labels.is_instance(data, "pandas", "DataFrame"):
        return None
    kinds = data.dtypes.tolist()
    if not any(hasattr(kind, "fill_value") for kind in kinds):
        return None
    names = tuple(map(str, data.columns) if wanted is None else wanted)
    places = labels.positions(data.columns, names, "The dataframe")
    if not places or not all(_omits_zeros(kinds[place]) for place in places):
        return None
    arrays = [series.array for _, series in data.items()]
    values = [arrays[place].sp_values for place in places]
    rows = [arrays[place].sp_index.to_int_index().indices for place in places]
    starts = np.cumsum([0, *map(len, values)])
    parts = (np.concatenate(values), np.concatenate(rows), starts)
    scipy_sparse = require("scipy.sparse", "frames", "A sparse dataframe")
    table = SparseTable(scipy_sparse.csc_matrix(parts, shape=(len(data), len(names))))
    table.names = names
    table.index = data.index
    return table


def _omits_zeros(kind: Any) -> bool:
    fill_value = getattr(kind, "fill_value", None)
    return np.isscalar(fill_value) and fill_value == 0 and kind.subtype.kind in "biuf"


def refuse_summaries(data: Any, table: MemoryTable, converted: HostArray | None = None) -> None:
    """Stop at rows of a dataframe that are totals or other statistics of the rest.

    If the table has been `converted` whole, that is much quicker to read.
    """
    if not is_frame(data) or table.names is None:
        return
    n, p = table.shape
    columns = summaries.examined(n, p)
    seen = summaries.Summaries(len(columns))
    read = table.numbers if isinstance(table, FrameTable) else table.exact
    read_labels = table.first_labels if isinstance(table, FrameTable) else list
    for span in spans(n, _SUMMARY_ROWS):
        if converted is None:
            values = np.array([read(span, column) for column in columns], np.float64)
        else:
            values = converted[span].T[columns].astype(np.float64, copy=False)
        seen.add(range(span.start, span.stop), values.T)
    if found := seen.find(range(len(columns)), read_labels):
        if table.index is not None and table.index.is_unique:
            removal = f"df.drop(index={table.index[found].tolist()})"
        else:
            removal = f"df[~np.isin(np.arange(len(df)), {found})] in pandas, or df.filter"
        raise InputError(
            f"There seem to be totals, other statistics or codes in row {listed(found)} of the "
            f"dataframe, counted from 0. Leave them out, as with {removal}. If they are data, "
            "pass the variables as an array, with df.to_numpy()."
        )


def chosen_table(data: Any, present: Sequence[str], selection: Selection) -> MemoryTable:
    """The columns that ``columns=`` chose. Of a column of vectors, every entry is a feature."""
    wanted = names_at(present, selection.positions) or ()
    table = table_of(data, wanted)
    if table.names is not None:
        table.selection = selection
    elif len(wanted) == 1:
        table.selection = Selection(np.arange(table.shape[1]), table.shape[1])
    else:
        raise InputError(
            Option("columns"), " mixes a list column with others. Name it alone, or only numbers."
        )
    return table


def _numeric_variables(data: Any, lists: Collection[str]) -> dict[str, bool]:
    """The variables beside the list columns, and whether each holds floats."""
    nw, frame = _wrapped(data)
    return {
        str(name): kind.is_float()
        for place, (name, kind) in enumerate(frame.schema.items())
        if str(name) not in lists
        and (kind.is_numeric() or kind == nw.Boolean)
        and roles.is_variable(_role_of(nw, frame, str(name), place, kind))
    }


def _role_of(nw: Any, frame: Any, name: str, place: int, kind: Any) -> roles.Role:
    def read_head() -> Any:
        series = frame.get_column(frame.columns[place])
        if kind.is_float():  # the usual case, and the quickest
            return series.to_numpy()[: roles.HEAD_ROWS]
        return series.head(roles.HEAD_ROWS).drop_nulls().to_list()

    if kind.is_numeric() or kind == nw.Boolean or _holds_numbers(nw, frame, place):
        return roles.role_of_numbers(name, place, kind.is_float(), read_head)
    if kind in (nw.String, nw.Object):
        return roles.role_of_objects(name, read_head())
    if kind.is_temporal() or kind in (nw.Categorical, nw.Enum):
        return roles.Role.TEXT
    if "period" in str(getattr(frame[:, place].to_native(), "dtype", "")):
        return roles.Role.TEXT
    return roles.Role.VARIABLE  # such as float16; or lists, which are then refused


def _holds_numbers(nw: Any, frame: Any, place: int) -> bool:
    """Whether this is a pandas column of Python numbers, which is how it holds decimals."""
    if nw.maybe_get_index(frame) is None:
        return False
    series = frame[:, place].to_native()
    pandas = require("pandas", "frames", "A pandas dataframe")
    return series.dtype == OBJECT and pandas.api.types.infer_dtype(series) in _NUMERIC_OBJECTS


def _kinds_of(frame: Any, names: list[Any], native: list[Any] | None) -> list[Any]:
    """Each column's type. Narwhals is slow to name pandas' `native` ones, so it names each once."""
    if native is None or not all(isinstance(kind, np.dtype) and kind != OBJECT for kind in native):
        return list(frame.schema.values())
    examples = dict(zip(native, names, strict=True))
    kinds = {kind: frame.get_column(name).dtype for kind, name in examples.items()}
    return [kinds[kind] for kind in native]


class FrameTable(MemoryTable):
    """The wanted columns of a dataframe, or else its variables. A null becomes NaN."""

    names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """Which columns were left out, and why."""

    def __init__(self, data: Any, wanted: Sequence[str] | None) -> None:
        self._nw, frame = _wrapped(data)
        self._frame = frame
        self._columns = frame.columns
        self._is_pandas = frame.implementation.is_pandas()
        self._views: dict[int, HostArray] = {}  # of whole columns, as slicing a series is slow
        present = [str(name) for name in self._columns]
        index = self._nw.maybe_get_index(frame)
        self.index = index.to_pandas() if hasattr(index, "to_pandas") else index
        # Narwhals gives one name to pandas' plain and nullable types, which convert differently.
        native = None if index is None else frame.to_native().dtypes.tolist()
        kinds = self._kinds = _kinds_of(frame, self._columns, native)
        self.names = tuple(self._choose_variables(present, kinds) if wanted is None else wanted)
        self._places = labels.positions(present, self.names, "The dataframe")
        self.shape = (len(frame), len(self.names))

        groups: dict[Any, list[int]] = {}
        for column, place in enumerate(self._places):
            groups.setdefault((native or kinds)[place], []).append(column)
        self._groups = [
            (columns, self._declared(kinds[self._places[columns[0]]], columns[0]))
            for columns in groups.values()
        ]
        self._has_nullable = index is not None and not all(isinstance(k, np.dtype) for k in groups)
        self._refuse_other_types(kinds)
        declared = [dtype for _, dtype in self._groups]
        self.may_lose_digits = any(d.kind != "f" and d.itemsize == 8 for d in declared)
        self.may_be_decimal = np.zeros(len(self.names), bool)
        for columns, dtype in self._groups:
            self.may_be_decimal[columns] = dtype == OBJECT
        self._dtype = np.result_type(bool, *(float if d == OBJECT else d for d in declared))

    def _choose_variables(self, present: list[str], kinds: list[Any]) -> list[str]:
        """By the rule for files, except that a slight doubt keeps the column."""
        found = {
            name: _role_of(self._nw, self._frame, name, j, kinds[j])
            for j, name in enumerate(present)
        }
        if all(role is roles.Role.VARIABLE for role in found.values()):
            return present
        if doubts := [name for name, role in found.items() if role in roles.GRAVE]:
            raise InputError(
                f"Column {doubts[0]!r} {found[doubts[0]].value}, so it may be a variable or a "
                f"label. Leave labels out, as with df.drop(columns={doubts}), or name the "
                "variables with ",
                Option("columns"),
                ".",
            )
        left_out = (*roles.IDENTIFYING, roles.Role.TEXT, roles.Role.MOSTLY_TEXT)
        dropped = {name: role for name, role in found.items() if role in left_out}
        if len(dropped) == len(found):
            return present
        notes = roles.explain_labels(dropped)
        if len(self._frame) >= _FEW_ROWS:
            notes += [
                f"Column {name!r} is used as a variable, but may be a label ({role.value})."
                for name, role in found.items()
                if name not in dropped and role is not roles.Role.VARIABLE
            ]
        self.notes = tuple(notes)
        if notes:
            warn(f"{' '.join(notes)} Pass {Option('columns')} to name the variables.")
        return [name for name in present if name not in dropped]

    def _series(self, span: slice, column: int) -> Any:
        series = self._frame.get_column(self._columns[self._places[column]])
        return series if span == slice(0, len(series)) else series[span]  # slicing is slow

    def _declared(self, kind: Any, column: int) -> np.dtype[Any]:
        """A column's type if it had no nulls: object if NumPy has none for it."""
        if kind == self._nw.Boolean:
            return np.dtype(bool)
        if kind == self._nw.Unknown:  # float16, in some releases
            dtype = self._series(slice(0, 0), column).to_numpy().dtype
            return np.dtype(dtype if dtype.kind == "f" else object)
        if kind.is_float() or (kind.is_integer() and not str(kind).endswith("128")):
            return np.dtype(str(kind).lower())
        return OBJECT

    def _refuse_other_types(self, kinds: list[Any]) -> None:
        doubtful = (column for group, dtype in self._groups if dtype == OBJECT for column in group)
        other = [
            self.names[column]
            for column in sorted(doubtful)
            if not kinds[self._places[column]].is_numeric()
            and not _holds_numbers(self._nw, self._frame, self._places[column])
        ]
        if other:
            raise InputError(
                f"The columns {other} hold text, dates or other values that are not numbers. Leave "
                f"them out, as with df.drop(columns={other}) in pandas or df.drop({other}) in "
                "polars."
            )

    def _parts(self, span: slice) -> Iterator[tuple[list[int], HostArray]]:
        """Columns of one type, taken together where the library can do so without boxing them."""
        frame = self._frame if span.stop - span.start == self.shape[0] else self._frame[span]
        for columns, dtype in self._groups:
            places = [self._places[column] for column in columns]
            if dtype != OBJECT and not self._has_nullable:
                is_all = places == list(range(frame.shape[1]))
                chosen = frame if is_all else frame[:, places]
                # Narwhals would first search pandas' types for dates.
                values = (chosen.to_native() if self._is_pandas else chosen).to_numpy()
                if values.dtype != OBJECT:
                    yield columns, values
                    continue
            for column, place in zip(columns, places, strict=True):
                yield [column], self._column(frame[:, place], dtype)[:, None]

    def _column(self, series: Any, dtype: np.dtype[Any]) -> HostArray:
        if dtype != OBJECT and (values := series.to_numpy()).dtype != OBJECT:
            return values
        if self.index is not None:
            return series.to_native().to_numpy(np.float64, na_value=np.nan)
        return series.cast(self._nw.Float64).to_numpy()

    def converted(self, span: slice) -> Array:
        parts = list(self._parts(span))
        has_gaps = any(values.dtype.kind == "f" for _, values in parts)
        dtype = np.float64 if has_gaps and self._dtype.kind != "f" else self._dtype
        if len(parts) == 1:
            return parts[0][1].astype(dtype, copy=False)
        result = np.empty((span.stop - span.start, self.shape[1]), dtype, order="F")
        for columns, values in parts:
            result[:, columns] = values
        return result

    def exact(self, span: slice, column: int) -> HostArray:
        series = self._series(span, column)
        if self._declared_types[column] == OBJECT:
            return np.fromiter(series.to_list(), object)
        if self._declared_types[column].kind in "iu":
            return series.fill_null(0).to_numpy()
        return self._column(series, self._declared_types[column])

    def numbers(self, span: slice, column: int) -> HostArray:
        """Part of a column, with NaN for a gap."""
        dtype = self._declared_types[column]
        if self.index is not None and not self._has_nullable and dtype != OBJECT:
            if column not in self._views:
                self._views[column] = self._series(slice(0, self.shape[0]), column).to_numpy()
            return self._views[column][span]
        return self._column(self._series(span, column), dtype)

    def first_labels(self) -> Iterator[list[object]]:
        """The start of the index, and of each column of text."""
        if self.index is not None:
            yield self.index[: summaries.LABEL_ROWS].tolist()
        for place, kind in enumerate(self._kinds):
            if kind in (self._nw.String, self._nw.Object):
                yield self._frame[:, place].head(summaries.LABEL_ROWS).to_list()

    @functools.cached_property
    def _declared_types(self) -> dict[int, np.dtype[Any]]:
        return {column: dtype for columns, dtype in self._groups for column in columns}

    def element(self) -> Element:
        return element_of(self._dtype) if self._dtype.kind == "f" else FLOAT64

    def gives_views(self) -> bool:
        # In other libraries, rows without a null may be a view where the whole is not.
        return self.index is not None and not self._has_nullable and super().gives_views()


def like(data: Any, values: HostArray, names: Sequence[str]) -> Any:
    """The values as the same kind of frame as `data`, with its index."""
    nw, frame = _wrapped(data)
    result = nw.from_numpy(values, list(names), backend=frame.implementation)
    if isinstance(frame, nw.LazyFrame):
        return result.lazy().to_native()
    native, index = result.to_native(), nw.maybe_get_index(frame)
    if index is not None:
        native.index = index
    if labels.is_instance(data, "pyarrow", "RecordBatch"):
        columns = [column.combine_chunks() for column in native.columns]
        return type(data).from_arrays(columns, list(names))
    return native


def without_column(data: Any, name: str) -> tuple[Any, HostArray]:
    """The rest of the frame, and that column's values."""
    _, frame = _wrapped(collected(data) if is_lazy(data) else data)
    (place,) = labels.positions(frame.columns, [name], "The dataframe")
    label = frame.columns[place]
    return frame.drop([label]).to_native(), frame.get_column(label).to_numpy()
