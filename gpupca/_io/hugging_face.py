"""A Hugging Face `datasets.Dataset`, which is read a batch at a time wherever its rows lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpupca._errors import InputError
from gpupca._io.columnar import ColumnarReader
from gpupca._io.options import FileOptions

OPTIONS = ("columns", "exclude", "keep_totals")

# After a shuffle each row is gathered as a record batch of its own, of about 1 KB. So more rows
# take much memory, and with fewer the time goes to slicing the dataset.
_MOST_ROWS = 8192


def name_of(data: Any) -> str:
    return "the dataset"


def open_object(data: Any, options: FileOptions) -> DatasetReader:
    return DatasetReader(data, options)


class DatasetReader(ColumnarReader):
    buffer_bytes = 0

    def __init__(self, data: Any, options: FileOptions) -> None:
        """``data`` is a Dataset, or one of its columns."""
        self._rows = _Rows(data)
        super().__init__(name_of(data), self._rows, len(data), options)

    def _opened(self) -> AbstractContextManager[_Rows]:
        return nullcontext(self._rows)


class _Rows:
    def __init__(self, data: Any) -> None:
        is_column = hasattr(data, "column_name")
        dataset = data.source if is_column else data
        if dataset.format["type"] == "custom":
            raise InputError(
                "The dataset has a transform, which would not be applied to its stored columns. "
                "Apply it with dataset.map, or drop it with dataset.with_format(None)."
            )
        names = [data.column_name] if is_column else dataset.format["columns"]
        self._dataset = dataset.with_format("arrow").select_columns(names)
        self.schema_arrow = self._dataset.data.schema

    def iter_batches(self, max_rows: int, columns: Sequence[str]) -> Iterator[Any]:
        dataset = self._dataset.select_columns(list(columns))
        length = min(max_rows, _MOST_ROWS)
        for start in range(0, len(dataset), length):
            yield from dataset[start : start + length].combine_chunks().to_batches()
