"""How the columns of a table relate to a model's components."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca._backends import Array, HostArray, ShiftedRows, to_host
from gpupca._errors import InputError, Option
from gpupca._inputs import map_rows
from gpupca._model import operations
from gpupca._model.fitted import Fitted
from gpupca._model.projector import Projector
from gpupca._rows import labels
from gpupca._rows.dask import is_dask
from gpupca._rows.layout import Expected, Provenance
from gpupca._rows.mapping import Output, RowFunction
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.source import Batch


def column_variances(fitted: Fitted, purpose: str) -> HostArray:
    """Of the centered, scaled columns."""
    if fitted.column_variances is not None:
        return fitted.column_variances
    if not fitted.residual_moments[0]:  # no variance was dropped
        return (fitted.loadings**2).sum(axis=1)
    raise InputError(
        f"This model was saved in format 1, by gpupca 0.1.0, without the columns' variances that "
        f"{purpose} needs. Fit it again."
    )


def correlations(fitted: Fitted, purpose: str) -> HostArray:
    """A loading is the covariance of a column with a whitened score."""
    deviations = np.sqrt(column_variances(fitted, purpose))[:, None]
    covariances = fitted.loadings * fitted.resolved
    result = np.divide(covariances, deviations, np.zeros_like(covariances), where=deviations > 0)
    return np.clip(result, -1, 1)


def variance_divisor(fitted: Fitted) -> float:
    if fitted.n_samples is None:
        raise InputError(
            "The contributions of rows need the number of fitted rows. Use ",
            Option("n_samples", function="from_covariance"),
            ".",
        )
    return fitted.n_samples - fitted.center


def supplementary_correlations(projector: Projector, X: Any, columns: Any) -> HostArray:
    """Pearson's correlation of each column with each score, over the rows that have both."""
    extra = _supplementary_values(projector, X, columns)
    as_array = Output(shape=(len(projector.fitted.components),), keeps_axes=False)
    scores = _gather(projector.map(operations.scores, X, as_array))
    if len(extra) != len(scores):
        raise InputError(
            f"The supplementary columns have {len(extra):,} rows, and X has {len(scores):,}. Give "
            "one value for each row. An iterator cannot be read twice, so make a list of it."
        )
    has_scores = ~np.isnan(scores).any(axis=1)
    result = np.zeros((extra.shape[1], scores.shape[1]))
    for index, column in enumerate(extra.T):
        rows = has_scores & ~np.isnan(column)
        if np.count_nonzero(rows) < 2:
            raise InputError(
                f"Supplementary column {index} has a value in fewer than 2 rows. Leave it out."
            )
        result[index] = _unit_deviations(column[rows]) @ _unit_deviations(scores[rows])
    return np.clip(result * projector.fitted.resolved, -1, 1)


def _unit_deviations(values: HostArray) -> HostArray:
    """Centered columns of length one. A constant column becomes zero."""
    values = values - values[0]  # makes a constant exactly zero
    values = values - values.mean(axis=0)
    largest = np.abs(values).max(axis=0)
    values = values / np.where(largest > 0, largest, 1)
    return values / np.maximum(np.linalg.norm(values, axis=0), 1)


def _supplementary_values(projector: Projector, X: Any, columns: Any) -> HostArray:
    if isinstance(columns, str):
        columns = [columns]
    if isinstance(columns, list | tuple) and columns and isinstance(columns[0], str):
        names = tuple(columns)
        fitted = projector.fitted
        provenance = Provenance(missing_codes=fitted.missing_codes, decimal=fitted.decimal)
        values = _gather(map_rows(_reader_of(Expected(names, provenance)), X))
        if projector.fitted.feature_names is None or values.shape[1] != len(names):
            raise InputError(
                "Supplementary columns can be named only if X and the model have column names. "
                "Pass their values instead."
            )
        return values
    reader = _reader_of(Expected(None))
    columns = _in_order_of(X, columns)
    if labels.index_of(columns) is not None and hasattr(columns, "to_frame"):
        columns = columns.to_frame()
    values = map_rows(reader, columns)
    is_one_column = getattr(values, "ndim", None) == 1
    return _gather(values).T if is_one_column else _gather(values)


def _in_order_of(X: Any, columns: Any) -> Any:
    """Pandas objects are matched by their indexes."""
    is_indexed = any(
        labels.is_instance(columns, "pandas", kind) for kind in ("Series", "DataFrame")
    )
    if not is_indexed or not labels.is_instance(X, "pandas", "DataFrame"):
        return columns
    if columns.index.equals(X.index):
        return columns
    if not columns.index.is_unique or not X.index.isin(columns.index).all():
        raise InputError(
            "The index of the supplementary columns does not name each row of X once. Give them "
            "the same index, or pass an array to match by position."
        )
    return columns.loc[X.index]


def _reader_of(expected: Expected) -> RowFunction:
    return RowFunction(_dense_values, expected, Output(shape=None, dtype="float64"))


def _dense_values(batch: Batch) -> Array:
    if batch.values.shape[0] == 0:
        return np.zeros(batch.values.shape)
    backend = batch.backend.float64_backend
    with backend.active():
        refuse_nonfinite(batch._replace(backend=backend), None)
        return to_host(backend.kernels.dense(ShiftedRows(batch.values)))


def _gather(result: Any) -> HostArray:
    """A result of `map_rows` as one float64 matrix on the host."""
    if isinstance(result, list | Iterator):
        batches = [_gather(batch) for batch in result]
        return np.concatenate(batches) if batches else np.zeros((0, 0))
    if is_dask(result):
        result = result.compute()
    return np.atleast_2d(to_host(result)).astype(np.float64, copy=False)
