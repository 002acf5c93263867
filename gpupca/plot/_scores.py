"""The plot of the rows' scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model
from gpupca.plot import _inputs, _points
from gpupca.plot._colours import BLUE, Labels, find_groups
from gpupca.plot._inputs import PerRow
from gpupca.plot._names import row_names, write_names
from gpupca.plot._text import axis_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A share of each axis. More shrinks the cloud; less leaves no room for the outermost names.
_MARGIN_FOR_NAMES = 0.1

_FEWEST_IN_AN_ELLIPSE = 3  # derived: fewer points lie on a line


class Rows(NamedTuple):
    """The rows of a plot of scores."""

    scores: NDArray[Any]
    """A column for each of the one or two components. NaN in a row that has none."""
    labels: Labels | None = None
    names: NDArray[Any] | None = None
    numbers: NDArray[Any] | None = None
    """Where the rows are in the data, if they are a sample of it."""


def scores(
    model: Model,
    X: object,
    labels: PerRow | None = None,
    *,
    components: int | Sequence[int] | None = None,
    names: PerRow | Literal[False] | None = None,
    ellipses: bool | float = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot rows on two components, or on one against their row number.

    Parameters
    ----------
    model : Model
        A fitted model, on any device.
    X : any input of `Model.transform`
        The data, not its scores.
    labels : array of shape (N,), optional
        Colours the rows. Groups get a legend, and numbers or dates of many values a colour bar.
    components : int or pair of int, optional
        Numbered from 1. By default (1, 2), or 1 if the model has no more.
    names : array of shape (N,) or False, optional
        What to write beside the points: all of up to 100, or else the 15 outermost. By default
        the index of a frame, unless it is of integers and has no name, or a small file's
        first label column that tells the rows apart. False writes none.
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
    chosen = _inputs.component_indices(model, components, default_count=2)
    if len(chosen) > 2:
        raise InputError(f"A plot of scores shows one or two components, not {len(chosen)}.")
    rows = score_rows(model, X, chosen, labels, names)
    level = _inputs.ellipse_level(ellipses, rows.labels, len(chosen))
    ax = _inputs.axes(ax)
    draw_scores(ax, cpu_model, rows, chosen, level)
    return ax


def score_rows(
    model: Model,
    X: object,
    components: list[int],
    labels: PerRow | None,
    names: PerRow | Literal[False] | None,
) -> Rows:
    """Project the data, and check that the labels and names go with it."""
    values = _inputs.scores_on(model, X, components)
    n_rows = len(values)
    return Rows(
        scores=values,
        labels=_inputs.row_labels(labels, n_rows),
        names=_inputs.row_names(names, model, X, n_rows),
    )


def draw_scores(
    ax: Any, model: Model, rows: Rows, components: Sequence[int], level: float | None = None
) -> None:
    """Draw and name the rows. Components count from 0, and ``level`` is that of the ellipses."""
    points, names = draw_points(ax, model, rows, components, level)
    if names is not None:
        ax.margins(_MARGIN_FOR_NAMES)
    write_names(ax, row_names(points, names), points[_points.thin(points)])


def draw_points(
    ax: Any, model: Model, rows: Rows, components: Sequence[int], level: float | None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Draw all but the names. Returns the points and the names of the rows that have scores."""
    complete = _points.complete_rows(rows.scores)
    points = rows.scores[complete].astype(np.float64)
    ax.set_xlabel(axis_title(model, components[0]))
    if len(components) == 1:
        numbers = complete if rows.numbers is None else rows.numbers[complete]
        points = np.column_stack([points, numbers])
        ax.set_ylabel("Row")
        ax.yaxis.get_major_locator().set_params(integer=True)
    else:
        ax.set_ylabel(axis_title(model, components[1]))
    if model.center:
        ax.axvline(0, **_points.ZERO_LINE)
        if len(components) == 2:
            ax.axhline(0, **_points.ZERO_LINE)

    labels = rows.labels
    if labels is not None:
        labels = Labels(values=labels.values[complete], title=labels.title)
    drawn = _points.scatter(ax, points, labels)
    _points.note_hidden_rows(ax, len(rows.scores), len(complete), drawn)
    if level is not None:
        _draw_ellipses(ax, points, labels, level)
    return points, None if rows.names is None else rows.names[complete]


def _draw_ellipses(ax: Any, points: NDArray[Any], labels: Labels | None, level: float) -> None:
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

    if len(points) < _FEWEST_IN_AN_ELLIPSE:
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
