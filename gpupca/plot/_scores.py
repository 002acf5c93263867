"""The plot of the rows' scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model
from gpupca.plot import _inputs, _points
from gpupca.plot._colours import Labels
from gpupca.plot._text import axis_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def scores(
    model: Model,
    X: Any,
    labels: Any = None,
    *,
    components: int | Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot rows on two components, or on one against their row number.

    Parameters
    ----------
    model : Model
    X : as for `Model.transform`
        The data, not its scores.
    labels : array of shape (N,), optional
        Colours the rows: groups get a legend, and numbers or dates of many values a colour bar.
    components : int or pair of int, optional
        By default (1, 2), or 1 if the model has no more.
    ax : matplotlib.axes.Axes, optional
    """
    cpu_model = _inputs.on_cpu(model)
    chosen = _inputs.component_indices(model, components, default_count=2)
    if len(chosen) > 2:
        raise InputError(f"A plot of scores shows one or two components, not {len(chosen)}.")
    values = _inputs.scores_on(model, X, chosen)
    colouring = _inputs.row_labels(labels, len(values))
    ax = _inputs.axes(ax)
    draw_scores(ax, cpu_model, values, chosen, colouring)
    return ax


def draw_scores(
    ax: Any,
    model: Model,
    values: NDArray[Any],
    components: Sequence[int],
    labels: Labels | None,
    row_numbers: NDArray[Any] | None = None,
) -> None:
    """Draw ``values``, which has a column for each of the one or two components, from 0."""
    rows = _points.complete_rows(values)
    points = values[rows].astype(np.float64)
    ax.set_xlabel(axis_title(model, components[0]))
    if len(components) == 1:
        points = np.column_stack([points, rows if row_numbers is None else row_numbers[rows]])
        ax.set_ylabel("Row")
        ax.yaxis.get_major_locator().set_params(integer=True)
    else:
        ax.set_ylabel(axis_title(model, components[1]))
    if model.center:
        ax.axvline(0, **_points.ZERO_LINE)
        if len(components) == 2:
            ax.axhline(0, **_points.ZERO_LINE)
    if labels is not None:
        labels = Labels(labels.values[rows], labels.title)
    drawn = _points.scatter(ax, points, labels)
    _points.note_hidden_rows(ax, len(values), len(rows), drawn)
