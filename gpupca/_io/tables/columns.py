"""Which columns are variables, and whether all their cells can be read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gpupca._errors import InputError
from gpupca._io.common import option, unknown_columns
from gpupca._io.tables.cells import Kind
from gpupca._io.tables.header import Header
from gpupca._io.tables.sources import listed
from gpupca._io.tables.survey import MANY_WORDS, Survey

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id|#|no\.|nr\.?|row ?(names?|number)?|date|unnamed: 0)|.*[a-z]I[Dd]"
)
# Values that span fewer steps of float64 than this have a variance of under nine good digits.
_FEWEST_STEPS = 1e9


def positions(header: Header, names: Sequence[str], keyword: str, file: str) -> list[int]:
    index = {name: j for j, name in enumerate(header.names)}
    if unknown := [name for name in names if name not in index]:
        raise unknown_columns(file, unknown, header.names, keyword)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            option(keyword), f" names {listed(repeated)} more than once. Name each once."
        )
    return [index[name] for name in names]


def find_labels(
    survey: Survey, header: Header, chosen: Sequence[int] | None, excluded: Sequence[int]
) -> dict[int, str | None]:
    """The columns that are not variables, each with the reason; None for mere padding."""
    wanted, unwanted = set(chosen or ()), set(excluded)
    used = (survey.counts[Kind.BLANK] < survey.n_rows).tolist()
    leftmost = used.index(True)
    reasons: dict[int, str | None] = {}
    for j, name in enumerate(header.names):
        counts = survey.counts[:, j].tolist()
        numbers, words = sum(counts[: Kind.BLANK]), sum(counts[Kind.TEXT :])
        whole = not any(counts[Kind.EITHER : Kind.ALMOST])
        if j in unwanted:
            reasons[j] = "excluded"
        elif j in wanted:
            continue
        elif not used[j] and (j in header.unnamed or name == f"column_{j + 1}"):
            reasons[j] = None
        elif chosen is not None:
            reasons[j] = "not among the chosen columns"
        elif not numbers:
            reasons[j] = "text" if words else "no values"
        elif words > numbers and len(survey.words[j]) > min(numbers, MANY_WORDS - 1):
            # Names may include a "911". A few words over and over, such as "ND", are not names.
            reasons[j] = "text"
        elif whole and (_IDENTIFIER.fullmatch(name) or counts[Kind.PADDED] >= min(2, numbers / 4)):
            # A lone 05 among many numbers is a slip of the hand, not a code.
            reasons[j] = "identifiers"
        elif j == leftmost and j in header.unnamed:
            reasons[j] = "row names"
        elif j == leftmost and survey.n_rows > 2 and survey.consecutive[j]:
            reasons[j] = "a running number"
    return reasons


def find_decimal(survey: Survey, features: Sequence[int], given: str | None, usual: str) -> str:
    """The decimal mark, or "" if no number has one. ``usual`` decides only what is ambiguous."""
    locate = survey.source.locate
    point, comma, either = (
        survey.first([kind], features) for kind in (Kind.POINT, Kind.COMMA, Kind.EITHER)
    )
    if given:
        if wrong := (comma if given == "." else point):
            raise InputError(
                f"{wrong[1]!r} on {locate(wrong[0])} is not a number with the decimal mark "
                f"{given!r}. Correct it, or change ",
                option("decimal"),
                ".",
            )
        return given
    if point and comma:
        remedy: tuple[object, ...] = ()
        if survey.source.unit == "row":
            remedy = (
                " Or name the mark of the numbers stored as text with ",
                option("decimal"),
                ".",
            )
        raise InputError(
            f"{point[1]!r} on {locate(point[0])} has a decimal point, but {comma[1]!r} on "
            f"{survey.source.unit} {comma[0]} has a decimal comma. Write them alike.",
            *remedy,
        )
    if point or comma:
        return "." if point else ","
    if not either:
        return ""
    # Between commas, 1.234 speaks against a model's decimal comma.
    is_disputed = survey.source.implies_point and usual == "," and "." in either[1]
    if is_disputed or not (usual or survey.source.implies_point):
        raise InputError(
            f"{either[1]!r} on {locate(either[0])} may have a decimal mark or a thousands "
            "separator. Name the decimal mark: ",
            option("decimal", "."),
            " or ",
            option("decimal", ","),
            ".",
        )
    return usual or "."


def check_cells(survey: Survey, header: Header, features: Sequence[int]) -> None:
    n_cells, line = survey.shortest
    if n_cells <= max(features):
        raise survey.ragged(n_cells, line)
    if stray := survey.first([Kind.ALMOST, Kind.TEXT, Kind.TOTAL, Kind.STATISTIC], features):
        line, text, j = stray
        text = text if len(text) < 60 else text[:57] + "..."
        raise InputError(
            f"{text!r} in column {header.names[j]!r} on {survey.source.locate(line)} is not a "
            "number. Correct it, treat it as missing with ",
            option("na", text),
            f", leave the {survey.source.unit} out with ",
            option("skip_lines", [line]),
            ", or keep the column as a label with ",
            option("exclude", [header.names[j]]),
            ". If it is a column's name, pass ",
            option("header", line),
            ".",
        )
    for j in survey.source.rounded.intersection(features):
        spread = survey.highest[j] - survey.lowest[j]
        if 0 < spread < _FEWEST_STEPS * np.spacing(abs(survey.highest[j])):
            raise InputError(
                f"The numbers in column {header.names[j]!r} of {survey.source.name} differ only in "
                "their last digits, which a workbook rounds. Export them again as text, CSV or "
                "Parquet, or keep the column as a label with ",
                option("exclude", [header.names[j]]),
                ".",
            )
