"""Wide data in memory: the N x N matrix of products between rows, then back to the columns."""

from __future__ import annotations

import functools

import numpy as np

from gpupca._accuracy.contract import Eigen, leaned_on
from gpupca._accuracy.rounding import Drift, Rounding, certify, count_near_duplicates, in_float64
from gpupca._backends import Array, HostArray, Precision, to_host
from gpupca._core.moments import add_outer
from gpupca._core.scaling import Columns
from gpupca._errors import InputError, Option
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg import quantized
from gpupca._solvers.linalg.passes import refuse_dominant_columns, survey
from gpupca._solvers.linalg.transpose import Transpose
from gpupca._solvers.problem import Problem, Solution, require_finite
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.scan import Scan


class GramSolver(Solver):
    """Solve ``G = Xc Xc'`` for the left singular vectors U, and take the directions from U'Xc."""

    name = "gram"

    def applies(self, work: Workload) -> bool:
        return work.is_wide

    def refuse_unsuitable(self, work: Workload) -> None:
        if work.source.resident is None:
            raise InputError(
                Option("solver", "gram"),
                ' needs the whole matrix in memory. Use "auto" or "krylov".',
            )

    def cost(self, work: Workload, precision: Precision) -> Cost:
        seconds = 2 * work.reread_seconds
        seconds += work.square_seconds(work.n, work.p, precision, is_quantized=self.is_quantized)
        cost = work.square_cost(work.n, work.p, seconds + work.direction_seconds(precision))
        shared_bytes = cost.shared_bytes + work.result_bytes
        if work.is_sparse:  # for its transpose
            shared_bytes += work.data_bytes
        return work.with_first_pass(cost._replace(shared_bytes=shared_bytes))

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        precision = attempt.precision
        if self.is_quantized:
            quantized.judge_columns(problem, scan.source.resident)
        summary, columns = survey(problem, scan, precision)
        backend = summary.backend
        if not columns.spread:
            return Solution(backend, columns, None)
        refuse_dominant_columns(problem, columns, precision, summary.n_rows)
        data = Transpose(problem, scan, summary, columns, precision, self.is_quantized)
        eigen, rounding, diagonal = _solve_rows(problem, data, columns)

        # Before the pass for the directions, give up if not even the highest floor would do.
        drift = data.worst_drift()
        at_best = eigen._replace(leaned_on=np.full(eigen.kept, columns.shares.max()))
        least_drift = min(drift, Drift.measured(0.0))
        problem.contract.enforce(rounding.add_to(at_best, least_drift, problem.contract))

        directions = data.directions(eigen, held_bytes=8 * data.n**2)
        eigen = eigen._replace(leaned_on=leaned_on(backend, directions, columns.shares))
        measure_drift = None
        if precision == "float32" and not self.is_quantized:
            measure_drift = functools.partial(data.measure_drift, diagonal)
        eigen = certify(eigen, rounding, problem.contract, drift, measure_drift)
        return Solution(backend, columns, eigen._replace(vectors=directions))


class IntegerGramSolver(GramSolver):
    """The same with G from values that are rounded to 16-bit integers."""

    is_quantized = True

    def applies(self, work: Workload) -> bool:
        return work.may_quantize(work.n, work.p)


def _solve_rows(
    problem: Problem, data: Transpose, columns: Columns
) -> tuple[Eigen, Rounding, HostArray]:
    """The eigenpairs of the Gram matrix, the model of its rounding, and its raw diagonal."""
    backend = data.backend
    totals = data.integer_products(problem.seed) if data.is_quantized else None
    matrix = data.products() if totals is None else totals.product
    diagonal = to_host(backend.xp.linalg.diagonal(matrix)).copy()
    require_finite(diagonal)
    matrix *= backend.put(data.row_factors)
    matrix *= backend.put(data.row_factors[:, None])
    near_duplicates = count_near_duplicates(backend, matrix)
    if problem.center:
        _project_out(matrix, data.constant)

    # The floors follow from the directions, which come last; until then the lowest must do.
    least_share = columns.shares[~columns.null].min()
    shares = np.full(data.n, least_share)
    no_mean = np.zeros(data.n)  # the projection removes it from the errors too
    if totals is None:
        eigen = eigensolver.leading(backend, matrix, shares, columns.rank, problem)
    else:
        steps = totals.steps * data.row_factors
        eigen = quantized.leading(matrix, shares, columns.rank, problem, steps, data.p, no_mean)
    centered = np.abs(to_host(backend.xp.linalg.diagonal(matrix)))
    magnitudes = diagonal * data.row_factors**2 + centered * in_float64(data.precision)
    return eigen, Rounding(backend, eigen, magnitudes, no_mean, near_duplicates), diagonal


def _project_out(matrix: Array, unit_vector: Array) -> None:
    """P M P for P = I - u u', which finishes the centering in float64."""
    image = matrix @ unit_vector
    image = image - (float(image @ unit_vector) / 2) * unit_vector
    add_outer(matrix, image, -1.0, unit_vector)
    add_outer(matrix, unit_vector, -1.0, image)
