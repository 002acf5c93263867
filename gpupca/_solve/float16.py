"""Products in float16, for tensor cores.

Each value is rounded at random, as in int16, so the same estimate says whether one pass is enough.
docs/cuda.md has the method.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import Problem, require_finite
from gpupca._accuracy.rounding import Drift, worst_drift
from gpupca._backends import CHAIN, HOST, Backend, HostArray, Precision, ShiftedRows, Sums
from gpupca._core import moments
from gpupca._core.arrays import TINY
from gpupca._core.kernels import FLOAT16_SMALLEST, FLOAT16_STEP, Float16Figures
from gpupca._core.moments import Columns, Form, Grid, Summary
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch, Source
from gpupca._solve.arithmetic import Arithmetic, Guess, Totals, drift_over, rounding_seed, summarise
from gpupca._solve.costs import Workload
from gpupca._solve.gram import SMALLEST_SAFE, Gram, rounded_mean

ROUNDED_BYTES = 4  # derived: each entry is written in float16, and read again
# Derived: the root mean square of a value's step, over FLOAT16_STEP times the value, if values are
# spread evenly in their logarithm.
MEAN_STEP = 0.74
# Measured, on the emulator's cards: how far an entry may drift, over the diagonal's drift, once
# half of that has been given back; and how many columns show the worst of it.
DRIFT_FACTOR = 0.75
TELLING_COLUMNS = 4
TRIMMED_PARTS = 10  # chosen: one such part of a sample is left out at each end, with any outliers
TYPICAL_DRIFT = 2e-5  # measured, on the emulator's cards
FLOAT16_NOISE = MEAN_STEP * FLOAT16_STEP * math.sqrt(5) / 2  # derived: for normal values
# Chosen: beside the largest eigenvalue, float32's rounding takes all of a smaller one's allowance.
FLOAT32_LEAST_RATIO = 1e-6


class Frame(NamedTuple):
    """What brings each column into float16's range."""

    shift: HostArray
    units: HostArray
    """Powers of two, which add no rounding."""

    @classmethod
    def of_sample(cls, batch: Batch) -> Frame:
        """Float16 spans nine orders of magnitude, so a few of the rows are usually enough."""
        sample = batch.sample()
        shift = _trimmed_mean(sample).astype(batch.precision).astype(np.float64)
        reach = np.abs(sample - shift).max(axis=0)
        varies = reach > 0
        reach[~varies] = np.median(reach[varies]) if varies.any() else 1.0
        if batch.weights is not None:
            reach *= math.sqrt(batch.weight / batch.n_rows)
        return cls(shift, _powers_of_two_above(reach))

    @classmethod
    def of_summary(cls, exact: Summary, precision: Precision) -> Frame:
        """At a mean square under 1, no value can exceed the root of the number of rows."""
        deviations = exact.norms() / math.sqrt(exact.n_rows)
        return cls(rounded_mean(exact, precision), _powers_of_two_above(deviations))


def _trimmed_mean(sample: HostArray) -> HostArray:
    """The median of counts is often far from their mean, and would make the values larger."""
    cut = len(sample) // TRIMMED_PARTS
    middle = np.sort(sample, axis=0)[cut : len(sample) - cut]
    return middle[0] + (middle - middle[0]).mean(axis=0)  # which is exact for a constant


def _powers_of_two_above(sizes: HostArray) -> HostArray:
    _, exponents = np.frexp(sizes)
    return np.ldexp(1.0, exponents)


