"""A model in words, or as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Model, Rotation, Table
from gpupca._io.urls import without_secrets
from gpupca.plot._loadings import USUAL_COMPONENTS, USUAL_FEATURES, select_columns, select_strongest
from gpupca.plot._text import counted

_FIGURES = (
    "n_samples", "n_features", "n_components", "feature_names", "center", "whiten",
    "explained_variance", "explained_variance_ratio", "singular_values",
    "total_variance", "noise_variance", "mean", "scale", "components", "loadings",
)  # fmt: skip
# In a list. More flood the terminal; fewer hide columns of an ordinary table.
_MOST_NAMES = 30
# Rotated components are all of a like size, so fewer would hide some that matter. More do not fit a
# line.
_MOST_ROTATED = 10
# Variables named for an outlier, and the least share of all but the first. More names bury the
# cause among bystanders; fewer hide a joint one.
_MOST_BLAMED = 3
_LEAST_BLAME = 0.05
# One column's share of the variance at which --scale is advised. If larger, mixed units go
# unremarked; if smaller, the advice comes for data in one unit too.
_NEARLY_ALL = 0.9


def as_json(model: Model, **more: object) -> str:
    """The model's attributes, and any more figures, as one object."""
    figures = {name: getattr(model, name) for name in _FIGURES}
    figures |= {"report": dataclasses.asdict(model.report), **more}
    return json.dumps(figures, default=np.ndarray.tolist, allow_nan=False)


def listed(names: Sequence[str]) -> str:
    """Names between commas. One that holds a comma itself is quoted."""
    shown = ", ".join(repr(name) if "," in name else name for name in names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        return f"{shown} and {len(names) - _MOST_NAMES:,} more"
    return shown


def input_names(paths: Sequence[str]) -> str:
    """The inputs as they were typed."""
    return listed(["standard input" if path == "-" else without_secrets(path) for path in paths])


def main_loadings(loadings: Table, title: str, n_components: int = USUAL_COMPONENTS) -> str:
    """The strongest variables of the first components, under a title that says what is left out."""
    first = select_columns(loadings, range(min(n_components, len(loadings.columns))))
    shown = select_strongest(first, USUAL_FEATURES)
    if cuts := what_is_shown(shown, loadings):
        title += f" ({cuts}; --loadings FILE writes all)"
    return f"{title}\n{shown}"


def what_is_shown(shown: Table, loadings: Table) -> str:
    """Which of the loadings a shorter table has. Empty if it has all."""
    cuts = []
    if len(shown.columns) < len(loadings.columns):
        cuts.append(f"the first {len(shown.columns)} components")
    if len(shown.rows) < len(loadings.rows):
        cuts.append(f"the {len(shown.rows)} strongest of {len(loadings.rows):,} variables")
    return " and ".join(cuts)


def blamed(shares: NDArray[Any], variables: Sequence[str]) -> str:
    """The variables with the largest shares of a row's blame, such as "age 61%, height 20%"."""
    largest, *others = np.argsort(-shares, kind="stable")[:_MOST_BLAMED].tolist()
    named = [largest, *(j for j in others if shares[j] >= _LEAST_BLAME)]
    return ", ".join(f"{variables[j]} {shares[j]:.0%}" for j in named)


def describe_rotation(rotation: Rotation) -> str:
    """The rotated components' variances and main loadings."""
    loadings = main_loadings(rotation.labelled_loadings(), "Rotated loadings", _MOST_ROTATED)
    return f"After {rotation.method} rotation\n{rotation.summary()}\n\n{loadings}"


def rotation_figures(rotation: Rotation) -> dict[str, object]:
    """A rotation, for the JSON."""
    loadings = rotation.labelled_loadings()
    return {"method": rotation.method, "names": loadings.columns, "loadings": loadings.values}


def preparation(model: Model) -> str:
    """What was done to the columns."""
    steps = [
        "centered" if model.center else "not centered",
        "scaled" if (model.scale != 1).any() else "not scaled",
    ]
    if model.whiten:
        steps.append("scores whitened")
    return ", ".join(steps)


def columns(model: Model, labels: Sequence[str] = ()) -> list[str]:
    """Which columns are analysed and how, and which are not."""
    used = listed(model.feature_names) if model.feature_names else f"all {model.n_features:,}"
    lines = [f"Columns used ({preparation(model)}): {used}"]
    if labels:
        lines.append(f"Labels: {listed(labels)}")
    return lines


def gaps(model: Model) -> list[str]:
    """What became of missing values, if there were any."""
    report = model.report
    if report.dropped_rows:
        return [f"Dropped {counted(report.dropped_rows, 'row')} with missing values."]
    if report.iterations:
        outcome = "converged" if report.converged else "did not converge"
        return [f"Imputed the missing values: {outcome} in {report.iterations} rounds."]
    return []


def scale_advice(model: Model) -> list[str]:
    """A line for an unscaled model that does little but repeat one column."""
    # What the kept components hold of each column's variance, hence "at least".
    shares = (model.loadings**2).sum(axis=1) / (model.total_variance or 1.0)
    largest = int(shares.argmax())
    if model.n_features == 1 or shares[largest] < _NEARLY_ALL:
        return []
    name = repr(model.feature_names[largest]) if model.feature_names else largest
    return [
        f"Column {name} holds at least {int(100 * shares[largest])}% of the variance. If the "
        "columns have different units, use --scale."
    ]
