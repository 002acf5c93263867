"""Text tables. pyarrow splits the lines, and the csv module does where quotes need reading."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import chardet
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpupca._errors import InputError, quoted
from gpupca._io.common import reading, refusal
from gpupca._io.formats import TEXT_SUFFIXES, format_of
from gpupca._io.options import FileOptions
from gpupca._io.tables.cells import (
    SAMPLE_CELLS,
    SAMPLE_LINES,
    Block,
    Cells,
    Row,
    TableSource,
    as_cells,
    matches,
    matching,
    parse,
    take,
)
from gpupca._io.tables.table import TABLE_OPTIONS, TableReader
from gpupca._rows.roles import Kind

OPTIONS = TABLE_OPTIONS

# In one row. With higher limits, a file without line ends could exhaust the memory; lower ones
# refuse real wide tables.
MOST_CHARACTERS = 32_000_000
MOST_COLUMNS = 2_000_000
# Read to find the encoding. More slow the opening of every file; fewer may miss the first accented
# letter.
_SAMPLE_BYTES = 200_000
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SPACED = r"[-+]?\.?\d[\d.,]*(e[-+]?\d+)?"
_SPACES = " \t\v\f\x1c\x1d\x1e\x1f"  # those of ASCII that may be within a line
_CHARACTERS_PER_NUMBER = 10  # chosen: for reading about one block of cells at a time
_QUOTED = r' *"[^"]*"[\r\n]*'
_NUMBER = re.compile(r'[^\w"]*\d[-+\d.,eE]*[^\w"]*')


def open_file(path: Path, options: FileOptions) -> TableReader:
    return TableReader(_TextFile(path, options), options)


class _TextFile(TableSource):
    unit = "line"

    def __init__(self, path: Path, options: FileOptions) -> None:
        self.name = path.name
        self._path = path
        self._skip = frozenset(options.skip_lines)
        self._member = _only_table(path) if path.suffix.lower() == ".zip" else ""
        with reading(path, "text"), self._open() as file:
            head = file.read(_SAMPLE_BYTES)
        found = chardet.detect(head, include_encodings=_ENCODINGS)
        is_plain = found["encoding"] in ("ascii", None)
        encoding = options.encoding or ("utf-8" if is_plain else str(found["encoding"]))
        self._encoding = encoding
        self.notes = [] if encoding.lower().startswith("utf") else [f"Read as {encoding} text."]
        self._separator = options.delimiter or self._find_separator(head)
        self.implies_point = self._separator in ", "

    def rows(self, decimal: str) -> Iterator[Row]:
        return self._split(self._separator, strict=True)

    def blocks(self, decimal: str, first_line: int, width: int, n_cells: int) -> Iterator[Block]:
        """By pyarrow, until it meets a line that it cannot split."""
        most_lines = max(1, n_cells // width)
        with reading(self._path, "text"), suppress(UnicodeError, _NeedsQuoting):
            for start, text in self._stretches(n_cells * _CHARACTERS_PER_NUMBER):
                lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
                for skipped in range(first_line - start, len(lines), most_lines):
                    run = lines[skipped : skipped + most_lines]
                    block = _split_lines(run, first_line, self._separator, width, text)
                    if block.n_rows:
                        yield block
                    first_line += len(run)
            return
        yield from super().blocks(decimal, first_line, width, n_cells)

    def _stretches(self, length: int) -> Iterator[tuple[int, str]]:
        """Whole lines, about so many characters at a time, with the number of the first."""
        start = 1
        with self._open() as file, io.TextIOWrapper(file, self._encoding) as stream:
            while text := stream.read(min(length, MOST_COLUMNS)):
                text += stream.readline(MOST_CHARACTERS + 1)
                text = text.removesuffix("\n")
                end = start + text.count("\n")
                last_line = text[text.rfind("\n") + 1 :]
                self._require_within_limits(last_line, len(last_line), end)
                is_skipping = any(start <= number <= end for number in self._skip)
                if is_skipping or self._separator == " " or "\ufeff" in text or "`" in text:
                    numbered = enumerate(text.split("\n"), start)
                    text = "\n".join(self._cleaned(*each, self._separator) for each in numbered)
                yield start, text
                start = end + 1

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self._member:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as file:
                yield file
        else:
            disk = fsspec.filesystem("file")
            with fsspec.core.OpenFile(
                disk, str(self._path.absolute()), compression="infer"
            ) as file:
                yield file

    def _lines(self, separator: str, record: list[str]) -> Iterator[str]:
        """Each is also added to ``record``, which the caller empties when a row is complete."""
        length = 0
        with self._open() as file, io.TextIOWrapper(file, self._encoding, newline="") as text:
            for number, line in enumerate(iter(partial(text.readline, MOST_CHARACTERS + 1), ""), 1):
                length = length + len(line) if record else len(line)
                if length > MOST_COLUMNS:
                    self._require_within_limits(line, length, number - len(record))
                line = self._cleaned(number, line, separator) or "\n"
                record.append(line)
                yield line

    def _require_within_limits(self, line: str, row_length: int, number: int) -> None:
        if row_length > MOST_CHARACTERS or (row_length > MOST_COLUMNS and _is_too_wide(line)):
            raise InputError(
                f"The row on {self.locate(number)} is past the limit of {MOST_CHARACTERS:,} "
                f"characters or {MOST_COLUMNS:,} cells. Check its line ends and quotes, or use "
                "Parquet."
            )

    def _cleaned(self, number: int, line: str, separator: str) -> str:
        """Empty if it is skipped, which comes before splitting, as its quotes may be unbalanced."""
        line = line.lstrip("\ufeff")
        if number in self._skip or line.strip() == "```":
            return ""
        if separator != " ":
            return line
        cells = line.removeprefix("# ").split()  # numpy.savetxt puts "# " before the names.
        return " ".join(cells) + ("\n" if line.endswith(("\r", "\n")) else "")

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

    def _find_separator(self, head: bytes) -> str:
        samples = {
            separator: self._sample(separator) if separator.encode() in head else as_cells([], 1)
            for separator in "\t;|,"
        }
        scores = {separator: _score(cells) for separator, cells in samples.items()}
        best = max(scores, key=scores.__getitem__)
        # Spaces also occur inside cells, as in "Plot 233", so they are the last resort.
        is_declared = re.search(r"(?i)\.[ct]sv\b", f"{self.name} {self._member}")
        if is_declared and scores[best] >= 0:
            return best
        # A comma with no space after it may be a decimal mark, between cells that spaces separate.
        may_be_decimal = best == "," and not matching(self._sample(" "), ".*,").any()
        if scores[best] > 0 and not may_be_decimal and not _has_spaced_numbers(samples[best]):
            return best
        return " " if _score(self._sample(" ")) > scores[best] else best

    def _sample(self, separator: str) -> Cells:
        """Rows from below any title. None of them if this separator splits few lines."""
        sample = take(islice(self._split(separator, strict=False), SAMPLE_LINES), SAMPLE_CELLS, 5)
        rows = sample[len(sample) // 2 :]
        if not rows or 2 * sum(len(row) > 1 for _, row in rows) < len(rows):
            return as_cells([], 1)
        return as_cells(rows, max(len(row) for _, row in rows))


class _NeedsQuoting(Exception):
    """A quote may hide a separator or a line break."""


def _split_lines(lines: Any, first_line: int, separator: str, width: int, source: str) -> Block:
    """Each is one row, if every quote that it has belongs to a pair around a whole cell.

    They are part of `source`, in which it is quick to see that there is nothing to remove.
    """
    rows = pc.split_pattern(lines, separator)
    text = rows.flatten()
    if '"' in source:
        has_quote = pc.match_substring(text, '"')
        if not matches(text.filter(has_quote), _QUOTED).all():
            raise _NeedsQuoting
        text = pc.replace_substring(text, '"', "")
    if not source.isascii() or any(space in source for space in _SPACES if space != separator):
        text = pc.utf8_trim_whitespace(text)
    numbers = np.arange(first_line, first_line + len(lines))
    return Block.of(numbers, text, rows.value_lengths(), width)


def _score(cells: Cells) -> int:
    """How much of the text is numbers; -1 if there is none."""
    return sum(map(len, cells[parse(cells)[0] < Kind.ALMOST])) if cells.size else -1


def _has_spaced_numbers(cells: Cells) -> bool:
    """Whether a cell has several numbers, so that the spaces between them separate too."""
    is_run = matching(cells, rf"{_SPACED}(\s+{_SPACED})+")
    is_spaced = is_run & (parse(cells)[0] >= Kind.ALMOST)
    return bool(is_spaced.all(0).any())


def _only_table(path: Path) -> str:
    """The table in a zip file, apart from folders, hidden files and those of other kinds."""
    with reading(path, "a zip file"), zipfile.ZipFile(path) as archive:
        entries = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names = [name for name in entries if not re.search(r"^__MACOSX/|(^|/)\.[^/]*$", name)]
    suffixes = (*TEXT_SUFFIXES, "")
    tables = [name for name in names if PurePosixPath(name).suffix.lower() in suffixes]
    data = [name for name in names if format_of(Path(name)) or name in tables]
    if len(data or names) != 1 or data != tables:
        held = quoted(names) or "nothing"
        raise InputError(f"{path.name} holds {held}, not one text table. Unpack it.")
    return (tables or names)[0]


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