class Float16(Arithmetic):
    """For one fit of these rows. Its precision is that of any pass that polishes."""

    is_rounded = True
    has_exact_sums = True

    def __init__(self, problem: Problem, source: Source, precision: Precision) -> None:
        super().__init__(precision)
        self.name = "mixed"
        self.is_rough = source.element.precision == "float64"
        self._seed = problem.seed
        self._is_local = source.is_local
        self._frame: Frame | None = None

    @property
    def frame(self) -> Frame:
        assert self._frame is not None, "it has not been suited to any rows"
        return self._frame

    def in_frame(self, frame: Frame) -> Float16:
        framed = copy.copy(self)
        framed._frame = frame
        return framed

    def suited_to(self, batch: Batch) -> Float16:
        return self.in_frame(self._frame or Frame.of_sample(batch))

    def shift_of_all(self, whole: Batch) -> HostArray:
        return self.frame.shift

    def shift_of(self, batch: Batch) -> HostArray:
        return self.frame.shift

    def kernel(self, form: Form, batch: Batch) -> Callable[[ShiftedRows], Sums]:
        seed = rounding_seed(self._seed, batch, self._is_local)
        kernels = batch.backend.float64_backend.kernels
        return functools.partial(kernels.float16_scatter, units=self.frame.units, seed=seed)

    def drift(self, backend: Backend, width: int, terms: int) -> Drift:
        return drift_over(terms)

    def summary_of(self, backend: Backend, totals: Totals, shift: HostArray | None) -> Summary:
        units = self.frame.units
        rows, matrix = totals.sums
        rows, diagonal = backend.kernels.fetch(rows, moments.diagonal_of(backend, matrix))
        figures = Float16Figures(*rows)
        counts = (totals.n_rows, totals.weight, shift)
        exact = moments.from_sums(HOST, Sums(figures.sums, figures.squares), *counts)

        # Tensor cores cut their sums short. The diagonal shows by how much, and other entries lose
        # between that and nothing, so half of it is given back.
        true_diagonal = figures.squares / units / units + figures.added_squares
        lost = np.where(figures.squares > 0, 1 - diagonal / true_diagonal, 0.0)
        gains = units * np.sqrt(1 + lost / 2)
        placed = backend.put(1 / gains)
        matrix /= placed
        matrix /= placed[:, None]
        fetched = Sums(figures.sums, diagonal * gains * gains)
        summary = moments.centered(backend, matrix, fetched, *counts)
        drift = DRIFT_FACTOR * (1 + TELLING_COLUMNS / len(units)) * float(np.abs(lost).max())
        return summary._replace(grid=Grid(exact, units * _steps(figures), drift))

    def was_misled(self, summary: Summary, columns: Columns) -> bool:
        """Whether a value overflowed float16, or a column that matters underflowed."""
        assert summary.grid is not None
        exact, steps, _ = summary.grid
        typical = columns.scale * columns.spread / math.sqrt(len(steps))
        underflowed = steps > FLOAT16_STEP * np.maximum(np.sqrt(exact.magnitudes), typical)
        return bool(~np.isfinite(summary.magnitudes).all() or underflowed[~columns.constant].any())

    def summarise_again(self, scan: Scan, exact: Summary) -> Summary:
        """Another pass, now that the true means and deviations are known."""
        frame = Frame.of_summary(exact, scan.source.element.precision)
        summary = summarise(scan, "scatter", self.in_frame(frame))
        require_finite(summary.magnitudes)
        return summary


def _steps(figures: Float16Figures) -> HostArray:
    """A large value has a wide step, and also counts the more in every product."""
    sizes = np.sqrt(figures.sixth_powers / (figures.fourth_powers + TINY))
    steps = FLOAT16_STEP * np.maximum(MEAN_STEP * sizes, FLOAT16_SMALLEST)
    return np.where(figures.squares > 0, steps, 0.0)


def polishing_precision(work: Workload) -> Precision:
    """A tight tolerance leaves no room for float32 sums, and a library's sparse ones are long."""
    if work.source.element.precision == "float64" or work.is_sparse:
        return "float64"
    has_room = work.problem.contract.eigenvalue > 2 * worst_drift(CHAIN, "float32")
    return "float32" if has_room and work.backend.kernels.multiplies_in_float32() else "float64"


def suits_float32(gram: Gram, values: HostArray) -> bool:
    """Whether float32 can polish these eigenvalues, and keep far from the ends of its range."""
    if not values[-1] > FLOAT32_LEAST_RATIO * values[0]:
        return False
    mean_squares = gram.summary.magnitudes[~gram.columns.constant] / gram.summary.weight
    smallest = SMALLEST_SAFE["float32"]
    return bool(((smallest < mean_squares) & (mean_squares < 1 / smallest)).all())


def product_seconds(work: Workload) -> float:
    return work.n * work.p * (work.p / work.speeds.float16 + ROUNDED_BYTES / work.speeds.memory)


def may_need_polishing(work: Workload) -> bool:
    """Whether one pass over ordinary data of this shape would miss."""
    guess = Guess.from_shape(work.p, work.n, work.k)
    return guess.excess(work.n, FLOAT16_NOISE, TYPICAL_DRIFT, work.problem.contract) > 1
