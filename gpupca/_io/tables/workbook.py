"""Workbooks: a sheet as numbered rows of text, if it is small enough to load."""

from __future__ import annotations

import datetime
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from gpupca._backends import spans
from gpupca._errors import InputError, quoted
from gpupca._io.common import option, reading, refusal
from gpupca._io.options import FileOptions
from gpupca._io.tables.cells import EITHER, Block, Row, TableSource
from gpupca._io.tables.table import TABLE_OPTIONS, TableReader
from gpupca._rows.origin import EXACT_INTEGERS

OPTIONS = TABLE_OPTIONS

# A sheet is loaded whole. With higher limits, a small file could unpack to fill the memory; lower
# ones refuse real workbooks.
MOST_BYTES = 1 << 30
MOST_CELLS = 50_000_000
MOST_EXPANSION = 200
MOST_CELLS_PER_VALUE = 20
# Up to these sizes, a file may be as repetitive, and a sheet as empty, as it likes. If larger, that
# could cost much memory; if smaller, a small sheet with a stray cell is refused.
_FEW_BYTES = 10 << 20
_FEW_CELLS = 1_000_000
# Derived: between these, pyarrow writes a number with no exponent.
_LEAST_PLAIN = 1e-6
_MOST_PLAIN = 1e10
# Patterns measure a sheet several times faster than an XML parser. Addresses are optional.
_ROW = re.compile(rb"<row\b(?:[^<>]*\sr=.(\d+))?")
_FILLED_CELL = re.compile(rb"<c\b(?:[^<>]*?\sr=.([A-Za-z]+)(\d+))?[^<>]*(?<!/)>\s*<[^/]")
_SHARED_TEXT = re.compile(rb"t=.s\b[^<>]*>\s*(?:<f[^<]*(?:</f>)?\s*)?<v>\s*(\d+)")


def open_file(path: Path, options: FileOptions) -> TableReader:
    return TableReader(_Sheet(path, options), options)


