"""What the columns hold outside their gaps: whether anything, its mean, and a sample of rows."""

from __future__ import annotations

import functools
import math
import operator
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from gpupca._backends import (
    HostArray,
    element_of,
    is_sparse,
    namespace,
    result_backend_of,
    sample,
    spans,
    to_host,
)
from gpupca._core.moments import GOLDEN_STEP
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.scan import NoWeight, PassLog, Scan
from gpupca._rows.source import Batch

# Chosen: a block's temporaries stay in cache, and one of fewer rows is all merging.
BLOCK_ENTRIES = 1 << 17
LEAST_BLOCK_ROWS = 64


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
        kept = np.sort(np.argsort(keys, kind="stable")[: self.size])
        return RowSample(
            size=self.size,
            keys=keys[kept],
            values=np.concatenate([self.values, other.values])[kept],
            weights=np.concatenate([self.weights, other.weights])[kept],
        )


class Observed(NamedTuple):
    """Each column's figures over the rows in which it has a value."""

    weight: HostArray
    mean: HostArray
    """Zero for a column that has none."""
    lowest: HostArray
    highest: HostArray
    has_gaps: HostArray
    sample: RowSample | None = None


def observe(scan: Scan, sample_size: int = 0) -> Observed:
    """One pass, which may also take a sample of so many rows."""
    if not sample_size:
        return scan.fold(observe_batch, _merge)
    return scan.fold(functools.partial(_with_sample, sample_size, scan.source.n_rows), _merge)


def _with_sample(size: int, n_rows: int | None, batch: Batch) -> Observed:
    return observe_batch(batch)._replace(sample=RowSample.of(batch, size, n_rows))


def columns_with_values(scan: Scan) -> HostArray:
    """Which columns are not always missing. On most data the first batch settles it."""
    source = scan.source
    seen = np.zeros(source.n_features, bool)
    if source.chunks is None:
        with closing(scan.batches()) as batches:
            for batch in batches:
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
    observed = _observe_sparse(batch) if is_sparse(batch.values) else _observe_dense(batch)
    if not np.isfinite(observed.mean).all():
        refuse_nonfinite(batch, None)
    return observed


def _observe_dense(batch: Batch) -> Observed:
    n, p = batch.values.shape
    length = n if batch.backend.is_gpu else max(LEAST_BLOCK_ROWS, BLOCK_ENTRIES // p)
    blocks = (_observe_block(batch.rows(span)) for span in spans(n, length))
    return functools.reduce(_merge, blocks)


def _observe_block(batch: Batch) -> Observed:
    backend = batch.backend.float64_backend
    xp = backend.xp
    values = backend.put(batch.values, batch.precision)
    weights = backend.put(np.ones(values.shape[0]) if batch.weights is None else batch.weights)
    present = _present(batch._replace(values=values))
    weight = to_host(weights @ xp.astype(present, xp.float64))
    highest = xp.max(xp.where(present, values, -math.inf), axis=0)
    # About one of its own values, so that a column far from zero keeps its digits.
    shift = xp.where(backend.put(weight > 0), highest, 0.0)
    filled = xp.where(present, values, shift)
    sums = to_host(weights @ (xp.astype(filled, xp.float64) - xp.astype(shift, xp.float64)))
    return Observed(
        weight=weight,
        mean=to_host(shift) + sums / np.where(weight > 0, weight, 1.0),
        lowest=np.where(weight > 0, to_host(xp.min(filled, axis=0)).astype(np.float64), math.inf),
        highest=to_host(highest).astype(np.float64),
        has_gaps=to_host(xp.any(xp.isnan(values), axis=0)),
    )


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


def _merge(a: Observed, b: Observed) -> Observed:
    weight = a.weight + b.weight
    share = b.weight / np.where(weight > 0, weight, 1.0)
    return Observed(
        weight,
        a.mean + (b.mean - a.mean) * share,
        np.minimum(a.lowest, b.lowest),
        np.maximum(a.highest, b.highest),
        a.has_gaps | b.has_gaps,
        a.sample.merge(b.sample) if a.sample and b.sample else None,
    )
