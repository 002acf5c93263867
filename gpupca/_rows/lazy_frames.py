"""Dataframes that are computed on demand: Dask's, and polars' lazy ones."""

from __future__ import annotations

import functools
from typing import Any

from gpupca._backends import HOST
from gpupca._rows import budget, frames, in_memory, streams
from gpupca._rows.dask import in_task
from gpupca._rows.in_memory import map_table
from gpupca._rows.layout import Layout
from gpupca._rows.mapping import RowFunction
from gpupca._rows.source import Source, numbered

CELL_BYTES = 8  # chosen: the types are unknown until the frame is computed


def matches(data: Any, layout: Layout) -> bool:
    return frames.is_lazy(data)


def open_rows(frame: Any, layout: Layout) -> Source:
    """Compute the frame once if there is room, and otherwise in batches on each pass."""
    if layout.memory is None:
        return in_memory.open_rows(frame, layout)
    n, p = frames.lazy_shape(frame)
    frame_bytes = CELL_BYTES * n * p
    if budget.has_room(layout.memory, 2 * frame_bytes):  # the computed frame, and its matrix
        source = in_memory.open_rows(frame, layout)
        return source._replace(held_bytes=source.held_bytes + frame_bytes)
    batch_rows = max(1, int(budget.SCAN_SHARE * layout.memory / (CELL_BYTES * p)))
    return streams.open_rows(functools.partial(frames.lazy_parts, frame, batch_rows), layout)


def map_parts(function: RowFunction, frame: Any) -> Any:
    """A Dask frame is answered lazily, partition by partition, where the result is a frame."""
    if function.output.names is None or not frames.is_dask_frame(frame):
        return map_table(function, frame, numbered)
    task = functools.partial(in_task, map_table, function._replace(engine=HOST))
    return frame.map_partitions(task, _in_partition, meta=task(frame._meta, numbered))


def _in_partition(row: int) -> str:
    return f"row {row} of a partition"
