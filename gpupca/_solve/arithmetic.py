"""One pass of products over the rows, and the arithmetic in which it multiplies.

That is floats as they are, or 16-bit integers, which a CPU multiplies twice as fast. Everything
here may be sent to other processes.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, Contract, Problem, Wanted
from gpupca._accuracy.rounding import DEVIATIONS, Drift
from gpupca._backends import (
    HOST,
    Array,
    Backend,
    HostArray,
    Precision,
    ShiftedRows,
    Sums,
    sample,
    take,
    to_host,
)
from gpupca._core import moments
from gpupca._core.arrays import TINY
from gpupca._core.kernels import ROUNDED_CHAINS, Int16Sums
from gpupca._core.moments import GOLDEN_STEP, Form, Summary, median
from gpupca._eigen.dense import planned_count
from gpupca._errors import RouteFailed
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch, Source
from gpupca._solve.costs import Workload

ROUGH_CONTRACT = Contract.of("float32", None)  # chosen: one polishing pass about squares this
# Derived: half an eps twice for scaling each operand, and three times for unscaling their sum.
SCALING_EPS = 3.5
# Measured: the forecast error, over its allowance, up to which the product usually passes.
MOST_FROM_SHAPE = 0.5
MOST_FROM_SAMPLE = 0.4
# Chosen: a sample has this many rows for each component, and some more.
SAMPLE_ROWS_PER_COMPONENT = 1.25
SPARE_SAMPLE_ROWS = 32
SAMPLE_OPERATIONS = 50  # measured: of the product's, for each cubed row of a sample
MOST_SAMPLE_SHARE = 0.1  # chosen: of the product's time
# Derived: half the step of a block of 256 rows, over the column's deviation; and a quarter more,
# since the widest step of any block counts.
INT16_NOISE = 1.25 * 8 / 32_700


class Totals(NamedTuple):
    """What a kernel made of some rows."""

    sums: Any
    n_rows: int
    weight: float

    def plus(self, other: Totals) -> Totals:
        return Totals(
            self.sums.plus(other.sums), self.n_rows + other.n_rows, self.weight + other.weight
        )


class Arithmetic:
    """How the large products are multiplied: here, in floats as they are.

    `Int16` and `float16.Float16` round the values first.
    """

    is_rounded = False
    is_rough = False
    """Whether the product cannot meet the contract by itself, and is always polished."""
    has_exact_sums = False
    """Whether its means and variances are as good as in float64, which polishing needs."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.name: str = precision
        """What the report calls it."""

    def suited_to(self, batch: Batch) -> Arithmetic:
        """With whatever else it must first learn from a sample of these rows."""
        return self

    def shift_of_all(self, whole: Batch) -> HostArray | None:
        """What to subtract from a matrix in memory."""
        return whole.shift()

    def shift_of(self, batch: Batch) -> HostArray | None:
        """What to subtract from a batch that has a shift of its own."""
        return batch.shift()

    def kernel(self, form: Form, batch: Batch) -> Callable[[ShiftedRows], Sums | Int16Sums]:
        """What multiplies this batch, once it is shifted."""
        kernels = batch.backend.at(self.precision).kernels
        multiply = kernels.scatter if form == "scatter" else kernels.squares
        return functools.partial(multiply, precision=self.precision)

    def drift(self, backend: Backend, width: int, terms: int) -> Drift:
        """The worst error of the sums, in a product of that width over so many rows."""
        chains = backend.at(self.precision).kernels.chains(width, self.precision)
        return Drift.worst(chains, terms, self.precision)

    def summary_of(self, backend: Backend, totals: Totals, shift: HostArray | None) -> Summary:
        """From what its kernel gave, which is used up."""
        return moments.from_sums(backend, *totals, shift)

    def summarise_batch(self, form: Form, batch: Batch) -> Summary:
        """The summary of one batch, about a shift of its own."""
        suited = self.suited_to(batch)
        shift = suited.shift_of(batch)
        totals = _totals_of(form, suited, shift, batch)
        summary = suited.summary_of(batch.backend.float64_backend, totals, shift)
        if batch.backend.is_gpu and not np.isfinite(summary.offset).all():
            refuse_nonfinite(batch)
        return summary


IN_FLOAT64 = Arithmetic("float64")
IN_FLOAT32 = Arithmetic("float32")


