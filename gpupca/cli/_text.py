"""A model in words, or as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from gpupca import Model

_FIGURES = (
    *("n_samples", "n_features", "n_components", "feature_names", "center", "whiten"),
    *("explained_variance", "explained_variance_ratio", "singular_values"),
    *("total_variance", "noise_variance", "mean", "scale", "components", "loadings"),
)
_MOST_NAMES = 30
_NEARLY_ALL = 0.9


def as_json(model: Model, **more: object) -> str:
    figures = {name: getattr(model, name) for name in _FIGURES}
    figures |= {"report": dataclasses.asdict(model.report), **more}
    return json.dumps(figures, default=np.ndarray.tolist, allow_nan=False)


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name) if "," in name else name for name in names[:_MOST_NAMES])
    return shown + f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)


def columns(model: Model, labels: Sequence[str] = ()) -> list[str]:
    """Which columns are analysed and how, and which are not."""
    steps = {
        "centered" if model.center else "not centered": True,
        "scaled" if (model.scale != 1).any() else "not scaled": True,
        "scores whitened": model.whiten,
    }
    how = ", ".join(step for step, taken in steps.items() if taken)
    used = listed(model.feature_names) if model.feature_names else f"all {model.n_features:,}"
    return [f"Columns used ({how}): {used}", *[f"Labels: {listed(labels)}"] * bool(labels)]


def gaps(model: Model) -> list[str]:
    report = model.report
    if dropped := report.dropped_rows:
        return [f"Dropped {dropped:,} row{'s' * (dropped > 1)} with missing values."]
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
