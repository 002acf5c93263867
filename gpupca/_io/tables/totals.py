"""Rows that summarise the others, known by their values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpupca._io.tables.cells import Cells, Values, matching

_TOTAL = "((grand |sub-?)?totals?|totale|sum|summe|gesamt|insgesamt|合計|合计|итого)"
_AVERAGE = "(mean|average|avg|median|mittelwert)[.:]?"
# All chosen.
_TAIL_ROWS = 10
_SUM_TOLERANCE = 2e-3  # for parts that were rounded
_UNLIKELY = 1e-5
_MOST_COLUMNS = 0.75  # the share that must match
_TELLING = 0.1  # A cell that matches by chance more often than this proves nothing.
_REPEAT_CHANCE = 0.05  # that a cell of data repeats an extreme
_RECURRING = 3  # A name or a value that occurs this often is a category or a level.


class Totals:
    """Keeps the first row, the last few, and running statistics of those above them."""

    def __init__(self, width: int) -> None:
        self._count, self._nonzero, self._sum, self._squares = np.zeros((4, width))
        self._lowest, self._highest = np.full((2, width), np.nan)
        self._group_sum = np.zeros(width)
        self._first: tuple[int, Values] | None = None
        self._tail = np.empty((0, width))
        self._tail_lines: list[int] = []
        self._named: list[int] = []
        self._averages: list[int] = []

    def add(self, lines: list[int], labels: Cells, values: Values) -> None:
        self._first = self._first or (lines[0], values[0].copy())
        # A subtotal may be anywhere, so only rows that say so are compared with their group.
        start = 0
        for i in np.flatnonzero(matching(labels, f"(?s)(.* )?{_TOTAL}([: ].*)?").any(1)).tolist():
            group_sum = self._group_sum + np.nansum(values[start:i], 0)
            if _is_sum(values[i], group_sum) or matching(labels[i], f"{_TOTAL}:?").any():
                self._named.append(lines[i])
            self._group_sum[:] = 0
            start = i + 1
        self._group_sum += np.nansum(values[start:], 0)
        if len(self._averages) < _RECURRING:
            self._averages += [lines[i] for i in np.flatnonzero(matching(labels, _AVERAGE).any(1))]
        rows = np.vstack([self._tail, values])
        self._count_in(rows[:-_TAIL_ROWS])
        self._tail = rows[-_TAIL_ROWS:]
        self._tail_lines = [*self._tail_lines, *lines][-_TAIL_ROWS:]

    def find(self, features: list[int]) -> list[int]:
        """The lines of such rows. Call it once, after the last `add`."""
        for i, row in enumerate(self._tail):
            if self._count.max() > 2 and self._starts_statistics(i, features):
                return [*self._named, *self._tail_lines[i:]]
            if self._is_total(row, features):
                return [*self._named, self._tail_lines[i]]
            self._count_in(row[None])
        if self._first and self._is_total(2 * self._first[1], features):  # It is in the sum.
            return [*self._named, self._first[0]]
        return self._named

    def _count_in(self, rows: Values) -> None:
        self._count += (~np.isnan(rows)).sum(0)
        self._nonzero += (np.abs(rows) > 0).sum(0)
        self._sum += np.nansum(rows, 0)
        self._squares += np.nansum(rows**2, 0)
        self._lowest = np.fmin.reduce(np.vstack([self._lowest, rows]))
        self._highest = np.fmax.reduce(np.vstack([self._highest, rows]))

    def _is_total(self, row: Values, features: list[int]) -> bool:
        telling = np.where(self._nonzero > 2, row, np.nan)  # The sum of two proves nothing.
        return self._count.max() > 3 and _is_sum(telling[features], self._sum[features])

    def _starts_statistics(self, start: int, features: list[int]) -> bool:
        rows = self._tail[start:, features]
        count = self._count[features]
        mean = self._sum[features] / count
        deviation = np.sqrt((self._squares[features] - count * mean**2) / (count - 1))
        # A median, or a mean of few digits, is known only with the help of its name.
        is_named = self._tail_lines[start] in self._averages and len(self._averages) < _RECURRING
        if is_named and not (np.abs(rows[0] - mean) > deviation).any():
            return True
        last_digit = np.abs(rows) * 1e-6
        for decimals in range(6, -1, -1):
            last_digit[rows == rows.round(decimals)] = 10.0**-decimals
        moments = (mean, deviation, deviation * np.sqrt(1 - 1 / count))  # with either divisor
        is_moment = _are_near(rows, moments, last_digit)
        extremes = np.array([self._lowest[features], self._highest[features]])
        is_near = is_moment | _are_near(rows, (count, *extremes), last_digit / 2)
        chances = np.maximum(last_digit / deviation, np.where(is_moment, 0, _REPEAT_CHANCE))
        # A curve that has levelled off, or a factor of a trial, stays at its extreme.
        is_level = (rows[:, None] == self._tail[:, features]).sum(1) >= _RECURRING
        is_range = _are_both_extremes(rows, extremes, last_digit / 2)
        is_level &= not is_range
        telling = is_near & (rows != 0) & (chances < _TELLING) & (is_moment | ~is_level)
        _, distinct = np.unique(rows[telling], return_index=True)  # A repeated value adds nothing.
        starts_here = is_range or telling[0].any() or (rows[0] == count).all()
        is_block = is_near.any(1).mean() > 0.5  # Quartiles may lie among them, and match nothing.
        return bool(starts_here and is_block and chances[telling][distinct].prod() < _UNLIKELY)


def _are_near(rows: Values, statistics: Sequence[Values], tolerance: Values) -> NDArray[np.bool_]:
    """The cells that match a statistic which most of their row matches."""
    needed = _MOST_COLUMNS * np.isfinite(rows).sum(1, keepdims=True)
    matches = [np.abs(rows - statistic) <= tolerance for statistic in statistics]
    return np.any([cells & (cells.sum(1, keepdims=True) >= needed) for cells in matches], 0)


def _are_both_extremes(rows: Values, extremes: Values, tolerance: Values) -> bool:
    """Whether the rows are just the minimum and the maximum, in either order."""
    if len(rows) != 2:
        return False
    orders = (extremes, extremes[::-1])
    return any(_are_near(rows, [order], tolerance).any(1).all() for order in orders)


def _is_sum(row: Values, sums: Values) -> bool:
    """One column may match by chance, and some, such as rates, are not summed."""
    telling = np.abs(row) > 0
    matches = (np.isclose(row, sums, rtol=_SUM_TOLERANCE, atol=0) & telling).sum()
    return bool(matches >= min(2, len(row)) and 2 * matches >= telling.sum())
