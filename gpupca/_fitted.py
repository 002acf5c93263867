"""The numbers of a fitted model, on the host, and how they are made from a solution."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._backend import Array, Element, HostArray, Precision, to_host
from gpupca._core.projection import Subspace
from gpupca._core.spectrum import orthonormalized, with_positive_peaks
from gpupca._errors import AccuracyError
from gpupca._report import Report
from gpupca._solvers.accuracy import EPS, FLOOR_EPS, SPARE_VECTORS, Eigen
from gpupca._solvers.problem import Draws, Problem, Solution

SIGN_TIES = {"float32": 1e-4, "float64": 1e-6}


class Fitted(NamedTuple):
    components: HostArray
    explained_variance: HostArray
    mean: HostArray
    scale: HostArray
    resolved: HostArray
    """Which components stand above the rounding floor."""
    total_variance: float
    residual_moments: HostArray
    """Of the dropped eigenvalues over the total: their sum, sum of squares and sum of cubes."""
    n_samples: float | None
    center: bool
    report: Report
    whiten: bool = False
    missing: str = "error"
    feature_names: tuple[str, ...] | None = None

    @property
    def precision(self) -> Precision:
        return "float32" if self.components.dtype == np.float32 else "float64"

    @property
    def ratios(self) -> HostArray:
        return self.explained_variance / (self.total_variance or 1.0)

    @property
    def singular_values(self) -> HostArray | None:
        if self.n_samples is None:
            return None
        return np.sqrt(self.explained_variance) * math.sqrt(self.n_samples - self.center)

    @property
    def noise_variance(self) -> float:
        k, p = self.components.shape
        others = min(p, math.ceil(self.n_samples or p)) - k
        return self.total_variance * float(self.residual_moments[0]) / others if others > 0 else 0.0

    @property
    def loadings(self) -> HostArray:
        return self.components.T * np.sqrt(self.explained_variance)

    def subspace(self, whiten: bool) -> Subspace:
        gains = np.ones(len(self.resolved))
        if whiten:
            gains = self.resolved / np.sqrt(np.where(self.resolved, self.explained_variance, 1.0))
        spread = math.sqrt(self.total_variance / len(self.mean))
        return Subspace(self.mean, self.scale, self.components, gains, spread)

    def truncated(self, k: int) -> Fitted:
        cut = self.ratios[k:]
        return self._replace(
            components=self.components[:k].copy(),
            explained_variance=self.explained_variance[:k],
            resolved=self.resolved[:k],
            residual_moments=self.residual_moments + np.array([(cut**n).sum() for n in (1, 2, 3)]),
        )


def _residual_moments(eigen: Eigen | None) -> HostArray:
    if eigen is None or not eigen.dropped:
        return np.zeros(3)
    first, known = eigen.dropped, eigen.values[eigen.kept :]
    if known.sum() < first * (1 - 1e-9):  # of an iteration's other values, few have converged
        known = known[:SPARE_VECTORS]
    squares = float(known @ known)
    rest = max(0.0, first - float(known.sum()))
    # No unknown eigenvalue exceeds the known ones, which bounds a noisy estimate.
    rest_squares = min(
        max(0.0, eigen.dropped_squares - squares), rest * (known[-1] if len(known) else 1)
    )
    cubes = float(known**2 @ known) + (rest_squares**2 / rest if rest else 0.0)
    return np.array([first, squares + rest_squares, cubes])


def _completed(solution: Solution, vectors: Array, k: int, seed: int) -> Array:
    """Add directions of no variance: the zero columns first, then any that are perpendicular."""
    backend, (found, p) = solution.backend, vectors.shape
    axes = np.flatnonzero(solution.columns.null)[: k - found]
    draw = Draws(backend, seed)
    if len(axes):
        unit_rows = backend.put(np.arange(p) == axes[:, None], "float64")
        vectors = backend.join([vectors, orthonormalized(backend, unit_rows, vectors, draw)])
    if missing := k - found - len(axes):
        vectors = backend.join(
            [vectors, orthonormalized(backend, draw((missing, p)), vectors, draw)]
        )
    return vectors


def from_solution(
    solution: Solution, problem: Problem, element: Element, n_rows: int, report: Report
) -> Fitted:
    backend, columns, eigen = solution
    if columns.spread and not 1e-140 < columns.spread < 1.3e154:
        raise AccuracyError(
            f"The data's spread is {columns.spread:.1e}, so its variances do not fit in float64. "
            "Pass scale=True, or divide the data by a power of ten that brings it nearer to 1."
        )
    p, total, precision = len(columns.mean), columns.spread**2, element.precision
    found = 0 if eigen is None else eigen.kept
    k = problem.wanted.number or min(p, max(n_rows, math.ceil(columns.weight)))
    k = max(found, 1) if problem.wanted.share else k
    variances = np.zeros(k)
    vectors = backend.zeros((0, p))
    if eigen is not None:
        variances[:found], vectors = eigen.leading * total, eigen.vectors[:found, :]
    if found < k:
        vectors = _completed(solution, vectors, k, problem.seed)
    vectors = with_positive_peaks(backend.put(vectors, precision), SIGN_TIES[precision])
    components = np.ascontiguousarray(to_host(vectors))

    floor = FLOOR_EPS * EPS[precision] * math.sqrt(variances[0])
    if element.is_float:  # values far from zero were rounded before they ever got here
        coarseness = EPS[precision] / 2 * columns.mean / columns.scale * ~columns.constant
        floor = floor + np.sqrt(components**2 @ coarseness**2)
    weight = columns.weight
    return Fitted(
        components=components,
        explained_variance=variances,
        mean=columns.mean,
        scale=columns.scale,
        resolved=np.sqrt(variances) > floor,
        total_variance=total,
        residual_moments=_residual_moments(eigen),
        n_samples=int(weight) if weight.is_integer() else weight,
        center=problem.center,
        report=report,
    )
