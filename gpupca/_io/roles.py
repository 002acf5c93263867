"""The one rule for which columns are variables, in text tables, workbooks, Parquet and frames."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupca._io.common import quoted

HEAD_ROWS = 200  # chosen: enough to tell a count or a code from a measurement
MANY_WORDS = 20  # chosen: more than the ways to write "not detected"
_EXAMINED_COLUMNS = 32  # chosen: later ones are measurements, unless their names say otherwise
_FEWEST_TELLING = 5  # chosen: fewer values are often in order, or close, by chance
_DAYS = (18_264, 73_050)  # derived: a spreadsheet's numbers for the years 1950 to 2099
_RECENT_DAYS = (36_526, 49_674)  # derived: the same for 2000 to 2035
_DECADE = 3653
_DATE_WORD = re.compile(r"(?i)date|(^|[\W_])(day|when|month|week|period|time)($|[\W_])")
_ID = re.compile(
    r"((?i:(.*[\W_])?id|id[ _.]\w+|#|unnamed: 0|\.\.\.1|__index_level_\d+__|row ?names?)"
    r"|.*[a-z]I[Dd])([._]+\d+)?"
)
_PERHAPS_ID = re.compile(
    r"(?i:(subject|sample|patient|participant|case|record|row|user)[\W_]?"
    r"(id|no|nr|num|number|idx|index)?\.?|index|idx|key|code|zip|no\.|nr\.?)"
)
_FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+\s*")


class Role(Enum):
    """What a column is. Each value says why."""

    VARIABLE = "numbers"
    EXCLUDED = "not chosen"
    TEXT = "text"
    MOSTLY_TEXT = "text, with a few numbers"
    EMPTY = "no values"
    IDENTIFIER = "identifiers"
    DISTINCT = "a different whole number in each row, under a name for identifiers"
    DATES = "dates written as numbers"
    ROW_NUMBERS = "a running number"
    BESIDE_EMBEDDING = "numbers beside an embedding"
    PADDED = "has leading zeros"
    COUNTING = "counts up by one"
    DAY_NUMBERS = "has numbers like those that a spreadsheet gives to dates"
    NAMED_LIKE_ID = "has whole numbers, under a name that may mean an identifier"


DOUBTFUL = (Role.PADDED, Role.COUNTING, Role.DAY_NUMBERS, Role.NAMED_LIKE_ID)
"""Either a variable or a label: the user must say."""
IDENTIFYING = (Role.IDENTIFIER, Role.DISTINCT, Role.DATES)
"""Labels on the evidence of both name and values."""
EXPECTED = (Role.EXCLUDED, Role.TEXT, Role.IDENTIFIER)
"""Labels that surprise nobody."""


class Kind(IntEnum):
    """What a cell of text is. The numbers come first, and the words last."""

    WHOLE = 0  # also TRUE and FALSE
    PADDED = 1  # 007
    EITHER = 2  # 1,234 or 1.234: the value depends on the decimal mark
    POINT = 3
    COMMA = 4
    ALMOST = 5  # <0.5 or 12 kg: a measurement that cannot be read
    BLANK = 6
    MISSING = 7
    TEXT = 8


def role_of_numbers(
    name: str, place: int, is_float: bool, read_head: Callable[[], ArrayLike]
) -> Role:
    """``read_head`` gives the first values, and is called only for the few columns in question."""
    is_first = place == 0
    mentions_date = bool(_DATE_WORD.search(name))
    is_suggestive = mentions_date or name.endswith("ID") or _is_named_like_id(name)
    if not (is_first or is_suggestive or (place < _EXAMINED_COLUMNS and not is_float)):
        return Role.VARIABLE
    head = np.asarray(read_head(), np.float64)
    head = head[np.isfinite(head)]
    if not head.size or (head != np.floor(head)).any():
        return Role.VARIABLE
    if _ID.fullmatch(name):
        return Role.IDENTIFIER
    may_be_days = _DAYS[0] <= head.min() and head.max() <= _DAYS[1]
    if name.lower() == "date" or (may_be_days and name.lower() == "day"):
        return Role.DATES
    is_sorted = len(head) >= _FEWEST_TELLING and (np.diff(head) >= 0).all()
    is_judged_by_order = is_sorted and (is_first or is_suggestive)
    if may_be_days and (mentions_date or is_judged_by_order or _are_recent_days(head)):
        return Role.DAY_NUMBERS
    is_distinct = len(np.unique(head)) == len(head)
    if _PERHAPS_ID.fullmatch(name):
        return Role.DISTINCT if is_distinct else Role.NAMED_LIKE_ID
    if is_first and len(head) > 2 and (np.diff(head) == 1).all():
        is_numbering = head[0] in (0, 1) or name.lower() == "year"
        return Role.ROW_NUMBERS if is_numbering else Role.COUNTING
    # CUSTOMERID, or LIPID.
    return Role.NAMED_LIKE_ID if name.endswith("ID") and is_distinct else Role.VARIABLE


def _are_recent_days(head: NDArray[np.float64]) -> bool:
    """Few measurements keep to so narrow a range, unless they are round amounts."""
    is_recent = _RECENT_DAYS[0] <= head.min() and head.max() <= _RECENT_DAYS[1]
    is_narrow = len(head) >= _FEWEST_TELLING and 0 < np.ptp(head) <= _DECADE
    return bool(is_recent and is_narrow and (head % 10).any())


def role_of_cells(name: str, counts: Sequence[int], distinct_words: int, as_numbers: Role) -> Role:
    """``counts`` is by `Kind`. A variable with words in it is an error that the reader reports."""
    words = counts[Kind.TEXT]
    numbers = sum(counts[: Kind.BLANK])
    are_whole = not sum(counts[Kind.EITHER : Kind.ALMOST])
    if words and numbers == counts[Kind.ALMOST]:  # also categories, as in "<18" and "18-25"
        return Role.TEXT
    if not numbers:
        return Role.EMPTY
    if words and are_whole and _is_named_like_id(name):
        return Role.IDENTIFIER
    # Names may include a "911". A few words over and over, such as "ND", are not names.
    is_varied = distinct_words >= MANY_WORDS or (are_whole and distinct_words >= 2 * numbers)
    if words > numbers and is_varied:
        return Role.MOSTLY_TEXT
    # A lone 05 among many numbers is a slip of the hand, not a code.
    if are_whole and counts[Kind.PADDED] >= min(2, numbers / 4):
        return Role.IDENTIFIER if _is_named_like_id(name) else Role.PADDED
    return as_numbers


def role_of_objects(name: str, head: Iterable[object]) -> Role:
    """For a column whose type is not numeric. A variable here is numbers stored as text."""
    texts = [str(value) for value in head if isinstance(value, str | float | int)]
    words = [text for text in texts if not _FRACTION.fullmatch(text)]
    counts = [0] * len(Kind)
    counts[Kind.TEXT] = len(words)
    counts[Kind.POINT] = len(texts) - len(words)
    return role_of_cells(name, counts, len(set(words)), Role.VARIABLE) if texts else Role.TEXT


def is_variable(role: Role) -> bool:
    """A doubtful column counts until the doubt is settled."""
    return role is Role.VARIABLE or role in DOUBTFUL


def explain_labels(roles: Mapping[str, Role]) -> list[str]:
    groups: dict[Role, list[str]] = {}
    for name, role in roles.items():
        if not is_variable(role):
            groups.setdefault(role, []).append(name)
    return [f"Kept as labels ({role.value}): {quoted(names)}." for role, names in groups.items()]


def _is_named_like_id(name: str) -> bool:
    return bool(_ID.fullmatch(name) or _PERHAPS_ID.fullmatch(name))
