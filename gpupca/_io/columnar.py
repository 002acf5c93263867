"""What Parquet, Arrow and Hugging Face data share: numeric columns, or one column of vectors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpupca._errors import InputError, listed
from gpupca._io.common import NESTED_NOTE, option, refusal, unknown_columns
from gpupca._io.options import FileOptions
from gpupca._io.reader import FileBatch, convert, numbered, promote
from gpupca._rows import arrow, roles, summaries
from gpupca._rows.origin import SAMPLE_ROWS, Origin, subtract
from gpupca._rows.roles import Role
from gpupca._rows.vectors import check_lengths, is_embedding

# Rows read at once: of all features to find nulls, and of a few to find totals. More take more
# memory; with fewer, the time goes to Python.
_SCAN_ROWS = 1024
_SUMMARY_ROWS = 8192


def _stored_type(field: Any) -> Any:
    """A pandas Period is stored as integers, which count from 1970."""
    extension = getattr(field.type, "extension_name", "").encode()
    if b"pandas.period" in (extension, (field.metadata or {}).get(b"ARROW:extension:name")):
        return pa.date64()
    return getattr(field.type, "storage_type", field.type)


class ColumnarReader(ABC):
    decimal = ""

    def __init__(self, source: str, file: Any, n_rows: int, options: FileOptions) -> None:
        columns = options.columns
        exclude = options.exclude
        self._source = source
        self.n_rows = n_rows
        self.schema = file.schema_arrow
        self._types = {field.name: _stored_type(field) for field in self.schema}
        self._check_names(self.schema.names, {"columns": columns, "exclude": exclude})
        if not columns and set(options.usual_columns) <= set(self._types).difference(exclude):
            columns = options.usual_columns
        offered = [name for name in columns or self._types if name not in exclude]
        self.roles = dict.fromkeys(self._types, Role.EXCLUDED)
        self._columns = offered if columns else self._choose(file, offered)
        self._check_choice()
        self.list_names = [name for name, kind in self._types.items() if arrow.is_vector(kind)]
        self.vector_column = next((name for name in self._columns if name in self.list_names), "")
        self._embedding = bool(self.vector_column)
        self.n_features = self._list_width(file) if self._embedding else len(self._columns)
        self.dtype = self._common_dtype(file)
        self.feature_names = None if self._embedding else tuple(self._columns)
        used = set(self._columns)
        rest = [name for name in self._types if name not in used]
        nested = [name for name in rest if pa.types.is_nested(self._types[name])]
        self.label_names = tuple(name for name in rest if name not in nested)
        self.roles = {name: role for name, role in self.roles.items() if name not in nested}
        if columns:
            self.roles |= dict.fromkeys(self._columns, Role.VARIABLE)
        kind = "Features from the list column" if self._embedding else "Features"
        notes = [f"{kind}: {listed(self._columns)}.", *roles.explain_labels(self.roles)]
        if nested:
            notes.append(f"{NESTED_NOTE}: {listed(nested)}.")
        self.notes = tuple(notes)
        if n_rows and not self._embedding and not options.keep_totals:
            self._refuse_summaries(file)

    def _refuse_summaries(self, file: Any) -> None:
        names = [self._columns[j] for j in summaries.examined(self.n_rows, self.n_features)]
        seen = summaries.Summaries(len(names))
        start = 0
        for rows in file.iter_batches(_SUMMARY_ROWS, columns=names):
            columns = np.array([arrow.numbers(rows.column(name)) for name in names], np.float64)
            seen.add(range(start, start + len(rows)), columns.T)
            start += len(rows)

        def read_labels() -> Iterator[list[object]]:
            for name in self.label_names:
                if self._types[name] in (pa.string(), pa.large_string()):
                    yield self._head(file, name)[: summaries.LABEL_ROWS].to_pylist()

        if found := seen.find(range(len(names)), read_labels):
            problem = f"There seem to be totals, other statistics or codes in row {listed(found)} "
            problem += f"of {self._source}, counted from 0."
            remedy = "Save it without them. For data, {keep_totals}."
            raise refusal(problem, remedy, keep_totals=True)

    @abstractmethod
    def _opened(self) -> AbstractContextManager[Any]:
        """Gives what has ``schema_arrow`` and ``iter_batches``, as a `ParquetFile` does."""

    @property
    def origin(self) -> Origin | None:
        kinds = {name: self._types[name] for name in self._columns}
        if self._embedding:
            kinds = {name: kind.value_type for name, kind in kinds.items()}
        names = [name for name, kind in kinds.items() if arrow.exceeds_float64(kind)]
        if not names:
            return None
        origin = np.full(self.n_features, np.nan)  # NaN until a column has shown a value
        if not self._embedding:
            origin[[not arrow.exceeds_float64(kind) for kind in kinds.values()]] = 0.0
        start = 0
        with self._opened() as file:
            for rows in file.iter_batches(SAMPLE_ROWS, columns=names):
                for j in np.flatnonzero(np.isnan(origin)).tolist():
                    origin[j] = arrow.origin_of(self._feature(rows, start, j))
                if not np.isnan(origin).any():
                    break
                start += len(rows)
        origin = np.nan_to_num(origin)
        return origin if origin.any() else None

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        label_names = self.label_names if labels else ()
        for rows, batch in self._read(max_rows, [*self._columns, *label_names], origin):
            yield replace(batch, labels={name: arrow.label(rows[name]) for name in label_names})

    def records(self, max_rows: int, *, origin: Origin | None = None) -> Iterator[FileBatch]:
        """One pass over the rows, in batches whose `record` has every column as it is stored."""
        for rows, batch in self._read(max_rows, self.schema.names, origin):
            yield replace(batch, record=rows)

    def _read(
        self, max_rows: int, names: list[str], origin: Origin | None
    ) -> Iterator[tuple[Any, FileBatch]]:
        start = 0
        with self._opened() as file:
            for rows in file.iter_batches(max_rows, columns=names):
                if origin is not None:
                    values = self._minus(rows, start, origin)
                elif self._embedding:
                    values = self._vectors(rows, start)
                else:
                    values = self._scalars(rows, start)
                yield rows, numbered(values, self._source, start)
                start += len(rows)

    def _check_names(self, present: list[str], named: dict[str, Sequence[str]]) -> None:
        if repeated := [name for name, count in Counter(present).items() if count > 1]:
            raise InputError(f"{self._source} has several columns {repeated[0]!r}. Rename them.")
        for asked_by, names in named.items():
            if self.n_rows and (unknown := [name for name in names if name not in self._types]):
                raise unknown_columns(self._source, unknown, present, asked_by)

    def _choose(self, file: Any, offered: list[str]) -> list[str]:
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        places = {name: place for place, name in enumerate(self._types)}
        for name in offered:
            if name in index:
                self.roles[name] = Role.IDENTIFIER
            else:
                self.roles[name] = self._role_of(file, name, places[name])
        variables = [name for name in offered if roles.is_variable(self.roles[name])]
        vectors = [name for name in variables if arrow.is_vector(self._types[name])]
        if len(vectors) != 1:
            return vectors or variables
        others = [name for name in variables if name not in vectors]
        if not is_embedding(
            int(arrow.lengths(self._head(file, vectors[0])).max(initial=0)),
            pa.types.is_floating(self._types[vectors[0]].value_type),
            len(others),
            any(pa.types.is_floating(self._types[name]) for name in others),
        ):
            return variables  # which `_check_choice` refuses
        self.roles |= dict.fromkeys(others, Role.BESIDE_EMBEDDING)
        return vectors

    def _role_of(self, file: Any, name: str, place: int) -> Role:
        kind = self._types[name]
        if arrow.is_vector(kind):
            return Role.VARIABLE
        if pa.types.is_null(kind):
            return Role.EMPTY
        if arrow.is_number(kind):
            return roles.role_of_numbers(
                name,
                place,
                pa.types.is_floating(kind),
                lambda: arrow.numbers(self._head(file, name)),
            )
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return roles.role_of_objects(name, self._head(file, name).to_pylist())
        return Role.TEXT

    def _head(self, file: Any, name: str) -> Any:
        for rows in file.iter_batches(roles.HEAD_ROWS, columns=[name]):
            return arrow.storage(rows.column(name))
        return pa.array([], self._types[name])

    def _check_choice(self) -> None:
        if not self.n_rows:  # an empty shard often has no usable types
            self._columns = [name for name in self._columns if name in self._types]
            return
        remedy = ("Name numeric columns, or one list column, with ", option("columns"), ".")
        if not self._columns:
            raise InputError(
                f"{self._source} has no numeric column besides ids. ",
                *remedy,
                " Its columns are "
                f"{listed(f'{name} ({kind})' for name, kind in self._types.items())}.",
            )
        for name in self._columns:
            kind = self._types[name]
            if arrow.is_vector(kind) and len(self._columns) > 1:
                raise InputError(
                    f"{self._source} has the list column {name!r} and also "
                    f"{listed(repr(other) for other in self._columns if other != name)}. ",
                    *remedy,
                )
            if not (arrow.is_number(kind) or arrow.is_vector(kind)):
                raise InputError(f"Column {name!r} of {self._source} holds {kind}. ", *remedy)

    def _list_width(self, file: Any) -> int:
        for rows in file.iter_batches(1, columns=self._columns):
            width = int(arrow.lengths(rows[self.vector_column])[0])
            self._lists(rows, 0, width)
            return width
        return 0

    def _common_dtype(self, file: Any) -> np.dtype[Any]:
        kinds = {name: self._types[name] for name in self._columns}
        dtypes = {
            name: arrow.numpy_type(kind.value_type if arrow.is_vector(kind) else kind)
            for name, kind in kinds.items()
        }
        common = promote(dtypes.values() or [np.dtype(np.float64)])
        if common.kind != "f" and self._has_nulls(file):
            return np.dtype(np.float64)
        return common

    def _has_nulls(self, file: Any) -> bool:
        return any(
            (arrow.storage(column).flatten() if self._embedding else column).null_count
            for rows in file.iter_batches(_SCAN_ROWS, columns=self._columns)
            for column in rows.columns
        )

    def _lists(self, rows: Any, start: int, width: int) -> Any:
        name = self.vector_column
        check_lengths(
            arrow.lengths(rows[name]),
            width,
            lambda row: f"Column {name!r} in row {start + row} of {self._source}",
        )
        return arrow.storage(rows[name])

    def _feature(self, rows: Any, start: int, j: int) -> Any:
        if not self._embedding:
            return rows.column(self._columns[j])
        cells = self._lists(rows, start, self.n_features).flatten()
        return cells.take(np.arange(j, len(cells), self.n_features))

    def _minus(self, rows: Any, start: int, origin: Origin) -> NDArray[np.float64]:
        if self._embedding and not arrow.exceeds_float64(self._types[self._columns[0]].value_type):
            return subtract(self._vectors(rows, start), origin)
        values = np.empty((len(rows), self.n_features), order="F")
        for j, offset in enumerate(origin.tolist()):
            values[:, j] = arrow.numbers_minus(self._feature(rows, start, j), offset)
        return values

    def _vectors(self, rows: Any, start: int) -> NDArray[Any]:
        values = arrow.numbers(self._lists(rows, start, self.n_features).flatten())
        return values.astype(self.dtype, copy=False).reshape(len(rows), self.n_features)

    def _scalars(self, rows: Any, start: int) -> NDArray[Any]:
        values = np.empty((len(rows), self.n_features), self.dtype, order="F")
        for j, name in enumerate(self._columns):
            column = numbered(arrow.numbers(rows.column(name)), self._source, start)
            values[:, j] = convert(column, self.dtype)
        return values
