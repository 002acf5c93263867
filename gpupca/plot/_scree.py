"""The scree plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Model
from gpupca.plot import _inputs
from gpupca.plot._colours import BLUE, GREY, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More bars are too thin to see; with fewer, short spectra get logarithmic axes for nothing.
_MOST_BARS = 40
# Of the running total over the last share, beyond which shares are drawn in logarithms. If larger,
# late components lie flat on the axis; if smaller, a plain elbow is straightened out.
_LINEAR_RANGE = 30
# Of the first share. If larger, real components fall off the axis; if smaller, rounding stretches
# it.
_LEAST_SHOWN = 1e-8
# Components after Horn's cut. More squeeze the kept ones; fewer hide how near the cut was.
_DROPPED_SHOWN = 10
# The axis's end over the largest value. More wastes the picture; less cuts the last marker.
_HEADROOM = 1.05


def scree(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot each component's share of the variance and their running total, on one scale.

    Beyond 40 components, these are lines on logarithmic axes. A model fitted with
    ``n_components="parallel"`` also shows Horn's thresholds.

    Parameters
    ----------
    model : Model
        A fitted model, on any device.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.
    """
    model = _inputs.on_cpu(model)
    ax = _inputs.axes(ax)
    draw_scree(ax, model)
    return ax


def draw_scree(ax: Any, model: Model) -> None:
    """Draw the scree plot of a model on the CPU."""
    shares = model.explained_variance_ratio
    numbers = np.arange(1, len(shares) + 1)
    has_bars = len(shares) <= _MOST_BARS
    if has_bars:
        ax.bar(numbers, shares, color=BLUE, label="Each component")
    else:
        ax.plot(numbers, shares, color=BLUE, label="Each component")
    marker = "o" if has_bars else ""
    ax.plot(numbers, shares.cumsum(), color=RED, marker=marker, markersize=4, label="Cumulative")
    n_shown = _draw_parallel_analysis(ax, model)
    if has_bars:
        _set_linear_axes(ax, n_shown)
    else:
        _set_logarithmic_axes(ax, shares)
    if ax.get_yscale() == "linear":
        ax.set_ylim(0, _HEADROOM * (ax.dataLim.ymax or 1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel("Component")
    ax.set_ylabel("Share of variance")
    ax.legend(loc="best", fontsize="small", framealpha=0.9, edgecolor="none")


def _draw_parallel_analysis(ax: Any, model: Model) -> int:
    """Add Horn's thresholds, if any, and the first components to miss them.

    Returns how many components the plot now spans.
    """
    k = model.n_components
    thresholds = model.parallel_thresholds
    eigenvalues = model.parallel_eigenvalues
    if thresholds is None or eigenvalues is None or not model.total_variance:
        return k
    count = min(len(thresholds), k + _DROPPED_SHOWN)
    numbers = np.arange(1, count + 1)
    dropped = eigenvalues[k:count] / model.total_variance
    if count > k and k <= _MOST_BARS:
        ax.bar(numbers[k:], dropped, color=GREY, label="Not kept")
    elif count > k:
        ax.plot(numbers[k:], dropped, color=GREY, label="Not kept")
    chance = thresholds[:count] / model.total_variance
    ax.plot(numbers, chance, "k--", linewidth=1, label="Chance (Horn, 95%)")
    return count


def _set_linear_axes(ax: Any, count: int) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.set_xlim(0.3, count + 0.7)
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5]))


def _set_logarithmic_axes(ax: Any, shares: NDArray[Any]) -> None:
    """On linear axes the first of many components would hug one edge, and the rest the other."""
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    shown = shares[shares > shares[0] * _LEAST_SHOWN]
    if shown.size and shares.sum() > _LINEAR_RANGE * shown[-1]:
        ax.set_yscale("log")
        ax.set_ylim(shown[-1] / 2, shares.sum() * 1.5)
