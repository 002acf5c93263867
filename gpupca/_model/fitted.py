"""The numbers of a fitted model, on the host."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, FLOOR_EPS
from gpupca._backends import HostArray, Precision
from gpupca._core.projection import Subspace
from gpupca._model.report import Report
from gpupca._prepare.step import Preparation
from gpupca._rows.dimensions import Dimension

# Derived: twice the contract's residual, so that a direction's error does not break a true tie.
SIGN_TIES = {"float32": 2e-3, "float64": 2e-6}


class CompleteData:
    """A fit that is made on first use, since most models never need it."""

    def __init__(self, fit: Callable[[], Fitted]) -> None:
        self.fitted = functools.cache(fit)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker is sent the model that it is to use


class Fitted(NamedTuple):
    components: HostArray
    explained_variance: HostArray
    mean: HostArray
    scale: HostArray
    resolved: HostArray
    """Which components stand above the rounding floor."""
    total_variance: float
    residual_moments: HostArray
    """Of the dropped eigenvalues over the total: their sum, sum of squares and sum of cubes."""
    n_samples: float | None
    center: bool
    report: Report
    whiten: bool = False
    missing: str = "error"
    feature_names: tuple[str, ...] | None = None
    column_variances: HostArray | None = None
    """Of the centered, scaled columns. A model saved in format 1 has none."""
    missing_codes: tuple[str, ...] = ()
    """The texts that were declared to mean a missing value in the fitted tables."""
    decimal: str = ""
    """The decimal mark of the fitted tables, if they were text."""
    vector_column: str = ""
    """The name of the column of vectors that was chosen in the fitted tables, if one was."""
    batch_item: str = ""
    """The key of the rows in the fitted batches, if they were dicts or tuples."""
    feature_shape: tuple[int, ...] = ()
    """The last axes of the fitted arrays. Empty unless `feature_axes` was given."""
    complete_data: CompleteData | None = None
    """If gaps took their columns' means: a model of a sample of the rows, imputed instead."""
    parallel_thresholds: HostArray | None = None
    parallel_eigenvalues: HostArray | None = None
    preparation: Preparation = Preparation()
    """What is done to each row first. The other figures describe the prepared rows."""
    dimensions: tuple[Dimension, ...] = ()
    """The axes of the features, if the fitted arrays were DataArrays that labelled them."""
    score_prefix: str = "PC"
    """Of the names of the scores. Only a rotation, which is not saved, has another."""

    @property
    def score_names(self) -> tuple[str, ...]:
        return tuple(
            f"{self.score_prefix}{number}" for number in range(1, len(self.components) + 1)
        )

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.feature_names or tuple(f"x{index}" for index in range(len(self.mean)))

    @property
    def precision(self) -> Precision:
        return "float32" if self.components.dtype == np.float32 else "float64"

    @property
    def ratios(self) -> HostArray:
        return self.explained_variance / (self.total_variance or 1.0)

    @property
    def singular_values(self) -> HostArray | None:
        if self.n_samples is None:
            return None
        return np.sqrt(self.explained_variance) * math.sqrt(self.n_samples - self.center)

    @property
    def noise_variance(self) -> float:
        k, p = self.components.shape
        others = min(p, math.ceil(self.n_samples or p)) - k
        return self.total_variance * float(self.residual_moments[0]) / others if others > 0 else 0.0

    @property
    def loadings(self) -> HostArray:
        return self.components.T * np.sqrt(self.explained_variance)

    def weighted_squares(self, weights: HostArray) -> HostArray:
        """``components**2 @ weights``. A product would wake BLAS's threads, which then spin."""
        return np.einsum("ij,j->i", np.square(self.components, dtype=np.float64), weights)

    @property
    def floors(self) -> HostArray:
        """For each component, the standard deviation that the contract cannot tell from zero."""
        largest = math.sqrt(self.explained_variance[0])
        if self.column_variances is None:  # fitted under one floor for all components
            leaned_on = np.full(len(self.components), largest)
        else:
            leaned_on = np.sqrt(self.weighted_squares(self.column_variances))
        return FLOOR_EPS * np.maximum(EPS[self.precision] * leaned_on, EPS["float64"] * largest)

    def subspace(self, whiten: bool) -> Subspace:
        gains = np.ones(len(self.resolved))
        if whiten:
            gains = self.resolved / np.sqrt(np.where(self.resolved, self.explained_variance, 1.0))
        spread = math.sqrt(self.total_variance / len(self.mean))
        return Subspace(self.mean, self.scale, self.components, gains, spread)

    def truncated(self, k: int) -> Fitted:
        cut = self.ratios[k:]
        report = self.report
        if report.covered is not None:
            covered = tuple(index for index in report.covered if index < k)
            report = dataclasses.replace(report, covered=covered)
        return self._replace(
            report=report,
            components=self.components[:k].copy(),
            explained_variance=self.explained_variance[:k],
            resolved=self.resolved[:k],
            residual_moments=self.residual_moments + np.array([(cut**n).sum() for n in (1, 2, 3)]),
        )
