"""The biplot: rows and features in one picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Model
from gpupca.plot import _inputs, _points
from gpupca.plot._arrows import arrow_names, draw_arrows, longest
from gpupca.plot._colours import RED
from gpupca.plot._names import row_names, write_names
from gpupca.plot._scores import Rows, draw_points, score_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ARROW_REACH = 0.8  # chosen: the longest arrow, as a share of the farthest score
_ROOM_FOR_NAMES = np.array([1.28, 1.1])  # chosen: the view's size over that of its contents


def biplot(
    model: Model,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    n_features: int | None = 15,
    names: Any = None,
    ellipses: bool | float = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores, with an arrow for each feature's loadings, which the top axis measures.

    Parameters
    ----------
    model, X, labels : as for `scores`
    components : pair of int
    n_features : int or None
        How many of the longest arrows to draw. None draws all.
    names, ellipses : as for `scores`
    ax : matplotlib.axes.Axes, optional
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
    ax: Any, model: Model, rows: Rows, components: list[int], count: int | None, level: float | None
) -> None:
    points, names = draw_points(ax, model, rows, components, level)
    table = model.labelled_loadings()
    vectors = table.values[:, components]
    features = longest(vectors, count)
    stretch = _ARROW_REACH * (np.abs(points).max() or 1.0) / (np.abs(vectors).max() or 1.0)
    tips = vectors[features] * stretch
    shafts = draw_arrows(ax, tips)
    _frame(ax, np.vstack([shafts, ax.dataLim.get_points()]))

    feature_names = arrow_names(tips, [table.rows[i] for i in features])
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
