"""Rows that describe the others, such as totals, known by their values in any labelled table."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
ReadLabels = Callable[[], Iterable[Sequence[object]]]
"""Gives the first `LABEL_ROWS` cells of each label column."""

# All chosen. Looser values refuse ordinary data, and stricter ones let summary rows be fitted.
LABEL_ROWS = 20
_HEAD_ROWS = 1000  # in which groups are looked for
_HEAD_CELLS = 40_000
_EDGE_ROWS = 10  # the longest block of statistics
_EXAMINED_CELLS = 1 << 13
_FEWEST_COLUMNS = 4
_MOST_COLUMNS = 16
_FEWEST_PARTS = 4  # of a total
_SUM_TOLERANCE = 2e-3  # for parts that were rounded
_UNLIKELY = 1e-5
_UNLIKELY_SUM = 1e-2  # of a chance that is a generous bound
_UNLIKELY_AGAIN = 1e-2  # once one group has had its summary
_MOST_CELLS = 0.75  # the share of a row that must match
_TELLING = 0.1  # A cell that matches by chance more often than this proves nothing.
_REPEAT_CHANCE = 0.05  # that a cell of data repeats an extreme
_RECURRING = 3  # A name or a value that occurs this often is a category or a level.
_DATE = re.compile(r"\d{4}.*|\d\d?[-/. ]\w+[-/. ]\d\d.*|\w{1,9}[-/. ]+\d\d(\d\d)?")
_NO_LABEL = ("", "nan", "NaT", "None", "<NA>", "NA")


def examined(n_rows: int, n_columns: int) -> list[int]:
    """The variables to look at. A summary shows in a few, and each one costs a pass."""
    wanted = min(max(_EXAMINED_CELLS // max(1, n_rows), _FEWEST_COLUMNS), _MOST_COLUMNS)
    return np.linspace(0, n_columns - 1, min(wanted, n_columns)).round().astype(int).tolist()


class _Statistics(NamedTuple):
    """Of each column. With two axes, each row has those of another set of rows."""

    n: Values
    total: Values
    squares: Values
    lowest: Values
    highest: Values

    @classmethod
    def of(cls, rows: Values) -> _Statistics:
        n = np.full(rows.shape[1], float(len(rows)))
        lowest = np.fmin.reduce(rows, initial=np.inf)
        highest = np.fmax.reduce(rows, initial=-np.inf)
        total = rows.sum(0)
        if np.isnan(total).any():
            is_gap = np.isnan(rows)
            n -= is_gap.sum(0)
            rows = np.where(is_gap, 0, rows)
            total = rows.sum(0)
        return cls(n, total, np.einsum("ij,ij->j", rows, rows), lowest, highest)

    @classmethod
    def before_each(cls, rows: Values) -> _Statistics:
        above = np.full_like(rows, np.nan)
        above[1:] = rows[:-1]
        is_gap = np.isnan(above)
        filled = np.where(is_gap, 0, above)
        sums = (np.cumsum(terms, 0, np.float64) for terms in (~is_gap, filled, filled**2))
        n, total, squares = sums
        return cls(n, total, squares, np.fmin.accumulate(above), np.fmax.accumulate(above))

    def plus(self, other: _Statistics) -> _Statistics:
        return _Statistics(
            self.n + other.n,
            self.total + other.total,
            self.squares + other.squares,
            np.fmin(self.lowest, other.lowest),
            np.fmax(self.highest, other.highest),
        )

    def at(self, index: Any) -> _Statistics:
        return _Statistics(*(field[index] for field in self))

    def moments(self) -> tuple[Values, Values, Values]:
        """The mean, and the deviation with either divisor."""
        mean = self.total / self.n
        deviation = np.sqrt((self.squares - self.n * mean**2) / (self.n - 1))
        return mean, deviation, deviation * np.sqrt(1 - 1 / self.n)


class Summaries:
    """Keeps the first rows, the last few, and statistics of those between them."""

    def __init__(self, width: int) -> None:
        self._head_rows = min(_HEAD_ROWS, max(_EDGE_ROWS, _HEAD_CELLS // max(1, width)))
        self._head = np.empty((0, width))
        self._tail = np.empty((0, width))
        self._head_lines: list[int] = []
        self._tail_lines: list[int] = []
        self._between = _Statistics.of(self._head)
        self._peaks = np.zeros(width)  # of the rows between, each column's value farthest from 0
        self._peak_lines = np.zeros(width, np.int64)

    @np.errstate(all="ignore")
    def add(self, lines: Sequence[int], values: Values) -> None:
        """The next rows, with the numbers by which `find` is to name them."""
        room = self._head_rows - len(self._head)
        if room:
            self._head = np.vstack([self._head, values[:room]])
            self._head_lines += lines[:room]
        lines = lines[room:]
        values = values[room:]
        self._count_in(lines[:-_EDGE_ROWS], values[:-_EDGE_ROWS])
        last_lines = [*self._tail_lines, *lines[-_EDGE_ROWS:]]
        last = np.vstack([self._tail, values[-_EDGE_ROWS:]])
        self._count_in(last_lines[:-_EDGE_ROWS], last[:-_EDGE_ROWS])
        self._tail_lines = last_lines[-_EDGE_ROWS:]
        self._tail = last[-_EDGE_ROWS:]

    def _count_in(self, lines: Sequence[int], rows: Values) -> None:
        if not len(rows):
            return
        new = _Statistics.of(rows)
        self._between = self._between.plus(new)
        peaks = np.where(new.highest > -new.lowest, new.highest, new.lowest)
        higher = np.flatnonzero((np.abs(peaks) > np.abs(self._peaks)) & (new.n > 0))
        if not higher.size:
            return
        self._peaks[higher] = peaks[higher]
        places = (rows == peaks).argmax(0)[higher]
        self._peak_lines[higher] = [lines[i] for i in places.tolist()]

    @np.errstate(all="ignore")
    def find(
        self, columns: Sequence[int], read_labels: ReadLabels, averages: Collection[int] = ()
    ) -> list[int]:
        """The lines of such rows. ``averages`` are the lines whose label says "Mean"."""
        lines = [*self._head_lines, *self._tail_lines]
        columns = list(columns)
        if not lines or not columns:
            return []
        # By columns, since NumPy is slow to reduce along short rows.
        rows = np.asfortranarray(np.vstack([self._head, self._tail])[:, columns])
        digits = _last_digits(rows)
        between = self._between.at(columns)
        is_whole = not between.n.any()
        unbroken = len(rows) if is_whole else len(self._head)
        is_average = np.isin(lines, list(averages) if len(averages) < _RECURRING else [])

        found = [lines[i] for i in _codes_above_dates(rows, read_labels)]
        found += [lines[i] for i in _after_groups(rows[:unbroken], digits[:unbroken])]
        if is_whole and not found:
            found += [lines[-1 - i] for i in _after_groups(rows[::-1], digits[::-1])]
        found += [lines[i] for i in _last_block(rows, digits, between, is_average)]
        on_top = _last_block(rows[::-1], digits[::-1], between, is_average[::-1])
        if on_top and (
            is_average[: len(on_top)].any() or _leads(len(on_top), rows, digits, between)
        ):
            found += lines[: len(on_top)]

        whole = between.plus(_Statistics.of(rows))
        if not is_whole:  # Among so many rows, a total is the peak of most columns.
            peak_lines = self._peak_lines[columns]
            line = statistics.mode(peak_lines.tolist())
            peaks = np.where(peak_lines == line, self._peaks[columns], 0)[None]
            lines.append(line)
            rows = np.vstack([rows, peaks])
            digits = np.vstack([digits, _last_digits(peaks)])
        found += [lines[i] for i in _totals(rows, digits, whole)]
        return sorted(set(found))


def _last_digits(rows: Values) -> Values:
    """The unit of each cell's last digit."""
    digits = np.abs(rows) * 1e-6
    for decimals in range(6, -1, -1):
        is_rounded = rows == rows.round(decimals)
        if not is_rounded.any():
            break
        digits[is_rounded] = 10.0**-decimals
    return digits


