"""Batches of rows from an iterator, a list or a callable."""

from __future__ import annotations

import math
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from typing import Any

import numpy as np

from gpupca._backends import (
    FLOAT64,
    Array,
    Backend,
    HostArray,
    copied,
    is_array,
    is_sparse,
    is_wider,
    own_device,
    to_host,
)
from gpupca._errors import InputError
from gpupca._rows import budget, dimensions, frames, in_memory, items, labels, stacking
from gpupca._rows import origin as origins
from gpupca._rows.derived import joined
from gpupca._rows.in_memory import is_table
from gpupca._rows.items import read_batch, rows_of_batch
from gpupca._rows.layout import Layout
from gpupca._rows.mapping import RowFunction, map_source
from gpupca._rows.matrix import Shape, shape_of, take_joined
from gpupca._rows.source import SAMPLE_ROWS, Batch, Reading, Source, numbered, offset_by, widened
from gpupca._rows.tables import MemoryTable
from gpupca._rows.weights import wrong_mask_shape

CALL_SECONDS_PER_BYTE = 1e-9  # chosen: what a user's function takes to give the rows again
# Chosen: a first batch that is nearly empty says little, so later ones are taken to have at
# least this many entries in a row, or this share of a short row.
ASSUMED_ROW_ENTRIES = 32
ASSUMED_DENSITY = 0.25
DATASET_BATCH = 64  # chosen: more items, which may be large images, could fill the memory

Stream = Iterable[Any] | Callable[[], Iterable[Any]]


def matches(data: Any, layout: Layout) -> bool:
    return is_stream(data) or _is_dataset(data) or _is_one_batch(data, layout)


def _is_dataset(data: Any) -> bool:
    """Whether this is a torch Dataset that is indexed, so that each item is one observation."""
    is_indexed = isinstance(data, Sized) and not isinstance(data, Iterable)
    return is_indexed and labels.is_instance(data, "torch.utils.data", "Dataset")


def _loader(dataset: Any) -> Any:
    torch = sys.modules["torch"]
    # With no generator of its own, each pass would draw from the user's.
    return torch.utils.data.DataLoader(dataset, DATASET_BATCH, generator=torch.Generator())


def _is_one_batch(data: Any, layout: Layout) -> bool:
    """Whether this is a dict that holds the rows, or a dataframe that holds their weights."""
    if isinstance(data, dict | UserDict):
        return layout.columns is not None
    return layout.batch_weights is not None and frames.is_frame(data)


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):  # of batches, or else of rows
        if not data:
            return False
        first = data[0]
        if isinstance(first, Mapping):  # and not a record of single numbers
            return any(hasattr(item, "__len__") for item in first.values())
        return is_table(first) or getattr(first, "ndim", 0) > 2 or items.has_items(first)
    if is_array(data) or is_table(data) or hasattr(data, "__array__") or isinstance(data, Mapping):
        return False
    return callable(data) or isinstance(data, Iterable)


def may_be_read_again(stream: object) -> bool:
    """False for an iterator. Of other objects, only a second reading would tell."""
    return callable(stream) or not isinstance(stream, Iterator)


def _is_stored(stream: Stream) -> bool:
    return isinstance(stream, list | tuple)


def _batches_of(stream: Stream) -> Iterable[Any]:
    batches = stream() if callable(stream) else stream
    if not isinstance(batches, Iterable):
        raise InputError(
            f"The function returned a {type(batches).__name__}, and must return an iterator of "
            "row blocks."
        )
    return batches


def _tables(
    stream: Stream, layout: Layout, names: tuple[str, ...] | None, shape: Shape | None
) -> Iterator[MemoryTable]:
    """The batches that have rows, with these columns or else those of the first."""
    count = 0
    for index, batch in enumerate(_batches_of(stream)):
        count += 1
        try:
            table = read_batch(batch, index, layout, names, is_first=shape is None)
        except InputError as error:
            raise InputError(f"Batch {index} of the stream: ", *error.args) from error
        if not table.shape[0]:
            continue
        names = names or _wanted_by(table.names, table.vector_column)
        layout = layout._replace(dimensions=layout.dimensions or table.dimensions)
        own_shape = table.feature_shape or table.shape[1:]
        shape = shape or own_shape
        if own_shape != shape:
            raise InputError(
                f"Batch {index} of the stream has {' x '.join(map(str, own_shape))} columns, and "
                f"the ones before it have {' x '.join(map(str, shape))}. Give every batch the same "
                "columns."
            )
        yield table
    masks = layout.batch_weights
    if isinstance(masks, list | tuple) and len(masks) > count:
        raise InputError(f"There are {count} batches and {len(masks)} masks. Give one each.")


