"""A table as numbered rows of text, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator

Row = tuple[int, list[str]]  # the number of the line or sheet row, from 1, and its trimmed cells
SAMPLE_CELLS = 20_000  # chosen: enough to find the separator and the header
_CHARACTERS_PER_CELL = 50  # derived: they take about as much memory as a short cell


class Source(ABC):
    name: str
    unit: str
    notes: list[str]
    implies_point: bool  # whether 1.234 has a decimal point when no other number settles it
    rounded: Collection[int] = ()  # the columns with numbers too long for the format to hold
    last_text_line = 0  # the line above the first number cell, in a format whose cells have types

    @abstractmethod
    def rows(self, decimal: str) -> Iterator[Row]:
        """One pass over the rows that are not blank. Number cells are written with ``decimal``."""

    def locate(self, line: int) -> str:
        return f"{self.unit} {line} of {self.name}"


def take(rows: Iterator[Row], n_cells: int, at_least: int = 1, width: int = 0) -> list[Row]:
    """The next rows, up to about ``n_cells`` cells when all are padded to the same width."""
    taken = []
    for line, row in rows:
        taken.append((line, row))
        width = max(width, len(row))
        n_cells -= len("".join(row)) // _CHARACTERS_PER_CELL
        if len(taken) * width >= n_cells and len(taken) >= at_least:
            break
    return taken