def _are_near(rows: Values, targets: Sequence[Values], tolerance: Values) -> Mask:
    """The cells that match a statistic which most of their row matches."""
    near = np.zeros_like(rows, bool)
    for statistic in targets:
        cells = np.abs(rows - statistic) <= tolerance
        if cells.any():
            needed = _MOST_CELLS * np.isfinite(rows).sum(1, keepdims=True)
            near |= cells & (cells.sum(1, keepdims=True) >= needed)
    return near


def are_sums(rows: Values, sums: Values) -> Mask:
    """The cells that match, in rows where half do: some columns, such as rates, are not summed."""
    cells = (np.abs(rows - sums) <= _SUM_TOLERANCE * np.abs(sums)) & (rows != 0)
    if not cells.any():
        return cells
    telling = (np.isfinite(rows) & ((rows != 0) | (sums != 0))).sum(1, keepdims=True)
    matches = cells.sum(1, keepdims=True)
    return cells & (matches >= min(2, rows.shape[1])) & (2 * matches >= telling)


def _chance_of_sum(row: Values, digits: Values, parts: _Statistics, cells: Mask) -> float:
    """That a row of data falls so near the sums: by Chebyshev, a sum far from the mean is rare."""
    mean, deviation, _ = parts.moments()
    deviation = np.fmax(deviation, digits)
    width = np.maximum(digits, 2 * _SUM_TOLERANCE * np.abs(row))
    chances = np.fmin(1, width / deviation) * np.fmin(1, (deviation / (row - mean)) ** 2)
    has_one_part = np.isclose(row**2, parts.squares, rtol=_SUM_TOLERANCE, atol=0)
    telling = cells & ~has_one_part
    _, distinct = np.unique(row[telling], return_index=True)  # A repeated value adds nothing.
    return float(chances[telling][distinct].prod())


