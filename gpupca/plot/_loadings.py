"""The plot of the features' loadings: a heat map, or lines for samples of a curve."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model, Table
from gpupca.plot import _inputs, _points
from gpupca.plot._colours import add_legend
from gpupca.plot._text import PLAIN, percent, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Shown by default. More crowd a figure of the default size; fewer hide loadings that matter.
USUAL_COMPONENTS = 5
USUAL_FEATURES = 20
# More names overlap; with fewer, a heat map skips names and figures for which it has room.
_MOST_NAMED_ROWS = 30
_MOST_NAMED_COLUMNS = 8
# Share of the strongest colour beyond which figures are white. If larger, black ones are lost on
# dark cells; if smaller, white ones on pale cells.
_DARK = 0.6

_FEWEST_CHANNELS = 31  # a heat map names up to 30 features, and lines name none of a spectrum's
# The mean squared step between neighbours, over the variance. Unordered features give 2. If larger,
# numbered questions pass for a spectrum; if smaller, noisy spectra do not.
_MOST_ROUGHNESS = 0.3
# The widest step of a spectrum's axis over its narrowest. If larger, numeric ids pass for an axis;
# if smaller, rounded wavelengths do not.
_MOST_UNEVENNESS = 2
# More names under the lines overlap; fewer make a feature hard to find.
_MOST_TICKS = 20
# Such as 1100, 1100nm, 650.5 cm-1, or R's X1100.
_NUMBERED = re.compile(r"(?P<prefix>\D*?)(?P<number>(?:^-)?\d+(?:[.,]\d+)?)\s*(?P<unit>.*)")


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
        A fitted model, on any device.
    components : int or sequence of int, optional
        Numbered from 1. By default, the first five.
    n_features : int, "auto" or None
        How many features a heat map shows, taking the strongest of each component in turn: by
        default 20. None shows all, as lines always do.
    kind : {"auto", "heatmap", "lines"}
        By default lines, if the features look like a spectrum and no count of them is given.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.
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
    return Table(
        values=table.values[:, columns],
        rows=table.rows,
        columns=[table.columns[j] for j in columns],
    )


def select_strongest(table: Table, count: int | None) -> Table:
    """The features with the largest loadings, taken from each component in turn."""
    ranked = np.argsort(-np.abs(table.values), axis=0, kind="stable")[:count]
    distinct = list(dict.fromkeys(ranked.ravel().tolist()))
    rows = sorted(distinct[:count])
    return Table(
        values=table.values[rows], rows=[table.rows[i] for i in rows], columns=table.columns
    )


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


class Positions(NamedTuple):
    """Where the features lie along an axis, such as that of wavelength."""

    values: NDArray[np.float64]
    prefix: str
    unit: str


def _find_positions(names: Sequence[str]) -> Positions | None:
    """The numbers in the names, if they rise or fall throughout and all else is the same."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    affixes = {(match["prefix"], match["unit"]) for match in matches}
    if len(matches) < len(names) or len(affixes) != 1:
        return None
    values = np.array([float(match["number"].replace(",", ".")) for match in matches])
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps < 0).all()):
        return None
    prefix, unit = affixes.pop()
    return Positions(values=values, prefix=prefix, unit=unit)


def is_spectrum(table: Table) -> bool:
    """Whether loadings are of many numbered features, and smooth or named by wavelength."""
    if len(table.rows) < _FEWEST_CHANNELS:
        return False
    positions = _find_positions(table.rows)
    if positions is None:
        return False
    first = table.values[:, 0]
    if np.mean(np.diff(first) ** 2) < _MOST_ROUGHNESS * first.var():
        return True
    steps = np.abs(np.diff(positions.values))
    only_counts = positions.values[0] in (0, 1) and (steps == 1).all()
    is_even = steps.max() <= _MOST_UNEVENNESS * steps.min()
    return bool(is_even and not only_counts and not positions.prefix)


def draw_lines(ax: Any, table: Table, shares: NDArray[Any]) -> None:
    """Draw a line for each column of loadings, whose shares of the variance are given."""
    positions = _find_positions(table.rows)
    if positions is None:
        x = np.arange(len(table.rows), dtype=np.float64)
        ticks = range(0, len(x), math.ceil(len(x) / _MOST_TICKS))
        names = [shorten(table.rows[i]) for i in ticks]
        ax.set_xticks(ticks, names, rotation=40, ha="right", size=8, **PLAIN)
    else:
        x = positions.values
    unit = f" ({shorten(positions.unit)})" if positions and positions.unit else ""
    ax.set_xlabel(f"Feature{unit}", **PLAIN)
    ax.set_ylabel("Loading")
    ax.axhline(0, **_points.ZERO_LINE)
    lines = ax.plot(x, table.values, linewidth=1.2)
    for rank, line in enumerate(lines):
        line.set_zorder(2 - rank / len(lines))  # noisy late components go underneath
    if len(x) > 1:
        ax.set_xlim(x[0], x[-1])  # wavenumbers fall from left to right
    names = [
        f"{name} ({percent(share)})" for name, share in zip(table.columns, shares, strict=True)
    ]
    add_legend(ax, lines, names)
