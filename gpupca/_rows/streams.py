"""Row blocks from an iterator, a list or a callable, and from files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from gpupca._backend import (
    HOST,
    Array,
    copied,
    element_of,
    is_sparse,
    namespace,
    own_device,
    read_ahead,
    spans,
    sparse,
)
from gpupca._errors import InputError
from gpupca._files import Reader
from gpupca._rows.base import Rows
from gpupca._rows.matrix import Matrix, as_matrix, density_of, rows_of

ENOUGH_BYTES = 4 << 20


def _matrices(batches: Iterable[Any]) -> Iterator[Matrix]:
    """The batches that have rows, with the columns of the first."""
    first = None
    for index, batch in enumerate(batches):
        try:
            matrix = as_matrix(batch, None if first is None else first[1])
        except InputError as error:
            raise InputError(f"Batch {index} of the stream: {error}") from error
        if not matrix.values.shape[0]:
            continue
        first = first or (matrix.values.shape[1], matrix.names)
        if matrix.values.shape[1] != first[0]:
            raise InputError(
                f"Batch {index} of the stream has {matrix.values.shape[1]} columns, and the ones "
                f"before it have {first[0]}. Give every batch the same columns."
            )
        yield matrix


class StreamRows(Rows):
    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        self._open = source if callable(source) else lambda: source
        self._stored = isinstance(source, list | tuple)
        self.repeatable = self._stored or callable(source)
        self.seconds_per_byte = 0.0 if self._stored else 1e-9
        matrices = _matrices(self._open())
        # A list can be looked over; of anything else, only the first batch is known.
        known = list(matrices) if self._stored else [m for m in [next(matrices, None)] if m]
        if not known:
            raise InputError(
                "The stream has no rows. If it is an iterator that was read before, make a new one."
            )
        self._begun: Iterator[Matrix] | None = chain(iter(known), matrices)
        first, elements = known[0], (element_of(matrix.values.dtype) for matrix in known)
        element = max(elements, key=lambda each: (each.precision, each.is_float, each.size))
        n_rows = sum(matrix.values.shape[0] for matrix in known) if self._stored else None
        shape = (n_rows, first.values.shape[1])
        super().__init__(first.backend, first.home, element, shape, first.names)
        self.density = density_of(first.values)

    def batches(self) -> Iterator[tuple[Array, None]]:
        """Large batches are cut and small ones joined, so that their sizes do not matter."""
        matrices, self._begun = self._begun or _matrices(self._open()), None
        waiting: list[Array] = []
        count = 0
        for matrix in matrices:
            values = self._checked(matrix.values)
            for span in spans(values.shape[0], self.slab_rows):
                length = span.stop - span.start
                if waiting and (count + length > self.slab_rows or not _alike(waiting[0], values)):
                    yield _joined(waiting), None
                    waiting, count = [], 0
                piece = rows_of(values, span)
                # A generator may refill its buffer while workers still read it.
                waiting.append(piece if self._stored else copied(piece))
                count += length
                if self._is_enough(count, len(waiting)):
                    yield _joined(waiting), None
                    waiting, count = [], 0
        if waiting:
            yield _joined(waiting), None

    def _is_enough(self, count: int, pieces: int) -> bool:
        # Joining costs a copy; not joining costs a merge of two p x p summaries.
        large = count * self.row_bytes >= ENOUGH_BYTES and count >= 8 * self.n_features
        return large or pieces >= 4096

    def _checked(self, values: Array) -> Array:
        element = element_of(values.dtype)
        if element.precision > self.element.precision:
            raise InputError(
                f"The stream began with {self.element.name} and went on with {element.name}, which "
                "would lose digits. Give every batch the same type."
            )
        return values


def _alike(a: Array, b: Array) -> bool:
    return type(a) is type(b) and bool(a.dtype == b.dtype)


def _joined(parts: list[Array]) -> Array:
    first = parts[0]
    if len(parts) == 1:
        return first
    with own_device(first):
        return sparse.stack(parts) if is_sparse(first) else namespace(first).concat(parts, axis=0)


class FileRows(Rows):
    seconds_per_byte = 5e-10

    def __init__(self, files: Reader) -> None:
        shape = (files.n_rows, files.n_features)
        super().__init__(HOST, HOST, element_of(files.dtype), shape, files.feature_names)
        self.files, self.notes = files, files.notes

    def batches(self) -> Iterator[tuple[Array, Callable[[int], str]]]:
        batches = self.files.batches(self.slab_rows)
        # Workers already leave this thread free to read.
        for batch in batches if self.workers > 1 else read_ahead(batches):
            yield batch.values, batch.locate
