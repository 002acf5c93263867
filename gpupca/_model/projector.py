"""Running a formula of a model on a batch: in which precision, and with what checks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from gpupca._backends import (
    HOST,
    Array,
    Backend,
    HostArray,
    Precision,
    ShiftedRows,
    element_of,
    to_host,
)
from gpupca._core.projection import Projection
from gpupca._errors import InputError, Option
from gpupca._inputs import map_rows
from gpupca._model.fitted import Fitted
from gpupca._model.gaps import GapFiller
from gpupca._prepare.mark import Mark
from gpupca._prepare.step import Preparation
from gpupca._rows.layout import Expected, Provenance
from gpupca._rows.mapping import Output, RowFunction
from gpupca._rows.nonfinite import refuse_nonfinite, rows_with
from gpupca._rows.source import Batch

FLOAT32_RESIDUAL = 1e-4  # derived: the least share of the variance that float32 gets to 4 digits
FLOAT32_FLOORS = 100  # chosen: how far above its floor a score must be to be whitened in float32
FEW_ENTRIES = 1 << 17  # chosen: opening a source is a fifth of the time for so many
REMEDY = (
    "Remove or fill it, or fit with ",
    Option("missing", "impute"),
    " to project rows that have gaps.",
)

Formula = Callable[[Projection, Array], Array]
"""Gives a result for each of the prepared rows."""
BatchFunction = Callable[[Any, Batch], Array]
"""A function of `operations.py`. It takes a projector, which may be a traced one."""


class Needs(IntEnum):
    """What a formula asks of float32. Where that cannot give it, the work is in float64."""

    KERNELS = 0
    MATMUL = 1
    """The array library's own products too, which a global setting may round."""
    RESIDUALS = 2
    """And residuals that rounding does not drown."""
    FLOAT64 = 3


