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
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.basis import outside, row_lengths
from gpupca._solvers.linalg.direct import eigh_error
from gpupca._solvers.linalg.operator import Covariance, rounded_mean
from gpupca._solvers.linalg.passes import refuse_dominant_columns
from gpupca._solvers.problem import Draws, Problem, Solution, check_null_space, require_finite
from gpupca._sources.base import Rows
from gpupca._sources.batch import Batch

PROBES = 8
# |E| exceeds this many times the longest of 8 Gaussian images |E g| with odds of 3 in a million.
PROBE_FACTOR = 4


def subspace_size(k: int, size: int) -> int:
    """The spare directions open a gap below the kth eigenvalue. Multiples of 8 suit GPUs."""
    return min(size, -(-(k + max(8, k // 4)) // 8) * 8)


def _rounded(shift: HostArray, units: HostArray, precision: Precision, block: Batch) -> Array:
    return block.backend.at(precision).kernels.rounded_scatter(
        block.shifted(shift), units, precision
    )


def _cheap_matrix(covariance: Covariance) -> Array:
    summary, backend, precision = covariance.summary, covariance.backend, covariance.precision
    norms = summary.norms()
    # At a mean square of 1, no value can exceed sqrt(N), so float16 cannot overflow.
    units = np.where(norms > 0, norms / math.sqrt(summary.n_rows), 1.0)
    task = functools.partial(_rounded, rounded_mean(summary, precision), units, precision)
    matrix = covariance.rows.fold(task, operator.iadd)
    factors = backend.put(units / covariance.columns.units)
    matrix *= factors
    matrix *= factors[:, None]
    require_finite(float(backend.xp.sum(matrix)))
    if covariance.restored_mean is not None:
        add_outer(matrix, covariance.restored_mean, 1.0)
    return matrix


def solve(problem: Problem, rows: Rows, precision: Precision) -> Solution:
    covariance = Covariance(problem, rows, precision)
    backend, columns, size = covariance.backend, covariance.columns, rows.n_features
    if not columns.spread:
        return Solution(backend, columns, None)
    refuse_dominant_columns(problem, columns, precision, size)
    cheap = _cheap_matrix(covariance)
    k = (
        problem.wanted.number
        or eigensolver.leading(backend, cheap, columns.shares, size, problem).kept
    )
    m = subspace_size(k, size)
    rough = eigensolver.leading(
        backend, cheap, columns.shares, size, problem._replace(wanted=Wanted(m))
    )
    basis = rough.vectors[:m, :]
    probes = outside(Draws(backend, problem.seed + 1)((PROBES, size)), basis)
    images = covariance(backend.join([basis, probes]))

    projected = to_host(images[:m, :] @ basis.T)
    require_finite(projected)
    values, axes = np.linalg.eigh((projected + projected.T) / 2)
    values, coordinates = np.maximum(values[::-1], 0), np.ascontiguousarray(axes.T[::-1])
    kept = problem.wanted.among(values, columns.rank)
    if kept > m:
        raise RouteFailed("its subspace holds too little of the variance")
    spill = backend.put(coordinates) @ outside(images[:m, :], basis)

    # Outside the basis the truth is within the probed error of the cheap matrix, whose
    # eigenvalues there are known to be lower: so nothing above this ceiling was missed.
    error = row_lengths(backend, outside(images[m:, :] - probes @ cheap, basis)).max()
    ceiling = rough.values[m - 1] + rough.errors.eigenvalue[-1] + PROBE_FACTOR * error
    gaps = values[:kept] - (ceiling if m < size else -np.inf)
    coupling = max(0.0, float(np.linalg.eigvalsh(to_host(spill @ spill.T))[-1]))
    # The bound of Li and Li (2005) on what the coupling of two blocks does to eigenvalues.
    rise = np.where(
        gaps > 0,
        2 * coupling / (gaps + np.sqrt(gaps**2 + 4 * coupling)),
        math.sqrt(coupling) - gaps,
    )
    errors = Errors(rise, row_lengths(backend, spill[:kept, :]))
    errors = errors.plus(product_noise(projected, coordinates[:kept], precision))
    resolution = np.full(kept, eigh_error(m) * values[0])
    errors = errors.plus(Errors(resolution, resolution))

    vectors = backend.put(coordinates) @ basis
    eigen = Eigen(
        values=values,
        vectors=vectors,
        kept=kept,
        errors=errors,
        leaned_on=leaned_on(backend, vectors[:kept, :], columns.shares),
        dropped=max(0.0, 1 - float(values[:kept].sum())) if kept < columns.rank else 0.0,
        dropped_squares=rough.dropped_squares + float(values[kept:] @ values[kept:]),
    )
    eigen = eigen.with_errors(covariance.unseen_errors(eigen))
    problem.contract.enforce(eigen)
    check_null_space(problem, backend, eigen, columns.shares, columns.rank)
    return Solution(backend, columns, eigen)
