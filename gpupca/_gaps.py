"""Filling the gaps in rows with their expected values under a fitted model."""

from __future__ import annotations

import math

import numpy as np

from gpupca._backend import HostArray, spans
from gpupca._fitted import Fitted

BLOCK_ENTRIES = 1 << 20


def fill(fitted: Fitted, values: HostArray, gaps: HostArray) -> None:
    """Overwrite the gaps with their mean given the rest of the row, as in probabilistic PCA."""
    (k, p), variances = fitted.components.shape, fitted.explained_variance
    dropped = fitted.total_variance * float(fitted.residual_moments[0])
    noise = max(dropped / (p - k) if k < p else float(variances[-1]), 1e-12 * float(variances[0]))
    # Times the noise, the model's precision matrix is I - W' diag(shrink) W.
    shrink = 1 - noise / np.maximum(variances, noise) if noise else np.zeros(k)
    directions = fitted.components * np.sqrt(shrink)[:, None]
    incomplete = np.flatnonzero(gaps.any(axis=1))
    for span in spans(len(incomplete), max(1, BLOCK_ENTRIES // p)):
        rows = incomplete[span]
        holes, block = gaps[rows], values[rows]
        known = np.where(holes, 0.0, (block - fitted.mean) / fitted.scale)
        guess = _least_surprising(known, holes, directions)
        values[rows] = np.where(holes, guess * fitted.scale + fitted.mean, block)


def _least_surprising(known: HostArray, holes: HostArray, directions: HostArray) -> HostArray:
    """Conjugate gradients on every row at once. Exact arithmetic would end within k + 1 steps."""
    guess = np.zeros_like(known)
    residual = holes * (known @ directions.T @ directions)
    step, size = residual, (residual**2).sum(axis=1, keepdims=True)
    enough = size * 1e-24
    for _ in range(3 * min(len(directions) + 1, int(holes.sum(axis=1).max()))):
        if not (active := size > enough).any():
            break
        image = step - holes * (step @ directions.T @ directions)
        curvature = (step * image).sum(axis=1, keepdims=True)
        length = size / np.where(active & (curvature > 0), curvature, math.inf)
        guess += length * step
        residual = residual - length * image
        before, size = size, (residual**2).sum(axis=1, keepdims=True)
        step = residual + size / np.where(active, before, math.inf) * step
    return guess
