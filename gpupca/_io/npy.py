"""NumPy's .npy files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from gpupca._errors import InputError
from gpupca._io.common import reading
from gpupca._io.flat import FlatReader
from gpupca._io.urls import Location
from gpupca._io.writing import ScoreTable

OPTIONS = ()

# Nothing else in a .npy file tells scores from data, so theirs is a header of unusual length. The
# format allows any padding to a multiple of 64 bytes, and NumPy pads a matrix's to 128.
_SCORES_HEADER_BYTES = 438  # chosen
_SCORES_PREFIX = b"\x93NUMPY\x01\x00" + _SCORES_HEADER_BYTES.to_bytes(2, "little")


def open_file(path: Location) -> FlatReader:
    npy = np.lib.format
    with reading(path, "a .npy file"), path.open("rb") as file:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if any(length < 0 for length in shape):
            raise ValueError(f"its shape is {shape}")
        reader = FlatReader(path, shape, dtype, file.tell(), fortran)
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
