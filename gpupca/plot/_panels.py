"""Each kind of plot. Models are on the CPU, and components count from 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model, Outliers
from gpupca.plot import _colours as colours
from gpupca.plot import _points as points
from gpupca.plot._colours import PLAIN, shortened

_MOST_BARS, _MOST_TICKS, _MOST_FIGURES, _NAMED_OUTLIERS = 40, 30, 8, 5
_BLUE, _RED = "#1f77b4", "#b2182b"
_BACKED = {"boxstyle": "square,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.7}


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or share == 0 else "<0.1%"


def _axis_title(model: Model, j: int) -> str:
    return f"PC{j + 1} ({_percent(model.explained_variance_ratio[j])} of variance)"


def scree(ax: Any, model: Model) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    shares = model.explained_variance_ratio
    numbers, few = np.arange(1, len(shares) + 1), len(shares) <= _MOST_BARS
    if few:
        ax.bar(numbers, shares, color=_BLUE)
        ax.set_xlim(0.3, len(shares) + 0.7)
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    else:
        # On linear axes the first components would hug one edge, and the rest the other.
        ax.semilogx(numbers, shares, color=_BLUE)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        if (visible := shares[shares > shares[0] * 1e-8]).size and shares[0] > 30 * visible[-1]:
            ax.set_yscale("log")
            ax.set_ylim(visible[-1] / 2, min(1, shares[0] * 2))
    if ax.get_yscale() == "linear":
        ax.set_ylim(0, 1.05 * (shares[0] if 0 < shares[0] < 0.6 else 1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel("Component")
    ax.set_ylabel("Share of variance", color=_BLUE)
    running = ax.twinx()
    running.plot(numbers, shares.cumsum(), color=_RED, marker="o" if few else "", markersize=4)
    running.set_ylim(0, 1.05)
    running.set_ylabel("Cumulative share", color=_RED)
    running.yaxis.set_major_formatter(PercentFormatter(1))


def _complete(values: NDArray[Any]) -> NDArray[np.intp]:
    rows = np.flatnonzero(np.isfinite(values).all(axis=1))
    if not len(rows):
        raise InputError("There is no complete row to plot. Pass rows without missing values.")
    return rows


def _account_for(ax: Any, given: int, complete: int, drawn: int) -> None:
    remarks = [f"{complete:,} rows, thinned where dense"] * (drawn < complete)
    remarks += [f"rows with gaps, not shown: {given - complete:,}"] * (complete < given)
    if remarks:
        points.footnote(ax, "; ".join(remarks))


def scores(
    ax: Any,
    model: Model,
    values: NDArray[Any],
    components: Sequence[int],
    labels: NDArray[Any] | None,
    title: str,
    row_numbers: NDArray[Any] | None = None,
) -> None:
    """`values` has a column for each of the one or two components."""
    rows = _complete(values)
    places = values[rows].astype(np.float64)
    if len(components) == 1:
        places = np.column_stack([places, rows if row_numbers is None else row_numbers[rows]])
        ax.set_ylabel("Row")
        ax.yaxis.get_major_locator().set_params(integer=True)
    else:
        ax.set_ylabel(_axis_title(model, components[1]))
    ax.set_xlabel(_axis_title(model, components[0]))
    if model.center:
        for line in (ax.axvline, ax.axhline)[: len(components)]:
            line(0, color="0.85", linewidth=0.8, zorder=0)
    drawn = points.scatter(ax, places, None if labels is None else labels[rows], title)
    _account_for(ax, len(values), len(rows), drawn)


def _strongest(values: NDArray[Any], count: int | None) -> NDArray[np.intp]:
    """The features with the largest loadings, taken from each component in turn."""
    ranked = np.argsort(-np.abs(values), axis=0, kind="stable")[:count].ravel()
    return np.sort(np.array(list(dict.fromkeys(ranked.tolist()))[:count]))


def _spread(heights: NDArray[Any], gap: float) -> NDArray[Any]:
    """Ascending heights, moved apart evenly until neighbours are `gap` apart."""
    steps = gap * np.arange(len(heights))
    upwards = np.maximum.accumulate(heights - steps)
    downwards = np.minimum.accumulate((heights - steps)[::-1])[::-1]
    return (upwards + downwards) / 2 + steps


def _name_points(
    ax: Any, places: NDArray[Any], names: Sequence[str], rightwards: NDArray[Any], colour: str
) -> None:
    """Write names beside places, clear of each other. The axes' limits must be final."""
    fractions = (ax.transData - ax.transAxes).transform(places)
    gap = 12 / (ax.bbox.height * 72 / ax.figure.dpi)
    for side in (1, -1):
        ours = np.flatnonzero(rightwards == (side > 0))
        ours = ours[np.argsort(fractions[ours, 1])]
        heights = _spread(fractions[ours, 1], gap)
        heights -= heights.max(initial=0.97) - 0.97
        for i, height in zip(ours.tolist(), heights, strict=True):
            ax.annotate(
                shortened(names[i], 20),
                places[i],
                (fractions[i, 0] + side * 0.025, height),
                textcoords="axes fraction",
                ha="left" if side > 0 else "right",
                va="center",
                size=8,
                color=colour,
                bbox=_BACKED,
                arrowprops={"arrowstyle": "-", "lw": 0.4, "relpos": (side < 0, 0.5), "shrinkA": 0},
                **PLAIN,
            )


