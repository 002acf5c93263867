"""Row blocks from an iterator, a list or a callable."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from gpupca._backends import (
    Array,
    copied,
    element_of,
    is_sparse,
    namespace,
    own_device,
    sparse,
    to_host,
)
from gpupca._errors import InputError
from gpupca._sources import budget, labels
from gpupca._sources import origin as origins
from gpupca._sources.base import Rows
from gpupca._sources.batch import SAMPLE_ROWS, Batch
from gpupca._sources.in_memory import table_of
from gpupca._sources.tables import FLOAT64, MemoryTable

ENOUGH_BYTES = 4 << 20
MOST_PIECES = 4096
# A first batch that is nearly empty says little, so later ones are taken to have at least
# this many entries in a row, or this share of a short row.
ASSUMED_ROW_ENTRIES = 32
ASSUMED_DENSITY = 0.25

Stream = Iterable[Any] | Callable[[], Iterable[Any]]


def batches_of(stream: Stream) -> Iterable[Any]:
    batches = stream() if callable(stream) else stream
    if not isinstance(batches, Iterable):
        raise InputError(
            f"The function returned a {type(batches).__name__}, and must return an iterator of "
            "row blocks."
        )
    return batches


def _sources(
    stream: Stream, names: tuple[str, ...] | None, width: int | None
) -> Iterator[MemoryTable]:
    """The batches that have rows, with these columns or else those of the first."""
    for index, batch in enumerate(batches_of(stream)):
        try:
            source = table_of(batch, names)
        except InputError as error:
            raise InputError(f"Batch {index} of the stream: ", *error.args) from error
        if not source.shape[0]:
            continue
        names = names or source.names
        width = source.shape[1] if width is None else width
        if source.shape[1] != width:
            raise InputError(
                f"Batch {index} of the stream has {source.shape[1]} columns, and the ones "
                f"before it have {width}. Give every batch the same columns."
            )
        yield source


class StreamRows(Rows):
    def __init__(self, stream: Stream, memory: int | None, use_origin: bool) -> None:
        self._stream = stream
        self._memory = memory
        self._stored = isinstance(stream, list | tuple)
        self._weight_index: Any = None
        self.repeatable = self._stored or callable(stream)
        self.seconds_per_byte = 0.0 if self._stored else 1e-9
        sources = _sources(stream, None, None)
        # A list can be looked over; of anything else, only the first batch is known.
        known = list(sources if self._stored else islice(sources, 1))
        if not known:
            raise InputError(
                "The stream has no rows. If it is an iterator that was read before, make a new one."
            )
        self._begun: Iterator[MemoryTable] | None = chain(iter(known), sources)
        first = known[0]
        self._seeks_origin = use_origin
        for source in known:
            self._settle_origin(source)
        elements = [source.element() for source in known] if self.origin is None else [FLOAT64]
        element = max(elements, key=lambda each: (each.precision, each.is_float, each.size))
        n_rows = sum(source.shape[0] for source in known) if self._stored else None
        super().__init__(
            first.backend, first.result_backend, element, (n_rows, first.shape[1]), first.names
        )
        self.density = self._planned_density(known)
        if self._stored and all(source.index is not None for source in known):
            self.index = first.index.append([source.index for source in known[1:]])
        if self.repeatable:
            with first.backend.active():
                values = first.rows(slice(0, min(first.shape[0], SAMPLE_ROWS)), self.origin)
                self.sample = Batch(first.backend, values).sample()

    def _settle_origin(self, source: MemoryTable) -> None:
        """One origin serves every batch. It may grow only while no row has been complete."""
        if not self._seeks_origin:
            return
        is_dense_on_host = source.backend.is_host and source.stored_entries is None
        if is_dense_on_host and source.element().precision == "float64":
            self.origin = origins.combined(self.origin, source.origin())
            self._seeks_origin = not source.has_complete_row()
        else:
            self._seeks_origin = False

    def _planned_density(self, known: list[MemoryTable]) -> float | None:
        if self.origin is not None or all(source.stored_entries is None for source in known):
            return None
        density = sum(map(_entries, known)) / sum(math.prod(source.shape) for source in known)
        if self._stored:
            return density
        return max(density, min(ASSUMED_DENSITY, ASSUMED_ROW_ENTRIES / self.n_features))

    def aligned(self, weights: Any) -> Any:
        if not self._stored:  # the rows' labels come batch by batch, and can only be checked
            self._weight_index = labels.index_of(weights)
        return super().aligned(weights)

    def batches(self) -> Iterator[tuple[Array, None]]:
        """Large batches are cut and small ones joined, so that their sizes do not matter."""
        most_bytes = self.batch_rows * max(self.row_bytes, 1.0)
        waiting: list[Array] = []
        count = size = 0
        for piece in self._pieces(most_bytes):
            is_full = count + piece.shape[0] > self.batch_rows or size + _size(piece) > most_bytes
            if waiting and (is_full or not _alike(waiting[0], piece)):
                yield _joined(waiting), None
                count = size = 0
            waiting.append(piece)
            count += piece.shape[0]
            size += _size(piece)
            # Joining costs a copy; not joining costs a merge of two p x p summaries.
            is_large = size >= ENOUGH_BYTES and count >= 8 * self.n_features
            if is_large or len(waiting) >= MOST_PIECES:
                yield _joined(waiting), None
                count = size = 0
        if waiting:
            yield _joined(waiting), None

    def _pieces(self, most_bytes: float) -> Iterator[Array]:
        sources = self._begun or _sources(self._stream, self.names, self.n_features)
        self._begun = None
        start = 0
        for source in sources:
            self._check(source, start)
            self._settle_origin(source)
            start += source.shape[0]
            for span in source.spans(self.batch_rows, most_bytes):
                yield self._piece(source, span)

    def _piece(self, source: MemoryTable, span: slice) -> Array:
        piece = source.rows(span, self.origin)
        if is_sparse(piece) and self.density is None:  # the route was chosen for dense rows
            with own_device(piece):
                return piece.toarray()
        if source.backend.device_name != self.source.device_name:
            piece = to_host(piece)  # from which any backend can fetch it
        # A generator may refill its buffer while workers still read it.
        return piece if self._stored else copied(piece)

    def _check(self, source: MemoryTable, start: int) -> None:
        element = source.element()
        if element.precision > self.element.precision:
            raise InputError(
                f"The stream began with {self.element.name} and went on with {element.name}, which "
                "would lose digits. Give every batch the same type."
            )
        if not source.is_sliceable and not budget.has_room(self._memory, 2 * source.copy_bytes()):
            raise budget.no_room_for_csr(self._memory, 2 * source.copy_bytes())
        if self._weight_index is not None and source.index is not None:
            expected = self._weight_index[start : start + source.shape[0]]
            if not expected.equals(source.index):
                raise labels.misaligned_weights(f"the batch at row {start} has other labels")


def _entries(source: MemoryTable) -> int:
    return math.prod(source.shape) if source.stored_entries is None else source.stored_entries


def _size(values: Array) -> int:
    size = element_of(values.dtype).size
    if is_sparse(values):
        return int(values.nnz) * (size + sparse.INDEX_BYTES)
    return math.prod(values.shape) * size


def _alike(a: Array, b: Array) -> bool:
    return type(a) is type(b) and bool(a.dtype == b.dtype)


def _joined(waiting: list[Array]) -> Array:
    """One array of the waiting pieces, which are let go."""
    parts = waiting.copy()
    waiting.clear()
    first = parts[0]
    if len(parts) == 1:
        return first
    with own_device(first):
        return sparse.stack(parts) if is_sparse(first) else namespace(first).concat(parts, axis=0)
