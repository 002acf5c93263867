"""What each column of a table holds, from one pass in memory that does not grow with the rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gpupca._io.roles import HEAD_ROWS, MANY_WORDS, Kind
from gpupca._io.summaries import LABEL_ROWS, Summaries
from gpupca._io.tables.cells import Cells, as_cells, matching, parse
from gpupca._io.tables.source import Row, take
from gpupca._io.tables.totals import NamedRows

BLOCK_CELLS = 40_000  # chosen: a few megabytes of Python strings
_FEWEST_HEAD_ROWS = 20  # chosen: for a table so wide that a block has fewer


class Cell(NamedTuple):
    line: int
    column: int
    text: str


class Survey:
    def __init__(self, rows: Iterator[Row], width: int, na: Sequence[str], decimal: str) -> None:
        self.n_rows = 0
        self.counts = np.zeros((len(Kind), width), np.int64)
        self.head = np.empty((0, width))
        self.words: dict[int, set[str]] = defaultdict(set)
        self.odd_lengths: dict[int, int] = {}  # the first line with each wrong number of cells
        self.lowest, self.highest = np.full((2, width), np.nan)
        self.n_nonzero, self.n_percent = np.zeros((2, width))
        self.summaries = Summaries(width)
        self.named = NamedRows(width)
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
                self._examples[kind, j] = Cell(lines[i], j, cells[i, j])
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
        self.named.add(lines, cells[:, word_columns], values)
        if not self.n_rows:
            self.first_cells = cells[:LABEL_ROWS].copy()
        self.n_rows += len(lines)

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> Cell | None:
        keys = self._examples.keys() & product(kinds, columns)
        return min((self._examples[key] for key in keys), default=None)
