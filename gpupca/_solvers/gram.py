"""Wide data in memory: the N x N matrix of products between rows, then back to the columns."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpupca._accuracy.contract import leaned_on
from gpupca._accuracy.rounding import Drift, Rounding, certified, count_near_duplicates, in_float64
from gpupca._backends import Array, Backend, HostArray, Precision, ShiftedRows, Sums, spans, to_host
from gpupca._core.moments import add_outer
from gpupca._core.spectrum import orthonormalized
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.operator import shift_for
from gpupca._solvers.linalg.passes import refuse_dominant_columns, survey
from gpupca._solvers.problem import Draws, Problem, Solution, require_finite
from gpupca._sources.base import Rows
from gpupca._sources.matrix import rows_of
from gpupca._sources.resident import even_length, transposed

S = TypeVar("S")

DIRECTION_BYTES = 48  # measured: the peak for each entry of the components


class _Columns:
    """The shifted and scaled columns of the data, as the rows of slabs."""

    def __init__(
        self, rows: Rows, backend: Backend, shift: HostArray | None, factors: HostArray | None
    ) -> None:
        self._rows, self._backend = rows, backend
        self._whole = ShiftedRows(
            transposed(rows.resident), None if shift is None else shift[:, None], factors
        )

    def fold(self, summarise: Callable[[ShiftedRows], S], merge: Callable[[S, S], S]) -> S:
        rows, (values, shift, factors) = self._rows, self._whole
        p, n = values.shape
        rows.passes += 1

        def visit(span: slice) -> S:
            parts = (None if part is None else part[span] for part in (shift, factors))
            with self._backend.active():
                return summarise(ShiftedRows(rows_of(values, span), *parts))

        length = even_length(p, max(8 * n, rows.batch_rows * p // n), rows.workers)
        return functools.reduce(merge, self._backend.map(visit, spans(p, length), rows.workers))


def solve(problem: Problem, rows: Rows, precision: Precision) -> Solution:
    summary, columns = survey(problem, rows, precision)
    backend, wide, units = rows.backend.at(precision), summary.backend, columns.units
    if not columns.spread:
        return Solution(wide, columns, None)
    refuse_dominant_columns(problem, columns, precision, summary.n_rows)
    shift = (
        shift_for(summary, precision, sparse=rows.density is not None) if problem.center else None
    )
    # One common unit can wait until after the products, unless they would leave the range.
    unit = float(units[0]) if problem.scale is False and 1e-8 < units[0] < 1e12 else None
    data = _Columns(rows, backend, shift, None if unit else 1 / units)
    n = rows.resident.shape[0]  # type: ignore[union-attr]
    roots = np.ones(n) if rows.weights is None else np.sqrt(rows.weights)
    factors = roots / (unit or 1.0)

    matrix = wide.put(
        data.fold(lambda slab: backend.kernels.scatter(slab, precision), Sums.plus).second
    )
    diagonal = to_host(wide.xp.linalg.diagonal(matrix)).copy()
    require_finite(diagonal)
    matrix *= wide.put(factors)
    matrix *= wide.put(factors[:, None])
    near_duplicates = count_near_duplicates(wide, matrix)
    constant = wide.put(roots / math.sqrt(summary.weight))
    if problem.center:
        _project_out(matrix, constant)

    def measure_drift() -> float:
        exact = data.fold(lambda slab: wide.kernels.squares(slab, "float64"), Sums.plus).second
        return float((np.abs(to_host(exact) - diagonal) / (diagonal + 1e-300)).max())

    # The floors follow from the directions, which come last; until then the lowest must do.
    least_share = columns.shares[~columns.null].min()
    eigen = eigensolver.leading(wide, matrix, np.full(n, least_share), columns.rank, problem)
    centered = np.abs(to_host(wide.xp.linalg.diagonal(matrix))) * in_float64(precision)
    del matrix
    rounding = Rounding(wide, eigen, diagonal * factors**2 + centered, np.zeros(n), near_duplicates)
    drift = Drift.worst(backend.kernels.chains(n, precision), len(units), precision)
    at_best = eigen._replace(leaned_on=np.full(eigen.kept, columns.shares.max()))
    least_drift = min(drift, Drift.measured(0.0))
    problem.contract.enforce(rounding.add_to(at_best, least_drift, problem.contract))
    size = len(units)
    problem.reserve(DIRECTION_BYTES * eigen.kept * size + 8 * n * n, f"{eigen.kept:,} components")

    left = eigen.vectors[: eigen.kept, :]
    if problem.center:
        left = left - (left @ constant)[:, None] * constant
    weights = backend.put((left * wide.put(factors)).T, precision)
    zero = backend.zeros((eigen.kept,), precision)
    parts = data.fold(
        lambda slab: [backend.kernels.project(slab, weights, zero, precision)], operator.iadd
    )
    images = wide.put(backend.join(parts), "float64").T
    del parts
    directions = _directions(wide, images, problem.seed)
    del images
    eigen = eigen._replace(leaned_on=leaned_on(wide, directions, columns.shares))
    eigen = certified(
        eigen, rounding, problem.contract, drift, measure_drift if precision == "float32" else None
    )
    return Solution(wide, columns, eigen._replace(vectors=directions))


def _project_out(matrix: Array, unit_vector: Array) -> None:
    """P M P for P = I - u u', which finishes the centering in float64."""
    image = matrix @ unit_vector
    image = image - (float(image @ unit_vector) / 2) * unit_vector
    add_outer(matrix, image, -1.0, unit_vector)
    add_outer(matrix, unit_vector, -1.0, image)


def _directions(backend: Backend, images: Array, seed: int) -> Array:
    """The right singular vectors of ``U'X``. Normalizing alone would magnify errors in U."""
    xp, (squares, axes) = backend.xp, backend.kernels.eigh(images @ images.T)
    if squares[-1] > 1e-4 * squares[0]:  # little is lost by squaring
        return (axes / backend.put(np.sqrt(squares))[:, None]) @ images
    lengths = xp.sqrt(xp.sum(images**2, axis=1, keepdims=True)) + 1e-300
    basis = orthonormalized(backend, images / lengths, images[:0, :], Draws(backend, seed))
    return backend.kernels.svd(images @ basis.T)[1] @ basis
