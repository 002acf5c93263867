"""A table as numbered rows of text, whatever its format, and what the text of its cells means."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, dropwhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from gpupca._rows.origin import EXACT_INTEGERS
from gpupca._rows.roles import Kind

Row = tuple[int, list[str]]  # the number of the line or sheet row, from 1, and its trimmed cells
# Read to find the separator and the header. More slow the opening of every table; fewer may show
# only its title.
SAMPLE_CELLS = 20_000
SAMPLE_LINES = 400
CHARACTERS_PER_CELL = 50  # derived: they take about as much memory as a short cell
LONGEST_USUAL_GAP = (
    2  # chosen: in characters. More would leave numbers such as 1.5 to the patterns.
)

Cells = NDArray[np.object_]
Values = NDArray[np.float64]


class Block(NamedTuple):
    """Rows that are not blank, as one Arrow array of their cells, each cut or padded to a width."""

    lines: NDArray[np.int64]
    text: Any
    width: int
    odd_lengths: dict[int, int]
    """The first line with each wrong number of cells."""

    @classmethod
    def of(cls, lines: ArrayLike, text: Any, lengths: ArrayLike, width: int) -> Block:
        """From the trimmed cells of all the rows, and how many each has."""
        lines = np.asarray(lines, np.int64)
        lengths = np.asarray(lengths, np.int64)
        is_filled = np.asarray(pc.binary_length(text)) > 0
        if (lengths == width).all() and is_filled.reshape(-1, width).any(1).all():
            return cls(lines, text, width, {})

        filled_before = np.cumulative_sum(is_filled, include_initial=True)
        ends = np.cumsum(lengths)
        starts = ends - lengths
        is_kept = filled_before[ends] > filled_before[starts]
        spills = filled_before[ends] > filled_before[np.minimum(starts + width, ends)]
        odd = np.flatnonzero(is_kept & ((lengths < width) | spills))
        odd_lengths: dict[int, int] = {}
        for length, line in zip(lengths[odd].tolist(), lines[odd].tolist(), strict=True):
            odd_lengths.setdefault(length, line)
        places = starts[is_kept, None] + np.arange(width)
        is_padding = places >= ends[is_kept, None]
        text = text.take(pa.array(places.ravel(), mask=is_padding.ravel())).fill_null("")
        return cls(lines[is_kept], text, width, odd_lengths)

    @property
    def n_rows(self) -> int:
        return len(self.lines)

    def rows(self, start: int, stop: int) -> Block:
        text = self.text[start * self.width : stop * self.width]
        return self._replace(lines=self.lines[start:stop], text=text)

    def columns(self, positions: Sequence[int]) -> Block:
        if list(positions) == list(range(self.width)):
            return self
        if not len(positions):
            return self._replace(text=self.text[:0], width=0)
        places = np.arange(self.n_rows)[:, None] * self.width + np.array(positions, np.int64)
        return self._replace(text=self.text.take(places.ravel()), width=len(positions))

    def cells(self) -> Cells:
        """As Python strings, which are slow to make."""
        return self.text.to_numpy(zero_copy_only=False).reshape(self.n_rows, self.width)


class TableSource(ABC):
    name: str
    unit: str
    notes: list[str]
    implies_point: bool  # whether 1.234 has a decimal point when no other number settles it
    rounded: Collection[int] = ()  # the columns with numbers too long for the format to hold
    last_text_line = 0  # the line above the first number cell, in a format whose cells have types

    @abstractmethod
    def rows(self, decimal: str) -> Iterator[Row]:
        """One pass over the rows that are not blank. Number cells are written with ``decimal``."""

    def blocks(self, decimal: str, first_line: int, width: int, n_cells: int) -> Iterator[Block]:
        """Those rows from a line on, about so many cells at a time."""
        rows = dropwhile(lambda row: row[0] < first_line, self.rows(decimal))
        while taken := take(rows, n_cells, width=width):
            lines, cells = zip(*taken, strict=True)
            text = pa.array(chain.from_iterable(cells), pa.large_string())
            yield Block.of(lines, text, list(map(len, cells)), width)

    def locate(self, line: int) -> str:
        return f"{self.unit} {line} of {self.name}"


def take(rows: Iterator[Row], n_cells: int, at_least: int = 1, width: int = 0) -> list[Row]:
    """The next rows, up to about ``n_cells`` cells when all are padded to the same width."""
    taken = []
    for line, row in rows:
        taken.append((line, row))
        width = max(width, len(row))
        n_cells -= len("".join(row)) // CHARACTERS_PER_CELL
        if len(taken) * width >= n_cells and len(taken) >= at_least:
            break
    return taken


def _signed(number: str) -> str:
    """Accountants put a negative number in brackets."""
    amount = f"([$€£¥₹] *)?({number})([ \u00a0\u202f]?[$€£¥₹%])?"
    return rf"([-+\x{{2212}}]|[$€£¥₹]-)?{amount}|([$€£¥₹] *)?\({amount}\)"


def _number(decimal: str, thousands: str) -> str:
    gap = f"({thousands}|{_SPACER})"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    usual = _signed(rf"({whole}({decimal}\d*)?|{decimal}\d+)(e[-+\x{{2212}}]?\d+)?")
    # A minus comes last only after decimals: "2-" may be a grade, and "5.-" is a price of 5.
    return rf"{usual}|{whole}{decimal}\d+-"


EITHER = r"[1-9]\d{0,2}[.,]\d{3}"
_SPACER = "[ '\u2019\u00a0\u2009\u202f]"
_ACCOUNTING_ZERO = "[$€£¥₹][ \u00a0]*-|-[ \u00a0]*[$€£¥₹]"
_DIGITS = r"[-+]?[.,]?\d[\d.,]*"
_UNIT = r"[^-/:\d\s][^\d\s]{0,5}[23]?"
# The first pattern that matches decides, so the common ones come early.
_PATTERNS = (
    (Kind.POINT, r"-?\d+\.(\d\d?|\d{4,})"),  # a short cut for most cells
    (Kind.WHOLE, r"-[1-9]\d*"),  # and another
    (Kind.EITHER, f"{_signed(EITHER)}|{EITHER}-"),
    (Kind.PADDED, r"0\d+"),
    (Kind.EXPONENT, r"\d+e\d\d?"),
    (Kind.WHOLE, _signed(rf"\d+(e[-+]?\d+)?|\d{{1,3}}({_SPACER}\d{{3}})+|inf|infinity")),
    (Kind.POINT, _number(r"\.", ",")),
    (Kind.COMMA, _number(",", r"\.")),
    (Kind.WHOLE, f"true|false|{_ACCOUNTING_ZERO}"),
    (Kind.MISSING, r"n/?a|n\.a\.|<na>|-?nan|null|none|\\n|[-\x{2013}\x{2014}?.]|--"),
    (Kind.MISSING, r"#(n/a|div/0!|value!|ref!|name\?|num!|null!)"),
    (Kind.ALMOST, rf"[<>~≈≤≥]=? ?{_DIGITS}.*|{_DIGITS}( {_UNIT}|-|d[-+]\d+| ?±.*)"),
    (Kind.ALMOST, rf"[-+]?\d*[.,]\d+{_UNIT}"),  # 1.5kg, while 6h and 4WD are words
)
_PLAIN_SPELLINGS = {
    f"^({_ACCOUNTING_ZERO})$": "0",
    "(?i)true": "1",
    "(?i)false": "0",
    "[(\u2212]": "-",
    "^(.*)-$": r"-\1",
    r"[^-.\dA-Za-z]": "",
}


def as_cells(rows: Sequence[Row], width: int) -> Cells:
    """A rectangle, in which each row is cut or padded to ``width``."""
    fitted = (row if len(row) == width else (row + [""] * width)[:width] for _, row in rows)
    return np.fromiter(chain.from_iterable(fitted), object, len(rows) * width).reshape(-1, width)


def matching(cells: Cells, pattern: str) -> NDArray[np.bool_]:
    return matches(_as_arrow(cells), pattern).reshape(cells.shape)


def matches(text: Any, pattern: str) -> NDArray[np.bool_]:
    """For each cell of an Arrow array."""
    if not len(text):  # the pattern would still be compiled
        return np.zeros(0, bool)
    return np.asarray(pc.match_substring_regex(text, f"(?i)^({pattern})$"))


def parse(cells: Cells, na: Sequence[str] = (), decimal: str = ".") -> tuple[NDArray[Any], Values]:
    """Each cell's kind, and its value or NaN. ``decimal`` decides only what is ambiguous."""
    kinds, values = parse_text(_as_arrow(cells), na, decimal)
    return kinds.reshape(cells.shape), values.reshape(cells.shape)


