"""Reading an .npz file that may be damaged, or may claim to be far larger than it is."""

from __future__ import annotations

import io
import math
import zipfile
from typing import IO, Any

import numpy as np

from gpupca._backends import HostArray

MOST_BYTES = (
    64 * 10**9
)  # chosen: above any real model, and a bound on what a damaged file can claim
# Chosen. Directions hardly compress, so a real model stays well within this.
MOST_EXPANSION = 16
FREE_EXPANSION_BYTES = 64 * 10**6


class TooLarge(Exception):
    """Says which limit the file is past."""


class Archive:
    """An .npz file whose size is within the limits, and all of whose checksums are right.

    `numpy.load` allocates whatever a header declares, and misses the checksum of an entry that
    it does not read to the end.
    """

    def __init__(self, file: IO[bytes]) -> None:
        position = file.tell()
        file.seek(0, io.SEEK_END)
        stored = file.tell()
        self._zip = zipfile.ZipFile(file)
        entries = self._zip.infolist()
        # A zip file is found from its end, so the second of two would pass for the first.
        if min((entry.header_offset for entry in entries), default=0) > position:
            raise ValueError("it holds more than one archive")
        if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ValueError("it uses a compression that .npz files do not")
        size = sum(entry.file_size for entry in entries)
        if size > MOST_BYTES:
            raise TooLarge(f"declares {size / 1e9:,.0f} GB, and the limit is {MOST_BYTES // 10**9}")
        if size > FREE_EXPANSION_BYTES + MOST_EXPANSION * stored:
            raise TooLarge(
                f"expands from {stored / 1e6:,.1f} MB to {size / 1e6:,.0f} MB, and the limit is "
                f"{MOST_EXPANSION} times plus {FREE_EXPANSION_BYTES // 10**6} MB"
            )
        if len({entry.filename for entry in entries}) < len(entries):
            raise ValueError("it has two entries of one name")
        if (name := self._zip.testzip()) is not None:
            raise ValueError(f"{name} fails its checksum")

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._zip.namelist()

    def size_of(self, name: str) -> int:
        return self._zip.getinfo(f"{name}.npy").file_size

    def read(self, name: str) -> HostArray:
        with self._zip.open(f"{name}.npy") as entry:
            if np.lib.format.read_magic(entry) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(entry)
            if math.prod(shape) * max(1, dtype.itemsize) != self.size_of(name) - entry.tell():
                raise ValueError(f"{name} declares the shape {shape}, which it does not hold")
            entry.seek(0)
            values = np.lib.format.read_array(entry, allow_pickle=False)
        return values.astype(dtype.newbyteorder("="), copy=False)

    def array(self, name: str, kinds: str, *shapes: tuple[int, ...]) -> Any:
        """An entry that must have one of these kinds of type and one of these shapes."""
        values = self.read(name)
        if values.dtype.kind not in kinds or values.shape not in shapes:
            raise ValueError(f"{name} has the wrong type or shape")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ValueError(f"{name} is not finite")
        return values

    def vector(self, name: str, kinds: str) -> Any:
        """An entry of one axis, and any length."""
        return self.array(name, kinds, (self.read(name).size,))

    def scalar(self, name: str, kinds: str) -> Any:
        return self.array(name, kinds, ()).item()
