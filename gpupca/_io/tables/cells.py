"""What the text of a cell means, for many cells at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import require
from gpupca._io.origin import EXACT_INTEGERS, Origin


class Kind(IntEnum):
    """The numbers come first, and the words last."""

    WHOLE = 0
    PADDED = 1  # 007
    EITHER = 2  # 1,234 or 1.234: the value depends on the decimal mark
    POINT = 3
    COMMA = 4
    ALMOST = 5  # <0.5 or 12 kg: a measurement that cannot be read
    BLANK = 6
    MISSING = 7
    TEXT = 8
    TOTAL = 9
    STATISTIC = 10


EITHER = r"[1-9]\d{0,2}[.,]\d{3}"
_SPACER = "[ '\u2019\u00a0\u2009\u202f]"
_UNIT = "[ \u00a0\u202f]?[$€£¥₹%]"
_MISSING = (
    r"n/?a|n\.a\.|<na>|-?nan|null|none|\\n|[-\x{2013}\x{2014}?.]|--"
    r"|#(n/a|div/0!|value!|ref!|name\?|num!|null!)"
)


def _number(decimal: str, thousands: str) -> str:
    gap = f"({thousands}|{_SPACER})"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    return rf"({whole}({decimal}\d*)?|{decimal}\d+)(e[-+\x{{2212}}]?\d+)?"


def _signed(number: str) -> str:
    return rf"([-+\x{{2212}}]?([$€£¥₹] ?)?|[$€£¥₹]-)({number})({_UNIT})?"


_POINT, _COMMA = _number(r"\.", ","), _number(",", r"\.")
# The first pattern that matches decides, so the common ones come early.
_PATTERNS = (
    (Kind.EITHER, _signed(EITHER)),
    (Kind.PADDED, r"0\d+"),
    (Kind.WHOLE, _signed(rf"\d+(e[-+]?\d+)?|\d{{1,3}}({_SPACER}\d{{3}})+|inf|infinity")),
    (Kind.POINT, _signed(_POINT)),
    (Kind.BLANK, ""),
    (Kind.MISSING, _MISSING),
    (Kind.COMMA, _signed(_COMMA)),
    (
        Kind.ALMOST,
        rf"[<>~≈≤≥(]?=? ?{_signed(f'{_POINT}|{_COMMA}')}"
        r"( ?[^-/:\d\s][^\d\s]{0,5}[23]?|-|d[-+]\d+| ?±.*)?",
    ),
    (Kind.TOTAL, r"((.* )?(sub-?)?totals?|totale|sum|summe|gesamt|insgesamt|合計|合计|итого):?"),
    (Kind.STATISTIC, r"(mean|average|avg|median|sd|std|st\.? ?dev|min|max|mittelwert)[.:]?"),
)


@dataclass(frozen=True)
class Cells:
    """A rectangle of cells, without the spaces around them."""

    text: Any
    """An Arrow array, row after row."""
    width: int

    @classmethod
    def of(cls, rows: Sequence[list[str]], width: int) -> Cells:
        """Cut or pad each row to ``width``."""
        fitted = (row if len(row) == width else (row + [""] * width)[:width] for row in rows)
        arrow = _arrow("pyarrow")
        text = arrow.array(list(chain.from_iterable(fitted)), arrow.large_string())
        return cls(_arrow().utf8_trim_whitespace(text), width)

    def select(self, columns: Sequence[int]) -> Cells:
        starts = np.arange(0, len(self.text), self.width)
        return Cells(self.text.take(np.add.outer(starts, columns).ravel()), len(columns))

    def strings(self) -> NDArray[Any]:
        return self.text.to_numpy(zero_copy_only=False).reshape(-1, self.width)

    def kinds(self, na: Sequence[str] = (), decimal: str = ".") -> NDArray[np.int8]:
        """The codes in ``na`` are missing; those that are numbers, however they are written."""
        kinds = np.full(len(self.text), Kind.TEXT, np.int8)
        left, text = np.arange(len(self.text)), self.text
        for kind, pattern in _PATTERNS:
            hit = _mask(_arrow().match_substring_regex(text, f"(?i)^({pattern})$"))
            if hit.any():
                kinds[left[hit]] = kind
                left, text = left[~hit], text.filter(~hit)
        return self._with_codes(kinds.reshape(-1, self.width), na, decimal)

    def _with_codes(
        self, kinds: NDArray[np.int8], na: Sequence[str], decimal: str
    ) -> NDArray[np.int8]:
        if na:
            codes = Cells.of([list(na)], len(na))
            same_text = _mask(_arrow().is_in(self.text, codes.text)).reshape(kinds.shape)
            code_values = codes.any_values(codes.kinds(), decimal)
            kinds[same_text] = Kind.MISSING
            if not np.isnan(code_values).all():
                kinds[np.isin(self.any_values(kinds, decimal), code_values)] = Kind.MISSING
        return kinds

    def any_values(self, kinds: NDArray[np.int8], decimal: str) -> NDArray[np.float64]:
        """As `values`, and also the numbers that plainly have the other decimal mark."""
        values = self.values(kinds, decimal)
        is_foreign = kinds == (Kind.COMMA if decimal == "." else Kind.POINT)
        if is_foreign.any():
            values[is_foreign] = self.values(kinds, "," if decimal == "." else ".")[is_foreign]
        return values

    def values(self, kinds: NDArray[np.int8], decimal: str) -> NDArray[np.float64]:
        """NaN wherever there is no number with this decimal mark."""
        compute = _arrow()
        foreign = Kind.COMMA if decimal == "." else Kind.POINT
        readable = (kinds < Kind.ALMOST) & (kinds != foreign)
        text = self.text.filter(readable.ravel())
        if decimal == ",":
            text = compute.replace_substring(compute.replace_substring(text, ".", ""), ",", ".")
        values = np.full(kinds.shape, np.nan)
        try:
            values[readable] = text.cast("float64").to_numpy()
        except ValueError:  # Some carry a currency, a percent sign or thousands separators.
            divisor = np.where(_mask(compute.ends_with(text, "%")), 100, 1)
            text = compute.replace_substring(text, "\u2212", "-")
            text = compute.replace_substring_regex(text, r"[^-.\dA-Za-z]", "")
            values[readable] = text.cast("float64").to_numpy() / divisor
        return values

    def minus(
        self, values: NDArray[np.float64], decimal: str, origin: Origin
    ) -> NDArray[np.float64]:
        """``values - origin``, with the digits of long integers that ``values`` has lost."""
        differences = values - origin
        rounded = np.flatnonzero(np.isfinite(values) & (np.abs(values) >= EXACT_INTEGERS))
        texts = self.text.take(rounded).to_pylist()
        for position, text in zip(rounded.tolist(), texts, strict=True):
            if not re.search("[eE%]", text):  # With an exponent, it was a float when written.
                digits = re.sub(rf"[^\d{decimal}]", "", text).replace(",", ".")
                value = values.flat[position]
                lost = Decimal(digits) - Decimal.from_float(abs(value))
                differences.flat[position] += float(lost if value > 0 else -lost)
        return differences


def _arrow(module: str = "pyarrow.compute") -> Any:
    return require(module, "tables", "Reading a table")


def _mask(booleans: Any) -> NDArray[np.bool_]:
    return booleans.to_numpy(zero_copy_only=False)