def parse_text(written: Any, na: Sequence[str], decimal: str) -> tuple[NDArray[Any], Values]:
    """`parse`, for an Arrow array."""
    text = written
    if not pc.all(pc.string_is_ascii(text)).as_py():
        is_full_width = pc.match_substring_regex(text, r"^[\x{ff0b}-\x{ff19}]+$")
        text = pc.if_else(is_full_width, pc.utf8_normalize(text, "NFKC"), text)
    kinds = _kinds(text)
    is_number = kinds < Kind.ALMOST
    has_comma = (kinds == Kind.COMMA) | ((kinds == Kind.EITHER) & (decimal == ","))
    values = np.full(len(text), np.nan)
    values[is_number] = _values(_where(is_number, text), has_comma[is_number])
    if na:  # A code that is a number matches however it is written.
        codes = np.array(na, object)
        is_missing = np.isin(values, parse(codes, (), decimal)[1])
        is_missing |= np.asarray(pc.is_in(written, _as_arrow(codes)))
        kinds[is_missing] = Kind.MISSING
        values[is_missing] = np.nan
    return kinds, values


def _kinds(text: Any) -> NDArray[np.int8]:
    """Blanks and plain whole numbers are told without a pattern, which is far slower."""
    lengths = np.asarray(pc.binary_length(text))
    is_padded = np.asarray(pc.starts_with(text, "0")) & (lengths > 1)
    is_whole = np.asarray(pc.ascii_is_decimal(text)) & ~is_padded
    kinds = np.full(len(text), Kind.TEXT, np.int8)
    kinds[is_whole] = Kind.WHOLE
    kinds[lengths == 0] = Kind.BLANK
    found = kinds != Kind.TEXT
    places = np.arange(len(text))
    for kind, pattern in _PATTERNS:
        places = places[~found]
        if not places.size:
            break
        text = _where(~found, text)
        found = matches(text, pattern)
        kinds[places[found]] = kind
    return kinds


