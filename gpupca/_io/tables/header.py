"""Where a table starts, and what its columns are called."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.common import option
from gpupca._io.tables.cells import Cells, Kind
from gpupca._io.tables.sources import Row, Source, listed, take

_HEAD_CELLS = 20_000
_HEAD_ROWS = 20
_MOST_PADDED_CELLS = 1_000_000


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    unnamed: frozenset[int]
    """The columns that a header left blank."""
    first_line: int
    notes: tuple[str, ...]


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def find_header(
    source: Source, header: int | None, na: Sequence[str], expected: Collection[str]
) -> Header:
    """``header`` is its line, 0 for none, or None to look. ``expected`` are names the user gave."""
    head = take(
        dropwhile(lambda row: row[0] < (header or 0), source.rows()), _HEAD_CELLS, _HEAD_ROWS
    )
    if header and (not head or head[0][0] != header):
        raise InputError(
            option("header", header),
            f" names {source.locate(header)}, which is blank, skipped or past the end.",
        )
    if not head:
        raise InputError(f"{source.name} is empty. Export the table again.")
    widest = max(len(cells) for _, cells in head)
    head = head[: max(_HEAD_ROWS, _MOST_PADDED_CELLS // widest)]
    top, named = _search(source, head, na, expected) if header is None else (0, header > 0)
    body = head[top + named :]
    if not body:
        raise InputError(
            f"{source.name} has names but no rows of data. Export the table again, or pass ",
            option("header", "none"),
            " if its one row is data.",
        )

    notes = []
    if top:
        lines = f"{head[0][0]} to {head[top - 1][0]}" if top > 1 else f"{head[0][0]}"
        notes.append(f"Skipped {source.unit}{'s' * (top > 1)} {lines}, above the table.")
    if not named:
        width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
        names = tuple(f"column_{j + 1}" for j in range(width))
        notes.append("There is no header, so the columns are called column_1, column_2 and so on.")
        return Header(names, frozenset(), body[0][0], tuple(notes))

    given = [clean_name(cell) for cell in head[top][1]]
    if _lacks_corner(len(given), body):
        given.insert(0, "")
        notes.append("The header is one name short, so the first column holds row names.")
    unique: dict[str, None] = {}
    for j, name in enumerate(given):
        free = name or f"column_{j + 1}"
        while free in unique:
            free += f"_{j + 1}"
        if name and free != name:
            notes.append(f"Column {j + 1} repeats the name {name!r}, so it is called {free!r}.")
        unique[free] = None
    unnamed = frozenset(j for j, name in enumerate(given) if not name)
    return Header(tuple(unique), unnamed, body[0][0], tuple(notes))


def _search(
    source: Source, head: list[Row], na: Sequence[str], expected: Collection[str]
) -> tuple[int, bool]:
    """The index of the table's first row, and whether it holds names."""
    cells = Cells.of([row for _, row in head], max(len(row) for _, row in head))
    kinds = cells.kinds(na)
    number, word, filled = kinds <= Kind.ALMOST, kinds >= Kind.TEXT, kinds != Kind.BLANK
    # The later rows are past any title, so they show what the data look like.
    later = slice(len(head) // 2, None)
    numeric = number[later].sum(0) >= np.maximum(word[later].sum(0), 1)
    if not numeric.any():
        return int(filled.sum(1).argmax()), True
    n_filled, n_used = filled.sum(1), filled[later].any(0).sum()
    has_number = (kinds[:, numeric] < Kind.ALMOST).sum(1) > 0
    has_word = word[:, numeric].sum(1) > 0

    # Titles and export details ("Rows,50") may come before the names.
    is_data = ~has_word & (kinds[:, numeric] <= Kind.ALMOST).any(1) | has_number
    is_data &= (n_filled > 2) | (n_filled >= n_used)
    lead = int(is_data.argmax()) if is_data.any() else len(head)
    cover = np.where(has_word & ~has_number, filled[:, numeric].sum(1), 0)
    cover[(n_filled == 1) & filled[:, 0] & (n_used > 1)] = 0
    values = cells.any_values(kinds, ".")[:, numeric]
    if lead and 2 * cover[:lead].max() > numeric.sum():
        top = int(cover[:lead].argmax())
        if top + 1 == len(head):
            return top, True
        under = cells.strings()[top + 1, numeric]
        dashes = any(under) and not "".join(under).strip("-\u2013\u2014")
        units = dashes or (has_word[top + 1] and not has_number[top + 1] and numeric.sum() > 1)
        if not units and (top + 2 == len(head) or not _years(values[top + 1 :])):
            return top, True
        line, below = head[top][0], head[top + 1][0]
        raise InputError(
            f"Both {source.unit} {line} and {source.locate(below)} look like headers "
            f"({listed(head[top + 1][1], 4)}). If {source.unit} {below} holds units, pass ",
            option("skip_lines", [below]),
            "; if it holds the names, ",
            option("header", below),
            "; if data, ",
            option("header", line),
            ".",
        )

    title = (n_filled == 1) & word.any(1) & (n_used > 1)
    top = int(title.argmin())
    line, row = head[top]
    if len(expected) > 1 and set(expected) <= set(map(clean_name, row)):
        return top, True
    if word[top, : len(row)].all() and _lacks_corner(len(row), head[top + 1 :] or head):
        return top, True
    corner = filled[top + 1 :].all(0) & ~filled[top] & ~numeric
    rest = values[top:]
    if len(rest) > 1 and (has_word[top] or corner.any() or _years(rest) or _stands_apart(rest)):
        raise InputError(
            f"Cannot tell whether {source.locate(line)} ({listed(row, 4)}) holds names or data. "
            "Pass ",
            option("header", line),
            " for names, or ",
            option("header", "none"),
            " for data.",
        )
    return top, bool(len(rest) == 1 and has_word[top])


def _years(values: NDArray[np.float64]) -> bool:
    """Whether the first row is made of years and most of the others are not."""
    years = ((values >= 1800) & (values <= 2200) & (values == values.round())).sum(1)
    mostly = (years >= 2) & (2 * years > values.shape[1])
    return bool(mostly[0] and mostly[1:].mean() < 0.5)


def _stands_apart(values: NDArray[np.float64]) -> bool:
    """Whether the first row is like wavelengths or column numbers, and unlike the others."""
    values = values[:, np.isfinite(values[0])]
    if values.shape[1] < 2:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        ordered = np.abs(np.sign(steps).sum(1)) == steps.shape[1]
        even = ordered & np.isclose(steps.min(1), steps.max(1))
        low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
        far = (values[0] > 2 * high - low) | (values[0] < 2 * low - high)
    return bool(
        (even[0] and even[1:].mean() < 0.5 and values.shape[1] > 2)
        or (values[0].tolist() == [0, 1] and not np.isin(values[1:], (0, 1)).all())
        or (ordered[0] and ordered[1:].mean() < 0.5 and values.shape[1] > 5)
        or (len(values) > 4 and far.mean() > 0.5)
    )


def _lacks_corner(n_names: int, body: list[Row]) -> bool:
    """R's write.table gives the column of row names no cell in the header."""
    if n_names < 2 or any(len(row) != n_names + 1 or not row[-1].strip() for _, row in body):
        return False
    first = [row[0] for _, row in body]
    counted = first == [str(i + 1) for i in range(len(body))]
    return counted or bool((Cells.of([first], len(first)).kinds() >= Kind.TEXT).all())
