"""The correlation circle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Model
from gpupca.plot import _inputs, _points
from gpupca.plot._arrows import arrow_names, draw_arrows, longest
from gpupca.plot._names import write_names
from gpupca.plot._text import axis_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VIEW = (1.45, 1.15)  # chosen: half the width and height, with room for names around the circle


def correlation_circle(
    model: Model,
    *,
    components: Sequence[int] = (1, 2),
    n_features: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot each feature's correlations with two components, as an arrow in the unit circle.

    An arrow reaches the circle if the two components hold all of its feature's variance.

    Parameters
    ----------
    model : Model
    components : pair of int
    n_features : int or None
        How many of the longest arrows to draw. None draws all.
    ax : matplotlib.axes.Axes, optional
    """
    model = _inputs.on_cpu(model)
    chosen = _inputs.component_pair(model, components, "A correlation circle")
    _inputs.check_feature_count(n_features)
    correlations = model.correlations[:, chosen]
    ax = _inputs.axes(ax)
    draw_circle(ax, model, correlations, chosen, n_features)
    return ax


def draw_circle(
    ax: Any, model: Model, correlations: NDArray[Any], components: Sequence[int], count: int | None
) -> None:
    """Draw the (p, 2) correlations with these components, which count from 0."""
    from matplotlib.patches import Circle

    ax.add_patch(Circle((0, 0), 1, fill=False, color="0.6"))
    ax.axvline(0, **_points.ZERO_LINE)
    ax.axhline(0, **_points.ZERO_LINE)
    correlations = np.nan_to_num(correlations)  # a constant feature has none
    features = longest(correlations, count)
    tips = correlations[features]
    names = model.labelled_loadings().rows
    write_names(ax, arrow_names(tips, [names[i] for i in features]), draw_arrows(ax, tips))

    width, height = _VIEW
    ticks = np.linspace(-1, 1, 5)
    ax.set(xticks=ticks, yticks=ticks, xlim=(-width, width), ylim=(-height, height), aspect="equal")
    ax.set_xlabel(f"Correlation with {axis_title(model, components[0])}")
    ax.set_ylabel(f"Correlation with {axis_title(model, components[1])}")
    if len(features) < model.n_features:
        ax.set_title(f"The {len(features):,} best shown of {model.n_features:,} features", size=10)
