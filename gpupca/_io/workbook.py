"""Workbooks: a sheet as numbered rows of text, if it is small enough to load."""

from __future__ import annotations

import datetime
import re
import zipfile
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.etree import ElementTree

from gpupca._errors import InputError, require
from gpupca._io.common import option, quoted, reading
from gpupca._io.origin import EXACT_INTEGERS
from gpupca._io.reader import Reader
from gpupca._io.tables.source import Options, Source
from gpupca._io.writing import PLAIN_NUMBER, ScoreTable, as_text

Grid = list[list[object]]

OPTIONS = Options._fields
# All chosen. A small file may be as repetitive, and a small sheet as empty, as it likes.
MOST_BYTES = 1 << 30
MOST_CELLS = 50_000_000
MOST_EXPANSION = 200
MOST_CELLS_PER_VALUE = 20
_FEW_BYTES = 10 << 20
_FEW_CELLS = 1_000_000


def open_file(path: Path, usual_decimal: str, **keywords: Any) -> Reader:
    require("pyarrow", "tables", f"Reading {path}")
    from gpupca._io.tables.table import TableReader

    options = Options(**keywords)
    with reading(path, "a workbook without a password"):
        grids = _load_sheets(path, options.sheet)
    tables = [name for name, grid in grids.items() if _holds_numbers(grid)]
    tables = tables or [name for name, grid in grids.items() if grid] or list(grids)[:1]
    if len(tables) != 1:
        raise InputError(
            f"{path.name} has the tables {quoted(tables)}. Pass ", option("sheet"), "."
        )
    name = f"sheet {tables[0]!r} in {path.name}"
    rows = [row for row in enumerate(grids[tables[0]], 1) if row[0] not in options.skip_lines]
    notes = (f"Read {name}, one of {len(grids)}.",) if len(grids) > 1 else ()
    return TableReader(partial(_as_source, name, rows, notes), options, usual_decimal)


def _load_sheets(path: Path, sheet: str | None) -> dict[str, Grid]:
    import python_calamine as calamine

    if zipfile.is_zipfile(path):
        _check_packing(path)
    with calamine.CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            problem = f"{path.name} has no sheet {sheet!r}. "
            raise InputError(problem, option("sheet"), f" takes {quoted(book.sheet_names)}.")
        shown = calamine.SheetVisibleEnum.Visible
        visible = [each.name for each in book.sheets_metadata if each.visible == shown]
        wanted = visible if sheet is None else [sheet]
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            _check_sheets(path, wanted)
        grids: dict[str, Any] = {}
        for name in wanted:
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = cells.end or (0, 0)
            _check_extent(name, last_row + 1, last_column + 1, MOST_CELLS)
            grids[name] = cells.to_python(skip_empty_area=False)
        return grids


def _as_source(
    name: str, rows: list[tuple[int, list[object]]], notes: tuple[str, ...], decimal: str
) -> Source:
    from gpupca._io.tables.cells import EITHER

    texts = [(line, [_shown(cell, decimal) for cell in row]) for line, row in rows]
    texts = [(line, row) for line, row in texts if any(map(str.strip, row))]
    is_unsure = re.compile(rf"\D*{EITHER}\D*").fullmatch
    implies_point = not any(isinstance(c, str) and is_unsure(c) for _, row in rows for c in row)
    rounded = frozenset(j for _, row in rows for j, cell in enumerate(row) if _is_long(cell))
    number_lines = (line for line, row in rows if any(type(c) in (float, int) for c in row))
    last_text_line = next(number_lines, 1) - 1
    return Source(name, "row", partial(iter, texts), implies_point, notes, rounded, last_text_line)


def _most_bytes(path: Path) -> int:
    return min(MOST_BYTES, max(_FEW_BYTES, MOST_EXPANSION * path.stat().st_size))


def _check_packing(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > _most_bytes(path):
            raise InputError(f"{path.name} unpacks to {size:,} bytes, past the limit. Save as CSV.")
        if damaged := archive.testzip():  # It also finds an entry that is longer than it says.
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")


def _check_sheets(path: Path, wanted: list[str]) -> None:
    """Calamine loads a sheet as a full rectangle, with a copy of its text in each cell."""
    with zipfile.ZipFile(path) as archive:
        entries = {PurePosixPath(name).name.lower(): name for name in archive.namelist()}
        links = ElementTree.fromstring(archive.read(entries["workbook.xml.rels"]))
        targets = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
        shared = (
            archive.read(entries["sharedstrings.xml"]) if "sharedstrings.xml" in entries else b""
        )
        text_sizes = [len(text) for text in re.split(rb"</(?:\w+:)?si>", shared)]
        for sheet in ElementTree.fromstring(archive.read(entries["workbook.xml"])).findall(
            ".//{*}sheet"
        ):
            fields = {key.rpartition("}")[2]: value for key, value in sheet.items()}
            # Chart sheets are numbered apart, and may share a worksheet's file name.
            ending = f"/{targets[fields['id']]}".lower()
            for entry in archive.namelist():
                if fields["name"] in wanted and entry.lower().endswith(ending):
                    _check_sheet(fields["name"], archive.open(entry), text_sizes, _most_bytes(path))


def _check_sheet(name: str, xml: IO[bytes], text_sizes: list[int], most_bytes: int) -> None:
    coordinates = require("openpyxl.utils", "tables", "Reading a workbook").coordinate_to_tuple
    n_values = n_rows = n_columns = text_bytes = row = 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag.rpartition("}")[2] == "row":
            # A row or a cell may leave out its address, and is then the next.
            row = int(element.get("r", row + 1))
            place = (row, 0)
            for cell in element:
                place = coordinates(cell.get("r")) if cell.get("r") else (row, place[1] + 1)
                if len(cell):
                    n_values += 1
                    n_rows = max(n_rows, place[0])
                    n_columns = max(n_columns, place[1])
                    if cell.get("t") == "s":
                        text_bytes += text_sizes[int(cell.findtext("{*}v") or 0)]
            element.clear()
    _check_extent(name, n_rows, n_columns, max(_FEW_CELLS, MOST_CELLS_PER_VALUE * n_values))
    if text_bytes > most_bytes:
        raise InputError(f"Sheet {name!r} has {text_bytes:,} bytes of text, too many. Save as CSV.")


def _check_extent(name: str, n_rows: int, n_columns: int, most_cells: int) -> None:
    if n_rows * n_columns > min(most_cells, MOST_CELLS):
        raise InputError(
            f"Sheet {name!r} reaches row {n_rows} and column {n_columns}, past the limit of "
            f"{min(most_cells, MOST_CELLS):,} cells. Delete any stray cells, or save it as CSV."
        )


def _holds_numbers(grid: Grid) -> bool:
    """Whether a sheet is more than notes, which may have a number or two."""
    number = re.compile(r"[-+]?\d[\d.,]*").fullmatch
    found = (cell for row in grid for cell in row if number(str(cell)))
    return len(list(islice(found, 3))) == 3


def _is_long(cell: object) -> bool:
    """Whether a number cell may have been a 64-bit integer, which it cannot hold."""
    return isinstance(cell, float) and abs(cell) > EXACT_INTEGERS


def _shown(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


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
    sheet = book.create_sheet("scores")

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
