"""Streams scores, with the labels of their rows, to a file."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError, require
from gpupca._io.destination import check_destination
from gpupca._io.flat import scores_header
from gpupca._io.paths import PathName

Blocks = Iterable[tuple[NDArray[Any], list[NDArray[Any]]]]

_FORMATS = (".npy", ".csv", ".tsv", ".parquet", ".xlsx")
_LIBRARIES = {".parquet": ("pyarrow.parquet", "parquet"), ".xlsx": ("openpyxl", "tables")}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_CELLS_AS_TEXT = 1 << 12  # about 1 MB, so that writing text fits a small memory limit


def check_output(path: PathName, inputs: Iterable[PathName], *, n_rows: int = 0) -> str:
    """Refuse, before any work, a path that scores cannot go to. Returns its format, as ".csv"."""
    format = _usable_format(Path(path).suffix, path)
    check_destination(path, inputs)
    if format == ".xlsx":
        _check_sheet_size(n_rows, 0)
    return format


def holds_labels(path: PathName) -> bool:
    """Whether scores written to ``path`` keep the labels of their rows."""
    return Path(path).suffix.lower() != ".npy"


def write_scores(
    path: PathName,
    batches: Iterable[tuple[NDArray[Any], Mapping[str, NDArray[Any]]]],
    names: Sequence[str],
    label_names: Sequence[str] = (),
    *,
    format: str | None = None,
) -> tuple[str, ...]:
    """Write (scores, labels) pairs straight to ``path``, the label columns first.

    ``format`` is a suffix, by default that of ``path``. Returns the label columns as written:
    none for .npy, and with "_label" appended to one that is named like a score.
    """
    path = Path(path)
    format = _usable_format(format or path.suffix, path)
    if format == ".npy":
        _write_npy(path, (scores for scores, _ in batches), len(names))
        return ()
    written = _distinct(label_names, names)
    blocks = (
        (scores, [labels[n] for n in label_names]) for scores, labels in batches if len(scores)
    )
    if format == ".parquet":
        _write_parquet(path, blocks, written, names)
    elif format == ".xlsx":
        _write_xlsx(path, blocks, [*written, *names])
    else:
        _write_text(path, blocks, [*written, *names], "," if format == ".csv" else "\t")
    return written


def _usable_format(suffix: str, path: PathName) -> str:
    format = suffix.lower()
    if format not in _FORMATS:
        raise InputError(f"Cannot write scores to {path}. End its name in {', '.join(_FORMATS)}.")
    if format in _LIBRARIES:
        require(*_LIBRARIES[format], f"Writing {format} files")
    return format


def _distinct(label_names: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    # Spreadsheets and SQL engines ignore case.
    scores = {name.casefold() for name in names}
    taken = scores | {name.casefold() for name in label_names}
    written = []
    for name in label_names:
        if name.casefold() in scores:
            while name.casefold() in taken:
                name += "_label"
            taken.add(name.casefold())
        written.append(name)
    return tuple(written)


def _write_npy(path: Path, batches: Iterable[NDArray[Any]], width: int) -> None:
    n_rows, dtype = 0, np.dtype(np.float64)
    with path.open("wb") as file:
        file.seek(len(scores_header(dtype, (n_rows, width))))
        for scores in batches:
            if not n_rows:
                dtype = scores.dtype
            file.write(scores.astype(dtype, order="C", casting="safe", copy=False).data)
            n_rows += len(scores)
        file.seek(0)
        file.write(scores_header(dtype, (n_rows, width)))


def _write_parquet(
    path: Path, blocks: Blocks, label_names: Sequence[str], names: Sequence[str]
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def conform(column: Any, field: Any) -> Any:
        # Casts that could change a label, such as "007" to 7, are not tried.
        are_integers = pa.types.is_integer(column.type) and pa.types.is_integer(field.type)
        if are_integers or column.type in (field.type, pa.null()) or field.type == pa.string():
            return column.cast(field.type)
        raise pa.ArrowInvalid(f"{field.name!r} holds both {field.type} and {column.type}")

    writer = None
    with ExitStack() as stack:
        for scores, labels in blocks:
            try:
                columns = [pa.array(column) for column in (*labels, *scores.T)]
                if writer is None:
                    kinds = [pa.string() if c.type == pa.null() else c.type for c in columns]
                    schema = pa.schema(zip([*label_names, *names], kinds, strict=True))
                    writer = pq.ParquetWriter(path, schema, use_dictionary=list(label_names))
                    stack.enter_context(writer)
                columns = [conform(*pair) for pair in zip(columns, schema, strict=True)]
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(
                    f"A Parquet column has one type, but the labels do not ({error}). Write .csv."
                ) from error
            writer.write_table(pa.table(columns, schema=schema))
    if writer is None:
        kinds = [*((n, pa.string()) for n in label_names), *((n, pa.float64()) for n in names)]
        pq.write_table(pa.schema(kinds).empty_table(), path)


def _rows(blocks: Blocks) -> Iterator[tuple[list[Any], list[str]]]:
    """Each row's labels, and its scores as the shortest text that reads back exactly."""
    for scores, labels in blocks:
        step = max(1, _CELLS_AS_TEXT // (scores.shape[1] + len(labels)))
        for start in range(0, len(scores), step):
            columns = [_plain(column[start : start + step]) for column in labels]
            for i, numbers in enumerate(scores[start : start + step].astype(str).tolist()):
                yield [column[i] for column in columns], numbers


def _plain(column: NDArray[Any]) -> list[Any]:
    """Python values, with None for a missing one."""
    if column.dtype.kind in "mM":
        return [None if text == "NaT" else text for text in column.astype(str).tolist()]
    if column.dtype.kind == "f":  # so that float32 0.1 does not become 0.10000000149
        column = column.astype(str).astype(float)
    return [None if isinstance(v, float) and math.isnan(v) else v for v in column.tolist()]


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _write_text(path: Path, blocks: Blocks, header: list[str], delimiter: str) -> None:
    def inert(value: object) -> str:
        text = "" if value is None else _text(value)
        return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(inert, header))
        writer.writerows([*map(inert, labels), *numbers] for labels, numbers in _rows(blocks))


