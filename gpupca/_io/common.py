"""What the readers of binary formats share: checks, number types and wording."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from string import Formatter
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import GpupcaError, InputError, Option
from gpupca._io.origin import (
    SAMPLE_ROWS,
    Origin,
    integer_origin,
    is_long_integer,
    subtract,
    typical,
)
from gpupca._io.reader import FileBatch
from gpupca._io.urls import without_secrets

NESTED_NOTE = "Nested columns left out"


def option(name: str, value: object = ...) -> Option:
    """An argument of `open_files`, as a part of a message."""
    return Option(name, value, "open_files")


def refusal(problem: str, remedy: str, **values: object) -> InputError:
    """An error whose ``remedy`` names options of `open_files` in braces: "Pass {header}."

    ``values`` are those that it advises. One that is an `Option` stands as it is, so that a remedy
    can name an option twice. Users' text belongs in ``problem``, where braces mean nothing.
    """
    parts: list[str | Option] = [f"{problem} "]
    for text, name, _, _ in Formatter().parse(remedy):
        parts.append(text)
        if name:
            value = values.get(name, ...)
            parts.append(value if isinstance(value, Option) else option(name, value))
    return InputError(*parts)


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


def numbered(
    values: NDArray[Any], source: str, start: int, labels: Mapping[str, NDArray[Any]] | None = None
) -> FileBatch:
    """A batch whose first row is row ``start`` of ``source``."""
    return FileBatch(values, lambda row: f"row {start + row} of {source}", labels or {})


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Report whatever a format's library raises as a fault of the file."""
    try:
        yield
    except (GpupcaError, MemoryError):
        raise
    except (PermissionError, FileNotFoundError, BlockingIOError) as error:
        raise InputError(
            f"Cannot open {source} ({error}). Check that it exists, that you may read it and "
            "that no other program is writing it."
        ) from error
    except Exception as error:  # codecs and parsers share no narrower base class
        cause = without_secrets(str(error)).partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"Cannot read {source}: it is truncated, damaged or not {kind} ({cause}). Copy or "
            "save it again."
        ) from error


class UnknownColumnsError(InputError):
    """Its fields let a front end say why the columns were wanted."""

    source: str
    names: Sequence[str]
    present: Sequence[str]


def unknown_columns(
    source: str, names: Sequence[str], present: Sequence[str], asked_by: str
) -> UnknownColumnsError:
    error = UnknownColumnsError(
        f"{source} has no column {quoted(names, 8)}, which ",
        option(asked_by),
        f" names. Its columns are {quoted(present)}.",
    )
    error.source = source
    error.names = names
    error.present = present
    return error


def listed(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, for a message."""
    words = [str(name) for name in names]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more


def quoted(names: Iterable[object], limit: int = 30) -> str:
    return listed(map(repr, names), limit)


def choose_array(path: object, shapes: Mapping[str, Any], array: str | None) -> str:
    """The name of the array to read, among those that a file holds."""
    if not shapes:
        raise InputError(f"{path} holds no array. Give a file with a 2-D array of numbers.")
    if array is None and len(shapes) == 1:
        return next(iter(shapes))
    if array is not None and array in shapes:
        return array
    matrices_first = sorted(shapes, key=lambda name: len(shapes[name] or ()) != 2)
    problem = "holds several arrays" if array is None else f"has no array {array!r}"
    raise InputError(
        f"{path} {problem}. Name one with ",
        option("array"),
        f": {listed(f'{name!r} {shapes[name]}' for name in matrices_first)}.",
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
