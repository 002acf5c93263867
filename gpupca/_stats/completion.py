"""Giving back a table with its gaps filled."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpupca._backends import Array, ShiftedRows, copied, to_host
from gpupca._core.projection import Projection
from gpupca._errors import InputError, require
from gpupca._model.operations import rows_output
from gpupca._model.projector import Needs, Projector
from gpupca._prepare.clip import Clip
from gpupca._prepare.mark import Mark
from gpupca._prepare.step import Preparation
from gpupca._rows import frames
from gpupca._rows.in_memory import table_of
from gpupca._rows.source import Batch


def complete(projector: Projector, X: Any) -> Any:
    if frames.is_dask_frame(X):
        return X.map_partitions(functools.partial(complete, projector))
    if frames.is_lazy(X):
        return complete(projector, X.collect()).lazy()
    if frames.is_frame(X):
        return _complete_frame(projector, X)
    if isinstance(X, list | tuple) and X and frames.is_frame(X[0]):
        return [complete(projector, batch) for batch in X]
    return _filled_rows(projector, X)


def for_filling(projector: Projector) -> Projector:
    """What `complete` takes: it fills gaps whatever the fit did, and clips nothing."""
    return projector.changed(
        missing="impute", preparation=projector.fitted.preparation.without(Clip)
    )


def _filled_rows(projector: Projector, X: Any) -> Any:
    return projector.map(_as_they_are, X, rows_output(projector.fitted)._replace(names=None))


def _as_they_are(projector: Projector, batch: Batch) -> Array:
    """The rows themselves, which the projector completes when it finds gaps in them."""

    def formula(projection: Projection, values: Array) -> Array:
        return copied(projection.backend.kernels.dense(ShiftedRows(values)))

    return projector.evaluate(formula, batch, needs=Needs.FLOAT64)


def _complete_frame(projector: Projector, data: Any) -> Any:
    """Only the columns that have gaps are replaced, so the others keep their types and digits."""
    filled = to_host(_filled_rows(projector, data))
    given = table_of(data, projector.fitted.feature_names).whole()
    values = to_host(given.values)
    if (mark := projector.fitted.preparation.find(Mark)) is not None:
        values = Preparation((mark,)).apply(values)
    has_gaps = np.isnan(values).any(axis=0)

    if given.names is None and has_gaps.any():
        raise InputError(
            "A column of vectors cannot be completed inside its dataframe. Pass the vectors as an "
            "array, with a row for each."
        )

    nw = require("narwhals", "frames", "A dataframe")
    is_record_batch = type(data).__name__ == "RecordBatch"
    frame = nw.from_native(
        require("pyarrow", "parquet", "A batch").table(data) if is_record_batch else data
    )
    labels = {str(label): label for label in frame.columns}
    schema = frame.schema
    replacements = []
    for column in np.flatnonzero(has_gaps):
        label = labels[(given.names or ())[column]]
        kind = nw.Float32 if schema[label] == nw.Float32 else nw.Float64
        series = nw.new_series(label, filled[:, column], backend=frame.implementation)
        replacements.append(series.cast(kind))
    result = (
        frame.with_columns(replacements).to_native() if replacements else frame.clone().to_native()
    )
    return result.combine_chunks().to_batches()[0] if is_record_batch and len(data) else result
