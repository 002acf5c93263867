"""Batches of rows from an iterator, a list or a callable."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from gpupca._backends import (
    FLOAT64,
    HOST,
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
from gpupca._rows import axes, budget, dimensions, frames, items, labels, stacking
from gpupca._rows import origin as origins
from gpupca._rows.batch import SAMPLE_ROWS, Batch, Locate, numbered, offset_by
from gpupca._rows.in_memory import is_table
from gpupca._rows.items import read_batch
from gpupca._rows.mapping import RowFunction, map_table, rows_of_batch
from gpupca._rows.matrix import Shape, bytes_of
from gpupca._rows.source import Opening, Rows, Source, wrong_mask_shape
from gpupca._rows.tables import MemoryTable
from gpupca._rows.waiting import Waiting
from gpupca._rows.weights import widened

CALL_SECONDS_PER_BYTE = 1e-9  # chosen: what a user's function takes to give the rows again
# Chosen: a first batch that is nearly empty says little, so later ones are taken to have at
# least this many entries in a row, or this share of a short row.
ASSUMED_ROW_ENTRIES = 32
ASSUMED_DENSITY = 0.25

Stream = Iterable[Any] | Callable[[], Iterable[Any]]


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


def may_be_read_again(stream: Stream) -> bool:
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
    stream: Stream, opening: Opening, names: tuple[str, ...] | None, shape: Shape | None
) -> Iterator[MemoryTable]:
    """The batches that have rows, with these columns or else those of the first."""
    count = 0
    for index, batch in enumerate(_batches_of(stream)):
        count += 1
        try:
            table = read_batch(batch, index, opening, names, is_first=shape is None)
        except InputError as error:
            raise InputError(f"Batch {index} of the stream: ", *error.args) from error
        if not table.shape[0]:
            continue
        names = names or _wanted_by(table.names, table.vector_column)
        opening = opening._replace(dimensions=opening.dimensions or table.dimensions)
        own_shape = table.feature_shape or table.shape[1:]
        shape = shape or own_shape
        if own_shape != shape:
            raise InputError(
                f"Batch {index} of the stream has {' x '.join(map(str, own_shape))} columns, and "
                f"the ones before it have {' x '.join(map(str, shape))}. Give every batch the same "
                "columns."
            )
        yield table
    masks = opening.batch_weights
    if isinstance(masks, list | tuple) and len(masks) > count:
        raise InputError(f"There are {count} batches and {len(masks)} masks. Give one each.")


def _wanted_by(names: tuple[str, ...] | None, vector_column: str) -> tuple[str, ...] | None:
    """The columns to take from later batches."""
    return (vector_column,) if vector_column else names


class _FirstPass:
    """The pass that opening a stream had to begin. Like the user's iterator, it is used up."""

    def __init__(self, stream: Stream, opening: Opening) -> None:
        self.origin: HostArray | None = None
        self._seeks_origin = opening.use_origin
        rest = stacking.checked(_tables(stream, opening, None, None), opening.feature_axes)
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


def open_stream(stream: Stream, opening: Opening) -> Source:
    first_pass = _FirstPass(stream, opening)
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
    if is_stored and opening.batch_weights is not None:
        weights = np.concatenate([table.weights for table in known if table.weights is not None])
    if may_be_read_again(stream):
        with first.backend.active():
            values = first.rows(slice(0, min(first.shape[0], SAMPLE_ROWS)), first_pass.origin)
            head_weights = widened(first.weights, slice(SAMPLE_ROWS))
            head = Batch(first.backend, values, head_weights)
            first_rows = head.sample() if head.n_rows else None
    return StreamSource(
        n_rows=sum(table.shape[0] for table in known) if is_stored else None,
        n_features=first.shape[1],
        element=element,
        backend=first.backend,
        result_backend=first.result_backend,
        names=first.names,
        selection=first.selection,
        index=index,
        row_axes=first.row_axes,
        density=density,
        weights=weights,
        carries_weights=weights is None and opening.batch_weights is not None,
        provenance=first.provenance,
        stream=stream,
        first_pass=first_pass,
        first_rows=first_rows,
        opening=opening._replace(dimensions=first.dimensions),
        is_repeated=is_stored or callable(stream),
    )


