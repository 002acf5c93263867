"""The biplot: rows and features in one picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Model
from gpupca.plot import _inputs
from gpupca.plot._names import name_points
from gpupca.plot._scores import draw_scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def biplot(
    model: Model,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    n_features: int | None = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores, with an arrow for each feature's loadings, which the top axis measures.

    Parameters
    ----------
    model, X, labels : as for `scores`
    components : pair of int
    n_features : int or None
        How many of the longest arrows to draw. None draws all.
    ax : matplotlib.axes.Axes, optional
    """
    cpu_model = _inputs.on_cpu(model)
    chosen = _inputs.component_pair(model, components, "A biplot")
    _inputs.check_feature_count(n_features)
    values = _inputs.scores_on(model, X, chosen)
    colouring = _inputs.row_labels(labels, len(values))
    ax = _inputs.axes(ax)
    draw_scores(ax, cpu_model, values, chosen, colouring)
    _draw_arrows(ax, cpu_model, values, chosen, n_features)
    return ax


def _draw_arrows(
    ax: Any, model: Model, values: NDArray[Any], components: Sequence[int], count: int | None
) -> None:
    """Turn a plot of the scores `values` into a biplot."""
    table = model.labelled_loadings()
    pairs = table.values[:, components]
    chosen = np.argsort(-np.hypot(*pairs.T), kind="stable")[:count]
    reach = float(np.nanmax(np.abs(values))) or 1.0
    stretch = 0.8 * reach / (np.abs(pairs).max() or 1.0)
    tips = pairs[chosen] * stretch
    # Equal scales keep the angles between arrows true; the sides leave room for their names.
    ax.set(xlim=(-1.45 * reach, 1.45 * reach), ylim=(-1.08 * reach, 1.08 * reach), aspect="equal")
    ax.quiver(*np.zeros_like(tips).T, *tips.T, angles="xy", scale_units="xy", scale=1, width=0.003)
    name_points(ax, tips, [table.rows[i] for i in chosen], tips[:, 0] >= 0, "black")
    top = ax.secondary_xaxis("top", functions=(lambda x: x / stretch, lambda x: x * stretch))
    longest = f" (the {len(chosen)} longest of {len(pairs):,})" * (len(chosen) < len(pairs))
    top.set_xlabel(f"Loading{longest}")
