"""The picture of `fit --plot`."""

from __future__ import annotations

import warnings
from pathlib import Path

from gpupca import GpupcaWarning, InputError, Model
from gpupca._errors import require
from gpupca.cli._sample import Sample
from gpupca.plot._loadings import draw_heat_map, select_columns
from gpupca.plot._scores import Rows, draw_scores
from gpupca.plot._scree import draw_scree
from gpupca.plot._spectra import draw_lines, is_spectrum

_FORMATS = (".png", ".svg", ".pdf")
_COMPONENTS_SHOWN = 4  # chosen
_FEATURES_SHOWN = 20  # chosen


def check_picture(path: str) -> None:
    """Refuse, before any work, a picture that cannot be drawn."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot draw to {path}. End its name in {', '.join(_FORMATS)}.")
    require("matplotlib.figure", "plot", "--plot")


def draw_overview(model: Model, sample: Sample, path: Path) -> None:
    """Draw the variance, the scores and the loadings side by side."""
    from matplotlib.figure import Figure  # not pyplot, which looks for a display

    figure = Figure(figsize=(13, 4.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(3, 4.4, 3))
    draw_scree(left, model)
    left.set_title("Variance")
    scores = sample.scores()
    components = range(scores.shape[1])
    draw_scores(
        middle, model, Rows(scores, sample.colouring(), None, sample.row_numbers()), components
    )
    if len(scores) < sample.n_rows:
        middle.set_title(f"Scores of a sample of the {sample.n_rows:,} rows")
    else:
        middle.set_title("Scores")
    count = min(_COMPONENTS_SHOWN, model.n_components)
    table = select_columns(model.labelled_loadings(), range(count))
    shares = model.explained_variance_ratio[:count]
    if is_spectrum(table):
        draw_lines(right, table, shares)
    else:
        draw_heat_map(right, table, shares, _FEATURES_SHOWN)
    right.set_title("Loadings")
    with warnings.catch_warnings(record=True) as complaints:  # one for each missing glyph
        figure.savefig(path, dpi=110)
    if complaints:
        warnings.warn(f"In the plot: {complaints[0].message}", GpupcaWarning, stacklevel=1)
