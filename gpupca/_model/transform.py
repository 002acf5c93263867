"""Running a fitted model over rows: on which backend, in which precision, and with what checks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from gpupca._backends import (
    HOST,
    Array,
    Backend,
    HostArray,
    Precision,
    deliver,
    element_of,
    is_sparse,
    spans,
    to_host,
)
from gpupca._core.projection import Projection
from gpupca._errors import InputError
from gpupca._io import TableDefaults
from gpupca._model import gaps as _gaps
from gpupca._model import noise as _noise
from gpupca._model.state import Fitted
from gpupca._sources.batch import Batch, offset_by
from gpupca._sources.inputs import map_rows
from gpupca._sources.mapping import RowFunction
from gpupca._sources.matrix import Matrix, rows_of
from gpupca._sources.resident import even_length

Operation = Literal["scores", "rows", "reconstruction", "errors", "distances"]

# The columns of "distances". UNSEEN_Q is what a row's gaps would be expected to add to its Q.
DISTANCE_COLUMNS = T_SQUARED, Q, FIRST_SCORE, HAS_GAPS, GAP_SHARE, UNSEEN_Q = range(6)

FLOAT32_RESIDUAL = 1e-4  # the least share of the variance that float32 gets to four digits
FLOAT32_FLOORS = 100  # how far above its floor a score must be to be whitened in float32
SMALL_ENTRIES = 1 << 19  # too few to be worth threads
UPLOAD_ENTRIES = 1 << 23  # too few to be worth a GPU
SLAB_ENTRIES = 1 << 22
REMEDY = 'Remove or fill it, or fit with missing="impute" to project rows that have gaps.'


def score_names(k: int) -> tuple[str, ...]:
    return tuple(f"PC{number}" for number in range(1, k + 1))


def column_names(fitted: Fitted) -> tuple[str, ...]:
    return fitted.feature_names or tuple(f"x{index}" for index in range(len(fitted.mean)))


class Projector:
    def __init__(self, fitted: Fitted, engine: Backend) -> None:
        """`engine` takes large batches of host data: the CPU, or the GPU that was asked for."""
        self.fitted, self.engine = fitted, engine
        self._projections: dict[tuple[Any, ...], Projection] = {}
        self._functions: dict[Operation, RowFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Projector, (self.fitted, HOST)  # the other process may have no GPU

    def __call__(self, operation: Operation, data: Any) -> Any:
        if operation not in self._functions:
            fitted = self.fitted
            features = functools.partial(column_names, fitted)
            scores = functools.partial(score_names, len(fitted.components))
            outputs = {"scores": scores, "rows": features, "reconstruction": features}
            inputs = scores() if operation == "rows" else fitted.feature_names
            apply = functools.partial(self._apply, operation)
            self._functions[operation] = RowFunction(
                apply,
                inputs,
                outputs.get(operation),
                needs_names=operation != "rows",
                mean=fitted.mean if fitted.center and operation != "rows" else None,
                apply_about=functools.partial(self._apply_about, operation),
                table_defaults=TableDefaults(fitted.missing_codes, fitted.decimal),
            )
        return map_rows(self._functions[operation], data)

    def _projection(
        self, operation: Operation, backend: Backend, precision: Precision
    ) -> Projection:
        whiten = operation == "distances" or (
            self.fitted.whiten and operation in ("scores", "rows")
        )
        residuals = operation in ("errors", "distances")
        key = (backend.identity, precision, whiten, residuals)
        if key not in self._projections:
            subspace = self.fitted.subspace(whiten)
            if self.fitted.column_variances is not None:
                subspace = subspace._replace(spread=np.sqrt(self.fitted.column_variances))
            if precision == "float32" and _cancels_in_float32(self.fitted, whiten, residuals):
                precision = "float64"
            with backend.active():
                if precision == "float32" and not (
                    subspace.fits_float32() and backend.multiplies_in_float32()
                ):
                    precision = "float64"
                self._projections[key] = Projection(subspace, backend.at(precision), precision)
        return self._projections[key]

    def _apply_about(
        self, operation: Operation, origin: HostArray, matrix: Matrix, locate: Callable[[int], str]
    ) -> Array:
        """For rows from which an origin was subtracted, to keep their digits."""
        moved = Projector(self.fitted._replace(mean=self.fitted.mean - origin), self.engine)
        result = moved._apply(operation, matrix, locate)
        return result + origin if operation == "reconstruction" else result

    def _apply(self, operation: Operation, matrix: Matrix, locate: Callable[[int], str]) -> Array:
        values, backend, result_backend, names = matrix
        n, width = values.shape
        expected = self.fitted.components.shape[operation != "rows"]
        if width != expected:
            what = "components" if operation == "rows" else "features"
            raise InputError(
                f"The data has {width} columns, and the model has {expected} {what}. "
                "Pass rows with those columns, in the same order."
            )
        precision = element_of(values.dtype).precision
        names = names if operation == "rows" else self.fitted.feature_names
        on_host = backend.is_host
        if on_host and n * width >= UPLOAD_ENTRIES:
            backend = self.engine
        projection = self._projection(operation, backend, precision)
        output: Precision = "float64" if operation in ("errors", "distances") else precision

        def run(span: slice) -> Array:
            block = Batch(
                backend, rows_of(values, span), None, 0, offset_by(locate, span.start), names
            )
            with projection.backend.active():
                return self._checked(operation, projection, block, output)

        if n * width <= SMALL_ENTRIES or not on_host:
            return deliver(run(slice(0, n)), result_backend)
        result = np.empty((n, *run(slice(0, 0)).shape[1:]), output)

        def store(span: slice) -> None:
            result[span] = to_host(run(span))

        entries = backend.tuning.block_bytes if backend.is_gpu else SLAB_ENTRIES
        stored = values.nnz // n if is_sparse(values) else width
        longest = max(1, entries // max(stored, math.prod(result.shape[1:])))
        workers = backend.workers()
        for _ in backend.map(store, spans(n, even_length(n, longest, workers)), workers):
            pass
        return deliver(result, result_backend)

    def _checked(
        self, operation: Operation, projection: Projection, block: Batch, output: Precision
    ) -> Array:
        result = _compute(operation, projection, block.values, output)
        if projection.backend.all_finite(result):
            return result
        missing = self.fitted.missing
        block.refuse_nonfinite(REMEDY if missing == "error" else None)
        gaps = block.rows_with("isnan")
        imputes = missing == "impute" and operation != "rows" and gaps.any()
        if imputes or operation == "distances":  # a wild row's squares may also need float64
            result, gaps = self._with_gaps_filled(operation, block, output)
        if not np.isfinite(to_host(result)[~gaps]).all():
            raise InputError(
                f"The result overflows {output}: these rows are far outside the range of the "
                "fitted data. Check their units, or pass them as float64."
            )
        return result

    def _with_gaps_filled(
        self, operation: Operation, block: Batch, output: Precision
    ) -> tuple[HostArray, HostArray]:
        """The result on the host, and which of its rows are NaN for want of any value."""
        with HOST.active():
            filled = np.array(HOST.kernels.dense(block.shifted(None)))
            holes = np.isnan(filled)
            self._filler.fill(filled, holes)
            on_host = self._projection(operation, HOST, "float64")
            result = _compute(operation, on_host, filled, output)
        if operation != "distances":
            return result, np.zeros(len(holes), bool)
        result[:, HAS_GAPS] = holes.any(axis=1)
        from_filling = result[:, HAS_GAPS] * self._filler.least_noise * result[:, T_SQUARED]
        result[:, Q] = np.maximum(result[:, Q] - from_filling, 0)
        result[:, GAP_SHARE] = holes.mean(axis=1)
        result[:, UNSEEN_Q] = holes @ self._residual_variances
        empty = holes.all(axis=1)
        result[np.ix_(empty, [T_SQUARED, Q])] = np.nan
        return result, empty

    @functools.cached_property
    def _filler(self) -> _gaps.GapFiller:
        return _gaps.GapFiller(self.fitted)

    @functools.cached_property
    def _residual_variances(self) -> HostArray:
        return _noise.column_variances(self.fitted)


def _cancels_in_float32(fitted: Fitted, whiten: bool, residuals: bool) -> bool:
    if residuals and fitted.residual_moments[0] < FLOAT32_RESIDUAL:
        return True
    if not whiten:
        return False
    near_floor = np.sqrt(fitted.explained_variance) < FLOAT32_FLOORS * fitted.floors
    return bool((near_floor & fitted.resolved).any())


def _distances(projection: Projection, values: Array) -> Array:
    xp = projection.backend.xp
    scores = projection.scores(values)
    t_squared = xp.sum(scores**2, axis=1)
    q = projection.residuals(values, scaled=True)
    no_gaps = xp.zeros_like(q)
    return xp.stack([t_squared, q, scores[:, 0], no_gaps, no_gaps, no_gaps], axis=1)


def _compute(
    operation: Operation, projection: Projection, values: Array, output: Precision
) -> Array:
    backend = projection.backend
    if values.shape[0] == 0:
        k, p = projection.subspace.components.shape
        tail = {"scores": (k,), "errors": (), "distances": (len(DISTANCE_COLUMNS),)}.get(
            operation, (p,)
        )
        return backend.at(output).zeros((0, *tail), output)
    if operation == "errors":
        result = projection.residuals(values, scaled=False)
    elif operation == "rows":
        result = projection.rows(values)
    elif operation == "reconstruction":
        result = projection.rows(projection.scores(values))
    elif operation == "distances":
        result = _distances(projection, values)
    else:
        result = projection.scores(values)
    return backend.at(output).put(result, output)