def _totals_of(form: Form, arithmetic: Arithmetic, shift: HostArray | None, batch: Batch) -> Totals:
    multiply = arithmetic.kernel(form, batch)
    sums = multiply(batch.shifted(shift))
    backend = batch.backend.at(arithmetic.precision)
    # A GPU's totals are looked at once they are fetched, which saves a wait.
    if not backend.is_gpu and not backend.all_finite(sums.first):
        refuse_nonfinite(batch)
    return Totals(sums, batch.n_rows, batch.weight)


def summarise(scan: Scan, form: Form, arithmetic: Arithmetic) -> Summary:
    """One pass of products: about one shift if rows from all over the data are at hand.

    A scatter matrix that the host would solve anyway may be left there.
    """
    whole = scan.whole()
    if whole is None:
        return scan.fold(functools.partial(arithmetic.summarise_batch, form), moments.merge)
    arithmetic = arithmetic.suited_to(whole)
    shift = arithmetic.shift_of_all(whole)
    totals = scan.fold(functools.partial(_totals_of, form, arithmetic, shift), Totals.plus)

    backend = scan.backend.float64_backend
    is_small = scan.source.n_features <= backend.tuning.host_eigh_size
    if backend.is_gpu and form == "scatter" and is_small:
        totals = totals._replace(sums=Sums(*backend.kernels.fetch(*totals.sums)))
        backend = HOST
    summary = arithmetic.summary_of(backend, totals, shift)
    if scan.backend.is_gpu and not np.isfinite(summary.offset).all():
        for batch in scan.batches():
            refuse_nonfinite(batch)
    return summary


def rounding_seed(seed: int, batch: Batch, is_local: bool) -> int:
    """Each batch has a rounding of its own, so that their errors cancel."""
    place = batch.start if is_local else batch.locate(0)  # each Dask chunk starts again at zero
    return zlib.crc32(f"{seed} {place}".encode())


class Int16(Arithmetic):
    """For one fit of these rows. It gives up before a pass that a sample shows would miss."""

    is_rounded = True

    def __init__(self, problem: Problem, source: Source) -> None:
        """Its precision is that of any other passes."""
        super().__init__(source.element.precision)
        self.name = "int16"
        self.is_rough = self.precision == "float64"
        self.problem = problem._replace(contract=ROUGH_CONTRACT) if self.is_rough else problem
        """What the product itself must achieve."""
        self._n_rows = source.n_rows
        self._is_local = source.is_local

    def shift_of_all(self, whole: Batch) -> HostArray:
        judge_rows(self.problem, whole.values, whole.values.shape[0])
        return median(whole.sample())

    def shift_of(self, batch: Batch) -> HostArray:
        """Its mean. About any other shift, each batch would add a mean of its own to the error."""
        if self._is_local and batch.start == 0 and self._n_rows is not None:
            judge_rows(self.problem, batch.values, self._n_rows)
        return IN_FLOAT64.summarise_batch("diagonal", batch).mean

    def kernel(self, form: Form, batch: Batch) -> Callable[[ShiftedRows], Int16Sums]:
        seed = rounding_seed(self.problem.seed, batch, self._is_local)
        return functools.partial(batch.backend.kernels.int16_scatter, seed=seed)

    def drift(self, backend: Backend, width: int, terms: int) -> Drift:
        return drift_over(terms)


class Guess(NamedTuple):
    """What a spectrum is expected to be, in shares of the total variance."""

    largest: float
    last: float
    """The last eigenvalue that is kept."""
    diagonal_variance: float
    """The variance of the columns that its vector leans on."""

    @classmethod
    def from_shape(cls, width: int, count: int, k: int) -> Guess:
        """The worse of pure noise and eigenvalues that fall as 1 / i, among columns alike."""
        largest = 1 / (math.log(width) + np.euler_gamma)
        of_noise = (1 + math.sqrt(width / count)) ** 2 / width
        return cls(largest, min(largest / k, of_noise), 1 / width)

    @classmethod
    def from_sample(cls, sample: HostArray, wanted: Wanted) -> Guess:
        """From centered rows of total square 1, which should outnumber the components."""
        rows, width = sample.shape
        products = sample @ sample.T if rows < width else sample.T @ sample
        values = np.linalg.eigvalsh(products)[::-1]
        k = wanted.among(values, min(rows - 1, width))
        smaller_columns = np.sort((sample**2).sum(axis=0))[: width - k + 1]
        # Each earlier component takes up one row's worth of the sample.
        last = values[k - 1] * rows / (rows - k)
        return cls(float(values[0]), max(float(last), TINY), float(smaller_columns.mean()))

    def excess(self, count: int, noise: float, drift: float, contract: Contract) -> float:
        """The last component's likely error over its allowance, for that many rows.

        `noise` is half the step to which a value is rounded, over its column's deviation.
        """
        noise /= math.sqrt(count)
        eigenvalue = 2 * DEVIATIONS * noise * math.sqrt(self.diagonal_variance / self.last)
        eigenvalue += drift * self.diagonal_variance / self.last
        length = math.sqrt(self.diagonal_variance + self.last)
        deviation = math.sqrt(self.diagonal_variance * (self.largest + self.last))
        residual = noise * (length + DEVIATIONS * deviation) / self.last
        return max(eigenvalue / contract.eigenvalue, residual / contract.residual)