class _Sheet(TableSource):
    unit = "row"

    def __init__(self, path: Path, options: FileOptions) -> None:
        with reading(path, "a workbook without a password"):
            grids = _load_sheets(path, options.sheet)
        tables = [name for name, grid in grids.items() if _holds_numbers(grid)]
        tables = tables or [name for name, grid in grids.items() if grid] or list(grids)[:1]
        if len(tables) != 1:
            raise refusal(f"{path.name} has the tables {quoted(tables)}.", "Pass {sheet}.")
        self.name = f"sheet {tables[0]!r} in {path.name}"
        self.notes = [f"Read {self.name}, one of {len(grids)}."] if len(grids) > 1 else []
        rows = {n: row for n, row in enumerate(grids[tables[0]], 1) if n not in options.skip_lines}
        self._rows = rows
        worded = (row for row in rows.values() if str in map(type, row))
        words = {cell for cell in chain.from_iterable(worded) if type(cell) is str}
        self.implies_point = not any(map(re.compile(rf"\D*{EITHER}\D*").fullmatch, words))
        columns = enumerate(zip(*rows.values(), strict=True))
        self.rounded = {j for j, cells in columns if _largest_float(cells) > EXACT_INTEGERS}
        number_lines = (line for line, row in rows.items() if {float, int} & set(map(type, row)))
        self.last_text_line = next(number_lines, 1) - 1

    def rows(self, decimal: str) -> Iterator[Row]:
        for line, row in self._rows.items():
            if any(cells := [_shown(cell, decimal) for cell in row]):
                yield line, cells

    def blocks(self, decimal: str, first_line: int, width: int, n_cells: int) -> Iterator[Block]:
        """By columns, since pyarrow writes one of nothing but numbers many times faster."""
        lines = [line for line in self._rows if line >= first_line]
        for span in spans(len(lines), max(1, n_cells // width)):
            columns = [*zip(*(self._rows[line] for line in lines[span]), strict=True)]
            by_columns = pa.concat_arrays([_column_text(cells, decimal) for cells in columns])
            n_rows = span.stop - span.start
            places = np.arange(len(by_columns)).reshape(-1, n_rows).T.ravel()
            lengths = np.full(n_rows, len(columns))
            block = Block.of(lines[span], by_columns.take(places), lengths, width)
            if block.n_rows:
                yield block


def _largest_float(cells: Sequence[Any]) -> float:
    floats = cells if set(map(type, cells)) == {float} else [x for x in cells if type(x) is float]
    return max(map(abs, floats), default=0.0)


def _column_text(cells: Sequence[Any], decimal: str) -> Any:
    """The `_shown` cells, as an Arrow array."""
    if set(map(type, cells)) == {float}:
        numbers = np.array(cells)
        sizes = np.abs(numbers[numbers != 0])
        if ((sizes >= _LEAST_PLAIN) & (sizes < _MOST_PLAIN)).all():
            return pc.replace_substring(pa.array(numbers).cast(pa.large_string()), ".", decimal)
    return pa.array([_shown(cell, decimal) for cell in cells], pa.large_string())


def _shown(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell).strip()


def _holds_numbers(grid: list[list[Any]]) -> bool:
    """Whether a sheet is more than notes, which may have a number or two."""
    numbers = (cell for cell in chain(*grid) if re.fullmatch(r"[-+]?\d[\d.,]*", str(cell)))
    return len(list(islice(numbers, 3))) == 3


def _load_sheets(path: Path, sheet: str | None) -> dict[str, list[list[Any]]]:
    most_bytes = min(MOST_BYTES, max(_FEW_BYTES, MOST_EXPANSION * path.stat().st_size))
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > most_bytes:
                raise InputError(f"{path.name} unpacks to over {most_bytes:,} bytes. Save as CSV.")
            if damaged := archive.testzip():  # It also finds an entry that is longer than it says.
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    with calamine.CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            problem = f"{path.name} has no sheet {sheet!r}. "
            raise InputError(problem, option("sheet"), f" takes {quoted(book.sheet_names)}.")
        shown = calamine.SheetVisibleEnum.Visible
        visible = [each.name for each in book.sheets_metadata if each.visible == shown]
        wanted = visible if sheet is None else [sheet]
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            with zipfile.ZipFile(path) as archive:
                _check_xlsx(archive, wanted, most_bytes)
        grids = {}
        for name in wanted:
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = cells.end or (0, 0)
            _check_extent(name, last_row + 1, last_column + 1, MOST_CELLS)
            grids[name] = cells.to_python(skip_empty_area=False)
        return grids


def _check_xlsx(archive: zipfile.ZipFile, wanted: list[str], most_bytes: int) -> None:
    """Calamine loads a sheet as a full rectangle, with a copy of its text in each cell."""

    def read(ending: str) -> bytes:
        names = (name for name in archive.namelist() if name.lower().endswith(ending.lower()))
        return b"".join(map(archive.read, names))

    links = ElementTree.fromstring(read("/workbook.xml.rels"))
    targets = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
    text_sizes = [len(text) for text in re.split(rb"</(?:\w+:)?si>", read("sharedStrings.xml"))]
    for sheet in ElementTree.fromstring(read("/workbook.xml")).findall(".//{*}sheet"):
        fields = {key.rpartition("}")[2]: value for key, value in sheet.items()}
        if (name := fields["name"]) in wanted:
            xml = re.sub(rb"<\w+:", b"<", read(f"/{targets[fields['id']]}"))
            _check_extent(name, *_measure(xml))
            if sum(text_sizes[int(i)] for i in _SHARED_TEXT.findall(xml)) > most_bytes:
                problem = f"Sheet {name!r} has over {most_bytes:,} bytes of text."
                raise InputError(problem, " Save as CSV.")


def _measure(xml: bytes) -> tuple[int, int, int]:
    """The last filled row and column of a sheet, and the cells that its values may spread over."""
    n_values = n_rows = n_columns = row = 0
    parts = _ROW.split(xml)
    for number, cells in zip(parts[1::2], parts[2::2], strict=True):
        row = int(number or row + 1)
        if filled := _FILLED_CELL.findall(cells):
            letters, digits = zip(*filled, strict=True)
            n_values += len(filled)
            n_rows = max(n_rows, *(int(each or row) for each in set(digits)))
            n_unaddressed = cells.count(b"<c") if b"" in letters else 0
            n_columns = max(n_columns, n_unaddressed, *map(_column_number, letters))
    return n_rows, n_columns, min(MOST_CELLS, max(_FEW_CELLS, MOST_CELLS_PER_VALUE * n_values))


@cache
def _column_number(letters: bytes) -> int:
    return sum(26**i * (code - ord("A") + 1) for i, code in enumerate(reversed(letters.upper())))


def _check_extent(name: str, n_rows: int, n_columns: int, most_cells: int) -> None:
    if n_rows * n_columns > most_cells:
        problem = f"Sheet {name!r} reaches row {n_rows} and column {n_columns}, past the limit of "
        raise InputError(problem, f"{most_cells:,} cells. Delete any stray cells, or save as CSV.")
