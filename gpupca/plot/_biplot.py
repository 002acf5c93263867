"""Features as arrows from the origin: the biplot and the correlation circle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpupca import Model
from gpupca.plot import _inputs, _points
from gpupca.plot._colours import RED
from gpupca.plot._inputs import PerRow
from gpupca.plot._names import Name, row_names, write_names
from gpupca.plot._scores import Rows, draw_points, score_rows
from gpupca.plot._text import axis_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The longest arrow, as a share of the farthest score. Longer arrows squeeze the points; shorter
# ones are lost among them.
_ARROW_REACH = 0.8
# The view's size over that of its contents. More shrinks them; less leaves no room for names.
_ROOM_FOR_NAMES = np.array([1.28, 1.1])

# Half the width and height. More shrinks the circle; less leaves no room for names around it.
_CIRCLE_VIEW = (1.45, 1.15)

# Points for names to avoid. More are slower; with fewer, a name fits between two of them.
_SAMPLES_ALONG_AN_ARROW = 40
_NAME_STYLE = {
    "size": 8,
    "color": RED,
    "weight": "bold",
    "bbox": {"boxstyle": "square,pad=0", "fc": "white", "ec": "none", "alpha": 0.6},
}


def biplot(
    model: Model,
    X: object,
    labels: PerRow | None = None,
    *,
    components: Sequence[int] = (1, 2),
    n_features: int | None = 15,
    names: PerRow | Literal[False] | None = None,
    ellipses: bool | float = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores, with an arrow for each feature's loadings, which the top axis measures.

    Parameters
    ----------
    model : Model
        With at least two components.
    X : any input of `Model.transform`
        The data, not its scores.
    labels : array of shape (N,), optional
        Colours the rows, as in `scores`.
    components : pair of int
        Numbered from 1.
    n_features : int or None
        How many of the longest arrows to draw. None draws all.
    names : array of shape (N,) or False, optional
        What to write beside the points, as in `scores`.
    ellipses : bool or float
        Outline this share of each group, taken as normal. True means 0.95.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.
    """
    cpu_model = _inputs.on_cpu(model)
    chosen = _inputs.component_pair(model, components, "A biplot")
    _inputs.check_feature_count(n_features)
    rows = score_rows(model, X, chosen, labels, names)
    level = _inputs.ellipse_level(ellipses, rows.labels, len(chosen))
    ax = _inputs.axes(ax)
    _draw_biplot(ax, cpu_model, rows, chosen, n_features, level)
    return ax


def _draw_biplot(
    ax: Any,
    model: Model,
    rows: Rows,
    components: list[int],
    count: int | None,
    level: float | None,
) -> None:
    points, names = draw_points(ax, model, rows, components, level)
    table = model.labelled_loadings()
    vectors = table.values[:, components]
    features = _longest(vectors, count)
    stretch = _ARROW_REACH * (np.abs(points).max() or 1.0) / (np.abs(vectors).max() or 1.0)
    tips = vectors[features] * stretch
    shafts = _draw_arrows(ax, tips)
    _frame(ax, np.vstack([shafts, ax.dataLim.get_points()]))

    feature_names = _arrow_names(tips, [table.rows[i] for i in features])
    obstacles = np.vstack([points[_points.thin(points)], shafts])
    write_names(ax, feature_names + row_names(points, names), obstacles)
    top = ax.secondary_xaxis("top", functions=(lambda x: x / stretch, lambda x: x * stretch))
    title = "Loading"
    if len(features) < len(vectors):
        title += f" (the {len(features)} longest of {len(vectors):,})"
    top.set_xlabel(title, color=RED)
    top.tick_params(colors=RED)


def _frame(ax: Any, contents: NDArray[Any]) -> None:
    """Fill the Axes with these points at equal scales, which keep the arrows' angles true."""
    centre = (contents.min(axis=0) + contents.max(axis=0)) / 2
    needed = np.ptp(contents, axis=0) * _ROOM_FOR_NAMES
    shape = ax.bbox.size / ax.bbox.size.max()
    half = shape * ((needed / shape).max() or 1.0) / 2
    xlim, ylim = np.column_stack([centre - half, centre + half])
    ax.set(xlim=xlim, ylim=ylim, aspect="equal")


def correlation_circle(
    model: Model,
    *,
    components: Sequence[int] = (1, 2),
    n_features: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot each feature's correlations with two components, as an arrow in the unit circle.

    An arrow reaches the circle if the two components hold all of its feature's variance. That
    is so for unscaled fits too.

    Parameters
    ----------
    model : Model
        A fitted model, on any device.
    components : pair of int
        Numbered from 1.
    n_features : int or None
        How many of the longest arrows to draw. None draws all.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.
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
    features = _longest(correlations, count)
    tips = correlations[features]
    names = model.labelled_loadings().rows
    write_names(ax, _arrow_names(tips, [names[i] for i in features]), _draw_arrows(ax, tips))

    width, height = _CIRCLE_VIEW
    ticks = np.linspace(-1, 1, 5)
    ax.set(xticks=ticks, yticks=ticks, xlim=(-width, width), ylim=(-height, height), aspect="equal")
    ax.set_xlabel(f"Correlation with {axis_title(model, components[0])}")
    ax.set_ylabel(f"Correlation with {axis_title(model, components[1])}")
    if len(features) < model.n_features:
        ax.set_title(f"The {len(features):,} best shown of {model.n_features:,} features", size=10)


def _longest(vectors: NDArray[Any], count: int | None) -> NDArray[np.intp]:
    """The rows of the longest (p, 2) vectors, longest first."""
    return np.argsort(-np.hypot(*vectors.T), kind="stable")[:count]


def _draw_arrows(ax: Any, tips: NDArray[Any]) -> NDArray[Any]:
    """Draw an arrow to each tip. Returns points along them, for names to avoid."""
    origins = np.zeros_like(tips)
    ax.quiver(*origins.T, *tips.T, angles="xy", scale_units="xy", scale=1, width=0.003, color=RED)
    return np.linspace(origins, tips, _SAMPLES_ALONG_AN_ARROW).reshape(-1, 2)


def _arrow_names(tips: NDArray[Any], features: Sequence[str]) -> list[Name]:
    """The features' names, at the tips of their arrows."""
    return [
        Name(text=feature, point=tip, style=_NAME_STYLE)
        for feature, tip in zip(features, tips, strict=True)
    ]
