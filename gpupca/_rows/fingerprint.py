"""Noticing that rows have changed between passes.

The fingerprint is the weighted sum, and sum of squares, of the rows along a few random directions.
Like the PCA itself, it does not depend on the rows' order or batches, but on their mean and
covariance. It allows for rounding, so rows that are computed anew may differ in their last bit.
"""

from __future__ import annotations

import numpy as np

from gpupca._backends import Element, HostArray, Precision, ShiftedRows, spans, to_host
from gpupca._core.moments import median, shift_from
from gpupca._rows.batch import Batch

DIRECTIONS = 2  # chosen
ROW_BYTES = 32 * DIRECTIONS  # derived: a row's projections, and their float64 copies
# Chosen: of the projections' size. Some tens of roundings, and far below the accuracy contract.
TOLERANCE = {"float32": 2e-6, "float64": 1e-12}


class Probe:
    """Takes and compares fingerprints. A sample of rows lets every column count alike."""

    def __init__(
        self, n_features: int, element: Element, sample: HostArray | None, is_sparse: bool
    ) -> None:
        self._precision: Precision = element.precision
        self._shift = None
        self._tolerance = TOLERANCE[element.precision]
        spreads = np.ones(n_features)
        if sample is not None:
            sample = np.nan_to_num(sample, posinf=0.0, neginf=0.0)
            with np.errstate(all="ignore"):
                self._shift = None if is_sparse else shift_from(sample, sparse=False)
                spreads = np.abs(sample - median(sample)).max(axis=0)
            spreads[spreads == 0] = spreads.max() or 1.0
        generator = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            directions = generator.standard_normal((n_features, DIRECTIONS)) / spreads[:, None]
            self._directions = directions.astype(self._precision)

    def fingerprint(self, batch: Batch) -> HostArray:
        """Rows of totals: the weight, the sums, and the sums of squares. They add over batches."""
        precision = self._precision if batch.backend.kernels.multiplies_in_float32() else "float64"
        backend = batch.backend.at(precision)
        directions = backend.put(self._directions, precision)
        zeros = backend.zeros((DIRECTIONS,), precision)
        totals = np.zeros((3, DIRECTIONS))
        totals[0] = batch.weight
        for span in spans(batch.values.shape[0], max(1, backend.tuning.block_bytes // ROW_BYTES)):
            block = batch.rows(span)
            scores = backend.kernels.project(
                ShiftedRows(block.values, self._shift), directions, zeros, precision
            )
            scores = np.ascontiguousarray(to_host(scores).T, np.float64)
            weighted = scores if block.weights is None else scores * block.weights
            totals[1] += weighted.sum(axis=1)
            totals[2] += (weighted * scores).sum(axis=1)
        return totals

    def differ(self, before: HostArray, after: HostArray) -> bool:
        weight = before[0, 0]
        squares = before[2].max()
        with np.errstate(all="ignore"):  # values out of range are for the solver to report
            sizes = np.array([weight, np.sqrt(weight * squares), 2 * squares])
            return bool((np.abs(after - before) > self._tolerance * sizes[:, None]).any())
