"""What each column of a table holds, from one pass in memory that does not grow with the rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpupca._backends import HOST
from gpupca._io.tables.cells import Block, Cells, Values, matching, parse_text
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
    def __init__(
        self, blocks: Iterator[Block], width: int, na: Sequence[str], decimal: str
    ) -> None:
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
        for parsed in HOST.map(partial(_parsed, na, decimal), blocks, HOST.workers()):
            self._add(*parsed)

    def _add(
        self, block: Block, kinds: NDArray[np.int8], values: Values, is_percent: NDArray[np.bool_]
    ) -> None:
        lines = block.lines.tolist()
        for length, line in block.odd_lengths.items():
            self.odd_lengths.setdefault(length, line)
        for kind in map(Kind, np.flatnonzero(np.bincount(kinds.ravel())).tolist()):
            count = (kinds == kind).sum(0)
            for j in np.flatnonzero((count > 0) & (self.counts[kind] == 0)).tolist():
                i = int((kinds[:, j] == kind).argmax())
                self._examples[kind, j] = Cell(line=lines[i], column=j, text=block.cell(i, j))
            self.counts[kind] += count
        word_columns = np.flatnonzero((kinds == Kind.TEXT).any(0)).tolist()
        word_cells = block.columns(word_columns).cells()
        for j, cells in zip(word_columns, word_cells.T, strict=True):
            if len(self.words[j]) < MANY_WORDS:
                self.words[j].update(cells[kinds[:, j] == Kind.TEXT])
        if self.n_rows < _FEWEST_HEAD_ROWS:
            self.head = np.vstack([self.head, values])[:HEAD_ROWS]
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(values))
        self.highest = np.fmax(self.highest, np.fmax.reduce(values))
        is_nonzero = np.abs(values) > 0  # Zero is the same with a percent sign and without.
        self.n_nonzero += is_nonzero.sum(0)
        if is_percent.any():
            self.n_percent += (is_nonzero & is_percent).sum(0)
        self.summaries.add(lines, values)
        self.labelled.add(lines, word_cells, values)
        if not self.n_rows:
            self.first_cells = block.rows(0, LABEL_ROWS).cells()
        self.n_rows += len(lines)

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> Cell | None:
        keys = self._examples.keys() & product(kinds, columns)
        return min((self._examples[key] for key in keys), default=None)


def _parsed(
    na: Sequence[str], decimal: str, block: Block
) -> tuple[Block, NDArray[np.int8], Values, NDArray[np.bool_]]:
    """With each cell's kind and value, and whether it has a percent sign. Workers do this."""
    kinds, values = parse_text(block.text, na, decimal)
    is_percent = np.asarray(pc.match_substring(block.text, "%"))
    shape = (block.n_rows, block.width)
    return block, kinds.reshape(shape), values.reshape(shape), is_percent.reshape(shape)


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
