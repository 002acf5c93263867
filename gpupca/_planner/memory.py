"""How long a slab is and how many are worked on at once, so that a route keeps to its memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._planner.costs import COLUMN_BYTES, Route
from gpupca._sources.base import Rows

THREADING_SECONDS = 8e-3  # starting workers costs more than they save on a shorter job
QR_ROWS = 4096
QR_ENTRY_BYTES = 40
SPARSE_COPIES = 3  # derived: of a sparse slab, as it is cast, shifted and weighted
SAMPLE_BYTES = 700  # measured: for each column, as a sample of rows is widened and sorted
SPARSE_ROWS = 1 << 17  # a sparse product adds up all of a slab's rows in one running sum
WAITING_SLABS = 4  # being read, gathered or queued, beside those that workers hold


class MemoryPlan(NamedTuple):
    batch_rows: int
    workers: int
    batch_bytes: float
    """What the workers and their slabs hold at most."""


def plan_memory(rows: Rows, route: Route, memory: float) -> MemoryPlan | None:
    """None if the route cannot fit."""
    backend = rows.backend
    p = rows.n_features
    is_resident = rows.resident is not None
    row_bytes = max(rows.row_bytes, 1.0)
    loaded = 0.0 if is_resident else row_bytes
    working: float = route.row_bytes
    if route.solver == "svd":  # a slab is densified, centered and factored in float64 copies
        working += QR_ENTRY_BYTES * p
        length = max(QR_ROWS, backend.tuning.qr_bytes() / (8 * p))
    elif rows.density is None:
        length = backend.tuning.batch_bytes(is_resident) / row_bytes
    else:
        working += SPARSE_COPIES * row_bytes
        length = min(backend.tuning.batch_bytes(is_resident) / row_bytes, SPARSE_ROWS)
    length = min(max(length, route.least_rows), rows.n_rows or math.inf)

    # The shift is chosen from a sample of rows: once if they are resident, else for each slab.
    worker_bytes = route.worker_bytes if is_resident else max(route.worker_bytes, SAMPLE_BYTES * p)
    spare = memory - route.shared_bytes - worker_bytes
    length = min(length, route.batch_share * spare / (8 * loaded + 4 * working))
    buffers = backend.tuning.buffers * min(backend.tuning.block_bytes, 8 * p * length)
    each = worker_bytes + length * (loaded + working) + buffers
    waiting = WAITING_SLABS * length * loaded
    room = (memory - route.shared_bytes - waiting) / each
    if length < 1 or room < 1 or memory < (SAMPLE_BYTES + COLUMN_BYTES) * p:
        return None
    # Another thread would not see the stream on which a GPU's rows are being written.
    threaded = route.seconds > THREADING_SECONDS and not rows.source.is_gpu
    workers = max(1, int(min(backend.workers(), room, route.most_workers))) if threaded else 1
    return MemoryPlan(int(length), workers, waiting + workers * each)


def least_memory(rows: Rows, route: Route) -> float:
    """About the least with which `pace` succeeds."""
    return 1.25 * (route.shared_bytes + route.worker_bytes) + SAMPLE_BYTES * rows.n_features


def size_text(size: float) -> str:
    power = min(4, int(math.log10(max(size, 1) * 1.0005) / 3))
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"
