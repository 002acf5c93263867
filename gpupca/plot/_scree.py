"""The scree plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca import Model
from gpupca.plot import _inputs
from gpupca.plot._colours import BLUE, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 40  # chosen


def scree(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot each component's share of the variance, and their running total on a second axis.

    Parameters
    ----------
    model : Model
    ax : matplotlib.axes.Axes, optional
    """
    model = _inputs.on_cpu(model)
    ax = _inputs.axes(ax)
    draw_scree(ax, model)
    return ax


def draw_scree(ax: Any, model: Model) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    shares = model.explained_variance_ratio
    numbers, few = np.arange(1, len(shares) + 1), len(shares) <= _MOST_BARS
    if few:
        ax.bar(numbers, shares, color=BLUE)
        ax.set_xlim(0.3, len(shares) + 0.7)
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    else:
        # On linear axes the first components would hug one edge, and the rest the other.
        ax.semilogx(numbers, shares, color=BLUE)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        if (visible := shares[shares > shares[0] * 1e-8]).size and shares[0] > 30 * visible[-1]:
            ax.set_yscale("log")
            ax.set_ylim(visible[-1] / 2, min(1, shares[0] * 2))
    if ax.get_yscale() == "linear":
        ax.set_ylim(0, 1.05 * (shares[0] if 0 < shares[0] < 0.6 else 1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel("Component")
    ax.set_ylabel("Share of variance", color=BLUE)
    running = ax.twinx()
    running.plot(numbers, shares.cumsum(), color=RED, marker="o" if few else "", markersize=4)
    running.set_ylim(0, 1.05)
    running.set_ylabel("Cumulative share", color=RED)
    running.yaxis.set_major_formatter(PercentFormatter(1))
