"""Checking every cell of a table, and then reading its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile, islice, product

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io import roles
from gpupca._io.changes import changed
from gpupca._io.common import option, quoted, unknown_columns
from gpupca._io.origin import Origin, integer_origin, is_blurred
from gpupca._io.reader import FileBatch
from gpupca._io.roles import Kind, Role
from gpupca._io.tables.cells import Cells
from gpupca._io.tables.header import clean_name, find_header
from gpupca._io.tables.source import Options, Row, Source, take
from gpupca._io.tables.totals import Totals

BLOCK_CELLS = 40_000  # chosen: a few megabytes of Python strings
_NUMBERS_PER_CELL = 16  # measured: a cell being parsed takes the room of this many float64
_FEWEST_BLOCK_CELLS = 2000  # chosen


class _Survey:
    """What each column holds, from one pass in memory that does not grow with the rows."""

    def __init__(self, rows: Iterator[Row], width: int, na: Sequence[str], decimal: str) -> None:
        self.n_rows = 0
        self.counts = np.zeros((len(Kind), width), np.int64)
        self.head = np.empty((0, width))
        self.words: dict[int, set[str]] = {}
        self.lengths: dict[int, int] = {}  # the first line with each number of cells
        self.lowest, self.highest = np.full((2, width), np.nan)
        self.has_percent, self.has_plain = np.zeros((2, width), bool)
        self.totals = Totals(width)
        self._examples: dict[tuple[int, int], tuple[int, str, int]] = {}  # by kind and column
        while block := take(rows, BLOCK_CELLS, width=width):
            for line, row in block:
                if len(row) < width or "".join(row[width:]).strip():
                    self.lengths.setdefault(len(row), line)
            lines, texts = zip(*block, strict=True)
            self._add(lines, Cells.of(texts, width), na, decimal)

    def _add(self, lines: Sequence[int], cells: Cells, na: Sequence[str], decimal: str) -> None:
        kinds, values = cells.parse(na, decimal)
        for kind in Kind:
            count = (kinds == kind).sum(0)
            for j in np.flatnonzero((count > 0) & (self.counts[kind] == 0)).tolist():
                i = int((kinds[:, j] == kind).argmax())
                self._examples[kind, j] = lines[i], cells.text[i * cells.width + j].as_py(), j
            self.counts[kind] += count
        word_columns = np.flatnonzero((kinds == Kind.TEXT).any(0)).tolist()
        for j in word_columns:
            if len(words := self.words.setdefault(j, set())) < roles.MANY_WORDS:
                found = cells.select([j]).text.filter(kinds[:, j] == Kind.TEXT).unique()
                words.update(found[: roles.MANY_WORDS].to_pylist())
        if self.n_rows < roles.MANY_WORDS:
            self.head = np.vstack([self.head, values])[: roles.HEAD_ROWS]
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(values))
        self.highest = np.fmax(self.highest, np.fmax.reduce(values))
        is_percent = cells.have_percent_sign()
        self.has_percent |= (is_percent & (np.abs(values) > 0)).any(0)
        self.has_plain |= (~is_percent & (np.abs(values) > 0)).any(0)
        self.totals.add(lines, cells.select(word_columns or [0]), values)
        self.n_rows += len(lines)

    def first(self, kinds: Sequence[Kind], columns: Sequence[int]) -> tuple[int, str, int] | None:
        """The line, text and column of the earliest such cell."""
        keys = self._examples.keys() & product(kinds, columns)
        return min((self._examples[key] for key in keys), default=None)


class TableReader:
    """``load`` gives the rows, writing a workbook's numbers with the decimal mark that it takes."""

    dtype = np.dtype(np.float64)
    buffer_bytes = 0

    @np.errstate(all="ignore")  # Any number may be in a table, and its square may overflow.
    def __init__(self, load: Callable[[str], Source], options: Options, usual_decimal: str) -> None:
        self._na = options.na
        self._mark = options.decimal or usual_decimal or "."
        self._source = load(self._mark)
        self._header = find_header(self._source, options)
        self._width = len(self._header.names)
        survey = _Survey(self._rows(), self._width, self._na, self._mark)
        if (longest := max(survey.lengths, default=0)) > self._width:
            raise self._ragged(longest, survey.lengths[longest])
        self._choose_columns(survey, options)
        self.decimal = self._find_decimal(survey, options.decimal, usual_decimal)
        if self.decimal not in ("", self._mark):  # Sums, and number cells, had the wrong mark.
            self._mark = self.decimal
            self._source = load(self._mark)
            survey = _Survey(self._rows(), self._width, self._na, self._mark)
        if not options.keep_totals and (totals := survey.totals.find(self._features)):
            problem = f"There seem to be totals on {self._source.locate(totals[0])}: sums or other "
            problem += "statistics of the rest. Pass "
            skip = option("skip_lines", sorted({*options.skip_lines, *totals}))
            raise InputError(problem, skip, " or, for data, ", option("keep_totals", True), ".")
        self._check_cells(survey)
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

    def _choose_columns(self, survey: _Survey, options: Options) -> None:
        names = self._header.names
        chosen = self._positions(options.columns or (), "columns")
        wanted = set(chosen)
        excluded = set(self._positions(options.exclude, "exclude"))
        counts = survey.counts.T.tolist()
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
                read_head = partial(survey.head.take, j, axis=1)
                role = roles.role_of_numbers(name, j - first, counts[j][Kind.POINT] > 0, read_head)
                n_words = len(survey.words.get(j, ()))
                self.roles[name] = roles.role_of_cells(name, counts[j], n_words, role)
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

    def _find_decimal(self, survey: _Survey, given: str | None, usual: str) -> str:
        """The decimal mark, or "" if no number has one. ``usual`` decides what is ambiguous."""
        source = self._source
        point = survey.first([Kind.POINT], self._features)
        comma = survey.first([Kind.COMMA], self._features)
        either = survey.first([Kind.EITHER], self._features)
        if given and (wrong := comma if given == "." else point):
            problem = f"{wrong[1]!r} on {source.locate(wrong[0])} is not a number with "
            raise InputError(problem, option("decimal", given), ". Correct one or the other.")
        if point and comma:
            problem = (
                f"{point[1]!r} on {source.locate(point[0])} has a decimal point, but {comma[1]!r} "
                f"on {source.unit} {comma[0]} has a decimal comma. Write them alike."
            )
            if source.unit == "row":
                raise InputError(problem, " Or give the mark of text cells: ", option("decimal"))
            raise InputError(problem)
        if given or point or comma:
            return given or ("." if point else ",")
        if not either:
            return ""
        # Between commas, 1.234 speaks against a model's decimal comma.
        is_disputed = source.implies_point and usual == "," and "." in either[1]
        if is_disputed or not (usual or source.implies_point):
            problem = f"{either[1]!r} on {source.locate(either[0])} may have a thousands separator."
            remedy = (" Pass ", option("decimal", "."), " or ", option("decimal", ","), ".")
            raise InputError(problem, *remedy)
        return usual or "."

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

    def _check_cells(self, survey: _Survey) -> None:
        names = self._header.names
        if (shortest := min(survey.lengths, default=self._width)) <= max(self._features):
            raise self._ragged(shortest, survey.lengths[shortest])
        if stray := survey.first([Kind.ALMOST, Kind.TEXT], self._features):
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
        for j in self._features:
            if survey.has_percent[j] and survey.has_plain[j]:
                problem = "has numbers both with and without a percent sign. Write them alike"
            elif j in self._source.rounded and is_blurred(survey.lowest[j], survey.highest[j]):
                problem = "differs only in last digits, which a workbook rounds. Export it as text"
            else:
                continue
            problem = f"The column {names[j]!r} of {self._source.name} {problem}"
            raise InputError(problem, ", or leave it out with ", option("exclude", [names[j]]), ".")

    def _describe(self, survey: _Survey, options: Options) -> Iterator[str]:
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

    def _batch(
        self, rows: Iterator[Row], size: int, labels: bool, origin: Origin | None
    ) -> FileBatch:
        values = np.empty((size, self.n_features))
        lines = np.empty(size, np.int64)
        texts = np.empty((size, len(self._labels) if labels else 0), object)
        # Text takes far more room than numbers, so even a large batch is parsed in blocks.
        n_cells = min(BLOCK_CELLS, max(_FEWEST_BLOCK_CELLS, values.size // _NUMBERS_PER_CELL))
        span = slice(0, 0)
        while block := take(rows, n_cells, width=self._width):
            span = slice(span.stop, span.stop + len(block))
            lines[span] = [line for line, _ in block]
            cells = Cells.of([row for _, row in block], self._width)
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
        return cells.parse(self._na, self._mark)[1]
