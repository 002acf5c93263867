"""Sparse matrices saved by `scipy.sparse.save_npz`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import InputError, MemoryLimitError, Option, require
from gpupca._io.changes import Watch
from gpupca._io.stored import StoredSparse, explaining_damage, open_stored
from gpupca._rows import budget, in_memory
from gpupca._rows.layout import Layout
from gpupca._rows.source import Source


def matches(data: Any, layout: Layout) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".npz"


def open_rows(given: Any, layout: Layout) -> Source:
    """CSR and CSC can be read in batches. The other formats are read whole."""
    path = Path(given).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    library = require("scipy.sparse", "sparse", "A sparse .npz file")
    watch = Watch([path])
    with explaining_damage(str(path)):
        archive = np.load(path, allow_pickle=False)
        if not {"format", "data", "shape"} <= {*archive.files}:
            raise InputError(
                f"{path} is not a sparse matrix from scipy.sparse.save_npz. Save a dense matrix "
                "as .npy, or pass numpy.load(path)[name]. A model is opened by gpupca.load."
            )
        format_name = archive["format"].astype(str).item()
        if format_name in ("csr", "csc"):
            shape = tuple(archive["shape"].tolist())
            data = _ZippedVector(archive, "data.npy")
            indices = _ZippedVector(archive, "indices.npy")
            matrix = StoredSparse(format_name, shape, data, indices, archive["indptr"])
            return open_stored(matrix, str(path), watch, layout)

        size = sum(entry.file_size for entry in archive.zip.infolist())
        if not budget.has_room(layout.memory, size):
            raise MemoryLimitError(
                f"{path} is in {format_name.upper()} format, which is read whole, and there is no "
                f"room for its {size / 1e6:,.1f} MB. Raise ",
                Option("memory"),
                ", or save it as CSR, which is read in batches.",
            )
        source = in_memory.open_rows(library.load_npz(path), layout)
    return source._replace(held_bytes=source.held_bytes + size)


class _ZippedVector:
    """A vector in a zip file. Reading on from the last slice is quick, even if it is compressed."""

    def __init__(self, archive: Any, name: str) -> None:
        self._archive = archive  # which closes the file when it is let go
        self._file: IO[bytes] = archive.zip.open(name)
        if np.lib.format.read_magic(self._file) == (1, 0):
            _, _, self.dtype = np.lib.format.read_array_header_1_0(self._file)
        else:
            _, _, self.dtype = np.lib.format.read_array_header_2_0(self._file)
        self._first_byte = self._file.tell()

    def __getitem__(self, span: slice) -> HostArray:
        size = self.dtype.itemsize
        self._file.seek(self._first_byte + span.start * size)
        count = span.stop - span.start
        return np.frombuffer(self._file.read(count * size), self.dtype, count)
