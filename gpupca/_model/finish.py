"""Turning a solver's answer into the figures of a model."""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import EPS, SPARE_VECTORS, Eigen, Problem
from gpupca._backends import Array, Backend, Element, HostArray, to_host
from gpupca._core.pca import peak_signs, perpendicular
from gpupca._eigen.orthogonal import Draws, orthonormalized
from gpupca._errors import AccuracyError, Option
from gpupca._model.report import Report
from gpupca._model.state import SIGN_TIES, Fitted
from gpupca._solve.gram import Solution


def _residual_moments(eigen: Eigen | None) -> HostArray:
    if eigen is None or not eigen.dropped:
        return np.zeros(3)
    first, known = eigen.dropped, eigen.values[eigen.kept :]
    if not eigen.is_rest_known:
        known = known[:0]
    elif known.sum() < first * (1 - 1e-9):  # of an iteration's other values, few have converged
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
    backend = solution.backend
    found, p = vectors.shape
    axes = np.flatnonzero(solution.columns.null)[: k - found]
    draw = Draws(backend, seed)
    if len(axes):
        unit_rows = backend.put(np.arange(p) == axes[:, None], "float64")
        vectors = _extended(backend, vectors, unit_rows, draw)
    if vectors.shape[0] < k:
        vectors = _extended(backend, vectors, draw((k - vectors.shape[0], p)), draw)
    return vectors


def _extended(backend: Backend, vectors: Array, rows: Array, draw: Draws) -> Array:
    added = orthonormalized(backend, rows, vectors, draw)
    # Normalizing magnified what the projection left, and a few eps of it would pass the floor.
    return backend.join([vectors, perpendicular(added, vectors)])


def from_solution(
    solution: Solution, problem: Problem, element: Element, n_rows: int, report: Report
) -> Fitted:
    backend, columns, eigen = solution
    if columns.spread and not 1e-140 < columns.spread < 1.3e154:
        raise AccuracyError(
            f"The data's spread is {columns.spread:.1e}, so its variances do not fit in float64. "
            "Pass ",
            Option("scale", True),
            ", or divide the data by a power of ten that brings it nearer to 1.",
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
    components = np.array(to_host(backend.put(vectors, precision)), order="C")
    del vectors
    components *= peak_signs(components, SIGN_TIES[precision])[:, None]

    weight = columns.weight
    fitted = Fitted(
        components=components,
        explained_variance=variances,
        mean=columns.mean,
        scale=columns.scale,
        resolved=np.ones(k, bool),
        total_variance=total,
        residual_moments=_residual_moments(eigen),
        n_samples=int(weight) if weight.is_integer() else weight,
        center=problem.center,
        report=report,
        column_variances=columns.shares * total,
    )
    floors = fitted.floors
    if element.is_float:  # values far from zero were rounded before they ever got here
        coarseness = EPS[precision] / 2 * columns.mean / columns.scale * ~columns.constant
        floors = floors + np.sqrt(fitted.weighted_squares(coarseness**2))
    return fitted._replace(resolved=np.sqrt(variances) > floors)
