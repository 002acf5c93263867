"""Dask arrays: each chunk is summarised where it lies, and only summaries travel."""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpupca._backends import (
    Array,
    Backend,
    HostArray,
    element_of,
    is_sparse,
    namespace,
    one_blas_thread,
    own_cores,
    spans,
)
from gpupca._rows import axes
from gpupca._rows.layout import Layout, Provenance
from gpupca._rows.matrix import Shape, require_2d
from gpupca._rows.source import Batch, Locate, Reading, Source, numbered, offset_by, widened
from gpupca._rows.tables import ArrayTable

S = TypeVar("S")

FAN_IN = 4  # chosen: summaries merged by one task
LARGEST_CHUNK_BYTES = 1 << 28  # chosen: a longer chunk of whole rows is cut
CHUNK_SECONDS_PER_BYTE = 4e-9  # measured: of computing a chunk again
ASSUMED_DENSITY = 0.05  # chosen: the true one is unknown until a chunk is computed


def is_dask(data: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(data, module.Array)


def matches(data: Any, layout: Layout) -> bool:
    return is_dask(data)


def open_rows(array: Any, layout: Layout) -> Source:
    expected = layout.expected
    feature_axes = layout.feature_axes if expected is None else expected.feature_axes_of(array)
    array, leading, features = flattened(array, feature_axes)
    array = whole_rows(array)
    if layout.weights is not None and math.isnan(array.shape[0]):
        array = _with_known_chunks(array)
    meta = ArrayTable(array._meta)
    return Source(
        n_rows=None if math.isnan(array.shape[0]) else array.shape[0],
        n_features=array.shape[1],
        element=element_of(array.dtype),
        backend=meta.backend,
        result_backend=meta.result_backend,
        chunks=DaskChunks(array, meta.backend),
        density=ASSUMED_DENSITY if is_sparse(meta.values) else None,
        leading_shape=leading,
        provenance=Provenance(feature_shape=features),
        seconds_per_byte=CHUNK_SECONDS_PER_BYTE,
        may_change=True,
    )


def _with_known_chunks(array: Any) -> Any:
    return array.copy().compute_chunk_sizes()  # it works in place


def flattened(array: Any, feature_axes: int | None) -> tuple[Any, Shape | None, Shape]:
    """A 2-D array, and its leading and feature shapes if axes had to be flattened."""
    if feature_axes is None or not axes.needs_flattening(array, feature_axes):
        return array, None, ()
    if math.isnan(array.size):
        array = _with_known_chunks(array)
    leading, features = axes.split_shape(array.shape, feature_axes)
    rows = array.reshape(math.prod(leading), *features)
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1) | _row_chunks(rows))
    return rows.reshape(math.prod(leading), math.prod(features)), leading, features


def _row_chunks(array: Any) -> dict[int, str]:
    """For rechunking into whole rows: shorter chunks, if they would be too large."""
    size = max(array.chunks[0]) * math.prod(array.shape[1:]) * array.dtype.itemsize
    return {0: "auto"} if size > LARGEST_CHUNK_BYTES else {}


def whole_rows(array: Any) -> Any:
    """The array with each row in one chunk."""
    if array.ndim != 2:
        require_2d(_with_known_chunks(array).shape if math.isnan(array.size) else array.shape)
    if math.isnan(array.shape[1]):
        array = _with_known_chunks(array)
    if array.numblocks[1] == 1:
        return array
    return array.rechunk({1: -1} | _row_chunks(array))


def no_rows(array: Any) -> Any:
    """An empty matrix of the chunks' kind, with the array's columns."""
    meta = array._meta
    shape = (0, array.shape[1])
    if is_sparse(meta):
        return type(meta)(shape, dtype=array.dtype)
    return namespace(meta).zeros(shape, dtype=array.dtype)


def in_task(function: Callable[..., S], *arguments: Any) -> S:
    with one_blas_thread():
        return function(*arguments)


def _within_chunk(index: int, row: int) -> str:
    return f"row {row} of chunk {index}"


def locators(array: Any) -> list[Locate]:
    """For each chunk, how a message names its rows."""
    if math.isnan(array.shape[0]):
        return [functools.partial(_within_chunk, index) for index in range(array.numblocks[0])]
    return [offset_by(numbered, start) for start in accumulate(array.chunks[0][:-1], initial=0)]


