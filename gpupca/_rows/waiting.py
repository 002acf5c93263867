"""Joining short runs of rows into one batch."""

from __future__ import annotations

import bisect

import numpy as np

from gpupca._backends import Array, HostArray
from gpupca._rows.batch import Locate, numbered
from gpupca._rows.matrix import are_alike, bytes_of, take_joined
from gpupca._rows.source import Rows

# Measured: joining small batches costs a copy, and saves a merge of two p x p summaries.
ENOUGH_BYTES = 4 << 20
ENOUGH_ROWS_PER_COLUMN = 8
MOST_JOINED = 4096  # chosen: arrays that wait to be joined


class Waiting:
    """Rows that will be one batch."""

    def __init__(self, enough_bytes: int = ENOUGH_BYTES) -> None:
        self._enough_bytes = enough_bytes
        self.arrays: list[Array] = []
        self.n_rows = 0
        self.size = 0
        self._starts: list[int] = []
        self._locates: list[Locate] = []
        self._weights: list[HostArray | None] = []

    def takes(self, values: Array) -> bool:
        return are_alike(self.arrays[0], values)

    @property
    def is_worth_a_merge(self) -> bool:
        is_long = self.n_rows >= ENOUGH_ROWS_PER_COLUMN * self.arrays[0].shape[1]
        return (is_long and self.size >= self._enough_bytes) or len(self.arrays) >= MOST_JOINED

    def add(self, rows: Rows) -> None:
        self.arrays.append(rows.values)
        self._starts.append(self.n_rows)
        self._locates.append(rows.locate or numbered)
        self._weights.append(rows.weights)
        self.n_rows += rows.values.shape[0]
        self.size += bytes_of(rows.values)

    def take(self) -> Rows:
        """The batch. Its arrays are let go."""
        weights = None
        if any(given is not None for given in self._weights):
            weights = np.ones(self.n_rows)
            for start, given in zip(self._starts, self._weights, strict=True):
                if given is not None:
                    weights[start : start + len(given)] = given
        return Rows(take_joined(self.arrays), self.locate, weights)

    def locate(self, row: int) -> str:
        block = bisect.bisect_right(self._starts, row) - 1
        return self._locates[block](row - self._starts[block])
