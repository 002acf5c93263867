"""Measurements as Markdown tables."""

import statistics
from itertools import groupby
from typing import NamedTuple

from gpupca._backends import HOST
from gpupca._check import page


class Row(NamedTuple):
    table: str
    case: str
    contender: str
    seconds: float
    peak: int | None = None
    error: float | None = None
    allowed: float | None = None

    @property
    def misses(self):
        return self.error is not None and not self.error <= self.allowed


def machine():
    return f"{page.processor()}; gpupca's kernels {HOST.kernels.description}; {page.versions()}"


def best_of_turns(rows):
    best = {}
    for row in rows:
        first = best.setdefault(row[:3], row)
        best[row[:3]] = first._replace(seconds=min(first.seconds, row.seconds))
    return list(best.values())


def _line(row, ours):
    error = "" if row.error is None else f"{row.error:.0e}{' (outside)' * row.misses}"
    peak = "" if row.peak is None else f"{row.peak / 1e6:.0f} MB"
    return [
        row.case,
        row.contender,
        page.duration(row.seconds),
        f"{row.seconds / ours:.2f}",
        peak,
        error,
    ]


def tables(rows, baseline="gpupca"):
    """A table for each kind of work. The ratio is a contender's time over the baseline's."""
    rows, parts = best_of_turns(rows), [machine()]
    order = list(dict.fromkeys(key for row in rows for key in (row.table, row[:2])))
    rows.sort(key=lambda row: (order.index(row.table), order.index(row[:2])))
    for title, group in groupby(rows, lambda row: row.table):
        group = list(group)
        ours = {row.case: row.seconds for row in reversed(group)}
        ours |= {row.case: row.seconds for row in group if row.contender == baseline}
        header = ["Case", "Contender", "Time", "Ratio", "Extra memory", "Eigenvalue error"]
        parts += [f"## {title}", page.table(header, [_line(row, ours[row.case]) for row in group])]
        ratios = [r.seconds / ours[r.case] for r in group if r.contender == "scikit-learn"]
        if title == "fit" and ratios:
            mean, least = statistics.geometric_mean(ratios), min(ratios)
            parts.append(
                f"Against scikit-learn's default: geometric mean {mean:.2f}x, least {least:.2f}x."
            )
    return "\n\n".join(parts) + "\n"
