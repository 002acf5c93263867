"""The model's formulas in the caller's own array library, so that gradients and traces follow.

The work is in float64 where the device has it, which no autocast or TF32 setting touches.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpupca._backends import Array, Backend, HostArray, element_of, namespace, tracing
from gpupca._core.pca import perpendicular
from gpupca._errors import InputError
from gpupca._model import deploy
from gpupca._model.fitted import Fitted
from gpupca._model.gaps import GapFiller
from gpupca._model.operations import Operation
from gpupca._model.projector import Projector
from gpupca._rows.axes import split_shape
from gpupca._rows.mapping import rows_of_batch
from gpupca._rows.preparation import Preparation, codes_in


def apply(projector: Projector, operation: Operation, X: Any) -> Any:
    """By the formulas here if a gradient or a trace is being recorded, else by the projector."""
    if type(X) is np.ndarray:
        return projector.map(operation, X)
    if tracing.is_compiled(X) and deploy.is_traceable(operation, X):
        return deploy.trace_scores(operation, X)
    if tracing.is_recorded(X):
        return tracing.uncompiled(_apply_to_axes)(projector, operation, X)
    if not _holds_recorded(X):
        return projector.map(operation, X)
    if isinstance(X, Mapping):
        return apply(projector, operation, rows_of_batch(projector.row_function(operation), X))
    if X[0].ndim >= 2:
        return [apply(projector, operation, batch) for batch in X]
    return apply(projector, operation, namespace(X[0]).stack(X))


def _holds_recorded(X: Any) -> bool:
    """Whether this is a dict, or a list of arrays, of which one is being recorded."""
    if isinstance(X, Mapping):
        return any(map(tracing.is_recorded, X.values()))
    lists_arrays = isinstance(X, list | tuple) and len(X) > 0 and hasattr(X[0], "ndim")
    return lists_arrays and any(map(tracing.is_recorded, X))


def refuse_recorded(X: Any) -> None:
    """For `fit_transform`, whose gradient would lack the fit's own dependence on the rows."""
    # While torch.compile follows this code, every tensor looks recorded.
    if tracing.uncompiled(lambda: tracing.is_recorded(X) or _holds_recorded(X))():
        raise InputError(
            "A gradient or a trace of these rows is being recorded, and it cannot pass through "
            "the fit in fit_transform. If you need none, pass X.detach(). To hold the model "
            "fixed, use fit(X).transform(X); with JAX, fit outside the traced function."
        )


def _apply_to_axes(projector: Projector, operation: Operation, X: Array) -> Array:
    function = projector.row_function(operation)
    if function.feature_axes is None or not X.ndim:
        return _apply_recorded(projector, operation, X)
    with tracing.constants_allowed():
        leading, features = split_shape(X.shape, function.feature_axes_of(X) or 1)
        xp = namespace(X)
        result = _apply_recorded(projector, operation, xp.reshape(X, (-1, math.prod(features))))
        return xp.reshape(result, function.result_shape(leading, features, result.shape))


def _apply_recorded(projector: Projector, operation: Operation, X: Array) -> Array:
    """What the projector gives, with the same errors wherever the values are known."""
    fitted = projector.fitted
    known = tracing.concrete(X)
    backend = Backend(namespace(X), tracing.device_of(X))
    with tracing.constants_allowed(), backend.active():
        preparation = operation.preparation
        positions = preparation.positions(X.shape[-1]) if X.ndim else None
        if X.ndim not in (1, 2) or (X.shape[-1] != operation.input_width and positions is None):
            projector.map(operation, np.broadcast_to(0.0, tuple(map(int, X.shape))))  # raises
        xp = backend.xp
        fills_gaps = fitted.missing == "impute"
        if fills_gaps and known is not None and not preparation.na:
            fills_gaps = bool(xp.any(xp.isnan(known)))
        formulas = DifferentiableFormulas(fitted, backend, operation.whitens, fills_gaps)
        output = formulas.precision if operation.gives_float64 else element_of(X.dtype).precision
        output = operation.dtype or output
        rows = formulas.prepared(X[None, :] if X.ndim == 1 else X, preparation)
        result = operation.compute(formulas, rows)
        if backend.has_float64:
            result = xp.astype(result, backend.dtype(output))
        if known is not None and not xp.all(xp.isfinite(result)):
            projector.map(operation, known)  # raises, unless the model lets gaps through
        return result[0, ...] if X.ndim == 1 else result


