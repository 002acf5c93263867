"""Float32 products of rows that are seen only once, for a card whose float64 is slow.

More rows can only raise an eigenvalue. So once the rounding so far is small beside a lower bound
on the kth eigenvalue, it stays so whatever follows.
"""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import NOISE_TOLERANCE, SPARE_VECTORS, Errors, Problem
from gpupca._accuracy.rounding import Drift, count_near_duplicates
from gpupca._backends import Array, HostArray, to_host
from gpupca._core import moments
from gpupca._core.moments import Summary
from gpupca._rows.source import Batch
from gpupca._solve.arithmetic import IN_FLOAT64
from gpupca._solve.gram import Solution, drift_against, rounded_mean

# Chosen: of each tolerance. It may count twice, and the rest is for the arithmetic in float64.
SHARE = 0.4
# Chosen: a rounded matrix may be indefinite, and to factor it changes it by as much again.
GROWTH_IF_FACTORED = 2


def applies(problem: Problem, p: int) -> bool:
    """The count of components and the columns' units must be known before the rows are."""
    k = problem.wanted.number
    return problem.scale is False and k is not None and k + SPARE_VECTORS <= p


class Float32Products:
    """Summarises batches in float32, up to the first whose rounding might show in the result."""

    def __init__(self, problem: Problem, p: int) -> None:
        contract = problem.contract
        k = problem.wanted.number or p
        self._count = k + SPARE_VECTORS
        # The spare directions bound the dropped variance from below, as the others bound the kept.
        of_dropped = NOISE_TOLERANCE * SPARE_VECTORS / (k + math.sqrt(p))
        self._allowed = SHARE * min(contract.eigenvalue, contract.residual, of_dropped)
        self._directions: Array | None = None
        self._projected: HostArray = np.zeros((self._count, self._count))
        self._drift = 0.0
        self._is_open = True
        self.error = 0.0
        """The norm of the error in the scatter matrix so far."""

    def summarise(self, batch: Batch) -> Summary | None:
        """None leaves the batch to float64."""
        if not self._is_open:
            return None
        backend = batch.backend.with_short_sums()
        batch = batch._replace(backend=backend, values=backend.staged(batch.values))
        exact = IN_FLOAT64.summarise_batch("diagonal", batch)
        shift = rounded_mean(exact, "float32")
        sums = backend.kernels.scatter(batch.shifted(shift), "float32")
        summary = moments.from_sums(backend, sums, batch.n_rows, batch.weight, shift)
        drift = Drift.measured(drift_against(exact, summary, summary.diagonal())).products
        self._is_open = drift < self._allowed and self._admits(summary, drift)
        return summary._replace(shift=exact.shift, offset=exact.offset) if self._is_open else None

    def _admits(self, summary: Summary, drift: float) -> bool:
        backend = summary.backend
        # The norm of a random matrix whose entry (i, j) is about drift * sqrt(sizes[i] * sizes[j]).
        sizes = count_near_duplicates(backend, summary.matrix) * summary.magnitudes
        error = self.error + drift * math.sqrt(sizes.max() * sizes.sum())
        drift = max(drift, self._drift)

        # The least eigenvalue within any subspace is a lower bound on the one of that rank.
        if self._directions is None:
            _, vectors = backend.kernels.eigh(summary.matrix)
            self._directions = backend.copied(vectors[: self._count, :])
        projected = self._projected + to_host(
            self._directions @ summary.matrix @ self._directions.T
        )
        least = np.linalg.eigvalsh(projected)[0] - error
        if not error <= (self._allowed - drift) * least:
            return False
        self.error = error
        self._drift = drift
        self._projected = projected
        return True

    def left_for_float64(self, problem: Problem) -> Problem:
        """The problem with as much of its tolerance as these products have not taken."""
        return problem._replace(contract=problem.contract.part(1 - GROWTH_IF_FACTORED * SHARE))

    def add_errors_to(self, solution: Solution, *, was_factored: bool) -> Solution:
        """By Weyl's inequality."""
        eigen = solution.eigen
        if eigen is None:
            return solution
        unit = solution.columns.units[0]
        errors = self.error / unit / unit + self._drift * eigen.leading
        if was_factored:
            errors *= GROWTH_IF_FACTORED
        return solution._replace(eigen=eigen.with_errors(Errors(errors, errors)))
