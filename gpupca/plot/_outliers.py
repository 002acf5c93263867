"""The plot of each row's distances within and from the components."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model, Outliers
from gpupca.plot import _inputs, _points
from gpupca.plot._colours import BLUE, RED
from gpupca.plot._inputs import PerRow
from gpupca.plot._names import Name, write_names
from gpupca.plot._text import as_texts, counted, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More names cover the points near the limits; fewer leave bad rows unnamed.
_MOST_NAMED = 10
# Points for names to avoid. More are slower; with fewer, a name fits between two of them.
_SAMPLES_ALONG_A_LIMIT = 60
# Times the limit, beyond which an axis is logarithmic. If larger, ordinary rows are squeezed into a
# corner; if smaller, mild outliers bend the axis for nothing.
_LOGARITHMIC_BEYOND = 8
# An axis's end over its largest value. More wastes the picture; less leaves no room for a name.
_LINEAR_HEADROOM = 1.12
_LOGARITHMIC_HEADROOM = 1.5
_LIMIT_LINE = {"color": "0.3", "linestyle": "--", "linewidth": 1}
_NAME_STYLE = {"size": 8, "color": RED}


def outliers(
    model: Model,
    X: object,
    names: PerRow | None = None,
    *,
    alpha: float = 0.01,
    ax: Axes | None = None,
) -> Axes:
    """Plot Hotelling's T-squared against the residual Q, with their control limits.

    Needs the ``stats`` extra too.

    Parameters
    ----------
    model : Model
        With fewer components than features, so that there is a residual.
    X : any input of `Model.outliers`
        The rows to judge.
    names : array of shape (N,), optional
        What to write beside the ten worst rows that are over a limit. By default the index of a
        frame, the first label column of a file, or else the rows' numbers, from 0.
    alpha : float
        How often a row of normal data exceeds each limit.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.
    """
    cpu_model = _inputs.on_cpu(model)
    if model.n_components == model.n_features or not model.total_variance:
        raise InputError(
            "The model keeps all of the variance, so every residual Q is zero. Keep fewer "
            "components, as with model.truncate(2)."
        )
    found = model.outliers(X, alpha)
    t_squared = np.atleast_1d(_inputs.to_numpy(found.t_squared))
    q = np.atleast_1d(_inputs.to_numpy(found.q))
    if names is not None:
        names = _inputs.one_per_row("names", names, len(q))
    elif _inputs.is_files(X):
        names = np.array(found.names, object)
    else:
        names = _inputs.index_of(X)
    ax = _inputs.axes(ax)
    draw_outliers(ax, cpu_model, dataclasses.replace(found, t_squared=t_squared, q=q), names)
    return ax


def draw_outliers(ax: Any, model: Model, found: Outliers, names: NDArray[Any] | None) -> None:
    """Draw distances that are NumPy vectors. Rows without names go by their numbers, from 0."""
    distances = np.column_stack([found.t_squared, found.q])
    rows = _points.complete_rows(distances)
    points = distances[rows]
    _fit_axis(ax.set_xscale, ax.set_xlim, points[:, 0].max(), found.t_squared_limit)
    _fit_axis(ax.set_yscale, ax.set_ylim, points[:, 1].max(), found.q_limit)
    ax.axvline(found.t_squared_limit, **_LIMIT_LINE)
    ax.axhline(found.q_limit, **_LIMIT_LINE)

    limits = np.array([found.t_squared_limit, found.q_limit])
    is_over = (points[:, 0] > found.t_squared_limit) | (points[:, 1] > found.q_limit)
    drawn = _points.thin(ax.transScale.transform(points))
    colours = np.where(is_over[drawn], RED, BLUE)
    ax.scatter(*points[drawn].T, c=colours, clip_on=False, **_points.marker_style(points[drawn]))

    excess = (points / np.where(limits, limits, np.inf)).max(axis=1)
    worst = np.argsort(-excess)[: min(_MOST_NAMED, is_over.sum())]
    texts = as_texts(rows[worst] if names is None else names[rows[worst]])
    named = [
        Name(text=text, point=points[i], style=_NAME_STYLE)
        for i, text in zip(worst, texts, strict=True)
    ]
    write_names(ax, named, np.vstack([points[drawn], _points_along_limits(ax, limits)]))

    kept = float(model.explained_variance_ratio.sum())
    components = counted(model.n_components, "component")
    ax.set_xlabel(f"Hotelling's T² within {components} ({percent(kept)} of variance)")
    ax.set_ylabel(f"Residual Q ({percent(max(0, 1 - kept))} of variance)")
    confidence = f"{100 * (1 - found.alpha):.10g}%"
    ax.set_title(f"{is_over.sum():,} of {len(rows):,} rows over a {confidence} limit")
    _points.note_hidden_rows(ax, len(distances), len(rows), len(drawn))


def _points_along_limits(ax: Any, limits: NDArray[Any]) -> NDArray[Any]:
    """Samples of the two dashed lines, which would strike through a name."""
    diagonal = np.linspace([0, 0], [1, 1], _SAMPLES_ALONG_A_LIMIT)
    x, y = (ax.transAxes - ax.transData).transform(diagonal).T
    upright = np.column_stack([np.full_like(y, limits[0]), y])
    level = np.column_stack([x, np.full_like(x, limits[1])])
    return np.vstack([upright, level])


def _fit_axis(set_scale: Any, set_limits: Any, largest: float, limit: float) -> None:
    """One wild row would squeeze the others into a corner, so it makes its axis logarithmic."""
    if largest > _LOGARITHMIC_BEYOND * limit > 0:
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(limit)))
        set_limits(0, _LOGARITHMIC_HEADROOM * largest)
    else:
        set_limits(0, _LINEAR_HEADROOM * (max(largest, limit) or 1))
