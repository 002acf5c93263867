"""Text tables. The csv module splits them, as it alone tells on which line each row began."""

from __future__ import annotations

import csv
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import chardet
import fsspec

from gpupca._errors import InputError
from gpupca._io.common import quoted, reading, refusal
from gpupca._io.options import TableOptions
from gpupca._io.roles import Kind
from gpupca._io.tables.cells import as_cells, parse
from gpupca._io.tables.source import SAMPLE_CELLS, Row, Source, take

# All chosen.
MOST_CHARACTERS = 32_000_000
MOST_COLUMNS = 2_000_000
_SAMPLE_BYTES = 200_000
_SAMPLE_LINES = 400
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_NUMBER = re.compile(r'[^\w"]*\d[-+\d.,eE]*[^\w"]*')


class TableFile(Source):
    unit = "line"

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.name = path.name
        self._path = path
        self._skip = frozenset(options.skip_lines)
        disk = fsspec.filesystem("file")
        self._open = partial(fsspec.core.OpenFile, disk, str(path.absolute()), compression="infer")
        with reading(path, "text"), self._open() as file:
            found = chardet.detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS)
        is_plain = found["encoding"] in ("ascii", None)
        encoding = options.encoding or ("utf-8" if is_plain else str(found["encoding"]))
        self._encoding = encoding
        self.notes = [] if encoding.lower().startswith("utf") else [f"Read as {encoding} text."]
        if path.suffix.lower() == ".zip":  # of which only the first entry is read
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
            if len(names) > 1:
                raise InputError(f"{path.name} holds {quoted(names)}, not one table. Unpack it.")
        self._separator = options.delimiter or self._find_separator()
        self.implies_point = self._separator in ", "

    def rows(self, decimal: str) -> Iterator[Row]:
        return self._split(self._separator, strict=True)

    def _lines(self, separator: str, record: list[str]) -> Iterator[str]:
        """Each is also added to ``record``, which the caller empties when a row is complete."""
        length = 0
        with self._open(mode="rt", encoding=self._encoding, newline="") as text:
            for number, line in enumerate(iter(partial(text.readline, MOST_CHARACTERS + 1), ""), 1):
                length = length + len(line) if record else len(line)
                if length > MOST_CHARACTERS or (length > MOST_COLUMNS and _is_too_wide(line)):
                    raise InputError(
                        f"The row on {self.locate(number - len(record))} is past the limit of "
                        f"{MOST_CHARACTERS:,} characters or {MOST_COLUMNS:,} cells. Check its "
                        "line ends and quotes, or use Parquet."
                    )
                line = line.lstrip("\ufeff")
                # Skipped before splitting, as its quotes need not be balanced.
                if number in self._skip or line.strip() == "```":
                    line = "\n"
                elif separator == " ":  # numpy.savetxt puts "# " before the names.
                    line = " ".join(line.removeprefix("# ").split()) + "\n"
                record.append(line)
                yield line

    def _split(self, separator: str, strict: bool) -> Iterator[Row]:
        """Unless ``strict``, faults are passed over, as a wrong separator causes them too."""
        line = 1
        record: list[str] = []
        lines = self._lines(separator, record)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        with reading(self._path, "text"):
            try:
                for row in rows:
                    if strict and len(record) > 1 and _joins_rows(record, separator, len(row)):
                        raise InputError(
                            f"A quote on {self.locate(line)} closes on line {rows.line_num}, and "
                            "joins lines that look like rows. Remove the stray quotes or line "
                            'breaks, or write such a cell as "6""".'
                        )
                    if any(cells := list(map(str.strip, row))):
                        yield line, cells
                    line += len(record)
                    record.clear()
            except (UnicodeError, LookupError) as error:
                problem = f"Cannot decode {self.name} ({error})."
                remedy = "Save it as UTF-8, or pass {encoding}, such as cp1252."
                raise refusal(problem, remedy) from error
            except csv.Error as error:
                problem = f"Cannot split {self.locate(line)} ({error})."
                remedy = "Check its quotes, or pass {delimiter} or {skip_lines}."
                if strict:
                    raise refusal(problem, remedy, skip_lines=[line]) from error

    def _find_separator(self) -> str:
        scores = {separator: self._score(separator) for separator in "\t;|,"}
        # Spaces also occur inside cells, so in a .csv or .tsv they are the last resort.
        if not re.search(r"(?i)\.[ct]sv\b", self.name) or max(scores.values()) < 0:
            scores[" "] = self._score(" ")
        return max(scores, key=scores.__getitem__)

    def _score(self, separator: str) -> int:
        """How much of the text this separator turns into numbers; -1 if it splits few lines."""
        sample = take(islice(self._split(separator, strict=False), _SAMPLE_LINES), SAMPLE_CELLS, 5)
        rows = sample[len(sample) // 2 :]
        if not rows or 2 * sum(len(row) > 1 for _, row in rows) < len(rows):
            return -1
        cells = as_cells(rows, max(len(row) for _, row in rows))
        return sum(map(len, cells[parse(cells)[0] < Kind.ALMOST]))


def _is_too_wide(line: str) -> bool:
    """Counts the cells that the commonest separator would give, without making them."""
    gaps = line.count(" ") - line.count("  ")  # A pair of spaces is one gap, at most.
    return max(gaps, *map(line.count, "\t;|,")) >= MOST_COLUMNS


def _joins_rows(lines: list[str], separator: str, n_cells: int) -> bool:
    """Whether the lines of one quoted record are each a row, with a number in the same column."""
    rows = [re.sub('"[^"]*"', "", line).split(separator) for line in lines]
    # Quotes in different columns leave the record shorter than its first line.
    for width in {n_cells, max(n_cells, len(rows[0]))}:
        columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
        if any(sum(map(bool, map(_NUMBER.fullmatch, column))) > 1 for column in columns):
            return True
    return False
