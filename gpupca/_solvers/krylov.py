"""Few components of large data: block Lanczos on the rows, with no p x p matrix."""

from __future__ import annotations

import functools

import numpy as np

from gpupca._backends import Array, HostArray, Precision, take
from gpupca._solvers.linalg import deflation
from gpupca._solvers.linalg.basis import Task
from gpupca._solvers.linalg.operator import Covariance
from gpupca._solvers.linalg.passes import refuse_dominant_columns
from gpupca._solvers.problem import Problem, Solution, check_null_space, with_zero_columns
from gpupca._sources.base import Rows


def solve(
    problem: Problem,
    rows: Rows,
    precision: Precision,
    step_seconds: float,
    patience: float,
    room: float,
) -> Solution:
    covariance = Covariance(problem, rows, precision)
    backend = covariance.backend
    columns = covariance.columns
    if not columns.spread:
        return Solution(backend, columns, None)
    if precision == "float32":
        refuse_dominant_columns(problem, columns, precision, rows.n_features)

    # Zero columns are set aside, so that the vectors are exactly zero there.
    live = np.flatnonzero(~columns.null)
    has_zero_columns = len(live) < rows.n_features
    task = Task(
        apply=functools.partial(_apply_to, covariance, live) if has_zero_columns else covariance,
        backend=backend,
        shares=columns.shares[live],
        rank=columns.rank,
        wanted=problem.wanted,
        contract=problem.contract,
        step_seconds=step_seconds,
        patience=patience,
        room=room,
        precision=precision,
    )
    eigen = deflation.leading(task, rows.backend.tuning.krylov_width, problem.seed)
    eigen = eigen.with_errors(covariance.unseen_errors(eigen, live))
    problem.contract.enforce(eigen)
    check_null_space(problem, backend, eigen, task.shares, columns.rank)
    if has_zero_columns:
        vectors = with_zero_columns(backend, eigen.vectors, live, rows.n_features)
        eigen = eigen._replace(vectors=vectors)
    return Solution(backend, columns, eigen)


def _apply_to(covariance: Covariance, live: HostArray, vectors: Array) -> Array:
    """The product with the covariance of the `live` columns alone."""
    padded = with_zero_columns(covariance.backend, vectors, live, covariance.rows.n_features)
    return take(covariance(padded), live, 1)
