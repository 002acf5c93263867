"""The plot of each row's distances within and from the components."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model, Outliers
from gpupca.plot import _inputs, _points
from gpupca.plot._colours import BLUE, RED
from gpupca.plot._names import name_points
from gpupca.plot._text import as_texts, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_OUTLIERS = 5  # chosen


def outliers(
    model: Model, X: Any, names: Any = None, *, alpha: float = 0.01, ax: Axes | None = None
) -> Axes:
    """Plot Hotelling's T-squared against the residual Q, with their control limits.

    Needs the ``stats`` extra too.

    Parameters
    ----------
    model : Model
        With fewer components than features, so that there is a residual.
    X, alpha : as for `Model.outliers`
    names : array of shape (N,), optional
        What to write beside the five worst rows. By default their numbers, from 0.
    ax : matplotlib.axes.Axes, optional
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
    ax = _inputs.axes(ax)
    draw_outliers(ax, cpu_model, dataclasses.replace(found, t_squared=t_squared, q=q), names)
    return ax


def draw_outliers(ax: Any, model: Model, found: Outliers, names: NDArray[Any] | None) -> None:
    values = np.column_stack([found.t_squared, found.q])
    rows, limits = _points.complete_rows(values), np.array([found.t_squared_limit, found.q_limit])
    places = values[rows]
    kept = float(model.explained_variance_ratio.sum())
    for axis, limit, largest in zip("xy", limits, places.max(axis=0), strict=True):
        if largest > 8 * limit:  # one wild row would squeeze the others into a corner
            getattr(ax, f"set_{axis}scale")("symlog", linthresh=10 ** np.floor(np.log10(limit)))
        room = 1.5 if largest > 8 * limit else 1.12
        getattr(ax, f"set_{axis}lim")(0, room * max(largest, limit))
    is_over = (places[:, 0] > limits[0]) | (places[:, 1] > limits[1])
    drawn = _points.thin(ax.transScale.transform(places))
    shades = np.where(is_over[drawn], RED, BLUE)
    ax.scatter(*places[drawn].T, c=shades, clip_on=False, **_points.marker_style(places[drawn]))
    for line, limit in zip((ax.axvline, ax.axhline), limits, strict=True):
        line(limit, color="0.3", linestyle="--", linewidth=1)

    worst = np.argsort(-(places / limits).max(axis=1))[: min(_NAMED_OUTLIERS, is_over.sum())]
    texts = as_texts(rows[worst] if names is None else names[rows[worst]])
    on_the_left = (ax.transData - ax.transAxes).transform(places[worst])[:, 0] < 0.75
    name_points(ax, places[worst], texts, on_the_left, RED)
    count = f"{model.n_components:,} component{'s' * (model.n_components > 1)}"
    ax.set_xlabel(f"Hotelling's T² within {count} ({percent(kept)} of variance)")
    ax.set_ylabel(f"Residual Q ({percent(max(0, 1 - kept))} of variance)")
    ax.set_title(
        f"{is_over.sum():,} of {len(rows):,} rows over a {100 * (1 - found.alpha):.10g}% limit"
    )
    _points.note_hidden_rows(ax, len(values), len(rows), len(drawn))
