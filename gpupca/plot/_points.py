"""A scatter plot that stays quick and legible, whatever the number of points."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import require
from gpupca.plot import _colours as colours

SAMPLED = 20_000
FAR = 6  # standard deviations
_CELLS = 120
_FROM_EACH_GROUP = 50


def thinned(places: NDArray[Any], groups: NDArray[np.intp] | None = None) -> NDArray[np.intp]:
    """Rows to draw, shuffled so that no group hides another.

    A random sample shows the density. One row for each occupied cell of a grid, and a few of
    each group, keep the outliers and the rare groups that a sample would miss.
    """
    order = np.random.default_rng(0).permutation(len(places))
    if len(order) <= SAMPLED:
        return order
    low, span = places.min(axis=0), np.ptp(places, axis=0)
    cells = ((places - low) / np.where(span, span, 1) * (_CELLS - 1)).astype(np.intp)
    keep = np.arange(len(order)) < SAMPLED
    keep[np.unique((cells[:, 0] * _CELLS + cells[:, 1])[order], return_index=True)[1]] = True
    if groups is not None:
        shuffled = groups[order]
        for group in range(groups.max() + 1):
            keep[np.flatnonzero(shuffled == group)[:_FROM_EACH_GROUP]] = True
    return order[keep][::-1]  # the fair sample goes on top


def marker_style(places: NDArray[Any]) -> dict[str, Any]:
    """Markers shrink as they multiply, except those far out, which would be overlooked."""
    count = len(places)
    is_far = (np.abs(places - places.mean(axis=0)) > FAR * places.std(axis=0)).any(axis=1)
    return {
        "s": np.where(is_far, 28, np.clip(600 / np.sqrt(count), 4, 28)),
        "alpha": 0.85 if count < 2000 else 0.55,
        "linewidths": 0,
        "rasterized": count > 5000,  # keeps PDF and SVG files small
    }


def footnote(ax: Any, remark: str) -> None:
    ax.text(
        0.99, 0.01, remark, transform=ax.transAxes, ha="right", va="bottom", size=7, color="0.35"
    )


def scatter(ax: Any, places: NDArray[Any], labels: NDArray[Any] | None, title: str) -> int:
    """Draw finite (N, 2) places, coloured by their labels. Returns how many were drawn."""
    if labels is None:
        rows = thinned(places)
        ax.scatter(*places[rows].T, **marker_style(places[rows]))
    elif colours.is_quantity(labels):
        rows = thinned(places)
        _scatter_quantity(ax, places[rows], labels[rows], title)
    else:
        groups = colours.grouped(labels)
        rows = thinned(places, groups.codes)
        is_coloured = groups.codes[rows] < len(groups.colours) - 1
        rows = rows[np.argsort(is_coloured, kind="stable")]  # grey goes underneath
        shades = groups.colours[groups.codes[rows]]
        ax.scatter(*places[rows].T, color=shades, **marker_style(places[rows]))
        colours.add_legend(ax, groups, title)
    return len(rows)


def _scatter_quantity(ax: Any, places: NDArray[Any], values: NDArray[Any], title: str) -> None:
    from matplotlib import cm, colormaps

    dates = require("matplotlib.dates", "plot", "gpupca.plot")
    is_date = values.dtype.kind == "M"
    numbers = dates.date2num(values) if is_date else values
    shades = colormaps["viridis"].with_extremes(bad=colours.GREY)
    drawn = ax.scatter(
        *places.T, c=numbers, cmap=shades, plotnonfinite=True, **marker_style(places)
    )
    bar = ax.figure.colorbar(cm.ScalarMappable(drawn.norm, shades), ax=ax)
    bar.set_label(colours.shortened(title), **colours.PLAIN)
    if is_date:
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.AutoDateFormatter(bar.locator)
