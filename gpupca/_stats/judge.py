"""Judging rows by their distances within and from a model's components."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from gpupca._backends import Array, Backend, HostArray, deliver, own_device, to_host
from gpupca._errors import InputError, Option
from gpupca._model import noise
from gpupca._model.fitted import Fitted
from gpupca._model.projector import Projector
from gpupca._rows.dask import is_dask
from gpupca._stats import limits
from gpupca._stats.distances import (
    DISTANCES,
    FIRST_SCORE,
    GAP_SHARE,
    HAS_GAPS,
    T_SQUARED,
    UNSEEN_Q,
    Q,
)
from gpupca._stats.distances import distances as distances_of
from gpupca._stats.judged_rows import JudgedRows
from gpupca._stats.outliers import Outliers

# How closely rows must reproduce the model's figures to be taken for the fitted ones.
SCORE_TOLERANCE = 1e-3  # chosen: above rounding, and below the sampling error of other rows
TOTAL_TOLERANCE = 0.02  # derived: the dropped variance is known to 1%
MOST_GAP_SHARE = 0.99  # chosen: keeps rows without values from dividing by zero


def judge(
    projector: Projector, result_backend: Backend, X: Any, alpha: float, names: Any
) -> Outliers:
    fitted = projector.fitted
    limits.check(fitted, alpha)
    distances = projector.map(distances_of, X, DISTANCES)
    if isinstance(distances, list | Iterator):
        batches = [deliver(batch, result_backend) for batch in distances]
        with result_backend.active():
            distances = result_backend.join(batches)

    table = None
    if not is_dask(distances):
        table = np.atleast_2d(to_host(distances))
    elif distances.shape[0] - fitted.report.dropped_rows == fitted.n_samples:
        distances = distances.persist()  # so that the data is read once
        table = to_host(distances.compute())
    n = None if table is None else _count_if_fitted(fitted, table)

    new = _limits_for_new_rows(projector, alpha)
    used = new
    if table is not None and n is not None:
        used = limits.for_fitted_rows(fitted, n, alpha)
        if limits.took_fillings_for_data(fitted) and table[:, UNSEEN_Q].any():
            # The model saw no residual in the filled cells, and Q is about to count one.
            unseen_share = float(table[:, UNSEEN_Q].mean()) / noise.residual_variance(fitted)
            used = used._replace(q=used.q * (1 + unseen_share))
    with own_device(distances):
        t_squared = distances[..., T_SQUARED]
        q = distances[..., Q] + distances[..., UNSEEN_Q]
        if n is not None and fitted.missing == "drop":
            # Rows with gaps had no part in the fit, so bring them from their limits to these.
            dropped = distances[..., HAS_GAPS]
            t_squared = t_squared * (1 + dropped * _change(new.t_squared, used.t_squared))
            q = q * (1 + dropped * _change(new.q, used.q))
    rows = JudgedRows(projector, X, distances)
    limits_for: Literal["new rows", "fitted rows"] = "new rows" if n is None else "fitted rows"
    return Outliers(t_squared, q, *used, alpha, limits_for, _check_names(names, q), rows)


def judge_new_rows(projector: Projector, rows: Any, alpha: float) -> Outliers:
    """For a monitor, whose limits must not depend on which rows come together in a batch."""
    limits.check(projector.fitted, alpha)
    distances = projector.map(distances_of, rows, DISTANCES)
    q = distances[:, Q] + distances[:, UNSEEN_Q]
    return Outliers(distances[:, T_SQUARED], q, *_limits_for_new_rows(projector, alpha), alpha)


def _limits_for_new_rows(projector: Projector, alpha: float) -> limits.Limits:
    """Kept, as they take longer than a few rows do, and a monitor asks for them again and again."""
    key = ("limits", alpha)
    if key not in projector.kept:
        projector.kept[key] = limits.for_new_rows(projector.fitted, alpha)
    return projector.kept[key]


def _check_names(names: Any, q: Array) -> tuple[str, ...] | None:
    if names is None:
        return None
    count = math.prod(q.shape)
    is_sequence = isinstance(names, Iterable) and not isinstance(names, str)
    texts = tuple(map(str, names)) if is_sequence else ()
    if not is_sequence or len(texts) != count:
        raise InputError(Option("names"), f" must be a sequence of {count:,}, one for each row.")
    return texts


def _change(old: float, new: float) -> float:
    return new / old - 1 if old else 0.0


def _count_if_fitted(fitted: Fitted, distances: HostArray) -> float | None:
    """How many rows were fitted, if these are they: in any order, and with any equal weights.

    The scores of the fitted rows have exactly the model's mean and variance, and their residuals
    its dropped variance. Other rows miss these by their sampling error.
    """
    if fitted.missing == "drop":
        distances = distances[distances[:, HAS_GAPS] == 0]
    elif fitted.report.dropped_rows:
        distances = distances[distances[:, GAP_SHARE] < 1]
    count = len(distances)
    k = int(fitted.resolved.sum())
    if fitted.n_samples is None or k == 0 or count - fitted.center - k < 1:
        return None
    with np.errstate(all="ignore"):  # wild rows overflow, and then match nothing
        means = np.einsum("ij->j", distances, dtype=np.float64) / count
        if not np.isfinite(means).all():  # a row with no values has no distances
            distances = np.nan_to_num(distances.astype(np.float64))
            means = distances.mean(axis=0)
        first_square = float(np.mean(np.square(distances[:, FIRST_SCORE], dtype=np.float64)))
    mean_square = 1 - fitted.center / fitted.n_samples
    residual = mean_square * noise.residual_variance(fitted)
    squares = np.full(k, mean_square)
    if fitted.report.factors:
        # The model counts the variance of the missing values, which their fillings lack.
        p = len(fitted.mean)
        share = min(means[GAP_SHARE], MOST_GAP_SHARE)
        residual *= max(1 - share * count * p / ((count - k) * max(p - k, 1)), 0)
        unsure = share / (1 - share) * fitted.noise_variance
        squares *= 1 - unsure / (fitted.explained_variance[fitted.resolved] + unsure)
    slack = 0.0
    if count == fitted.n_samples:
        # `tol` may have been loose, and gaps filled from another number of components.
        slack = min(fitted.report.error_estimate, TOTAL_TOLERANCE)
        slack += math.sqrt(means[GAP_SHARE] / count)
    is_centered = not fitted.center or abs(means[FIRST_SCORE]) <= SCORE_TOLERANCE + slack
    if count == fitted.n_samples:
        # The fit gave each column a noise of its own, and these rows were filled without.
        slack += means[GAP_SHARE] * k / len(fitted.mean)
    matches = (
        is_centered
        and abs(first_square / squares[0] - 1) <= SCORE_TOLERANCE + slack
        and abs(means[T_SQUARED] / squares.sum() - 1) <= TOTAL_TOLERANCE + slack
        and abs(means[Q] - residual)
        <= (TOTAL_TOLERANCE + slack) * residual + noise.rounding_floor(fitted)
    )
    return min(count, fitted.n_samples) if matches else None
