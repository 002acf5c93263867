"""Reading an .npz file that may be damaged, or may claim to be far larger than it is."""

from __future__ import annotations

import functools
import io
import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib.format import MAGIC_LEN, MAGIC_PREFIX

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
    """The entries of a saved model, each of which is checked as it is taken."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = entries

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str) -> HostArray:
        return np.asarray(self._entries[name])

    def array(self, name: str, kinds: str, *shapes: tuple[int, ...]) -> Any:
        """An entry that must have one of these kinds of type and one of these shapes."""
        values = self.read(name)
        if values.dtype.kind not in kinds or values.shape not in shapes:
            raise ValueError(f"{name} has the wrong type or shape")
        if values.dtype.kind == "f" and values.size and not np.isfinite(values).all():
            raise ValueError(f"{name} is not finite")
        return values

    def vector(self, name: str, kinds: str) -> Any:
        """An entry of one axis, and any length."""
        return self.array(name, kinds, (self.read(name).size,))

    def scalar(self, name: str, kinds: str) -> Any:
        return self.array(name, kinds, ()).item()


def read_npz(file: IO[bytes]) -> dict[str, HostArray]:
    """The entries of an .npz file whose size is within the limits, and whose checksums are right.

    `numpy.load` allocates whatever a header declares, and misses the checksum of an entry that
    it does not read to the end.
    """
    position = file.tell()
    file.seek(0, io.SEEK_END)
    stored = file.tell()
    archive = zipfile.ZipFile(file)
    entries = archive.infolist()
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
    arrays = {}
    for entry in entries:
        name = entry.filename
        try:
            contents = archive.read(entry)
        except zipfile.BadZipFile as error:
            raise ValueError(f"{name} fails its checksum") from error
        if name.endswith(".npy"):
            arrays[name.removesuffix(".npy")] = _as_array(name, contents)
    return arrays


def _as_array(name: str, stored: bytes) -> HostArray:
    length_bytes = 2 if stored[len(MAGIC_PREFIX)] == 1 else 4
    start = MAGIC_LEN + length_bytes
    start += int.from_bytes(stored[MAGIC_LEN:start], "little")
    shape, is_fortran, dtype = _header(stored[:start])
    if math.prod(shape) * max(1, dtype.itemsize) != len(stored) - start:
        raise ValueError(f"{name} declares the shape {shape}, which it does not hold")
    if dtype.hasobject:
        raise ValueError(f"{name} is a pickle")
    values = np.ndarray(shape, dtype, stored, start, order="F" if is_fortran else "C")
    return values.astype(dtype.newbyteorder("="))


@functools.lru_cache(256)
def _header(stored: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Cached, since parsing takes longer than reading a small entry, and most are alike."""
    file = io.BytesIO(stored)
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
