"""Where a table starts, and what its columns are called."""

from __future__ import annotations

import re
import statistics
import unicodedata
from itertools import dropwhile, islice

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError, quoted
from gpupca._io.common import option, refusal
from gpupca._io.options import FileOptions
from gpupca._io.tables.cells import (
    SAMPLE_CELLS,
    SAMPLE_LINES,
    Row,
    TableSource,
    Values,
    as_cells,
    matching,
    parse,
    take,
)
from gpupca._rows.roles import Kind

# Read however wide the table is. More are slow to parse; with fewer, titles may outnumber the data.
_HEAD_ROWS = 20
# Numbers that may name columns as years. A wider range takes rows of data for names; a narrower one
# takes a header of years for data.
_YEARS = np.arange(1800, 2201)
_FORMULA_GUARD = re.compile(r"^'(?= ?[-+=@])")  # which keeps a name such as +dox from being run


class Header:
    def __init__(self, source: TableSource, options: FileOptions, decimal: str) -> None:
        line = options.header if isinstance(options.header, int) else 0
        rows = dropwhile(lambda row: row[0] < line, source.rows(decimal))
        head = take(islice(rows, SAMPLE_LINES), SAMPLE_CELLS, _HEAD_ROWS)
        if line and (not head or head[0][0] != line):
            raise InputError(option("header", line), " is a line that is blank or past the end.")
        if not head:
            raise InputError(f"{source.name} is empty. Export the table again.")
        top, has_names = (0, line > 0) if options.header else _search(source, head, options)
        top_line, top_row = head[top]
        body = head[top + 1 :] if has_names else head[top:]
        if not body:
            problem = f"{source.name} has names but no rows of data."
            raise refusal(problem, "If its one row is data, pass {header}.", header="none")
        self.first_line = body[0][0]

        notes: list[str] = []
        if top or line > 1:
            notes.append(f"Skipped what is above {source.unit} {top_line}, where the table starts.")
        given = [clean_name(cell) for cell in top_row]
        if not has_names:
            given = [f"column_{j + 1}" for j in range(statistics.mode(len(r) for _, r in body))]
            notes.append("There is no header, so the columns are column_1, column_2 and so on.")
        elif _lacks_corner(len(given), body):
            given.insert(0, "")
            notes.append("The header is one name short, so the first column holds row names.")
        self.unnamed = {j for j, name in enumerate(given) if not name}
        self.positions: dict[str, int] = {}
        for j, name in enumerate(given):
            free = name or f"column_{j + 1}"
            while free in self.positions:
                free += f"_{j + 1}"
            if name and free != name:
                notes.append(f"Column {j + 1} repeats the name {name!r}, so it is called {free!r}.")
            self.positions[free] = j
        self.notes = notes


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", _FORMULA_GUARD.sub("", " ".join(name.split())).strip())


