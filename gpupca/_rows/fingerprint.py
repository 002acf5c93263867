"""Noticing that rows have changed between passes.

The fingerprint is the weighted sum, and sum of squares, of the rows along a few random directions.
Like the PCA itself, it does not depend on the rows' order or batches, but on their mean and
covariance. It allows for rounding, so rows that are computed anew may differ in their last bit.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gpupca._backends import HostArray, Precision, ShiftedRows, spans, to_host
from gpupca._core.moments import median, shift_from
from gpupca._errors import InputError
from gpupca._rows.source import Batch, Reading, Source

DIRECTIONS = 2  # chosen: one could miss a change by chance, and each more slows the pass
ROW_BYTES = 32 * DIRECTIONS  # derived: a row's projections, and their float64 copies
# Chosen: of the projections' size. Some tens of roundings, and far below the accuracy contract.
TOLERANCE = {"float32": 2e-6, "float64": 1e-12}


class Probe:
    """Takes and compares fingerprints. A sample of rows lets every column count alike."""

    def __init__(self, source: Source) -> None:
        n_features = source.n_features
        element = source.element
        sample = source.sample
        is_sparse = source.density is not None
        self._is_weighted = source.weights is not None
        self._first: HostArray | None = None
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

    def refuse_change(self, fingerprint: HostArray, pass_number: int) -> None:
        """Note the first pass's fingerprint, and compare each later one with it."""
        if self._first is None:
            self._first = fingerprint
        elif self._differ(self._first, fingerprint):
            order = ", in the order of the weights" if self._is_weighted else ""
            raise InputError(
                f"The data changed between pass 1 and pass {pass_number} of the fit. Every pass "
                f"must give the same rows{order}. Seed or switch off what is random, such as "
                "augmentation or dropout, or store the rows first, or pass an iterator, which is "
                "read only once."
            )

    def _differ(self, before: HostArray, after: HostArray) -> bool:
        weight = before[0, 0]
        squares = before[2].max()
        with np.errstate(all="ignore"):  # values out of range are for the solver to report
            sizes = np.array([weight, np.sqrt(weight * squares), 2 * squares])
            return bool((np.abs(after - before) > self._tolerance * sizes[:, None]).any())


def watched(source: Source, step: Callable[[Batch], Batch], described: Source) -> Source:
    """The source, with every whole pass compared to the first as `step` makes it.

    It is for rows that are prepared differently from pass to pass, which `Scan` would take for a
    change. `described` says what the step gives.
    """
    probe = Probe(described)
    pass_numbers = itertools.count(1)

    def read(reading: Reading) -> Iterator[Batch]:
        fingerprint: HostArray = np.zeros((3, 1))
        for batch in source.batches(reading.length, reading.workers):
            with source.backend.active():
                fingerprint = fingerprint + probe.fingerprint(step(batch))
            yield batch
        probe.refuse_change(fingerprint, next(pass_numbers))

    return source._replace(read=read, may_change=False)
