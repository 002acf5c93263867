"""What .npy and safetensors share: a header, then the values as they lie in memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.common import ArrayReader, reading
from gpupca._io.urls import Location


class FlatReader(ArrayReader):
    """Uses plain reads: a memory map would keep every page that it touched resident."""

    def __init__(
        self,
        path: Location,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        offset: int,
        fortran: bool,
    ) -> None:
        super().__init__(str(path), shape, dtype)
        self._path = path
        self._offset = offset
        self._fortran = fortran
        self._swapped = not dtype.isnative

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_features

    def __getitem__(self, key: slice | tuple[slice, slice]) -> NDArray[Any]:
        """Some consecutive rows, or their first columns."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(self.n_features))
        width = columns.stop if self._fortran else self.n_features
        with reading(self.source, "readable"), self._path.open("rb") as file:
            return self._read(file, rows.start, rows.stop - rows.start, width)[:, columns]

    def _stored_rows(self, max_rows: int) -> Iterator[NDArray[Any]]:
        with reading(self.source, "readable"), self._path.open("rb") as file:
            for start in range(0, self.n_rows, max_rows):
                yield self._read(file, start, max_rows, self.n_features)

    def _read(self, file: Any, start: int, max_rows: int, width: int) -> NDArray[Any]:
        shape = (min(max_rows, self.n_rows - start), width)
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
