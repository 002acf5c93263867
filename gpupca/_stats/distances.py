"""What `Model.outliers` computes from a batch: their distances, and the columns to blame."""

from __future__ import annotations

import numpy as np

from gpupca._backends import Array, ShiftedRows
from gpupca._core.pca import perpendicular
from gpupca._core.projection import Projection
from gpupca._model.noise import axis_residuals
from gpupca._model.projector import Needs, Projector, refuse_overflow
from gpupca._rows.mapping import Output
from gpupca._rows.source import Batch

# The columns of `distances`. UNSEEN_Q is what a row's gaps would be expected to add to its Q.
DISTANCE_COLUMNS = T_SQUARED, Q, FIRST_SCORE, HAS_GAPS, GAP_SHARE, UNSEEN_Q = range(6)
DISTANCES = Output(shape=(len(DISTANCE_COLUMNS),), dtype="float64", keeps_axes=False)


def distances(projector: Projector, batch: Batch) -> Array:
    """The DISTANCE_COLUMNS. Gaps are filled whatever the model was fitted with, if it takes any."""
    batch = projector.prepared(batch)
    result = projector.compute(_distances, batch, "float64", whiten=True, needs=Needs.RESIDUALS)
    if batch.backend.all_finite(result):
        return result
    projector.refuse_nonfinite(batch)
    filled, holes = projector.filled(batch)  # the squares of a wild row need its float64 too
    result = projector.compute(_distances, filled, "float64", whiten=True, needs=Needs.RESIDUALS)
    result[:, HAS_GAPS] = holes.any(axis=1)
    from_filling = result[:, HAS_GAPS] * projector.filler.least_noise * result[:, T_SQUARED]
    result[:, Q] = np.maximum(result[:, Q] - from_filling, 0)
    result[:, GAP_SHARE] = holes.mean(axis=1)
    result[:, UNSEEN_Q] = holes @ projector.filler.residual_variances
    is_empty = holes.all(axis=1)
    refuse_overflow(result[~is_empty], "float64")
    result[is_empty, T_SQUARED] = np.nan
    result[is_empty, Q] = np.nan
    return result


def _distances(projection: Projection, values: Array) -> Array:
    xp = projection.backend.xp
    scores = projection.scores(values)
    t_squared = projection.backend.kernels.squared_lengths(scores)
    q = projection.residuals(values, scaled=True)
    no_gaps = xp.zeros_like(q)
    return xp.stack([t_squared, q, scores[:, 0], no_gaps, no_gaps, no_gaps], axis=1)


def blame(projector: Projector, batch: Batch, t_squared_limit: float, q_limit: float) -> Array:
    """How far a row's index would fall if one column alone were given its best value.

    The index, T-squared over its limit plus Q over its limit, is z'Mz for the scaled row z. The
    fall is (Mz)_j^2 / M_jj, which is largest in the faulty column. A column's own term is not.
    """
    fitted = projector.fitted
    t_squared_weight = 1 / t_squared_limit if t_squared_limit else 0.0
    q_weight = 1 / q_limit if q_limit else 1.0  # with a limit of zero, any residual is to blame
    directions = fitted.components * fitted.resolved[:, None].astype(np.float64)
    whitening = directions * fitted.subspace(whiten=True).gains[:, None]

    def formula(projection: Projection, values: Array) -> Array:
        backend = projection.backend
        diagonal = t_squared_weight * (whitening**2).sum(axis=0)
        product = t_squared_weight * (projection.scores(values) @ backend.put(whitening))
        if int(fitted.resolved.sum()) < len(fitted.mean):
            centered = backend.kernels.dense(ShiftedRows(values, fitted.mean))
            basis = backend.put(directions)
            residuals = perpendicular(centered / backend.put(fitted.scale), basis)
            # The second projection removes what rounding left of a dominant column.
            product = product + q_weight * perpendicular(residuals, basis)
            diagonal = diagonal + q_weight * axis_residuals(fitted)
        return (product / backend.put(np.sqrt(np.where(diagonal > 0, diagonal, 1.0)))) ** 2

    filling = projector.changed(missing="impute")
    return filling.evaluate(formula, batch, "float64", whiten=True, needs=Needs.FLOAT64)
