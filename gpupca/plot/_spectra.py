"""Loadings as lines, for features that are samples of a curve."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca import Table
from gpupca.plot import _points
from gpupca.plot._colours import add_legend
from gpupca.plot._text import PLAIN, percent, shorten

_FEWEST_CHANNELS = 31  # chosen: a heat map names up to 30 features
# Chosen: the mean squared step between neighbours, over the variance. Unordered features give 2.
_MOST_ROUGHNESS = 0.3
_MOST_UNEVENNESS = 2  # chosen: the widest step of a spectrum's axis over its narrowest
_MOST_TICKS = 20  # chosen
# Such as 1100, 1100nm, 650.5 cm-1, or R's X1100.
_NUMBERED = re.compile(r"(?P<prefix>\D*?)(?P<number>(?:^-)?\d+(?:[.,]\d+)?)\s*(?P<unit>.*)")


class Positions(NamedTuple):
    """Where the features lie along an axis, such as that of wavelength."""

    values: NDArray[np.float64]
    prefix: str
    unit: str


def find_positions(names: Sequence[str]) -> Positions | None:
    """The numbers in the names, if they rise or fall throughout and all else is the same."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    affixes = {(match["prefix"], match["unit"]) for match in matches}
    if len(matches) < len(names) or len(affixes) != 1:
        return None
    values = np.array([float(match["number"].replace(",", ".")) for match in matches])
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps < 0).all()):
        return None
    return Positions(values, *affixes.pop())


def is_spectrum(table: Table) -> bool:
    """Whether loadings are of many numbered features, and smooth or named by wavelength."""
    if len(table.rows) < _FEWEST_CHANNELS:
        return False
    positions = find_positions(table.rows)
    if positions is None:
        return False
    first = table.values[:, 0]
    if np.mean(np.diff(first) ** 2) < _MOST_ROUGHNESS * first.var():
        return True
    steps = np.abs(np.diff(positions.values))
    only_counts = positions.values[0] in (0, 1) and (steps == 1).all()
    is_even = steps.max() <= _MOST_UNEVENNESS * steps.min()
    return bool(is_even and not only_counts and not positions.prefix)


def draw_lines(ax: Any, table: Table, shares: NDArray[Any]) -> None:
    """Draw a line for each column of loadings, whose shares of the variance are given."""
    positions = find_positions(table.rows)
    if positions is None:
        x = np.arange(len(table.rows), dtype=np.float64)
        ticks = range(0, len(x), math.ceil(len(x) / _MOST_TICKS))
        names = [shorten(table.rows[i]) for i in ticks]
        ax.set_xticks(ticks, names, rotation=40, ha="right", size=8, **PLAIN)
    else:
        x = positions.values
    unit = f" ({shorten(positions.unit)})" if positions and positions.unit else ""
    ax.set_xlabel(f"Feature{unit}", **PLAIN)
    ax.set_ylabel("Loading")
    ax.axhline(0, **_points.ZERO_LINE)
    lines = ax.plot(x, table.values, linewidth=1.2)
    for rank, line in enumerate(lines):
        line.set_zorder(2 - rank / len(lines))  # noisy late components go underneath
    if len(x) > 1:
        ax.set_xlim(x[0], x[-1])  # wavenumbers fall from left to right
    names = [
        f"{name} ({percent(share)})" for name, share in zip(table.columns, shares, strict=True)
    ]
    add_legend(ax, lines, names)
