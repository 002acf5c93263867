"""A workbook's sheet as numbered rows of text, if it is small enough to load."""

from __future__ import annotations

import datetime
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from gpupca._errors import InputError, require
from gpupca._io.common import option
from gpupca._io.origin import EXACT_INTEGERS
from gpupca._io.reader import Reader
from gpupca._io.tables.cells import EITHER
from gpupca._io.tables.sources import Source, listed
from gpupca._io.tables.table import OPTIONS as OPTIONS
from gpupca._io.tables.table import open_table
from gpupca._io.writing import PLAIN_NUMBER, ScoreTable, as_text

MOST_BYTES = 1 << 30
"""Of a workbook when it is unpacked, and of a sheet's text."""
MOST_CELLS = 50_000_000
# A small file may be as repetitive, and a small sheet as empty, as it likes.
_FEW_BYTES = 10 << 20
_FEW_CELLS = 1_000_000
MOST_EXPANSION = 200
MOST_CELLS_PER_VALUE = 20

_SCAN_BYTES = 1 << 20
_FILLED_CELL = re.compile(rb"""[<:]c\s[^>]*?\br=["']([A-Z]+)(\d+)[^>/]*>\s*<(?!/)""")
# A cell may leave out its address, and is then the next in its row. So may a row.
_BARE_CELL = re.compile(rb"""[<:]c(?=[\s>])(?![^>]*\br=)[^>/]*>\s*<(?!/)""")
_ROW = re.compile(rb"""<(?:\w+:)?row\b(?:[^>]*?\br=["'](\d+))?""")
_SHARED_TEXT = re.compile(rb"""\bt=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""")


def open_file(path: Path, **options: Any) -> Reader:
    skip = frozenset(options.get("skip_lines", ()))
    return open_table(
        lambda mark: workbook_source(path, options.get("sheet"), mark, skip), **options
    )


def workbook_source(path: Path, sheet: str | None, decimal: str, skip: frozenset[int]) -> Source:
    calamine = require("python_calamine", "tables", "Reading a workbook")
    damage = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError, EOFError, OSError)
    try:
        with zipfile.ZipFile(path) as archive:
            _check_packing(archive, path)
            with calamine.CalamineWorkbook.from_path(path) as book:
                names = book.sheet_names
                if sheet is not None and sheet not in names:
                    raise InputError(
                        f"{path.name} has no sheet {sheet!r}. ",
                        option("sheet"),
                        f" takes {listed(names)}.",
                    )
                shown = calamine.SheetVisibleEnum.Visible
                visible = [each.name for each in book.sheets_metadata if each.visible == shown]
                wanted = visible if sheet is None else [sheet]
                _check_sheets(archive, path, wanted)
                grids = {
                    name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                        skip_empty_area=False
                    )
                    for name in wanted
                }
    except (calamine.CalamineError, *damage) as error:
        raise InputError(
            f"{path.name} cannot be read as a workbook ({error}). Save it again as .xlsx, without "
            "a password, or as CSV."
        ) from error

    tables = [name for name, grid in grids.items() if _holds_numbers(grid)]
    tables = tables or [name for name, grid in grids.items() if grid] or names[:1]
    if len(tables) > 1:
        raise InputError(
            f"{path.name} has several tables: {listed(tables)}. Pick one with ",
            option("sheet"),
            ".",
        )
    grid = grids.get(tables[0] if sheet is None else sheet, [])
    name = f"sheet {tables[0] if sheet is None else sheet!r}"
    texts = ([_shown(cell, decimal) for cell in row] for row in grid)
    rows = [
        row for row in enumerate(texts, 1) if row[0] not in skip and any(map(str.strip, row[1]))
    ]
    unsure = re.compile(rf"\D*{EITHER}\D*").fullmatch
    return Source(
        f"{name} in {path.name}",
        "row",
        lambda: iter(rows),
        implies_point=not any(isinstance(c, str) and unsure(c) for row in grid for c in row),
        notes=(f"Read {name}, one of {len(names)}.",) if len(names) > 1 else (),
        rounded=frozenset(j for row in grid for j, cell in enumerate(row) if _is_rounded(cell)),
    )


def _most_bytes(path: Path) -> int:
    return min(MOST_BYTES, max(_FEW_BYTES, MOST_EXPANSION * path.stat().st_size))


