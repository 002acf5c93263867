"""What a model's resolved components leave unexplained, in scaled units."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, FLOOR_EPS
from gpupca._backends import HostArray, spans
from gpupca._core.pca import perpendicular
from gpupca._errors import warn
from gpupca._model.fitted import Fitted

NEARLY_SPANNED = 1e-4  # derived: below this, one minus a sum of float32 squares has few digits
BLOCK_ENTRIES = 1 << 20  # chosen: of unit vectors, which all at once would take p x p
MOST_NAMED = 10  # chosen: a warning that names more is too long to read
KNOWN_COVARIANCE_ROWS = 1e9  # chosen, for a covariance that came without a count


class Shape(NamedTuple):
    """Of the residual eigenvalues over their sum: the sum of their squares, and of their cubes."""

    squares: float
    cubes: float


def moments(fitted: Fitted) -> HostArray:
    """Of the dropped and unresolved eigenvalues over the total: their sum, squares and cubes."""
    unresolved = fitted.ratios[~fitted.resolved]
    return fitted.residual_moments + np.array([(unresolved**n).sum() for n in (1, 2, 3)])


def residual_variance(fitted: Fitted) -> float:
    return fitted.total_variance * float(moments(fitted)[0])


def sample_shape(fitted: Fitted) -> Shape:
    """For a model that leaves some variance."""
    first, second, third = moments(fitted).tolist()
    directions = len(fitted.mean) - int(fitted.resolved.sum())
    squares = min(max(second / first / first, 1 / directions), 1.0)
    return Shape(squares, min(max(third / first / first / first, squares**2), squares**1.5))


def population_shape(fitted: Fitted) -> Shape:
    """Take back the spread that sampling adds to eigenvalues (the moments of a Wishart matrix)."""
    sample = sample_shape(fitted)
    k = int(fitted.resolved.sum())
    directions = len(fitted.mean) - k
    spare = (fitted.n_samples or KNOWN_COVARIANCE_ROWS) - fitted.center - k
    if spare < 2:  # one eigenvalue says nothing of the spread, so assume the widest
        return Shape(1.0, 1.0)
    squares = (spare * sample.squares - 1) / (spare + 1 - 2 * sample.squares)
    squares = max(squares, 1 / directions)
    cubes = sample.cubes * (1 + 6 * squares / spare) - 3 * squares * (1 + 1 / spare) / spare
    cubes = (cubes - 1 / spare**2) / (1 + 3 / spare)
    return Shape(squares, min(max(cubes, squares**2), squares**1.5))


def smallest_variance(fitted: Fitted) -> float:
    """Of any resolved component or varying column: a size that no dominant column can raise."""
    variances = fitted.explained_variance[fitted.resolved]
    if fitted.column_variances is not None:
        variances = np.append(variances, fitted.column_variances[fitted.column_variances > 0])
    return float(variances.min(initial=fitted.total_variance))


def _resolved_components(fitted: Fitted) -> HostArray:
    return fitted.components[fitted.resolved].astype(np.float64)


def axis_residuals(fitted: Fitted) -> HostArray:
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


def residual_column_variances(fitted: Fitted) -> HostArray:
    """Each column's part of the residual variance."""
    outside = axis_residuals(fitted)
    if fitted.column_variances is None:
        return residual_variance(fitted) * outside / (outside.sum() or 1.0)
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
    # A constant's mean is exact, unless it is an integer with more digits than float64.
    offsets = np.where(variances > 0, eps, EPS["float64"]) * fitted.mean / fitted.scale
    entries = (FLOOR_EPS * eps) ** 2 * variances + offsets**2
    # Projecting twice on rounded components leaves the square of their rounding.
    arithmetic = (FLOOR_EPS * max(eps**2, EPS["float64"])) ** 2 * fitted.total_variance
    return float(entries @ axis_residuals(fitted)) + arithmetic * len(variances)


def warn_of_unwhitened(fitted: Fitted) -> None:
    """For `fit` with ``whiten=True``: name the components that will score zero."""
    names = [f"PC{index + 1}" for index in np.flatnonzero(~fitted.resolved)]
    if not names:
        return
    listed = ", ".join(names[:MOST_NAMED])
    if len(names) > MOST_NAMED:
        listed += f" and {len(names) - MOST_NAMED:,} more"
    warn(
        f"A component with no variance above rounding cannot be whitened, and scores zero: "
        f"{listed}. Keep fewer components, or leave out constant and redundant columns."
    )
