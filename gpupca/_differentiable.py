"""The model's formulas in the caller's own array library, so that gradients and traces follow.

The work is in float64 where the device has it, which no autocast or TF32 setting touches.
"""

from __future__ import annotations

import numpy as np

from gpupca import _gaps
from gpupca._backend import Array, Backend, HostArray, element_of, namespace, tracing
from gpupca._errors import InputError
from gpupca._fitted import Fitted
from gpupca._projector import Operation, Projector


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
        """Standardized rows whose gaps are filled as in `_gaps`, by one direct solve a row."""
        xp, fitted = self.backend.xp, self.fitted
        noise = _gaps._noise_variance(fitted)
        used = fitted.resolved & (fitted.explained_variance > noise)
        varying = True if fitted.column_variances is None else fitted.column_variances > 0
        directions = self.constant(fitted.components[used] * varying)
        ridge = self.constant(np.diag(noise / (fitted.explained_variance[used] - noise)))
        least_ridge = self.constant(np.eye(used.sum()) * np.finfo(self.precision).eps)

        holes = xp.isnan(rows)
        known = xp.where(holes, 0.0, self.standardized(rows))
        normal = xp.where(holes[:, None, :], 0.0, directions) @ directions.T
        normal = normal + ridge + least_ridge * normal
        scores = xp.linalg.solve(normal, (known @ directions.T)[:, :, None])[:, :, 0]
        return xp.where(holes, scores @ directions, known)
