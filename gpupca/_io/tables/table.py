"""Checking every cell of a table, and then reading its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from gpupca._backends import spans
from gpupca._errors import quoted
from gpupca._io.changes import changed
from gpupca._io.common import option, refusal, unknown_columns
from gpupca._io.options import FileOptions
from gpupca._io.reader import FileBatch
from gpupca._io.tables.cells import Block, TableSource, lost_digits, parse_block
from gpupca._io.tables.header import Header, clean_name
from gpupca._io.tables.survey import BLOCK_CELLS, ColumnStatistics, Numbers
from gpupca._rows import roles, summaries
from gpupca._rows.origin import Origin, integer_origin, is_blurred
from gpupca._rows.roles import Kind, Role

TABLE_OPTIONS = (
    "columns", "exclude", "sheet", "encoding", "delimiter", "decimal", "header", "skip_lines",
    "na", "keep_totals",
)  # fmt: skip

_PARSING_SECONDS_PER_BYTE = 5e-9  # measured: for each byte of the numbers
_NUMBERS_PER_CELL = 16  # measured: a cell being parsed takes the room of this many float64
# Parsed at once, however small the batch. More would break a small memory limit; with fewer, the
# time goes to setting up the patterns.
_FEWEST_BLOCK_CELLS = 2000


class TableReader:
    dtype = np.dtype(np.float64)

    @np.errstate(all="ignore")  # Any number may be in a table, and its square may overflow.
    def __init__(self, source: TableSource, options: FileOptions) -> None:
        self._source = source
        self._options = options
        self._mark = options.decimal or options.usual_decimal or "."
        self._header = Header(source, options, self._mark)
        self._names = list(self._header.positions)
        stats = self._survey()
        self._choose_columns(stats)
        self._check_shape(stats)
        self.decimal = self._find_decimal(stats, options.usual_decimal)
        if self.decimal not in ("", self._mark):  # Sums, and number cells, had the wrong mark.
            self._mark = self.decimal
            stats = self._survey()
        self._check_cells(stats)
        self.n_rows = stats.n_rows
        self._kept = stats.kept
        self.buffer_bytes = sum(numbers.n_bytes for numbers in stats.kept or ())
        self._has_points = stats.has_points[self._features]
        self.seconds_per_byte = _PARSING_SECONDS_PER_BYTE if self._kept is None else 0.0
        self.origin = integer_origin(stats.lowest[self._features])
        self.notes = (*source.notes, *self._header.notes, *self._describe(stats))
        if source.unit == "row" and self.decimal == "." and not options.decimal:
            self.decimal = ""  # A workbook's number cells have no mark.

    def _survey(self) -> ColumnStatistics:
        options = self._options
        width = len(self._names)
        return ColumnStatistics(self._blocks(), width, options.na, self._mark, options.room)

    def _blocks(self, n_cells: int = BLOCK_CELLS) -> Iterator[Block]:
        return self._source.blocks(self._mark, self._header.first_line, len(self._names), n_cells)

    def _positions(self, names: Sequence[str], keyword: str) -> list[int]:
        """Of the columns that a user named."""
        if unknown := [name for name in names if clean_name(name) not in self._header.positions]:
            raise unknown_columns(self._source.name, unknown, self._names, keyword)
        return [self._header.positions[clean_name(name)] for name in names]

    def _choose_columns(self, stats: ColumnStatistics) -> None:
        chosen = self._positions(self._options.columns, "columns")
        given = dict.fromkeys(chosen, Role.VARIABLE)
        given |= dict.fromkeys(self._positions(self._options.exclude, "exclude"), Role.EXCLUDED)
        is_used = stats.counts[Kind.BLANK] < stats.n_rows
        first = int(is_used.argmax())
        self.roles: dict[str, Role] = {}
        for j, (name, counts) in enumerate(zip(self._names, stats.counts.T.tolist(), strict=True)):
            if j not in given and not is_used[j] and name == f"column_{j + 1}":
                continue  # mere padding
            if j in given or chosen:
                self.roles[name] = given.get(j, Role.EXCLUDED)
            elif j == first and j in self._header.unnamed:
                self.roles[name] = Role.IDENTIFIER
            else:
                read_head = partial(stats.head.take, j, axis=1)
                role = roles.role_of_numbers(name, j - first, counts[Kind.POINT] > 0, read_head)
                n_levels = stats.highest[j] - stats.lowest[j] + 1
                n_words = len(stats.words.get(j, ()))
                self.roles[name] = roles.role_of_cells(name, counts, n_words, role, n_levels)
        order = [self._names[j] for j in chosen] or self.roles
        self.feature_names = tuple(name for name in order if roles.is_variable(self.roles[name]))
        self.label_names = tuple(n for n, role in self.roles.items() if not roles.is_variable(role))
        self._features = [self._header.positions[name] for name in self.feature_names]
        self._labels = [self._header.positions[name] for name in self.label_names]
        self.n_features = len(self._features)

    def _check_shape(self, stats: ColumnStatistics) -> None:
        width = len(self._names)
        for n_cells, line in stats.odd_lengths.items():
            if not max(self._features, default=0) < n_cells <= width:
                problem = f"The table has {width} columns, but {self._source.locate(line)} has"
                problem += f" {n_cells}. A cell that holds the separator needs quotes."
                remedy = "Correct it, or leave it out with {skip_lines}. If the table was "
                remedy += "misjudged, pass {header} or {delimiter}."
                raise refusal(problem, remedy, skip_lines=[line])
        if not self._features:
            problem = f"No column of numbers is left in {self._source.name}. "
            problem += " ".join(roles.explain_labels(self.roles))
            raise refusal(problem, "See {columns} and {delimiter}.")

    def _find_decimal(self, stats: ColumnStatistics, usual: str) -> str:
        """The decimal mark, or "" if no number has one. ``usual`` decides what is ambiguous."""
        source = self._source
        given = self._options.decimal
        point = stats.first([Kind.POINT], self._features)
        comma = stats.first([Kind.COMMA], self._features)
        either = stats.first([Kind.EITHER], self._features)
        if given and (wrong := comma if given == "." else point):
            problem = f"{wrong.text!r} on {source.locate(wrong.line)} has another decimal mark."
            raise refusal(problem, "Correct it, or change {decimal}.", decimal=given)
        if point and comma:
            problem = f"{point.text!r} on {source.locate(point.line)} has a decimal point, but "
            problem += f"{comma.text!r} on {source.unit} {comma.line} has a decimal comma."
            if source.unit == "row":
                raise refusal(problem, "Write them alike, or pass the text's mark as {decimal}.")
            raise refusal(problem, "Write them alike.")
        if given or point or comma:
            return given or ("." if point else ",")
        if not either:
            return ""
        # Between commas, 1.234 speaks against a model's decimal comma.
        is_disputed = source.implies_point and usual == "," and "." in either.text
        if is_disputed or not (usual or source.implies_point):
            problem = f"{either.text!r} on {source.locate(either.line)} is ambiguous."
            remedy = "Its mark may separate thousands. Pass {decimal} or {comma}."
            raise refusal(problem, remedy, decimal=".", comma=option("decimal", ","))
        return usual or "."

    def _find_summaries(self, stats: ColumnStatistics) -> list[int]:
        # Every cell has been parsed already, so a long table need not have fewer examined.
        columns = [self._features[j] for j in summaries.examined(0, self.n_features)]
        labels = stats.first_cells[:, self._labels].T
        found = stats.summaries.find(columns, labels.tolist, stats.labelled.averages)
        return [*stats.labelled.totals, *found]

    def _check_cells(self, stats: ColumnStatistics) -> None:
        source = self._source
        if not self._options.keep_totals and (totals := self._find_summaries(stats)):
            problem = f"There seem to be totals on {source.locate(min(totals))}."
            remedy = (
                "Skip sums, other statistics and codes with {skip_lines}. For data, {keep_totals}."
            )
            lines = sorted({*self._options.skip_lines, *totals})
            raise refusal(problem, remedy, skip_lines=lines, keep_totals=True)
        if stray := stats.first([Kind.ALMOST, Kind.TEXT], self._features):
            line = stray.line
            text = stray.text[:60]
            name = self._names[stray.column]
            problem = f"{text!r} in column {name!r} on {source.locate(line)} is not a number."
            remedy = (
                "Correct it, treat it as missing with {na}, leave its row out with {skip_lines}, "
                "or keep the column as a label with {exclude}. If it is a name, pass {header}."
            )
            raise refusal(problem, remedy, na=text, skip_lines=[line], exclude=[name], header=line)
        for j, name in zip(self._features, self.feature_names, strict=True):
            if 0 < stats.n_percent[j] < stats.n_nonzero[j]:
                fault = "has numbers both with and without a percent sign"
            elif j in source.rounded and is_blurred(stats.lowest[j], stats.highest[j]):
                fault = "differs only in last digits, which a workbook keeps only in text cells"
            else:
                continue
            problem = f"The column {name!r} of {source.name} {fault}."
            raise refusal(problem, "Correct it, or leave it out with {exclude}.", exclude=[name])

    def _describe(self, stats: ColumnStatistics) -> Iterator[str]:
        yield from roles.explain_labels(self.roles)
        if self._options.na:
            yield f"Read as missing: {quoted(self._options.na)}."
        if self._options.skip_lines:
            yield f"Skipped as asked: {self._source.unit} {quoted(self._options.skip_lines)}."
        either = stats.first([Kind.EITHER], self._features)
        if either and self._mark not in either.text:
            yield f"Read {either.text!r} as having a thousands separator."
        elif self.decimal == ",":
            yield "Read commas as decimal marks."

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        if self._kept is not None and not labels and origin is None:
            yield from self._kept_batches(self._kept, max_rows)
            return
        # Text takes far more room than numbers, so even a large batch is parsed in blocks.
        n_cells = max(_FEWEST_BLOCK_CELLS, max_rows * self.n_features // _NUMBERS_PER_CELL)
        blocks = _cut_at(max_rows, self._blocks(min(BLOCK_CELLS, n_cells)))
        for start in range(0, self.n_rows, max_rows):
            size = min(max_rows, self.n_rows - start)
            yield self._batch(blocks, size, self._labels if labels else [], origin)

    def _kept_batches(self, kept: list[Numbers], max_rows: int) -> Iterator[FileBatch]:
        for lines, values in kept:
            if self._features != list(range(values.shape[1])):
                values = values.take(self._features, axis=1)
            for span in spans(len(lines), max_rows):
                yield FileBatch(values=values[span], locate=partial(self._locate, lines[span]))

    def _locate(self, lines: NDArray[np.int64], row: int) -> str:
        return self._source.locate(int(lines[row]))

    def _batch(
        self, blocks: Iterator[Block], size: int, labels: list[int], origin: Origin | None
    ) -> FileBatch:
        values = np.empty((size, self.n_features))
        texts = np.empty((size, len(labels)), object)
        lines = np.empty(size, np.int64)
        span = slice(0, 0)
        while span.stop < size:
            block = next(blocks, None)
            if block is None or span.stop + block.n_rows > size:
                raise changed(self._source.name)
            span = slice(span.stop, span.stop + block.n_rows)
            lines[span] = block.lines
            if labels:
                texts[span] = block.columns(labels).cells()
            features = block.columns(self._features)
            _, numbers = parse_block(features, self._options.na, self._mark, self._has_points)
            values[span] = numbers
            if origin is not None:
                lost = lost_digits(features.cells(), numbers, self._mark)
                values[span] = (numbers - origin) + lost
        named = {self._names[j]: column for j, column in zip(labels, texts.T, strict=True)}
        return FileBatch(values=values, locate=partial(self._locate, lines), labels=named)


def _cut_at(length: int, blocks: Iterator[Block]) -> Iterator[Block]:
    """So that none spans a multiple of this many rows."""
    done = 0
    for block in blocks:
        cuts = [0, *range(length - done % length, block.n_rows, length), block.n_rows]
        yield from starmap(block.rows, pairwise(cuts))
        done += block.n_rows
