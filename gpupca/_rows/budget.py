"""Whether the memory limit leaves room for a copy of the data."""

from __future__ import annotations

from gpupca._backends import HOST, Backend
from gpupca._errors import MemoryLimitError, Option, too_little_memory
from gpupca._rows.source import Source

COPY_SHARE = 1 / 3  # measured: making a copy can take three times its size
SCAN_SHARE = 1 / 32  # chosen: of the memory limit, for the rows that are looked over at once
SMALL_BYTES = 1 << 24  # chosen: not worth asking the system what is free
MOST_LOADED_BYTES = 400e6  # chosen: with no memory limit, larger files are left on disk
MOST_LOOKED_AHEAD_BYTES = 1 << 26  # chosen: more holds memory, and less starts a fit again sooner
LOOK_AHEAD_SHARE = 1 / 8  # chosen: of the memory limit; the solver needs the rest
WEIGHT_COPIES = 2  # derived: our own, and its running sum or its roots


def allowed_bytes(memory: int | None, backend: Backend = HOST) -> float:
    return memory or backend.available_memory()


def has_room(memory: int | None, size: float, backend: Backend = HOST) -> bool:
    if memory is None and size <= SMALL_BYTES:
        return True
    return size <= COPY_SHARE * allowed_bytes(memory, backend)


def has_room_to_load(memory: int | None, size: float) -> bool:
    """For data that could stay on disk."""
    if memory is None and size > MOST_LOADED_BYTES:
        return False
    return has_room(memory, size)


def scan_bytes(memory: int | None) -> float:
    """How much of the data is looked over at once, outside a solver."""
    return SMALL_BYTES if memory is None else min(SMALL_BYTES, SCAN_SHARE * memory)


def look_ahead_bytes(memory: int | None) -> float:
    """How much of an iterator may be read and kept before its one pass begins."""
    return MOST_LOOKED_AHEAD_BYTES if memory is None else LOOK_AHEAD_SHARE * memory


def no_room_for_csr(memory: int | None, size: float) -> MemoryLimitError:
    return MemoryLimitError(
        f"Converting this sparse matrix to CSR needs about {size / COPY_SHARE / 1e6:,.1f} MB of "
        f"memory, and {allowed_bytes(memory) / 1e6:,.1f} MB is allowed. Raise ",
        Option("memory"),
        ", or pass X.tocsr(), which is not copied.",
    )


def left_beside(source: Source, memory: int | None) -> int | None:
    """The limit, less the copies that the rows and their weights hold."""
    if memory is None:
        return None
    held = source.held_bytes
    if source.weights is not None:
        held += WEIGHT_COPIES * source.weights.nbytes
    if held >= memory:
        raise too_little_memory("Holding the weights and copies of these rows", held, memory, ".")
    return max(1, int(memory - held))


class Room:
    """The memory in which tables may keep their numbers, so that they are parsed only once."""

    def __init__(self, memory: int | None) -> None:
        self._memory = memory
        self._taken = 0

    def take(self, size: int) -> bool:
        """Whether there is room for so many more bytes."""
        if not has_room_to_load(self._memory, self._taken + size):
            return False
        self._taken += size
        return True
