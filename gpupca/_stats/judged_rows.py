"""Going back to the rows that `Model.outliers` judged, for their names and their blame."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca._backends import Array, HostArray, take, to_host
from gpupca._errors import InputError
from gpupca._inputs import map_rows, names_in_files
from gpupca._model.noise import rounding_floor
from gpupca._model.projector import BatchFunction, Projector
from gpupca._rows import labels
from gpupca._rows.dask import flattened, is_dask
from gpupca._rows.dimensions import is_data_array
from gpupca._rows.mapping import Output, RowFunction
from gpupca._rows.source import Batch
from gpupca._stats.distances import T_SQUARED, Q, blame, distances

# Chosen: far above rounding, and far below a change that would alter the blame.
SAME_DISTANCE = 1e-2
NO_OUTPUT = Output(shape=(0,), dtype="float64", keeps_axes=False)


class JudgedRows:
    """The user's data, which is not copied, and the distances that were found for it."""

    def __init__(self, projector: Projector, data: Any, found: Array) -> None:
        self.projector = projector
        self.data = data
        self.distances = found

    @property
    def can_be_read_again(self) -> bool:
        return not isinstance(self.data, Iterator)

    def read_names(self) -> Any:
        """A frame's index or a file's first label column, indexable by row. Otherwise None."""
        if any(labels.is_instance(self.data, name, "DataFrame") for name in ("pandas", "cudf")):
            return self.data.index.to_numpy()
        if labels.is_instance(self.data, "xarray", "DataArray") and self.data.ndim == 2:
            rows = self._row_function(distances).expected.aligned(self.data)
            return rows.indexes.get(rows.dims[0])
        return names_in_files(self.data, self.projector.expected)

    def _row_function(self, function: BatchFunction) -> RowFunction:
        return self.projector.row_function(function, NO_OUTPUT)

    def blame(self, rows: HostArray, t_squared_limit: float, q_limit: float) -> HostArray:
        """For each of these row numbers, the columns' shares. They add up to one."""
        fitted = self.projector.fitted
        wanted, order = np.unique(rows, return_inverse=True)
        if not len(wanted):
            return np.zeros((0, len(fitted.mean)))
        terms_of = functools.partial(blame, t_squared_limit=t_squared_limit, q_limit=q_limit)
        now, terms = self._read(wanted, [distances, terms_of])

        before = self.distances
        if is_dask(before):
            before = before[wanted].compute()
        elif before.ndim == 2:
            before = take(before, wanted, 0)
        before = np.atleast_2d(to_host(before))
        slacks = {
            T_SQUARED: SAME_DISTANCE * t_squared_limit,
            Q: SAME_DISTANCE * q_limit + rounding_floor(fitted),
        }
        for column, slack in slacks.items():
            tolerances = (SAME_DISTANCE, slack)
            if not np.allclose(now[:, column], before[:, column], *tolerances, equal_nan=True):
                raise _changed()

        totals = terms.sum(axis=1, keepdims=True)
        return np.divide(terms, totals, np.zeros_like(terms), where=totals > 0)[order]

    def _read(self, rows: HostArray, functions: list[BatchFunction]) -> list[HostArray]:
        """The result of each function for these ascending row numbers."""
        data = self.data
        function = self._row_function(distances)
        if is_data_array(data) and data.chunks is not None and self.projector.fitted.sample_dims:
            data = function.expected.aligned(data).data
        if is_dask(data):
            data = flattened(data, function.expected.feature_axes_of(data))[0][rows].compute()
            rows = np.arange(len(rows))
        picker = _Picker(self.projector, rows, functions)
        visited = map_rows(function._replace(compute=picker.visit, is_in_order=True), data)
        if isinstance(visited, Iterator):
            for _ in visited:
                pass
        if picker.rows_seen <= rows[-1]:
            raise _changed()
        return [np.concatenate(results) for results in picker.results]


class _Picker:
    """Is shown the batches in order, and applies the functions to the wanted rows alone."""

    def __init__(
        self, projector: Projector, rows: HostArray, functions: list[BatchFunction]
    ) -> None:
        self.projector = projector
        self.rows = rows
        self.functions = functions
        self.results: list[list[HostArray]] = [[] for _ in functions]
        self.rows_seen = 0

    def visit(self, batch: Batch) -> HostArray:
        count = batch.values.shape[0]
        first, last = np.searchsorted(self.rows, [self.rows_seen, self.rows_seen + count])
        picked = self.rows[first:last] - self.rows_seen
        self.rows_seen += count
        if len(picked):
            subset = batch.only(picked)
            for function, results in zip(self.functions, self.results, strict=True):
                result = self.projector.about_origin(function, False, subset)
                results.append(to_host(result).astype(np.float64, copy=False))
        return np.empty((count, 0))


def _changed() -> InputError:
    return InputError("The rows have changed since they were judged. Call outliers again.")
