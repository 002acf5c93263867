"""Text files and workbooks as numbered rows of text.

The csv module splits the text because it alone tells on which line each row began, whatever
titles, blank lines and quoted line breaks come before it.
"""

from __future__ import annotations

import csv
import datetime
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gpupca._errors import InputError, require
from gpupca._files.tables.cells import EITHER, Cells, Kind

Row = tuple[int, list[str]]
"""The number of the line or sheet row, from 1, and the cells."""


@dataclass(frozen=True)
class Source:
    name: str
    unit: str
    rows: Callable[[], Iterator[Row]]
    """One pass over the rows that are not blank."""
    implies_point: bool
    """Whether 1.234 has a decimal point when no other number settles it."""
    notes: tuple[str, ...] = ()

    def locate(self, line: int) -> str:
        return f"{self.unit} {line} of {self.name}"


def take(rows: Iterator[Row], n_cells: int, at_least: int = 1) -> list[Row]:
    """The next rows, up to about ``n_cells`` cells."""
    taken = []
    for row in rows:
        taken.append(row)
        n_cells -= len(row[1])
        if n_cells <= 0 and len(taken) >= at_least:
            break
    return taken


def text_source(
    path: Path, encoding: str | None, delimiter: str | None, skip: frozenset[int]
) -> Source:
    def lines(separator: str) -> Iterator[str]:
        try:
            with path.open(encoding=encoding or "utf-8", newline="") as file:
                for number, line in enumerate(file, 1):
                    if number in skip:  # Before splitting, as its quotes need not be balanced.
                        yield "\n"
                    elif separator == " ":  # numpy.savetxt puts "# " before the names.
                        yield " ".join(line.lstrip("\ufeff").removeprefix("# ").split()) + "\n"
                    else:
                        yield line.lstrip("\ufeff")
        except UnicodeError as error:
            raise InputError(
                f"{path.name} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
                "encoding with --encoding: Excel on Western Windows writes cp1252, and its "
                '"Unicode Text" is utf-16.'
            ) from error
        except LookupError as error:
            raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from error

    def rows(separator: str) -> Iterator[Row]:
        reader = csv.reader(
            lines(separator), delimiter=separator, skipinitialspace=True, strict=True
        )
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"Cannot split line {line} of {path.name} into cells ({error}). Check its quotes, "
                f"name the separator with --delimiter, or leave it out with --skip-lines {line}."
            ) from error

    def score(separator: str) -> int:
        """How much of the text this separator turns into numbers; -1 if it splits few lines."""
        sample: list[list[str]] = []
        with suppress(csv.Error):  # A wrong separator can make a quote swallow the file.
            reader = csv.reader(lines(separator), delimiter=separator, skipinitialspace=True)
            sample = [cells for _, cells in take(enumerate(islice(reader, 400)), 20_000, 5)]
        sample = [cells for cells in sample if cells]
        sample = sample[len(sample) // 2 :]
        if not sample or 2 * sum(len(cells) > 1 for cells in sample) < len(sample):
            return -1
        cells = Cells.of([[cell] for row in sample for cell in row], 1)
        return sum(map(len, cells.strings()[cells.kinds() < Kind.ALMOST]))

    if delimiter is None:
        scores = {separator: score(separator) for separator in "\t;|,"}
        # Spaces also occur inside cells, so in a .csv or .tsv they are the last resort.
        if path.suffix.lower() == ".txt" or max(scores.values()) < 0:
            scores[" "] = score(" ")
        delimiter = max(scores, key=scores.__getitem__)
    chosen = {"tab": "\t", r"\t": "\t", "space": " "}.get(delimiter, delimiter)
    if len(chosen) != 1 or chosen in '"\r\n':
        raise InputError(f"--delimiter must be one character, tab or space, not {delimiter!r}.")
    return Source(path.name, "line", lambda: rows(chosen), implies_point=chosen in ", ")


def workbook_source(path: Path, sheet: str | None, decimal: str, skip: frozenset[int]) -> Source:
    calamine = require("python_calamine", "tables", "Reading a workbook")
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is not None and sheet not in names:
                raise InputError(
                    f"{path.name} has no sheet {sheet!r}. --sheet takes {listed(names)}."
                )
            shown = calamine.SheetVisibleEnum.Visible
            visible = [each.name for each in book.sheets_metadata if each.visible == shown]
            grids = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in (visible if sheet is None else [sheet])
            }
    except (calamine.CalamineError, OSError) as error:
        raise InputError(
            f"{path.name} cannot be read as a workbook ({error}). Save it again as .xlsx, without "
            "a password, or as CSV."
        ) from error

    tables = [name for name, grid in grids.items() if _holds_numbers(grid)]
    tables = tables or [name for name, grid in grids.items() if grid] or names[:1]
    if len(tables) > 1:
        raise InputError(
            f"{path.name} has several tables: {listed(tables)}. Pick one with --sheet."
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
        notes=(f"Read {name}; --sheet picks another.",) if len(names) > 1 else (),
    )


def _holds_numbers(grid: list[list[object]]) -> bool:
    """Whether a sheet is more than notes, which may have a number or two."""
    number = re.compile(r"[-+]?\d[\d.,]*").fullmatch
    found = (cell for row in grid for cell in row if number(str(cell)))
    return len(list(islice(found, 3))) == 3


def _shown(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def listed(names: Iterable[str], most: int = 30) -> str:
    """Quoted names for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
