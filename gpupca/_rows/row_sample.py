"""A sample of a source's rows, with their gaps, that is taken batch by batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpupca._backends import HostArray, sample
from gpupca._core.moments import GOLDEN_STEP
from gpupca._rows.batch import Batch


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
