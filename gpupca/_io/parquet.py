"""Parquet: numeric columns, or one list column of embeddings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io import arrow, roles
from gpupca._io.common import convert, listed, numbered, option, promote, reading, unknown_columns
from gpupca._io.origin import SAMPLE_ROWS, Origin, subtract
from gpupca._io.reader import FileBatch
from gpupca._io.roles import Role
from gpupca._io.writing import ScoreTable

OPTIONS = ("columns", "exclude")

# Chosen: a list this many times longer than the numeric columns beside it is the embedding.
_EMBEDDING_RATIO = 4
_SCAN_ROWS = 1024  # chosen
# Derived: a page and a dictionary, which writers keep to about 1 MiB each.
_COLUMN_BYTES = 2 << 20


def open_file(path: Path, **options: Any) -> ParquetReader:
    return ParquetReader(path, **options)


def _stored_type(field: Any) -> Any:
    """A pandas Period is stored as integers, which count from 1970."""
    extension = getattr(field.type, "extension_name", "").encode()
    if b"pandas.period" in (extension, (field.metadata or {}).get(b"ARROW:extension:name")):
        return pa.date64()
    return getattr(field.type, "storage_type", field.type)


class ParquetReader:
    decimal = ""

    def __init__(
        self, path: Path, columns: Sequence[str] | None = None, exclude: Sequence[str] = ()
    ) -> None:
        self._path = path
        with self._opened() as file:
            self.n_rows: int = file.metadata.num_rows
            schema = file.schema_arrow
            self._types = {field.name: _stored_type(field) for field in schema}
            self._check_names(schema.names, {"columns": columns or (), "exclude": exclude})
            offered = [name for name in columns or self._types if name not in exclude]
            self.roles = dict.fromkeys(self._types, Role.EXCLUDED)
            self._columns = offered if columns else self._choose(file, offered)
            self._check_choice()
            self._embedding = any(arrow.is_vector(self._types[name]) for name in self._columns)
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
            notes.append(f"Nested columns left out: {listed(nested)}.")
        self.notes = tuple(notes)

    @property
    def buffer_bytes(self) -> int:
        with self._opened() as file:
            leaves = self._leaves(file)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            largest = max(groups, key=lambda group: group.num_rows)
            sizes = [largest.column(j).total_uncompressed_size for j in leaves]
        return 2 * sum(min(size, _COLUMN_BYTES) for size in sizes)  # as stored, and decoded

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
        start = 0
        with self._opened() as file:
            for rows in file.iter_batches(max_rows, columns=[*self._columns, *label_names]):
                if origin is not None:
                    values = self._minus(rows, start, origin)
                elif self._embedding:
                    values = self._vectors(rows, start)
                else:
                    values = self._scalars(rows, start)
                row_labels = {name: arrow.label(rows.column(name)) for name in label_names}
                yield numbered(values, str(self._path), start, row_labels)
                start += len(rows)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        # By default pyarrow loads whole row groups, and a file may be a single one.
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        with reading(self._path, "a Parquet file"), pq.ParquetFile(self._path, **options) as file:
            yield file

    def _check_names(self, present: list[str], named: dict[str, Sequence[str]]) -> None:
        if repeated := [name for name, count in Counter(present).items() if count > 1]:
            raise InputError(f"{self._path} has several columns {repeated[0]!r}. Rename them.")
        for asked_by, names in named.items():
            if self.n_rows and (unknown := [name for name in names if name not in self._types]):
                raise unknown_columns(str(self._path), unknown, present, asked_by)

    def _choose(self, file: Any, offered: list[str]) -> list[str]:
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        for name in offered:
            self.roles[name] = Role.IDENTIFIER if name in index else self._role_of(file, name)
        variables = [name for name in offered if roles.is_variable(self.roles[name])]
        vectors = [name for name in variables if arrow.is_vector(self._types[name])]
        if len(vectors) != 1:
            return vectors or variables
        others = [name for name in variables if name not in vectors]
        lengths = self._head(file, vectors[0]).value_lengths().fill_null(0).to_numpy()
        is_long = lengths.max(initial=0) >= _EMBEDDING_RATIO * len(others)
        # Beside measurements, a list of integers is as likely to hold tags as an embedding.
        may_be_tags = not pa.types.is_floating(self._types[vectors[0]].value_type) and any(
            pa.types.is_floating(self._types[name]) for name in others
        )
        if may_be_tags or not is_long:
            return variables  # which `_check_choice` refuses
        self.roles |= dict.fromkeys(others, Role.BESIDE_EMBEDDING)
        return vectors

    def _role_of(self, file: Any, name: str) -> Role:
        kind = self._types[name]
        if arrow.is_vector(kind):
            return Role.VARIABLE
        if pa.types.is_null(kind):
            return Role.EMPTY
        if arrow.is_number(kind):
            is_first = name == next(iter(self._types))
            return roles.role_of_numbers(
                name, is_first, lambda: arrow.numbers(self._head(file, name))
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
                f"{self._path} has no numeric column besides ids. ",
                *remedy,
                " Its columns are "
                f"{listed(f'{name} ({kind})' for name, kind in self._types.items())}.",
            )
        for name in self._columns:
            kind = self._types[name]
            if arrow.is_vector(kind) and len(self._columns) > 1:
                raise InputError(
                    f"{self._path} has the list column {name!r} and also "
                    f"{listed(repr(other) for other in self._columns if other != name)}. ",
                    *remedy,
                )
            if not (arrow.is_number(kind) or arrow.is_vector(kind)):
                raise InputError(f"Column {name!r} of {self._path} holds {kind}. ", *remedy)

    def _list_width(self, file: Any) -> int:
        for rows in file.iter_batches(1, columns=self._columns):
            return len(self._lists(rows, 0, None).flatten())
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

    def _leaves(self, file: Any) -> list[int]:
        """The positions of the features among the file's stored columns."""
        prefixes = tuple(f"{name}." for name in self._columns)
        return [j for j, leaf in enumerate(file.schema) if f"{leaf.path}.".startswith(prefixes)]

    def _has_nulls(self, file: Any) -> bool:
        leaves = self._leaves(file)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        statistics = (group.column(j).statistics for group in groups for j in leaves)
        if all(known is not None and known.null_count == 0 for known in statistics):
            return False
        return any(
            (arrow.storage(column).flatten() if self._embedding else column).null_count
            for rows in file.iter_batches(_SCAN_ROWS, columns=self._columns)
            for column in rows.columns
        )

    def _lists(self, rows: Any, start: int, width: int | None) -> Any:
        lists = arrow.storage(rows.column(self._columns[0]))
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        wrong = np.flatnonzero(lengths == 0 if width is None else lengths != width)
        if wrong.size:
            length = lengths[wrong[0]]
            found = f"{length} values, but row 0 has {width}" if length else "no values"
            raise InputError(
                f"Column {self._columns[0]!r} in row {start + wrong[0]} of {self._path} has "
                f"{found}. Remove that row, or give every row a list of the same length."
            )
        return lists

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
            column = numbered(arrow.numbers(rows.column(name)), str(self._path), start)
            values[:, j] = convert(column, self.dtype)
        return values


