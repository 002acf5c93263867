"""What each column of a table holds, from one pass in memory that does not grow with the rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gpupca._io.tables.cells import Cells, Row, Values, as_cells, matching, parse, take
from gpupca._rows.roles import HEAD_ROWS, MANY_WORDS, Kind
from gpupca._rows.summaries import LABEL_ROWS, Summaries, are_sums

# Parsed at once: a few megabytes of Python strings. More take more memory; fewer are slower.
BLOCK_CELLS = 40_000
# Kept of a table so wide that a block has fewer. More take more memory; fewer cannot tell a count
# from a measurement.
_FEWEST_HEAD_ROWS = 20

_TOTAL = "((grand |sub-?)?totals?|totale|sum|summe|gesamt|insgesamt|合計|合计|итого)"
_AVERAGE = "(mean|average|avg|median|mittelwert)[.:]?"
# So many rows called "mean" show that the word is a category. Fewer would not, and more take memory
# for nothing.
_MOST_AVERAGES = 3


class Cell(NamedTuple):
    line: int
    column: int
    text: str


class ColumnStatistics:
    def __init__(self, rows: Iterator[Row], width: int, na: Sequence[str], decimal: str) -> None:
        self.n_rows = 0
        self.counts = np.zeros((len(Kind), width), np.int64)
        self.head = np.empty((0, width))
        self.words: dict[int, set[str]] = defaultdict(set)
        self.odd_lengths: dict[int, int] = {}  # the first line with each wrong number of cells
        self.lowest, self.highest = np.full((2, width), np.nan)
        self.n_nonzero, self.n_percent = np.zeros((2, width))
        self.summaries = Summaries(width)
        self.labelled = LabelledTotals(width)
        self.first_cells = np.empty((0, width), object)
        self._examples: dict[tuple[Kind, int], Cell] = {}
        while block := take(rows, BLOCK_CELLS, width=width):
            for line, row in block:
                if len(row) < width or any(row[width:]):
                    self.odd_lengths.setdefault(len(row), line)
            self._add([line for line, _ in block], as_cells(block, width), na, decimal)

    def _add(self, lines: list[int], cells: Cells, na: Sequence[str], decimal: str) -> None:
        kinds, values = parse(cells, na, decimal)
        for kind in Kind:
            count = (kinds == kind).sum(0)
            for j in np.flatnonzero((count > 0) & (self.counts[kind] == 0)).tolist():
                i = (kinds[:, j] == kind).argmax()
                self._examples[kind, j] = Cell(line=lines[i], column=j, text=cells[i, j])
            self.counts[kind] += count
        word_columns = np.flatnonzero((kinds == Kind.TEXT).any(0)).tolist()
        for j in word_columns:
            if len(self.words[j]) < MANY_WORDS:
                self.words[j].update(cells[kinds[:, j] == Kind.TEXT, j])
        if self.n_rows < _FEWEST_HEAD_ROWS:
            self.head = np.vstack([self.head, values])[:HEAD_ROWS]
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(values))
        self.highest = np.fmax(self.highest, np.fmax.reduce(values))
        is_nonzero = np.abs(values) > 0  # Zero is the same with a percent sign and without.
        self.n_nonzero += is_nonzero.sum(0)
        if "%" in "".join(cells.ravel().tolist()):
            self.n_percent += (is_nonzero & matching(cells, ".*%.*")).sum(0)
        self.summaries.add(lines, values)
        self.labelled.add(lines, cells[:, word_columns], values)
        if not self.n_rows:
            self.first_cells = cells[:LABEL_ROWS].copy()
        self.n_rows += len(lines)

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> Cell | None:
        keys = self._examples.keys() & product(kinds, columns)
        return min((self._examples[key] for key in keys), default=None)


class LabelledTotals:
    """Rows whose labels call them totals or averages, which the values alone may not prove."""

    def __init__(self, width: int) -> None:
        self.totals: list[int] = []
        self.averages: list[int] = []
        self._group_sum = np.zeros(width)

    def add(self, lines: list[int], labels: Cells, values: Values) -> None:
        start = 0
        for i in np.flatnonzero(matching(labels, f"(?s)(.* )?{_TOTAL}([: ].*)?").any(1)).tolist():
            group_sum = self._group_sum + np.nansum(values[start:i], 0)
            is_sum = are_sums(values[i : i + 1], group_sum).any()
            if is_sum or matching(labels[i], f"{_TOTAL}:?").any():
                self.totals.append(lines[i])
            self._group_sum[:] = 0
            start = i + 1
        self._group_sum += np.nansum(values[start:], 0)
        if len(self.averages) < _MOST_AVERAGES:
            self.averages += [lines[i] for i in np.flatnonzero(matching(labels, _AVERAGE).any(1))]