def _planned_density(known: list[MemoryTable], is_all: bool) -> float | None:
    if all(table.stored_entries is None for table in known):
        return None
    density = sum(map(_entries, known)) / sum(math.prod(table.shape) for table in known)
    if is_all:
        return density
    return max(density, min(ASSUMED_DENSITY, ASSUMED_ROW_ENTRIES / known[0].shape[1]))


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamSource(Source):
    """Batches of any size, which are cut and joined so that their sizes do not matter."""

    stream: Stream
    first_pass: _FirstPass
    first_rows: HostArray | None
    opening: Opening
    is_repeated: bool
    """An object that can be iterated is read once, unless the fit needs `repeated`."""
    mask_shape: Shape | None = None
    """Of weights that were given with several axes, the first of which runs over all batches."""
    weight_labels: Any = None
    """To check against the rows' labels, which come batch by batch."""
    destination: Backend = HOST

    @property
    def repeatable(self) -> bool:
        return self.is_repeated

    @property
    def may_change(self) -> bool:
        return self.repeatable

    @property
    def seconds_per_byte(self) -> float:
        return 0.0 if _is_stored(self.stream) else CALL_SECONDS_PER_BYTE

    @property
    def origin(self) -> HostArray | None:
        return self.first_pass.origin

    def sample(self) -> HostArray | None:
        return self.first_rows

    def in_row_order(self, weights: Any) -> Any:
        """The row axes are those of the first batch, so they cannot place all the weights."""
        is_labelled = any(axis.name or axis.labels is not None for axis in self.row_axes)
        if is_labelled and dimensions.is_data_array(weights) and weights.ndim > 1:
            raise InputError(
                "One DataArray of weights cannot be matched to a stream of DataArrays. Give a "
                f"list with the weights of each batch, {dimensions.BY_POSITION}"
            )
        return labels.aligned_weights(weights, self.index)

    def with_weights(self, weights: HostArray, labels: Any) -> Source:
        unchecked = None if _is_stored(self.stream) else labels
        return dataclasses.replace(self, weights=weights, weight_labels=unchecked)

    def for_mask(self, shape: Shape) -> Source:
        for table in self.first_pass.known:
            _require_mask_axes(shape, table)
        return dataclasses.replace(self, mask_shape=shape)

    def bound_for(self, backend: Backend) -> Source:
        return dataclasses.replace(self, destination=backend) if backend.is_gpu else self

    def repeated(self) -> StreamSource:
        """The same stream, which is iterated anew for each pass."""
        self.first_pass.finish()
        return dataclasses.replace(self, is_repeated=True)

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        for rows in self._joined(batch_rows):
            yield rows.values, None

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        if self.carries_weights:
            return (rows._replace(locate=None) for rows in self._joined(batch_rows))
        return super().read_weighted(batch_rows, workers)

    def _joined(self, batch_rows: int) -> Iterator[Rows]:
        most_bytes = batch_rows * max(self.row_bytes, 1.0)
        waiting = Waiting()
        for rows in self._arrays(batch_rows, most_bytes):
            is_long = waiting.n_rows + rows.values.shape[0] > batch_rows
            is_large = waiting.size + bytes_of(rows.values) > most_bytes
            if waiting.arrays and (is_long or is_large or not waiting.takes(rows.values)):
                yield waiting.take()
                waiting = Waiting()
            waiting.add(rows)
            if waiting.is_worth_a_merge:
                yield waiting.take()
                waiting = Waiting()
        if waiting.arrays:
            yield waiting.take()

    def _arrays(self, most_rows: int, most_bytes: float) -> Iterator[Rows]:
        start = 0
        names = _wanted_by(self.names, self.provenance.vector_column)
        shape = self.provenance.feature_shape or (self.n_features,)
        for table in self.first_pass.take() or _tables(self.stream, self.opening, names, shape):
            self._check(table, start)
            start += table.shape[0]
            for span in table.spans(most_rows, most_bytes):
                yield Rows(self._convert(table, span), None, widened(table.weights, span))
        if not start:
            raise InputError(
                "The data changed: the stream had no rows when it was read again, and this fit "
                "needs several passes. Pass a list of batches, or a function that returns a new "
                "iterator each time."
            )

    def _convert(self, table: MemoryTable, span: slice) -> Array:
        values = table.rows(span, self.origin)
        if is_sparse(values) and self.density is None:  # the route was chosen for dense rows
            with own_device(values):
                return values.toarray()
        if table.backend.device_name != self.backend.device_name:
            values = to_host(values)  # from which any backend can fetch it
        if self.destination.reads_directly(values):
            return self.destination.staged(values)
        # A generator may refill its buffer while workers still read it.
        return values if _is_stored(self.stream) else copied(values)

    def _check(self, table: MemoryTable, start: int) -> None:
        element = table.element()
        if is_wider(element.precision, self.element.precision):
            raise InputError(
                f"The stream began with {self.element.name} and went on with {element.name}, which "
                "would lose digits. Give every batch the same type."
            )
        memory = self.opening.memory
        if not table.is_sliceable and not budget.has_room(memory, 2 * table.copy_bytes()):
            raise budget.no_room_for_csr(memory, 2 * table.copy_bytes())
        if self.mask_shape is not None:
            _require_mask_axes(self.mask_shape, table)
        if self.weight_labels is not None and table.index is not None:
            expected = self.weight_labels[start : start + table.shape[0]]
            if not expected.equals(table.index):
                raise labels.misaligned_weights(f"the batch at row {start} has other labels")


def _require_mask_axes(shape: Shape, table: MemoryTable) -> None:
    leading = table.leading_shape or table.shape[:1]
    if shape[1:] != leading[1:] and shape[1:] != leading:
        raise wrong_mask_shape(shape, leading)


def map_stream(function: RowFunction, stream: Stream) -> Iterable[Any]:
    """A list of the batches' results for a list; otherwise an iterator that computes them."""
    results = _map_batches(function, _batches_of(stream))
    return list(results) if _is_stored(stream) else results


def _map_batches(function: RowFunction, batches: Iterable[Any]) -> Iterator[Any]:
    start = 0
    for batch in batches:
        rows = rows_of_batch(function, batch)
        result = map_table(function, rows, offset_by(numbered, start))
        rows = function.aligned(rows)
        feature_axes = function.feature_axes_of(rows)
        if feature_axes and axes.needs_flattening(rows, feature_axes):
            start += math.prod(axes.shape_of(rows)[:-feature_axes])
        else:
            start += frames.lazy_shape(result)[0] if frames.is_lazy(result) else result.shape[0]
        yield result


def _entries(table: MemoryTable) -> int:
    return math.prod(table.shape) if table.stored_entries is None else table.stored_entries
