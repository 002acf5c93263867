"""Dataframes that are computed on demand: Dask's, and polars' lazy ones."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from gpupca._rows import budget, frames
from gpupca._rows.batch import numbered
from gpupca._rows.dask import in_task
from gpupca._rows.mapping import RowFunction, map_table
from gpupca._rows.resident import open_in_memory
from gpupca._rows.source import Opening, Source
from gpupca._rows.streams import open_stream

CELL_BYTES = 8  # chosen: the types are unknown until the frame is computed


def open_lazy_frame(frame: Any, opening: Opening) -> Source:
    """Compute the frame once if there is room, and otherwise in batches on each pass."""
    if opening.memory is None:
        return open_in_memory(frame, opening)
    n, p = frames.lazy_shape(frame)
    frame_bytes = CELL_BYTES * n * p
    if budget.has_room(opening.memory, 2 * frame_bytes):  # the computed frame, and its matrix
        source = open_in_memory(frame, opening)
        return dataclasses.replace(source, held_bytes=source.held_bytes + frame_bytes)
    batch_rows = max(1, int(budget.SCAN_SHARE * opening.memory / (CELL_BYTES * p)))
    return open_stream(functools.partial(frames.lazy_parts, frame, batch_rows), opening)


def map_lazy_frame(function: RowFunction, frame: Any) -> Any:
    """A Dask frame is answered lazily, partition by partition, where the result is a frame."""
    if function.output_names is None or not frames.is_dask_frame(frame):
        return map_table(function, frame, numbered)
    task = functools.partial(in_task, map_table, function)
    return frame.map_partitions(task, _in_partition, meta=task(frame._meta, numbered))


def _in_partition(row: int) -> str:
    return f"row {row} of a partition"
