"""Float16 or float32 products of rows that are seen only once, for a card on which they are faster.

More rows can only raise an eigenvalue. So once the rounding so far is small beside a lower bound
on the kth eigenvalue, it stays so whatever follows. docs/mathematics.md has the bounds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    NOISE_TOLERANCE,
    SPARE_VECTORS,
    Contract,
    Errors,
    Problem,
    Wanted,
)
from gpupca._accuracy.rounding import DEVIATIONS, Drift, count_near_duplicates
from gpupca._backends import Array, HostArray, to_host
from gpupca._core import moments
from gpupca._core.moments import Summary
from gpupca._eigen import dense
from gpupca._rows.source import Batch
from gpupca._solve import float16
from gpupca._solve.arithmetic import IN_FLOAT32, IN_FLOAT64, Arithmetic, drift_over
from gpupca._solve.costs import Workload
from gpupca._solve.float16 import Float16, Frame
from gpupca._solve.formed import ESTIMATING_SECONDS
from gpupca._solve.gram import Solution, drift_against, rounded_mean

# Chosen: of each tolerance. It may count twice, and the rest is for the arithmetic in float64.
SHARE = 0.4
# Chosen: a rounded matrix may be indefinite, and to factor it changes it by as much again.
GROWTH_IF_FACTORED = 2
ROUGH_DIRECTIONS = Contract(eigenvalue=0.01, residual=0.1, eps=EPS["float32"])  # chosen: any do


def faster_arithmetics(work: Workload, *, allows_float16: bool) -> list[Arithmetic]:
    """Those that save more than the pass that checks them costs, the fastest first."""
    problem = work.problem
    k = problem.wanted.number
    # The count of components and the columns' units must be known before the rows are.
    if problem.scale is not False or k is None or k + SPARE_VECTORS > work.p:
        return []
    if not (work.backend.is_gpu and work.source.element.precision == "float32"):
        return []
    eigensolve = work.square_seconds(work.p, 0, "float64")
    most = work.square_seconds(work.p, work.n, "float64") - work.data_bytes / work.speeds.memory
    found: list[Arithmetic] = []
    in_float16 = float16.product_seconds(work) + ESTIMATING_SECONDS + eigensolve
    if allows_float16 and work.abilities.has_float16 and in_float16 < most:
        found.append(Float16(problem, work.source, "float32"))
    in_float32 = work.square_seconds(work.p, work.n, "float32")
    if in_float32 < most and work.backend.kernels.multiplies_in_float32():
        found.append(IN_FLOAT32)
    return found


class _Doubt(NamedTuple):
    """What rounding has done to the scatter matrix of some batches."""

    drift: float = 0.0
    """Of the sums, relative to each eigenvalue."""
    norm: float = 0.0
    """Of the error that the sums leave beside that, and of the squares of the values' errors."""
    deviations: HostArray | float = 0.0
    """For each column, the most that the error of rounding one value has."""
    squares: float = 0.0
    """The sum of the squares of the values that were rounded."""

    def plus(self, other: _Doubt) -> _Doubt:
        return _Doubt(
            drift=max(self.drift, other.drift),
            norm=self.norm + other.norm,
            deviations=np.maximum(self.deviations, other.deviations),
            squares=self.squares + other.squares,
        )

    def errors(self, values: HostArray) -> Errors:
        """Of these eigenvalues, by Weyl's inequalities."""
        widest = float(np.max(self.deviations))
        # The norm of the values' errors, within the span of the columns.
        noise = float(np.linalg.norm(self.deviations))
        noise += widest * (math.sqrt(np.size(self.deviations)) + DEVIATIONS)
        eigenvalue = self.norm + self.drift * values + noise * (2 * np.sqrt(values) + noise)
        return Errors(eigenvalue, eigenvalue + (1 + DEVIATIONS) * widest * math.sqrt(self.squares))


