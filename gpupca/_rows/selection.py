"""Which of an input's columns are the features: by name, by index or by mask."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import HostArray, is_array, to_host
from gpupca._errors import InputError, Option
from gpupca._rows import labels

COLUMNS = Option("columns")


class Selection(NamedTuple):
    """Some columns of an input."""

    positions: HostArray
    width: int
    """Of the input."""


class ColumnChoice(NamedTuple):
    """The argument ``columns=``, before the data is known."""

    entries: HostArray | slice
    """Names, indices or a mask."""
    mask_labels: tuple[str, ...] | None = None

    @classmethod
    def of(cls, given: Any) -> ColumnChoice:
        if isinstance(given, slice):
            bounds = (given.start, given.stop, given.step)
            if given.step == 0 or not all(isinstance(each, Integral | None) for each in bounds):
                raise InputError(COLUMNS, f" is {given}. A slice must be of indices.")
            return cls(given)
        entries = _as_entries(given)
        index = labels.index_of(given)
        if entries.dtype.kind != "b" or index is None or type(index).__name__ == "RangeIndex":
            return cls(entries)
        return cls(entries, tuple(map(str, index)))

    @property
    def names(self) -> tuple[str, ...] | None:
        """None if the columns were not given by name."""
        if isinstance(self.entries, slice) or self.entries.dtype.kind != "U":
            return None
        return tuple(self.entries.tolist())

    def among(self, names: Sequence[str] | None, width: int) -> Selection:
        """The chosen columns of an input that has these."""
        positions = np.asarray(self._positions(names, width), np.intp)
        if not len(positions):
            raise InputError(COLUMNS, " selects nothing. Give at least one, or leave it out.")
        distinct, counts = np.unique(positions, return_counts=True)
        if len(distinct) < len(positions):
            repeated = int(distinct[counts.argmax()])
            column = repr(names[repeated]) if names and self.names else repeated
            raise InputError(
                COLUMNS, f" repeats column {column}. Give each once. A mask must be of booleans."
            )
        return Selection(positions, width)

    def _positions(self, names: Sequence[str] | None, width: int) -> HostArray | list[int]:
        entries = self.entries
        if isinstance(entries, slice):
            return np.arange(width)[entries]
        if self.names is not None:
            if names is None:
                raise InputError(
                    COLUMNS, " gives names, and this data has none. Give indices or a mask."
                )
            return labels.positions(names, self.names, "The data")
        if entries.dtype.kind == "b":
            if names is not None and self.mask_labels not in (None, tuple(names)):
                entries = entries[labels.positions(self.mask_labels or (), names, "The mask")]
            if len(entries) != width:
                raise InputError(
                    COLUMNS,
                    f" is a mask of {len(entries):,} entries, and the data has {width:,} columns. "
                    "Give one True or False for each.",
                )
            return np.flatnonzero(entries)
        outside = entries[(entries < -width) | (entries >= width)]
        if len(outside):
            raise InputError(
                COLUMNS,
                f" has the index {outside[0]}, and the data has {width:,} columns. Indices count "
                "from 0. Give names as text.",
            )
        return entries.astype(np.intp) % width


def _as_entries(given: Any) -> HostArray:
    """A vector of texts, integers or booleans."""
    if isinstance(given, str) or (not isinstance(given, Iterable) and not is_array(given)):
        given = [given]
    if is_array(given):
        entries = np.array(to_host(given))
    elif isinstance(given, set | frozenset):
        entries = np.array(sorted(given, key=str), object)
    else:
        entries = np.array(given.to_pylist() if hasattr(given, "to_pylist") else [*given], object)
    if entries.ndim != 1:
        raise InputError(COLUMNS, f" has shape {entries.shape}. Give a flat list or mask.")
    if entries.dtype.kind in "biuU":
        return entries
    items = entries.tolist()
    if not items:
        return np.zeros(0, np.intp)
    if all(isinstance(item, bool | np.bool_) for item in items):
        return np.array(items, bool)
    if all(isinstance(item, Integral) and not isinstance(item, bool) for item in items):
        return np.array(items)
    if all(isinstance(item, str) for item in items):
        return np.array(items, str)
    raise InputError(COLUMNS, " must be all names, all integer indices, or a mask of booleans.")


def names_at(names: Sequence[str] | None, positions: HostArray | None) -> tuple[str, ...] | None:
    """The names of the columns at these positions, or of all."""
    if names is None:
        return None
    if positions is None:
        return tuple(names)
    return tuple(names[position] for position in positions.tolist())


def remembered(chosen: Selection | None, is_named: bool) -> Selection | None:
    """What a model must select from later rows."""
    if chosen is None or len(chosen.positions) < chosen.width:
        return chosen
    # Named columns are put in order as they are matched, which must not be done twice.
    is_in_order = bool((np.diff(chosen.positions) > 0).all())
    return None if is_named or is_in_order else chosen
