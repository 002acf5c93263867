"""The overview of `fit --plot`, drawn from a sample that is taken as the scores go by."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, GpupcaWarning, InputError, Model
from gpupca._errors import require
from gpupca.cli._scoring import Scored
from gpupca.cli._text import listed
from gpupca.plot import _colours as colours
from gpupca.plot import _panels as panels
from gpupca.plot import _points as points

MOST_ROWS, _MOST_FAR_ROWS = 100_000, 10_000
_FORMATS = (".png", ".svg", ".pdf")


def check_picture(path: str) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot draw to {path}. End its name in {', '.join(_FORMATS)}.")
    require("matplotlib.figure", "plot", "--plot")


class Sample:
    """The first two scores of random rows and of far ones, with the labels that may colour them."""

    def __init__(self, files: Files, colour: str | None) -> None:
        if colour is not None and colour not in files.label_names:
            raise InputError(
                f"--color {colour!r} is not a label column (labels: "
                f"{listed(files.label_names) or 'none'}). Make a variable one with --exclude."
            )
        self._colour, self._n_rows = colour, files.n_rows
        size = min(MOST_ROWS, files.n_rows)
        self._rows = np.sort(np.random.default_rng(0).choice(files.n_rows, size, replace=False))
        self._taken: list[tuple[NDArray[Any], NDArray[Any]]] = []
        names = files.label_names if colour is None else [colour]
        self._labels: dict[str, list[str]] = {name: [] for name in names}
        self._groups: dict[str, dict[str, str]] = {name: {} for name in names}

    def taken_from(self, batches: Iterable[Scored], model: Model) -> Iterator[Scored]:
        """Pass the batches on unchanged."""
        deviations = 1.0 if model.whiten else np.sqrt(model.explained_variance[:2])
        start, room = 0, _MOST_FAR_ROWS
        for scores, labels in batches:
            first, last = np.searchsorted(self._rows, [start, start + len(scores)])
            far = np.flatnonzero((abs(scores[:, :2]) > points.FAR * deviations).any(axis=1))[:room]
            rows = np.union1d(self._rows[first:last] - start, far)
            if len(rows):
                self._taken.append((scores[rows, :2], start + rows))
            start, room = start + len(scores), room - len(far)
            for name, groups in list(self._groups.items()):
                texts = colours.as_texts(labels[name][rows])
                self._labels[name] += [groups.setdefault(text, text) for text in texts]
                if self._colour is None and len(groups) > colours.MOST_GROUPS:
                    del self._groups[name], self._labels[name]
            yield scores, labels

    def _colouring(self) -> tuple[Any, str]:
        for name, labels in self._labels.items():
            count = len(self._groups[name].keys() - {""})
            if name == self._colour and count > colours.MOST_GROUPS:
                # A table's labels are text, even if they are numbers or dates.
                for kind, missing in (("float64", "nan"), ("datetime64[s]", "NaT")):
                    with suppress(ValueError):
                        return np.array([label or missing for label in labels], kind), name
            if name == self._colour or 2 <= count <= len(labels) / 2:
                return np.array(labels, object), name
        return None, ""

    def draw(self, model: Model, path: Path) -> None:
        from matplotlib.figure import Figure  # not pyplot, which looks for a display

        figure = Figure(figsize=(13, 4.4), layout="constrained")
        left, middle, right = figure.subplots(1, 3, width_ratios=(3, 4.4, 3))
        scores, rows = map(np.concatenate, zip(*self._taken, strict=True))
        panels.scree(left, model)
        panels.scores(middle, model, scores, [0, 1][: scores.shape[1]], *self._colouring(), rows)
        panels.loadings(right, model, range(min(4, model.n_components)), 20)
        sampled = f" of a sample of the {self._n_rows:,} rows"
        left.set_title("Variance")
        middle.set_title("Scores" + sampled * (len(scores) < self._n_rows))
        right.set_title("Loadings")
        with warnings.catch_warnings(record=True) as complaints:  # one for each missing glyph
            figure.savefig(path, dpi=110)
        if complaints:
            warnings.warn(f"In the plot: {complaints[0].message}", GpupcaWarning, stacklevel=1)
