"""The figures of a fitted model, on the host, and how they are built from a solver's answer."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    FLOOR_EPS,
    SPARE_VECTORS,
    Eigen,
    Estimate,
    Wanted,
    moved_to_host,
)
from gpupca._backends import Array, Backend, Element, HostArray, Precision, to_host
from gpupca._core.moments import Columns
from gpupca._core.pca import peak_signs, perpendicular
from gpupca._core.projection import Subspace
from gpupca._eigen.orthogonal import Draws, orthonormalized
from gpupca._errors import AccuracyError, InputError, Option
from gpupca._model.report import Report
from gpupca._prepare.step import Preparation
from gpupca._rows.dimensions import Dimension
from gpupca._rows.scan import rows_dropped
from gpupca._solve.gram import Solution
from gpupca._solve.solver import Job, Outcome

# Derived: twice the contract's residual, so that a direction's error does not break a true tie.
SIGN_TIES = {"float32": 2e-3, "float64": 2e-6}

# Derived: between these, the total variance and its shares stay within float64.
SMALLEST_SPREAD = 1e-140
LARGEST_SPREAD = 1.3e154


class CompleteData:
    """A fit that is made on first use, since most models never need it."""

    def __init__(self, fit: Callable[[], Fitted]) -> None:
        self.fitted = functools.cache(fit)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker is sent the model that it is to use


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
    column_variances: HostArray | None = None
    """Of the centered, scaled columns. A model saved in format 1 has none."""
    missing_codes: tuple[str, ...] = ()
    """The texts that were declared to mean a missing value in the fitted tables."""
    decimal: str = ""
    """The decimal mark of the fitted tables, if they were text."""
    vector_column: str = ""
    """The name of the column of vectors that was chosen in the fitted tables, if one was."""
    batch_item: str = ""
    """The key of the rows in the fitted batches, if they were dicts or tuples."""
    feature_shape: tuple[int, ...] = ()
    """The last axes of the fitted arrays. Empty unless `feature_axes` was given."""
    complete_data: CompleteData | None = None
    """If gaps took their columns' means: a model of a sample of the rows, imputed instead."""
    parallel_thresholds: HostArray | None = None
    parallel_eigenvalues: HostArray | None = None
    preparation: Preparation = Preparation()
    """What is done to each row first. The other figures describe the prepared rows."""
    dimensions: tuple[Dimension, ...] = ()
    """The axes of the features, if the fitted arrays were DataArrays that labelled them."""
    sample_dims: tuple[str, ...] = ()
    """Of a fitted field. Its `dimensions` are then a grid, on which results are given."""
    score_prefix: str = "PC"
    """Of the names of the scores. Only a rotation, which is not saved, has another."""

    @property
    def score_names(self) -> tuple[str, ...]:
        return tuple(
            f"{self.score_prefix}{number}" for number in range(1, len(self.components) + 1)
        )

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.feature_names or tuple(f"x{index}" for index in range(len(self.mean)))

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

    def weighted_squares(self, weights: HostArray) -> HostArray:
        """``components**2 @ weights``. A product would wake BLAS's threads, which then spin."""
        return np.einsum("ij,j->i", np.square(self.components, dtype=np.float64), weights)

    @property
    def floors(self) -> HostArray:
        """For each component, the standard deviation that the contract cannot tell from zero."""
        largest = math.sqrt(self.explained_variance[0])
        if self.column_variances is None:  # fitted under one floor for all components
            diagonal_variance = np.full(len(self.components), largest)
        else:
            diagonal_variance = np.sqrt(self.weighted_squares(self.column_variances))
        return FLOOR_EPS * np.maximum(
            EPS[self.precision] * diagonal_variance, EPS["float64"] * largest
        )

    def subspace(self, whiten: bool) -> Subspace:
        gains = score_gains(self.explained_variance, self.resolved, whiten)
        spread = math.sqrt(self.total_variance / len(self.mean))
        return Subspace(self.mean, self.scale, self.components, gains, spread)

    def truncated(self, k: int) -> Fitted:
        cut = self.ratios[k:]
        report = self.report
        if report.covered is not None:
            covered = tuple(index for index in report.covered if index < k)
            report = dataclasses.replace(report, covered=covered)
        if k < len(self.components):  # they were those of the larger subspace
            report = dataclasses.replace(report, principal_angles=())
        return self._replace(
            report=report,
            components=self.components[:k].copy(),
            explained_variance=self.explained_variance[:k],
            resolved=self.resolved[:k],
            residual_moments=self.residual_moments + np.array([(cut**n).sum() for n in (1, 2, 3)]),
        )


