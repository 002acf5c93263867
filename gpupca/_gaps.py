"""Filling the gaps in rows with their expected values under a fitted model."""

from __future__ import annotations

import math

import numpy as np

from gpupca import _noise
from gpupca._backend import HostArray, spans
from gpupca._fitted import Fitted

BLOCK_ENTRIES = 1 << 17
BYTES_PER_ENTRY = 128  # the float64 temporaries of a block, with as many components as columns
LEAST_NOISE = 1e-10  # of the smallest resolved variance: keeps the scores of sparse rows unique
LEAST_RIDGE = 1e-14  # of a normal equation's own diagonal, which is known no better
NOISE_TOLERANCE = 1e-14  # squared, in noise variances
ROUNDING_TOLERANCE = 1e-30  # squared, of the right-hand side


def fill(
    fitted: Fitted,
    values: HostArray,
    gaps: HostArray,
    units: HostArray | float = 1.0,
    block_entries: int = BLOCK_ENTRIES,
) -> float:
    """Overwrite the gaps with their mean given the rest of the row, as in probabilistic PCA.

    Returns the sum of the squared changes, measured in each column's `units`.
    """
    noise = _noise_variance(fitted)
    used = fitted.resolved & (fitted.explained_variance > noise)
    directions = fitted.components[used].astype(np.float64, copy=False)
    if fitted.column_variances is not None:
        directions[:, fitted.column_variances == 0] = 0  # a solver may leave rounding there
    ridge = noise / (fitted.explained_variance[used] - noise)
    incomplete = np.flatnonzero(gaps.any(axis=1))
    change = 0.0
    for span in spans(len(incomplete), max(1, block_entries // values.shape[1])):
        rows = incomplete[span]
        holes = gaps[rows]
        block = values[rows]
        known = np.where(holes, 0.0, (block - fitted.mean) / fitted.scale)
        scores = _regress(known, ~holes, directions, ridge, noise)
        values[rows] = np.where(holes, scores @ directions * fitted.scale + fitted.mean, block)
        change += float((((values[rows] - block) / units) ** 2).sum())
    return change


def _noise_variance(fitted: Fitted) -> float:
    """The variance in each direction that the components do not span."""
    variances = fitted.explained_variance[fitted.resolved]
    if not len(variances):
        return 0.0
    others = len(fitted.mean) - len(variances)
    if others == 0:
        return float(variances[-1])
    return max(_noise.variance(fitted) / others, LEAST_NOISE * float(variances[-1]))


def _regress(
    known: HostArray, observed: HostArray, directions: HostArray, ridge: HostArray, noise: float
) -> HostArray:
    """Each row's scores, by ridge regression of its observed cells on the directions.

    Conjugate gradients run on every row at once. The normal equations are sums over the observed
    cells and are scaled by their diagonal, so a column in large units cancels nothing.
    """
    diagonal = observed @ (directions**2).T
    ridge = ridge + LEAST_RIDGE * diagonal
    diagonal += ridge
    residual = known @ directions.T
    scores = np.zeros_like(residual)
    step = residual / diagonal
    size = (residual * step).sum(axis=1, keepdims=True)
    enough = np.maximum(ROUNDING_TOLERANCE * size, NOISE_TOLERANCE * noise)
    for _ in range(4 * len(directions)):  # exact arithmetic would need a quarter of these
        active = size > enough
        if not active.any():
            break
        image = (observed * (step @ directions)) @ directions.T + ridge * step
        curvature = (step * image).sum(axis=1, keepdims=True)
        length = size / np.where(active & (curvature > 0), curvature, math.inf)
        scores += length * step
        residual -= length * image
        scaled = residual / diagonal
        previous = np.where(active, size, math.inf)
        size = (residual * scaled).sum(axis=1, keepdims=True)
        step = scaled + size / previous * step
    return scores
