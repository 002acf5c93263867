"""Running a fitted model over rows: on which backend, in which precision, and with what checks."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpupca._backends import (
    HOST,
    REUSED_BYTES,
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
from gpupca._errors import InputError, Option
from gpupca._io import TableDefaults
from gpupca._model import noise
from gpupca._model.fitted import Fitted
from gpupca._model.gaps import GapFiller
from gpupca._model.operations import (
    GAP_SHARE,
    HAS_GAPS,
    T_SQUARED,
    UNSEEN_Q,
    Distances,
    InverseTransform,
    Operation,
    Q,
    RotatedScores,
)
from gpupca._rows.batch import Batch, offset_by
from gpupca._rows.inputs import map_rows
from gpupca._rows.mapping import RowFunction
from gpupca._rows.matrix import Matrix, rows_of, take_joined
from gpupca._rows.preparation import NO_PREPARATION
from gpupca._rows.resident import even_length

FLOAT32_RESIDUAL = 1e-4  # derived: the least share of the variance that float32 gets to 4 digits
FLOAT32_FLOORS = 100  # chosen: how far above its floor a score must be to be whitened in float32
SMALL_ENTRIES = 1 << 19  # chosen: too few to be worth threads
UPLOAD_ENTRIES = 1 << 23  # chosen: too few to be worth a GPU
BATCH_ENTRIES = 1 << 22  # chosen: for one worker on the CPU
NARROWED_ENTRIES = 1 << 18  # chosen: of a float64 batch whose result is kept in float32
REMEDY = (
    "Remove or fill it, or fit with ",
    Option("missing", "impute"),
    " to project rows that have gaps.",
)


class Projector:
    """Applies an `Operation` to any kind of input."""

    def __init__(self, fitted: Fitted, engine: Backend) -> None:
        """`engine` takes large batches of host data: the CPU, or the GPU that was asked for."""
        self.fitted = fitted
        self.engine = engine
        self._projections: dict[tuple[Any, ...], Projection] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Projector, (self.fitted, HOST)  # the other process may have no GPU

    @functools.cached_property
    def table_defaults(self) -> TableDefaults:
        """How the fitted tables were read, which holds for later ones too."""
        fitted = self.fitted
        columns = (fitted.vector_column,) if fitted.vector_column else fitted.feature_names or ()
        return TableDefaults(fitted.missing_codes, fitted.decimal, columns=columns)

    @functools.cached_property
    def for_complete_rows(self) -> Projector:
        """The one that fills gaps from the rest of their rows, and that judges rows."""
        if self.fitted.missing != "mean":
            return self
        from gpupca._stats.complete_data import for_complete_rows

        return Projector(for_complete_rows(self.fitted), self.engine)

    def map(self, operation: Operation, data: Any) -> Any:
        """The operation's result for each row, of the kind that the data is."""
        return map_rows(self.row_function(operation), data)

    def row_function(self, operation: Operation) -> RowFunction:
        fitted = self.fitted
        takes_rows = not operation.takes_scores
        preparation = operation.preparation
        # Values that mean missing would not be recognized once an origin was subtracted.
        takes_origin = fitted.center and takes_rows and not preparation.na
        function = RowFunction(
            functools.partial(self.apply, operation),
            operation.input_names(),
            operation.output_names if operation.answers_frames_in_kind else None,
            needs_names=takes_rows,
            mean=fitted.mean if takes_origin else None,
            apply_about=functools.partial(self.apply_about, operation),
            table_defaults=self.table_defaults,
            vector_column=fitted.vector_column if takes_rows else "",
            input_positions=preparation.positions(preparation.input_width),
            batch_item=fitted.batch_item if takes_rows else "",
            gives_rows=operation.gives_rows,
            dimensions=fitted.dimensions if takes_rows else (),
        )
        if isinstance(operation, InverseTransform):
            function = function._replace(apply_to_only=functools.partial(self._of_only, operation))
        if operation.feature_axes is None and not fitted.feature_shape:
            return function
        return _with_axes(function, operation)

    def _of_only(self, operation: InverseTransform, names: tuple[str, ...]) -> Callable[..., Array]:
        narrowed = operation.of_only(names)
        return functools.partial(Projector(narrowed.fitted, self.engine).apply, narrowed)

    def _projection(
        self, operation: Operation, backend: Backend, precision: Precision
    ) -> Projection:
        whiten = operation.whitens
        residuals = operation.has_residuals
        if operation.needs_float64 or operation.preparation.needs_float64:
            precision = "float64"
        uses_matmul = residuals or isinstance(operation, RotatedScores)  # others use only kernels
        key = (backend.identity, precision, whiten, residuals, uses_matmul)
        if key not in self._projections:
            subspace = self.fitted.subspace(whiten)
            if self.fitted.column_variances is not None:
                subspace = subspace._replace(spread=np.sqrt(self.fitted.column_variances))
            if precision == "float32" and cancels_in_float32(self.fitted, whiten, residuals):
                precision = "float64"
            multiplier = backend if uses_matmul else backend.kernels
            with backend.active():
                if precision == "float32" and not (
                    subspace.fits_float32() and multiplier.multiplies_in_float32()
                ):
                    precision = "float64"
                self._projections[key] = Projection(subspace, backend.at(precision), precision)
        return self._projections[key]

    def apply_about(
        self,
        operation: Operation,
        origin: HostArray | None,
        matrix: Matrix,
        locate: Callable[[int], str],
    ) -> Array:
        """For rows from which an origin was subtracted, to keep their digits."""
        if origin is None:
            return self.apply(operation, matrix, locate)
        operation = copy.copy(operation)
        operation.fitted = self.fitted._replace(
            mean=self.fitted.mean - origin, preparation=self.fitted.preparation.moved(-origin)
        )
        result = Projector(operation.fitted, self.engine).apply(operation, matrix, locate)
        return result + origin if operation.gives_rows else result

    def apply(self, operation: Operation, matrix: Matrix, locate: Callable[[int], str]) -> Array:
        """For one matrix. `locate` names a row of it in a message."""
        result = self._apply(operation, matrix, locate)
        if not matrix.result_backend.is_gpu:
            backend = self.engine if matrix.backend.is_host else matrix.backend
            backend.give_back_memory(beyond=REUSED_BYTES)
        return result

    def _apply(self, operation: Operation, matrix: Matrix, locate: Callable[[int], str]) -> Array:
        values, backend, result_backend, names = matrix
        n, width = values.shape
        preparation = operation.preparation
        if width != operation.input_width and preparation.positions(width) is None:
            raise _wrong_width(operation, width)
        precision = element_of(values.dtype).precision
        names = names if operation.takes_scores else self.fitted.feature_names
        on_host = backend.is_host
        if on_host and n * width >= UPLOAD_ENTRIES:
            backend = self.engine
        output: Precision = "float64" if operation.gives_float64 else precision
        if operation.dtype is not None:
            output = operation.dtype
            precision = max(precision, output)
        projection = self._projection(operation, backend, precision)
        is_narrowed = operation.dtype == "float32" and projection.precision == "float64"

        def run(span: slice) -> Array:
            batch = Batch(
                backend, rows_of(values, span), None, 0, offset_by(locate, span.start), names
            )
            with projection.backend.active():
                if preparation is NO_PREPARATION:
                    return self._compute_and_check(operation, projection, batch, output)
                return self._prepare_and_compute(operation, projection, batch, output)

        if n * width <= SMALL_ENTRIES or not (on_host or is_narrowed):
            return deliver(run(slice(0, n)), result_backend)
        if not on_host:
            results = [run(span) for span in spans(n, max(1, BATCH_ENTRIES // width))]
            with backend.active():
                return deliver(take_joined(results), result_backend)
        result = np.empty((n, *operation.row_shape()), output)

        def store(span: slice) -> None:
            result[span] = to_host(run(span))

        entries = backend.tuning.block_bytes if backend.is_gpu else BATCH_ENTRIES
        if is_narrowed and not backend.is_gpu:
            entries = NARROWED_ENTRIES
        stored = values.nnz // n if is_sparse(values) else width
        longest = max(1, entries // max(stored, math.prod(result.shape[1:])))
        workers = backend.workers()
        for _ in backend.map(store, spans(n, even_length(n, longest, workers)), workers):
            pass
        return deliver(result, result_backend)

    def _prepare_and_compute(
        self, operation: Operation, projection: Projection, batch: Batch, output: Precision
    ) -> Array:
        preparation = operation.preparation
        positions = preparation.positions(batch.values.shape[1])
        if batch.names is None and positions is not None:
            batch = batch._replace(names=tuple(positions.tolist()))
        marked = batch._replace(values=preparation.mark_missing(preparation.select(batch.values)))
        if preparation.upper is not None and operation.checks_rows:
            marked.refuse_infinite()  # which clipping would hide
        batch = marked._replace(values=preparation.fill_and_clip(marked.values))
        return self._compute_and_check(operation, projection, batch, output)

    def _compute_and_check(
        self, operation: Operation, projection: Projection, batch: Batch, output: Precision
    ) -> Array:
        result = _compute(operation, projection, batch.values, output)
        if projection.backend.all_finite(result):
            return result
        missing = "impute" if operation.fills_gaps else self.fitted.missing
        if operation.checks_rows:
            batch.refuse_nonfinite(REMEDY if missing == "error" else None)
        gaps = batch.rows_with("isnan")
        imputes = missing == "impute" and not operation.takes_scores and gaps.any()
        # The squares of a wild row may also need float64.
        if imputes or isinstance(operation, Distances):
            result, gaps = self._fill_and_compute(operation, batch, output)
        if operation.checks_rows and not np.isfinite(to_host(result)[~gaps]).all():
            raise InputError(
                f"The result overflows {output}: these rows are far outside the range of the "
                "fitted data. Check their units, or pass them as float64."
            )
        return result

    def _fill_and_compute(
        self, operation: Operation, batch: Batch, output: Precision
    ) -> tuple[HostArray, HostArray]:
        """The result on the host, and which of its rows are NaN for want of any value."""
        with HOST.active():
            filled = np.array(HOST.kernels.dense(batch.shifted(None)))
            holes = np.isnan(filled)
            self._filler.fill(filled, holes)
            on_host = self._projection(operation, HOST, "float64")
            result = _compute(operation, on_host, filled, output)
        if not isinstance(operation, Distances):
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
    def _filler(self) -> GapFiller:
        return GapFiller(self.fitted)

    @functools.cached_property
    def _residual_variances(self) -> HostArray:
        return noise.residual_column_variances(self.fitted)


def _with_axes(function: RowFunction, operation: Operation) -> RowFunction:
    """The function for arrays of any number of axes."""
    fitted = operation.fitted
    shape = fitted.feature_shape if len(fitted.feature_shape) > 1 else ()
    function = function._replace(keeps_axes=operation.keeps_axes)
    if operation.takes_scores:
        has_all_features = math.prod(shape) == len(fitted.mean)
        is_in_order = fitted.preparation.input_width is None
        output_shape = shape if has_all_features and is_in_order else ()
        return function._replace(feature_axes=1, output_shape=output_shape)
    if fitted.preparation.input_width is not None:  # the features no longer lie as they did
        function = function._replace(gives_rows=False)
    feature_axes = operation.feature_axes or len(fitted.feature_shape)
    if feature_axes != len(shape):
        shape = ()
    return function._replace(feature_axes=feature_axes, feature_shape=shape)


def _wrong_width(operation: Operation, width: int) -> InputError:
    what = "components" if operation.takes_scores else "features"
    full_width = operation.preparation.input_width
    among = "" if full_width is None else f", taken from {full_width} columns"
    return InputError(
        f"The data has {width} columns, and the model has {operation.input_width} {what}{among}. "
        "Pass rows with those columns, in the same order."
    )


def cancels_in_float32(fitted: Fitted, whiten: bool, residuals: bool) -> bool:
    if residuals and fitted.residual_moments[0] < FLOAT32_RESIDUAL:
        return True
    if not whiten:
        return False
    near_floor = np.sqrt(fitted.explained_variance) < FLOAT32_FLOORS * fitted.floors
    return bool((near_floor & fitted.resolved).any())


def _compute(
    operation: Operation, projection: Projection, values: Array, output: Precision
) -> Array:
    backend = projection.backend
    if values.shape[0] == 0:
        return backend.at(output).zeros((0, *operation.row_shape()), output)
    return backend.at(output).put(operation.compute(projection, values), output)
