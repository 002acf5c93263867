"""Workbooks: a sheet as numbered rows of text, if it is small enough to load."""

from __future__ import annotations

import datetime
import re
import zipfile
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from gpupca._errors import InputError, require
from gpupca._io.common import option, quoted, reading
from gpupca._io.origin import EXACT_INTEGERS
from gpupca._io.reader import Reader
from gpupca._io.tables.source import EITHER, Options, Source
from gpupca._io.writing import PLAIN_NUMBER, ScoreTable, as_text

OPTIONS = Options._fields
# All chosen. A small file may be as repetitive, and a small sheet as empty, as it likes.
MOST_BYTES = 1 << 30
MOST_CELLS = 50_000_000
MOST_EXPANSION = 200
MOST_CELLS_PER_VALUE = 20
_FEW_BYTES = 10 << 20
_FEW_CELLS = 1_000_000
# Patterns measure a sheet several times faster than an XML parser. Addresses are optional.
_TAG_PREFIX = re.compile(rb"<\w+:")
_ROW = re.compile(rb"<row\b(?:[^<>]*\sr=.(\d+))?")
_FILLED_CELL = re.compile(rb"<c\b(?:[^<>]*?\sr=.([A-Za-z]+)(\d+))?[^<>]*(?<!/)>\s*<[^/]")
_SHARED_TEXT = re.compile(rb"t=.s\b[^<>]*>\s*(?:<f[^<]*(?:</f>)?\s*)?<v>\s*(\d+)")


def open_file(path: Path, usual_decimal: str, **keywords: Any) -> Reader:
    require("pyarrow", "tables", f"Reading {path}")
    from gpupca._io.tables.table import TableReader

    options = Options(**keywords)
    with reading(path, "a workbook without a password"):
        grids = _load_sheets(path, options.sheet)
    tables = [name for name, grid in grids.items() if _holds_numbers(grid)]
    tables = tables or [name for name, grid in grids.items() if grid] or list(grids)[:1]
    if len(tables) != 1:
        problem = f"{path.name} has the tables {quoted(tables)}."
        raise InputError(problem, " Pass ", option("sheet"), ".")
    name = f"sheet {tables[0]!r} in {path.name}"
    rows = {n: row for n, row in enumerate(grids[tables[0]], 1) if n not in options.skip_lines}
    notes = (f"Read {name}, one of {len(grids)}.",) if len(grids) > 1 else ()
    return TableReader(partial(_as_source, name, rows, notes), options, usual_decimal)


def _load_sheets(path: Path, sheet: str | None) -> dict[str, list[list[Any]]]:
    import python_calamine as calamine

    most_bytes = min(MOST_BYTES, max(_FEW_BYTES, MOST_EXPANSION * path.stat().st_size))
    if zipfile.is_zipfile(path):
        _check_packing(path, most_bytes)
    with calamine.CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            problem = f"{path.name} has no sheet {sheet!r}. "
            raise InputError(problem, option("sheet"), f" takes {quoted(book.sheet_names)}.")
        shown = calamine.SheetVisibleEnum.Visible
        visible = [each.name for each in book.sheets_metadata if each.visible == shown]
        wanted = visible if sheet is None else [sheet]
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            _check_sheets(path, wanted, most_bytes)
        grids = {}
        for name in wanted:
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = cells.end or (0, 0)
            _check_extent(name, last_row + 1, last_column + 1, MOST_CELLS)
            grids[name] = cells.to_python(skip_empty_area=False)
        return grids


def _holds_numbers(grid: list[list[Any]]) -> bool:
    """Whether a sheet is more than notes, which may have a number or two."""
    numbers = (cell for cell in chain(*grid) if re.fullmatch(r"[-+]?\d[\d.,]*", str(cell)))
    return len(list(islice(numbers, 3))) == 3


