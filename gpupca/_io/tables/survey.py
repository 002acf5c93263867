"""One pass over every cell, so that the last line is judged like the first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gpupca._errors import InputError
from gpupca._io.common import option
from gpupca._io.origin import is_blurred
from gpupca._io.roles import MANY_WORDS, Contents
from gpupca._io.tables.cells import Cells, Kind
from gpupca._io.tables.source import BLOCK_CELLS, Row, Source, take
from gpupca._io.tables.totals import Totals


class Survey:
    """What each column holds, in memory that does not grow with the rows."""

    def __init__(
        self, source: Source, rows: Iterator[Row], width: int, na: Sequence[str], decimal: str
    ) -> None:
        self._source = source
        self._width = width
        self.n_rows = 0
        self.counts = np.zeros((len(Kind), width), np.int64)
        self.totals = Totals(width)
        self.lowest, self._highest = np.full((2, width), np.nan)
        self._examples: dict[tuple[int, int], tuple[int, str]] = {}  # by kind and column
        self._words: dict[int, set[str]] = {}
        self._shortest = (width, 0)  # the fewest cells in a row, and its line
        self._has_percent, self._has_plain = np.zeros((2, width), bool)
        while block := take(rows, BLOCK_CELLS, width=width):
            self._add(block, na, decimal)

    def _add(self, block: list[Row], na: Sequence[str], decimal: str) -> None:
        lines, rows = zip(*block, strict=True)
        for line, row in block:
            if len(row) > self._width and any(map(str.strip, row[self._width :])):
                raise self._ragged(len(row), line)
        self._shortest = min(self._shortest, *zip(map(len, rows), lines, strict=True))

        cells = Cells.of(rows, self._width)
        kinds = cells.kinds(na, decimal)
        for kind in Kind:
            count = (kinds == kind).sum(0)
            for j in np.flatnonzero((count > 0) & (self.counts[kind] == 0)).tolist():
                i = int((kinds[:, j] == kind).argmax())
                self._examples[kind, j] = lines[i], cells.text[i * self._width + j].as_py()
            self.counts[kind] += count
        word_columns = np.flatnonzero((kinds == Kind.TEXT).any(0)).tolist()
        for j in word_columns:
            if len(words := self._words.setdefault(j, set())) < MANY_WORDS:
                found = cells.select([j]).text.filter(kinds[:, j] == Kind.TEXT).unique()
                words.update(found[:MANY_WORDS].to_pylist())

        values = cells.values(kinds, decimal)
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(values))
        self._highest = np.fmax(self._highest, np.fmax.reduce(values))
        is_percent = cells.contain("%")
        self._has_percent |= (is_percent & (np.abs(values) > 0)).any(0)
        self._has_plain |= (~is_percent & (np.abs(values) > 0)).any(0)
        with np.errstate(all="ignore"):
            self.totals.add(lines, cells.select(word_columns or [0]), values)
        self.n_rows += len(block)

    def contents(self, j: int) -> Contents:
        counts = self.counts[:, j].tolist()
        numbers = sum(counts[: Kind.BLANK])
        words = counts[Kind.TEXT]
        if words and numbers == counts[Kind.ALMOST]:  # categories, as in "<18" and "18-25"
            return Contents(0, 0, 0, words, 0)
        fractions = sum(counts[Kind.EITHER : Kind.ALMOST])
        return Contents(numbers, fractions, counts[Kind.PADDED], words, len(self._words.get(j, ())))

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> tuple[int, str, int] | None:
        """The line, text and column of the earliest such cell."""
        keys = ((kind, j) for kind in kinds for j in columns if (kind, j) in self._examples)
        return min(((*self._examples[kind, j], j) for kind, j in keys), default=None)

    def find_decimal(self, features: Sequence[int], given: str | None, usual: str) -> str:
        """The decimal mark, or "" if no number has one. ``usual`` decides what is ambiguous."""
        locate = self._source.locate
        point = self.first([Kind.POINT], features)
        comma = self.first([Kind.COMMA], features)
        either = self.first([Kind.EITHER], features)
        if given and (wrong := comma if given == "." else point):
            problem = f"{wrong[1]!r} on {locate(wrong[0])} is not a number with "
            raise InputError(problem, option("decimal", given), ". Correct one or the other.")
        if point and comma:
            problem = (
                f"{point[1]!r} on {locate(point[0])} has a decimal point, but {comma[1]!r} on "
                f"{self._source.unit} {comma[0]} has a decimal comma. Write them alike."
            )
            if self._source.unit == "row":
                raise InputError(problem, " Or give the mark of text cells: ", option("decimal"))
            raise InputError(problem)
        if given or point or comma:
            return given or ("." if point else ",")
        if not either:
            return ""
        # Between commas, 1.234 speaks against a model's decimal comma.
        is_disputed = self._source.implies_point and usual == "," and "." in either[1]
        if is_disputed or not (usual or self._source.implies_point):
            problem = f"{either[1]!r} on {locate(either[0])} may have a thousands separator. "
            remedy = ("Pass ", option("decimal", "."), " or ", option("decimal", ","), ".")
            raise InputError(problem, *remedy)
        return usual or "."

    def check_cells(self, names: Sequence[str], features: Sequence[int]) -> None:
        if self._shortest[0] <= max(features):
            raise self._ragged(*self._shortest)
        if stray := self.first([Kind.ALMOST, Kind.TEXT], features):
            line, text, j = stray
            raise InputError(
                f"{text[:60]!r} in column {names[j]!r} on {self._source.locate(line)} is not a "
                "number. Correct it, treat it as missing with ",
                option("na", text[:60]),
                f", leave the {self._source.unit} out with ",
                option("skip_lines", [line]),
                ", or keep the column as a label with ",
                option("exclude", [names[j]]),
                ". If it is a column's name, pass ",
                option("header", line),
                ".",
            )
        for j in features:
            if self._has_percent[j] and self._has_plain[j]:
                problem = "has numbers both with and without a percent sign. Write them alike"
            elif j in self._source.rounded and is_blurred(self.lowest[j], self._highest[j]):
                problem = "differs only in last digits, which a workbook rounds. Export it as text"
            else:
                continue
            problem = f"The column {names[j]!r} of {self._source.name} {problem}"
            raise InputError(problem, ", or leave it out with ", option("exclude", [names[j]]), ".")

    def _ragged(self, n_cells: int, line: int) -> InputError:
        return InputError(
            f"The table has {self._width} columns, but {self._source.locate(line)} has {n_cells}. "
            "Correct it (a cell that holds the separator needs quotes), or leave it out with ",
            option("skip_lines", [line]),
            ". If the table was misjudged, pass ",
            option("header"),
            " or ",
            option("delimiter"),
            ".",
        )
