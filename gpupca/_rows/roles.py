"""The one rule for which columns are variables, in text tables, workbooks, Parquet and frames."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupca._errors import quoted

HEAD_ROWS = 200  # chosen: enough to tell a count or a code from a measurement
MANY_WORDS = 20  # chosen: more than the ways to write "not detected"
_EXAMINED_COLUMNS = 32  # chosen: later ones are measurements, unless their names say otherwise
_REMEMBERED_NAMES = 1024  # chosen: frames with the same columns come again and again
_FEWEST_TELLING = 5  # chosen: fewer values are often in order, or close, by chance
_DAYS = (18_264, 73_050)  # derived: a spreadsheet's numbers for the years 1950 to 2099
_RECENT_DAYS = (36_526, 49_674)  # derived: a spreadsheet's numbers for 2000 to 2035
_DECADE = 3653
_SECONDS = (10**8, 4_102_444_800)  # derived: since 1970, for the years 1973 to 2099
_RECENT_SECONDS = (946_684_800, 2_082_758_400)  # derived: since 1970, for 2000 to 2035
_TICKS = (1, 10**3, 10**6, 10**9)  # in a second
_HOUR = 3600
_YEARS = (1800, 2199)  # chosen: a wider range takes more measurements for years
_DATE_WORD = re.compile(
    r"(?i:(^|[\W_])(dates?|day|when|month|week|period|time|timestamp)($|[\W_]))|Date|(?i:^date)"
)
_DATE_ENDING = re.compile(r"(?i)(?<!i)date")  # birthdate, but not candidate
_ROW_NAMES = re.compile(r"(?i)unnamed: 0|\.\.\.1|__index_level_\d+__|row[ ._]?names?")
_ID = re.compile(r"((?i:(.*[\W_])?id|id[ _.]\w+|#)|.*[a-z]I[Dd])([._]+\d+)?")
_ONE_OF_A_SERIES = re.compile(r"(?i)id[ _]([a-z]|[a-z]*\d+)|.*id_\d+")  # ID_1 may be a sample.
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
    NAMED_LIKE_SAMPLE = "has whole numbers, under a name for an identifier or for a sample"
    SECTIONS = "has rising numbers such as 1.1 and 1.2, under a name for identifiers"
    SECONDS = "has numbers like the seconds since 1970"
    EXPONENTS = "has only cells such as 1E1, which may be the names of wells"
    ANNOTATION = "is unlike the columns of samples"


GRAVE = (Role.NAMED_LIKE_SAMPLE, Role.SECTIONS, Role.SECONDS, Role.EXPONENTS, Role.ANNOTATION)
"""Doubts that stop even a dataframe."""
DOUBTFUL = (Role.PADDED, Role.COUNTING, Role.DAY_NUMBERS, Role.NAMED_LIKE_ID, *GRAVE)
"""Either a variable or a label: the user must say."""
IDENTIFYING = (Role.IDENTIFIER, Role.DISTINCT, Role.DATES)
"""Labels on the evidence of both name and values."""
EXPECTED = (Role.EXCLUDED, Role.TEXT, Role.IDENTIFIER)
"""Labels that surprise nobody."""


class Kind(IntEnum):
    """What a cell of text is. The numbers come first, and the words last."""

    WHOLE = 0  # also TRUE and FALSE
    PADDED = 1  # 007
    EXPONENT = 2  # 1E1
    EITHER = 3  # 1,234 or 1.234: the value depends on the decimal mark
    POINT = 4
    COMMA = 5
    ALMOST = 6  # <0.5 or 12 kg: a measurement that cannot be read
    BLANK = 7
    MISSING = 8
    TEXT = 9


def role_of_numbers(
    name: str, place: int, is_float: bool, read_head: Callable[[], ArrayLike]
) -> Role:
    """``read_head`` gives the first values, and is called only for the few columns in question."""
    if _ROW_NAMES.fullmatch(name):
        return Role.IDENTIFIER
    is_first = place == 0
    mentions_date, is_suggestive = _hints_in(name)
    if not (is_first or is_suggestive or (place < _EXAMINED_COLUMNS and not is_float)):
        return Role.VARIABLE
    head = np.asarray(read_head(), np.float64)
    head = head[np.isfinite(head)]
    if not head.size:
        return Role.VARIABLE
    if (head != np.floor(head)).any():
        return Role.SECTIONS if _is_named_like_id(name) and _are_sections(head) else Role.VARIABLE
    if _ID.fullmatch(name):
        return Role.NAMED_LIKE_SAMPLE if _ONE_OF_A_SERIES.fullmatch(name) else Role.IDENTIFIER
    if role := _role_of_times(head, mentions_date):
        return role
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


@functools.lru_cache(_REMEMBERED_NAMES)
def _hints_in(name: str) -> tuple[bool, bool]:
    """Whether a name mentions a date, and whether it suggests any kind of label."""
    mentions_date = bool(_DATE_WORD.search(name) or _DATE_ENDING.search(name))
    return mentions_date, mentions_date or name.endswith("ID") or _is_named_like_id(name)


def _are_sections(head: NDArray[np.float64]) -> bool:
    """Whether these are numbered like 1.1, 1.2, 2.1."""
    are_short = np.allclose(head, head.round(2), rtol=0, atol=1e-6)
    return bool(len(head) >= _FEWEST_TELLING and are_short and (np.diff(head) > 0).all())


def _role_of_times(head: NDArray[np.float64], mentions_date: bool) -> Role | None:
    """For whole numbers that spell a date, as 20191103 does, or count the seconds since 1970."""
    low, high = head.min(), head.max()
    if low < _YEARS[0] * 100:
        return None
    is_varied = len(np.unique(head)) >= _FEWEST_TELLING
    if _spell_dates(head) and (is_varied or mentions_date or low >= _YEARS[0] * 100**2):
        return Role.DATES
    for ticks in _TICKS:
        if low < _SECONDS[0] * ticks or high > _SECONDS[1] * ticks:
            continue
        span = (high - low) / ticks
        are_hours = is_varied and not (head % (_HOUR * ticks)).any()
        if are_hours or (mentions_date and span >= 1):
            return Role.DATES
        is_recent = _RECENT_SECONDS[0] * ticks <= low and high <= _RECENT_SECONDS[1] * ticks
        is_round = not (head % (1000 * ticks)).any()
        is_narrow = span <= _DECADE * 24 * _HOUR or (np.diff(head) >= 0).all()
        if is_varied and is_recent and is_narrow and span >= _HOUR and not is_round:
            return Role.SECONDS
    return None


def _spell_dates(head: NDArray[np.float64]) -> bool:
    """Whether each is a year and a month, perhaps with a day, an hour, a minute and a second."""
    fields = ((1, 12), (1, 31), (0, 24), (0, 59), (0, 59))
    n_fields = (len(str(int(head[0]))) - 4) // 2
    if n_fields > len(fields):
        return False
    rest = head
    for low, high in reversed(fields[:n_fields]):
        rest, field = np.divmod(rest, 100)
        if field.min() < low or field.max() > high:
            return False
    return bool(_YEARS[0] <= rest.min() and rest.max() <= _YEARS[1])


def _are_recent_days(head: NDArray[np.float64]) -> bool:
    """Few measurements keep to so narrow a range, unless they are round amounts."""
    is_recent = _RECENT_DAYS[0] <= head.min() and head.max() <= _RECENT_DAYS[1]
    is_narrow = len(head) >= _FEWEST_TELLING and 0 < np.ptp(head) <= _DECADE
    return bool(is_recent and is_narrow and (head % 10).any())


def role_of_cells(
    name: str, counts: Sequence[int], distinct_words: int, as_numbers: Role, levels: float = np.inf
) -> Role:
    """``counts`` is by `Kind`, and ``levels`` is how many whole numbers the column's range holds.

    A variable with words in it is an error that the reader reports.
    """
    words = counts[Kind.TEXT]
    numbers = sum(counts[: Kind.BLANK])
    are_whole = not sum(counts[Kind.EITHER : Kind.ALMOST])
    if words and numbers == counts[Kind.ALMOST]:  # also categories, as in "<18" and "18-25"
        return Role.TEXT
    if not numbers:
        return Role.EMPTY
    if _ROW_NAMES.fullmatch(name):
        return Role.IDENTIFIER
    if numbers == counts[Kind.EXPONENT] and not words:
        return Role.IDENTIFIER if _is_named_like_id(name) else Role.EXPONENTS
    if words and are_whole and _is_named_like_id(name):
        return Role.IDENTIFIER
    # Names may include a "911". A few words over and over, such as "ND", are not names.
    is_varied = distinct_words >= MANY_WORDS or (are_whole and distinct_words >= 2 * numbers)
    if words > numbers and is_varied:
        return Role.MOSTLY_TEXT
    if are_whole and levels < distinct_words:  # a category, such as the drives f, 4 and r
        return Role.MOSTLY_TEXT
    if numbers == counts[Kind.EXPONENT] and distinct_words > 2:  # the wells 1D1, 1E1 and 1F1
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
