"""Opening the pickles that release 0.1.0 wrote, which name its private modules.

Each name is given a reader that turns the old state into today's saved form. Later pickles hold
that form from the start, so this table does not grow. See docs/model-format.md.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Self

# The fields of the named tuples of 0.1.0, in order.
FITTED_FIELDS = (
    "components", "explained_variance", "mean", "scale", "resolved", "total_variance",
    "residual_moments", "n_samples", "center", "report", "whiten", "missing", "feature_names",
)  # fmt: skip
SUMMARY_FIELDS = (
    "backend", "form", "n_rows", "weight", "shift", "offset", "matrix", "magnitudes",
    "shifted_mean",
)  # fmt: skip


class OldTuple(tuple[Any, ...]):
    """Stands for a named tuple."""

    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)


class OldMoments:
    """Becomes a `Moments` when its state arrives."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        from gpupca._api.moments import Moments

        summary = None
        if old["_summary"] is not None:
            summary = dict(zip(SUMMARY_FIELDS, old["_summary"], strict=False))
            summary["device"] = "cpu"
        saved = {
            "format_version": 1,
            "n_features": old["n_features"],
            "feature_names": old["feature_names"],
            "element": tuple(old["_element"]),
            "origin": None,
            "results": {"device": "cpu"},
            "summary": summary,
        }
        moments: Any = self
        moments.__class__ = Moments
        moments.__setstate__(saved)


class OldSolution(dict[str, Any]):
    """Fills itself with the saved form of an estimator's fit."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        self.update(
            format_version=1,
            moments=old["_data"],
            n_components=old["_wanted"],
            options=old["_options"],
            shortfall=old["shortfall"],
            model=old["normal"].model if "normal" in old else None,
        )


def read_old_model(fitted: OldTuple, backend: object) -> object:
    from gpupca._api.model import Model
    from gpupca._model.fitted import Fitted

    return Model(Fitted(**dict(zip(FITTED_FIELDS, fitted, strict=True))))


# `gpupca._core.moments.Summary` is absent because that name is still in use. Its class only has
# to begin with the nine old fields. If it stops doing so, rename it, and list it as an OldTuple.
OLD_NAMES: dict[tuple[str, str], object] = {
    ("gpupca._backend.arrays", "Element"): OldTuple,
    ("gpupca._backend.host", "HostBackend"): OldTuple,
    ("gpupca._fitted", "Fitted"): OldTuple,
    ("gpupca._model", "Model"): read_old_model,
    ("gpupca._moments", "Moments"): OldMoments,
    ("gpupca._ppca", "Normal"): SimpleNamespace,
    ("gpupca._ppca", "Solution"): OldSolution,
}
# Public classes whose state has not changed, by their old modules, ``gpupca._<module>``.
MOVED_CLASSES = {"outliers": "Outliers", "report": "Report", "table": "Table"}


def _moved_class(module: str, name: str) -> object:
    if name != MOVED_CLASSES[module]:
        raise AttributeError(name)
    return getattr(importlib.import_module("gpupca"), name)


def register_old_names() -> None:
    """Pickle imports `gpupca` before any module within it, and then looks in `sys.modules`."""
    importlib.import_module("gpupca._model")  # an old name that is still a package's
    for moved in MOVED_CLASSES:
        old = sys.modules.setdefault(f"gpupca._{moved}", ModuleType(f"gpupca._{moved}"))
        vars(old)["__getattr__"] = functools.partial(_moved_class, moved)
    for (module, name), reader in OLD_NAMES.items():
        setattr(sys.modules.setdefault(module, ModuleType(module)), name, reader)
