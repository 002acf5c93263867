"""Find the subspace from a 16-bit product; polish and verify it with one full-precision pass."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import Eigen, Errors, RouteFailed, leaned_on, moved_to_host
from gpupca._accuracy.rounding import product_noise, worst_drift
from gpupca._backends import CHAIN, Array, HostArray, Precision, to_host
from gpupca._core import moments
from gpupca._core.centering import median
from gpupca._core.moments import Summary, add_outer
from gpupca._core.scaling import Columns
from gpupca._core.spectrum import Wanted
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.basis import outside, row_lengths
from gpupca._solvers.linalg.direct import eigh_error
from gpupca._solvers.linalg.operator import Covariance, rounded_mean
from gpupca._solvers.linalg.passes import SMALLEST_SAFE, describe_columns, refuse_dominant_columns
from gpupca._solvers.pass_cost import pass_seconds
from gpupca._solvers.problem import Draws, Problem, Solution, check_null_space, require_finite
from gpupca._solvers.workload import DENSIFYING_BYTES, Cost, Workload
from gpupca._sources.batch import Batch
from gpupca._sources.scan import Scan

PROBES = 8  # chosen
# Derived: |E| exceeds this many times the longest of 8 Gaussian images |E g| 3 times in a million.
PROBE_FACTOR = 4
ALIGNMENT = 8  # chosen: tensor cores like multiples of this
BATCH_ROWS_PER_COLUMN = 16  # measured: shorter batches spend too much on adding up their totals
ROUNDED_BYTES = 4  # derived: each entry is written in float16, and read again
# Derived: float16 keeps its 11 bits down to this many times less than 1.
FLOAT16_HEADROOM = 2.0**14
# Chosen: beside the largest eigenvalue, float32's rounding takes all of a smaller one's allowance.
FLOAT32_LEAST_RATIO = 1e-6


class MixedSolver(Solver):
    """The covariance solver on tensor cores. Only its full-precision pass decides the result."""

    name = "covariance"

    def applies(self, work: Workload) -> bool:
        if not (work.abilities.has_float16 and work.source.repeatable):
            return False
        is_narrow = work.source.element.precision == "float32"
        # A tighter tolerance leaves no room for the float32 sums that verify the result.
        return is_narrow and work.problem.contract.eigenvalue > 2 * worst_drift(CHAIN, "float32")

    def refuse_unsuitable(self, work: Workload) -> None:
        work.refuse_one_pass()

    def gains_from_float32(self, work: Workload) -> bool:
        return not work.is_sparse

    def arithmetic(self, precision: Precision) -> str:
        return "mixed"

    def cost(self, work: Workload, precision: Precision) -> Cost:
        p = work.p
        traffic = ROUNDED_BYTES + DENSIFYING_BYTES if work.is_sparse else ROUNDED_BYTES
        seconds = work.n * p * (p / work.speeds.float16 + traffic / work.speeds.memory)
        seconds += work.square_seconds(p, 0, precision)
        seconds += pass_seconds(work, _subspace_size(work.k, p) + PROBES, precision)
        return work.with_first_pass(work.square_cost(p, work.n, seconds, BATCH_ROWS_PER_COLUMN * p))

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        first_pass = scan.fold(_round_by_sample, _Rounded.merge)
        summary = first_pass.exact
        backend = summary.backend
        columns = describe_columns(problem, summary, "float64", scan)
        p = scan.source.n_features
        if not columns.spread:
            return Solution(backend, columns, None)
        refuse_dominant_columns(problem, columns, attempt.precision, p)

        rounded = first_pass.rough.matrix if first_pass.suits(columns) else None
        del first_pass
        if rounded is None:
            rounded = _round_by_deviations(scan, summary)
        divisors = backend.put(columns.units)
        rounded /= divisors
        rounded /= divisors[:, None]
        if not problem.center:
            restored_mean = summary.mean * math.sqrt(summary.weight) / columns.units
            add_outer(rounded, backend.put(restored_mean), 1.0)

        k = problem.wanted.number
        if k is None:
            k = eigensolver.leading(backend, rounded, columns.shares, p, problem).kept
        wider = problem._replace(wanted=Wanted(_subspace_size(k, p)))
        rough = eigensolver.leading(backend, rounded, columns.shares, p, wider)

        precision = attempt.precision
        if not _suits_float32(summary, columns, rough.values[: min(k, columns.rank)]):
            precision = "float64"
        covariance = Covariance(problem, scan, precision, (summary, columns))
        eigen = _polish(problem, covariance, rounded, rough)
        eigen = eigen.with_errors(covariance.unseen_errors(eigen))
        problem.contract.enforce(eigen)
        backend, eigen = moved_to_host(backend, eigen)
        check_null_space(problem, backend, eigen, columns.shares, columns.rank)
        return Solution(backend, columns, eigen)


def _subspace_size(k: int, p: int) -> int:
    """A quarter more than k, and at least 8 more, to open a gap below the kth eigenvalue."""
    spare = max(ALIGNMENT, k // 4)
    return min(p, ALIGNMENT * math.ceil((k + spare) / ALIGNMENT))


def _suits_float32(summary: Summary, columns: Columns, values: HostArray) -> bool:
    """Whether float32 can verify these eigenvalues, and keep far from the ends of its range."""
    if not values[-1] > FLOAT32_LEAST_RATIO * values[0]:
        return False
    mean_squares = summary.magnitudes[~columns.constant] / summary.weight
    smallest = SMALLEST_SAFE["float32"]
    return bool(((smallest < mean_squares) & (mean_squares < 1 / smallest)).all())


class _Rounded(NamedTuple):
    """What the first pass finds."""

    exact: Summary
    """The means and variances, from float64 sums."""
    rough: Summary
    """The scatter matrix, from float16 operands."""
    units: HostArray
    """The largest in which each column was rounded."""

    def merge(self, other: _Rounded) -> _Rounded:
        return _Rounded(
            moments.merge(self.exact, other.exact),
            moments.merge(self.rough, other.rough),
            np.maximum(self.units, other.units),
        )

    def suits(self, columns: Columns) -> bool:
        """Whether no value overflowed float16, and none that matters underflowed."""
        typical = columns.scale * columns.spread / math.sqrt(len(self.units))
        is_fine_enough = (self.units <= FLOAT16_HEADROOM * typical) | columns.constant
        return bool(is_fine_enough.all() and np.isfinite(self.rough.diagonal()).all())


def _round(shift: HostArray, units: HostArray, batch: Batch) -> _Rounded:
    backend = batch.backend.float64_backend
    sums, matrix = backend.kernels.rounded_scatter(batch.shifted(shift), units)
    exact = moments.from_sums(backend, sums, batch.n_rows, batch.weight, shift)
    if not np.isfinite(exact.offset).all():
        batch.refuse_nonfinite()
    scaling = backend.put(1 / units)
    matrix /= scaling
    matrix /= scaling[:, None]
    add_outer(matrix, backend.put(exact.weight * exact.offset), -1.0, backend.put(exact.offset))
    return _Rounded(exact, exact._replace(form="scatter", matrix=matrix), units)


def _round_by_sample(batch: Batch) -> _Rounded:
    """Float16 spans nine orders of magnitude, so a few of the batch's rows can set its units."""
    sample = batch.sample()
    shift = median(sample)
    reach = np.abs(sample - shift).max(axis=0)
    varies = reach > 0
    reach[~varies] = np.median(reach[varies]) if varies.any() else 1.0
    if batch.weights is not None:
        reach *= math.sqrt(batch.weight / batch.n_rows)
    _, exponents = np.frexp(reach)
    return _round(shift, np.ldexp(1.0, exponents), batch)  # powers of two add no rounding


def _round_by_deviations(scan: Scan, summary: Summary) -> Array:
    """The rough scatter matrix by another pass, for data whose samples were misleading."""
    norms = summary.norms()
    # At a mean square of 1, no value can exceed sqrt(N), so float16 cannot overflow.
    units = np.where(norms > 0, norms / math.sqrt(summary.n_rows), 1.0)
    shift = rounded_mean(summary, scan.source.element.precision)
    rough = scan.fold(functools.partial(_round, shift, units), _Rounded.merge).rough
    require_finite(rough.diagonal())
    return rough.matrix


def _polish(problem: Problem, covariance: Covariance, rounded: Array, rough: Eigen) -> Eigen:
    """Rayleigh-Ritz on the rough subspace with the true covariance, and a bound on the rest."""
    backend = covariance.backend
    columns = covariance.columns
    m = rough.kept
    p = rounded.shape[0]
    basis = rough.vectors[:m, :]
    probes = outside(Draws(backend, problem.seed + 1)((PROBES, p)), basis)
    both = backend.zeros((m + PROBES, p))  # joining them would compile one more kernel on a GPU
    both[:m, :] = basis
    both[m:, :] = probes
    images = covariance.multiply(both)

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
