"""Leaving out the rows of weight zero, which may hold anything, before a solver sees them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpupca._backends import HostArray, is_sparse, spans, to_host
from gpupca._errors import InputError
from gpupca._rows import budget
from gpupca._rows.batch import SAMPLE_ROWS, Batch, numbered, offset_by
from gpupca._rows.resident import KEPT_ROW_BYTES, ResidentSource
from gpupca._rows.scan import no_weight
from gpupca._rows.source import RemotePass, Rows, Source, Wrapper, shared_fields
from gpupca._rows.weights import widened

HARMLESS_SIZE = 1e12  # chosen: sums of the squares of such values stay within float32


def counted_rows(source: Source, memory: int | None) -> Source:
    """The rows of positive weight. A mask leaves rows that need no weights."""
    weights = source.weights
    fields = shared_fields(source)
    if weights is None:
        return CountedSource(**fields, raw=source) if source.carries_weights else source
    count = int(np.count_nonzero(weights))
    if not count:  # a pass reports that no row counts
        return source
    if count == len(weights):
        if weights.dtype != bool:
            return source
        if source.n_rows is not None:  # otherwise a pass must check their number
            return dataclasses.replace(source, weights=None)
    if isinstance(source, ResidentSource):
        copy_bytes = count * (source.row_bytes + KEPT_ROW_BYTES)
        if budget.has_room(memory, copy_bytes + source.held_bytes, source.backend):
            return _copy_counted(source, copy_bytes)
        is_wide = len(weights) < source.n_features  # its solver needs the matrix as it lies
        if is_wide and _are_harmless(source, weights, memory):
            return dataclasses.replace(source, weights=widened(weights))
    fields["weights"] = None if weights.dtype == bool else _unless_all_one(weights[weights > 0])
    fields["n_rows"] = None if source.n_rows is None else count
    fields["weightless_rows"] = len(weights) - count
    fields["held_bytes"] += weights.nbytes
    kind = CountedSource if source.is_local else RemoteCountedSource
    return kind(**fields, raw=source)


def _unless_all_one(weights: HostArray | None) -> HostArray | None:
    return None if weights is None or (weights == 1).all() else weights


def _counted(batch: Batch) -> Batch:
    if batch.weights is None:
        return batch
    with batch.backend.active():
        batch = batch.only(np.flatnonzero(batch.weights))
    return batch._replace(weights=_unless_all_one(batch.weights))


def _copy_counted(source: ResidentSource, copy_bytes: float) -> Source:
    kept = _counted(Batch(source.backend, source.values, source.weights, 0, source.locate))
    _refuse_far_origin(source, kept)
    return dataclasses.replace(
        source,
        values=kept.values,
        weights=kept.weights,
        locate=kept.locate,
        n_rows=kept.values.shape[0],
        weightless_rows=source.values.shape[0] - kept.values.shape[0],
        held_bytes=source.held_bytes + copy_bytes,
    )


def _are_harmless(source: ResidentSource, weights: HostArray, memory: int | None) -> bool:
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


@dataclass(frozen=True, kw_only=True, eq=False)
class CountedSource(Wrapper):
    """Another source's rows, from which each pass leaves out those of weight zero."""

    def sample(self) -> HostArray | None:
        weights = self.raw.weights
        may_be_padding = weights is not None and not weights[:SAMPLE_ROWS].all()
        return None if may_be_padding else self.raw.sample()

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        start = 0
        has_counted = False
        # Half as long, since a batch and its copy are held together.
        for values, locate, weights in self.raw.read_weighted(max(1, batch_rows // 2), workers):
            locate = locate or offset_by(numbered, start)
            start += values.shape[0]
            batch = _counted(Batch(self.backend, values, weights, 0, locate))
            if batch.values.shape[0]:
                if not has_counted:
                    _refuse_far_origin(self, batch)
                has_counted = True
                yield Rows(batch.values, batch.locate, batch.weights)
        if start and not has_counted:
            raise no_weight()


class RemoteCountedSource(CountedSource):
    """Rows that are left out where they lie."""

    is_local: ClassVar[bool] = False

    def head(self) -> Source:
        return RemoteCountedSource(**shared_fields(self), raw=self.raw.head())

    def run_remotely(self, task: RemotePass) -> Any:
        visit = functools.partial(_visit_counted, task.visit)
        return self.raw.run_remotely(task._replace(visit=visit))


def _visit_counted(visit: Callable[[Batch], Any], batch: Batch) -> Any:
    return visit(_counted(batch))
