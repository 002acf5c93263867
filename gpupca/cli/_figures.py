"""The picture of `fit --plot`, and what it shares with those of the report."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpupca import GpupcaWarning, Model, Table
from gpupca.cli._outputs import Outputs
from gpupca.cli._sample import Sample
from gpupca.plot._loadings import USUAL_FEATURES, draw_heat_map, select_columns
from gpupca.plot._scores import draw_scores
from gpupca.plot._scree import draw_scree
from gpupca.plot._spectra import draw_lines, is_spectrum

_OVERVIEW_COMPONENTS = 4  # chosen: as many as the third panel has room for
_OVERVIEW_DPI = 110  # chosen


def new_figure(width: float, height: float) -> Any:
    """A figure of this many inches."""
    from matplotlib.figure import Figure  # not pyplot, which looks for a display

    return Figure(figsize=(width, height), layout="constrained")


@contextmanager
def first_warning_only() -> Iterator[None]:
    """Pass on one of matplotlib's warnings. It gives one for each missing glyph."""
    with warnings.catch_warnings(record=True) as complaints:
        yield
    if complaints:
        warnings.warn(f"In the plot: {complaints[0].message}", GpupcaWarning, stacklevel=1)


def draw_sample(ax: Any, model: Model, sample: Sample, title: str) -> None:
    """Draw the sampled rows, under this title unless it must say that they are a sample."""
    rows = sample.rows()
    draw_scores(ax, model, rows, range(rows.scores.shape[1]))
    if len(rows.scores) < sample.n_rows:
        ax.set_title(f"Scores of a sample of the {sample.n_rows:,} rows")
    else:
        ax.set_title(title)


def draw_first_loadings(ax: Any, loadings: Table, shares: Any, count: int) -> None:
    """Draw up to ``count`` components, as lines for spectra and otherwise as a heat map."""
    count = min(count, len(loadings.columns))
    first = select_columns(loadings, range(count))
    if is_spectrum(first):
        draw_lines(ax, first, shares[:count])
    else:
        draw_heat_map(ax, first, shares[:count], USUAL_FEATURES)


def save_overview(outputs: Outputs, name: str, model: Model, sample: Sample) -> str:
    """Draw the variance, the scores and the loadings. Returns the line that reports it."""
    figure = new_figure(13, 4.4)
    left, middle, right = figure.subplots(1, 3, width_ratios=(3, 4.4, 3))
    draw_scree(left, model)
    left.set_title("Variance")
    draw_sample(middle, model, sample, title="Scores")
    shares = model.explained_variance_ratio
    draw_first_loadings(right, model.labelled_loadings(), shares, _OVERVIEW_COMPONENTS)
    right.set_title("Loadings")
    with outputs.new(name) as path, first_warning_only():
        figure.savefig(path, dpi=_OVERVIEW_DPI)
    return f"Wrote the overview to {name}."
