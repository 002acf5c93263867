"""The plot of the features' loadings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Model
from gpupca.plot import _inputs
from gpupca.plot._text import PLAIN, percent, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 30  # chosen
_MOST_FIGURES = 8  # chosen


def loadings(
    model: Model,
    *,
    components: int | Sequence[int] | None = None,
    n_features: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot the loadings as a heat map, with a row for each feature.

    Parameters
    ----------
    model : Model
    components : int or sequence of int, optional
        By default, the first five.
    n_features : int or None
        How many features to show, taking the strongest of each component in turn. None shows all.
    ax : matplotlib.axes.Axes, optional
    """
    model = _inputs.on_cpu(model)
    _inputs.check_feature_count(n_features)
    chosen = _inputs.component_indices(model, components, default_count=5)
    ax = _inputs.axes(ax)
    draw_loadings(ax, model, chosen, n_features)
    return ax


def _strongest(values: NDArray[Any], count: int | None) -> NDArray[np.intp]:
    """The features with the largest loadings, taken from each component in turn."""
    ranked = np.argsort(-np.abs(values), axis=0, kind="stable")[:count].ravel()
    return np.sort(np.array(list(dict.fromkeys(ranked.tolist()))[:count]))


def draw_loadings(ax: Any, model: Model, components: Sequence[int], count: int | None) -> None:
    table = model.labelled_loadings()
    chosen = _strongest(table.values[:, components], count)
    values = table.values[chosen][:, components]
    reach = np.abs(values).max() or 1.0
    image = ax.imshow(values, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    shares = model.explained_variance_ratio
    columns = range(0, len(components), -(-len(components) // _MOST_FIGURES))
    titles = [f"PC{components[j] + 1}\n{percent(shares[components[j]])}" for j in columns]
    ax.set_xticks(columns, titles)
    ax.set_xlabel("Component (share of variance)")
    rows = range(0, len(chosen), -(-len(chosen) // _MOST_TICKS))
    ax.set_yticks(rows, [shorten(table.rows[chosen[i]]) for i in rows], size=8, **PLAIN)
    if len(chosen) < model.n_features:
        ax.set_ylabel(f"The {len(chosen):,} strongest of {model.n_features:,} features")
    if len(chosen) > _MOST_TICKS or len(components) > _MOST_FIGURES:
        ax.figure.colorbar(image, ax=ax, label="Loading")
        return
    form = ".2f" if 0.1 <= reach < 100 else ".0f" if 100 <= reach < 1e5 else ".2g"
    for (i, j), value in np.ndenumerate(values):
        ink = "white" if abs(value) > 0.6 * reach else "black"
        ax.text(j, i, format(value, f"z{form}"), ha="center", va="center", size=8, color=ink)
