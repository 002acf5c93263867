"""Where a table starts, and what its columns are called."""

from __future__ import annotations

import unicodedata
from collections import Counter
from itertools import dropwhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.common import option, quoted
from gpupca._io.roles import Kind
from gpupca._io.tables.cells import Cells
from gpupca._io.tables.source import SAMPLE_CELLS, Options, Row, Source, take

_HEAD_ROWS = 20  # chosen: more than titles take
_YEARS = (1800, 2200)  # chosen


class Header(NamedTuple):
    names: tuple[str, ...]
    unnamed: frozenset[int]
    """The columns that a header left blank."""
    first_line: int
    notes: tuple[str, ...]


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def find_header(source: Source, options: Options) -> Header:
    line = options.header if isinstance(options.header, int) else 0
    head = take(dropwhile(lambda row: row[0] < line, source.rows()), SAMPLE_CELLS, _HEAD_ROWS)
    if line and (not head or head[0][0] != line):
        raise InputError(option("header", line), " is a line that is blank or past the end.")
    if not head:
        raise InputError(f"{source.name} is empty. Export the table again.")
    top, has_names = (0, line > 0) if options.header else _search(source, head, options)
    body = head[top + 1 :] if has_names else head[top:]
    if not body:
        problem = f"{source.name} has names but no rows of data. If its one row is data, pass "
        raise InputError(problem, option("header", "none"), ".")

    notes = []
    if top or line > 1:
        notes.append(f"Skipped what is above {source.unit} {head[top][0]}, where the table starts.")
    if not has_names:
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


def _search(source: Source, head: list[Row], options: Options) -> tuple[int, bool]:
    """The index of the table's first row, and whether it holds names."""
    cells = Cells.of([row for _, row in head], max(len(row) for _, row in head))
    kinds, values = cells.parse(options.na)
    is_word = kinds == Kind.TEXT
    filled = kinds != Kind.BLANK
    n_filled = filled.sum(1)
    # The later rows are past any title, so they show what the data look like.
    later = slice(len(head) // 2, None)
    numeric = (kinds[later] <= Kind.ALMOST).sum(0) >= np.maximum(is_word[later].sum(0), 1)
    if not numeric.any():
        return int(n_filled.argmax()), True
    n_used = filled[later].any(0).sum()
    values = values[:, numeric]
    has_number = (kinds[:, numeric] < Kind.ALMOST).sum(1) > 0
    has_word = np.isin(kinds[:, numeric], (Kind.TEXT, Kind.ALMOST)).sum(1) > 0
    is_title = (n_filled == 1) & is_word[:, 0] & (n_used > 1)

    # Titles and export details ("Rows,50") may come before the names.
    is_data = has_number & ((n_filled > 2) | (n_filled >= n_used))
    lead = int(is_data.argmax()) if is_data.any() else len(head)
    cover = np.where(has_word & ~has_number & ~is_title, filled[:, numeric].sum(1), 0)
    if lead and 2 * cover[:lead].max() > numeric.sum():
        top = int(cover[:lead].argmax())
        if top + 2 < len(head):
            under = cells.strings()[top + 1, numeric]
            are_dashes = any(under) and not "".join(under).strip("-\u2013\u2014")
            are_units = is_word[top + 1, numeric].any() and not has_number[top + 1]
            if are_dashes or (are_units and numeric.sum() > 1) or _are_years(values[top + 1 :]):
                raise _in_doubt(source, head[top + 1], head[top][0])
        return top, True

    # The first row has numbers. They are names if they are an axis, such as wavelengths.
    top = int(((n_filled == 1) & is_word.any(1) & (n_used > 1)).argmin())
    line, row = head[top]
    if top + 1 == len(head):
        return top, bool(has_word[top])
    is_asked_for = len(options.columns or ()) > 1 and {*(options.columns or ())} <= {*row}
    is_short = is_word[top, : len(row)].all() and _lacks_corner(len(row), head[top + 1 :])
    has_corner = bool(~filled[top, 0] & filled[top + 1 :, 0].all())
    is_labelled = has_corner or bool(is_word[top, ~numeric].any())
    is_sure, is_possible = _judge_axis(values[top:], is_labelled, has_corner)
    if is_asked_for or is_short or is_sure or line == source.last_text_line:
        return top, True
    if is_possible or has_corner or is_word[top, numeric].any():
        raise _in_doubt(source, head[top], "none")
    return top, False


def _in_doubt(source: Source, row: Row, header_if_data: int | str) -> InputError:
    line, cells = row
    return InputError(
        f"Cannot tell what {source.locate(line)} ({quoted(cells, 4)}) holds. For names, pass ",
        option("header", line),
        "; for data, ",
        option("header", header_if_data),
        "; for units, ",
        option("skip_lines", [line]),
        ".",
    )


def _are_years(values: NDArray[np.float64]) -> bool:
    """Whether the first row is made of years and most of the others are not."""
    years = ((values >= _YEARS[0]) & (values <= _YEARS[1]) & (values == values.round())).sum(1)
    mostly = (years >= 2) & (2 * years > values.shape[1])
    return bool(mostly[0] and mostly[1:].mean() < 0.5)


def _judge_axis(
    values: NDArray[np.float64], is_labelled: bool, has_corner: bool
) -> tuple[bool, bool]:
    """Whether the first row is surely names, and whether it may be."""
    values = values[:, np.isfinite(values[0])]
    width = values.shape[1]
    if width < 2:
        return False, False
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        ordered = np.abs(np.sign(steps).sum(1)) == width - 1
        even = ordered & np.isclose(steps.min(1), steps.max(1)) & (width > 2)
        low = np.fmin.reduce(values[1:])
        high = np.fmax.reduce(values[1:])
        is_far = ((values[0] > 2 * high - low) | (values[0] < 2 * low - high)).mean() > 0.5
    alone_even = even[0] and even[1:].mean() < 0.5
    alone_ordered = ordered[0] and ordered[1:].mean() < 0.5 and width > 5
    is_regular = alone_even or alone_ordered
    are_years = _are_years(values)
    counts_from_zero = values[0, :2].tolist() == [0, 1] and not np.isin(values[1:], (0, 1)).all()
    is_sure = (is_labelled and (are_years or (is_regular and is_far))) or (
        has_corner and ordered[0]
    )
    are_codes = is_labelled and (values[0] == values[0].round()).all()
    is_possible = is_regular or are_years or are_codes or (width == 2 and counts_from_zero)
    return bool(is_sure), bool(is_possible or (is_far and len(values) > 4))


def _lacks_corner(n_names: int, body: list[Row]) -> bool:
    """R's write.table gives the column of row names, which differ, no cell in the header."""
    if n_names < 2 or any(len(row) != n_names + 1 or not row[-1].strip() for _, row in body):
        return False
    first = [row[0] for _, row in body]
    kinds, _ = Cells.of([first], len(first)).parse()
    are_names = (kinds == Kind.TEXT).all() or len(set(first)) == len(first)
    return bool(are_names and np.isin(kinds, (Kind.WHOLE, Kind.PADDED, Kind.TEXT)).all())
