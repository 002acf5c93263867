"""Judging rows by their distances within and from a model's components."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpupca._backends import Array, Backend, HostArray, deliver, own_device, to_host
from gpupca._model import limits as _limits
from gpupca._model import noise as _noise
from gpupca._model.state import Fitted
from gpupca._model.transform import (
    FIRST_SCORE,
    GAP_SHARE,
    HAS_GAPS,
    T_SQUARED,
    UNSEEN_Q,
    Projector,
    Q,
)
from gpupca._sources.dask import is_dask

# How closely rows must reproduce the model's figures to be taken for the fitted ones.
SCORE_TOLERANCE = 1e-3
TOTAL_TOLERANCE = 0.02  # the dropped variance is known to 1%


@dataclass(frozen=True)
class Outliers:
    """Two distances for each row, and the limits that a normal row exceeds by chance."""

    t_squared: Array
    """Hotelling's T-squared: how unusual the row is within the resolved components."""
    q: Array
    """The squared residual, in scaled units: how far the row is from those components."""
    t_squared_limit: float
    q_limit: float
    alpha: float
    """The false-alarm rate of each limit."""
    limits_for: Literal["new rows", "fitted rows"] = "new rows"
    """Which limits were used. The fitted rows lie closer to the model than new ones do."""

    @property
    def flagged(self) -> Array:
        """Which rows are over either limit."""
        with own_device(self.q):
            return (self.t_squared > self.t_squared_limit) | (self.q > self.q_limit)

    @property
    def judged(self) -> Array:
        """False for a row with no values at all. Its distances are NaN."""
        with own_device(self.q):
            return self.q >= 0


def judge(project: Projector, result_backend: Backend, X: Any, alpha: float) -> Outliers:
    fitted = project.fitted
    _limits.check(fitted, alpha)
    distances = project("distances", X)
    if isinstance(distances, list | Iterator):
        parts = [deliver(part, result_backend) for part in distances]
        with result_backend.active():
            distances = result_backend.join(parts)

    table = None
    if not is_dask(distances):
        table = np.atleast_2d(to_host(distances))
    elif distances.shape[0] - fitted.report.dropped_rows == fitted.n_samples:
        distances = distances.persist()  # so that the data is read once
        table = to_host(distances.compute())
    n = None if table is None else _count_if_fitted(fitted, table)

    new = _limits.for_new_rows(fitted, alpha)
    limits = new
    if table is not None and n is not None:
        limits = _limits.for_fitted_rows(fitted, n, alpha)
        if fitted.missing == "impute" and table[:, UNSEEN_Q].any():
            # The model saw no residual in the filled cells, and Q is about to count one.
            unseen_share = float(table[:, UNSEEN_Q].mean()) / _noise.variance(fitted)
            limits = limits._replace(q=limits.q * (1 + unseen_share))
    with own_device(distances):
        t_squared = distances[..., T_SQUARED]
        q = distances[..., Q] + distances[..., UNSEEN_Q]
        if n is not None and fitted.missing == "drop":
            # Rows with gaps had no part in the fit, so bring them from their limits to these.
            dropped = distances[..., HAS_GAPS]
            t_squared = t_squared * (1 + dropped * _change(new.t_squared, limits.t_squared))
            q = q * (1 + dropped * _change(new.q, limits.q))
    return Outliers(t_squared, q, *limits, alpha, "new rows" if n is None else "fitted rows")


def _change(old: float, new: float) -> float:
    return new / old - 1 if old else 0.0


def _count_if_fitted(fitted: Fitted, distances: HostArray) -> float | None:
    """How many rows were fitted, if these are they: in any order, and with any equal weights.

    The scores of the fitted rows have exactly the model's mean and variance, and their residuals
    its dropped variance. Other rows miss these by their sampling error.
    """
    if fitted.missing == "drop":
        distances = distances[distances[:, HAS_GAPS] == 0]
    count, k = len(distances), int(fitted.resolved.sum())
    if fitted.n_samples is None or k == 0 or count - fitted.center - k < 1:
        return None
    distances = np.nan_to_num(distances.astype(np.float64))
    with np.errstate(all="ignore"):  # wild rows overflow, and then match nothing
        means = distances.mean(axis=0)
        first_square = float(np.mean(distances[:, FIRST_SCORE] ** 2))
    mean_square = 1 - fitted.center / fitted.n_samples
    residual = mean_square * _noise.variance(fitted)
    slack = 0.0
    if count == fitted.n_samples:
        # `tol` may have been loose, and gaps filled from another number of components.
        slack = min(fitted.report.error_estimate, TOTAL_TOLERANCE)
        slack += math.sqrt(means[GAP_SHARE] / count)
    matches = (
        abs(first_square / mean_square - 1) <= SCORE_TOLERANCE + slack
        and (not fitted.center or abs(means[FIRST_SCORE]) <= SCORE_TOLERANCE + slack)
        and abs(means[T_SQUARED] / (k * mean_square) - 1) <= TOTAL_TOLERANCE + slack
        and abs(means[Q] - residual)
        <= (TOTAL_TOLERANCE + slack) * residual + _noise.rounding_floor(fitted)
    )
    return min(count, fitted.n_samples) if matches else None
