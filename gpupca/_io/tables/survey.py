"""One pass over every cell, so that the last line is judged like the first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gpupca._errors import InputError
from gpupca._io.common import option
from gpupca._io.tables.cells import Cells, Kind
from gpupca._io.tables.sources import Row, Source, take

CHUNK_CELLS = 20_000
MANY_WORDS = 20
_TAIL_ROWS = 8


class Survey:
    """What each column holds, in memory that does not grow with the rows."""

    def __init__(
        self, source: Source, rows: Iterator[Row], width: int, na: Sequence[str], decimal: str
    ) -> None:
        self.source, self.width = source, width
        self.n_rows = 0
        self.counts = np.zeros((len(Kind), width), np.int64)
        self.examples: dict[tuple[int, int], tuple[int, str]] = {}
        """The first line and text of each kind in each column."""
        self.words: dict[int, set[str]] = {}
        """Some of the distinct words of each column."""
        self.shortest = (width, 0)
        """The fewest cells in a row, and its line."""
        self.consecutive = np.ones(width, bool)
        self.lowest = np.full(width, np.nan)
        self.highest = np.full(width, np.nan)
        self._sums = np.zeros(width)
        self._nonzero = np.zeros(width, np.int64)
        self._lines: list[int] = []
        self._ends = np.empty((0, width))  # The first row and the last few, where totals go.
        while chunk := take(rows, CHUNK_CELLS, width=width):
            self._add(chunk, na, decimal)

    def _add(self, chunk: list[Row], na: Sequence[str], decimal: str) -> None:
        lines, rows = zip(*chunk, strict=True)
        lengths = np.fromiter(map(len, rows), int)
        for i in np.flatnonzero(lengths > self.width):
            if any(map(str.strip, rows[i][self.width :])):
                raise self.ragged(len(rows[i]), lines[i])
        self.shortest = min(self.shortest, (int(lengths.min()), lines[lengths.argmin()]))

        cells = Cells.of(rows, self.width)
        kinds = cells.kinds(na, decimal)
        for kind in Kind:
            hit = kinds == kind
            count = hit.sum(0)
            for j in np.flatnonzero((count > 0) & (self.counts[kind] == 0)).tolist():
                row = int(hit[:, j].argmax())
                self.examples[kind, j] = lines[row], cells.text[row * self.width + j].as_py()
            self.counts[kind] += count
        for j in np.flatnonzero((kinds >= Kind.TEXT).any(0)).tolist():
            if len(words := self.words.setdefault(j, set())) < MANY_WORDS:
                found = cells.select([j]).text.filter(kinds[:, j] >= Kind.TEXT).unique()
                words.update(found[:MANY_WORDS].to_pylist())

        values = cells.values(kinds, decimal)
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(values))
        self.highest = np.fmax(self.highest, np.fmax.reduce(values))
        ends = np.vstack([self._ends, values])
        keep = [0, *range(max(1, len(ends) - _TAIL_ROWS), len(ends))]
        with np.errstate(all="ignore"):
            steps = np.diff(ends[max(len(self._ends) - 1, 0) :], axis=0)
            self._sums += np.nansum(values, 0)
        self.consecutive &= (steps == 1).all(0) & (values[0] == np.floor(values[0]))
        self._nonzero += (np.abs(values) > 0).sum(0)
        known = [*self._lines, *lines]
        self._ends, self._lines = ends[keep], [known[i] for i in keep]
        self.n_rows += len(chunk)

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> tuple[int, str, int] | None:
        """The line, text and column of the earliest such cell."""
        found = (
            (*self.examples[kind, j], j)
            for kind in kinds
            for j in columns
            if (kind, j) in self.examples
        )
        return min(found, default=None)

    def ragged(self, n_cells: int, line: int) -> InputError:
        return InputError(
            f"The table has {self.width} columns, but {self.source.locate(line)} has "
            f"{n_cells}. Correct it (a cell that holds the separator needs quotes), or "
            "leave it out with ",
            option("skip_lines", [line]),
            ". If the table was misjudged, pass ",
            option("header"),
            " or ",
            option("delimiter"),
            ".",
        )

    def find_totals(self, features: Sequence[int]) -> tuple[int, str] | None:
        """The line of a row that summarises the others, and what gives it away."""
        if found := self.first([Kind.TOTAL], range(self.width)):
            return found[0], f"it says {found[1]!r}"
        for j in np.flatnonzero(self.counts[Kind.STATISTIC]).tolist():
            # "Average" may also be a category, but then it does not stay at the very end.
            line, text = self.examples[Kind.STATISTIC, j]
            if line in self._lines[-int(self.counts[Kind.STATISTIC, j]) - 1 :]:
                return line, f"it says {text!r}"

        ends, sums = np.nan_to_num(self._ends[:, features]), self._sums[features]
        with np.errstate(all="ignore"):
            # A total at the top sums the rows below it; one near the end, the rows above it.
            others = sums - np.cumsum(ends[::-1], 0)[::-1]
            others[0] = sums - ends[0]
            close = np.isclose(ends, others, rtol=2e-3, atol=0)
        telling = (ends != 0) & (self._nonzero[features] > 3)
        matches = (close & telling).sum(1)
        # The sum of the first row or two proves nothing, and one column may match by chance.
        above = self.n_rows - np.arange(len(ends), 0, -1)
        above[0] = self.n_rows - 1
        is_sum = (above > 2) & (matches >= min(2, len(features))) & (2 * matches >= telling.sum(1))
        if is_sum.any():
            return self._lines[is_sum.argmax()], "its values are the sums of the other rows"
        return None
