"""Whether the memory limit leaves room for a copy of the data."""

from __future__ import annotations

from gpupca._backends import HOST, Backend
from gpupca._errors import MemoryLimitError, Option

COPY_SHARE = 1 / 3  # measured: making a copy can take three times its size
SCAN_SHARE = 1 / 32  # chosen: of the memory limit, for the rows that are looked over at once
SMALL_BYTES = 1 << 24  # chosen: not worth asking the system what is free


def allowed_bytes(memory: int | None, backend: Backend = HOST) -> float:
    return memory or backend.available_memory()


def has_room(memory: int | None, size: float, backend: Backend = HOST) -> bool:
    if memory is None and size <= SMALL_BYTES:
        return True
    return size <= COPY_SHARE * allowed_bytes(memory, backend)


def no_room_for_csr(memory: int | None, size: float) -> MemoryLimitError:
    return MemoryLimitError(
        f"Converting this sparse matrix to CSR needs about {size / COPY_SHARE / 1e6:,.1f} MB of "
        f"memory, and {allowed_bytes(memory) / 1e6:,.1f} MB is allowed. Raise ",
        Option("memory"),
        ", or pass X.tocsr(), which is not copied.",
    )
