"""Writes names beside points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca.plot._text import PLAIN, shorten

_BACKED = {"boxstyle": "square,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.7}


def _spread(heights: NDArray[Any], gap: float) -> NDArray[Any]:
    """Ascending heights, moved apart evenly until neighbours are `gap` apart."""
    steps = gap * np.arange(len(heights))
    upwards = np.maximum.accumulate(heights - steps)
    downwards = np.minimum.accumulate((heights - steps)[::-1])[::-1]
    return (upwards + downwards) / 2 + steps


def name_points(
    ax: Any, places: NDArray[Any], names: Sequence[str], rightwards: NDArray[Any], colour: str
) -> None:
    """Write names beside places, clear of each other. The axes' limits must be final."""
    fractions = (ax.transData - ax.transAxes).transform(places)
    gap = 12 / (ax.bbox.height * 72 / ax.figure.dpi)
    for side in (1, -1):
        ours = np.flatnonzero(rightwards == (side > 0))
        ours = ours[np.argsort(fractions[ours, 1])]
        heights = _spread(fractions[ours, 1], gap)
        heights -= heights.max(initial=0.97) - 0.97
        for i, height in zip(ours.tolist(), heights, strict=True):
            ax.annotate(
                shorten(names[i], 20),
                places[i],
                (fractions[i, 0] + side * 0.025, height),
                textcoords="axes fraction",
                ha="left" if side > 0 else "right",
                va="center",
                size=8,
                color=colour,
                bbox=_BACKED,
                arrowprops={"arrowstyle": "-", "lw": 0.4, "relpos": (side < 0, 0.5), "shrinkA": 0},
                **PLAIN,
            )
