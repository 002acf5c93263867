"""Which rows belong to which group, and stacks of groups that can be worked on together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import Array, HostArray, is_array, spans, take, to_host
from gpupca._errors import InputError
from gpupca._rows import labels
from gpupca._rows.matrix import reshaped, take_joined
from gpupca._rows.source import Source

SIZE_RATIO = 1.25  # chosen: groups within this of one another's size are padded to one length


class Stack(NamedTuple):
    """Some groups, each with the same number of rows once it is padded."""

    groups: HostArray
    length: int
    rows: HostArray | None = None
    """(groups, length): where each one's rows are. None if they all lie in order."""
    is_real: HostArray | None = None
    """False for the padding, which repeats a row."""

    @property
    def place(self) -> HostArray | slice:
        """The groups as an index, which is faster as a slice."""
        return slice(self.groups[0], self.groups[-1] + 1) if self.rows is None else self.groups

    def of(self, values: Array) -> Array:
        """(groups, length, columns), from a matrix with all the rows. A view, if it can be."""
        if self.rows is None:
            start = int(self.groups[0]) * self.length
            chosen = values[start : start + len(self.groups) * self.length, :]
        else:
            chosen = take(values, self.rows.ravel(), 0)
        return reshaped(chosen, (len(self.groups), self.length, values.shape[1]))

    def weights(self, of_rows: HostArray | None) -> HostArray | None:
        """(groups, length), and zero for the padding. None if every row counts once."""
        if of_rows is None:
            return None if self.is_real is None else self.is_real.astype(np.float64)
        weights = self.of(of_rows[:, None])[:, :, 0].astype(np.float64)
        return weights if self.is_real is None else weights * self.is_real

    def only(self, is_kept: HostArray) -> Stack:
        rows = self.rows
        if rows is None:
            rows = self.groups[is_kept, None] * self.length + np.arange(self.length)
        else:
            rows = rows[is_kept]
        is_real = None if self.is_real is None else self.is_real[is_kept]
        return Stack(self.groups[is_kept], self.length, rows, is_real)


class Groups:
    """Groups of rows, numbered from 0."""

    def __init__(self, sizes: HostArray, members: HostArray | None = None) -> None:
        """`members` lists one group's rows after another's. Without it, equal groups lie so."""
        self.sizes = sizes
        self._members = members
        self._starts = np.cumulative_sum(sizes, include_initial=True)

    @classmethod
    def of(cls, numbers: HostArray, count: int) -> Groups:
        """From the number of each row's group."""
        # NumPy sorts small integers by their digits, which is much faster.
        members = np.argsort(numbers.astype(np.min_scalar_type(count)), kind="stable")
        return cls(np.bincount(numbers, minlength=count), members)

    def without_weightless(self, weights: HostArray) -> Groups:
        """Those rows may hold anything."""
        if weights.all():
            return self
        members = np.arange(len(weights)) if self._members is None else self._members
        counts = weights[members] > 0
        sizes = np.diff(np.cumulative_sum(counts, include_initial=True)[self._starts])
        return Groups(sizes, members[counts])

    def rows_of(self, group: int) -> HostArray:
        start, stop = self._starts[group : group + 2]
        return np.arange(start, stop) if self._members is None else self._members[start:stop]

    def stacks(self, most_groups: Callable[[int], int]) -> Iterator[Stack]:
        """Every group that has rows, once. `most_groups` says how many of a length to stack."""
        for groups in self._of_like_size():
            length = int(self.sizes[groups].max())
            for span in spans(len(groups), most_groups(length)):
                yield self._stack(groups[span], length)

    def _of_like_size(self) -> list[HostArray]:
        groups = np.flatnonzero(self.sizes)
        if self._members is None:
            return [groups] if len(groups) else []
        classes = np.ceil(np.log(self.sizes[groups]) / math.log(SIZE_RATIO))
        return [groups[classes == each] for each in np.unique(classes)]

    def _stack(self, groups: HostArray, length: int) -> Stack:
        if self._members is None:
            return Stack(groups, length)
        places = np.arange(length)
        is_real = places < self.sizes[groups, None]
        rows = self._members[self._starts[groups, None] + places * is_real]
        return Stack(groups, length, rows, None if is_real.all() else is_real)


def in_row_order(parts: list[tuple[Stack, Array]]) -> Array:
    """One matrix, from the results for the rows and the padding of every stack."""
    results = take_joined([of_stack for _, of_stack in parts])
    rows = [stack.rows.ravel() for stack, _ in parts if stack.rows is not None]
    if not rows:
        return results
    joined = np.concatenate(rows)
    places = np.empty(joined.max() + 1, np.intp)
    places[joined] = np.arange(len(joined))  # the padding has the result of the row it repeats
    return take(results, places, 0)


def take_rows(values: Array, rows: HostArray) -> Array:
    """A view, if these ascending rows lie together."""
    start = int(rows[0])
    stop = int(rows[-1]) + 1
    return values[start:stop, :] if stop - start == len(rows) else take(values, rows, 0)


def labels_of_rows(given: Any, source: Source) -> HostArray:
    """A label for each row, in a type that can be sorted and saved."""
    try:
        given = labels.aligned_weights(given, source.row_labels)
    except InputError:
        raise InputError(
            "The groups cannot be matched to the rows by their index. Give them the data's "
            "index, or pass groups.to_numpy() to match by position."
        ) from None
    # NumPy would turn a list of numbers and texts into texts.
    is_list = isinstance(given, list | tuple)
    values = np.asarray(to_host(given) if is_array(given) else given, object if is_list else None)
    if values.shape != (source.n_rows,):
        raise InputError(
            f"groups has shape {values.shape}. Give one label for each row ({source.n_rows}), or "
            "the name of a dataframe's column."
        )
    if values.dtype.kind == "O":
        values = _of_one_type(values.tolist())
    if (values != values).any():
        raise _unlabelled(int((values != values).argmax()))
    return values


def numbered(row_labels: HostArray) -> tuple[HostArray, HostArray]:
    """The distinct labels in order, and the place of each row's label among them."""
    count = len(row_labels)
    is_integer = row_labels.dtype.kind in "iu"
    if not (count and is_integer and row_labels.min() >= 0 and row_labels.max() <= count):
        return np.unique(row_labels, return_inverse=True)
    is_used = np.zeros(count + 1, bool)  # ticking these off is ten times as fast as sorting
    is_used[row_labels] = True
    return np.flatnonzero(is_used).astype(row_labels.dtype), np.cumsum(is_used)[row_labels] - 1


def _of_one_type(objects: list[Any]) -> HostArray:
    kinds = set(map(type, objects))
    if any(all(issubclass(kind, each) for kind in kinds) for each in (str, Real, np.generic)):
        return np.array(objects)
    texts = np.array([str(each) for each in objects])
    is_missing = np.isin(texts, ("None", "nan", "<NA>", "NaT"))
    is_missing &= [not isinstance(each, str) for each in objects]
    if is_missing.any():
        raise _unlabelled(int(is_missing.argmax()))
    if len(kinds) > 1:
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"groups mixes labels of the types {names}. Give them all one type.")
    return texts


def _unlabelled(row: int) -> InputError:
    return InputError(f"The group of row {row} is missing. Give it a label, or leave the row out.")
