"""A scatter plot that stays quick and legible, whatever the number of points."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError
from gpupca._errors import require
from gpupca.plot._colours import GREY, Labels, add_legend, find_groups
from gpupca.plot._text import PLAIN, shorten

ZERO_LINE: dict[str, Any] = {"color": "0.85", "linewidth": 0.8, "zorder": 0}
# Standard deviations beyond which a point must not be overlooked. If larger, outliers are drawn
# small or not at all; if smaller, ordinary tails stand out.
FAR = 6
# More points only darken the picture; fewer show the density poorly.
_SAMPLED = 20_000
# Along each axis, so that a cell is about as large as a marker. More keep points that lie on each
# other; fewer drop points that would be seen.
_GRID_CELLS = 120
# More make a rare group look common; fewer do not show its shape.
_FROM_EACH_GROUP = 50
# Areas, in square points. Larger markers hide each other; smaller ones are hard to see.
_LARGEST_MARKER = 28
_SMALLEST_MARKER = 4
_MARKER_OF_ONE_POINT = 600
# If higher, a dense cloud is one blot; if lower, a sparse one is faint.
_MOST_OPAQUE_POINTS = 2000
# If higher, PDF and SVG files are large and slow; if lower, small plots blur when enlarged.
_MOST_VECTOR_POINTS = 5000


def complete_rows(values: NDArray[Any]) -> NDArray[np.intp]:
    """The rows that can be drawn. There must be one."""
    rows = np.flatnonzero(np.isfinite(values).all(axis=1))
    if not len(rows):
        raise InputError("There is no complete row to plot. Pass rows without missing values.")
    return rows


def thin(points: NDArray[Any], groups: NDArray[np.intp] | None = None) -> NDArray[np.intp]:
    """Rows to draw, shuffled so that no group hides another.

    A random sample shows the density. One row for each occupied cell of a grid, and a few of
    each group, keep the outliers and the rare groups that a sample would miss.
    """
    order = np.random.default_rng(0).permutation(len(points))
    if len(order) <= _SAMPLED:
        return order
    keep = np.arange(len(order)) < _SAMPLED

    extent = np.ptp(points, axis=0)
    fractions = (points - points.min(axis=0)) / np.where(extent, extent, 1)
    column, row = (fractions * (_GRID_CELLS - 1)).astype(np.intp).T
    cells = column * _GRID_CELLS + row
    _, first_in_cell = np.unique(cells[order], return_index=True)
    keep[first_in_cell] = True

    if groups is not None:
        shuffled = groups[order]
        for group in range(groups.max() + 1):
            keep[np.flatnonzero(shuffled == group)[:_FROM_EACH_GROUP]] = True
    return order[keep][::-1]  # the fair sample goes on top


def marker_style(points: NDArray[Any]) -> dict[str, Any]:
    """Markers shrink as they multiply, except those far out, which would be overlooked."""
    count = len(points)
    is_far = (np.abs(points - points.mean(axis=0)) > FAR * points.std(axis=0)).any(axis=1)
    area = np.clip(_MARKER_OF_ONE_POINT / np.sqrt(count), _SMALLEST_MARKER, _LARGEST_MARKER)
    return {
        "s": np.where(is_far, _LARGEST_MARKER, area),
        "alpha": 0.85 if count < _MOST_OPAQUE_POINTS else 0.55,
        "linewidths": 0,
        "rasterized": count > _MOST_VECTOR_POINTS,  # keeps PDF and SVG files small
    }


def note_hidden_rows(ax: Any, given: int, complete: int, drawn: int) -> None:
    """Say in a corner why there are fewer points than rows, if there are."""
    remarks = []
    if drawn < complete:
        remarks.append(f"{complete:,} rows, thinned where dense")
    if complete < given:
        remarks.append(f"rows with gaps, not shown: {given - complete:,}")
    if remarks:
        note = "; ".join(remarks)
        ax.text(
            0.99, 0.01, note, transform=ax.transAxes, ha="right", va="bottom", size=7, color="0.35"
        )


def scatter(ax: Any, points: NDArray[Any], labels: Labels | None) -> int:
    """Draw finite (N, 2) points, coloured by their labels. Returns how many were drawn."""
    if labels is None:
        rows = thin(points)
        ax.scatter(*points[rows].T, **marker_style(points[rows]))
        return len(rows)
    if labels.is_quantity:
        return _scatter_quantity(ax, points, labels)
    return _scatter_groups(ax, points, labels)


def _scatter_groups(ax: Any, points: NDArray[Any], labels: Labels) -> int:
    from matplotlib.lines import Line2D

    groups = find_groups(labels.values)
    rows = thin(points, groups.codes)
    is_coloured = groups.codes[rows] < len(groups.colours) - 1
    rows = rows[np.argsort(is_coloured, kind="stable")]  # grey goes underneath
    colours = groups.colours[groups.codes[rows]]
    ax.scatter(*points[rows].T, color=colours, **marker_style(points[rows]))
    keys = [Line2D([], [], ls="", marker="o", color=colour) for colour in groups.colours]
    add_legend(ax, keys[: len(groups.names)], groups.names, labels.title)
    return len(rows)


def _scatter_quantity(ax: Any, points: NDArray[Any], labels: Labels) -> int:
    from matplotlib import cm, colormaps

    dates = require("matplotlib.dates", "plot", "gpupca.plot")
    rows = thin(points)
    numbers = labels.values[rows]
    is_date = numbers.dtype.kind == "M"
    if is_date:
        numbers = dates.date2num(numbers)
    shades = colormaps["viridis"].with_extremes(bad=GREY)
    drawn = ax.scatter(
        *points[rows].T, c=numbers, cmap=shades, plotnonfinite=True, **marker_style(points[rows])
    )
    bar = ax.figure.colorbar(cm.ScalarMappable(drawn.norm, shades), ax=ax)
    bar.set_label(shorten(labels.title), **PLAIN)
    if is_date:
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.AutoDateFormatter(bar.locator)
    return len(rows)
