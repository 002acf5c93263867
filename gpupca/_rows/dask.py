"""Dask arrays: each chunk is summarised where it lies, and only summaries travel."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, TypeVar

import numpy as np

from gpupca._backends import (
    HostArray,
    element_of,
    is_sparse,
    namespace,
    one_blas_thread,
    own_cores,
    spans,
)
from gpupca._rows import axes
from gpupca._rows.batch import Batch, Locate, numbered, offset_by
from gpupca._rows.mapping import RowFunction, map_table
from gpupca._rows.matrix import Shape, as_matrix, require_2d
from gpupca._rows.source import Opening, Provenance, RemotePass, Source, wrong_weight_count
from gpupca._rows.weights import widened

S = TypeVar("S")

FAN_IN = 4  # chosen: summaries merged by one task
LARGEST_CHUNK_BYTES = 1 << 28  # chosen: a longer chunk of whole rows is cut
CHUNK_SECONDS_PER_BYTE = 4e-9  # measured: of computing a chunk again
ASSUMED_DENSITY = 0.05  # chosen: the true one is unknown until a chunk is computed


def is_dask(data: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(data, module.Array)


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


def open_dask(array: Any, opening: Opening) -> Source:
    array, leading, features = flattened(array, opening.feature_axes)
    array = whole_rows(array)
    meta = as_matrix(array._meta)
    return DaskSource(
        n_rows=None if math.isnan(array.shape[0]) else array.shape[0],
        n_features=array.shape[1],
        element=element_of(array.dtype),
        backend=meta.backend,
        result_backend=meta.result_backend,
        density=ASSUMED_DENSITY if is_sparse(meta.values) else None,
        leading_shape=leading,
        provenance=Provenance(feature_shape=features),
        array=array,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskSource(Source):
    """A Dask array with each row in one chunk."""

    is_local: ClassVar[bool] = False

    array: Any

    @property
    def may_change(self) -> bool:
        return True

    @property
    def seconds_per_byte(self) -> float:
        return CHUNK_SECONDS_PER_BYTE

    def head(self) -> Source:
        array = self.array.blocks[0]
        n_rows = None if self.n_rows is None else array.shape[0]
        weights = None if self.weights is None else self.weights[:n_rows]
        return dataclasses.replace(self, array=array, n_rows=n_rows, weights=weights)

    def with_weights(self, weights: HostArray, labels: Any) -> Source:
        array = _with_known_chunks(self.array) if self.n_rows is None else self.array
        if array.shape[0] != len(weights):
            raise wrong_weight_count(array.shape[0], len(weights))
        return dataclasses.replace(self, array=array, n_rows=array.shape[0], weights=weights)

    def run_remotely(self, task: RemotePass) -> Any:
        from dask import delayed

        array = self.array
        weights: list[Any] = [None] * array.numblocks[0]
        if self.weights is not None:
            weights = np.split(self.weights, np.cumsum(array.chunks[0])[:-1])
        # As a dependency of its own, the task would draw chunks to the worker that held it.
        work = _ChunkWork(task)
        fold = delayed(work.fold)
        merge = delayed(work.merge)
        chunks = zip(array.to_delayed()[:, 0], weights, locators(array), strict=True)
        level = [fold(*chunk) for chunk in chunks]
        while len(level) > 1:
            level = [merge(*level[group]) for group in spans(len(level), FAN_IN)]
        # Tasks run on other threads' streams, and read what this thread may still be writing.
        for backend in (self.backend, task.backend):
            if backend.is_gpu:
                backend.device.synchronize()
        with own_cores(share=False):
            return level[0].compute()


class _ChunkWork:
    """What every Dask task of one pass does. Dask's own threads fill the cores."""

    def __init__(self, task: RemotePass) -> None:
        self._task = task

    def fold(self, chunk: Any, weights: HostArray | None, locate: Locate) -> Any:
        task = self._task
        whole = Batch(task.backend, as_matrix(chunk).values, None, 0, locate)
        total = task.empty
        with one_blas_thread(), task.backend.active():
            for span in spans(whole.values.shape[0], task.batch_rows):
                batch = whole.rows(span)._replace(weights=widened(weights, span))
                total = task.combine(total, task.visit(batch))
        return total

    def merge(self, *totals: Any) -> Any:
        # Merging uses up its operands, which Dask needs again if a worker is lost.
        with one_blas_thread(), self._task.backend.active():
            return functools.reduce(self._task.combine, map(copy.deepcopy, totals))


def map_dask(function: RowFunction, array: Any) -> Any:
    """A Dask array of the results, computed on demand."""
    array, leading, features = flattened(array, function.feature_axes_of(array))
    array = whole_rows(array)
    shaped = function
    function = function.of_flat_rows()
    meta = map_table(function, no_rows(array))
    result = array.map_blocks(
        functools.partial(_map_chunk, function, locators(array)),
        chunks=(array.chunks[0], *((size,) for size in meta.shape[1:])),
        drop_axis=[1] if meta.ndim == 1 else [],
        meta=meta,
        dtype=meta.dtype,
    )
    shape = shaped.result_shape(leading, features, result.shape)
    return result if shape is None else result.reshape(shape)


def _map_chunk(
    function: RowFunction, locators: list[Locate], chunk: Any, block_id: Any = None
) -> Any:
    return in_task(map_table, function, chunk, locators[block_id[0]])
