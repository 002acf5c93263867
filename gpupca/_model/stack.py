"""The figures of many models, each with a row for every group, and their saved form."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import HostArray, Precision
from gpupca._model.archive import Archive
from gpupca._model.fitted import Fitted, score_gains
from gpupca._model.report import Report, report_from, report_text
from gpupca._solve.each import Figures

FORMAT = "gpupca-each"
VERSION = 1
MASKS = ("resolved", "covered")


class FittedStack(NamedTuple):
    figures: Figures
    reports: tuple[Report, ...]
    """One for each way in which a group was fitted."""
    report_numbers: HostArray
    shape: tuple[int, ...]
    """The leading axes, along which the groups lie."""
    labels: HostArray | None
    """Of the groups of a table."""
    center: bool
    whiten: bool
    feature_names: tuple[str, ...] | None

    def fitted(self, group: int) -> Fitted:
        """The model of one group."""
        own: dict[str, Any] = {
            name: values[group].copy() for name, values in self.figures._asdict().items()
        }
        report = dataclasses.replace(
            self.reports[self.report_numbers[group]],
            error_estimate=float(own.pop("error_estimate")),
            covered=tuple(np.flatnonzero(own.pop("covered")).tolist()),
        )
        weight = float(own.pop("n_samples"))
        return Fitted(
            total_variance=float(own.pop("total_variance")),
            n_samples=int(weight) if weight.is_integer() else weight,
            center=self.center,
            report=report,
            whiten=self.whiten,
            feature_names=self.feature_names,
            **own,
        )

    def only(self, groups: HostArray) -> FittedStack:
        """These groups, laid out in the shape of their numbers."""
        flat = groups.ravel()
        return self._replace(
            figures=Figures(*(values[flat] for values in self.figures)),
            report_numbers=self.report_numbers[flat],
            shape=groups.shape,
            labels=None if self.labels is None else self.labels[flat],
        )

    def name_of(self, group: int) -> str:
        """For a message."""
        if self.labels is not None:
            return f"group {self.labels[group].item()!r}"
        return f"group {[int(index) for index in np.unravel_index(group, self.shape)]}"

    def gains(self) -> HostArray:
        return score_gains(self.figures.explained_variance, self.figures.resolved, self.whiten)


def figures_of(fitted: Fitted) -> Figures:
    """One model's row of the figures."""
    covered = np.isin(np.arange(len(fitted.components)), fitted.report.covered or ())
    own: dict[str, Any] = fitted._asdict()
    own |= {"error_estimate": fitted.report.error_estimate, "covered": covered}
    return Figures(*(own[name] for name in Figures._fields))


def _shapes(k: int, p: int) -> dict[str, tuple[int, ...]]:
    """Of each figure of one group."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(Figures._fields, ())
    shapes |= dict.fromkeys(("explained_variance", *MASKS), (k,))
    shapes |= dict.fromkeys(("mean", "scale", "column_variances"), (p,))
    return shapes | {"components": (k, p), "residual_moments": (3,)}


def unfilled_figures(count: int, k: int, p: int, precision: Precision) -> Figures:
    dtypes = {"components": precision} | dict.fromkeys(MASKS, "bool")
    shapes = _shapes(k, p).items()
    return Figures(*(np.empty((count, *shape), dtypes.get(name)) for name, shape in shapes))


def entries_of(stack: FittedStack) -> dict[str, Any]:
    """The saved form. See docs/model-format.md."""
    figures = stack.figures._asdict() | {"report_numbers": stack.report_numbers}
    return {
        "format": FORMAT,
        "format_version": VERSION,
        **{name: each.reshape(stack.shape + each.shape[1:]) for name, each in figures.items()},
        "reports": np.array([report_text(report) for report in stack.reports]),
        "groups": np.zeros(0) if stack.labels is None else stack.labels,
        "center": stack.center,
        "whiten": stack.whiten,
        "feature_names": np.array(stack.feature_names or (), str),
    }


def parse(archive: Archive) -> FittedStack:
    *leading, k, p = archive.read("components").shape
    count = math.prod(leading)

    def figure(name: str, kinds: str, shape: tuple[int, ...]) -> HostArray:
        return archive.array(name, kinds, (*leading, *shape)).reshape(count, *shape)

    shapes = _shapes(k, p).items()
    figures = Figures(*(figure(name, "b" if name in MASKS else "f", of) for name, of in shapes))
    labels = archive.array("groups", "biufmMSU", (count,), (0,))
    stack = FittedStack(
        figures=figures,
        reports=tuple(map(report_from, archive.vector("reports", "U").tolist())),
        report_numbers=figure("report_numbers", "i", ()),
        shape=tuple(leading),
        labels=labels if labels.size else None,
        center=archive.scalar("center", "b"),
        whiten=archive.scalar("whiten", "b"),
        feature_names=tuple(archive.array("feature_names", "U", (p,), (0,)).tolist()) or None,
    )
    has_reports = np.isin(stack.report_numbers, np.arange(len(stack.reports))).all()
    is_pca = (figures.scale > 0).all() and (figures.explained_variance >= 0).all()
    if not (leading and 1 <= k <= p and has_reports and is_pca):
        raise ValueError("its figures are not those of PCAs")
    return stack