def _as_source(name: str, rows: dict[int, list[Any]], notes: tuple[str, ...], mark: str) -> Source:
    texts = ((line, [_shown(cell, mark) for cell in row]) for line, row in rows.items())
    filled = [(line, row) for line, row in texts if any(map(str.strip, row))]
    words = {cell for cell in chain(*rows.values()) if type(cell) is str}
    implies_point = not any(map(re.compile(rf"\D*{EITHER}\D*").fullmatch, words))
    rounded = {
        j
        for row in rows.values()
        for j, cell in enumerate(row)
        if type(cell) is float and abs(cell) > EXACT_INTEGERS
    }
    number_lines = (line for line, row in rows.items() if {float, int} & set(map(type, row)))
    last_text_line = next(number_lines, 1) - 1
    return Source(name, "row", partial(iter, filled), implies_point, notes, rounded, last_text_line)


def _shown(cell: object, mark: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _check_packing(path: Path, most_bytes: int) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > most_bytes:
            raise InputError(f"{path.name} unpacks to {size:,} bytes, past the limit. Save as CSV.")
        if damaged := archive.testzip():  # It also finds an entry that is longer than it says.
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")


def _check_sheets(path: Path, wanted: list[str], most_bytes: int) -> None:
    """Calamine loads a sheet as a full rectangle, with a copy of its text in each cell."""
    with zipfile.ZipFile(path) as archive:

        def read(ending: str) -> bytes:
            names = (name for name in archive.namelist() if name.lower().endswith(ending.lower()))
            return b"".join(map(archive.read, names))

        links = ElementTree.fromstring(read("/workbook.xml.rels"))
        targets = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
        text_sizes = [len(text) for text in re.split(rb"</(?:\w+:)?si>", read("sharedStrings.xml"))]
        for sheet in ElementTree.fromstring(read("/workbook.xml")).findall(".//{*}sheet"):
            fields = {key.rpartition("}")[2]: value for key, value in sheet.items()}
            if (name := fields["name"]) in wanted:
                xml = _TAG_PREFIX.sub(b"<", read(f"/{targets[fields['id']]}"))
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
            n_columns = max(n_columns, *map(_column_number, letters))
            if b"" in letters:
                n_columns = max(n_columns, cells.count(b"<c"))
    return n_rows, n_columns, min(MOST_CELLS, max(_FEW_CELLS, MOST_CELLS_PER_VALUE * n_values))


@cache
def _column_number(letters: bytes) -> int:
    return sum(26**i * (code - ord("A") + 1) for i, code in enumerate(reversed(letters.upper())))


def _check_extent(name: str, n_rows: int, n_columns: int, most_cells: int) -> None:
    if n_rows * n_columns > most_cells:
        raise InputError(
            f"Sheet {name!r} reaches row {n_rows} and column {n_columns}, past the limit of "
            f"{most_cells:,} cells. Delete any stray cells, or save it as CSV."
        )


# Derived: Excel's own limits.
_SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384
_CELL_CHARACTERS = 32_767


def check_size(n_rows: int, n_columns: int) -> None:
    if n_rows >= _SHEET_ROWS or n_columns > _SHEET_COLUMNS:
        raise InputError(
            f"The scores do not fit an .xlsx sheet, which holds {_SHEET_ROWS - 1:,} rows under "
            f"its header and {_SHEET_COLUMNS:,} columns. Write .csv or .parquet."
        )


def write_scores(path: Path, table: ScoreTable) -> None:
    openpyxl = require("openpyxl", "tables", "Writing .xlsx files")
    check_size(0, len(table.header))
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(table.title)

    def cell(text: str, is_number: bool) -> Any:
        if len(text) > _CELL_CHARACTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"An .xlsx cell cannot hold the label {text[:40]!r}: it has a control character "
                f"or over {_CELL_CHARACTERS:,} characters. Write .csv or .parquet."
            )
        # Left to itself, openpyxl takes "=1+1" for a formula and rounds floats to 16 digits.
        result = openpyxl.cell.WriteOnlyCell(sheet, text)
        result.data_type = "n" if is_number and PLAIN_NUMBER.fullmatch(text) else "s"
        return result

    def label_cell(value: object) -> Any:
        # Spreadsheets keep 15 digits of a number, too few for a long id.
        is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)
        return None if value is None else cell(as_text(value), is_number)

    try:
        sheet.append([cell(name, False) for name in table.header])
        for n_rows, (labels, numbers) in enumerate(table.text_rows(), 1):
            check_size(n_rows, 0)
            sheet.append([*map(label_cell, labels), *(cell(text, True) for text in numbers)])
    finally:
        sheet.close()
    book.save(path)