class DaskChunks(NamedTuple):
    """A Dask array with each row in one chunk. `Chunks` documents each method."""

    array: Any
    backend: Backend
    weights: HostArray | None = None
    steps: tuple[Callable[[Batch], Batch], ...] = ()

    @property
    def n_chunks(self) -> int:
        return int(self.array.numblocks[0])

    def then(self, step: Callable[[Batch], Batch]) -> DaskChunks:
        return self._replace(steps=(*self.steps, step))

    def weighted(self, weights: HostArray | None) -> DaskChunks:
        return self._replace(weights=weights)

    def head(self) -> DaskChunks:
        array = self.array.blocks[0]
        weights = None if self.weights is None else self.weights[: array.shape[0]]
        return self._replace(array=array, weights=weights)

    def fold(
        self, reading: Reading, visit: Callable[[Batch], S], merge: Callable[[S, S], S], empty: S
    ) -> S:
        from dask import delayed

        array = self.array
        weights: list[Any] = [None] * array.numblocks[0]
        if self.weights is not None:
            weights = np.split(self.weights, np.cumsum(array.chunks[0])[:-1])
        # As a dependency of its own, the work would draw chunks to the worker that held it.
        work = _ChunkWork(reading, self.steps, visit, merge, empty)
        chunks = zip(array.to_delayed()[:, 0], weights, locators(array), strict=True)
        fold_chunk = delayed(work.fold)
        merge_all = delayed(work.merge)
        level = [fold_chunk(*chunk) for chunk in chunks]
        while len(level) > 1:
            level = [merge_all(*level[group]) for group in spans(len(level), FAN_IN)]
        # Tasks run on other threads' streams, and read what this thread may still be writing.
        for backend in (self.backend, reading.destination):
            if backend.is_gpu:
                backend.device.synchronize()
        with own_cores(share=False):
            return level[0].compute()

    def map(self, compute: Callable[[Array, Locate, Callable[[Batch], Batch]], Array]) -> Array:
        array = self.array
        steps = functools.partial(_after_steps, self.steps)
        meta = compute(no_rows(array), numbered, steps)
        return array.map_blocks(
            functools.partial(_map_chunk, compute, locators(array), steps),
            chunks=(array.chunks[0], *((size,) for size in meta.shape[1:])),
            drop_axis=[1] if meta.ndim == 1 else [],
            meta=meta,
            dtype=meta.dtype,
        )


def _after_steps(steps: Sequence[Callable[[Batch], Batch]], batch: Batch) -> Batch:
    for step in steps:
        batch = step(batch)
    return batch


def _map_chunk(
    compute: Callable[..., Array],
    locators: list[Locate],
    steps: Callable[[Batch], Batch],
    chunk: Any,
    block_id: Any = None,
) -> Array:
    return in_task(compute, chunk, locators[block_id[0]], steps)


class _ChunkWork:
    """What every Dask task of one pass does. Dask's own threads fill the cores."""

    def __init__(
        self,
        reading: Reading,
        steps: Sequence[Callable[[Batch], Batch]],
        visit: Callable[[Batch], Any],
        merge: Callable[[Any, Any], Any],
        empty: Any,
    ) -> None:
        self._backend = reading.destination
        self._length = reading.length
        self._steps = steps
        self._visit = visit
        self._merge = merge
        self._empty = empty

    def fold(self, chunk: Any, weights: HostArray | None, locate: Locate) -> Any:
        whole = Batch(self._backend, ArrayTable(chunk).values, locate=locate)
        total = self._empty
        with one_blas_thread(), self._backend.active():
            for span in spans(whole.values.shape[0], self._length):
                batch = whole.rows(span)._replace(weights=widened(weights, span))
                total = self._merge(total, self._visit(_after_steps(self._steps, batch)))
        return total

    def merge(self, *totals: Any) -> Any:
        # Merging uses up its operands, which Dask needs again if a worker is lost.
        with one_blas_thread(), self._backend.active():
            return functools.reduce(self._merge, map(copy.deepcopy, totals))
