"""Opening a table, and reading its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.changes import changed
from gpupca._io.common import option
from gpupca._io.origin import Origin, integer_origin
from gpupca._io.reader import FileBatch, Reader
from gpupca._io.tables.cells import Cells, Kind
from gpupca._io.tables.columns import check_cells, find_decimal, find_labels, positions
from gpupca._io.tables.header import Header, clean_name, find_header
from gpupca._io.tables.sources import Row, Source, listed, take
from gpupca._io.tables.survey import CHUNK_CELLS, Survey

OPTIONS = (
    "columns",
    "exclude",
    "sheet",
    "encoding",
    "delimiter",
    "decimal",
    "header",
    "skip_lines",
    "na",
    "keep_totals",
)
_NUMBERS_PER_CELL = 16  # A cell being parsed takes the room of this many float64.
_FEWEST_CHUNK_CELLS = 2000


def open_table(
    load: Callable[[str], Source],
    *,
    usual_decimal: str = "",
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | str | None = None,
    skip_lines: Sequence[int] = (),
    na: Sequence[str] = (),
    keep_totals: bool = False,
) -> Reader:
    """Check every cell of a text table or workbook, and return a reader of its numbers.

    Parameters
    ----------
    usual_decimal : str
        The mark of numbers such as 1,234 if neither the file nor ``decimal`` settles it.
    columns : sequence of str, optional
        The features, in order. By default, the columns of numbers that do not identify rows.
    exclude : sequence of str
        Columns to keep as labels.
    sheet : str, optional
        The sheet of a workbook. By default, the only visible one that holds numbers.
    encoding : str, optional
        The encoding of a text file. By default, UTF-8.
    delimiter : str, optional
        One character, ``"tab"`` or ``"space"``.
    decimal : {".", ","}, optional
        The decimal mark.
    header : int or "none", optional
        The line, from 1, that holds the names. Lines above it are skipped.
    skip_lines : sequence of int
        Lines or sheet rows, from 1, to leave out.
    na : sequence of str
        More texts that mean a missing value. Numbers match by value.
    keep_totals : bool
        Take rows that look like totals as data.

    Raises
    ------
    InputError
        If the table is ambiguous or a feature has a cell that is not a number.
    """
    if decimal not in (None, ".", ","):
        raise InputError(option("decimal"), f" must be '.' or ',', not {decimal!r}.")
    if any(line < 1 for line in skip_lines):
        raise InputError(option("skip_lines"), " counts lines from 1.")
    assumed = decimal or usual_decimal or "."
    source = load(assumed)
    na = [text.strip() for text in _several(na)]
    wanted = [clean_name(name) for name in _several(columns or ())]
    unwanted = [clean_name(name) for name in _several(exclude)]
    head = find_header(source, _header_line(header), na, wanted)
    chosen = None if columns is None else positions(head, wanted, "columns", source.name)
    excluded = positions(head, unwanted, "exclude", source.name)

    survey = Survey(source, _body(source, head), len(head.names), na, assumed)
    reasons = find_labels(survey, head, chosen, excluded)
    features = [j for j in chosen or range(len(head.names)) if j not in reasons]
    if not features:
        raise InputError(
            f"No column of numbers is left in {source.name}. {' '.join(_explain(head, reasons))} "
            "Pick columns with ",
            option("columns"),
            ", or check ",
            option("delimiter"),
            " and ",
            option("encoding"),
            ".",
        )
    settled = find_decimal(survey, features, decimal, usual_decimal)
    mark = settled or assumed
    if mark != assumed:  # Sums, and a workbook's true numbers, used the wrong mark.
        source = load(mark)
        survey = Survey(source, _body(source, head), len(head.names), na, mark)
    if not keep_totals and (totals := survey.find_totals(features)):
        raise InputError(
            f"There seem to be totals on {source.locate(totals[0])}: {totals[1]}. Leave it "
            "out with ",
            option("skip_lines", [totals[0]]),
            ", or pass ",
            option("keep_totals", True),
            " if it is data.",
        )
    check_cells(survey, head, features)

    notes = [*source.notes, *head.notes, *_explain(head, reasons)]
    if na:
        notes.append(f"Read as missing: {listed(na)}.")
    if skip_lines:
        notes.append(f"Skipped as asked: {source.unit} {', '.join(map(str, skip_lines))}.")
    either = survey.first([Kind.EITHER], features)
    if either and mark not in either[1]:
        notes.append(f"Read {either[1]!r} as having a thousands separator.")
    elif settled == ",":
        notes.append("Read commas as decimal marks.")
    labels = [j for j, reason in reasons.items() if reason]
    if source.unit == "row" and settled == "." and not decimal:
        settled = ""  # A workbook's true numbers have no mark.
    origin = integer_origin(survey.lowest[features])
    return _Table(
        source, head, features, labels, na, mark, settled, origin, survey.n_rows, tuple(notes)
    )


@dataclass(frozen=True)
class _Table:
    source: Source
    header: Header
    features: list[int]
    labels: list[int]
    na: list[str]
    mark: str
    """The decimal mark to read with, even if nothing settles it."""
    decimal: str
    origin: Origin | None
    n_rows: int
    notes: tuple[str, ...]
    buffer_bytes = 0

    @property
    def n_features(self) -> int:
        return len(self.features)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(self.header.names[j] for j in self.features)

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(self.header.names[j] for j in self.labels)

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        rows = _body(self.source, self.header)
        for start in range(0, self.n_rows, max_rows):
            size = min(max_rows, self.n_rows - start)
            yield self._batch(rows, size, labels and bool(self.labels), origin)
        if next(rows, None):
            raise changed(self.source.name)

    def _batch(
        self, rows: Iterator[Row], size: int, labels: bool, origin: Origin | None
    ) -> FileBatch:
        values, lines = np.empty((size, self.n_features)), np.empty(size, np.int64)
        texts = np.empty((size, len(self.labels) * labels), object)
        rows, done = islice(rows, size), 0
        # Text takes far more room than numbers, so even a large batch is parsed in chunks.
        n_cells = min(CHUNK_CELLS, max(_FEWEST_CHUNK_CELLS, values.size // _NUMBERS_PER_CELL))
        while chunk := take(rows, n_cells, width=len(self.header.names)):
            part = slice(done, done := done + len(chunk))
            lines[part] = [line for line, _ in chunk]
            cells = Cells.of([row for _, row in chunk], len(self.header.names))
            features = cells.select(self.features)
            values[part] = self._numbers(features)
            if origin is not None:
                values[part] = features.minus(values[part], self.mark, origin)
            if labels:
                texts[part] = cells.select(self.labels).strings()
        if done < size:
            raise changed(self.source.name)
        named = dict(zip(self.label_names, texts.T, strict=True)) if labels else {}
        return FileBatch(values, lambda row: self.source.locate(int(lines[row])), named)

    def _numbers(self, cells: Cells) -> NDArray[np.float64]:
        if self.mark == "." and not self.na:
            with suppress(ValueError):  # Most chunks are plain numbers and need no sorting out.
                return cells.text.cast("float64").to_numpy().reshape(-1, cells.width)
        kinds = cells.kinds(self.na, self.mark)
        values = cells.values(kinds, self.mark)
        if not np.isin(kinds[np.isnan(values)], (Kind.BLANK, Kind.MISSING)).all():
            raise changed(self.source.name)
        return values


def _body(source: Source, header: Header) -> Iterator[Row]:
    return dropwhile(lambda row: row[0] < header.first_line, source.rows())


def _several(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _header_line(header: int | str | None) -> int | None:
    if header is None:
        return None
    if str(header).lower() == "none":
        return 0
    if str(header).isdecimal() and int(header) > 0:
        return int(header)
    raise InputError(
        option("header"), f" must be a line number, from 1, or 'none', not {header!r}."
    )


def _explain(header: Header, reasons: dict[int, str | None]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for j, reason in reasons.items():
        if reason:
            groups.setdefault(reason, []).append(header.names[j])
    return [f"Kept as labels ({reason}): {listed(names)}." for reason, names in groups.items()]
