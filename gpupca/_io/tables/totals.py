"""Rows whose labels call them totals or averages, for those that the values alone cannot prove."""

from __future__ import annotations

import numpy as np

from gpupca._io.summaries import are_sums
from gpupca._io.tables.cells import Cells, Values, matching

_TOTAL = "((grand |sub-?)?totals?|totale|sum|summe|gesamt|insgesamt|合計|合计|итого)"
_AVERAGE = "(mean|average|avg|median|mittelwert)[.:]?"
_MOST_AVERAGES = 3  # chosen: enough to tell that the word is a category


class NamedRows:
    def __init__(self, width: int) -> None:
        self.totals: list[int] = []
        self.averages: list[int] = []
        self._group_sum = np.zeros(width)

    def add(self, lines: list[int], labels: Cells, values: Values) -> None:
        start = 0
        for i in np.flatnonzero(matching(labels, f"(?s)(.* )?{_TOTAL}([: ].*)?").any(1)).tolist():
            group_sum = self._group_sum + np.nansum(values[start:i], 0)
            is_sum = are_sums(values[i : i + 1], group_sum).any()
            if is_sum or matching(labels[i], f"{_TOTAL}:?").any():
                self.totals.append(lines[i])
            self._group_sum[:] = 0
            start = i + 1
        self._group_sum += np.nansum(values[start:], 0)
        if len(self.averages) < _MOST_AVERAGES:
            self.averages += [lines[i] for i in np.flatnonzero(matching(labels, _AVERAGE).any(1))]
