"""Dask arrays: each chunk is summarised where it lies, and only summaries travel."""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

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
from gpupca._errors import InputError
from gpupca._sources.base import Rows, combine, visit
from gpupca._sources.batch import Batch, numbered, offset_by
from gpupca._sources.matrix import as_matrix, rows_of

S = TypeVar("S")

FAN_IN = 4
ASSUMED_DENSITY = 0.05  # the true one is unknown until a chunk is computed


def is_dask(data: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(data, module.Array)


def _measured(array: Any) -> Any:
    return array.copy().compute_chunk_sizes()  # it works in place


def whole_rows(array: Any) -> Any:
    """The array with each row in one chunk."""
    if array.ndim != 2:
        raise InputError(f"The Dask array is {array.ndim}-D. Reshape it to 2-D: rows by features.")
    if math.isnan(array.shape[1]):
        array = _measured(array)
    if array.numblocks[1] == 1:
        return array
    too_large = max(array.chunks[0]) * array.shape[1] * array.dtype.itemsize > 1 << 28
    return array.rechunk({0: "auto", 1: -1} if too_large else {1: -1})


def no_rows(array: Any) -> Any:
    """An empty matrix of the chunks' kind, with the array's columns."""
    meta, shape = array._meta, (0, array.shape[1])
    if is_sparse(meta):
        return type(meta)(shape, dtype=array.dtype)
    return namespace(meta).zeros(shape, dtype=array.dtype)


def in_task(function: Callable[..., S], *arguments: Any) -> S:
    with one_blas_thread():
        return function(*arguments)


def _within_chunk(index: int, row: int) -> str:
    return f"row {row} of chunk {index}"


def locators(array: Any) -> list[Callable[[int], str]]:
    """For each chunk, how a message names its rows."""
    if math.isnan(array.shape[0]):
        return [functools.partial(_within_chunk, index) for index in range(array.numblocks[0])]
    return [offset_by(numbered, start) for start in accumulate(array.chunks[0][:-1], initial=0)]


class _Job:
    """What every task of one pass shares."""

    def __init__(self, rows: Rows, summarise: Callable[[Batch], Any], merge: Any) -> None:
        self.backend, self.batch_rows = rows.backend, rows.batch_rows
        self.visit = functools.partial(visit, summarise, rows.drops_gaps)
        self.combine = functools.partial(combine, merge)

    def fold(self, chunk: Any, weights: HostArray | None, locate: Callable[[int], str]) -> Any:
        values, total = as_matrix(chunk).values, (0, None)
        with one_blas_thread(), self.backend.active():  # Dask's own threads fill the cores
            for span in spans(values.shape[0], self.batch_rows):
                part, where = (
                    None if weights is None else weights[span],
                    offset_by(locate, span.start),
                )
                block = Batch(self.backend, rows_of(values, span), part, 0, where)
                total = self.combine(total, self.visit(block))
        return total

    def merge(self, *parts: Any) -> Any:
        # Merging uses up its operands, which Dask needs again if a worker is lost.
        with one_blas_thread(), self.backend.active():
            return functools.reduce(self.combine, map(copy.deepcopy, parts))


class DaskRows(Rows):
    is_local = False
    seconds_per_byte = 4e-9

    def __init__(self, array: Any) -> None:
        self._array = array = whole_rows(array)
        meta = as_matrix(array._meta)
        n_rows = None if math.isnan(array.shape[0]) else array.shape[0]
        super().__init__(
            meta.backend,
            meta.result_backend,
            element_of(array.dtype),
            (n_rows, array.shape[1]),
            None,
        )
        self.density = ASSUMED_DENSITY if is_sparse(meta.values) else None

    def _chunk_weights(self) -> list[HostArray | None]:
        if self.weights is None:
            return [None] * self._array.numblocks[0]
        if self.n_rows is None:
            self._array = _measured(self._array)
        if self._array.shape[0] != len(self.weights):
            raise InputError(
                f"There are {self._array.shape[0]} rows and {len(self.weights)} weights. "
                "Give one each."
            )
        return list(np.split(self.weights, np.cumsum(self._array.chunks[0])[:-1]))

    def _fold(
        self, summarise: Callable[[Batch], S], merge: Callable[[S, S], S]
    ) -> tuple[int, S | None]:
        from dask import delayed

        weights, array = self._chunk_weights(), self._array
        job = _Job(self, summarise, merge)
        # As a dependency of its own, the job would draw chunks to the worker that held it.
        fold, merge_all = delayed(job.fold), delayed(job.merge)
        chunks = zip(array.to_delayed()[:, 0], weights, locators(array), strict=True)
        level = [fold(*chunk) for chunk in chunks]
        while len(level) > 1:
            level = [merge_all(*level[group]) for group in spans(len(level), FAN_IN)]
        # Tasks run on other threads' streams, and read what this thread may still be writing.
        for backend in (self.source, self.backend):
            if backend.is_gpu:
                backend.device.synchronize()
        with own_cores(share=False):
            return level[0].compute()
