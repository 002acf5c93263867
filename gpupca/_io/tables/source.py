"""A table as numbered rows of text, and the options that say how to read it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

Row = tuple[int, list[str]]
"""The number of the line or sheet row, from 1, and the cells."""

EITHER = r"[1-9]\d{0,2}[.,]\d{3}"  # a number whose value depends on the decimal mark
SAMPLE_CELLS = 20_000  # chosen: enough to find the separator and the header
_CHARACTERS_PER_CELL = 50  # derived: they take about as much memory as a short cell


class Options(NamedTuple):
    """The keywords of `open_files` for tables, which describes them."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | str | None = None
    skip_lines: Sequence[int] = ()
    na: Sequence[str] = ()
    keep_totals: bool = False


class Source(NamedTuple):
    name: str
    unit: str
    rows: Callable[[], Iterator[Row]]
    """One pass over the rows that are not blank."""
    implies_point: bool
    """Whether 1.234 has a decimal point when no other number settles it."""
    notes: tuple[str, ...] = ()
    rounded: Collection[int] = ()
    """The columns with numbers too long for the format to hold exactly."""
    last_text_line: int = 0
    """The line above the first number cell, in a format whose cells have types."""

    def locate(self, line: int) -> str:
        return f"{self.unit} {line} of {self.name}"


def take(rows: Iterator[Row], n_cells: int, at_least: int = 1, width: int = 0) -> list[Row]:
    """The next rows, up to about ``n_cells`` cells when all are padded to the same width."""
    taken = []
    for row in rows:
        taken.append(row)
        width = max(width, len(row[1]))
        n_cells -= len("".join(row[1])) // _CHARACTERS_PER_CELL
        if len(taken) * width >= n_cells and len(taken) >= at_least:
            break
    return taken
