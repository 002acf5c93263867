"""A model's functions in the caller's own array library, so that gradients and traces follow.

The work is in float64 where the device has it, which no autocast or TF32 setting touches.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpupca._backends import Array, Backend, Precision, namespace, tracing
from gpupca._core.projection import TracedProjection
from gpupca._errors import InputError
from gpupca._inputs import map_rows
from gpupca._model.fitted import Fitted
from gpupca._model.gaps import GapFiller
from gpupca._model.projector import BatchFunction, Formula, Projector
from gpupca._prepare.mark import Mark
from gpupca._rows.axes import split_shape
from gpupca._rows.items import rows_of_batch
from gpupca._rows.mapping import Output, RowFunction
from gpupca._rows.source import Batch


def apply(
    projector: Projector,
    function: BatchFunction,
    X: Any,
    output: Output,
    feature_axes: int | None = None,
) -> Any:
    """Map a function of `operations.py` over any input, whether or not that is being recorded."""
    is_array_of_numpy = type(X) is np.ndarray
    if not is_array_of_numpy and tracing.is_recorded(X):
        return tracing.uncompiled(_apply_to_axes)(projector, function, X, output, feature_axes)
    if is_array_of_numpy or not _holds_recorded(X):
        return projector.map(function, X, output, feature_axes)
    if isinstance(X, Mapping):
        expected = projector.row_function(function, output, feature_axes).expected
        return apply(projector, function, rows_of_batch(X, expected), output, feature_axes)
    if X[0].ndim >= 2:
        return [apply(projector, function, batch, output, feature_axes) for batch in X]
    return apply(projector, function, namespace(X[0]).stack(X), output, feature_axes)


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


def _apply_to_axes(
    projector: Projector,
    function: BatchFunction,
    X: Array,
    output: Output,
    feature_axes: int | None,
) -> Array:
    row_function = projector.row_function(function, output, feature_axes)
    expected = row_function.expected
    if expected.feature_axes is None or not X.ndim:
        return _apply_to_rows(projector, function, X, row_function)
    with tracing.constants_allowed():
        leading, features = split_shape(X.shape, expected.feature_axes_of(X) or 1)
        rows = namespace(X).reshape(X, (-1, math.prod(features)))
        result = _apply_to_rows(projector, function, rows, row_function)
        return row_function.output.shaped(result, leading, features)


def _apply_to_rows(
    projector: Projector, function: BatchFunction, X: Array, untraced: RowFunction
) -> Array:
    """What `untraced` gives, with the same errors wherever the values are known."""
    known = tracing.concrete(X)
    backend = Backend(namespace(X), tracing.device_of(X))
    with tracing.constants_allowed(), backend.active():
        positions = projector.fitted.preparation.positions(X.shape[-1]) if X.ndim else None
        if X.ndim not in (1, 2) or (X.shape[-1] != projector.width and positions is None):
            map_rows(untraced, np.broadcast_to(0.0, tuple(map(int, X.shape))))  # raises
        rows = X[None, :] if X.ndim == 1 else X
        result = function(_TracedProjector(projector.fitted, known), Batch(backend, rows))
        if known is not None and not backend.xp.all(backend.xp.isfinite(result)):
            map_rows(untraced, known)  # raises, unless the model lets gaps through
        return result[0, ...] if X.ndim == 1 else result


class _TracedProjector:
    """Stands in for a `Projector`. It checks nothing, as it may not see the values."""

    def __init__(self, fitted: Fitted, known: Array | None) -> None:
        self.fitted = fitted
        self._known = known

    def evaluate(
        self,
        formula: Formula,
        batch: Batch,
        dtype: Precision | None = None,
        *,
        whiten: bool = False,
        **checks: Any,
    ) -> Array:
        """No gradient reaches a value that is filled or clipped."""
        backend = batch.backend
        precision: Precision = "float64" if backend.has_float64 else "float32"
        subspace = self.fitted.subspace(whiten)
        if not (backend.has_float64 or subspace.fits_float32()):
            raise InputError(
                "This model's units are beyond the range of float32, and these arrays have no "
                "float64. Enable float64, or fit the data in units nearer to 1."
            )

        def as_floats(values: Array) -> Array:
            return backend.xp.astype(values, backend.dtype(precision))

        rows = as_floats(self.fitted.preparation.apply_with(as_floats, batch.values))
        if self._may_have_gaps_to_fill():
            rows = self._filled(rows, backend, precision)
        result = formula(TracedProjection(subspace, backend, precision), rows)
        if not backend.has_float64:
            return result
        return backend.xp.astype(result, backend.dtype(dtype or batch.precision))

    def _may_have_gaps_to_fill(self) -> bool:
        if self.fitted.missing != "impute":
            return False
        if self._known is None or self.fitted.preparation.find(Mark) is not None:
            return True
        xp = namespace(self._known)
        return bool(xp.any(xp.isnan(self._known)))

    def _filled(self, rows: Array, backend: Backend, precision: Precision) -> Array:
        """The rows with their gaps filled as `GapFiller` does, by one solve a row.

        With D the directions, R the noise over their variances and O a row's observed cells,
        the gaps take their values from D'c, where (R + (I - R) D O D') c = (I - R) D O x.
        """
        xp = backend.xp
        fitted = self.fitted
        constant = functools.partial(backend.put, precision=precision)
        filler = GapFiller(fitted)
        directions = constant(filler.directions)
        shrunk = constant((1 - filler.noise_ratios)[:, None] * filler.directions)
        ratios = constant(np.diag(filler.noise_ratios))
        # A ridge of one rounding keeps a row with few observed cells from being singular.
        ridge = constant(np.eye(len(filler.noise_ratios)) * np.finfo(precision).eps)
        varies = constant(filler.varies) > 0
        # In two parts, since one float32 cannot hold a large mean to within the spread.
        rounded = fitted.mean.astype(precision)
        shift = constant(rounded)
        rest = constant(fitted.mean - rounded)
        scale = constant(fitted.scale)

        gaps = xp.isnan(rows)
        holes = gaps & varies
        known = xp.where(gaps | ~varies, 0.0, (rows - shift - rest) / scale)
        matrix = xp.where(holes[:, None, :], 0.0, shrunk) @ directions.T
        matrix = matrix + ratios + ridge * matrix
        scores = xp.linalg.solve(matrix, (known @ shrunk.T)[:, :, None])[:, :, 0]
        guesses = xp.where(holes, scores @ directions, 0.0)
        return xp.where(gaps, guesses * scale + rest + shift, rows)
