"""What HDF5 and Zarr share: arrays stored in chunks, each of which is decoded whole."""

from __future__ import annotations

import math
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._io.changes import Watch, changed
from gpupca._io.common import reading
from gpupca._io.packing import Packing
from gpupca._io.reader import ArrayReader
from gpupca._io.unwritten import NEVER_WRITTEN, ChunkLayout, find_unwritten, unwritten_error
from gpupca._rows.origin import Origin

# Rows are read ahead of the batch, by so many batches and within these bytes. More takes more
# memory; with less, a tall chunk is decoded more often.
_READ_AHEAD_BATCHES = 4
_LEAST_READ_AHEAD_BYTES = 1 << 20
_MOST_READ_AHEAD_BYTES = 32 << 20
# In the checksum that shows a change between passes. More slow each pass; fewer miss more changes.
_CHECKED_ROWS = 256


class ChunkedReader(ArrayReader):
    """Reads the h5py Dataset or Zarr array that ``opened()`` provides for one pass."""

    def __init__(
        self, source: str, opened: Callable[[], AbstractContextManager[Any]], accept_unwritten: bool
    ) -> None:
        self._opened = opened
        self._checksum: int | None = None
        with reading(source, "readable"), opened() as stored:
            super().__init__(source, stored.shape or (), np.dtype(stored.dtype))
            self._load_codecs(stored)
            self._watch = Watch(self._backing_paths(stored))
            self._chunks = stored.chunks
            # HDF5 can read part of a chunk that is not compressed.
            self._decoded_whole = getattr(stored, "compression", True) is not None
            self._chunk_bytes: int = math.prod(self._chunks or [0]) * self.stored_dtype.itemsize
            if self._decoded_whole:  # as stored, as decoded, and as the rows that were read
                self.buffer_bytes = 3 * self._chunk_bytes
            self._packing = Packing(source, self.stored_dtype, self._attributes(stored))
            self.dtype = self._packing.dtype
            if self.n_rows and self.n_features and not accept_unwritten:
                self._check_written(stored)

    def _load_codecs(self, stored: Any) -> None:
        """Load whatever decoding needs that the library does not load itself."""

    @abstractmethod
    def _backing_paths(self, stored: Any) -> list[Path]:
        """The files or folders that hold the array, and must not change."""

    @abstractmethod
    def _attributes(self, stored: Any) -> Mapping[str, Any]:
        """The attributes that `Packing` takes."""

    @abstractmethod
    def _layout(self, stored: Any) -> ChunkLayout: ...

    def _check_written(self, stored: Any) -> None:
        layout = self._layout(stored)
        self.notes = layout.notes
        fill = self._packing.decode(np.array([layout.fill], self.stored_dtype))[0]
        if np.isnan(fill):  # Such rows are missing values, which are never taken as data.
            return
        if runs := find_unwritten(stored, layout):
            raise unwritten_error(self.source, runs, f"{NEVER_WRITTEN} {fill}")

    def _stored_rows(self, max_rows: int) -> Iterator[NDArray[Any]]:
        if not self.n_rows:
            return
        step = self._rows_per_read(max_rows)
        # An array in memory or open for writing changes with no file to show it.
        stride = max(1, self.n_rows // _CHECKED_ROWS)
        checksum = 0
        with self._watch.unchanged(), reading(self.source, "readable"), self._opened() as stored:
            if stored.shape != (self.n_rows, self.n_features):
                raise changed(self.source)
            for start in range(0, self.n_rows, step):
                stop = min(start + step, self.n_rows)
                with reading(f"rows {start} to {stop - 1} of {self.source}", "decodable here"):
                    rows = np.asarray(stored[start:stop], self.stored_dtype)
                checksum = zlib.crc32(rows[-start % stride :: stride].tobytes(), checksum)
                for first in range(0, len(rows), max_rows):
                    # A view would keep all the rows that were read ahead while it waits.
                    yield rows[first : first + max_rows].copy() if step > max_rows else rows
                del rows
        if self._checksum not in (None, checksum):
            raise changed(self.source)
        self._checksum = checksum

    def _values(self, rows: NDArray[Any], origin: Origin | None) -> NDArray[Any]:
        return self._packing.decode(rows, origin)

    def _rows_per_read(self, max_rows: int) -> int:
        """Whole chunks where memory allows, so that none is decoded more than once."""
        chunk_rows: int = self._chunks[0] if self._chunks else 1
        if chunk_rows <= max_rows:
            return max_rows - max_rows % chunk_rows
        if not self._decoded_whole:
            return max_rows
        row_bytes = max(self.n_features, 1) * self.stored_dtype.itemsize
        ahead = max(_LEAST_READ_AHEAD_BYTES, _READ_AHEAD_BATCHES * max_rows * row_bytes)
        room = max(min(ahead, _MOST_READ_AHEAD_BYTES), self._chunk_bytes)
        return max(max_rows, min(chunk_rows, room // row_bytes))
