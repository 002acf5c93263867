"""Batches of rows from an iterator, a list or a callable."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from gpupca._backends import (
    Array,
    HostArray,
    copied,
    is_array,
    is_sparse,
    own_device,
    to_host,
)
from gpupca._errors import InputError
from gpupca._sources import budget, frames, labels
from gpupca._sources import origin as origins
from gpupca._sources.batch import SAMPLE_ROWS, Batch, Locate, numbered, offset_by
from gpupca._sources.in_memory import chosen_table, is_table, table_of
from gpupca._sources.mapping import RowFunction, map_table
from gpupca._sources.matrix import are_alike, bytes_of, take_joined
from gpupca._sources.selection import ColumnChoice
from gpupca._sources.source import Opening, Source
from gpupca._sources.tables import FLOAT64, MemoryTable

# Measured: joining small batches costs a copy, and saves a merge of two p x p summaries.
ENOUGH_BYTES = 4 << 20
ENOUGH_ROWS_PER_COLUMN = 8
MOST_JOINED = 4096  # chosen: arrays that wait to be joined
CALL_SECONDS_PER_BYTE = 1e-9  # chosen: what a user's function takes to give the rows again
# Chosen: a first batch that is nearly empty says little, so later ones are taken to have at
# least this many entries in a row, or this share of a short row.
ASSUMED_ROW_ENTRIES = 32
ASSUMED_DENSITY = 0.25

Stream = Iterable[Any] | Callable[[], Iterable[Any]]


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):  # of batches, or else of rows
        return bool(data) and is_table(data[0])
    if is_array(data) or is_table(data) or hasattr(data, "__array__") or isinstance(data, Mapping):
        return False
    return callable(data) or isinstance(data, Iterable)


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
    stream: Stream,
    names: tuple[str, ...] | None,
    width: int | None,
    columns: ColumnChoice | None = None,
) -> Iterator[MemoryTable]:
    """The batches that have rows, with these columns or else those of the first."""
    for index, batch in enumerate(_batches_of(stream)):
        try:
            table = table_of(batch, names) if width else chosen_table(batch, columns)
        except InputError as error:
            raise InputError(f"Batch {index} of the stream: ", *error.args) from error
        if not table.shape[0]:
            continue
        names = names or _wanted_by(table.names, table.vector_column)
        width = table.shape[1] if width is None else width
        if table.shape[1] != width:
            raise InputError(
                f"Batch {index} of the stream has {table.shape[1]} columns, and the ones "
                f"before it have {width}. Give every batch the same columns."
            )
        yield table


def _wanted_by(names: tuple[str, ...] | None, vector_column: str) -> tuple[str, ...] | None:
    """The columns to take from later batches."""
    return (vector_column,) if vector_column else names


class _FirstPass:
    """The pass that opening a stream had to begin. Like the user's iterator, it is used up."""

    def __init__(self, stream: Stream, opening: Opening) -> None:
        self.origin: HostArray | None = None
        self._seeks_origin = opening.use_origin
        rest = _tables(stream, None, None, opening.columns)
        # A list can be looked over; of anything else, only the first batch is known.
        self.known = list(rest if _is_stored(stream) else islice(rest, 1))
        self._rest: Iterator[MemoryTable] | None = rest
        for table in self.known:
            self._settle_origin(table)

    def take(self) -> Iterator[MemoryTable] | None:
        """Its batches, or None if they have been taken before."""
        if self._rest is None:
            return None
        tables = chain(iter(self.known), self._rest)
        self.known = []
        self._rest = None
        return map(self._settle_origin, tables)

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
        element = max(elements, key=lambda each: (each.precision, each.is_float, each.size))
        density = _planned_density(known, is_stored)
    index = None
    if is_stored and all(table.index is not None for table in known):
        index = first.index.append([table.index for table in known[1:]])
    first_rows = None
    if is_stored or callable(stream):
        with first.backend.active():
            values = first.rows(slice(0, min(first.shape[0], SAMPLE_ROWS)), first_pass.origin)
            first_rows = Batch(first.backend, values).sample()
    return StreamSource(
        n_rows=sum(table.shape[0] for table in known) if is_stored else None,
        n_features=first.shape[1],
        element=element,
        backend=first.backend,
        result_backend=first.result_backend,
        names=first.names,
        selection=first.selection,
        index=index,
        density=density,
        provenance=first.provenance,
        stream=stream,
        first_pass=first_pass,
        first_rows=first_rows,
        memory=opening.memory,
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
    memory: int | None
    weight_labels: Any = None
    """To check against the rows' labels, which come batch by batch."""

    @property
    def repeatable(self) -> bool:
        return _is_stored(self.stream) or callable(self.stream)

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

    def with_weights(self, weights: HostArray, labels: Any) -> Source:
        unchecked = None if _is_stored(self.stream) else labels
        return dataclasses.replace(self, weights=weights, weight_labels=unchecked)

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        most_bytes = batch_rows * max(self.row_bytes, 1.0)
        waiting: list[Array] = []
        count = size = 0
        for values in self._arrays(batch_rows, most_bytes):
            is_full = count + values.shape[0] > batch_rows or size + bytes_of(values) > most_bytes
            if waiting and (is_full or not are_alike(waiting[0], values)):
                yield take_joined(waiting), None
                count = size = 0
            waiting.append(values)
            count += values.shape[0]
            size += bytes_of(values)
            is_large = size >= ENOUGH_BYTES and count >= ENOUGH_ROWS_PER_COLUMN * self.n_features
            if is_large or len(waiting) >= MOST_JOINED:
                yield take_joined(waiting), None
                count = size = 0
        if waiting:
            yield take_joined(waiting), None

    def _arrays(self, most_rows: int, most_bytes: float) -> Iterator[Array]:
        start = 0
        names = _wanted_by(self.names, self.provenance.vector_column)
        for table in self.first_pass.take() or _tables(self.stream, names, self.n_features):
            self._check(table, start)
            start += table.shape[0]
            for span in table.spans(most_rows, most_bytes):
                yield self._convert(table, span)

    def _convert(self, table: MemoryTable, span: slice) -> Array:
        values = table.rows(span, self.origin)
        if is_sparse(values) and self.density is None:  # the route was chosen for dense rows
            with own_device(values):
                return values.toarray()
        if table.backend.device_name != self.backend.device_name:
            values = to_host(values)  # from which any backend can fetch it
        # A generator may refill its buffer while workers still read it.
        return values if _is_stored(self.stream) else copied(values)

    def _check(self, table: MemoryTable, start: int) -> None:
        element = table.element()
        if element.precision > self.element.precision:
            raise InputError(
                f"The stream began with {self.element.name} and went on with {element.name}, which "
                "would lose digits. Give every batch the same type."
            )
        if not table.is_sliceable and not budget.has_room(self.memory, 2 * table.copy_bytes()):
            raise budget.no_room_for_csr(self.memory, 2 * table.copy_bytes())
        if self.weight_labels is not None and table.index is not None:
            expected = self.weight_labels[start : start + table.shape[0]]
            if not expected.equals(table.index):
                raise labels.misaligned_weights(f"the batch at row {start} has other labels")


def map_stream(function: RowFunction, stream: Stream) -> Iterable[Any]:
    """A list of the batches' results for a list; otherwise an iterator that computes them."""
    results = _map_batches(function, _batches_of(stream))
    return list(results) if _is_stored(stream) else results


def _map_batches(function: RowFunction, batches: Iterable[Any]) -> Iterator[Any]:
    start = 0
    for batch in batches:
        result = map_table(function, batch, offset_by(numbered, start))
        start += frames.lazy_shape(result)[0] if frames.is_lazy(result) else result.shape[0]
        yield result


def _entries(table: MemoryTable) -> int:
    return math.prod(table.shape) if table.stored_entries is None else table.stored_entries
