"""How long a batch is and how many are worked on at once, so that a route keeps to its memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._errors import MemoryLimitError, Option
from gpupca._solvers.workload import COLUMN_BYTES, Cost, Workload

THREADING_SECONDS = 8e-3  # measured: starting workers costs more than they save on a shorter job
SAMPLE_BYTES = 700  # measured: for each column, as a sample of rows is widened and sorted
WAITING_BATCHES = 4  # derived: being read, gathered or queued, beside those that workers hold
# Chosen: a batch takes so small a part of the spare memory that several workers fit.
LOADED_PARTS = 8
WORKING_PARTS = 4
HEADROOM = 1.25  # chosen: over a route's fixed needs, for its batches


class MemoryPlan(NamedTuple):
    """How a route reads its data."""

    batch_rows: int
    workers: int
    spare_bytes: float
    """What the workers and their batches leave of the limit."""


def plan_memory(work: Workload, cost: Cost) -> MemoryPlan | None:
    """None if the route cannot fit."""
    source = work.source
    tuning = work.backend.tuning
    memory = work.problem.memory
    if memory < (SAMPLE_BYTES + COLUMN_BYTES) * work.p:
        return None
    loaded_row_bytes = 0.0
    worker_bytes = cost.worker_bytes
    if source.resident is None:  # each batch is then read, and sampled for a shift of its own
        loaded_row_bytes = max(source.row_bytes, 1.0)
        worker_bytes = max(worker_bytes, SAMPLE_BYTES * work.p)

    for_batches = cost.batch_share * (memory - cost.shared_bytes - worker_bytes)
    most_rows = for_batches / (LOADED_PARTS * loaded_row_bytes + WORKING_PARTS * cost.row_bytes)
    length = min(cost.batch_rows, source.n_rows or math.inf, most_rows)
    buffers = tuning.buffers * min(tuning.block_bytes, 8 * work.p * length)
    each = worker_bytes + length * (loaded_row_bytes + cost.row_bytes) + buffers
    waiting = WAITING_BATCHES * length * loaded_row_bytes
    room = (memory - cost.shared_bytes - waiting) / each
    if length < 1 or room < 1:
        return None

    workers = 1
    # Another thread would not see the stream on which a GPU's rows are being written.
    if cost.seconds > THREADING_SECONDS and not source.backend.is_gpu:
        workers = int(min(work.backend.workers(), room, cost.most_workers))
    return MemoryPlan(int(length), workers, memory - waiting - workers * each)


def least_memory(work: Workload, cost: Cost) -> float:
    """About the least with which `plan_memory` succeeds."""
    return HEADROOM * (cost.shared_bytes + cost.worker_bytes) + SAMPLE_BYTES * work.p


def size_text(size: float) -> str:
    """Such as "1.25 GB"."""
    rounded = float(f"{max(size, 1):.3g}")
    power = min(4, int(math.log10(rounded)) // 3)
    return f"{rounded / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def too_little_memory(
    job: str, needed: float, allowed: float, *rest: str | Option
) -> MemoryLimitError:
    """The error for a job that does not fit. `rest` ends the sentence "Raise memory"."""
    return MemoryLimitError(
        f"{job} needs about {size_text(needed)} of memory, and {size_text(allowed)} is allowed. "
        "Raise ",
        Option("memory"),
        *rest,
    )
