"""Going back to the rows that `Model.outliers` judged, for their names and their blame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpupca._backends import Array, HostArray, take, to_host
from gpupca._errors import InputError
from gpupca._io import FileBatch
from gpupca._model.noise import rounding_floor
from gpupca._model.operations import T_SQUARED, Blame, Distances, Operation, Q
from gpupca._model.projector import Projector
from gpupca._rows import labels
from gpupca._rows.dask import flattened, is_dask
from gpupca._rows.files import is_files, open_as_files
from gpupca._rows.inputs import map_rows
from gpupca._rows.matrix import Matrix

# Chosen: far above rounding, and far below a change that would alter the blame.
SAME_DISTANCE = 1e-2
NAME_BATCH_BYTES = 32 << 20  # chosen: of the values that are read along with the names


class JudgedRows:
    """The user's data, which is not copied, and the distances that were found for it."""

    def __init__(self, projector: Projector, data: Any, distances: Array) -> None:
        self.projector = projector
        self.data = data
        self.distances = distances

    @property
    def can_be_read_again(self) -> bool:
        return not isinstance(self.data, Iterator)

    def read_names(self) -> Any:
        """A frame's index or a file's first label column, indexable by row. Otherwise None."""
        if any(labels.is_instance(self.data, name, "DataFrame") for name in ("pandas", "cudf")):
            return self.data.index.to_numpy()
        if labels.is_instance(self.data, "xarray", "DataArray") and self.data.ndim == 2:
            rows = self.projector.row_function(Distances(self.projector.fitted)).aligned(self.data)
            return rows.indexes.get(rows.dims[0])
        if not is_files(self.data) or isinstance(self.data, FileBatch):
            return None
        files = open_as_files(self.data, self.projector.table_defaults)
        if (features := self.projector.fitted.feature_names) is not None:
            files = files.select(features)
        if not files.label_names or not files.n_rows:
            return None
        length = max(1, NAME_BATCH_BYTES // (files.dtype.itemsize * files.n_features))
        first = files.label_names[0]
        return np.concatenate([batch.labels[first] for batch in files.batches(length, labels=True)])

    def blame(self, rows: HostArray, t_squared_limit: float, q_limit: float) -> HostArray:
        """For each of these row numbers, the columns' shares. They add up to one."""
        fitted = self.projector.fitted
        wanted, order = np.unique(rows, return_inverse=True)
        if not len(wanted):
            return np.zeros((0, len(fitted.mean)))
        operations = [Distances(fitted), Blame(fitted, t_squared_limit, q_limit)]
        now, terms = self._read(wanted, operations)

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

    def _read(self, rows: HostArray, operations: list[Operation]) -> list[HostArray]:
        """The result of each operation for these ascending row numbers."""
        data = self.data
        function = self.projector.row_function(operations[0])._replace(keeps_axes=False)
        if is_dask(data):
            data = flattened(data, function.feature_axes_of(data))[0][rows].compute()
            rows = np.arange(len(rows))
        picker = _Picker(self.projector, rows, operations)
        visited = map_rows(
            function._replace(apply=picker.visit, apply_about=picker.visit_about), data
        )
        if isinstance(visited, Iterator):
            for _ in visited:
                pass
        if picker.rows_seen <= rows[-1]:
            raise _changed()
        return [np.concatenate(results) for results in picker.results]


class _Picker:
    """Is shown the batches in order, and applies the operations to the wanted rows alone."""

    def __init__(self, projector: Projector, rows: HostArray, operations: list[Operation]) -> None:
        self.projector = projector
        self.rows = rows
        self.operations = operations
        self.results: list[list[HostArray]] = [[] for _ in operations]
        self.rows_seen = 0

    def visit(self, matrix: Matrix, locate: Callable[[int], str]) -> HostArray:
        return self.visit_about(None, matrix, locate)

    def visit_about(
        self, origin: HostArray | None, matrix: Matrix, locate: Callable[[int], str]
    ) -> HostArray:
        count = matrix.values.shape[0]
        first, last = np.searchsorted(self.rows, [self.rows_seen, self.rows_seen + count])
        picked = self.rows[first:last] - self.rows_seen
        self.rows_seen += count
        if len(picked):
            with matrix.backend.active():
                subset = matrix._replace(values=take(matrix.values, picked, 0))
            for operation, results in zip(self.operations, self.results, strict=True):
                result = self.projector.apply_about(
                    operation, origin, subset, lambda row: locate(int(picked[row]))
                )
                results.append(to_host(result).astype(np.float64, copy=False))
        return np.empty((count, 0))


def _changed() -> InputError:
    return InputError("The rows have changed since they were judged. Call outliers again.")