def score_gains(variances: HostArray, resolved: HostArray, whiten: bool) -> HostArray:
    """What each score is multiplied by, for one model or a stack."""
    if not whiten:
        return np.ones(resolved.shape)
    return resolved / np.sqrt(np.where(resolved, variances, 1.0))


def build(outcome: Outcome, job: Job, preparation: Preparation | None = None) -> Fitted:
    """Finish the solution of a job, and note how its rows were read and prepared."""
    problem = job.problem
    source = job.source
    options = job.options
    preparation = preparation or Preparation()
    backend, columns, eigen = outcome.solution
    _refuse_out_of_range(columns.spread)
    if eigen is not None and eigen.has_host_copy:
        backend, eigen = moved_to_host(backend, eigen)
    k = _count(problem.wanted, eigen, columns, job.log.rows_used)
    with backend.active():
        solution = Solution(backend, columns, eigen)
        components = _components(solution, k, source.element.precision, problem.seed)
    total = columns.spread**2
    variances = np.zeros(k)
    if eigen is not None:
        variances[: eigen.kept] = eigen.leading * total

    provenance = source.provenance
    feature_shape = provenance.feature_shape
    if options.feature_axes is not None and not feature_shape:
        feature_shape = (preparation.input_width or source.n_features,)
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
        report=_report(outcome, job),
        whiten=options.whiten,
        missing=options.missing,
        feature_names=source.names,
        column_variances=columns.shares * total,
        missing_codes=provenance.missing_codes,
        decimal=provenance.decimal,
        vector_column=provenance.vector_column,
        batch_item=provenance.batch_item,
        feature_shape=feature_shape,
        dimensions=provenance.dimensions,
        sample_dims=provenance.sample_dims,
        preparation=preparation,
        **job.figures,
    )
    # The origin comes last, so that its coarseness is not taken for the data's.
    resolved = _above_floors(fitted, columns, source.element)
    return fitted._replace(resolved=resolved, mean=_with_origin(columns.mean, job))


def _refuse_out_of_range(spread: float) -> None:
    if spread and not SMALLEST_SPREAD < spread < LARGEST_SPREAD:
        raise AccuracyError(
            f"The data's spread is {spread:.1e}, so its variances do not fit in float64. Pass ",
            Option("scale", True),
            ", or divide the data by a power of ten that brings it nearer to 1.",
        )


def _count(wanted: Wanted, eigen: Eigen | None, columns: Columns, n_rows: int) -> int:
    """How many components the model has. Those past the rank have no variance."""
    if wanted.share:
        return 1 if eigen is None else max(eigen.kept, 1)
    return wanted.number or min(len(columns.mean), max(n_rows, math.ceil(columns.weight)))


def _components(solution: Solution, k: int, precision: Precision, seed: int) -> HostArray:
    """On the host, and each with its largest entry positive."""
    backend, columns, eigen = solution
    if eigen is None:
        vectors = backend.zeros((0, len(columns.mean)))
    else:
        vectors = eigen.vectors[: eigen.kept, :]
    if vectors.shape[0] < k:
        vectors = _completed(solution, vectors, k, seed)
    components = np.array(to_host(backend.put(vectors, precision)), order="C")
    del vectors
    components *= peak_signs(components, SIGN_TIES[precision])[:, None]
    return components


def _above_floors(fitted: Fitted, columns: Columns, element: Element) -> HostArray:
    floors = fitted.floors
    if element.is_float:  # values far from zero were rounded before they ever got here
        coarseness = EPS[element.precision] / 2 * columns.mean / columns.scale * ~columns.constant
        floors = floors + np.sqrt(fitted.weighted_squares(coarseness**2))
    return np.sqrt(fitted.explained_variance) > floors


def _with_origin(mean: HostArray, job: Job) -> HostArray:
    origin = job.source.origin
    if origin is None:
        return mean
    if not job.problem.center:
        raise InputError(
            "A column has more digits than float64, as nanosecond timestamps do, and cannot be "
            "standardized without centering. Subtract an offset from it, or pass ",
            Option("center", True),
            ".",
        )
    return mean + origin


def _report(outcome: Outcome, job: Job) -> Report:
    eigen = outcome.solution.eigen
    estimate = Estimate(0.0, ()) if eigen is None else job.problem.contract.estimate(eigen)
    kernels = outcome.backend.kernels
    return Report(
        solver=outcome.solver,
        why=outcome.why,
        precision=outcome.arithmetic,
        backend=outcome.backend.name,
        device=outcome.backend.device_name,
        passes=job.log.passes,
        error_estimate=estimate.error,
        covered=estimate.covered,
        notes=job.source.provenance.notes + outcome.notes + kernels.notes,
        kernels=kernels.description,
        **{"dropped_rows": rows_dropped(job.source, job.log), **job.report_fields},
    )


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
