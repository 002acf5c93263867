"""Leaving out rows: those of weight zero, which may hold anything, and those that have a gap.

The others are copied if they are in memory and there is room. Otherwise each pass leaves them out.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from gpupca._backends import HostArray, is_sparse, spans, to_host
from gpupca._errors import InputError
from gpupca._rows import budget
from gpupca._rows.derived import mapped
from gpupca._rows.nonfinite import rows_with
from gpupca._rows.scan import no_weight
from gpupca._rows.source import (
    ROW_START_BYTES,
    SAMPLE_ROWS,
    Batch,
    Reading,
    Source,
    refuse_too_few,
    widened,
)

KEPT_ROW_BYTES = 16  # derived: a row that is kept has its old number, and perhaps a weight
HARMLESS_SIZE = 1e12  # chosen: sums of the squares of such values stay within float32


def without_weightless(source: Source, memory: int | None) -> Source:
    """The rows of positive weight. A mask leaves rows that need no weights."""
    weights = source.weights
    if weights is None:
        return _counted_on_each_pass(source, source) if source.carries_weights else source
    count = int(np.count_nonzero(weights))
    if not count:  # a pass reports that no row counts
        return source
    if count == len(weights):
        if weights.dtype != bool:
            return source
        if source.n_rows is not None:  # otherwise a pass must check their number
            return source.with_weights(None)
    weightless_rows = len(weights) - count
    if source.values is not None:
        copy_bytes = count * (source.row_bytes + KEPT_ROW_BYTES)
        if budget.has_room(memory, copy_bytes + source.held_bytes, source.backend):
            kept = _counted(source.whole())
            _refuse_far_origin(source, kept)
            return _holding(source, kept, copy_bytes)._replace(weightless_rows=weightless_rows)
        is_wide = len(weights) < source.n_features  # its solver needs the matrix as it lies
        if is_wide and _are_harmless(source, weights, memory):
            return source.with_weights(widened(weights))
    may_be_padding = not weights[:SAMPLE_ROWS].all()
    described = source._replace(
        n_rows=None if source.n_rows is None else count,
        weights=None if weights.dtype == bool else _unless_all_one(weights[weights > 0]),
        weightless_rows=weightless_rows,
        held_bytes=source.held_bytes + weights.nbytes,
        sample=None if may_be_padding else source.sample,
    )
    return _counted_on_each_pass(source, described)


def without_gaps(source: Source, memory: int | None) -> Source:
    """The rows that have no NaN."""
    if source.values is None:
        return source._replace(drops_gaps=True)
    n = source.values.shape[0]
    length = max(1, int(budget.scan_bytes(memory) / max(source.row_bytes, ROW_START_BYTES)))
    with source.backend.active():
        batches = source._replace(weights=None).batches(length)
        copy_bytes = n * (source.row_bytes + KEPT_ROW_BYTES)
        may_copy = budget.has_room(memory, copy_bytes, source.backend)
        gaps: Iterable[HostArray] = (rows_with(batch, "isnan") for batch in batches)
        if may_copy:
            gaps = list(gaps)
        dropped = sum(int(np.count_nonzero(each)) for each in gaps)
        refuse_too_few(n - dropped, dropped=True)
        if not dropped:
            return source
        if not may_copy:
            return source._replace(drops_gaps=True)
        complete = np.flatnonzero(~np.concatenate([*gaps]))
        kept = source.whole()._replace(weights=source.weights).only(complete)
    return _holding(source, kept, copy_bytes)._replace(rows_dropped=dropped)


def _holding(source: Source, kept: Batch, copy_bytes: float) -> Source:
    return source.holding(kept, weights=kept.weights, held_bytes=source.held_bytes + copy_bytes)


def _counted_on_each_pass(raw: Source, described: Source) -> Source:
    counted = mapped(raw, _counted, described)._replace(seconds_per_byte=raw.seconds_per_byte)
    read = counted.read
    if read is None:
        return counted

    def read_and_check(reading: Reading) -> Iterator[Batch]:
        batches = read(reading)
        first = next(batches, None)
        if first is None:
            raise no_weight()
        _refuse_far_origin(raw, first)
        yield first
        del first
        yield from batches

    return counted._replace(read=read_and_check)


def _unless_all_one(weights: HostArray | None) -> HostArray | None:
    return None if weights is None or (weights == 1).all() else weights


def _counted(batch: Batch) -> Batch:
    if batch.weights is None:
        return batch
    with batch.backend.active():
        batch = batch.only(np.flatnonzero(batch.weights))
    return batch._replace(weights=_unless_all_one(batch.weights))


def _are_harmless(source: Source, weights: HostArray, memory: int | None) -> bool:
    """Whether multiplying the rows of weight zero by zero is enough to remove them."""
    whole = Batch(source.backend, source.values)
    weightless = np.flatnonzero(weights == 0)
    length = max(1, int(budget.scan_bytes(memory) / source.row_bytes))
    for span in spans(len(weightless), length):
        values = to_host(whole.only(weightless[span]).values)
        entries = values.data if is_sparse(values) else values
        if not np.abs(entries.astype(np.float64)).max(initial=0) < HARMLESS_SIZE:
            return False
    return True


def _refuse_far_origin(source: Source, batch: Batch) -> None:
    """An origin is chosen before the weights are known, so padding may have set it."""
    origin = source.origin
    if origin is None or not batch.n_rows:
        return
    distances = np.abs(batch.sample())
    if ((origin != 0) & (distances > np.abs(origin) / 2).all(axis=0)).any():
        raise InputError(
            "Rows of weight zero hold integers too large for float64, beside which the other rows "
            "would lose their digits. Convert the data to floats, or pad it with smaller values."
        )
