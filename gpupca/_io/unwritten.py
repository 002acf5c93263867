"""Finding the rows of a stored array that nobody wrote, and that read as its fill value.

Which chunks are stored is not enough to go by. Zarr omits chunks that were written with nothing
but the fill value, and all formats fill the rest of a chunk that was written in part. So rows of
fill values count as unwritten only if the other rows make them too unlikely to be data.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError, listed
from gpupca._io.common import refusal

NEVER_WRITTEN = "seem never to have been written: they read as"

# The chance below which a run of fill values is not believed to be data. If larger, sparse data is
# refused; if smaller, short unwritten runs pass as data.
_UNLIKELY = 1e-6
# Read at once, and as the sample of written rows. More slow the opening of an array; fewer estimate
# that chance less well.
_READ_CELLS = 1 << 17


class ChunkLayout(NamedTuple):
    """What a format's own records say about an array."""

    fill: Any
    chunk_rows: int
    """The rows that are allocated together."""
    absent: list[range]
    """Runs of rows that lack storage, in order."""
    omits_fill: bool = False
    """Whether absent rows may have been written, with the fill value."""
    allocates_on_write: bool = True
    """Whether a stored chunk proves that something was written to it."""
    notes: tuple[str, ...] = ()


def chunk_grid(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    """How many chunks lie along each axis."""
    return tuple(math.ceil(length / size) for length, size in zip(shape, chunk, strict=True))


def runs_of(is_absent: NDArray[np.bool_], chunk_rows: int, n_rows: int) -> list[range]:
    """The rows of each run of absent chunks."""
    edges = np.flatnonzero(np.diff(is_absent, prepend=False, append=False)) * chunk_rows
    return [range(start, min(stop, n_rows)) for start, stop in edges.reshape(-1, 2).tolist()]


def between(runs: Iterable[range], n_rows: int) -> list[range]:
    """The runs of rows that are in none of ``runs``."""
    gaps = []
    start = 0
    for run in sorted(runs, key=lambda run: run.start):
        gaps.append(range(start, min(run.start, n_rows)))
        start = max(start, run.stop)
    gaps.append(range(start, n_rows))
    return [gap for gap in gaps if gap]


def find_unwritten(stored: Any, layout: ChunkLayout) -> list[range]:
    n_rows = stored.shape[0]
    runs = list(layout.absent)
    # A writer that stopped early leaves its last chunk partly filled.
    end = runs.pop().start if runs and runs[-1].stop == n_rows else n_rows
    start = _start_of_fill(stored, layout, end)
    if start < n_rows:
        runs = [*(run for run in runs if run.stop <= start), range(start, n_rows)]
    if not runs:
        return []
    chance = _chance_of_fill_row(stored, layout.fill, between(runs, n_rows))
    is_certain = bool(layout.absent) and not layout.omits_fill
    return [
        run
        for run in runs
        if (is_certain and run.start <= layout.absent[-1].start)
        or n_rows * chance ** len(run) < _UNLIKELY
    ]


def listed_rows(runs: Iterable[range]) -> str:
    return listed(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs)


def unwritten_error(source: str, runs: list[range], cause: str) -> InputError:
    return refusal(
        f"Values in rows {listed_rows(runs)} of {source} {cause}.",
        "Complete the array, or take them as they read with {accept_unwritten}.",
        accept_unwritten=True,
    )


def _start_of_fill(stored: Any, layout: ChunkLayout, end: int) -> int:
    """Where the rows of fill values before ``end`` begin, unless they were written on purpose."""
    # One cell settles the usual case, and decodes one chunk.
    if not end or stored[end - 1 : end, :1][0, 0] != layout.fill:
        return end
    first = (end - 1) // layout.chunk_rows * layout.chunk_rows if layout.allocates_on_write else 0
    step = max(1, _READ_CELLS // stored.shape[1])
    for stop in range(end, first, -step):
        start = max(first, stop - step)
        has_data = np.flatnonzero((stored[start:stop] != layout.fill).any(axis=1))
        if has_data.size:
            return start + int(has_data[-1]) + 1
    return end if layout.allocates_on_write else 0


def _chance_of_fill_row(stored: Any, fill: Any, written: list[range]) -> float:
    """How often a row of this data holds only the fill value, judged from a sample."""
    if not written:
        return 0.0
    rows = max(written, key=len)[-max(2, _READ_CELLS // stored.shape[1]) :]
    is_fill = stored[rows.start : rows.stop] == fill
    # Half a count, as a column that has not shown the value yet still may.
    by_column = (is_fill.sum(axis=0) + 0.5) / (len(is_fill) + 0.5)
    with np.errstate(under="ignore"):
        return float(max(is_fill.all(axis=1).mean(), by_column.prod()))
