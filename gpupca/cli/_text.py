"""A model in words, or as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from gpupca import Model
from gpupca.plot._text import counted

_FIGURES = (
    "n_samples", "n_features", "n_components", "feature_names", "center", "whiten",
    "explained_variance", "explained_variance_ratio", "singular_values",
    "total_variance", "noise_variance", "mean", "scale", "components", "loadings",
)  # fmt: skip
_MOST_NAMES = 30  # chosen
_NEARLY_ALL = 0.9  # chosen: a share of the variance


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


def columns(model: Model, labels: Sequence[str] = ()) -> list[str]:
    """Which columns are analysed and how, and which are not."""
    steps = [
        "centered" if model.center else "not centered",
        "scaled" if (model.scale != 1).any() else "not scaled",
    ]
    if model.whiten:
        steps.append("scores whitened")
    used = listed(model.feature_names) if model.feature_names else f"all {model.n_features:,}"
    lines = [f"Columns used ({', '.join(steps)}): {used}"]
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
