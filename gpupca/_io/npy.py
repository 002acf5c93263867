"""NumPy's .npy files."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpupca._errors import InputError
from gpupca._io.common import reading
from gpupca._io.options import FileOptions
from gpupca._io.reader import FlatReader
from gpupca._io.scores import ScoreTable
from gpupca._io.unwritten import (
    NEVER_WRITTEN,
    ChunkLayout,
    find_unwritten,
    listed_rows,
    unwritten_error,
)
from gpupca._io.urls import Location

OPTIONS = ("accept_unwritten",)

# Writing to a memory map takes disk space by whole pages, and Linux's pages grow with the offset.
_SMALL_PAGE_BYTES = 4096  # derived, like the next, from x86-64
_LARGE_PAGE_BYTES = 2 << 20
# Of the offset, which a page's length stays below. If larger, more zeros that were saved on purpose
# are refused; if smaller, an unwritten end that shares a page with data passes as data.
_PAGE_SHARE = 1 / 4

# Nothing else in a .npy file tells scores from data, so theirs is a header of unusual length. The
# format allows any padding to a multiple of 64 bytes, and NumPy pads a matrix's to 128.
# Another length would not recognise the files that are already written.
_SCORES_HEADER_BYTES = 438
_SCORES_PREFIX = b"\x93NUMPY\x01\x00" + _SCORES_HEADER_BYTES.to_bytes(2, "little")


class NpyReader(FlatReader):
    def unwritten_rows(self) -> list[range]:
        """The rows that `open_memmap` made room for and nobody wrote, which read as zeros.

        Their bytes are those of zeros that were saved on purpose. But they are holes in the file,
        unless they are too few to fill a page.
        """
        if not self.n_rows or not self.n_features:
            return []
        holes = _holes(self._path)
        row_bytes = self.dtype.itemsize * (1 if self._fortran else self.n_features)
        absent = [] if self._fortran else [self._rows_in(hole, row_bytes) for hole in holes or ()]
        layout = ChunkLayout(
            fill=0,
            chunk_rows=self.n_rows,
            absent=[run for run in absent if run],
            omits_fill=True,
            allocates_on_write=False,
        )
        runs = find_unwritten(self, layout)
        if not runs or holes != []:
            return runs
        (zeros,) = runs
        # A shard of nothing but zeros has no other rows to make them implausible.
        if zeros.start and not _would_leave_a_hole(zeros.start * row_bytes, len(zeros) * row_bytes):
            return runs
        self.notes = (
            f"Rows {listed_rows(runs)} of {self.source} hold only zeros, and count as data. If "
            "they are padding, or the file is a copy of an unfinished one, leave them out.",
        )
        return []

    def _rows_in(self, hole: range, row_bytes: int) -> range:
        first = math.ceil((hole.start - self._offset) / row_bytes)
        return range(first, (hole.stop - self._offset) // row_bytes)


def _holes(path: Location) -> list[range] | None:
    """The runs of bytes that have no storage. None if there is no way to ask."""
    if not isinstance(path, Path) or not hasattr(os, "SEEK_HOLE"):
        return None
    holes = []
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        stop = 0
        while stop < size and (start := file.seek(stop, os.SEEK_HOLE)) < size:
            try:
                stop = file.seek(start, os.SEEK_DATA)
            except OSError:  # No data follows.
                stop = size
            holes.append(range(start, stop))
    return holes


def _would_leave_a_hole(written_bytes: int, unwritten_bytes: int) -> bool:
    last_written_page = min(_LARGE_PAGE_BYTES, _PAGE_SHARE * written_bytes) + _SMALL_PAGE_BYTES
    # NumPy writes the file's last byte, and a hole needs a page of its own.
    return unwritten_bytes >= last_written_page + 2 * _SMALL_PAGE_BYTES


def open_file(path: Location, options: FileOptions) -> NpyReader:
    npy = np.lib.format
    with reading(path, "a .npy file"), path.open("rb") as file:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if any(length < 0 for length in shape):
            raise ValueError(f"its shape is {shape}")
        reader = NpyReader(path, shape, dtype, file.tell(), fortran)
        start = file.tell()
        size = file.seek(0, os.SEEK_END) - start
    row_bytes = reader.n_features * dtype.itemsize
    expected = reader.n_rows * row_bytes
    if size < expected:
        where = "" if fortran else f" at row {size // row_bytes}"
        raise InputError(
            f"{path} is truncated{where}: it has {size:,} of the {expected:,} bytes that shape "
            f"{shape} needs. Copy or save it again."
        )
    if size > expected:
        raise InputError(
            f"{path} has {size - expected:,} bytes after its array of shape {shape}, as when "
            "numpy.save is called twice on one open file. Save each array to a file of its own."
        )
    if not options.accept_unwritten and (runs := reader.unwritten_rows()):
        raise unwritten_error(reader.source, runs, f"{NEVER_WRITTEN} 0")
    return reader


def write_scores(path: Path, table: ScoreTable) -> None:
    n_rows = 0
    dtype = np.dtype(np.float64)
    width = len(table.names)
    with path.open("wb") as file:
        file.seek(len(_scores_header(dtype, (n_rows, width))))
        for scores, _ in table.batches:
            if not n_rows:
                dtype = scores.dtype
            file.write(scores.astype(dtype, order="C", casting="safe", copy=False).data)
            n_rows += len(scores)
        file.seek(0)
        file.write(_scores_header(dtype, (n_rows, width)))


def _scores_header(dtype: np.dtype[Any], shape: tuple[int, int]) -> bytes:
    """The start of a .npy file that `holds_scores` recognises."""
    fields = f"{{'descr': {dtype.str!r}, 'fortran_order': False, 'shape': {shape}, }}"
    return _SCORES_PREFIX + fields.encode().ljust(_SCORES_HEADER_BYTES - 1) + b"\n"


def holds_scores(path: Location) -> bool:
    """Whether this is a .npy file of scores that gpupca wrote."""
    if path.suffix.lower() != ".npy" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SCORES_PREFIX)) == _SCORES_PREFIX
