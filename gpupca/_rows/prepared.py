"""A source whose rows are prepared: once if there is room for them, and otherwise on each pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpupca._backends import Array, HostArray
from gpupca._rows import budget
from gpupca._rows.batch import Batch, Locate, numbered, offset_by
from gpupca._rows.files import TRANSFORM_BATCH_BYTES
from gpupca._rows.mapping import RowFunction, map_table
from gpupca._rows.matrix import Matrix, bytes_of, take_joined
from gpupca._rows.preparation import Preparation, take_columns
from gpupca._rows.resident import ResidentSource
from gpupca._rows.selection import names_at
from gpupca._rows.source import RemotePass, Rows, Source, Wrapper, shared_fields
from gpupca._rows.waiting import Waiting

PREPARING_SECONDS_PER_BYTE = 4e-10  # measured
BLOCKS_PER_BATCH = 4  # chosen: a block's temporaries then fit where a waiting batch would
MOST_BLOCK_BYTES = 8 << 20  # chosen: long enough to read well, and short enough to stay in cache
# Measured: a dense batch this large, or of this many rows for each column, is worth its merge.
ENOUGH_BYTES = 8 << 20
ENOUGH_ROWS_PER_COLUMN = 4


def prepared(source: Source, preparation: Preparation) -> Source:
    """These rows, prepared batch by batch on each pass."""
    positions = preparation.positions(source.n_features)
    fields = shared_fields(source)
    fields["element"] = preparation.element_for(source.element)
    fields["names"] = names_at(source.names, positions)
    if positions is not None:
        fields["n_features"] = len(positions)
        places = positions if source.places is None else np.take(source.places, positions)
        fields["places"] = tuple(places.tolist())
    if 0 in preparation.na:
        fields["density"] = None
    kind = PreparedSource if source.is_local else RemotePreparedSource
    return kind(**fields, raw=source, preparation=preparation)


@dataclass(frozen=True, kw_only=True, eq=False)
class PreparedSource(Wrapper):
    """Another source's rows, which are prepared in blocks and joined into batches again."""

    preparation: Preparation

    @property
    def seconds_per_byte(self) -> float:
        reading = self.raw.seconds_per_byte * self.raw.row_bytes / self.row_bytes
        return reading + PREPARING_SECONDS_PER_BYTE

    @property
    def origin(self) -> HostArray | None:
        origin = self.raw.origin
        positions = self.preparation.positions(self.raw.n_features)
        if origin is not None and positions is not None:
            origin = origin[positions]
        if (offset := self.preparation.offset) is not None:
            origin = offset if origin is None else origin + offset
        return origin if origin is not None and origin.any() else None

    def sample(self) -> HostArray | None:
        rows = self.raw.sample()
        return None if rows is None else self.preparation.apply(rows)

    def head(self) -> Source:
        return prepared(self.raw.head(), self.preparation)

    def blocks(self, most_bytes: float, workers: int = 1) -> Iterator[Rows]:
        """One pass in blocks of about this size, both before and after they are prepared."""
        length = max(1, int(most_bytes / max(self.raw.row_bytes, self.row_bytes)))
        start = 0
        for values, locate, weights in self.raw.read_weighted(length, workers):
            locate = locate or offset_by(numbered, start)
            yield Rows(self.preparation.apply(values), locate, weights)
            start += values.shape[0]

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        if self.density is None:  # so that narrow values are never widened all at once
            enough = max(ENOUGH_BYTES // self.row_bytes, ENOUGH_ROWS_PER_COLUMN * self.n_features)
            batch_rows = min(batch_rows, int(enough))
        batch_bytes = batch_rows * self.row_bytes
        block_bytes = min(batch_bytes / BLOCKS_PER_BATCH, MOST_BLOCK_BYTES)
        if self.density is not None and self.row_bytes == self.raw.row_bytes:
            block_bytes = batch_bytes  # only the values are copied, so joining would cost the most
        waiting = Waiting()
        for rows in self.blocks(block_bytes, workers):
            values = rows.values
            is_long = waiting.n_rows + values.shape[0] > batch_rows
            is_large = waiting.size + bytes_of(values) > batch_bytes
            if waiting.arrays and (is_long or is_large or not waiting.takes(values)):
                yield waiting.take()
                waiting = Waiting()
            waiting.add(rows)
            if waiting.size + block_bytes / 2 > batch_bytes:
                yield waiting.take()
                waiting = Waiting()
        if waiting.arrays:
            yield waiting.take()


class RemotePreparedSource(PreparedSource):
    """Rows that are prepared where they lie."""

    is_local: ClassVar[bool] = False

    def run_remotely(self, task: RemotePass) -> Any:
        visit = functools.partial(_visit_prepared, self.preparation, self.places, task.visit)
        return self.raw.run_remotely(task._replace(visit=visit))


def _visit_prepared(
    preparation: Preparation,
    places: tuple[int, ...] | None,
    visit: Callable[[Batch], Any],
    batch: Batch,
) -> Any:
    return visit(batch._replace(values=preparation.apply(batch.values), names=places))


def held_if_room(source: Source, memory: int | None, may_widen: bool) -> Source:
    """Prepared rows as a matrix in memory, or else as they are.

    Unless `may_widen`, a large dense matrix is not copied to a wider type.
    """
    if not isinstance(source, PreparedSource) or not source.is_local or source.n_rows is None:
        return source
    raw = source.raw
    if memory is not None:
        memory = max(1, int(memory - raw.held_bytes))
    size = source.n_rows * source.row_bytes
    is_widened = source.density is None and source.row_bytes > raw.row_bytes
    if is_widened and not may_widen and size > budget.SMALL_BYTES:
        return source

    def fits(size: float) -> bool:
        if raw.resident is None and not may_widen:
            return budget.has_room_to_load(memory, size)
        return budget.has_room(memory, size, source.backend)

    gathered = _gather(source, budget.scan_bytes(memory), fits) if fits(size) else None
    if gathered is None:
        return source
    values, locate = gathered
    return ResidentSource.of(
        Matrix(values, source.backend, source.result_backend, source.names),
        subtracted=source.origin,
        locate=locate,
        places=source.places,
        index=source.index,
        weights=source.weights,
        rows_dropped=source.rows_dropped,
        weightless_rows=source.weightless_rows,
        drops_gaps=source.drops_gaps,
        held_bytes=bytes_of(values),
        provenance=source.provenance,
    )


def _gather(
    source: PreparedSource, block_bytes: float, fits: Callable[[float], bool]
) -> tuple[Array, Locate] | None:
    """All the rows. None if the chosen columns turn out to have too many entries."""
    raw = source.raw
    keeps_columns = source.preparation.positions(raw.n_features) is None
    if isinstance(raw, ResidentSource) and source.density is not None and keeps_columns:
        return source.preparation.apply(raw.values), raw.locate  # this shares the indices

    waiting = Waiting()
    for rows in source.blocks(min(block_bytes, MOST_BLOCK_BYTES)):
        if waiting.arrays and not waiting.takes(rows.values):
            return None
        waiting.add(rows)
        if not fits(waiting.size):
            return None
    if waiting.n_rows != source.n_rows:  # the rows changed, which a pass will report
        return None
    return waiting.take().values, waiting.locate


def map_source(function: RowFunction, source: Source, positions: HostArray | None) -> Array:
    """Apply the function to these columns, or all, of a source whose length is known."""
    n_rows = source.n_rows or 0
    width = source.n_features if positions is None else len(positions)
    if not n_rows:
        return map_table(function, np.empty((0, width), source.element.precision))
    backend = source.result_backend
    results = []
    start = 0
    for values, _ in source.read(max(1, int(TRANSFORM_BATCH_BYTES / source.row_bytes)), 1):
        if positions is not None:
            values = take_columns(values, positions)
        matrix = Matrix(values, source.backend, backend, None)
        results.append(function.apply(matrix, offset_by(numbered, start)))
        start += values.shape[0]
    return take_joined(results)