def _totals(rows: Values, digits: Values, whole: _Statistics) -> list[int]:
    """A total, wherever it stands, is half of each column's sum."""
    n = whole.n.max()
    cells = are_sums(rows, whole.total - rows)
    found = []
    for i in np.flatnonzero(cells.any(1) & (n > _FEWEST_PARTS)).tolist():
        row = rows[i]
        rest = whole._replace(n=whole.n - 1, total=whole.total - row)
        rest = rest._replace(squares=whole.squares - row**2)
        if n * _chance_of_sum(row, digits[i], rest, cells[i]) < _UNLIKELY_SUM:
            found.append(i)
    return found


def _after_groups(rows: Values, digits: Values) -> list[int]:
    """Sums, means and deviations of the rows since the last such summary."""
    found: list[int] = []
    start = 0
    while block := _after_first_group(rows, digits, start):
        found += block
        start = block[-1] + 1
    if len(found) != 1:
        return found
    # One mean may be the centre of a design or of a cycle, and 0, 1, 2 are followed by their sum.
    (i,) = found
    is_sum = are_sums(rows[i : i + 1], np.nansum(rows[:i], 0)).any()
    return found if is_sum and i > _RECURRING else []


def _after_first_group(table: Values, table_digits: Values, start: int) -> list[int]:
    rows = table[start:]
    digits = table_digits[start:]
    if len(rows) <= _RECURRING:
        return []
    above = _Statistics.before_each(rows)
    are_close = are_sums(rows, above.total) | _are_near(rows, above.moments(), digits)
    for i in np.flatnonzero(are_close.any(1)).tolist():
        if i < _RECURRING or _is_repeated(rows[i], digits[i], table):
            continue
        span = slice(i, i + _EDGE_ROWS)
        length, chance = _judge_block(rows[span], digits[span], rows[:i], table)
        if chance < (_UNLIKELY_AGAIN if start else _UNLIKELY) / i:  # i groups have been tried
            return list(range(start + i, start + i + length))
    return []


def _is_repeated(row: Values, digits: Values, table: Values) -> bool:
    """A row that comes again is data: the centre of a design, or of a cycle."""
    return bool((np.abs(table - row) <= digits / 2).all(1).sum() > 1)


def _judge_block(rows: Values, digits: Values, group: Values, table: Values) -> tuple[int, float]:
    """How many of the rows are statistics of the group, and the chance that data does as well."""
    parts = _Statistics.of(group)
    moments = parts.moments()
    is_sum = are_sums(rows, parts.total)
    is_moment = _are_near(rows, moments, digits)
    others = (parts.n, parts.lowest, parts.highest, np.median(group, 0))
    is_statistic = (is_sum | is_moment | _are_near(rows, others, digits / 2)).any(1)
    length = int(np.logical_and.accumulate(is_statistic).sum())
    chance = 1.0
    for i in range(length):
        if is_sum[i].any():
            chance *= _chance_of_sum(rows[i], digits[i], parts, is_sum[i])
        elif (cells := is_moment[i] & (rows[i] != 0)).any():
            # Data may stay near a level for a while, and its columns may move together.
            by_column = np.fmin(1, digits[i] / moments[1])[cells].prod()
            chance *= max(by_column, _chance_of_point(table[:, cells] / digits[i, cells]))
    return length, chance