def _check_packing(archive: zipfile.ZipFile, path: Path) -> None:
    size = sum(part.file_size for part in archive.infolist())
    if size > _most_bytes(path):
        raise InputError(
            f"{path.name} unpacks to {size:,} bytes. The limit is {MOST_BYTES >> 30} GiB, and "
            f"{MOST_EXPANSION} times the file's size. Save the table as CSV."
        )
    # This stops at the stated sizes, and so finds a part that is longer than it says.
    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged} fails its checksum")


def _check_sheets(archive: zipfile.ZipFile, path: Path, wanted: list[str]) -> None:
    """A sheet is loaded as a full rectangle from A1, with a copy of its text in each cell."""
    parts = {PurePosixPath(name).name.lower(): name for name in archive.namelist()}
    links = ElementTree.fromstring(archive.read(parts["workbook.xml.rels"]))
    targets = {link.get("Id"): PurePosixPath(link.get("Target", "")).name.lower() for link in links}
    sheets = ElementTree.fromstring(archive.read(parts["workbook.xml"])).iterfind(".//{*}sheet")
    text_sizes = _shared_text_sizes(archive, parts.get("sharedstrings.xml"))
    for sheet in sheets:
        if sheet.get("name") in wanted:
            links_to = {name.rpartition("}")[2]: value for name, value in sheet.items()}["id"]
            name = f"Sheet {sheet.get('name')!r} in {path.name}"
            # Chart sheets are numbered apart, and may share a worksheet's file name.
            for part in archive.namelist():
                if part.lower().endswith(f"/{targets[links_to]}"):
                    _check_sheet(
                        _pieces(archive, part, b"row>"), name, text_sizes, _most_bytes(path)
                    )


def _pieces(archive: zipfile.ZipFile, part: str, end: bytes) -> Iterator[bytes]:
    """The part's XML, cut after tags that finish with ``end``."""
    rest = b""
    with archive.open(part) as file:
        while more := file.read(max(_SCAN_BYTES, len(rest))):
            whole, _, rest = (rest + more).rpartition(end)
            yield whole
    yield rest


def _shared_text_sizes(archive: zipfile.ZipFile, part: str | None) -> list[int]:
    if part is None:
        return []
    pieces = _pieces(archive, part, b"</si>")
    return [len(text) for piece in pieces if piece for text in piece.split(b"</si>")]


def _check_sheet(
    pieces: Iterator[bytes], name: str, text_sizes: list[int], most_bytes: int
) -> None:
    n_values = n_rows = n_columns = row_number = text_bytes = 0
    for piece in pieces:
        cells = _FILLED_CELL.findall(piece)
        n_values += len(cells)
        n_rows = max([n_rows, *map(int, {row for _, row in cells})])
        n_columns = max([n_columns, *map(_column_number, {column for column, _ in cells})])
        if not cells or _BARE_CELL.search(piece):
            _, *rows = _ROW.split(piece)
            for number, row in zip(rows[::2], rows[1::2], strict=True):
                row_number = int(number) if number else row_number + 1
                if n_bare := len(_BARE_CELL.findall(row)):
                    n_values += n_bare
                    n_rows = max(n_rows, row_number)
                    n_columns = max(n_columns, row.count(b"<c"), n_bare)
        for index, uses in Counter(map(int, _SHARED_TEXT.findall(piece))).items():
            text_bytes += uses * text_sizes[index] if index < len(text_sizes) else 0
    if n_rows * n_columns > min(MOST_CELLS, max(_FEW_CELLS, MOST_CELLS_PER_VALUE * n_values)):
        raise InputError(
            f"{name} reaches row {n_rows} and column {n_columns}: {n_rows * n_columns:,} "
            f"cells, of which {n_values:,} are filled. The limit is {MOST_CELLS:,}, and "
            f"{MOST_CELLS_PER_VALUE} for each filled one. Delete any stray cells far from the "
            "table, or save it as CSV."
        )
    if text_bytes > most_bytes:
        raise InputError(
            f"{name} has {text_bytes:,} bytes of text. The limit for a file of its size is "
            f"{most_bytes:,}. Delete the columns of long text, or save it as CSV."
        )


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _holds_numbers(grid: list[list[object]]) -> bool:
    """Whether a sheet is more than notes, which may have a number or two."""
    number = re.compile(r"[-+]?\d[\d.,]*").fullmatch
    found = (cell for row in grid for cell in row if number(str(cell)))
    return len(list(islice(found, 3))) == 3


def _is_rounded(cell: object) -> bool:
    """Whether a number cell may have been a 64-bit integer, which it cannot hold."""
    return isinstance(cell, float) and EXACT_INTEGERS < abs(cell) <= 2**64


def _shown(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


# Excel's own limits.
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