def _wanted_by(names: tuple[str, ...] | None, vector_column: str) -> tuple[str, ...] | None:
    """The columns to take from later batches."""
    return (vector_column,) if vector_column else names


class _FirstPass:
    """The pass that opening a stream had to begin. Like the user's iterator, it is used up."""

    def __init__(self, stream: Stream, layout: Layout) -> None:
        self.origin: HostArray | None = None
        self._seeks_origin = layout.use_origin
        rest = stacking.checked(_tables(stream, layout, None, None), layout.feature_axes)
        # A list can be looked over; of anything else, only the first batch is known.
        self.known = list(rest if _is_stored(stream) else islice(rest, 1))
        self._rest = rest
        self._is_taken = False
        for table in self.known:
            self._settle_origin(table)

    def take(self) -> Iterator[MemoryTable] | None:
        """Its batches, or None if they have been taken before."""
        if self._is_taken:
            return None
        tables = chain(iter(self.known), self._rest)
        self.known = []
        self._is_taken = True
        return map(self._settle_origin, tables)

    def finish(self) -> None:
        """Read what an abandoned pass left, so that the next cannot begin in the middle."""
        if self._is_taken:
            for _ in self._rest:
                pass

    def _settle_origin(self, table: MemoryTable) -> MemoryTable:
        """One origin serves every batch. It may grow only while no row has been complete."""
        if not self._seeks_origin:
            return table
        is_dense_on_host = table.backend.is_host and table.stored_entries is None
        if is_dense_on_host and table.element().precision == "float64":
            self.origin = origins.combined(self.origin, table.origin())
            self._seeks_origin = not table.has_complete_row()
        else:
            self._seeks_origin = False
        return table


def open_rows(stream: Any, layout: Layout) -> Source:
    if _is_dataset(stream):
        stream = _loader(stream)
    elif _is_one_batch(stream, layout):
        stream = [stream]
    first_pass = _FirstPass(stream, layout)
    known = first_pass.known
    if not known:
        raise InputError(
            "The stream has no rows. If it is an iterator that was read before, make a new one."
        )
    first = known[0]
    is_stored = _is_stored(stream)
    element = FLOAT64
    density = None
    if first_pass.origin is None:
        elements = (table.element() for table in known)
        element = max(
            elements, key=lambda each: (each.precision == "float64", each.is_float, each.size)
        )
        density = _planned_density(known, is_stored)
    index = None
    if is_stored and all(table.index is not None for table in known):
        index = first.index.append([table.index for table in known[1:]])
    first_rows = None
    weights = None
    if is_stored and layout.batch_weights is not None:
        weights = np.concatenate([table.weights for table in known if table.weights is not None])
    if may_be_read_again(stream):
        with first.backend.active():
            values = first.rows(slice(0, min(first.shape[0], SAMPLE_ROWS)), first_pass.origin)
            head_weights = widened(first.weights, slice(SAMPLE_ROWS))
            head = Batch(first.backend, values, head_weights)
            first_rows = head.sample() if head.n_rows else None
    is_repeatable = is_stored or callable(stream)
    is_loader = not is_repeatable and may_be_read_again(stream)
    source = Source(
        n_rows=sum(table.shape[0] for table in known) if is_stored else None,
        n_features=first.shape[1],
        element=element,
        backend=first.backend,
        result_backend=first.result_backend,
        names=first.names,
        selection=first.selection,
        provenance=first.provenance,
        row_labels=index,
        leading_shape=_mask_shape(layout.weights, known),
        density=density,
        find_origin=lambda: first_pass.origin,
        sample=first_rows,
        weights=weights,
        carries_weights=weights is None and layout.batch_weights is not None,
        seconds_per_byte=0.0 if is_stored else CALL_SECONDS_PER_BYTE,
        repeatable=is_repeatable,
        may_change=is_repeatable,
        finish_pass=first_pass.finish if is_loader else None,
    )
    reader = _Reader(stream, first_pass, layout._replace(dimensions=first.dimensions), source)
    return source._replace(read=reader.read)


def _mask_shape(weights: Any, known: list[MemoryTable]) -> Shape | None:
    """Of weights that were given with several axes, the first of which runs over all batches."""
    shape = shape_of(weights)
    if len(shape) < 2:
        return None
    is_labelled = any(axis.name or axis.labels is not None for axis in known[0].row_axes)
    if is_labelled and dimensions.is_data_array(weights):
        raise InputError(
            "One DataArray of weights cannot be matched to a stream of DataArrays. Give a "
            f"list with the weights of each batch, {dimensions.BY_POSITION}"
        )
    for table in known:
        _require_mask_axes(shape, table)
    return shape