def _search(source: TableSource, head: list[Row], options: FileOptions) -> tuple[int, bool]:
    """The index of the table's first row, and whether it holds names."""
    cells = as_cells(head, max(len(row) for _, row in head))
    kinds, values = parse(cells, options.na)
    # Beside other names, "inf" and "true" are names too.
    is_spelled = (kinds == Kind.WHOLE) & matching(cells, "[a-z]+")
    has_digits = ((kinds < Kind.ALMOST) & ~is_spelled).any(1, keepdims=True)
    kinds[is_spelled & ~has_digits & has_digits[len(head) // 2 :].all()] = Kind.TEXT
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
    is_lone_word = (n_filled == 1) & is_word.any(1) & (n_used > 1)

    # Titles and export details ("Rows,50") may come before the names.
    is_above_data = np.cumsum(has_number & (n_filled >= min(3, n_used))) == 0
    may_be_names = is_above_data & has_word & ~has_number & ~(is_lone_word & is_word[:, 0])
    cover = may_be_names * filled[:, numeric].sum(1)
    if 2 * cover.max() > numeric.sum():
        top = int(cover.argmax())
        if top + 2 < len(head):
            under = "".join(cells[top + 1, numeric])
            are_dashes = under and not under.strip("-\u2013\u2014")
            are_units = is_word[top + 1, numeric].any() and not has_number[top + 1]
            if are_dashes or (are_units and numeric.sum() > 1) or _are_years(values[top + 1 :]):
                raise _in_doubt(source, head[top + 1], head[top][0])
        return top, True

    # The first row has numbers. They are names if they are an axis, such as wavelengths.
    top = int(is_lone_word.argmin())
    line, row = head[top]
    if top + 1 == len(head):
        return top, bool(has_word[top])
    is_asked_for = len(options.columns) > 1 and set(options.columns) <= set(row)
    is_short = is_word[top, : len(row)].all() and _lacks_corner(len(row), head[top + 1 :])
    has_corner = not filled[top, 0] and bool(filled[top + 1 :, 0].all())
    is_labelled = has_corner or bool(is_word[top, ~numeric].any())
    is_sure, is_possible = _judge_axis(values[top:], is_labelled, has_corner)
    if is_asked_for or is_short or is_sure or line == source.last_text_line:
        return top, True
    if is_possible or has_corner or is_word[top, numeric].any():
        raise _in_doubt(source, head[top], "none")
    return top, False


def _judge_axis(values: Values, is_labelled: bool, has_corner: bool) -> tuple[bool, bool]:
    """Whether the first row is surely names, and whether it may be."""
    values = values[:, np.isfinite(values[0])]
    first = values[0]
    if len(first) < 2:
        return False, False
    steps = np.diff(values)
    is_ordered = np.abs(np.sign(steps).sum(1)) == len(first) - 1
    is_even = is_ordered & np.isclose(steps.min(1), steps.max(1)) & (len(first) > 2)
    is_regular = _only_first(is_even) or (_only_first(is_ordered) and len(first) > 5)
    low = np.fmin.reduce(values[1:])
    high = np.fmax.reduce(values[1:])
    is_far = ((first > 2 * high - low) | (first < 2 * low - high)).mean() > 0.5
    is_axis = _are_years(values) or (is_regular and is_far) or (has_corner and is_ordered[0])
    are_codes = is_labelled and (first == first.round()).all()
    are_positions = first.tolist() == [0, 1] and not np.isin(values[1:], (0, 1)).all()
    is_odd = is_regular or are_codes or are_positions or (is_far and len(values) > 4)
    return bool(is_axis and is_labelled), bool(is_axis or is_odd)


def _are_years(values: Values) -> bool:
    return _only_first(np.isin(values, _YEARS).sum(1) > max(1, values.shape[1] / 2))


def _only_first(is_so: NDArray[np.bool_]) -> bool:
    """Whether something holds for the first row, and not for most of the others."""
    return bool(is_so[0] and is_so[1:].mean() < 0.5)


def _lacks_corner(n_names: int, body: list[Row]) -> bool:
    """R's write.table gives the column of row names, which differ, no cell in the header."""
    if n_names < 2 or any(len(row) != n_names + 1 or not row[-1] for _, row in body):
        return False
    first = as_cells(body, 1)
    kinds, _ = parse(first)
    are_names = (kinds == Kind.TEXT).all() or len(set(first.flat)) == len(body)
    return bool(
        are_names and np.isin(kinds, (Kind.WHOLE, Kind.PADDED, Kind.EXPONENT, Kind.TEXT)).all()
    )


def _in_doubt(source: TableSource, row: Row, header_if_data: int | str) -> InputError:
    line, cells = row
    problem = f"Cannot tell what {source.locate(line)} ({quoted(cells, 4)}) holds."
    remedy = "For names, pass {header}; for data, {data}; for units, {skip_lines}."
    as_data = option("header", header_if_data)
    return refusal(problem, remedy, header=line, data=as_data, skip_lines=[line])
