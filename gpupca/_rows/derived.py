"""Batches that are made from other batches: by joining them, or by applying a step to each."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy as shallow_copy
from itertools import accumulate

import numpy as np

from gpupca._backends import HostArray
from gpupca._rows.matrix import are_alike, bytes_of, take_columns, take_joined
from gpupca._rows.selection import names_at
from gpupca._rows.source import Batch, Locate, Reading, Source, numbered

# Measured: joining small batches costs a copy, and saves a merge of two p x p summaries.
ENOUGH_BYTES = 4 << 20
ENOUGH_ROWS_PER_COLUMN = 8
MOST_JOINED = 4096  # chosen: each array that waits takes memory of its own, however short it is

BLOCKS_PER_BATCH = 4  # chosen: a block's temporaries then fit where a waiting batch would
MOST_BLOCK_BYTES = 8 << 20  # chosen: long enough to read well, and short enough to stay in cache
# Measured: a dense batch of blocks is worth its merge at this size, or so many rows a column.
MAPPED_BYTES = 8 << 20
MAPPED_ROWS_PER_COLUMN = 4
STEP_SECONDS_PER_BYTE = 4e-10  # measured


class BatchJoiner:
    """Short batches that will be one."""

    def __init__(self, enough_bytes: int = ENOUGH_BYTES) -> None:
        self._enough_bytes = enough_bytes
        self.batches: list[Batch] = []
        self.n_rows = 0
        self.size = 0
        self.weight = 0.0

    def copied(self) -> BatchJoiner:
        copy = shallow_copy(self)
        copy.batches = self.batches.copy()
        return copy

    def takes(self, batch: Batch) -> bool:
        """Whether its values are like those that wait here."""
        if not self.batches:
            return True
        first = self.batches[0]
        return are_alike(first.values, batch.values) and first.backend == batch.backend

    @property
    def is_worth_a_merge(self) -> bool:
        is_long = self.n_rows >= ENOUGH_ROWS_PER_COLUMN * self.batches[0].values.shape[1]
        return (is_long and self.size >= self._enough_bytes) or len(self.batches) >= MOST_JOINED

    def add(self, batch: Batch) -> None:
        self.batches.append(batch)
        self.n_rows += batch.values.shape[0]
        self.size += bytes_of(batch.values)
        self.weight += batch.weight

    def take(self) -> Batch:
        """The joined batch. The short ones are let go."""
        joined = join_batches(self.batches)
        self.batches = []
        self.n_rows = 0
        self.size = 0
        self.weight = 0.0
        return joined


def join_batches(batches: Sequence[Batch]) -> Batch:
    """One batch, whose rows keep their weights and their names in messages."""
    if len(batches) == 1:
        return batches[0]
    lengths = [batch.values.shape[0] for batch in batches]
    weights = None
    if any(batch.weights is not None for batch in batches):
        pairs = zip(batches, lengths, strict=True)
        weights = np.concatenate([np.ones(n) if b.weights is None else b.weights for b, n in pairs])
    locates = [batch.locate for batch in batches]
    locate: Locate = numbered
    if any(each is not numbered for each in locates):
        locate = functools.partial(_locate_among, [*accumulate(lengths, initial=0)], locates)
    values = take_joined([batch.values for batch in batches])
    return batches[0]._replace(values=values, weights=weights, locate=locate)


def _locate_among(starts: list[int], locates: list[Locate], row: int) -> str:
    part = bisect.bisect_right(starts, row) - 1
    return locates[part](row - starts[part])


def joined(
    batches: Iterable[Batch],
    most_rows: int,
    most_bytes: float = math.inf,
    is_enough: Callable[[BatchJoiner], bool] = lambda joiner: joiner.is_worth_a_merge,
) -> Iterator[Batch]:
    """The batches, with short ones joined, since each costs a total of its own."""
    joiner = BatchJoiner()
    for batch in batches:
        is_long = joiner.n_rows + batch.values.shape[0] > most_rows
        is_large = joiner.size + bytes_of(batch.values) > most_bytes
        if joiner.batches and (is_long or is_large or not joiner.takes(batch)):
            yield joiner.take()
        joiner.add(batch)
        del batch  # or it would outlive its copy
        if joiner.n_rows >= most_rows or is_enough(joiner):
            yield joiner.take()
    if joiner.batches:
        yield joiner.take()


def mapped(raw: Source, step: Callable[[Batch], Batch], described: Source) -> Source:
    """The rows that a step makes of each batch, on every pass. `described` says what they are."""
    reading = raw.seconds_per_byte * raw.row_bytes / max(described.row_bytes, 1.0)
    described = described._replace(
        values=None, read=None, locate=numbered, seconds_per_byte=reading + STEP_SECONDS_PER_BYTE
    )
    if raw.chunks is not None:
        named = functools.partial(_named, described.names or described.places)
        return described._replace(chunks=raw.chunks.then(step).then(named))
    return described._replace(read=functools.partial(_read_mapped, raw, step, described))


def mapped_blocks(
    raw: Source, step: Callable[[Batch], Batch], described: Source, size: float, workers: int = 1
) -> Iterator[Batch]:
    """One pass in blocks of about this many bytes, both before and after the step."""
    length = max(1, int(size / max(raw.row_bytes, described.row_bytes)))
    blocks = map(step, raw.batches(length, workers))
    return filter(lambda block: block.values.shape[0], blocks)


def _read_mapped(
    raw: Source, step: Callable[[Batch], Batch], described: Source, reading: Reading
) -> Iterator[Batch]:
    length = reading.length
    row_bytes = described.row_bytes
    if described.density is None:  # so that narrow values are never widened all at once
        enough = max(MAPPED_BYTES // row_bytes, MAPPED_ROWS_PER_COLUMN * described.n_features)
        length = min(length, int(enough))
    batch_bytes = length * row_bytes
    block_bytes = min(batch_bytes / BLOCKS_PER_BATCH, MOST_BLOCK_BYTES)
    if described.density is not None and row_bytes == raw.row_bytes:
        block_bytes = batch_bytes  # only the values are copied, so joining would cost the most
    blocks = mapped_blocks(raw, step, described, block_bytes, reading.workers)
    return joined(
        blocks, length, batch_bytes, lambda joiner: joiner.size + block_bytes / 2 > batch_bytes
    )


def narrowed(source: Source, positions: HostArray) -> Source:
    """What these columns of the source are, for `mapped`."""
    find_all = source.find_origin  # and not the source, whose values could then not be let go

    def find_origin() -> HostArray | None:
        origin = find_all()
        return origin[positions] if origin is not None and origin[positions].any() else None

    places = positions if source.places is None else np.take(source.places, positions)
    return source._replace(
        n_features=len(positions),
        names=names_at(source.names, positions),
        places=tuple(places.tolist()),
        find_origin=find_origin,
        sample=None if source.sample is None else source.sample[:, positions],
    )


def with_columns(source: Source, positions: HostArray) -> Source:
    """These columns of the source, in this order."""
    step = functools.partial(_take_columns, positions)
    return mapped(source, step, narrowed(source, positions))


def _take_columns(positions: HostArray, batch: Batch) -> Batch:
    return batch._replace(values=take_columns(batch.values, positions))


def _named(names: tuple[str | int, ...] | None, batch: Batch) -> Batch:
    return batch._replace(names=names)