def write_scores(path: Path, table: ScoreTable) -> None:
    def conform(column: Any, field: Any) -> Any:
        # Casts that could change a label, such as "007" to 7, are not tried.
        are_integers = pa.types.is_integer(column.type) and pa.types.is_integer(field.type)
        if are_integers or column.type in (field.type, pa.null()) or field.type == pa.string():
            return column.cast(field.type)
        raise pa.ArrowInvalid(f"{field.name!r} holds both {field.type} and {column.type}")

    writer = None
    with ExitStack() as stack:
        for scores, labels in table.batches:
            if not len(scores):
                continue
            try:
                columns = [pa.array(column) for column in (*labels, *scores.T)]
                if writer is None:
                    kinds = [pa.string() if c.type == pa.null() else c.type for c in columns]
                    schema = pa.schema(zip(table.header, kinds, strict=True))
                    writer = pq.ParquetWriter(path, schema, use_dictionary=list(table.label_names))
                    stack.enter_context(writer)
                columns = [conform(*pair) for pair in zip(columns, schema, strict=True)]
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(
                    f"A Parquet column has one type, but the labels do not ({error}). Write .csv."
                ) from error
            writer.write_table(pa.table(columns, schema=schema))
    if writer is None:
        kinds = [(name, pa.string()) for name in table.label_names]
        kinds += [(name, pa.float64()) for name in table.names]
        pq.write_table(pa.schema(kinds).empty_table(), path)
