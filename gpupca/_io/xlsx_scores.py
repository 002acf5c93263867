"""Scores as an .xlsx sheet, in which labels stay text and numbers keep their digits."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import openpyxl

from gpupca._errors import InputError
from gpupca._io.scores import PLAIN_NUMBER, ScoreTable, as_text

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

    def number_cell(text: str) -> Any:
        return None if text == "nan" else cell(text, True)

    try:
        sheet.append([cell(name, False) for name in table.header])
        for n_rows, (labels, numbers) in enumerate(table.text_rows(), 1):
            check_size(n_rows, 0)
            sheet.append([*map(label_cell, labels), *map(number_cell, numbers)])
    finally:
        sheet.close()
    book.save(path)
