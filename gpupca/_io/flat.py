""".npy and safetensors: a header, then the values as they lie in memory."""

from __future__ import annotations

import json
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError, require
from gpupca._io.common import ArrayReader, choose_array, reading

_TENSOR_TYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}

# Nothing else in a .npy file tells scores from data, so theirs is a header of unusual length. The
# format allows any padding to a multiple of 64 bytes, and NumPy pads a matrix's to 128.
_SCORES_HEADER_BYTES = 438
_SCORES_PREFIX = b"\x93NUMPY\x01\x00" + _SCORES_HEADER_BYTES.to_bytes(2, "little")


class FlatReader(ArrayReader):
    """Uses plain reads: a memory map would keep every page that it touched resident."""

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, fortran: bool
    ) -> None:
        super().__init__(str(path), shape, dtype)
        self._offset, self._fortran, self._swapped = offset, fortran, not dtype.isnative

    def _stored_rows(self, max_rows: int) -> Iterator[NDArray[Any]]:
        with reading(self.source, "readable"), open(self.source, "rb") as file:
            for start in range(0, self.n_rows, max_rows):
                yield self._read(file, start, max_rows)

    def _read(self, file: BufferedReader, start: int, max_rows: int) -> NDArray[Any]:
        shape = (min(max_rows, self.n_rows - start), self.n_features)
        values = np.empty(shape, self.dtype, order="F" if self._fortran else "C")
        if self._fortran and len(values) < self.n_rows:
            runs = ((j * self.n_rows + start, column) for j, column in enumerate(values.T))
        else:
            runs = (run for run in [(start * self.n_features, values.ravel("K"))])
        for position, run in runs:
            file.seek(self._offset + position * self.dtype.itemsize)
            if file.readinto(run.view(np.uint8).data) != run.nbytes:
                raise InputError(
                    f"{self.source} became shorter while it was read, near row {start}. Try "
                    "again when nothing is writing it."
                )
        return values.byteswap(inplace=True) if self._swapped else values


def scores_header(dtype: np.dtype[Any], shape: tuple[int, int]) -> bytes:
    """The start of a .npy file that `holds_scores` recognises."""
    fields = f"{{'descr': {dtype.str!r}, 'fortran_order': False, 'shape': {shape}, }}"
    return _SCORES_PREFIX + fields.encode().ljust(_SCORES_HEADER_BYTES - 1) + b"\n"


def holds_scores(path: Path) -> bool:
    """Whether this is a .npy file of scores that gpupca wrote."""
    if path.suffix.lower() != ".npy" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SCORES_PREFIX)) == _SCORES_PREFIX


def open_npy(path: Path) -> FlatReader:
    npy = np.lib.format
    with reading(path, "a .npy file"), path.open("rb") as file:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if any(length < 0 for length in shape):
            raise ValueError(f"its shape is {shape}")
        reader = FlatReader(path, shape, dtype, file.tell(), fortran)
        size = path.stat().st_size - file.tell()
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


def open_safetensors(path: Path, array: str | None = None) -> FlatReader:
    safetensors = require("safetensors", "safetensors", f"Reading {path}")
    with reading(path, "a safetensors file"), path.open("rb") as file:
        # The library checks the header against the file, but does not tell where a tensor starts.
        with safetensors.safe_open(path, "numpy") as tensors:
            names = tensors.keys()
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    name = choose_array(path, {name: tuple(header[name]["shape"]) for name in names}, array)
    tensor = header[name]
    if tensor["dtype"] == "BF16":
        dtype = np.dtype(require("ml_dtypes", "safetensors", f"Reading {path}").bfloat16)
    elif tensor["dtype"] in _TENSOR_TYPES:
        dtype = np.dtype(_TENSOR_TYPES[tensor["dtype"]])
    else:
        raise InputError(
            f"Tensor {name!r} of {path} has type {tensor['dtype']}, which gpupca does not read. "
            "Save it as integers, or as real floats of 16 bits or more."
        )
    offset = data_start + tensor["data_offsets"][0]
    return FlatReader(path, tuple(tensor["shape"]), dtype, offset, fortran=False)