def arrows(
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
    _name_points(ax, tips, [table.rows[i] for i in chosen], tips[:, 0] >= 0, "black")
    top = ax.secondary_xaxis("top", functions=(lambda x: x / stretch, lambda x: x * stretch))
    longest = f" (the {len(chosen)} longest of {len(pairs):,})" * (len(chosen) < len(pairs))
    top.set_xlabel(f"Loading{longest}")


def loadings(ax: Any, model: Model, components: Sequence[int], count: int | None) -> None:
    table = model.labelled_loadings()
    chosen = _strongest(table.values[:, components], count)
    values = table.values[chosen][:, components]
    reach = np.abs(values).max() or 1.0
    image = ax.imshow(values, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    shares = model.explained_variance_ratio
    columns = range(0, len(components), -(-len(components) // _MOST_FIGURES))
    titles = [f"PC{components[j] + 1}\n{_percent(shares[components[j]])}" for j in columns]
    ax.set_xticks(columns, titles)
    ax.set_xlabel("Component (share of variance)")
    rows = range(0, len(chosen), -(-len(chosen) // _MOST_TICKS))
    ax.set_yticks(rows, [shortened(table.rows[chosen[i]]) for i in rows], size=8, **PLAIN)
    if len(chosen) < model.n_features:
        ax.set_ylabel(f"The {len(chosen):,} strongest of {model.n_features:,} features")
    if len(chosen) > _MOST_TICKS or len(components) > _MOST_FIGURES:
        ax.figure.colorbar(image, ax=ax, label="Loading")
        return
    form = ".2f" if 0.1 <= reach < 100 else ".0f" if 100 <= reach < 1e5 else ".2g"
    for (i, j), value in np.ndenumerate(values):
        ink = "white" if abs(value) > 0.6 * reach else "black"
        ax.text(j, i, format(value, f"z{form}"), ha="center", va="center", size=8, color=ink)


def outliers(ax: Any, model: Model, found: Outliers, names: NDArray[Any] | None) -> None:
    values = np.column_stack([found.t_squared, found.q])
    rows, limits = _complete(values), np.array([found.t_squared_limit, found.q_limit])
    places = values[rows]
    kept = float(model.explained_variance_ratio.sum())
    for axis, limit, largest in zip("xy", limits, places.max(axis=0), strict=True):
        if largest > 8 * limit:  # one wild row would squeeze the others into a corner
            getattr(ax, f"set_{axis}scale")("symlog", linthresh=10 ** np.floor(np.log10(limit)))
        room = 1.5 if largest > 8 * limit else 1.12
        getattr(ax, f"set_{axis}lim")(0, room * max(largest, limit))
    is_over = (places[:, 0] > limits[0]) | (places[:, 1] > limits[1])
    drawn = points.thinned(ax.transScale.transform(places))
    shades = np.where(is_over[drawn], _RED, _BLUE)
    ax.scatter(*places[drawn].T, c=shades, clip_on=False, **points.marker_style(places[drawn]))
    for line, limit in zip((ax.axvline, ax.axhline), limits, strict=True):
        line(limit, color="0.3", linestyle="--", linewidth=1)

    worst = np.argsort(-(places / limits).max(axis=1))[: min(_NAMED_OUTLIERS, is_over.sum())]
    texts = colours.as_texts(rows[worst] if names is None else names[rows[worst]])
    on_the_left = (ax.transData - ax.transAxes).transform(places[worst])[:, 0] < 0.75
    _name_points(ax, places[worst], texts, on_the_left, _RED)
    count = f"{model.n_components:,} component{'s' * (model.n_components > 1)}"
    ax.set_xlabel(f"Hotelling's T² within {count} ({_percent(kept)} of variance)")
    ax.set_ylabel(f"Residual Q ({_percent(max(0, 1 - kept))} of variance)")
    ax.set_title(
        f"{is_over.sum():,} of {len(rows):,} rows over a {100 * (1 - found.alpha):.10g}% limit"
    )
    _account_for(ax, len(values), len(rows), len(drawn))
