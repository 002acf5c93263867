"""The one loop that maps a function over the rows of a source, and gives back the results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import (
    HOST,
    REUSED_BYTES,
    Array,
    Backend,
    HostArray,
    Precision,
    deliver,
    to_host,
)
from gpupca._errors import InputError
from gpupca._rows.layout import Expected, Layout
from gpupca._rows.matrix import Shape, reshaped, take_joined, with_gap_columns
from gpupca._rows.source import Batch, Locate, Source, even_length
from gpupca._rows.tables import ArrayTable

SMALL_ENTRIES = 1 << 19  # chosen: too few to be worth threads
UPLOAD_ENTRIES = 1 << 23  # chosen: too few to be worth a GPU
BATCH_ENTRIES = 1 << 22  # chosen: for one worker on the CPU
# Chosen: a batch's results stay in cache until they are stored, unless it would be too short.
RESULT_ENTRIES = 1 << 18
LEAST_BATCH_ROWS = 256
NARROWED_ENTRIES = 1 << 18  # chosen: of a float64 batch whose result is kept in float32
COPIED_BYTES = 8 << 20  # chosen: of rows that must be read or converted, in one batch


class Output(NamedTuple):
    """What a function gives for each row, and how that is handed back."""

    shape: Shape | None
    """Of one result. None if it is that of the row."""
    dtype: Precision | None = None
    """By default, the precision of the rows."""
    names: Callable[[], tuple[str, ...]] | None = None
    """Of the columns. With none, a dataframe is answered with an array."""
    is_rows: bool = False
    """Whether a result has the units and the axes of a row of the data."""
    keeps_axes: bool = True
    """If not, the leading axes of an array stay flattened."""
    feature_shape: Shape = ()
    """Of one result, if it has several axes whatever its row has."""
    positions: HostArray | None = None
    """Where a result's entries are in that shape, if they do not fill it. The rest are NaN."""

    def shaped(self, flat: Array, leading: Shape | None = None, features: Shape = ()) -> Array:
        """The results for rows that had these leading axes, and these of their own."""
        if not self.keeps_axes or (leading is None and not self.feature_shape):
            return flat
        if self.positions is not None:
            flat = with_gap_columns(flat, self.positions, math.prod(self.feature_shape))
        row = self.feature_shape or tuple(flat.shape[1:])
        if self.is_rows and features and math.prod(features) == math.prod(row):
            row = self.feature_shape or features
        return reshaped(flat, (*(flat.shape[:1] if leading is None else leading), *row))


class RowFunction(NamedTuple):
    """A function from a batch to a result for each of its rows, with what it takes and gives."""

    compute: Callable[[Batch], Array]
    expected: Expected
    output: Output
    engine: Backend = HOST
    """Takes large batches of host data: the CPU, or the GPU that was asked for."""
    is_in_order: bool = False
    """Whether it must be shown one batch after another."""

    @property
    def layout(self) -> Layout:
        return Layout(feature_axes=self.expected.feature_axes, expected=self.expected)


def map_source(function: RowFunction, source: Source) -> Any:
    """The results for all the rows, of the kind that the data is. Lazy for a Dask array."""
    if source.chunks is None:
        results = _map_batches(function, source)
    else:
        results = source.chunks.map(functools.partial(_map_chunk, function, source.names))
    return in_kind(source, results, function.output)


def in_kind(source: Source, results: Array, output: Output) -> Any:
    if source.wrap is not None:
        return source.wrap(results, output)
    return output.shaped(results, source.leading_shape, source.provenance.feature_shape)


def _map_chunk(
    function: RowFunction,
    names: tuple[str, ...] | None,
    chunk: Array,
    locate: Locate,
    steps: Callable[[Batch], Batch],
) -> Array:
    table = ArrayTable(chunk)
    values = steps(Batch(table.backend, table.values)).values
    source = Source.of(
        values, table.backend, result_backend=table.result_backend, locate=locate, names=names
    )
    return _map_batches(function._replace(engine=HOST), source)


def _map_batches(function: RowFunction, source: Source) -> Array:
    n = source.n_rows or 0
    origin = source.origin
    is_small = n * source.n_features <= SMALL_ENTRIES
    on_host = source.backend.is_host
    backend = source.backend
    if on_host and n * source.n_features >= UPLOAD_ENTRIES:
        backend = function.engine

    def compute(batch: Batch) -> Array:
        with backend.active():
            return function.compute(batch if origin is None else batch._replace(origin=origin))

    if source.values is not None and (is_small or not (on_host or _narrows(function, source))):
        results = compute(source.whole())
    elif not n:
        results = compute(Batch(HOST, np.empty((0, source.n_features), source.element.precision)))
    elif on_host:
        workers = 1 if is_small or function.is_in_order else backend.workers()
        results = _map_into_one_array(compute, function, source, backend, workers)
    else:
        parts = list(map(compute, source.batches(max(1, BATCH_ENTRIES // source.n_features))))
        with backend.active():
            results = take_joined(parts)

    results = deliver(results, source.result_backend)
    if not source.result_backend.is_gpu:
        (function.engine if on_host else backend).give_back_memory(beyond=REUSED_BYTES)
    return results


def _narrows(function: RowFunction, source: Source) -> bool:
    """Whether the results would take twice the memory if they were all computed at once."""
    return function.output.dtype == "float32" and source.element.precision == "float64"


def _map_into_one_array(
    compute: Callable[[Batch], Array],
    function: RowFunction,
    source: Source,
    backend: Backend,
    workers: int,
) -> HostArray:
    n = source.n_rows or 0
    output = function.output
    shape = (source.n_features,) if output.shape is None else output.shape
    results = np.empty((n, *shape), output.dtype or source.element.precision)

    def store(batch: Batch) -> int:
        count = batch.values.shape[0]
        if batch.start + count <= n:
            results[batch.start : batch.start + count] = to_host(compute(batch))
        return count

    entries = NARROWED_ENTRIES if _narrows(function, source) else BATCH_ENTRIES
    if backend.is_gpu:
        entries = backend.tuning.block_bytes
    stored = source.n_features * (1 if source.density is None else source.density)
    longest = entries / max(1, stored, math.prod(shape))
    if not backend.is_gpu:
        longest = min(longest, max(LEAST_BATCH_ROWS, RESULT_ENTRIES / max(1, math.prod(shape))))
    if source.values is None and not backend.is_gpu:
        longest = min(longest, COPIED_BYTES / max(1, source.row_bytes))
    length = even_length(n, max(1, int(longest)), workers)
    if sum(backend.map(store, source.batches(length, workers, backend), workers)) != n:
        raise InputError("The data changed while it was being read. Try again.")
    return results
