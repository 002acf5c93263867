"""Opening the rows of many groups, for `fit_each` and for its result alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import InputError, Option
from gpupca._inputs import open_source
from gpupca._rows import frames
from gpupca._rows.groups import Groups, Stack, labels_of_rows
from gpupca._rows.layout import Layout
from gpupca._rows.mapping import SMALL_ENTRIES
from gpupca._rows.matrix import take_joined
from gpupca._rows.source import Source, even_length

STACK_AXES = 3  # the groups, their rows and the columns
HOST_STACK_ENTRIES = 1 << 21  # measured: the figures of so many stay in cache
T = TypeVar("T")
IN_MEMORY = "Pass an array or a dataframe that is in memory, or fit each group with gpupca.fit."


def open_grouped(data: Any, groups: Any, layout: Layout) -> tuple[Source, HostArray | None]:
    """All the rows as one matrix, and for a table the label of each."""
    if isinstance(groups, str):
        if not frames.is_frame(data):
            raise InputError(
                Option("groups", groups),
                " names a column, which only a dataframe has. Give a label for each row.",
            )
        data, groups = frames.without_column(data, groups)
    if groups is None and (not hasattr(data, "shape") or len(data.shape) < STACK_AXES):
        raise InputError(
            "The data is not an array of shape (..., rows, columns). Stack equal matrices into "
            "one. For a table whose rows belong to groups, pass ",
            Option("groups"),
            ".",
        )
    if groups is None:
        expected = layout.expected and layout.expected._replace(feature_axes=1)
        layout = layout._replace(feature_axes=1, expected=expected)
    source = _as_one_matrix(open_source(data, layout))
    return source, None if groups is None else labels_of_rows(groups, source)


def _as_one_matrix(source: Source) -> Source:
    if source.density is not None:
        raise InputError("Groups must be dense. Pass X.toarray(), or fit each with gpupca.fit.")
    if source.n_rows is None or not source.is_local:
        raise InputError(f"Groups cannot be taken from a stream or a Dask array. {IN_MEMORY}")
    if source.origin is not None:
        raise InputError(
            "A column has more digits than float64, as nanosecond timestamps do. Subtract an "
            "offset from it."
        )
    if source.values is not None or not source.n_rows:
        return source
    batches = source.batches(source.n_rows)
    return source._replace(values=take_joined([batch.values for batch in batches]), read=None)


def equal_groups(source: Source) -> tuple[tuple[int, ...], Groups]:
    """Of an array: the axes along which they lie, and their rows."""
    *shape, length = source.leading_shape or ()
    return tuple(shape), Groups(np.full(math.prod(shape), length))


def map_stacks(work: Callable[[Stack], T], groups: Groups, source: Source, width: int) -> list[T]:
    """Each stack's result. Beside its rows, a group takes room for so many more."""
    backend = source.backend
    entries = HOST_STACK_ENTRIES if backend.is_host else backend.tuning.block_bytes // 8
    is_small = (source.n_rows or 0) * source.n_features <= SMALL_ENTRIES
    workers = 1 if is_small else backend.workers()

    def most_groups(length: int) -> int:
        most = max(1, entries // (source.n_features * (length + width)))
        return even_length(len(groups.sizes), most, workers)

    def quietly(stack: Stack) -> T:
        with backend.active():
            return work(stack)

    return list(backend.map(quietly, groups.stacks(most_groups), workers))
