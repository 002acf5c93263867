"""Parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpupca._errors import InputError
from gpupca._io.columnar import ColumnarReader
from gpupca._io.common import reading
from gpupca._io.options import FileOptions
from gpupca._io.scores import ScoreTable
from gpupca._io.urls import Location
from gpupca._rows.origin import SAMPLE_ROWS

OPTIONS = ("columns", "exclude", "keep_totals")

# Derived: a page and a dictionary, which writers keep to about 1 MiB each.
_COLUMN_BYTES = 2 << 20


def open_file(path: Location, options: FileOptions) -> ParquetReader:
    return ParquetReader(path, options)


class ParquetReader(ColumnarReader):
    def __init__(self, path: Location, options: FileOptions) -> None:
        self._path = path
        with self._opened() as file:
            super().__init__(str(path), file, file.metadata.num_rows, options)

    @property
    def buffer_bytes(self) -> int:
        with self._opened() as file:
            leaves = self._leaves(file)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            largest = max(groups, key=lambda group: group.num_rows)
            sizes = [largest.column(j).total_uncompressed_size for j in leaves]
        return 2 * sum(min(size, _COLUMN_BYTES) for size in sizes)  # as stored, and decoded

    def record_bytes(self) -> int:
        """About the size of a row with all its columns."""
        with self._opened() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            stored = max(group.total_byte_size // max(1, group.num_rows) for group in groups)
            # Repeated values take little room in the file, and all of it once decoded.
            head = next(file.iter_batches(SAMPLE_ROWS))
        return max(stored, head.get_total_buffer_size() // len(head))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        # By default pyarrow loads whole row groups, and a file may be a single one.
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        path = self._path
        with (
            reading(path, "a Parquet file"),
            nullcontext(path) if isinstance(path, Path) else path.open("rb") as source,
            pq.ParquetFile(source, **options) as file,
        ):
            yield file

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
        return super()._has_nulls(file)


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
