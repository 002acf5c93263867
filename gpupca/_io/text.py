"""Text files as numbered rows of text.

The csv module splits the text because it alone tells on which line each row began, whatever
titles, blank lines and quoted line breaks come before it.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from gpupca._errors import InputError
from gpupca._io.common import option
from gpupca._io.reader import Reader
from gpupca._io.tables.cells import Cells, Kind
from gpupca._io.tables.sources import Row, Source, take
from gpupca._io.tables.table import OPTIONS as OPTIONS
from gpupca._io.tables.table import open_table
from gpupca._io.writing import PLAIN_NUMBER, ScoreTable, as_text

MOST_CHARACTERS = 32_000_000
MOST_COLUMNS = 2_000_000
_QUOTED = re.compile(r'"[^"]*"')
_NUMBER = re.compile(r'[^\w"]*\d[-+\d.,eE]*[^\w"]*')
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")


def open_file(path: Path, **options: Any) -> Reader:
    skip = frozenset(options.get("skip_lines", ()))
    source = text_source(path, options.get("encoding"), options.get("delimiter"), skip)
    return open_table(lambda mark: source, **options)


def text_source(
    path: Path, encoding: str | None, delimiter: str | None, skip: frozenset[int]
) -> Source:
    def too_long(line: int) -> InputError:
        return InputError(
            f"The row on line {line} of {path.name} is past the limit of {MOST_CHARACTERS:,} "
            f"characters or {MOST_COLUMNS:,} cells. Check its line ends and quotes, or save the "
            "table as .npy or Parquet."
        )

    def lines(separator: str) -> Iterator[str]:
        try:
            with path.open(encoding=encoding or "utf-8", newline="") as file:
                read_line = partial(file.readline, MOST_CHARACTERS + 1)
                for number, line in enumerate(iter(read_line, ""), 1):
                    if len(line) > MOST_COLUMNS and (
                        len(line) > MOST_CHARACTERS or _most_cells(line) > MOST_COLUMNS
                    ):
                        raise too_long(number)
                    if number in skip:  # Before splitting, as its quotes need not be balanced.
                        yield "\n"
                    elif separator == " ":  # numpy.savetxt puts "# " before the names.
                        yield " ".join(line.lstrip("\ufeff").removeprefix("# ").split()) + "\n"
                    else:
                        yield line.lstrip("\ufeff")
        except UnicodeError as error:
            raise InputError(
                f"{path.name} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
                "encoding with ",
                option("encoding"),
                ': Excel on Western Windows writes cp1252, and its "Unicode Text" is utf-16.',
            ) from error
        except LookupError as error:
            raise InputError(
                option("encoding", encoding), " is unknown. Try cp1252 or utf-16."
            ) from error

    def rows(separator: str) -> Iterator[Row]:
        line = 1
        record: list[str] = []  # the lines of the row being read

        def recorded() -> Iterator[str]:
            length = 0
            for text in lines(separator):
                length = length + len(text) if record else len(text)
                if length > MOST_CHARACTERS:
                    raise too_long(line)
                record.append(text)
                yield text

        try:
            for cells in csv.reader(
                recorded(), delimiter=separator, skipinitialspace=True, strict=True
            ):
                if len(record) > 1 and _joins_rows(record, separator, len(cells)):
                    raise InputError(
                        f"A quote on line {line} of {path.name} closes on line "
                        f"{line + len(record) - 1}, and joins lines that look like rows. Remove "
                        'the stray quotes, or write such a cell as "6""". If the lines are one '
                        "cell, remove its line breaks."
                    )
                if any(map(str.strip, cells)):
                    yield line, cells
                line += len(record)
                record.clear()
        except csv.Error as error:
            raise InputError(
                f"Cannot split line {line} of {path.name} into cells ({error}). Check its quotes, "
                "name the separator with ",
                option("delimiter"),
                ", or leave it out with ",
                option("skip_lines", [line]),
                ".",
            ) from error

    def score(separator: str) -> int:
        """How much of the text this separator turns into numbers; -1 if it splits few lines."""
        sample: list[list[str]] = []
        with suppress(csv.Error):  # A wrong separator can make a quote swallow the file.
            reader = csv.reader(lines(separator), delimiter=separator, skipinitialspace=True)
            sample = [cells for _, cells in take(enumerate(islice(reader, 400)), 20_000, 5)]
        sample = [cells for cells in sample if cells]
        sample = sample[len(sample) // 2 :]
        if not sample or 2 * sum(len(cells) > 1 for cells in sample) < len(sample):
            return -1
        cells = Cells.of([[cell] for row in sample for cell in row], 1)
        return sum(map(len, cells.strings()[cells.kinds() < Kind.ALMOST]))

    if delimiter is None:
        scores = {separator: score(separator) for separator in "\t;|,"}
        # Spaces also occur inside cells, so in a .csv or .tsv they are the last resort.
        if path.suffix.lower() == ".txt" or max(scores.values()) < 0:
            scores[" "] = score(" ")
        delimiter = max(scores, key=scores.__getitem__)
    chosen = {"tab": "\t", r"\t": "\t", "space": " "}.get(delimiter, delimiter)
    if len(chosen) != 1 or chosen in '"\r\n':
        raise InputError(
            option("delimiter"), f" must be one character, tab or space, not {delimiter!r}."
        )
    return Source(path.name, "line", lambda: rows(chosen), implies_point=chosen in ", ")


def _most_cells(line: str) -> int:
    """The cells that the commonest separator would give, counted without making them."""
    gaps = line.count(" ") - line.count("  ")  # A pair of spaces is one gap, at most.
    return 1 + max(gaps, *map(line.count, "\t;|,"))


def _joins_rows(lines: list[str], separator: str, n_cells: int) -> bool:
    """Whether the lines of one quoted record are each a row, with a number in the same column."""
    rows = [_QUOTED.sub("", line).split(separator) for line in lines]
    # Quotes in different columns leave the record shorter than its first line.
    for width in {n_cells, max(n_cells, len(rows[0]))}:
        columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
        if any(sum(map(bool, map(_NUMBER.fullmatch, column))) > 1 for column in columns):
            return True
    return False


def write_scores(path: Path, table: ScoreTable) -> None:
    def inert(value: object) -> str:
        text = "" if value is None else as_text(value)
        return f"'{text}" if _FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="," if table.suffix == ".csv" else "\t")
        writer.writerow(map(inert, table.header))
        writer.writerows([*map(inert, labels), *numbers] for labels, numbers in table.text_rows())
