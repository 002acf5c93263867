"""What the text of a cell means, for many cells at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpupca._io.origin import EXACT_INTEGERS, Origin
from gpupca._io.roles import Kind
from gpupca._io.tables.source import EITHER

_SPACER = "[ '\u2019\u00a0\u2009\u202f]"
_UNIT = "[ \u00a0\u202f]?[$€£¥₹%]"
_MISSING = (
    r"n/?a|n\.a\.|<na>|-?nan|null|none|\\n|[-\x{2013}\x{2014}?.]|--"
    r"|#(n/a|div/0!|value!|ref!|name\?|num!|null!)"
)


def _signed(number: str) -> str:
    """Accountants put a negative number in brackets."""
    amount = rf"([$€£¥₹] ?)?({number})({_UNIT})?"
    return rf"(([-+\x{{2212}}]|[$€£¥₹]-)?{amount}|\$?\({amount}\))"


def _number(decimal: str, thousands: str) -> str:
    gap = f"({thousands}|{_SPACER})"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    return _signed(rf"({whole}({decimal}\d*)?|{decimal}\d+)(e[-+\x{{2212}}]?\d+)?")


_WHOLE = _signed(rf"\d+(e[-+]?\d+)?|\d{{1,3}}({_SPACER}\d{{3}})+|inf|infinity")
_DIGITS = r"[-+]?[.,]?\d[\d.,]*"
_MEASURE = r"[^-/:\d\s][^\d\s]{0,5}[23]?"
# The first pattern that matches decides, so the common ones come early.
_PATTERNS = (
    (Kind.POINT, r"-?\d+\.(\d\d?|\d{4,})"),  # a short cut for most cells
    (Kind.EITHER, _signed(EITHER)),
    (Kind.PADDED, r"0\d+"),
    (Kind.WHOLE, f"{_WHOLE}|true|false"),
    (Kind.POINT, _number(r"\.", ",")),
    (Kind.BLANK, ""),
    (Kind.MISSING, _MISSING),
    (Kind.COMMA, _number(",", r"\.")),
    (Kind.ALMOST, rf"[<>~≈≤≥]=? ?{_DIGITS}.*|{_DIGITS}( {_MEASURE}|-|d[-+]\d+| ?±.*)"),
    (Kind.ALMOST, rf"[-+]?\d*[.,]\d+{_MEASURE}"),  # 1.5kg, while 6h and 4WD are words
)
_PLAIN_SPELLINGS = (
    ("(?i)true", "1"),
    ("(?i)false", "0"),
    ("[(\u2212]", "-"),
    (r"[^-.\dA-Za-z]", ""),
)


class Cells:
    """A rectangle of cells without the spaces around them, in an Arrow array, row after row."""

    def __init__(self, text: Any, width: int) -> None:
        self.text = text
        self.width = width

    @classmethod
    def of(cls, rows: Sequence[list[str]], width: int) -> Cells:
        """Cut or pad each row to ``width``."""
        fitted = (row if len(row) == width else (row + [""] * width)[:width] for row in rows)
        text = pa.array(list(chain.from_iterable(fitted)), pa.large_string())
        text = pc.utf8_trim_whitespace(text)
        if not pc.all(pc.string_is_ascii(text)).as_py():
            is_full_width = pc.match_substring_regex(text, r"^[\x{ff0b}-\x{ff19}]+$")
            text = pc.if_else(is_full_width, pc.utf8_normalize(text, "NFKC"), text)
        return cls(text, width)

    def select(self, columns: Sequence[int]) -> Cells:
        starts = np.arange(0, len(self.text), self.width)
        return Cells(self.text.take(np.add.outer(starts, columns).ravel()), len(columns))

    def strings(self) -> NDArray[Any]:
        return np.asarray(self.text).reshape(-1, self.width)

    def contain(self, pattern: str) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(self.text, pattern)).reshape(-1, self.width)

    def have_percent_sign(self) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring(self.text, "%")).reshape(-1, self.width)

    def parse(self, na: Sequence[str] = (), decimal: str = ".") -> tuple[NDArray[Any], ...]:
        """Each cell's kind, and its value or NaN. ``decimal`` decides only what is ambiguous."""
        kinds = np.full(len(self.text), Kind.TEXT, np.int8)
        for kind, pattern in _PATTERNS:
            left = kinds == Kind.TEXT
            hit = pc.match_substring_regex(self.text.filter(left), f"(?i)^({pattern})$")
            kinds[left] = np.where(np.asarray(hit), kind, Kind.TEXT)
        values = self._values(kinds, decimal)
        if na:  # A code that is a number matches however it is written.
            codes = Cells.of([list(na)], len(na))
            is_missing = np.isin(values, codes.parse((), decimal)[1])
            is_missing |= np.asarray(pc.is_in(self.text, codes.text))
            kinds[is_missing] = Kind.MISSING
            values[is_missing] = np.nan
        return kinds.reshape(-1, self.width), values.reshape(-1, self.width)

    def _values(self, kinds: NDArray[np.int8], decimal: str) -> NDArray[np.float64]:
        readable = kinds < Kind.ALMOST
        has_comma = (kinds == Kind.COMMA) | ((kinds == Kind.EITHER) & (decimal == ","))
        text = self.text.filter(readable)
        if has_comma.any():
            with_point = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
            text = pc.if_else(has_comma[readable], with_point, text)
        values = np.full(len(kinds), np.nan)
        try:
            values[readable] = text.cast("float64").to_numpy()
        except ValueError:  # Some carry a currency, a percent sign or thousands separators.
            divisor = np.where(np.asarray(pc.match_substring(text, "%")), 100, 1)
            for pattern, plain in _PLAIN_SPELLINGS:
                text = pc.replace_substring_regex(text, pattern, plain)
            values[readable] = text.cast("float64").to_numpy() / divisor
        return values

    def minus(self, values: NDArray[Any], decimal: str, origin: Origin) -> NDArray[np.float64]:
        """``values - origin``, with the digits of long integers that ``values`` has lost."""
        differences = values - origin
        rounded = np.flatnonzero(np.isfinite(values) & (np.abs(values) >= EXACT_INTEGERS))
        for position, text in zip(rounded, self.text.take(rounded).to_pylist(), strict=True):
            if not re.search("[eE%]", text):  # With an exponent, it was a float when written.
                digits = re.sub(rf"[^\d{decimal}]", "", text).replace(",", ".")
                value = values.flat[position]
                lost = Decimal(digits) - Decimal.from_float(abs(value))
                differences.flat[position] += float(lost if value > 0 else -lost)
        return differences
