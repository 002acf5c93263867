"""Rows that summarise the others, known by their values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpupca._io.tables.cells import Cells

Values = NDArray[np.float64]

_TOTAL = "(grand |sub-?)?totals?|totale|sum|summe|gesamt|insgesamt|合計|合计|итого"
# All chosen.
_TAIL_ROWS = 10
_SUM_TOLERANCE = 2e-3  # for parts that were rounded
_UNLIKELY = 1e-5
_MOST_COLUMNS = 0.75  # the share that must match
_TELLING = 0.1  # A cell that matches by chance more often than this proves nothing.
_REPEAT_CHANCE = 0.05  # that a cell of data repeats an extreme


class Totals:
    """Keeps the first row, the last few, and running statistics of the rest."""

    def __init__(self, width: int) -> None:
        self._tail = np.empty((0, width))
        self._tail_lines: list[int] = []
        self._first: tuple[int, Values] | None = None
        self._above = _Statistics(width)
        self._group_sums = np.zeros(width)
        self._named: list[int] = []
        self._averages: list[int] = []

    def add(self, lines: Sequence[int], cells: Cells, values: Values) -> None:
        """``cells`` need hold only the columns with words."""
        self._first = self._first or (lines[0], values[0].copy())
        # A subtotal may be anywhere, so only rows that say so are compared with their group.
        start = 0
        mentions_total = cells.contain(rf"(?i)(^| )({_TOTAL})(:| |$)").any(1)
        is_just_total = cells.contain(f"(?i)^({_TOTAL}):?$").sum(1) > 0
        for i in np.flatnonzero(mentions_total).tolist():
            sums = self._group_sums + np.nansum(values[start:i], 0)
            if is_just_total[i] or _is_sum(values[i], sums):
                self._named.append(lines[i])
            self._group_sums[:] = 0
            start = i + 1
        self._group_sums += np.nansum(values[start:], 0)
        is_average = cells.contain("(?i)^(mean|average|avg|median|mittelwert)[.:]?$").any(1)
        self._averages += np.array(lines)[is_average][: 3 - len(self._averages)].tolist()
        rows = np.vstack([self._tail, values])
        self._above.add(rows[:-_TAIL_ROWS])
        self._tail = rows[-_TAIL_ROWS:]
        self._tail_lines = [*self._tail_lines, *lines][-_TAIL_ROWS:]

    def find(self, features: list[int]) -> list[int]:
        """The lines of such rows. Call it once, after the last `add`."""
        above = self._above
        for i, row in enumerate(self._tail):
            if above.count.max() > 2:  # The sum of a row or two proves nothing.
                rest = self._tail[i:, features]
                chances = np.array([above.chances_of(values, features) for values in rest])
                matches = chances.min(1) < 1
                # Each statistic counts once. Quartiles may lie among them, and match nothing.
                is_block = matches[0] and matches.mean() > 0.5
                is_summary = is_block and chances.min(0).prod() < _UNLIKELY
                # A median, or a mean of few digits, needs its name too. A category would recur.
                if self._tail_lines[i] in self._averages and len(self._averages) < 3:
                    is_summary |= above.is_central(row, features)
                if is_summary:
                    return sorted({*self._named, *self._tail_lines[i:]})
                if above.are_summed_by(row, features):
                    return sorted({*self._named, self._tail_lines[i]})
            above.add(row[None])
        if self._first and above.are_summed_by(2 * self._first[1], features):
            return sorted({*self._named, self._first[0]})
        return self._named


class _Statistics:
    def __init__(self, width: int) -> None:
        self.count, self._nonzero, self._sum, self._squares = np.zeros((4, width))
        self._lowest, self._highest = np.full((2, width), np.nan)

    def add(self, rows: Values) -> None:
        self.count += (~np.isnan(rows)).sum(0)
        self._nonzero += (np.abs(rows) > 0).sum(0)
        self._sum += np.nansum(rows, 0)
        self._squares += np.nansum(rows**2, 0)
        self._lowest = np.fmin.reduce(np.vstack([self._lowest, rows]))
        self._highest = np.fmax.reduce(np.vstack([self._highest, rows]))

    def are_summed_by(self, row: Values, features: list[int]) -> bool:
        telling = np.where(self._nonzero > 2, row, np.nan)
        return self.count.max() > 3 and _is_sum(telling[features], self._sum[features])

    def _mean_and_deviation(self, features: list[int]) -> tuple[Values, Values]:
        count = self.count[features]
        mean = self._sum[features] / count
        return mean, np.sqrt((self._squares[features] - count * mean**2) / (count - 1))

    def is_central(self, row: Values, features: list[int]) -> bool:
        mean, deviation = self._mean_and_deviation(features)
        return not (np.abs(row[features] - mean) > deviation).any()

    def chances_of(self, row: Values, features: list[int]) -> list[float]:
        """That a row of data is as near as this to the count, mean, deviation and extremes."""
        count = self.count[features]
        mean, deviation = self._mean_and_deviation(features)
        last_digit = np.abs(row) * 1e-6
        for decimals in range(6, -1, -1):
            last_digit[row == row.round(decimals)] = 10.0**-decimals
        chance = last_digit / deviation
        # The deviation may have either divisor.
        off = np.minimum(np.abs(row - deviation), np.abs(row - deviation * np.sqrt(1 - 1 / count)))
        repeat = np.maximum(chance, _REPEAT_CHANCE)
        return [
            _TELLING if (row == count).all() else 1.0,
            _joint_chance(row, np.abs(row - mean) <= last_digit, chance),
            _joint_chance(row, off <= last_digit, chance),
            _joint_chance(row, row == self._lowest[features], repeat),
            _joint_chance(row, row == self._highest[features], repeat),
        ]


def _joint_chance(row: Values, is_near: NDArray[np.bool_], chances: Values) -> float:
    if is_near.sum() < _MOST_COLUMNS * np.isfinite(row).sum():
        return 1.0
    telling = is_near & (row != 0) & (chances < _TELLING)
    _, distinct = np.unique(row[telling], return_index=True)  # A repeated value adds nothing.
    return float(chances[telling][distinct].prod())


def _is_sum(row: Values, sums: Values) -> bool:
    """One column may match by chance, and some, such as rates, are not summed."""
    telling = np.abs(row) > 0
    matches = (np.isclose(row, sums, rtol=_SUM_TOLERANCE, atol=0) & telling).sum()
    return bool(matches >= min(2, len(row)) and 2 * matches >= telling.sum())
