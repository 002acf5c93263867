"""What each column of a table holds, from one pass that keeps the numbers if there is room."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpupca._backends import HOST, read_ahead
from gpupca._io.tables.cells import Block, Cells, Values, matching, parse_block
from gpupca._rows.budget import Room
from gpupca._rows.roles import HEAD_ROWS, MANY_WORDS, Kind
from gpupca._rows.summaries import LABEL_ROWS, Summaries, are_sums

# Parsed at once: a few megabytes. More take more memory; fewer are slower.
BLOCK_CELLS = 100_000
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


class Numbers(NamedTuple):
    """Some rows that have been parsed."""

    lines: NDArray[np.int64]
    values: Values

    @property
    def n_bytes(self) -> int:
        return self.lines.nbytes + self.values.nbytes


class ColumnStatistics:
    def __init__(
        self,
        blocks: Iterator[Block],
        width: int,
        na: Sequence[str],
        decimal: str,
        room: Room | None,
    ) -> None:
        self.kept: list[Numbers] | None = None if room is None else []
        """Every row, as long as there is room."""
        self._room = room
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
        self._examples: list[_Examples] = []
        for block in islice(blocks, 1):
            self._add(_parsed(na, decimal, self.has_points, block))
        parse = partial(_parsed, na, decimal, self.has_points)
        for parsed in HOST.map(parse, _ahead(blocks), HOST.workers()):
            self._add(parsed)

    @property
    def has_points(self) -> NDArray[np.bool_]:
        """For each column, whether a number has shown that its decimal mark is a point."""
        return self.counts[Kind.POINT] > 0

    def _add(self, parsed: _Parsed) -> None:
        block, kinds, values, counts, n_nonzero, n_percent, lowest, highest = parsed
        lines = block.lines.tolist()
        self._keep(Numbers(block.lines, values))
        for length, line in block.odd_lengths.items():
            self.odd_lengths.setdefault(length, line)
        is_new = (counts > 0) & (self.counts == 0)
        for kind in np.flatnonzero(is_new.any(1)).tolist():
            rows = (kinds[:, is_new[kind]] == kind).argmax(0)
            self._examples.append(_Examples.of(block, Kind(kind), rows, is_new[kind]))
        self.counts += counts
        word_columns = np.flatnonzero(counts[Kind.TEXT]).tolist()
        word_cells = block.columns(word_columns).cells()
        for j, cells in zip(word_columns, word_cells.T, strict=True):
            if len(self.words[j]) < MANY_WORDS:
                self.words[j].update(cells[kinds[:, j] == Kind.TEXT])
        if self.n_rows < _FEWEST_HEAD_ROWS:
            self.head = np.vstack([self.head, values])[:HEAD_ROWS]
        self.lowest = np.fmin(self.lowest, lowest)
        self.highest = np.fmax(self.highest, highest)
        self.n_nonzero += n_nonzero
        self.n_percent += n_percent
        self.summaries.add(lines, values)
        self.labelled.add(lines, word_cells, values)
        if not self.n_rows:
            self.first_cells = block.rows(0, LABEL_ROWS).cells()
        self.n_rows += len(lines)

    def _keep(self, numbers: Numbers) -> None:
        if self.kept is None or self._room is None:
            return
        if self._room.take(numbers.n_bytes):
            self.kept.append(numbers)
        else:
            self.kept = None

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> Cell | None:
        found = (each.first_among(columns) for each in self._examples if each.kind in kinds)
        return min(filter(None, found), default=None)


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Split on a thread of their own, unless there is none left."""
    for block in blocks:
        yield block
        yield from read_ahead(blocks)


class _Examples(NamedTuple):
    """The first cell of one kind, in each of some columns."""

    kind: Kind
    columns: NDArray[np.intp]
    lines: NDArray[np.int64]
    text: Any

    @classmethod
    def of(cls, block: Block, kind: Kind, rows: NDArray[np.intp], has_one: Any) -> _Examples:
        columns = np.flatnonzero(has_one)
        return cls(kind, columns, block.lines[rows], block.text.take(rows * block.width + columns))

    def first_among(self, columns: Sequence[int]) -> Cell | None:
        chosen = np.flatnonzero(np.isin(self.columns, columns))
        if not chosen.size:
            return None
        i = int(chosen[self.lines[chosen].argmin()])
        return Cell(line=int(self.lines[i]), column=int(self.columns[i]), text=self.text[i].as_py())


class _Parsed(NamedTuple):
    """A block with each cell's kind and value, and then its figures for each column."""

    block: Block
    kinds: NDArray[np.int8]
    values: Values
    counts: NDArray[np.int64]
    n_nonzero: NDArray[np.int64]
    n_percent: NDArray[np.int64]
    lowest: Values
    highest: Values


def _parsed(na: Sequence[str], decimal: str, has_points: Any, block: Block) -> _Parsed:
    """Workers do this."""
    kinds, values = parse_block(block, na, decimal, has_points)
    counts = np.zeros((len(Kind), block.width), np.int64)
    for kind in range(kinds.min(), kinds.max() + 1):
        counts[kind] = np.count_nonzero(kinds == kind, 0)
    is_nonzero = np.abs(values) > 0  # Zero is the same with a percent sign and without.
    n_percent = np.zeros(block.width, np.int64)
    if b"%" in block.text.buffers()[-1].to_pybytes():  # far quicker than asking each cell
        is_percent = np.asarray(pc.match_substring(block.text, "%")).reshape(kinds.shape)
        n_percent = np.count_nonzero(is_nonzero & is_percent, 0)
    return _Parsed(
        block=block,
        kinds=kinds,
        values=values,
        counts=counts,
        n_nonzero=np.count_nonzero(is_nonzero, 0),
        n_percent=n_percent,
        lowest=np.fmin.reduce(values),
        highest=np.fmax.reduce(values),
    )


class LabelledTotals:
    """Rows whose labels call them totals or averages, which the values alone may not prove."""

    def __init__(self, width: int) -> None:
        self.totals: list[int] = []
        self.averages: list[int] = []
        self._group_sum = np.zeros(width)

    def add(self, lines: list[int], labels: Cells, values: Values) -> None:
        start = 0
        for i in np.flatnonzero(matching(labels, f"(?s)(.* )?{_TOTAL}([: ].*)?").any(1)).tolist():
            group_sum = self._group_sum + _sums(values[start:i])
            is_sum = are_sums(values[i : i + 1], group_sum).any()
            if is_sum or matching(labels[i], f"{_TOTAL}:?").any():
                self.totals.append(lines[i])
            self._group_sum[:] = 0
            start = i + 1
        self._group_sum += _sums(values[start:])
        if len(self.averages) < _MOST_AVERAGES:
            self.averages += [lines[i] for i in np.flatnonzero(matching(labels, _AVERAGE).any(1))]


def _sums(values: Values) -> Values:
    """Of each column, without its gaps. Looking for those takes longer than adding."""
    sums = np.einsum("ij->j", values)
    has_gaps = np.isnan(sums)
    sums[has_gaps] = np.nansum(values[:, has_gaps], 0)
    return sums
