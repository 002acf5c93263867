"""The exact moments of mean-filled rows, from one pass that does not yet know the means."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpupca._backends import Backend, HostArray, ShiftedRows, backend_named, take
from gpupca._core.moments import Summary
from gpupca._errors import too_little_memory
from gpupca._options import FitOptions
from gpupca._prepare.observed import RowSample, observe_batch
from gpupca._prepare.step import like
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.scan import PassLog
from gpupca._rows.source import Batch, Reading, Source
from gpupca._solve.costs import MAKE_REPEATABLE
from gpupca._solve.factoring import QR_ENTRY_BYTES, QR_SQUARE_BYTES
from gpupca._solve.one_pass import take_moments

BATCH_BYTES = 16 << 20  # chosen: of the rows with their indicators; more gains no speed
SQUARES_SHARE = 1 / 2  # chosen: of the memory limit; the batches get the rest


class FilledMoments(NamedTuple):
    summary: Summary
    """Of the columns that have values."""
    has_values: HostArray
    sample: RowSample | None
    """Of the rows as they came, if they had gaps."""
    known_weight: float
    """Of all the cells that had values."""


def take_filled_moments(
    source: Source, options: FitOptions, log: PassLog, sample_size: int
) -> FilledMoments:
    """One pass over twice the columns: the values, and indicators of their gaps."""
    p = source.n_features
    width = 2 * p
    backend = source.backend.float64_backend
    if options.device != "auto":
        backend = backend_named(options.device, backend)
    backend = backend.within(options.memory)
    allowed = options.memory_on(backend)
    at_once = backend.workers() + 1
    needed = at_once * QR_SQUARE_BYTES * width**2 / SQUARES_SHARE
    if needed > allowed:
        job = f"Filling the gaps of {p:,} columns in one pass"
        remedy = f", or let gpupca take several passes in less. {MAKE_REPEATABLE}"
        raise too_little_memory(job, needed, allowed, remedy)
    affordable = (1 - SQUARES_SHARE) * allowed / (2 * at_once * QR_ENTRY_BYTES * width)
    most_rows = int(min(affordable, max(width, BATCH_BYTES / (8 * width))))

    doubled = _WithGapIndicators(source, backend, max(1, most_rows), sample_size)
    with backend.active():
        both = take_moments(doubled.source(), log)
        has_values = ~np.isnan(doubled.shift)
        kept = np.flatnonzero(has_values)
        summary = _filled(both, kept, kept + p, doubled.shift[kept])
    gap_shares = both.mean[kept + p]
    sample = doubled.sample if (gap_shares > 0).any() else None
    return FilledMoments(summary, has_values, sample, both.weight * (1 - gap_shares).sum())


class _WithGapIndicators:
    """Rows ``[X - shift, G]``, where G is 1 at a gap and the left half is 0 there.

    Filling the gaps with ``shift + d`` gives ``left + G * d``. That is linear, so the moments of
    the filled rows follow from the moments of these, once the means are known.
    """

    def __init__(self, raw: Source, backend: Backend, most_rows: int, sample_size: int) -> None:
        self._raw = raw
        self._backend = backend
        self._most_rows = most_rows
        self._sample_size = sample_size
        self.shift = np.full(raw.n_features, np.nan)
        """Near the values of each column. It is NaN until the pass has met one."""
        self.sample: RowSample | None = None
        """Of the rows so far, as they came."""

    def source(self) -> Source:
        return self._raw._replace(
            n_features=2 * self._raw.n_features,
            backend=self._backend,
            read=self._read,
            names=None,
            places=None,
            density=None,
        )

    def _read(self, reading: Reading) -> Iterator[Batch]:
        return map(self._doubled, self._raw.batches(min(reading.length, self._most_rows)))

    def _doubled(self, batch: Batch) -> Batch:
        backend = self._backend
        xp = backend.xp
        with batch.backend.active():
            refuse_nonfinite(batch, None)
            sample = RowSample.of(batch, self._sample_size, None)
            self.sample = sample if self.sample is None else self.sample.merge(sample)
        with backend.active():
            values = backend.kernels.dense(ShiftedRows(batch.values))
            self._settle_shift(batch._replace(backend=backend, values=values))
            holes = xp.isnan(values)
            left = xp.where(holes, 0.0, values - like(values, np.nan_to_num(self.shift)))
            return batch._replace(values=xp.concat([left, xp.astype(holes, left.dtype)], axis=1))

    def _settle_shift(self, batch: Batch) -> None:
        unseen = np.isnan(self.shift)
        if unseen.any():
            observed = observe_batch(batch)
            is_new = unseen & (observed.weight > 0)
            self.shift[is_new] = observed.mean[is_new]


def _filled(both: Summary, left: HostArray, right: HostArray, shift: HostArray) -> Summary:
    """The moments of ``shift + left + right * offset``, where `offset` is the observed mean."""
    offset = both.mean[left] / (1 - both.mean[right])
    factors = both.backend.put(offset)
    matrix = take(both.matrix, left, 1) + take(both.matrix, right, 1) * factors
    if both.form == "scatter":
        matrix = take(matrix, left, 0) + take(matrix, right, 0) * factors[:, None]
    elif matrix.shape[0] > len(left) > 0:
        matrix = both.backend.kernels.qr_r(matrix)
    roots = np.sqrt(both.magnitudes)
    return both._replace(
        shift=shift,
        offset=offset,
        matrix=matrix,
        magnitudes=(roots[left] + roots[right] * np.abs(offset)) ** 2,
        shifted_mean=both.shifted_mean[left] + both.shifted_mean[right] * offset,
    )
