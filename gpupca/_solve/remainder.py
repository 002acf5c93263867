"""The variance that the kept components leave, when it is too small to get by subtraction."""

from __future__ import annotations

import functools
import operator

import numpy as np

from gpupca._accuracy.contract import NOISE_TOLERANCE, Eigen, Problem, outside_weights
from gpupca._accuracy.rounding import doubt_in_dropped, worst_drift
from gpupca._backends import CHAIN, HostArray, Precision, to_host
from gpupca._core.arrays import TINY
from gpupca._core.projection import Projection, Subspace
from gpupca._errors import RouteFailed
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch
from gpupca._solve.gram import Solution

# Chosen: columns whose axes lie outside the kept span by under this, in all, hold no remainder.
SPANNED = NOISE_TOLERANCE / 10


def sharpen(
    problem: Problem, scan: Scan | None, solution: Solution, precision: Precision
) -> Solution:
    """Find the dropped variance in a sharper way, for a solution that `is_dropped_in_doubt`."""
    backend, columns, eigen = solution
    assert eigen is not None
    drift = worst_drift(CHAIN, precision)
    doubt = doubt_in_dropped(eigen, precision)
    vectors = eigen.vectors[: eigen.kept, :]
    outside = outside_weights(backend, vectors)
    others = columns.rank - eigen.kept
    mean_variance = np.array([outside @ columns.shares / (len(outside) - eigen.kept)])
    floor = others * problem.contract.floors(mean_variance, eigen.values[0])[0] ** 2
    components = to_host(vectors)
    dropped = eigen.dropped
    spanned = outside <= SPANNED / eigen.kept
    if spanned.any():
        dropped, doubt = _from_other_columns(eigen, components, columns.shares, spanned, drift)
    if doubt > NOISE_TOLERANCE * dropped + floor and scan is not None and scan.source.repeatable:
        subspace = Subspace(columns.mean, columns.units, components, np.ones(eigen.kept), 0.0)
        of_batch = functools.partial(_squared_residuals, subspace, columns.mean_remainder)
        measured = scan.fold(of_batch, operator.add)
        # What the directions' own errors leave behind is measured too.
        left_behind = float(np.sum(eigen.errors.residual**2 / (eigen.leading + TINY)))
        if min(measured, left_behind) > NOISE_TOLERANCE * measured + floor:
            raise RouteFailed("its errors are too large beside the variance that it drops")
        dropped = min(measured, dropped + doubt)
    return solution._replace(eigen=_with_dropped(eigen, dropped, others))


def _from_other_columns(
    eigen: Eigen, components: HostArray, shares: HostArray, spanned: HostArray, drift: float
) -> tuple[float, float]:
    """The dropped variance and its error, by a subtraction that leaves out the spanned columns.

    A column in large units is all but a component itself, so it adds only rounding errors.
    """
    squares = components**2
    on_spanned = squares @ spanned
    on_others = squares @ ~spanned
    total = float(shares[~spanned].sum())
    dropped = max(0.0, total - float(eigen.leading @ on_others))
    # A residual is perpendicular to its vector, so it counts only where that straddles both sets.
    straddling = np.sqrt(np.minimum(on_spanned, on_others))
    doubt = eigen.errors.eigenvalue @ on_others + eigen.errors.residual @ straddling
    return dropped, float(doubt) + drift * total + SPANNED * dropped


def _squared_residuals(
    subspace: Subspace, mean_remainder: HostArray | float, batch: Batch
) -> float:
    projection = Projection(subspace, batch.backend.float64_backend, "float64", mean_remainder)
    distances = to_host(projection.residuals(batch.values, scaled=True))
    return float(distances.sum() if batch.weights is None else distances @ batch.weights)


def _with_dropped(eigen: Eigen, dropped: float, others: int) -> Eigen:
    """Keep what was known of the dropped eigenvalues only if it agrees with their true sum."""
    least_squares = dropped**2 / others
    is_consistent = eigen.values[eigen.kept :].sum() <= 2 * dropped
    squares = eigen.dropped_squares
    if not squares <= 2 * dropped**2:
        squares = least_squares
    return eigen._replace(
        dropped=dropped,
        dropped_squares=max(squares, least_squares),
        is_rest_known=eigen.is_rest_known and bool(is_consistent),
    )
