"""Find the subspace from a 16-bit product; polish and verify it with one full-precision pass."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from gpupca._accuracy.contract import Eigen, Errors, RouteFailed, leaned_on
from gpupca._accuracy.rounding import product_noise
from gpupca._backends import Array, HostArray, Precision, to_host
from gpupca._core.moments import add_outer
from gpupca._core.spectrum import Wanted
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.basis import outside, row_lengths
from gpupca._solvers.linalg.direct import eigh_error
from gpupca._solvers.linalg.operator import Covariance, rounded_mean
from gpupca._solvers.linalg.passes import refuse_dominant_columns
from gpupca._solvers.problem import Draws, Problem, Solution, check_null_space, require_finite
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.batch import Batch
from gpupca._sources.scan import Scan

PROBES = 8  # chosen
# Derived: |E| exceeds this many times the longest of 8 Gaussian images |E g| 3 times in a million.
PROBE_FACTOR = 4
ALIGNMENT = 8  # chosen: tensor cores like multiples of this
BATCH_ROWS_PER_COLUMN = 16  # measured: shorter batches spend too much on adding up their totals


class MixedSolver(Solver):
    """The covariance solver on tensor cores. Only its full-precision pass decides the result."""

    name = "covariance"

    def applies(self, work: Workload) -> bool:
        is_narrow = work.source.element.precision == "float32"
        return work.backend.tuning.trusts_mixed and is_narrow and work.source.repeatable

    def refuse_unsuitable(self, work: Workload) -> None:
        work.refuse_one_pass()

    def gains_from_float32(self, work: Workload) -> bool:
        return not work.is_sparse

    def arithmetic(self, precision: Precision) -> str:
        return "mixed"

    def cost(self, work: Workload, precision: Precision) -> Cost:
        p = work.p
        seconds = 2 * work.reread_seconds + work.n * p * p / work.speeds.float16
        seconds += work.square_seconds(p, 0, precision)
        seconds += work.pass_seconds(_subspace_size(work.k, p) + PROBES, precision)
        return work.with_first_pass(work.square_cost(p, work.n, seconds, BATCH_ROWS_PER_COLUMN * p))

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        covariance = Covariance(problem, scan, attempt.precision)
        backend = covariance.backend
        columns = covariance.columns
        p = scan.source.n_features
        if not columns.spread:
            return Solution(backend, columns, None)
        refuse_dominant_columns(problem, columns, attempt.precision, p)

        rounded = _rounded_matrix(covariance)
        k = problem.wanted.number
        if k is None:
            k = eigensolver.leading(backend, rounded, columns.shares, p, problem).kept
        wider = problem._replace(wanted=Wanted(_subspace_size(k, p)))
        rough = eigensolver.leading(backend, rounded, columns.shares, p, wider)

        eigen = _polish(problem, covariance, rounded, rough)
        eigen = eigen.with_errors(covariance.unseen_errors(eigen))
        problem.contract.enforce(eigen)
        check_null_space(problem, backend, eigen, columns.shares, columns.rank)
        return Solution(backend, columns, eigen)


def _subspace_size(k: int, p: int) -> int:
    """A quarter more than k, and at least 8 more, to open a gap below the kth eigenvalue."""
    spare = max(ALIGNMENT, k // 4)
    return min(p, ALIGNMENT * math.ceil((k + spare) / ALIGNMENT))


def _rounded_scatter(
    shift: HostArray, units: HostArray, precision: Precision, batch: Batch
) -> Array:
    kernels = batch.backend.at(precision).kernels
    return kernels.rounded_scatter(batch.shifted(shift), units, precision)


def _rounded_matrix(covariance: Covariance) -> Array:
    """The covariance, scaled to trace 1, from float16 operands."""
    summary = covariance.summary
    backend = covariance.backend
    norms = summary.norms()
    # At a mean square of 1, no value can exceed sqrt(N), so float16 cannot overflow.
    units = np.where(norms > 0, norms / math.sqrt(summary.n_rows), 1.0)
    shift = rounded_mean(summary, covariance.precision)
    scatter = functools.partial(_rounded_scatter, shift, units, covariance.precision)
    matrix = covariance.scan.fold(scatter, operator.iadd)
    factors = backend.put(units / covariance.columns.units)
    matrix *= factors
    matrix *= factors[:, None]
    require_finite(float(backend.xp.sum(matrix)))
    if covariance.restored_mean is not None:
        add_outer(matrix, covariance.restored_mean, 1.0)
    return matrix


def _polish(problem: Problem, covariance: Covariance, rounded: Array, rough: Eigen) -> Eigen:
    """Rayleigh-Ritz on the rough subspace with the true covariance, and a bound on the rest."""
    backend = covariance.backend
    columns = covariance.columns
    m = rough.kept
    p = rounded.shape[0]
    basis = rough.vectors[:m, :]
    probes = outside(Draws(backend, problem.seed + 1)((PROBES, p)), basis)
    images = covariance.multiply(backend.join([basis, probes]))

    projected = to_host(images[:m, :] @ basis.T)
    require_finite(projected)
    ascending, axes = np.linalg.eigh((projected + projected.T) / 2)
    values = np.maximum(ascending[::-1], 0)
    coordinates = np.ascontiguousarray(axes.T[::-1])
    kept = problem.wanted.among(values, columns.rank)
    if kept > m:
        raise RouteFailed("its subspace holds too little of the variance")
    residuals = backend.put(coordinates) @ outside(images[:m, :], basis)

    # Outside the basis the truth is within the probed error of the rounded matrix, whose
    # eigenvalues there are known to be lower: so nothing above this ceiling was missed.
    ceiling = -math.inf
    if m < p:
        probed = row_lengths(backend, outside(images[m:, :] - probes @ rounded, basis)).max()
        ceiling = rough.values[m - 1] + rough.errors.eigenvalue[-1] + PROBE_FACTOR * probed
    errors = Errors(
        eigenvalue=_coupling_errors(residuals, values[:kept] - ceiling),
        residual=row_lengths(backend, residuals[:kept, :]),
    )
    errors = errors.plus(product_noise(projected, coordinates[:kept], covariance.precision))
    resolution = np.full(kept, eigh_error(m) * values[0])

    vectors = backend.put(coordinates) @ basis
    return Eigen(
        values=values,
        vectors=vectors,
        kept=kept,
        errors=errors.plus(Errors(resolution, resolution)),
        leaned_on=leaned_on(backend, vectors[:kept, :], columns.shares),
        dropped=max(0.0, 1 - float(values[:kept].sum())) if kept < columns.rank else 0.0,
        dropped_squares=rough.dropped_squares + float(values[kept:] @ values[kept:]),
    )


def _coupling_errors(residuals: Array, gaps: HostArray) -> HostArray:
    """The bound of Li and Li (2005) on what the coupling of two blocks does to eigenvalues."""
    coupling = max(0.0, float(np.linalg.eigvalsh(to_host(residuals @ residuals.T))[-1]))
    across_gap = 2 * coupling / (gaps + np.sqrt(gaps**2 + 4 * coupling))
    return np.where(gaps > 0, across_gap, math.sqrt(coupling) - gaps)
