"""A matrix of products from 16-bit integers, and its eigenpairs with the error of that rounding."""

from __future__ import annotations

import functools
import zlib
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, Contract, Eigen, RouteFailed
from gpupca._accuracy.quantization import Guess, quantization_errors
from gpupca._accuracy.rounding import Drift
from gpupca._backends import HOST, Array, HostArray, ShiftedRows, Sums, sample, take, to_host
from gpupca._core import moments
from gpupca._core.centering import median
from gpupca._core.kernels import INT16_CHAINS, Int16Sums
from gpupca._core.moments import GOLDEN_STEP, Summary
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.passes import summarise_batch
from gpupca._solvers.problem import Problem
from gpupca._sources.batch import Batch
from gpupca._sources.scan import Scan

# Derived: half an eps twice for scaling each operand, and three times for unscaling their sum.
SCALING_EPS = 3.5
SOLVING_SHARE = 0.4  # chosen: of the contract, for an iteration; the rounding needs the rest
# Measured: the forecast error, over its allowance, up to which the product usually passes.
MOST_FROM_SHAPE = 0.5
MOST_FROM_SAMPLE = 0.4
# Chosen: a sample has this many rows for each component, and some more.
SAMPLE_ROWS_PER_COMPONENT = 1.25
SPARE_SAMPLE_ROWS = 32
SAMPLE_OPERATIONS = 50  # measured: of the product's, for each cubed row of a sample
MOST_SAMPLE_SHARE = 0.1  # chosen: of the product's time


class Quantized(NamedTuple):
    """What goes with the summary of rounded rows."""

    unrounded: Summary
    """The diagonal, from the values before rounding."""
    steps: HostArray
    """The widest spacing to which each column was rounded."""


def is_promising(width: int, terms: int, k: int, contract: Contract) -> bool:
    """Whether ordinary data of this shape would pass."""
    guess = Guess.from_shape(width, terms, k)
    return guess.excess(terms, drift_over(terms).products, contract) <= MOST_FROM_SHAPE


def judge_rows(problem: Problem, values: Array, terms: int) -> None:
    """Spare the pass if a few of these rows, of `terms` in all, show that it would miss."""
    n, p = values.shape
    positions = _sample_positions(problem, p, terms)
    if positions is None or n < len(positions):
        return
    rows = sample(values, (positions * n).astype(np.intp))
    _refuse_steep_spectrum(problem, _analysed(problem, rows, slice(None)), terms)


def judge_columns(problem: Problem, values: Array) -> None:
    """The same for the products between rows, whose terms are the columns."""
    n, p = values.shape
    positions = _sample_positions(problem, n, p)
    if positions is None:
        return
    chosen = (positions * p).astype(np.intp)
    _refuse_steep_spectrum(problem, _analysed(problem, take(values, chosen, 1), chosen).T, p)


def _sample_positions(problem: Problem, width: int, terms: int) -> HostArray | None:
    """Places spread over [0, 1), or None if a sample would not repay its time."""
    k = eigensolver.planned_count(problem.wanted, width)
    count = int(SAMPLE_ROWS_PER_COMPONENT * k) + SPARE_SAMPLE_ROWS
    if SAMPLE_OPERATIONS * count**3 > MOST_SAMPLE_SHARE * terms * width**2:
        return None
    return np.sort(np.arange(1, count + 1) * GOLDEN_STEP % 1)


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
    if guess.excess(terms, drift_over(terms).products, problem.contract) > MOST_FROM_SAMPLE:
        raise RouteFailed("a sample shows that the last components are too small for it")


def products(rows: ShiftedRows, seed: int, place: int | str) -> Int16Sums:
    """The totals of one batch. Each place has a rounding of its own, so that errors cancel."""
    totals = HOST.kernels.int16_scatter(rows, zlib.crc32(f"{seed} {place}".encode()))
    if totals is None:
        raise RouteFailed("its compiled kernel cannot read these rows")
    return totals


def drift_over(terms: int) -> Drift:
    """The worst drift of the float32 totals, over that many rows."""
    drift = Drift.worst(INT16_CHAINS, terms, "float32")
    return drift._replace(products=drift.products + SCALING_EPS * EPS["float32"])


def leading(
    matrix: HostArray,
    shares: HostArray,
    rank: int,
    problem: Problem,
    steps: HostArray,
    terms: int,
    shifted_mean: HostArray,
) -> Eigen:
    """As `eigen.leading`, plus `quantization_errors`, which explains the last three arguments."""
    contract = problem.contract
    stricter = contract._replace(
        eigenvalue=SOLVING_SHARE * contract.eigenvalue, residual=SOLVING_SHARE * contract.residual
    )
    eigen = eigensolver.leading(HOST, matrix, shares, rank, problem._replace(contract=stricter))
    return eigen.with_errors(quantization_errors(eigen, steps, terms, shifted_mean))


def summarise(scan: Scan, problem: Problem) -> tuple[Summary, Quantized]:
    """One pass for the scatter matrix of the rounded rows."""
    whole = scan.whole()
    if whole is None:
        source = scan.source
        task = functools.partial(_summarise_about_mean, problem, source.n_rows, source.is_local)
        return scan.fold(task, _merge)
    judge_rows(problem, whole.values, whole.values.shape[0])
    shift = median(whole.sample())
    totals = scan.fold(functools.partial(_products_of, shift, problem.seed, True), Int16Sums.plus)
    return _summaries(totals, whole, shift)


def _products_of(shift: HostArray, seed: int, is_local: bool, batch: Batch) -> Int16Sums:
    # The batches of each Dask chunk start again at zero.
    totals = products(batch.shifted(shift), seed, batch.start if is_local else batch.locate(0))
    if not np.isfinite(totals.sums).all():
        batch.refuse_nonfinite()
    if not np.isfinite(totals.product.diagonal()).all():
        raise RouteFailed("the squares of the values are outside float32's range")
    return totals


def _summarise_about_mean(
    problem: Problem, n_rows: int | None, is_local: bool, batch: Batch
) -> tuple[Summary, Quantized]:
    """About any other shift, each batch would add a mean of its own to the error."""
    if is_local and batch.start == 0 and n_rows is not None:
        judge_rows(problem, batch.values, n_rows)
    mean = summarise_batch("diagonal", "float64", batch).mean
    return _summaries(_products_of(mean, problem.seed, is_local, batch), batch, mean)


def _summaries(totals: Int16Sums, batch: Batch, shift: HostArray) -> tuple[Summary, Quantized]:
    rounded, unrounded = (
        moments.from_sums(HOST, Sums(totals.sums, second), batch.n_rows, batch.weight, shift)
        for second in (totals.product, totals.squares)
    )
    return rounded, Quantized(unrounded, totals.steps)


def _merge(a: tuple[Summary, Quantized], b: tuple[Summary, Quantized]) -> tuple[Summary, Quantized]:
    unrounded = moments.merge(a[1].unrounded, b[1].unrounded)
    return moments.merge(a[0], b[0]), Quantized(unrounded, np.maximum(a[1].steps, b[1].steps))