class NarrowProducts:
    """Summarises batches in each arithmetic, up to the first whose rounding might show."""

    def __init__(self, problem: Problem, p: int, arithmetics: list[Arithmetic]) -> None:
        contract = problem.contract
        k = problem.wanted.number or p
        self._count = k + SPARE_VECTORS
        self._problem = problem._replace(wanted=Wanted(self._count), contract=ROUGH_DIRECTIONS)
        # The spare directions bound the dropped variance from below, as the others bound the kept.
        of_dropped = NOISE_TOLERANCE * SPARE_VECTORS / (k + math.sqrt(p))
        self._contract = contract._replace(eigenvalue=min(contract.eigenvalue, of_dropped))
        self._arithmetics = list(arithmetics)
        self._directions: Array | None = None
        self._projected: HostArray = np.zeros((self._count, self._count))
        self._doubt = _Doubt()
        self._squares = 0.0
        self.name: str | None = None
        """Of the narrowest arithmetic in which a batch has been taken."""

    def summarise(self, batch: Batch) -> Summary | None:
        """None leaves the batch to float64."""
        if not self._arithmetics:
            return None
        backend = batch.backend.with_short_sums()
        batch = batch._replace(backend=backend, values=backend.staged(batch.values))
        exact = IN_FLOAT64.summarise_batch("diagonal", batch)
        while self._arithmetics:
            arithmetic = self._arithmetics[0]
            if isinstance(arithmetic, Float16):
                summary, doubt = _in_float16(arithmetic, batch, exact)
            else:
                summary, doubt = _in_float32(batch, exact)
            if self._admits(summary, self._doubt.plus(doubt)):
                self.name = self.name or arithmetic.name
                return summary._replace(shift=exact.shift, offset=exact.offset, grid=None)
            del self._arithmetics[0]
        return None

    def _admits(self, summary: Summary, doubt: _Doubt) -> bool:
        squares = self._squares + float(summary.magnitudes.sum())
        if not self._is_small_beside(squares / self._count, doubt):  # which spares an eigensolve
            return False
        # The least eigenvalue within any subspace is a lower bound on the one of that rank.
        if self._directions is None:
            self._directions = self._leading_directions(summary)
        projected = self._projected + to_host(
            self._directions @ summary.matrix @ self._directions.T
        )
        if not self._is_small_beside(np.linalg.eigvalsh(projected)[0], doubt):
            return False
        self._doubt = doubt
        self._squares = squares
        self._projected = projected
        return True

    def _is_small_beside(self, eigenvalue: float, doubt: _Doubt) -> bool:
        if not 0 < eigenvalue < math.inf:
            return False
        errors = doubt.errors(np.array([eigenvalue]))
        least = SHARE * (eigenvalue - errors.eigenvalue)
        is_accurate = errors.eigenvalue <= self._contract.eigenvalue * least
        return bool(is_accurate & (errors.residual <= self._contract.residual * least))

    def _leading_directions(self, summary: Summary) -> Array:
        backend = summary.backend
        total = summary.magnitudes.sum()
        shares = summary.magnitudes / total
        eigen = dense.leading(backend, summary.matrix / total, shares, len(shares), self._problem)
        return backend.copied(eigen.vectors[: self._count, :])

    def left_for_float64(self, problem: Problem) -> Problem:
        """The problem with as much of its tolerance as these products have not taken."""
        return problem._replace(contract=problem.contract.part(1 - GROWTH_IF_FACTORED * SHARE))

    def add_errors_to(self, solution: Solution, *, was_factored: bool) -> Solution:
        eigen = solution.eigen
        if eigen is None:
            return solution
        total = solution.columns.units[0] ** 2
        eigenvalue, residual = self._doubt.errors(total * eigen.leading)
        growth = GROWTH_IF_FACTORED if was_factored else 1
        errors = Errors(growth * eigenvalue / total, growth * residual / total)
        return solution._replace(eigen=eigen.with_errors(errors))


def _in_float32(batch: Batch, exact: Summary) -> tuple[Summary, _Doubt]:
    shift = rounded_mean(exact, "float32")
    sums = batch.backend.kernels.scatter(batch.shifted(shift), "float32")
    summary = moments.from_sums(batch.backend, sums, batch.n_rows, batch.weight, shift)
    drift = Drift.measured(drift_against(exact, summary, summary.diagonal())).products
    return summary, _Doubt(drift, _norm_of_drift(summary, drift))


def _in_float16(arithmetic: Float16, batch: Batch, exact: Summary) -> tuple[Summary, _Doubt]:
    framed = arithmetic.in_frame(Frame.of_summary(exact, "float32"))
    summary = framed.summarise_batch("scatter", batch)
    assert summary.grid is not None
    drift = drift_over(batch.n_rows).products + summary.grid.drift
    deviations = summary.grid.steps / 2
    added_squares = batch.n_rows * deviations.max() ** 2
    # The mean is only as near zero as float32 holds it, and what is left of it is multiplied too.
    of_mean = 2 * np.linalg.norm(summary.offset) * np.linalg.norm(deviations)
    of_mean *= DEVIATIONS * math.sqrt(summary.weight)
    norm = _norm_of_drift(summary, drift) + added_squares + of_mean
    return summary, _Doubt(drift, norm, deviations, float(summary.magnitudes.sum()))


def _norm_of_drift(summary: Summary, drift: float) -> float:
    """Of a random matrix whose entry (i, j) is about ``drift * sqrt(sizes[i] * sizes[j])``."""
    sizes = count_near_duplicates(summary.backend, summary.matrix) * summary.magnitudes
    return drift * math.sqrt(sizes.max() * sizes.sum())
