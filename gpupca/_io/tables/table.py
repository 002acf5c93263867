"""Checking every cell of a table, and then reading its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile, islice

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io import roles
from gpupca._io.changes import changed
from gpupca._io.common import option, quoted, unknown_columns
from gpupca._io.origin import Origin, integer_origin
from gpupca._io.reader import FileBatch
from gpupca._io.roles import Role
from gpupca._io.tables.cells import Cells, Kind
from gpupca._io.tables.header import clean_name, find_header
from gpupca._io.tables.source import BLOCK_CELLS, Options, Row, Source, take
from gpupca._io.tables.survey import Survey

_NUMBERS_PER_CELL = 16  # measured: a cell being parsed takes the room of this many float64
_FEWEST_BLOCK_CELLS = 2000  # chosen


class TableReader:
    """``load`` gives the rows, writing a workbook's numbers with the decimal mark that it takes."""

    dtype = np.dtype(np.float64)
    buffer_bytes = 0

    def __init__(self, load: Callable[[str], Source], options: Options, usual_decimal: str) -> None:
        self._na = options.na
        self._mark = options.decimal or usual_decimal or "."
        self._source = load(self._mark)
        self._header = find_header(self._source, options)
        names = self._header.names
        survey = Survey(self._source, self._rows(), len(names), self._na, self._mark)
        self._choose_columns(survey, options)
        self.decimal = survey.find_decimal(self._features, options.decimal, usual_decimal)
        if self.decimal not in ("", self._mark):  # Sums, and number cells, had the wrong mark.
            self._mark = self.decimal
            self._source = load(self._mark)
            survey = Survey(self._source, self._rows(), len(names), self._na, self._mark)
        with np.errstate(all="ignore"):
            totals = survey.totals.find(self._features)
        if totals and not options.keep_totals:
            problem = f"There seem to be totals on {self._source.locate(totals[0])}: sums or other "
            problem += "statistics of the rest. Pass "
            skip = option("skip_lines", sorted({*options.skip_lines, *totals}))
            raise InputError(problem, skip, " or, for data, ", option("keep_totals", True), ".")
        survey.check_cells(names, self._features)
        self.n_rows = survey.n_rows
        self.origin = integer_origin(survey.lowest[self._features])
        self.notes = (*self._source.notes, *self._header.notes, *self._describe(survey, options))
        if self._source.unit == "row" and self.decimal == "." and not options.decimal:
            self.decimal = ""  # A workbook's number cells have no mark.

    def _rows(self) -> Iterator[Row]:
        return dropwhile(lambda row: row[0] < self._header.first_line, self._source.rows())

    def _positions(self, names: Sequence[str], keyword: str) -> list[int]:
        index = {name: j for j, name in enumerate(self._header.names)}
        if unknown := [name for name in names if clean_name(name) not in index]:
            raise unknown_columns(self._source.name, unknown, self._header.names, keyword)
        return [index[clean_name(name)] for name in names]

    def _choose_columns(self, survey: Survey, options: Options) -> None:
        names = self._header.names
        chosen = self._positions(options.columns or (), "columns")
        wanted = set(chosen)
        excluded = set(self._positions(options.exclude, "exclude"))
        rows = take(islice(self._rows(), roles.HEAD_ROWS), BLOCK_CELLS, roles.MANY_WORDS)
        cells = Cells.of([row for _, row in rows], len(names))
        head = cells.values(cells.kinds(self._na, self._mark), self._mark)
        is_used = survey.counts[Kind.BLANK] < survey.n_rows
        first = int(is_used.argmax())
        self.roles: dict[str, Role] = {}
        for j, name in enumerate(names):
            if j in wanted or j in excluded:
                self.roles[name] = Role.EXCLUDED if j in excluded else Role.VARIABLE
            elif not is_used[j] and name == f"column_{j + 1}":
                continue  # mere padding
            elif chosen:
                self.roles[name] = Role.EXCLUDED
            elif j == first and j in self._header.unnamed:
                self.roles[name] = Role.IDENTIFIER
            else:
                as_numbers = roles.role_of_numbers(name, j == first, partial(head.take, j, axis=1))
                self.roles[name] = roles.role_of_cells(name, survey.contents(j), as_numbers)
        order = [names[j] for j in chosen] or self.roles
        self.feature_names = tuple(name for name in order if roles.is_variable(self.roles[name]))
        self.label_names = tuple(n for n, role in self.roles.items() if not roles.is_variable(role))
        self._features = self._positions(self.feature_names, "columns")
        self._labels = self._positions(self.label_names, "exclude")
        self.n_features = len(self._features)
        if not self._features:
            problem = f"No column of numbers is left in {self._source.name}. "
            problem += " ".join(roles.explain_labels(self.roles))
            raise InputError(problem, " See ", option("columns"), " and ", option("delimiter"), ".")

    def _describe(self, survey: Survey, options: Options) -> Iterator[str]:
        yield from roles.explain_labels(self.roles)
        if options.na:
            yield f"Read as missing: {quoted(options.na)}."
        if options.skip_lines:
            yield f"Skipped as asked: {self._source.unit} {quoted(options.skip_lines)}."
        either = survey.first([Kind.EITHER], self._features)
        if either and self._mark not in either[1]:
            yield f"Read {either[1]!r} as having a thousands separator."
        elif self.decimal == ",":
            yield "Read commas as decimal marks."

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        rows = self._rows()
        for start in range(0, self.n_rows, max_rows):
            size = min(max_rows, self.n_rows - start)
            yield self._batch(islice(rows, size), size, labels and bool(self._labels), origin)
        if next(rows, None):
            raise changed(self._source.name)

    def _batch(
        self, rows: Iterator[Row], size: int, labels: bool, origin: Origin | None
    ) -> FileBatch:
        values = np.empty((size, self.n_features))
        lines = np.empty(size, np.int64)
        texts = np.empty((size, len(self._labels) if labels else 0), object)
        # Text takes far more room than numbers, so even a large batch is parsed in blocks.
        n_cells = min(BLOCK_CELLS, max(_FEWEST_BLOCK_CELLS, values.size // _NUMBERS_PER_CELL))
        span = slice(0, 0)
        while block := take(rows, n_cells, width=len(self._header.names)):
            span = slice(span.stop, span.stop + len(block))
            lines[span] = [line for line, _ in block]
            cells = Cells.of([row for _, row in block], len(self._header.names))
            features = cells.select(self._features)
            values[span] = self._numbers(features)
            if origin is not None:
                values[span] = features.minus(values[span], self._mark, origin)
            if labels:
                texts[span] = cells.select(self._labels).strings()
        if span.stop < size:
            raise changed(self._source.name)
        named = dict(zip(self.label_names, texts.T, strict=True)) if labels else {}
        return FileBatch(values, lambda row: self._source.locate(int(lines[row])), named)

    def _numbers(self, cells: Cells) -> NDArray[np.float64]:
        if self._mark == "." and not self._na:
            with suppress(ValueError):  # Most blocks are plain numbers and need no sorting out.
                return cells.text.cast("float64").to_numpy().reshape(-1, cells.width)
        kinds = cells.kinds(self._na, self._mark)
        if np.isin(kinds, (Kind.ALMOST, Kind.TEXT)).any():
            raise changed(self._source.name)
        return cells.values(kinds, self._mark)
