"""What every file format provides, and the part of it that readers of plain matrices share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.common import reading
from gpupca._io.urls import Location
from gpupca._rows.origin import (
    SAMPLE_ROWS,
    Origin,
    integer_origin,
    is_long_integer,
    subtract,
    typical,
)


@dataclass(frozen=True)
class FileBatch:
    """Consecutive rows of one file. The reader never reuses or changes these arrays."""

    values: NDArray[Any]
    """(rows, features), with NaN for a missing cell."""
    locate: Callable[[int], str]
    """Names a row of this batch for a message: "row 17 of a.npy", "line 5 of b.csv"."""
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The columns that identify rows, by name."""
    origin: Origin | None = None
    """What `Files.batches` has already subtracted from each row."""
    record: Any = None
    """These rows as an Arrow record batch with every column, for a shard that is rewritten."""


class Reader(Protocol):
    """An opened file. It holds no handle between passes."""

    @property
    def n_rows(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def feature_names(self) -> tuple[str, ...] | None: ...
    @property
    def label_names(self) -> tuple[str, ...]: ...
    @property
    def roles(self) -> Mapping[str, Any]:
        """The `roles.Role` of each named column."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that tell the user how the file was read."""

    @property
    def decimal(self) -> str:
        """The decimal mark of numbers written as text, or "" if nothing settles it."""

    @property
    def buffer_bytes(self) -> int:
        """About the memory that decoding takes, however small the batches are."""

    @property
    def origin(self) -> Origin | None:
        """A typical value of each column that float64 would round, and 0 for the others."""

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        """One pass over the rows, in order, in memory proportional to ``max_rows``.

        With an ``origin``, the values are float64, and it is subtracted before they are rounded.
        """


class ArrayReader(ABC):
    """The description of one matrix, whose columns usually have no names."""

    feature_names: tuple[str, ...] | None = None
    roles: Mapping[str, Any] = MappingProxyType({})
    label_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    decimal = ""
    buffer_bytes = 0

    def __init__(self, source: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.kind not in "biuf" and dtype.name != "bfloat16":
            raise InputError(
                f"{source} holds values of type {dtype}, not real numbers. Save it as a plain "
                "array of floats or integers."
            )
        if shape == (0,):  # what saving an empty list of rows gives
            shape = (0, 0)
        if len(shape) != 2:
            raise InputError(
                f"{source} has shape {shape}, but PCA needs a 2-D array. Reshape it to "
                "(rows, features) and save it again. In Python, a .npy file or an open array of "
                "more axes can be fitted with feature_axes."
            )
        self.source = source
        self.n_rows, self.n_features = shape
        self.stored_dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self.dtype = self.stored_dtype

    @property
    def origin(self) -> Origin | None:
        if not is_long_integer(self.stored_dtype):
            return None
        sample = next(self.batches(SAMPLE_ROWS)).values
        return integer_origin(np.array([typical(column) for column in sample.T]))

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        start = 0
        for rows in self._stored_rows(max_rows):
            yield numbered(self._values(rows, origin), self.source, start)
            start += len(rows)

    @abstractmethod
    def _stored_rows(self, max_rows: int) -> Iterator[NDArray[Any]]:
        """One pass over the rows as they are stored."""

    def _values(self, rows: NDArray[Any], origin: Origin | None) -> NDArray[Any]:
        return rows if origin is None else subtract(rows, origin)


class FlatReader(ArrayReader):
    """A header, then the values as they lie in memory, as in .npy and safetensors files.

    Uses plain reads: a memory map would keep every page that it touched resident.
    """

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


def numbered(
    values: NDArray[Any], source: str, start: int, labels: Mapping[str, NDArray[Any]] | None = None
) -> FileBatch:
    """A batch whose first row is row ``start`` of ``source``."""
    return FileBatch(
        values=values, locate=lambda row: f"row {start + row} of {source}", labels=labels or {}
    )


def promote(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """The narrowest type for all of these. Integers stay integers, to keep their digits."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    standard = [np.dtype(np.float32) if d.name == "bfloat16" else d for d in distinct]
    common = reduce(np.promote_types, sorted(standard, key=lambda d: (d.kind, d.itemsize)))
    if common.kind == "f" and all(d.kind in "biu" for d in standard):
        return np.dtype(np.int64)
    return common


def convert(batch: FileBatch, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The batch's values in a type chosen by `promote`."""
    values = batch.values.astype(dtype, copy=False)
    if batch.values.dtype == np.uint64 and dtype == np.int64 and (values < 0).any():
        raise InputError(
            f"The unsigned integer in {batch.locate(int(np.nonzero(values < 0)[0][0]))} is too "
            "large to combine with signed ones. Store it as a float, or leave its column out."
        )
    return values
