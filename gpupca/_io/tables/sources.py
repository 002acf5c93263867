"""A table as numbered rows of text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

Row = tuple[int, list[str]]
"""The number of the line or sheet row, from 1, and the cells."""

_CHARACTERS_PER_CELL = 50  # take about as much memory as a short cell


@dataclass(frozen=True)
class Source:
    name: str
    unit: str
    rows: Callable[[], Iterator[Row]]
    """One pass over the rows that are not blank."""
    implies_point: bool
    """Whether 1.234 has a decimal point when no other number settles it."""
    notes: tuple[str, ...] = ()
    rounded: frozenset[int] = frozenset()
    """The columns with numbers too long for the format to hold exactly."""

    def locate(self, line: int) -> str:
        return f"{self.unit} {line} of {self.name}"


def take(rows: Iterator[Row], n_cells: int, at_least: int = 1, width: int = 0) -> list[Row]:
    """The next rows, up to about ``n_cells`` cells when each is padded to ``width``."""
    taken = []
    for row in rows:
        taken.append(row)
        n_cells -= max(len(row[1]), width) + len("".join(row[1])) // _CHARACTERS_PER_CELL
        if n_cells <= 0 and len(taken) >= at_least:
            break
    return taken


def listed(names: Iterable[str], most: int = 30) -> str:
    """Quoted names for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
