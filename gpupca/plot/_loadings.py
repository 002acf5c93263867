"""The plot of the features' loadings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model, Table
from gpupca.plot import _inputs
from gpupca.plot._spectra import draw_lines, is_spectrum
from gpupca.plot._text import PLAIN, percent, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# All chosen by eye.
USUAL_COMPONENTS = 5
USUAL_FEATURES = 20
_MOST_NAMED_ROWS = 30
_MOST_NAMED_COLUMNS = 8
_DARK = 0.6  # share of the strongest colour beyond which figures are written in white


def loadings(
    model: Model,
    *,
    components: int | Sequence[int] | None = None,
    n_features: int | Literal["auto"] | None = "auto",
    kind: Literal["auto", "heatmap", "lines"] = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot the loadings as a heat map or, for spectra, as a line for each component.

    Parameters
    ----------
    model : Model
    components : int or sequence of int, optional
        By default, the first five.
    n_features : int, "auto" or None
        How many features a heat map shows, taking the strongest of each component in turn: by
        default 20. None shows all, as lines always do.
    kind : {"auto", "heatmap", "lines"}
        By default lines, if the features look like a spectrum and no count of them is given.
    ax : matplotlib.axes.Axes, optional
    """
    model = _inputs.on_cpu(model)
    if kind not in ("auto", "heatmap", "lines"):
        raise InputError(f'kind must be "auto", "heatmap" or "lines", not {kind!r}.')
    count = USUAL_FEATURES if n_features == "auto" else n_features
    _inputs.check_feature_count(count)
    chosen = _inputs.component_indices(model, components, USUAL_COMPONENTS)
    table = model.labelled_loadings()
    if n_features not in ("auto", None):
        if kind == "lines":
            raise InputError('Lines show every feature. Leave out n_features, or kind="lines".')
    elif kind == "auto" and is_spectrum(table):
        kind = "lines"

    table = select_columns(table, chosen)
    shares = model.explained_variance_ratio[chosen]
    ax = _inputs.axes(ax)
    if kind == "lines":
        draw_lines(ax, table, shares)
    else:
        draw_heat_map(ax, table, shares, count)
    return ax


def select_columns(table: Table, columns: Sequence[int]) -> Table:
    """The table with only these columns."""
    return Table(table.values[:, columns], table.rows, [table.columns[j] for j in columns])


def select_strongest(table: Table, count: int | None) -> Table:
    """The features with the largest loadings, taken from each component in turn."""
    ranked = np.argsort(-np.abs(table.values), axis=0, kind="stable")[:count]
    distinct = list(dict.fromkeys(ranked.ravel().tolist()))
    rows = sorted(distinct[:count])
    return Table(table.values[rows], [table.rows[i] for i in rows], table.columns)


def draw_heat_map(ax: Any, table: Table, shares: NDArray[Any], count: int | None) -> None:
    """Draw the strongest features of loadings, whose columns hold these shares of the variance."""
    shown = select_strongest(table, count)
    n_rows, n_columns = shown.values.shape
    largest = np.abs(shown.values).max() or 1.0
    image = ax.imshow(shown.values, "RdBu_r", vmin=-largest, vmax=largest, aspect="auto")

    columns = range(0, n_columns, math.ceil(n_columns / _MOST_NAMED_COLUMNS))
    ax.set_xticks(columns, [f"{shown.columns[j]}\n{percent(shares[j])}" for j in columns])
    ax.set_xlabel("Component (share of variance)")
    rows = range(0, n_rows, math.ceil(n_rows / _MOST_NAMED_ROWS))
    ax.set_yticks(rows, [shorten(shown.rows[i]) for i in rows], size=8, **PLAIN)
    if n_rows < len(table.rows):
        ax.set_ylabel(f"The {n_rows:,} strongest of {len(table.rows):,} features")

    if n_rows > _MOST_NAMED_ROWS or n_columns > _MOST_NAMED_COLUMNS:
        ax.figure.colorbar(image, ax=ax, label="Loading")
        return
    spec = _format_spec(largest)
    for (i, j), value in np.ndenumerate(shown.values):
        ink = "white" if abs(value) > _DARK * largest else "black"
        ax.text(j, i, format(value, spec), ha="center", va="center", size=8, color=ink)


def _format_spec(largest: float) -> str:
    """A format that is short, and gives the largest figure two digits or more."""
    if 0.1 <= largest < 100:
        return "z.2f"
    if 100 <= largest < 1e5:
        return "z.0f"
    return "z.2g"