def _chance_of_point(rows: Values) -> float:
    """About the share of the rows that fall in a unit box at their centre."""
    finite = np.where(np.isfinite(rows), rows, np.nan)
    centred = np.nan_to_num(finite - np.nanmean(finite, 0))
    deviations = np.linalg.svd(centred, compute_uv=False) / np.sqrt(len(rows))
    return float(1 / np.maximum(deviations, 1).prod())


def _last_block(rows: Values, digits: Values, between: _Statistics, is_average: Mask) -> range:
    """The last rows, if they are statistics of all the others."""
    first = max(0, len(rows) - _EDGE_ROWS)
    edge = rows[first:]
    earlier = between.plus(_Statistics.of(rows[:first]))
    above = _Statistics.before_each(edge).plus(earlier)
    known = (*above.moments(), above.n, above.lowest, above.highest)
    may_start = _are_near(edge, known, digits[first:]).any(1) | is_average[first:]
    for i in np.flatnonzero(may_start & (above.n.max(1) > 2)).tolist():
        mean, deviation, _ = above.at(i).moments()
        # A median, or a mean of few digits, is known only with the help of its name.
        is_named = is_average[first + i] and not (np.abs(edge[i] - mean) > deviation).any()
        if is_named or _are_statistics(edge[i:], digits[first + i :], above.at(i), edge):
            return range(first + i, len(rows))
    return range(0)


def _leads(length: int, rows: Values, digits: Values, between: _Statistics) -> bool:
    """Whether the first rows hold a mean or a deviation. Sorted data begins with its extremes."""
    rest = between.plus(_Statistics.of(rows[length:]))
    has_moment = _are_near(rows[:length], rest.moments(), digits[:length]).any()
    return bool(has_moment and rest.n.max() > length and not _is_repeated(rows[0], digits[0], rows))


def _are_statistics(rows: Values, digits: Values, above: _Statistics, edge: Values) -> bool:
    moments = above.moments()
    is_moment = _are_near(rows, moments, digits)
    extremes = np.array([above.lowest, above.highest])
    is_near = is_moment | _are_near(rows, (above.n, *extremes), digits / 2)
    chances = np.maximum(digits / moments[1], np.where(is_moment, 0, _REPEAT_CHANCE))
    # A curve that has levelled off, or a factor of a trial, stays at its extreme.
    is_level = (rows[:, None] == edge).sum(1) >= _RECURRING
    is_range = _are_both_extremes(rows, extremes, digits / 2)
    is_level &= not is_range
    telling = is_near & (rows != 0) & (chances < _TELLING) & (is_moment | ~is_level)
    _, distinct = np.unique(rows[telling], return_index=True)  # A repeated value adds nothing.
    starts_here = is_range or telling[0].any() or (rows[0] == above.n).all()
    is_block = is_near.any(1).mean() > 0.5  # Quartiles may lie among them, and match nothing.
    return bool(starts_here and is_block and chances[telling][distinct].prod() < _UNLIKELY)


def _are_both_extremes(rows: Values, extremes: Values, tolerance: Values) -> bool:
    """Whether the rows are just the minimum and the maximum, in either order."""
    if len(rows) != 2:
        return False
    orders = (extremes, extremes[::-1])
    return any(_are_near(rows, [order], tolerance).any(1).all() for order in orders)


def _codes_above_dates(rows: Values, read_labels: ReadLabels) -> range:
    """First rows of whole numbers that have a word where every other row has its date."""
    is_whole = (rows[:_RECURRING] % 1 > 0).sum(1) == 0
    if not is_whole[0]:
        return range(0)
    for column in read_labels():
        texts = [text for cell in column if (text := str(cell).strip()) not in _NO_LABEL]
        is_date = [bool(_DATE.fullmatch(text)) for text in texts]
        if len(texts) == len(column) and sum(is_date) >= _RECURRING:
            n_words = is_date.index(True)
            is_word = not re.search(r"\d", "".join(texts[:n_words]))
            are_codes = 0 < n_words <= _RECURRING and is_whole[:n_words].all()
            if is_word and are_codes and all(is_date[n_words:]):
                return range(n_words)
    return range(0)
