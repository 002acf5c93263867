"""The exact moments of mean-filled rows, from one pass that does not yet know the means."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpupca._backends import HostArray, backend_named, take
from gpupca._core.moments import Summary
from gpupca._errors import too_little_memory
from gpupca._options import FitOptions
from gpupca._rows.one_pass import WithGapIndicators
from gpupca._rows.row_sample import RowSample
from gpupca._rows.scan import PassLog
from gpupca._rows.source import Source
from gpupca._solve.costs import MAKE_REPEATABLE
from gpupca._solve.factoring import QR_ENTRY_BYTES, QR_SQUARE_BYTES
from gpupca._solve.one_pass import take_moments

BATCH_BYTES = 16 << 20  # chosen: of the rows with their indicators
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

    doubled = WithGapIndicators.of(source, backend, max(1, most_rows), sample_size)
    with doubled.backend.active():
        both = take_moments(doubled, log)
        has_values = ~np.isnan(doubled.shift)
        kept = np.flatnonzero(has_values)
        summary = _filled(both, kept, kept + p, doubled.shift[kept])
    gap_shares = both.mean[kept + p]
    sample = doubled.samples[0] if (gap_shares > 0).any() else None
    return FilledMoments(summary, has_values, sample, both.weight * (1 - gap_shares).sum())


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