class Projector:
    """A model, ready to be applied to rows or, if it `takes_scores`, to scores."""

    def __init__(self, fitted: Fitted, engine: Backend, takes_scores: bool = False) -> None:
        """`engine` takes large batches of host data: the CPU, or the GPU that was asked for."""
        self.fitted = fitted
        self.engine = engine
        self.takes_scores = takes_scores
        self._projections: dict[tuple[Any, ...], Projection] = {}
        self.kept: dict[Any, Any] = {}
        """For what other functions work out from the model alone."""
        self._plain_projections: dict[np.dtype[Any], Projection | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Projector, (self.fitted, HOST, self.takes_scores)  # that process may have no GPU

    def changed(self, **figures: Any) -> Projector:
        """For the model with these fields of `Fitted` replaced."""
        return Projector(self.fitted._replace(**figures), self.engine, self.takes_scores)

    @functools.cached_property
    def of_scores(self) -> Projector:
        """Scores are not prepared, and their gaps are not filled."""
        missing = "error" if self.fitted.missing == "error" else "drop"
        fitted = self.fitted._replace(preparation=Preparation(), missing=missing)
        return Projector(fitted, self.engine, takes_scores=True)

    @functools.cached_property
    def width(self) -> int:
        """Of what it takes, once that is prepared."""
        k, p = self.fitted.components.shape
        return k if self.takes_scores else p

    @functools.cached_property
    def expected(self) -> Expected:
        """How new data is matched to the model."""
        fitted = self.fitted
        provenance = Provenance(missing_codes=fitted.missing_codes, decimal=fitted.decimal)
        if fitted.sample_dims:
            provenance = provenance._replace(
                dimensions=fitted.dimensions, sample_dims=fitted.sample_dims
            )
        if self.takes_scores:
            return Expected(fitted.score_names, provenance, are_scores=True)
        preparation = fitted.preparation
        # Values that mean missing would not be recognized once an origin was subtracted.
        takes_origin = fitted.center and preparation.find(Mark) is None
        return Expected(
            names=fitted.feature_names,
            provenance=provenance._replace(
                vector_column=fitted.vector_column,
                batch_item=fitted.batch_item,
                dimensions=fitted.dimensions,
            ),
            positions=preparation.input_positions,
            mean=fitted.mean if takes_origin else None,
        )

    def map(
        self, function: BatchFunction, data: Any, output: Output, feature_axes: int | None = None
    ) -> Any:
        """The function's result for each row, of the kind that the data is."""
        return map_rows(self.row_function(function, output, feature_axes), data)

    def few_rows(self, formula: Formula, data: HostArray) -> HostArray | None:
        """The results for a few NumPy rows, which need no source. None leaves them to `map`."""
        if data.size > FEW_ENTRIES or not data.size:
            return None
        if data.dtype not in self._plain_projections:
            self._plain_projections[data.dtype] = self._plain_projection(data.dtype)
        projection = self._plain_projections[data.dtype]
        if projection is None or data.ndim != 2 or data.shape[1] != self.width:
            return None
        result = _quietly(formula, projection, data)
        return result if math.isfinite(np.vdot(result, result)) else None

    @np.errstate(all="ignore")
    def _plain_projection(self, dtype: np.dtype[Any]) -> Projection | None:
        """One that takes rows of this type as they are, and answers in it."""
        fitted = self.fitted
        if (
            dtype not in (np.float32, np.float64)
            or fitted.preparation.steps
            or fitted.feature_shape
        ):
            return None
        precision = element_of(dtype).precision
        projection = self._projection(HOST, precision, fitted.whiten, Needs.KERNELS)
        return projection if projection.precision == precision else None

    def row_function(
        self, function: BatchFunction, output: Output, feature_axes: int | None = None
    ) -> RowFunction:
        compute = functools.partial(self.about_origin, function, output.is_rows)
        row_function = RowFunction(compute, self.expected, output, self.engine)
        if feature_axes is None and not self.fitted.feature_shape:
            return row_function
        return self._with_axes(row_function, feature_axes)

    def _with_axes(self, function: RowFunction, feature_axes: int | None) -> RowFunction:
        """The function for arrays of any number of axes."""
        fitted = self.fitted
        expected = function.expected
        output = function.output
        shape = fitted.feature_shape if len(fitted.feature_shape) > 1 else ()
        if self.takes_scores:
            return function._replace(expected=expected._replace(feature_axes=1))
        if fitted.preparation.input_width is not None:  # the features no longer lie as they did
            output = output._replace(is_rows=False)
        feature_axes = feature_axes or len(fitted.feature_shape)
        if feature_axes != len(shape):
            shape = ()
        provenance = expected.provenance._replace(feature_shape=shape)
        expected = expected._replace(feature_axes=feature_axes, provenance=provenance)
        return function._replace(expected=expected, output=output)

    def about_origin(self, function: BatchFunction, gives_rows: bool, batch: Batch) -> Array:
        """Apply the function. Its batch may have had an origin subtracted, to keep its digits."""
        origin = batch.origin
        if origin is None:
            return function(self, batch)
        fitted = self.fitted
        moved = self.changed(
            mean=fitted.mean - origin, preparation=fitted.preparation.moved(-origin)
        )
        result = function(moved, batch)
        return to_host(result) + origin if gives_rows else result

    def evaluate(
        self,
        formula: Formula,
        batch: Batch,
        dtype: Precision | None = None,
        *,
        whiten: bool = False,
        needs: Needs = Needs.KERNELS,
        is_checked: bool = True,
    ) -> Array:
        """Prepare the rows, and compute. By default the result has the precision of the rows.

        Unless `is_checked`, a row that is not finite gives a result that is not, and no error.
        """
        dtype = dtype or batch.precision
        batch = self.prepared(batch)
        result = self.compute(formula, batch, dtype, whiten, needs)
        if batch.backend.all_finite(result):
            return result
        if is_checked:
            self.refuse_nonfinite(batch)
        gaps = rows_with(batch, "isnan")
        if self.fitted.missing == "impute" and gaps.any():
            filled, _ = self.filled(batch)
            result = self.compute(formula, filled, dtype, whiten, needs)
            gaps[:] = False
        if is_checked:
            refuse_overflow(to_host(result)[~gaps], dtype)
        return result

    def prepared(self, batch: Batch) -> Batch:
        """The rows after the model's steps. Messages then name the model's features."""
        preparation = self.fitted.preparation
        width = batch.values.shape[1]
        positions = preparation.positions(width)
        if width != self.width and positions is None:
            raise self._wrong_width(width)
        if not self.takes_scores:
            places = None if positions is None else tuple(positions.tolist())
            names = self.fitted.feature_names or places
            batch = batch if batch.names is names else batch._replace(names=names)
        if not preparation.steps:
            return batch
        edited = preparation.edited(batch.values)
        return (
            preparation.apply_to_batch(batch) if edited is None else batch._replace(values=edited)
        )

    def compute(
        self, formula: Formula, batch: Batch, dtype: Precision, whiten: bool, needs: Needs
    ) -> Array:
        """For prepared rows, with no checks."""
        values = batch.values
        precision = batch.precision
        if needs is Needs.FLOAT64 or self.fitted.preparation.needs_float64:
            precision = "float64"
        key = (batch.backend.identity, precision, whiten, needs)
        if key not in self._projections:
            self._projections[key] = self._projection(batch.backend, precision, whiten, needs)
        projection = self._projections[key]
        backend = projection.backend.at(dtype)
        if not values.shape[0]:  # no kernel takes that, so a row of zeros shows the result's shape
            row = formula(
                projection, projection.backend.zeros((1, self.width), projection.precision)
            )
            return backend.zeros((0, *row.shape[1:]), dtype)
        return backend.put(formula(projection, values), dtype)

    def _projection(
        self, backend: Backend, precision: Precision, whiten: bool, needs: Needs
    ) -> Projection:
        fitted = self.fitted
        subspace = fitted.subspace(whiten)
        if fitted.column_variances is not None:
            subspace = subspace._replace(spread=np.sqrt(fitted.column_variances))
        multiplier = backend if needs >= Needs.MATMUL else backend.kernels
        if precision == "float32" and (
            cancels_in_float32(fitted, whiten, residuals=needs >= Needs.RESIDUALS)
            or not subspace.fits_float32()
            or not multiplier.multiplies_in_float32()
        ):
            precision = "float64"
        return Projection(subspace, backend.at(precision), precision)

    def refuse_nonfinite(self, batch: Batch) -> None:
        """Name the first infinity, or the first gap if the model takes none."""
        refuse_nonfinite(batch, REMEDY if self.fitted.missing == "error" else None)

    def filled(self, batch: Batch) -> tuple[Batch, HostArray]:
        """The rows in float64 on the host, with their gaps filled, and where those were."""
        values = np.array(HOST.kernels.dense(ShiftedRows(batch.values)))
        holes = np.isnan(values)
        self.filler.fill(values, holes)
        return batch._replace(backend=HOST, values=values), holes

    @functools.cached_property
    def filler(self) -> GapFiller:
        return GapFiller(self.fitted)

    def _wrong_width(self, width: int) -> InputError:
        what = "components" if self.takes_scores else "features"
        full_width = self.fitted.preparation.input_width
        among = "" if full_width is None else f", taken from {full_width} columns"
        return InputError(
            f"The data has {width} columns, and the model has {self.width} {what}{among}. "
            "Pass rows with those columns, in the same order."
        )


@np.errstate(all="ignore")
def _quietly(formula: Formula, projection: Projection, values: Array) -> Array:
    return formula(projection, values)


def refuse_overflow(result: HostArray, dtype: Precision) -> None:
    if not np.isfinite(result).all():
        raise InputError(
            f"The result overflows {dtype}: these rows are far outside the range of the "
            "fitted data. Check their units, or pass them as float64."
        )


def cancels_in_float32(fitted: Fitted, whiten: bool, residuals: bool) -> bool:
    if residuals and fitted.residual_moments[0] < FLOAT32_RESIDUAL:
        return True
    if not whiten:
        return False
    near_floor = np.sqrt(fitted.explained_variance) < FLOAT32_FLOORS * fitted.floors
    return bool((near_floor & fitted.resolved).any())
