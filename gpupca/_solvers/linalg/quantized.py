"""A matrix of products from 16-bit integers, and its eigenpairs with the error of that rounding."""

from __future__ import annotations

import functools
import zlib
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import EPS, Eigen, RouteFailed
from gpupca._accuracy.quantization import quantization_errors
from gpupca._accuracy.rounding import Drift
from gpupca._backends import HOST, HostArray, ShiftedRows, Sums
from gpupca._backends.cpu import native
from gpupca._backends.cpu.compiled import integer_gram
from gpupca._core import moments
from gpupca._core.centering import median
from gpupca._core.moments import Summary
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg.passes import summarise_batch
from gpupca._solvers.problem import Problem
from gpupca._sources.batch import Batch
from gpupca._sources.scan import Scan

# Derived: half an eps twice for scaling each operand, and three times for unscaling their sum.
SCALING_EPS = 3.5
SOLVING_SHARE = 0.4  # chosen: of the contract, for an iteration; the rounding needs the rest


class Quantized(NamedTuple):
    """What goes with the summary of rounded rows."""

    unrounded: Summary
    """The diagonal, from the values before rounding."""
    steps: HostArray
    """The widest spacing to which each column was rounded."""


def products(rows: ShiftedRows, seed: int, place: int | str) -> native.Gram:
    """The totals of one batch. Each place has a rounding of its own, so that errors cancel."""
    totals = integer_gram(rows, zlib.crc32(f"{seed} {place}".encode()))
    if totals is None:
        raise RouteFailed("its compiled kernel cannot read these rows")
    return totals


def drift_over(terms: int) -> Drift:
    """The worst drift of the float32 totals, over that many rows."""
    drift = Drift.worst(native.GRAM_CHAINS, terms, "float32")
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


def summarise(scan: Scan, seed: int) -> tuple[Summary, Quantized]:
    """One pass for the scatter matrix of the rounded rows."""
    whole = scan.whole()
    if whole is None:
        summarise_one = functools.partial(_summarise_about_mean, seed, scan.source.is_local)
        return scan.fold(summarise_one, _merge)
    shift = median(whole.sample())
    totals = scan.fold(functools.partial(_products_of, shift, seed, True), native.Gram.plus)
    return _summaries(totals, whole, shift)


def _products_of(shift: HostArray, seed: int, is_local: bool, batch: Batch) -> native.Gram:
    # The batches of each Dask chunk start again at zero.
    totals = products(batch.shifted(shift), seed, batch.start if is_local else batch.locate(0))
    if not np.isfinite(totals.sums).all():
        batch.refuse_nonfinite()
    return totals


def _summarise_about_mean(seed: int, is_local: bool, batch: Batch) -> tuple[Summary, Quantized]:
    """About any other shift, each batch would add a mean of its own to the error."""
    mean = summarise_batch("diagonal", "float64", batch).mean
    return _summaries(_products_of(mean, seed, is_local, batch), batch, mean)


def _summaries(totals: native.Gram, batch: Batch, shift: HostArray) -> tuple[Summary, Quantized]:
    rounded, unrounded = (
        moments.from_sums(HOST, Sums(totals.sums, second), batch.n_rows, batch.weight, shift)
        for second in (totals.product, totals.squares)
    )
    return rounded, Quantized(unrounded, totals.steps)


def _merge(a: tuple[Summary, Quantized], b: tuple[Summary, Quantized]) -> tuple[Summary, Quantized]:
    unrounded = moments.merge(a[1].unrounded, b[1].unrounded)
    return moments.merge(a[0], b[0]), Quantized(unrounded, np.maximum(a[1].steps, b[1].steps))