def _check_sheet_size(n_rows: int, n_columns: int) -> None:
    if n_rows >= _SHEET_ROWS or n_columns > _SHEET_COLUMNS:
        raise InputError(
            f"The scores do not fit an .xlsx sheet, which holds {_SHEET_ROWS - 1:,} rows under "
            f"its header and {_SHEET_COLUMNS:,} columns. Write .csv or .parquet."
        )


def _write_xlsx(path: Path, blocks: Blocks, header: list[str]) -> None:
    openpyxl = require(*_LIBRARIES[".xlsx"], "Writing .xlsx files")
    _check_sheet_size(0, len(header))
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("scores")

    def cell(text: str, is_number: bool) -> Any:
        if len(text) > _CELL_CHARACTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"An .xlsx cell cannot hold the label {text[:40]!r}: it has a control character "
                f"or over {_CELL_CHARACTERS:,} characters. Write .csv or .parquet."
            )
        # Left to itself, openpyxl takes "=1+1" for a formula and rounds floats to 16 digits.
        result = openpyxl.cell.WriteOnlyCell(sheet, text)
        result.data_type = "n" if is_number and _PLAIN_NUMBER.fullmatch(text) else "s"
        return result

    def label_cell(value: object) -> Any:
        # Spreadsheets keep 15 digits of a number, too few for a long id.
        is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)
        return None if value is None else cell(_text(value), is_number)

    try:
        sheet.append([cell(name, False) for name in header])
        for n_rows, (labels, numbers) in enumerate(_rows(blocks), 1):
            _check_sheet_size(n_rows, 0)
            sheet.append([*map(label_cell, labels), *(cell(text, True) for text in numbers)])
    finally:
        sheet.close()
    book.save(path)
