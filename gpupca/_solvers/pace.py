"""How long a slab is and how many are worked on at once, so that a route keeps to its memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._rows.base import Rows
from gpupca._solvers.costs import Route

THREADING_SECONDS = 8e-3  # starting workers costs more than they save on a shorter job
QR_ROWS = 4096
QR_ENTRY_BYTES = 40
SPARSE_ROWS = 1 << 17  # a sparse product adds up all of a slab's rows in one running sum
WAITING_SLABS = 4  # being read, gathered or queued, beside those that workers hold


class Pace(NamedTuple):
    slab_rows: int
    workers: int


def pace(rows: Rows, route: Route, memory: float) -> Pace | None:
    """None if the route cannot fit."""
    backend, p, resident = rows.backend, rows.n_features, rows.resident is not None
    row_bytes = max(rows.row_bytes, 1.0)
    loaded = 0.0 if resident else row_bytes
    if route.solver == "svd":  # a slab is densified, centered and factored in float64 copies
        working: float
        working, length = QR_ENTRY_BYTES * p, max(QR_ROWS, backend.qr_bytes() / (8 * p))
    else:
        working = 0.0 if rows.density is None else 3 * row_bytes
        length = backend.slab_bytes(resident) / row_bytes
        length = length if rows.density is None else min(length, SPARSE_ROWS)
    length = min(max(length, route.least_rows), rows.n_rows or math.inf)
    if loaded + working:
        spare = memory - route.shared_bytes - route.worker_bytes
        length = min(length, spare / (8 * loaded + 4 * working))
    buffers = backend.buffers * min(backend.block_bytes, 8 * p * length)
    each = route.worker_bytes + length * (loaded + working) + buffers
    room = (memory - route.shared_bytes - WAITING_SLABS * length * loaded) / each
    if length < 1 or room < 1:
        return None
    # Another thread would not see the stream on which a GPU's rows are being written.
    threaded = route.seconds > THREADING_SECONDS and not rows.source.is_gpu
    workers = min(backend.workers(), room, route.most_workers) if threaded else 1
    return Pace(int(min(length, 2**62)), max(1, int(workers)))


def least_memory(rows: Rows, route: Route) -> float:
    """About the least with which `pace` succeeds."""
    return 1.25 * (route.shared_bytes + route.worker_bytes) + 400 * rows.n_features


def size_text(size: float) -> str:
    power = min(4, int(math.log10(max(size, 1) * 1.0005) / 3))
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"
