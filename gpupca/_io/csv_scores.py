"""Scores as CSV or TSV, in which no label can run as a formula."""

from __future__ import annotations

import csv
import re
from pathlib import Path

from gpupca._io.scores import PLAIN_NUMBER, ScoreTable, as_text

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")


def write_scores(path: Path, table: ScoreTable) -> None:
    def inert(value: object) -> str:
        text = "" if value is None else as_text(value)
        return f"'{text}" if _FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="," if table.suffix == ".csv" else "\t")
        writer.writerow(map(inert, table.header))
        writer.writerows([*map(inert, labels), *numbers] for labels, numbers in table.text_rows())
