"""What the columns hold outside their gaps: whether anything, its mean, and a sample of rows."""

from __future__ import annotations

import functools
import math
import operator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import (
    HostArray,
    element_of,
    is_sparse,
    namespace,
    result_backend_of,
    sample,
    to_host,
)
from gpupca._core.moments import GOLDEN_STEP
from gpupca._core.observed import Observed
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.scan import NoWeight, PassLog, Scan
from gpupca._rows.source import Batch

HEAD_ROWS = 64  # chosen: in most data, so many show a value in every column


class RowSample(NamedTuple):
    """The rows with the least keys. Keys follow from row numbers, and are evenly spread."""

    size: int
    """The most rows that it keeps."""
    keys: HostArray
    values: HostArray
    weights: HostArray

    @classmethod
    def of(cls, batch: Batch, size: int, n_rows: int | None) -> RowSample:
        """`n_rows` is the length of the whole source, if that is known."""
        count, p = batch.values.shape
        keys = np.arange(batch.start, batch.start + count) * GOLDEN_STEP % 1
        weights = np.ones(count) if batch.weights is None else batch.weights
        may_stay = keys * (n_rows or batch.start + count) <= size
        rows = np.flatnonzero(may_stay & (weights > 0))
        values = sample(batch.values, rows) if len(rows) else np.zeros((0, p), np.float32)
        return cls(size, keys[rows], values, weights[rows])

    def merge(self, other: RowSample) -> RowSample:
        keys = np.concatenate([self.keys, other.keys])
        kept: Any = np.sort(np.argsort(keys, kind="stable")[: self.size])
        if len(kept) == len(keys):  # which is usual, and spares a copy
            kept = slice(None)
        return RowSample(
            size=self.size,
            keys=keys[kept],
            values=np.concatenate([self.values, other.values])[kept],
            weights=np.concatenate([self.weights, other.weights])[kept],
        )


def observe(scan: Scan) -> Observed:
    """One pass."""
    return scan.fold(observe_batch, Observed.merge)


def observe_and_sample(scan: Scan, size: int) -> tuple[Observed, RowSample]:
    """One pass, which also takes a sample of so many rows."""
    return scan.fold(functools.partial(_with_sample, size, scan.source.n_rows), _merge_both)


def _with_sample(size: int, n_rows: int | None, batch: Batch) -> tuple[Observed, RowSample]:
    return observe_batch(batch), RowSample.of(batch, size, n_rows)


def _merge_both(
    a: tuple[Observed, RowSample], b: tuple[Observed, RowSample]
) -> tuple[Observed, RowSample]:
    return a[0].merge(b[0]), a[1].merge(b[1])


def columns_with_values(scan: Scan) -> HostArray:
    """Which columns are not always missing. On most data the first batch settles it."""
    source = scan.source
    seen = np.zeros(source.n_features, bool)
    if source.chunks is None:
        with closing(scan.batches()) as batches:
            for batch in batches:
                seen |= has_values(batch.rows(slice(0, min(HEAD_ROWS, batch.values.shape[0]))))
                if not seen.all():
                    seen |= has_values(batch)
                if seen.all():
                    break
        return seen
    first_rows = source._replace(chunks=source.chunks.head())
    head = Scan(first_rows, scan.backend, scan.batch_rows, log=PassLog(fewest_rows=0))
    with suppress(NoWeight):
        seen = head.fold(has_values, operator.or_)
    return seen if seen.all() else scan.fold(has_values, operator.or_)


def has_values(batch: Batch) -> HostArray:
    """Which columns have a value in a row that counts."""
    values = batch.values
    if not batch.n_rows or not element_of(values.dtype).is_float:
        return np.full(values.shape[1], batch.n_rows > 0)
    with batch.backend.active():
        if is_sparse(values):
            return _observe_sparse(batch).weight > 0
        return to_host(namespace(values).any(_present(batch), axis=0))


def _present(batch: Batch) -> HostArray:
    values = batch.values
    xp = namespace(values)
    present = values == values  # NaN alone differs from itself
    if batch.weights is None:
        return present
    counts = xp.asarray(batch.weights > 0, device=result_backend_of(values).device)
    return present & counts[:, None]


def observe_batch(batch: Batch) -> Observed:
    if is_sparse(batch.values):
        observed = _observe_sparse(batch)
    else:
        observed = batch.backend.float64_backend.kernels.observe(batch.values, batch.weights)
    if not np.isfinite(observed.mean).all():
        refuse_nonfinite(batch, None)
    return observed


def _observe_sparse(batch: Batch) -> Observed:
    matrix = to_host(batch.values)
    n, p = matrix.shape
    row_weights = np.ones(n) if batch.weights is None else batch.weights
    weights = np.repeat(row_weights, np.diff(matrix.indptr))
    values = matrix.data.astype(np.float64)
    gaps = np.isnan(values)
    has_zeros = np.bincount(matrix.indices[weights > 0], minlength=p) < batch.n_rows
    present = ~gaps & (weights > 0)
    columns = matrix.indices[present]

    lowest = np.where(has_zeros, 0.0, math.inf)
    highest = np.where(has_zeros, 0.0, -math.inf)
    np.minimum.at(lowest, columns, values[present])
    np.maximum.at(highest, columns, values[present])
    stored_weight = np.bincount(columns, weights[present], p)
    gap_weight = np.bincount(matrix.indices[gaps], weights[gaps], p)
    weight = np.where(has_zeros, batch.weight - gap_weight, stored_weight)
    shift = np.where(has_zeros | (weight == 0), 0.0, highest)
    sums = np.bincount(columns, weights[present] * (values[present] - shift[columns]), p)
    mean = shift + sums / np.where(weight > 0, weight, 1.0)
    return Observed(
        weight, mean, lowest, highest, np.bincount(matrix.indices[gaps], minlength=p) > 0
    )
