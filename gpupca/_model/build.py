"""From a solver's answer to the figures of a model."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, SPARE_VECTORS, Eigen, Estimate, Problem, moved_to_host
from gpupca._backends import Array, Backend, Element, HostArray, to_host
from gpupca._core.pca import peak_signs, perpendicular
from gpupca._eigen.orthogonal import Draws, orthonormalized
from gpupca._errors import AccuracyError, Option
from gpupca._model.fitted import SIGN_TIES, Fitted
from gpupca._model.report import Report
from gpupca._options import FitOptions
from gpupca._rows.scan import PassLog, Progress, rows_dropped
from gpupca._rows.source import Source
from gpupca._solve import plan
from gpupca._solve.gram import Solution
from gpupca._solve.solver import Outcome


class Built(NamedTuple):
    """A model's figures, and which of the data's columns were constant."""

    fitted: Fitted
    constant: HostArray
    rows_used: int
    independent_rows: float
    """As in `PassLog`, if that is known, and else `rows_used`."""


def fit_source(source: Source, problem: Problem, options: FitOptions, progress: Progress) -> Built:
    """Fit rows that have no gaps, or that leave them out."""
    log = PassLog(progress)
    outcome = plan.solve(problem, source, options, log)
    built = build(
        outcome._replace(notes=source.provenance.notes + outcome.notes),
        problem,
        source.element,
        n_rows=log.rows_used,
        passes=log.passes,
        dropped_rows=rows_dropped(source, log),
    )
    return built._replace(independent_rows=min(log.independent_rows, built.rows_used))


def build(
    outcome: Outcome,
    problem: Problem,
    element: Element,
    n_rows: int,
    passes: int = 0,
    dropped_rows: int = 0,
) -> Built:
    """Finish a solution, and write its report."""
    solution = outcome.solution
    estimate = Estimate(0.0, ())
    if solution.eigen is not None:
        estimate = problem.contract.estimate(solution.eigen)
    kernels = outcome.backend.kernels
    report = Report(
        solver=outcome.solver,
        why=outcome.why,
        precision=outcome.arithmetic,
        backend=outcome.backend.name,
        device=outcome.backend.device_name,
        passes=passes,
        error_estimate=estimate.error,
        covered=estimate.covered,
        dropped_rows=dropped_rows,
        notes=outcome.notes + kernels.notes,
        kernels=kernels.description,
    )
    if solution.eigen is not None and solution.eigen.has_host_copy:
        backend, eigen = moved_to_host(solution.backend, solution.eigen)
        solution = solution._replace(backend=backend, eigen=eigen)
    with solution.backend.active():
        fitted = from_solution(solution, problem, element, n_rows, report)
    return Built(fitted, solution.columns.constant, rows_used=n_rows, independent_rows=n_rows)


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
