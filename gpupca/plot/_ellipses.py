"""An ellipse around each group of points."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca.plot._colours import BLUE, Labels, find_groups

_FEWEST_ROWS = 3  # derived: fewer points lie on a line


def draw_ellipses(ax: Any, points: NDArray[Any], labels: Labels | None, level: float) -> None:
    """Outline the share ``level`` of a normal distribution fitted to each group's points."""
    if labels is None:
        _draw_ellipse(ax, points, level, BLUE)
        return
    groups = find_groups(labels.values)
    for code, colour in enumerate(groups.colours[:-1]):  # the grey rows are no group
        _draw_ellipse(ax, points[groups.codes == code], level, colour)


def _draw_ellipse(ax: Any, points: NDArray[Any], level: float, colour: Any) -> None:
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Ellipse

    if len(points) < _FEWEST_ROWS:
        return
    variances, axes = np.linalg.eigh(np.cov(points.T))
    radius_squared = -2 * np.log1p(-level)  # the quantile of chi-squared with 2 degrees of freedom
    minor, major = np.sqrt(radius_squared * variances.clip(0))
    angle = np.degrees(np.arctan2(axes[1, 1], axes[0, 1]))
    centre = tuple(points.mean(axis=0))
    ellipse = Ellipse(centre, 2 * major, 2 * minor, angle=angle, zorder=0.5)
    ellipse.set(edgecolor=colour, facecolor=to_rgba(colour, 0.08))
    ax.add_patch(ellipse)
    ax.autoscale_view()
