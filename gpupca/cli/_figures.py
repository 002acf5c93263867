"""The picture of `fit --plot`, and the sample of rows that it and the report draw."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, GpupcaWarning, InputError, Model, Table
from gpupca.cli._outputs import Outputs
from gpupca.cli._tables import ScoreBatch
from gpupca.cli._text import listed
from gpupca.plot._colours import MOST_GROUPS, Labels
from gpupca.plot._loadings import (
    USUAL_FEATURES,
    draw_heat_map,
    draw_lines,
    is_spectrum,
    select_columns,
)
from gpupca.plot._names import MOST_NAMED
from gpupca.plot._points import FAR
from gpupca.plot._scores import Rows, draw_scores
from gpupca.plot._scree import draw_scree
from gpupca.plot._text import as_texts

# In the sample. More take memory and are thinned out when drawn; fewer miss rare groups.
MOST_ROWS = 100_000
# Kept beside the sample. With more, heavy tails would fill the memory; with fewer, outliers late in
# the files go undrawn.
_MOST_FAR_ROWS = 10_000

# More do not fit the third panel; fewer leave it half empty.
_OVERVIEW_COMPONENTS = 4
# More makes the picture wider than a laptop's screen; less blurs its small type.
_OVERVIEW_DPI = 110


class RowSample:
    """The first two scores of random rows and of far ones, with the labels that may colour them."""

    def __init__(self, files: Files, colour: str | None) -> None:
        if colour is not None and colour not in files.label_names:
            raise InputError(
                f"--color {colour!r} is not a label column (labels: "
                f"{listed(files.label_names) or 'none'}). Make a variable one with --exclude."
            )
        self.n_rows = files.n_rows
        self._colour = colour
        size = min(MOST_ROWS, files.n_rows)
        self._wanted = np.sort(np.random.default_rng(0).choice(files.n_rows, size, replace=False))
        self._scores: list[NDArray[Any]] = []
        self._row_numbers: list[NDArray[Any]] = []
        candidates = files.label_names if colour is None else [colour]
        self._labels: dict[str, list[str]] = {name: [] for name in candidates}
        # Each column's distinct texts, so that a text which repeats is stored once.
        self._distinct: dict[str, dict[str, str]] = {name: {} for name in candidates}
        may_name = files.label_names if files.n_rows <= MOST_NAMED else ()
        self._names: dict[str, list[str]] = {name: [] for name in may_name if name != colour}

    def take_from(self, batches: Iterable[ScoreBatch], model: Model) -> Iterator[ScoreBatch]:
        """Keep the sampled rows, and pass the batches on unchanged."""
        deviations = 1.0 if model.whiten else np.sqrt(model.explained_variance[:2])
        start = 0
        room_for_far = _MOST_FAR_ROWS
        for scores, labels in batches:
            is_far = (abs(scores[:, :2]) > FAR * deviations).any(axis=1)
            far = np.flatnonzero(is_far)[:room_for_far]
            room_for_far -= len(far)
            first, last = np.searchsorted(self._wanted, [start, start + len(scores)])
            rows = np.union1d(self._wanted[first:last] - start, far)
            if len(rows):
                self._scores.append(scores[rows, :2])
                self._row_numbers.append(start + rows)
                for name in list(self._labels):
                    self._take_labels(name, labels[name][rows])
                for name, texts in self._names.items():
                    texts.extend(as_texts(labels[name][rows]))
            start += len(scores)
            yield scores, labels

    def _take_labels(self, name: str, labels: NDArray[Any]) -> None:
        distinct = self._distinct[name]
        self._labels[name] += [distinct.setdefault(text, text) for text in as_texts(labels)]
        if self._colour is None and len(distinct) > MOST_GROUPS:
            del self._distinct[name], self._labels[name]

    def rows(self) -> Rows:
        """The sampled rows on the first two components, or on the only one."""
        numbers = np.concatenate(self._row_numbers)
        return Rows(
            scores=np.concatenate(self._scores),
            labels=self._colouring(),
            names=self._row_names(),
            numbers=numbers,
        )

    def _row_names(self) -> NDArray[Any] | None:
        """The first column that tells all rows apart."""
        for texts in self._names.values():
            if len(set(texts)) == len(texts):
                return np.array(texts, object)
        return None

    def _colouring(self) -> Labels | None:
        """The column that was asked for, or else the first that divides the rows into groups."""
        for name, texts in self._labels.items():
            count = len(self._distinct[name].keys() - {""})
            if name == self._colour and count > MOST_GROUPS:
                return Labels(values=_parse_quantities(texts), title=name)
            if name == self._colour or 2 <= count <= len(texts) / 2:
                return Labels(values=np.array(texts, object), title=name)
        return None


def _parse_quantities(texts: list[str]) -> NDArray[Any]:
    """A table's labels are text, even if they are numbers or dates."""
    for dtype, missing in (("float64", "nan"), ("datetime64[s]", "NaT")):
        with suppress(ValueError):
            return np.array([text or missing for text in texts], dtype)
    return np.array(texts, object)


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


def draw_sample(ax: Any, model: Model, sample: RowSample, title: str) -> None:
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


def save_overview(outputs: Outputs, name: str, model: Model, sample: RowSample) -> str:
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
