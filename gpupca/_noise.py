"""What a model's resolved components leave unexplained, in scaled units."""

from __future__ import annotations

import math
import warnings

import numpy as np

from gpupca._backend import HostArray, spans
from gpupca._core.projection import perpendicular
from gpupca._errors import GpupcaWarning
from gpupca._fitted import Fitted
from gpupca._solvers.accuracy import EPS, FLOOR_EPS

NEARLY_SPANNED = 1e-4  # below this, one minus a sum of float32 squares has few digits
BLOCK_ENTRIES = 1 << 20
MOST_NAMED = 10


def moments(fitted: Fitted) -> HostArray:
    """Of the dropped and unresolved eigenvalues over the total: their sum, squares and cubes."""
    unresolved = fitted.ratios[~fitted.resolved]
    return fitted.residual_moments + np.array([(unresolved**n).sum() for n in (1, 2, 3)])


def variance(fitted: Fitted) -> float:
    return fitted.total_variance * float(moments(fitted)[0])


def _resolved_components(fitted: Fitted) -> HostArray:
    return fitted.components[fitted.resolved].astype(np.float64)


def _axis_residuals(fitted: Fitted) -> HostArray:
    """The squared distance of each column's unit vector from the resolved components."""
    components = _resolved_components(fitted)
    k, p = components.shape
    if k == p:
        return np.zeros(p)
    squares = 1 - (components**2).sum(axis=0)
    spanned = np.flatnonzero(squares < NEARLY_SPANNED)
    for span in spans(len(spanned), max(1, BLOCK_ENTRIES // p)):
        axes = (np.arange(p) == spanned[span, None]).astype(np.float64)
        residuals = perpendicular(perpendicular(axes, components), components)
        squares[spanned[span]] = (residuals**2).sum(axis=1)
    return squares


def column_variances(fitted: Fitted) -> HostArray:
    """Each column's part of the residual variance."""
    outside = _axis_residuals(fitted)
    if fitted.column_variances is None:
        return variance(fitted) * outside / (outside.sum() or 1.0)
    explained = fitted.explained_variance[fitted.resolved] @ _resolved_components(fitted) ** 2
    # The difference is mere rounding in a dominant column, so bound it by the largest eigenvalue.
    largest = fitted.total_variance * math.sqrt(moments(fitted)[1])
    return np.clip(fitted.column_variances - explained, 0, largest * outside)


def rounding_floor(fitted: Fitted) -> float:
    """The squared residual that rounding alone can give a row.

    A column's rounding counts only as far as the column lies outside the components.
    """
    eps = EPS[fitted.precision]
    variances = fitted.column_variances
    if variances is None:
        variances = np.full(len(fitted.mean), fitted.total_variance)
    offsets = eps * fitted.mean / fitted.scale
    entries = (FLOOR_EPS * eps) ** 2 * variances + offsets**2
    # Projecting twice on rounded components leaves the square of their rounding.
    arithmetic = (FLOOR_EPS * max(eps**2, EPS["float64"])) ** 2 * fitted.total_variance
    return float(entries @ _axis_residuals(fitted)) + arithmetic * len(variances)


def warn_of_unwhitened(fitted: Fitted) -> None:
    """For `fit` with ``whiten=True``: name the components that will score zero."""
    names = [f"PC{index + 1}" for index in np.flatnonzero(~fitted.resolved)]
    if not names:
        return
    listed = ", ".join(names[:MOST_NAMED])
    if len(names) > MOST_NAMED:
        listed += f" and {len(names) - MOST_NAMED:,} more"
    warnings.warn(
        f"A component with no variance above rounding cannot be whitened, and scores zero: "
        f"{listed}. Keep fewer components, or leave out constant and redundant columns.",
        GpupcaWarning,
        stacklevel=3,
    )