def suits_int16(work: Workload, contract: Contract, by_rows: bool) -> bool:
    """Whether there is a kernel for these rows, and ordinary data of their shape would pass."""
    if work.is_sparse or not work.abilities.has_int16:
        return False
    width, terms = (work.n, work.p) if by_rows else (work.p, work.n)
    guess = Guess.from_shape(width, terms, work.k)
    return guess.excess(terms, INT16_NOISE, drift_over(terms).products, contract) <= MOST_FROM_SHAPE


def judge_rows(problem: Problem, values: Array, terms: int) -> None:
    """Spare the pass if a few of these rows, of `terms` in all, show that it would miss."""
    n, p = values.shape
    count = _sample_size(problem, p, terms)
    if 0 < count <= n:
        _refuse_steep_spectrum(problem, sampled_rows(problem, values, count), terms)


def judge_columns(problem: Problem, values: Array) -> None:
    """Spare the pass between rows if a few of its terms, the columns, show that it would miss."""
    n, p = values.shape
    if count := _sample_size(problem, n, p):
        _refuse_steep_spectrum(problem, sampled_columns(problem, values, count), p)


def _sample_size(problem: Problem, width: int, terms: int) -> int:
    """Zero if a sample would not repay its time."""
    k = planned_count(problem.wanted, width)
    count = int(SAMPLE_ROWS_PER_COMPONENT * k) + SPARE_SAMPLE_ROWS
    return 0 if SAMPLE_OPERATIONS * count**3 > MOST_SAMPLE_SHARE * terms * width**2 else count


def sampled_rows(problem: Problem, values: Array, count: int) -> HostArray:
    """So many rows from all over the matrix, centered and scaled by their own figures."""
    return _analysed(problem, sample(values, _spread_over(values.shape[0], count)), slice(None))


def sampled_columns(problem: Problem, values: Array, count: int) -> HostArray:
    """So many columns from all over a dense matrix, centered and scaled, as rows."""
    chosen = _spread_over(values.shape[1], count)
    return _analysed(problem, take(values, chosen, 1), chosen).T


def _spread_over(length: int, count: int) -> HostArray:
    return (np.sort(np.arange(1, count + 1) * GOLDEN_STEP % 1) * length).astype(np.intp)


def _analysed(problem: Problem, values: Array, columns: HostArray | slice) -> HostArray:
    """Some rows of these columns, centered and scaled by their own figures."""
    values = to_host(values).astype(np.float64)
    if problem.scale is True:
        deviations = values.std(axis=0)
        values /= np.where(deviations > 0, deviations, 1)
    elif problem.scale is not False:
        values /= np.where(problem.scale > 0, problem.scale, 1)[columns]
    return values - values.mean(axis=0) if problem.center else values


def _refuse_steep_spectrum(problem: Problem, rows: HostArray, terms: int) -> None:
    length = np.linalg.norm(rows)
    if not 0 < length < np.inf:
        return
    guess = Guess.from_sample(rows / length, problem.wanted)
    if (
        guess.excess(terms, INT16_NOISE, drift_over(terms).products, problem.contract)
        > MOST_FROM_SAMPLE
    ):
        raise RouteFailed("a sample shows that the last components are too small for it")


def drift_over(terms: int) -> Drift:
    """The worst drift of the float32 totals, over that many rows."""
    drift = Drift.worst(ROUNDED_CHAINS, terms, "float32")
    return drift._replace(products=drift.products + SCALING_EPS * EPS["float32"])