class DifferentiableFormulas:
    def __init__(self, fitted: Fitted, backend: Backend, whiten: bool, fills_gaps: bool) -> None:
        self.fills_gaps = fills_gaps
        self.fitted = fitted
        self.backend = backend
        self.precision = "float64" if backend.has_float64 else "float32"
        subspace = fitted.subspace(whiten)
        if not (backend.has_float64 or subspace.fits_float32()):
            raise InputError(
                "This model's units are beyond the range of float32, and these arrays have no "
                "float64. Enable float64, or fit the data in units nearer to 1."
            )
        self.gains = subspace.gains
        self.components = self.constant(fitted.components)
        self.scale = self.constant(fitted.scale)
        # In two parts, since one float32 cannot hold a large mean to within the spread.
        rounded = fitted.mean.astype(self.precision)
        self.shift = self.constant(rounded)
        self.rest = self.constant(fitted.mean - rounded)

    def constant(self, values: HostArray) -> Array:
        return self.backend.xp.asarray(values.astype(self.precision), device=self.backend.device)

    def prepared(self, rows: Array, preparation: Preparation) -> Array:
        """In the working precision. No gradient reaches a value that is filled or clipped."""
        xp = self.backend.xp
        positions = preparation.positions(rows.shape[1])
        if positions is not None:
            indices = xp.asarray(positions.tolist(), device=self.backend.device)
            rows = xp.take(rows, indices, axis=1)
        codes = codes_in(element_of(rows.dtype), preparation.na)
        given = rows
        rows = xp.astype(rows, self.backend.dtype(self.precision))
        for code in codes:
            rows = xp.where(given == code, math.nan, rows)
        if preparation.fill is not None:
            rows = xp.where(xp.isnan(rows), self.constant(preparation.fill), rows)
        # An infinity stays, so that it is reported.
        if preparation.lower is not None:
            lower = self.constant(preparation.lower)
            rows = xp.where((rows < lower) & xp.isfinite(rows), lower, rows)
        if preparation.upper is not None:
            upper = self.constant(preparation.upper)
            rows = xp.where((rows > upper) & xp.isfinite(rows), upper, rows)
        return rows

    def standardized(self, rows: Array) -> Array:
        return (rows - self.shift - self.rest) / self.scale

    def in_units(self, standardized: Array) -> Array:
        return standardized * self.scale + self.rest + self.shift

    def completed(self, values: Array) -> Array:
        return self.filled(values) if self.fills_gaps else self.standardized(values)

    def scores(self, values: Array) -> Array:
        return self.completed(values) @ self.components.T * self.constant(self.gains)

    def residuals(self, values: Array, *, scaled: bool) -> Array:
        residuals = perpendicular(self.completed(values), self.components)
        if not scaled:
            residuals = residuals * self.scale
        return self.backend.xp.sum(residuals**2, axis=1)

    def rows(self, scores: Array) -> Array:
        inverse = np.divide(1, self.gains, out=np.zeros_like(self.gains), where=self.gains > 0)
        return self.in_units((scores * self.constant(inverse)) @ self.components)

    def filled(self, rows: Array) -> Array:
        """Standardized rows with their gaps filled as `GapFiller` does, by one solve a row.

        With D the directions, R the noise over their variances and O a row's observed cells,
        the gaps take their values from D'c, where (R + (I - R) D O D') c = (I - R) D O x.
        """
        xp = self.backend.xp
        filler = GapFiller(self.fitted)
        directions = self.constant(filler.directions)
        shrunk = self.constant((1 - filler.noise_ratios)[:, None] * filler.directions)
        ratios = self.constant(np.diag(filler.noise_ratios))
        # A ridge of one rounding keeps a row with few observed cells from being singular.
        ridge = self.constant(np.eye(len(filler.noise_ratios)) * np.finfo(self.precision).eps)
        varies = self.constant(filler.varies) > 0

        gaps = xp.isnan(rows)
        known = xp.where(gaps, 0.0, self.standardized(rows))
        holes = gaps & varies
        matrix = xp.where(holes[:, None, :], 0.0, shrunk) @ directions.T
        matrix = matrix + ratios + ridge * matrix
        right = xp.where(varies, known, 0.0) @ shrunk.T
        scores = xp.linalg.solve(matrix, right[:, :, None])[:, :, 0]
        return xp.where(holes, scores @ directions, known)
