"""What a model computes from a batch of rows. Each is a formula of `Projection`, or a few of them.

`traced.apply` maps one over any input. Its `Projector` decides on the precision, and checks.
"""

from __future__ import annotations

import functools
import math

from gpupca._backends import Array, HostArray, Precision
from gpupca._core.projection import Projection
from gpupca._model.fitted import Fitted
from gpupca._model.projector import Needs, Projector
from gpupca._rows.mapping import Output
from gpupca._rows.source import Batch


def scores_output(fitted: Fitted, dtype: Precision | None = None) -> Output:
    """For a figure of each component."""
    return Output(shape=(len(fitted.components),), dtype=dtype, names=lambda: fitted.score_names)


def rows_output(fitted: Fitted) -> Output:
    """For a figure of each feature, in the units of the data."""
    output = Output(shape=fitted.mean.shape, names=lambda: fitted.column_names, is_rows=True)
    if not fitted.sample_dims:
        return output
    positions = fitted.preparation.input_positions
    return output._replace(feature_shape=fitted.feature_shape, positions=positions)


def inverse_output(fitted: Fitted) -> Output:
    """For rows that are made from scores, and so have no axes but those of the fitted rows."""
    if fitted.sample_dims:
        return rows_output(fitted)
    shape = fitted.feature_shape
    has_all_features = len(shape) > 1 and math.prod(shape) == len(fitted.mean)
    is_in_order = fitted.preparation.input_width is None
    return rows_output(fitted)._replace(
        feature_shape=shape if has_all_features and is_in_order else ()
    )


def scores(
    projector: Projector, batch: Batch, dtype: Precision | None = None, is_checked: bool = True
) -> Array:
    return projector.evaluate(
        Projection.scores,
        batch,
        dtype,
        whiten=projector.fitted.whiten,
        needs=Needs.FLOAT64 if dtype == "float64" else Needs.KERNELS,
        is_checked=is_checked,
    )


def rows_from_scores(projector: Projector, batch: Batch) -> Array:
    """If the batch names only some of the scores, the others count as zero."""
    fitted = projector.fitted
    if batch.names is not None:
        own = fitted.score_names
        kept = [own.index(name) for name in batch.names if name in own]
        if 0 < len(kept) < len(own):
            projector = projector.changed(
                components=fitted.components[kept],
                explained_variance=fitted.explained_variance[kept],
                resolved=fitted.resolved[kept],
            )
    return projector.evaluate(Projection.rows, batch, whiten=fitted.whiten)


def reconstruction(projector: Projector, batch: Batch) -> Array:
    def formula(projection: Projection, values: Array) -> Array:
        return projection.rows(projection.scores(values))

    return projector.evaluate(formula, batch)


def reconstruction_errors(projector: Projector, batch: Batch) -> Array:
    formula = functools.partial(Projection.residuals, scaled=False)
    return projector.evaluate(formula, batch, "float64", needs=Needs.RESIDUALS)


def row_contributions(projector: Projector, batch: Batch, divisor: float) -> Array:
    """A squared score, in percent of the fitted rows' sum. Whitened, that sum is the `divisor`."""

    def formula(projection: Projection, values: Array) -> Array:
        return projection.scores(values) ** 2 * (100 / divisor)

    return projector.evaluate(formula, batch, whiten=True)


def row_cos2(projector: Projector, batch: Batch) -> Array:
    """A squared score, over the row's squared distance from the center."""

    def formula(projection: Projection, values: Array) -> Array:
        xp = projection.backend.xp
        squares = projection.scores(values) ** 2
        totals = xp.sum(squares, axis=1) + projection.residuals(values, scaled=True)
        return squares / xp.where(totals == 0, xp.ones_like(totals), totals)[:, None]

    return projector.evaluate(formula, batch, needs=Needs.FLOAT64)  # squares may leave float32


def rotated_scores(
    projector: Projector,
    batch: Batch,
    matrix: HostArray,
    whiten: bool,
    offset: HostArray | None = None,
) -> Array:
    """The scores, whitened or not, times a k x k matrix and plus any offset."""

    def formula(projection: Projection, values: Array) -> Array:
        put = functools.partial(projection.backend.put, precision=projection.precision)
        rotated = projection.scores(values) @ put(matrix)
        return rotated if offset is None else rotated + put(offset)

    return projector.evaluate(formula, batch, whiten=whiten, needs=Needs.MATMUL)
