"""Products in float16, for tensor cores. They find the subspace, but do not decide the result.

One pass in full precision polishes that subspace, and verifies it.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._accuracy.contract import (
    Eigen,
    Errors,
    Problem,
    Wanted,
    diagonal_variance,
    moved_to_host,
    require_finite,
)
from gpupca._accuracy.rounding import PROBE_FACTOR, PROBES, eigh_error, product_noise, worst_drift
from gpupca._backends import CHAIN, Array, HostArray, Precision, to_host
from gpupca._core import moments
from gpupca._core.moments import Columns, Form, Grid, Summary, add_outer, median
from gpupca._core.pca import perpendicular
from gpupca._eigen import dense
from gpupca._eigen.orthogonal import Draws, row_lengths
from gpupca._errors import RouteFailed
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch
from gpupca._solve.arithmetic import Arithmetic
from gpupca._solve.costs import DENSIFYING_BYTES, Workload
from gpupca._solve.gram import (
    SMALLEST_SAFE,
    ByColumns,
    Solution,
    refuse_dominant_columns,
    rounded_mean,
)
from gpupca._solve.pass_costs import pass_seconds

ALIGNMENT = 8  # chosen: tensor cores like multiples of this
ROUNDED_BYTES = 4  # derived: each entry is written in float16, and read again
# Derived: float16 keeps its 11 bits down to this many times less than 1.
FLOAT16_HEADROOM = 2.0**14
# Chosen: beside the largest eigenvalue, float32's rounding takes all of a smaller one's allowance.
FLOAT32_LEAST_RATIO = 1e-6


class Float16(Arithmetic):
    """Its precision is that of the pass which verifies."""

    is_rounded = True
    has_one_shift = False

    def __init__(self, precision: Precision) -> None:
        super().__init__(precision)
        self.name = "mixed"

    def summarise_batch(self, form: Form, batch: Batch) -> Summary:
        return _round_by_sample(batch)


def can_verify(work: Workload) -> bool:
    """A tighter tolerance leaves no room for the float32 sums that verify the result."""
    is_narrow = work.source.element.precision == "float32"
    return is_narrow and work.problem.contract.eigenvalue > 2 * worst_drift(CHAIN, "float32")


def seconds(work: Workload, precision: Precision) -> float:
    """Of the product, the eigensolve and the second pass."""
    p = work.p
    traffic = ROUNDED_BYTES + DENSIFYING_BYTES if work.is_sparse else ROUNDED_BYTES
    multiplying = work.n * p * (p / work.speeds.float16 + traffic / work.speeds.memory)
    verifying = pass_seconds(work, _subspace_size(work.k, p) + PROBES, precision)
    return multiplying + work.square_seconds(p, 0, precision) + verifying


def solve_rounded(gram: ByColumns) -> Solution:
    """From the operator whose summary has a scatter matrix in float16."""
    problem = gram.problem
    backend = gram.backend
    columns = gram.columns
    p = gram.size
    precision = gram.arithmetic.precision
    assert gram.summary.grid is not None
    exact = gram.summary.grid.unrounded
    refuse_dominant_columns(problem, columns, precision, p)
    if not _kept_its_range(gram.summary, gram.summary.grid.steps, columns):
        gram.summary = _round_by_deviations(gram.scan, exact)
    rounded = gram.scaled_scatter()
    gram.restore_mean(rounded)

    k = problem.wanted.number
    if k is None:
        k = dense.leading(backend, rounded, columns.shares, p, problem).kept
    wider = problem._replace(wanted=Wanted(_subspace_size(k, p)))
    rough = dense.leading(backend, rounded, columns.shares, p, wider)

    if not _suits_float32(exact, columns, rough.values[: min(k, columns.rank)]):
        precision = "float64"
    covariance = ByColumns(problem, exact, columns, gram.scan, Arithmetic(precision))
    covariance.keep(np.ones(p, bool))
    eigen = _polish(problem, covariance, rounded, rough)
    eigen = eigen.with_errors(covariance.unseen_errors(eigen))
    problem.contract.enforce(eigen)
    backend, eigen = moved_to_host(backend, eigen)
    return covariance.completed(Solution(backend, columns, eigen))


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


def _kept_its_range(rough: Summary, units: HostArray, columns: Columns) -> bool:
    """Whether no value overflowed float16, and none that matters underflowed."""
    typical = columns.scale * columns.spread / math.sqrt(len(units))
    is_fine_enough = (units <= FLOAT16_HEADROOM * typical) | columns.constant
    return bool(is_fine_enough.all() and np.isfinite(rough.diagonal()).all())


def _round(shift: HostArray, units: HostArray, batch: Batch) -> Summary:
    backend = batch.backend.float64_backend
    sums, matrix = backend.kernels.rounded_scatter(batch.shifted(shift), units)
    exact = moments.from_sums(backend, sums, batch.n_rows, batch.weight, shift)
    if not np.isfinite(exact.offset).all():
        refuse_nonfinite(batch)
    scaling = backend.put(1 / units)
    matrix /= scaling
    matrix /= scaling[:, None]
    add_outer(matrix, backend.put(exact.weight * exact.offset), -1.0, backend.put(exact.offset))
    return exact._replace(form="scatter", matrix=matrix, grid=Grid(exact, units))


def _round_by_sample(batch: Batch) -> Summary:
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


def _round_by_deviations(scan: Scan, exact: Summary) -> Summary:
    """Another pass, for data whose samples were misleading."""
    norms = exact.norms()
    # At a mean square of 1, no value can exceed sqrt(N), so float16 cannot overflow.
    units = np.where(norms > 0, norms / math.sqrt(exact.n_rows), 1.0)
    shift = rounded_mean(exact, scan.source.element.precision)
    rough = scan.fold(functools.partial(_round, shift, units), moments.merge)
    require_finite(rough.diagonal())
    return rough


def _polish(problem: Problem, covariance: ByColumns, rounded: Array, rough: Eigen) -> Eigen:
    """Rayleigh-Ritz on the rough subspace with the true covariance, and a bound on the rest."""
    backend = covariance.backend
    columns = covariance.columns
    m = rough.kept
    p = rounded.shape[0]
    basis = rough.vectors[:m, :]
    probes = perpendicular(Draws(backend, problem.seed + 1)((PROBES, p)), basis)
    both = backend.zeros((m + PROBES, p))  # joining them would compile one more kernel on a GPU
    both[:m, :] = basis
    both[m:, :] = probes
    images = covariance.apply(both)

    projected = to_host(images[:m, :] @ basis.T)
    require_finite(projected)
    ascending, axes = np.linalg.eigh((projected + projected.T) / 2)
    values = np.maximum(ascending[::-1], 0)
    coordinates = np.ascontiguousarray(axes.T[::-1])
    kept = problem.wanted.among(values, columns.rank)
    if kept > m:
        raise RouteFailed("its subspace holds too little of the variance")
    residuals = backend.put(coordinates) @ perpendicular(images[:m, :], basis)

    # Outside the basis the truth is within the probed error of the rounded matrix, whose
    # eigenvalues there are known to be lower: so nothing above this ceiling was missed.
    ceiling = -math.inf
    if m < p:
        probed = row_lengths(backend, perpendicular(images[m:, :] - probes @ rounded, basis)).max()
        ceiling = rough.values[m - 1] + rough.errors.eigenvalue[-1] + PROBE_FACTOR * probed
    errors = Errors(
        eigenvalue=_coupling_errors(residuals, values[:kept] - ceiling),
        residual=row_lengths(backend, residuals[:kept, :]),
    )
    errors = errors.plus(
        product_noise(projected, coordinates[:kept], covariance.arithmetic.precision)
    )
    resolution = np.full(kept, eigh_error(m) * values[0])

    vectors = backend.put(coordinates) @ basis
    return Eigen(
        values=values,
        vectors=vectors,
        kept=kept,
        errors=errors.plus(Errors(resolution, resolution)),
        diagonal_variance=diagonal_variance(backend, vectors[:kept, :], columns.shares),
        dropped=max(0.0, 1 - float(values[:kept].sum())) if kept < columns.rank else 0.0,
        dropped_squares=rough.dropped_squares + float(values[kept:] @ values[kept:]),
    )


def _coupling_errors(residuals: Array, gaps: HostArray) -> HostArray:
    """The bound of Li and Li (2005) on what the coupling of two blocks does to eigenvalues."""
    coupling = max(0.0, float(np.linalg.eigvalsh(to_host(residuals @ residuals.T))[-1]))
    across_gap = 2 * coupling / (gaps + np.sqrt(gaps**2 + 4 * coupling))
    return np.where(gaps > 0, across_gap, math.sqrt(coupling) - gaps)