def _planned_density(known: list[MemoryTable], is_all: bool) -> float | None:
    if all(table.stored_entries is None for table in known):
        return None
    density = sum(map(_entries, known)) / sum(math.prod(table.shape) for table in known)
    if is_all:
        return density
    return max(density, min(ASSUMED_DENSITY, ASSUMED_ROW_ENTRIES / known[0].shape[1]))


class _Reader:
    """Batches of any size, which are cut and joined so that their sizes do not matter."""

    def __init__(
        self, stream: Stream, first_pass: _FirstPass, layout: Layout, described: Source
    ) -> None:
        self._stream = stream
        self._first_pass = first_pass
        self._layout = layout
        self._described = described
        self._weight_labels = None if _is_stored(stream) else labels.index_of(layout.weights)
        """To check against the rows' labels, which come batch by batch."""

    def read(self, reading: Reading) -> Iterator[Batch]:
        most_bytes = reading.length * max(self._described.row_bytes, 1.0)
        return joined(self._parts(reading, most_bytes), reading.length, most_bytes)

    def _parts(self, reading: Reading, most_bytes: float) -> Iterator[Batch]:
        described = self._described
        start = 0
        names = _wanted_by(described.names, described.provenance.vector_column)
        shape = described.provenance.feature_shape or (described.n_features,)
        for table in self._first_pass.take() or _tables(self._stream, self._layout, names, shape):
            self._check(table, start)
            start += table.shape[0]
            for span in table.spans(reading.length, most_bytes):
                values = self._convert(table, span, reading.destination)
                yield Batch(described.backend, values, widened(table.weights, span))
                del values  # or it would outlive its joined copy
        if not start:
            raise InputError(
                "The data changed: the stream had no rows when it was read again, and this fit "
                "needs several passes. Pass a list of batches, or a function that returns a new "
                "iterator each time."
            )

    def _convert(self, table: MemoryTable, span: slice, destination: Backend) -> Array:
        described = self._described
        values = table.rows(span, described.origin)
        if is_sparse(values) and described.density is None:  # the route was chosen for dense rows
            with own_device(values):
                return values.toarray()
        if table.backend.device_name != described.backend.device_name:
            values = to_host(values)  # from which any backend can fetch it
        if destination.reads_directly(values):
            return destination.staged(values)
        # A generator may refill its buffer while workers still read it.
        return values if _is_stored(self._stream) else copied(values)

    def _check(self, table: MemoryTable, start: int) -> None:
        described = self._described
        element = table.element()
        if is_wider(element.precision, described.element.precision):
            raise InputError(
                f"The stream began with {described.element.name} and went on with {element.name}, "
                "which would lose digits. Give every batch the same type."
            )
        memory = self._layout.memory
        if not table.is_sliceable and not budget.has_room(memory, 2 * table.copy_bytes()):
            raise budget.no_room_for_csr(memory, 2 * table.copy_bytes())
        if described.leading_shape is not None:
            _require_mask_axes(described.leading_shape, table)
        if self._weight_labels is not None and table.index is not None:
            expected = self._weight_labels[start : start + table.shape[0]]
            if not expected.equals(table.index):
                raise labels.misaligned_weights(f"the batch at row {start} has other labels")


def _require_mask_axes(shape: Shape, table: MemoryTable) -> None:
    leading = table.leading_shape or table.shape[:1]
    if shape[1:] != leading[1:] and shape[1:] != leading:
        raise wrong_mask_shape(shape, leading)


def map_parts(function: RowFunction, stream: Any) -> Any:
    """A list of the batches' results for a list; otherwise an iterator that computes them."""
    if _is_dataset(stream):
        if not len(stream):
            raise InputError("The Dataset has no items. Pass one that has some.")
        return take_joined(list(_map_each(function, _loader(stream))))
    results = _map_each(function, _batches_of(stream))
    return list(results) if _is_stored(stream) else results


def _map_each(function: RowFunction, batches: Iterable[Any]) -> Iterator[Any]:
    start = 0
    for batch in batches:
        source = in_memory.open_rows(rows_of_batch(batch, function.expected), function.layout)
        yield map_source(function, source._replace(locate=offset_by(numbered, start)))
        start += source.n_rows or 0


def _entries(table: MemoryTable) -> int:
    return math.prod(table.shape) if table.stored_entries is None else table.stored_entries
