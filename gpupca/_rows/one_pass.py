"""Gaps in rows that can be read only once."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpupca._backends import Backend, HostArray
from gpupca._rows import gaps
from gpupca._rows.batch import Batch
from gpupca._rows.matrix import bytes_of
from gpupca._rows.preparation import like
from gpupca._rows.row_sample import RowSample
from gpupca._rows.scan import Scan
from gpupca._rows.source import Rows, Source, Wrapper, shared_fields


class _Derived(Wrapper):
    """Rows whose length is not yet known, and which have no second pass."""

    @property
    def repeatable(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True, eq=False)
class LookedAhead(_Derived):
    """A pass whose first batches have been read, to see which columns have values."""

    seen: HostArray
    first: deque[Batch]
    rest: Iterator[Batch]
    skipped_rows: int = 0
    """Those before `first`, all of which had a gap."""

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        while self.first:
            batch = self.first.popleft()
            yield Rows(batch.values, batch.locate, batch.weights)
        for batch in self.rest:
            if not self.seen.all():
                self._stop_at_late_values(batch)
            yield Rows(batch.values, batch.locate, batch.weights)

    def _stop_at_late_values(self, batch: Batch) -> None:
        seen = self.seen | gaps.has_values(batch)
        if (seen == self.seen).all():
            return
        weights = self.raw.weights
        remainder = dataclasses.replace(
            self,
            seen=seen,
            first=deque([batch]),
            skipped_rows=batch.start,
            weights=None if weights is None else weights[batch.start :],
        )
        raise LateValues(remainder)


class LateValues(Exception):
    """A column that seemed to be always missing has a value, so every row before it had a gap."""

    def __init__(self, remainder: LookedAhead) -> None:
        self.remainder = remainder


def look_ahead(scan: Scan, most_bytes: float) -> LookedAhead:
    """Read until every column has had a value, or for so many bytes."""
    source = scan.source
    rest = scan.batches()
    first: deque[Batch] = deque()
    seen = np.zeros(source.n_features, bool)
    size = 0
    for batch in rest:
        first.append(batch)
        seen |= gaps.has_values(batch)
        size += bytes_of(batch.values)
        if seen.all() or size >= most_bytes:
            break
    fields = shared_fields(source)
    fields["held_bytes"] += size
    return LookedAhead(**fields, raw=source, seen=seen, first=first, rest=rest)


@dataclass(frozen=True, kw_only=True, eq=False)
class WithGapIndicators(_Derived):
    """Rows ``[X - shift, G]``, where G is 1 at a gap and the left half is 0 there.

    Filling the gaps with ``shift + d`` gives ``left + G * d``. That is linear, so the moments of
    the filled rows follow from the moments of these, once the means are known.
    """

    shift: HostArray
    """Near the values of each column. It is NaN until the pass has met one."""
    most_rows: int
    sample_size: int
    samples: list[RowSample]
    """Once the pass has begun, one: of the rows so far, as they came."""

    @classmethod
    def of(
        cls, source: Source, backend: Backend, most_rows: int, sample_size: int
    ) -> WithGapIndicators:
        fields = shared_fields(source)
        fields.update(n_features=2 * source.n_features, names=None, density=None)
        fields.update(backend=backend)
        shift = np.full(source.n_features, np.nan)
        return cls(
            **fields,
            raw=source,
            shift=shift,
            most_rows=most_rows,
            sample_size=sample_size,
            samples=[],
        )

    @property
    def row_bytes(self) -> float:
        return 8 * self.n_features

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        backend = self.backend
        xp = backend.xp
        for batch in Scan(self.raw, self.raw.backend, min(batch_rows, self.most_rows)).batches():
            with batch.backend.active():
                batch.refuse_nonfinite(None)
                sample = RowSample.of(batch, self.sample_size, None)
                self.samples[:] = [functools.reduce(RowSample.merge, [*self.samples, sample])]
            with backend.active():
                values = backend.kernels.dense(batch._replace(weights=None).shifted(None))
                self._settle_shift(batch._replace(backend=backend, values=values))
                holes = xp.isnan(values)
                left = xp.where(holes, 0.0, values - like(values, np.nan_to_num(self.shift)))
                both = xp.concat([left, xp.astype(holes, left.dtype)], axis=1)
            yield Rows(both, batch.locate, batch.weights)

    def _settle_shift(self, batch: Batch) -> None:
        unseen = np.isnan(self.shift)
        if unseen.any():
            observed = gaps.observe_batch(batch)
            is_new = unseen & (observed.weight > 0)
            self.shift[is_new] = observed.mean[is_new]
