"""CSV, TSV and other text tables.

The csv module splits the text because it alone tells on which line each row began, whatever
titles, blank lines and quoted line breaks come before it.
"""

from __future__ import annotations

import csv
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any

from gpupca._errors import InputError, require
from gpupca._io.common import option, quoted, reading
from gpupca._io.reader import Reader
from gpupca._io.roles import Kind
from gpupca._io.tables.source import SAMPLE_CELLS, Options, Row, Source, take
from gpupca._io.writing import PLAIN_NUMBER, ScoreTable, as_text

OPTIONS = Options._fields
# All chosen.
MOST_CHARACTERS = 32_000_000
MOST_COLUMNS = 2_000_000
_SAMPLE_BYTES = 200_000
_SAMPLE_LINES = 400
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_CODE_FENCE = "```"
_QUOTED = re.compile(r'"[^"]*"')
_NUMBER = re.compile(r'[^\w"]*\d[-+\d.,eE]*[^\w"]*')


def open_file(path: Path, usual_decimal: str, **keywords: Any) -> Reader:
    from gpupca._io.tables.table import TableReader  # Writing needs no pyarrow.

    options = Options(**keywords)
    text = _Text(path, options)
    given = options.delimiter or text.find_separator()
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(option("delimiter", given), " is not one character, tab or space.")
    notes = () if text.encoding.lower().startswith("utf") else (f"Read as {text.encoding} text.",)
    source = Source(path.name, "line", partial(text.rows, separator), separator in ", ", notes)
    return TableReader(lambda mark: source, options, usual_decimal)


class _Text:
    def __init__(self, path: Path, options: Options) -> None:
        fsspec = require("fsspec", "tables", f"Reading {path}")
        chardet = require("chardet", "tables", f"Reading {path}")
        self._path = path
        self._skip = frozenset(options.skip_lines)
        disk = fsspec.filesystem("file")
        self._open = partial(fsspec.core.OpenFile, disk, str(path.absolute()), compression="infer")
        with reading(path, "text"), self._open() as file:
            found = chardet.detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS)
        is_plain = found["encoding"] in ("ascii", None)
        self.encoding: str = options.encoding or ("utf-8" if is_plain else found["encoding"])
        if path.suffix.lower() == ".zip":  # of which only the first entry is read
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
            if len(names) > 1:
                raise InputError(f"{path.name} holds {quoted(names)}, not one table. Unpack it.")

    @contextmanager
    def _decoded(self) -> Iterator[TextIOWrapper]:
        with reading(self._path, "text"), self._open() as file:
            try:
                yield TextIOWrapper(file, self.encoding, newline="")
            except (UnicodeError, LookupError) as error:
                problem = f"Cannot decode {self._path.name} ({error}). Save it as UTF-8, or pass "
                raise InputError(problem, option("encoding"), ", such as cp1252.") from error

    def _lines(self, separator: str, record: list[str]) -> Iterator[str]:
        """Each is also added to ``record``, which the caller empties when a row is complete."""
        length = 0
        with self._decoded() as text:
            for number, line in enumerate(iter(partial(text.readline, MOST_CHARACTERS + 1), ""), 1):
                length = length + len(line) if record else len(line)
                if length > MOST_CHARACTERS or (length > MOST_COLUMNS and _is_too_wide(line)):
                    raise InputError(
                        f"The row on line {number - len(record)} of {self._path.name} is past the "
                        f"limit of {MOST_CHARACTERS:,} characters or {MOST_COLUMNS:,} cells. Check "
                        "its line ends and quotes, or use Parquet."
                    )
                line = line.lstrip("\ufeff")
                # Skipped before splitting, as its quotes need not be balanced.
                if number in self._skip or line.strip() == _CODE_FENCE:
                    line = "\n"
                elif separator == " ":  # numpy.savetxt puts "# " before the names.
                    line = " ".join(line.removeprefix("# ").split()) + "\n"
                record.append(line)
                yield line

    def rows(self, separator: str, strict: bool = True) -> Iterator[Row]:
        """Unless ``strict``, faults are passed over, as a wrong separator causes them too."""
        line = 1
        record: list[str] = []
        lines = self._lines(separator, record)
        try:
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
                if strict and len(record) > 1 and _joins_rows(record, separator, len(row)):
                    raise InputError(
                        f"A quote on line {line} of {self._path.name} closes on line "
                        f"{line + len(record) - 1}, and joins lines that look like rows. Remove "
                        'the stray quotes or line breaks, or write such a cell as "6""".'
                    )
                if any(map(str.strip, row)):
                    yield line, row
                line += len(record)
                record.clear()
        except csv.Error as error:
            problem = f"Cannot split line {line} of {self._path.name} ({error}). Check its quotes"
            remedy = (", or pass ", option("delimiter"), " or ", option("skip_lines", [line]), ".")
            if strict:
                raise InputError(problem, *remedy) from error

    def find_separator(self) -> str:
        scores = {separator: self._score(separator) for separator in "\t;|,"}
        # Spaces also occur inside cells, so in a .csv or .tsv they are the last resort.
        if not re.search(r"(?i)\.[ct]sv\b", self._path.name) or max(scores.values()) < 0:
            scores[" "] = self._score(" ")
        return max(scores, key=scores.__getitem__)

    def _score(self, separator: str) -> int:
        """How much of the text this separator turns into numbers; -1 if it splits few lines."""
        from gpupca._io.tables.cells import Cells

        sample = take(islice(self.rows(separator, strict=False), _SAMPLE_LINES), SAMPLE_CELLS, 5)
        rows = [row for _, row in sample[len(sample) // 2 :]]
        if not rows or 2 * sum(len(row) > 1 for row in rows) < len(rows):
            return -1
        cells = Cells.of([[cell] for row in rows for cell in row], 1)
        return sum(map(len, cells.strings()[cells.parse()[0] < Kind.ALMOST]))


def _is_too_wide(line: str) -> bool:
    """Counts the cells that the commonest separator would give, without making them."""
    gaps = line.count(" ") - line.count("  ")  # A pair of spaces is one gap, at most.
    return max(gaps, *map(line.count, "\t;|,")) >= MOST_COLUMNS


def _joins_rows(lines: list[str], separator: str, n_cells: int) -> bool:
    """Whether the lines of one quoted record are each a row, with a number in the same column."""
    rows = [_QUOTED.sub("", line).split(separator) for line in lines]
    # Quotes in different columns leave the record shorter than its first line.
    for width in {n_cells, max(n_cells, len(rows[0]))}:
        columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
        if any(sum(map(bool, map(_NUMBER.fullmatch, column))) > 1 for column in columns):
            return True
    return False


_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")


def write_scores(path: Path, table: ScoreTable) -> None:
    def inert(value: object) -> str:
        text = "" if value is None else as_text(value)
        return f"'{text}" if _FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="," if table.suffix == ".csv" else "\t")
        writer.writerow(map(inert, table.header))
        writer.writerows([*map(inert, labels), *numbers] for labels, numbers in table.text_rows())