def _where(is_kept: NDArray[np.bool_], text: Any) -> Any:
    return text if is_kept.all() else text.filter(is_kept)


def parse_block(
    block: Block, na: Sequence[str], decimal: str, has_points: NDArray[np.bool_]
) -> tuple[NDArray[Any], Values]:
    """`parse`, for a block. Columns that have shown a decimal point are spared the patterns.

    Any plain number in such a column counts as having one.
    """
    shape = (block.n_rows, block.width)
    text = block.text
    is_plain = np.zeros(len(text), bool)
    kinds = np.full(len(text), Kind.POINT, np.int8)
    values = np.empty(len(text))
    if decimal == "." and has_points.any():
        # Short cells are left to the patterns, as gaps such as NA would stop the cast.
        is_long = np.asarray(pc.binary_length(text)).reshape(shape) > LONGEST_USUAL_GAP
        is_tried = (is_long & has_points).ravel()
        with suppress(ValueError):
            numbers = _where(is_tried, text).cast("float64").to_numpy()
            values[slice(None) if is_tried.all() else is_tried] = numbers
            is_plain = is_tried & np.isfinite(values)
        if na:
            is_plain &= ~np.isin(values, parse(np.array(na, object))[1])
    if not is_plain.all():
        kinds[~is_plain], values[~is_plain] = parse_text(_where(~is_plain, text), na, decimal)
    return kinds.reshape(shape), values.reshape(shape)


def lost_digits(cells: Cells, values: Values, decimal: str) -> Values:
    """What float64 has rounded off each long integer."""
    lost = np.zeros(values.shape)
    for i, j in np.argwhere(np.isfinite(values) & (np.abs(values) >= EXACT_INTEGERS)):
        if not re.search("[eE%]", cells[i, j]):  # With an exponent, it was a float when written.
            digits = re.sub(rf"[^\d{decimal}]", "", cells[i, j]).replace(",", ".")
            lost[i, j] = Decimal(digits) - Decimal(abs(values[i, j]))
    return lost * np.sign(values)


def _as_arrow(cells: Cells) -> Any:
    return pa.array(cells.ravel(), pa.large_string())


def _values(text: Any, has_comma: NDArray[np.bool_]) -> Values:
    if has_comma.any():
        with_point = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        text = pc.if_else(has_comma, with_point, text)
    with suppress(ValueError):  # unless some have a currency, a percent sign or thousands
        return text.cast("float64").to_numpy()
    divisor = np.where(np.asarray(pc.match_substring(text, "%")), 100, 1)
    for pattern, plain in _PLAIN_SPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, plain)
    return text.cast("float64").to_numpy() / divisor
