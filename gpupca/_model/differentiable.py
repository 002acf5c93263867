"""The model's formulas in the caller's own array library, so that gradients and traces follow.

The work is in float64 where the device has it, which no autocast or TF32 setting touches.
"""

from __future__ import annotations

import numpy as np

from gpupca._backends import Array, Backend, HostArray, element_of, namespace, tracing
from gpupca._errors import InputError
from gpupca._model import gaps as _gaps
from gpupca._model.state import Fitted
from gpupca._model.transform import Operation, Projector


def apply(projector: Projector, operation: Operation, X: Array) -> Array:
    """What the projector gives, with the same errors wherever the values are known."""
    fitted = projector.fitted
    k, p = fitted.components.shape
    width = k if operation == "rows" else p
    known = tracing.concrete(X)
    backend = Backend(namespace(X), tracing.device_of(X))
    with tracing.constants_allowed(), backend.active():
        if X.ndim not in (1, 2) or X.shape[-1] != width:
            projector(operation, np.broadcast_to(0.0, tuple(map(int, X.shape))))  # raises
        xp = backend.xp
        formulas = Formulas(fitted, backend)
        output = formulas.precision if operation == "errors" else element_of(X.dtype).precision
        rows = xp.astype(X[None, :] if X.ndim == 1 else X, backend.dtype(formulas.precision))
        if operation == "rows":
            result = formulas.rows(rows)
        elif fitted.missing == "impute" and (known is None or xp.any(xp.isnan(known))):
            result = formulas.of_standardized(operation, formulas.filled(rows))
        else:
            result = formulas.of_standardized(operation, formulas.standardized(rows))
        if backend.has_float64:
            result = xp.astype(result, backend.dtype(output))
        if known is not None and not xp.all(xp.isfinite(result)):
            projector(operation, known)  # raises, unless the model lets gaps through
        return result[0, ...] if X.ndim == 1 else result


class Formulas:
    def __init__(self, fitted: Fitted, backend: Backend) -> None:
        self.fitted = fitted
        self.backend = backend
        self.precision = "float64" if backend.has_float64 else "float32"
        subspace = fitted.subspace(fitted.whiten)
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

    def standardized(self, rows: Array) -> Array:
        return (rows - self.shift - self.rest) / self.scale

    def in_units(self, standardized: Array) -> Array:
        return standardized * self.scale + self.rest + self.shift

    def of_standardized(self, operation: Operation, standardized: Array) -> Array:
        scores = standardized @ self.components.T
        if operation == "scores":
            return scores * self.constant(self.gains)
        if operation == "reconstruction":
            return self.in_units(scores @ self.components)
        residual = (standardized - scores @ self.components) * self.scale
        return self.backend.xp.sum(residual**2, axis=1)

    def rows(self, scores: Array) -> Array:
        inverse = np.divide(1, self.gains, out=np.zeros_like(self.gains), where=self.gains > 0)
        return self.in_units((scores * self.constant(inverse)) @ self.components)

    def filled(self, rows: Array) -> Array:
        """Standardized rows with their gaps filled as `GapFiller` does, by one solve a row.

        With D the directions, R the noise over their variances and O a row's observed cells,
        the gaps take their values from D'c, where (R + (I - R) D O D') c = (I - R) D O x.
        """
        xp = self.backend.xp
        filler = _gaps.GapFiller(self.fitted)
        directions = self.constant(filler._directions)
        shrunk = self.constant((1 - filler._ratios)[:, None] * filler._directions)
        ratios = self.constant(np.diag(filler._ratios))
        # A ridge of one rounding keeps a row with few observed cells from being singular.
        ridge = self.constant(np.eye(len(filler._ratios)) * np.finfo(self.precision).eps)
        varies = self.constant(filler._varies) > 0

        gaps = xp.isnan(rows)
        known = xp.where(gaps, 0.0, self.standardized(rows))
        holes = gaps & varies
        matrix = xp.where(holes[:, None, :], 0.0, shrunk) @ directions.T
        matrix = matrix + ratios + ridge * matrix
        right = xp.where(varies, known, 0.0) @ shrunk.T
        scores = xp.linalg.solve(matrix, right[:, :, None])[:, :, 0]
        return xp.where(holes, scores @ directions, known)
