"""Summaries that need no second look at the rows: products where they are safe, else QR."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._accuracy.contract import EPS, FLOOR_EPS, Contract, Problem
from gpupca._accuracy.rounding import count_near_duplicates, worst_drift
from gpupca._backends import Array, Backend, HostArray, spans, to_host
from gpupca._core import moments, pca
from gpupca._core.moments import GOLDEN_STEP, Summary, median, reduce_to_square
from gpupca._errors import RouteFailed
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.scan import Scan
from gpupca._rows.source import Batch
from gpupca._solve.arithmetic import IN_FLOAT64
from gpupca._solve.gram import SMALLEST_SAFE
from gpupca._solve.one_pass_narrow import NarrowProducts

CHOLESKY_ERROR = 1e-10  # chosen: a tenth of the float64 contract
LEAST_ROWS_PER_COLUMN = 4  # measured: on shorter batches, QR is as fast as trying products first
QR_ROWS = 4096  # measured: QR is fastest on about this many
QR_ENTRY_BYTES = 40  # measured: a batch is densified, centered and factored in float64 copies
QR_SQUARE_BYTES = 64  # measured: the peak for each entry of a factor, as two are merged
FEW_ROWS_SHARE = 1 / 8  # measured: of the columns; so few rows are cheaper to keep than to square
MERGE_RATIO = 8  # chosen: a factor waits until the next is within this of its rows
SHARE_OF_ALLOWANCE = 0.1  # chosen: of the eigenvalues' tolerance, for one batch's rounding
# Measured: of the floor's variance. The estimate of a cluster at the floor comes to twice this.
SHARE_OF_FLOOR = 0.25
# Chosen: rounding under this share of the smallest column's variance reorders no components.
HARMLESS_SHARE = 1e-8


def by_qr(scan: Scan) -> Summary:
    """A triangular factor of the centered rows. Nothing is ever squared."""
    return _merge_all(scan.fold(_qr_of, _merge_pairwise))


def by_products_or_qr(
    scan: Scan, problem: Problem, narrow: NarrowProducts | None = None
) -> Summary:
    """As good as `by_qr` for this contract, and much faster on most data."""
    contract = problem.contract
    if contract.eps == EPS["float32"]:
        summarise = functools.partial(_scatter_or_qr_of, problem, scan.workers, narrow)
        return scan.fold(summarise, functools.partial(merge, contract))
    if contract.eigenvalue >= 2 * CHOLESKY_ERROR:
        return _merge_all(scan.fold(_cholesky_or_qr_of, _merge_pairwise))
    return by_qr(scan)


def _qr_of(batch: Batch) -> list[Summary]:
    backend = batch.backend.float64_backend
    shift = median(batch.sample())
    shifted = batch.shifted(shift)
    rows = backend.kernels.dense(shifted)
    if not backend.all_finite(rows):
        refuse_nonfinite(batch)
        raise RouteFailed("the differences between the values overflow")
    roots = backend.put(np.ones(rows.shape[0]) if shifted.factors is None else shifted.factors)
    return [_from_rows(backend, rows, roots, batch.n_rows, batch.weight, shift)]


def _cholesky_or_qr_of(batch: Batch) -> list[Summary]:
    """For float64 rows: the factor from a product, if the batch is well conditioned.

    The scatter must then exceed its own rounding error 1 / CHOLESKY_ERROR times in every
    direction, which stays true of its sum with any other rows.
    """
    p = batch.values.shape[1]
    if batch.n_rows < LEAST_ROWS_PER_COLUMN * p:
        return _qr_of(batch)
    summary = IN_FLOAT64.summarise_batch("scatter", batch)
    sizes = summary.magnitudes
    smallest = SMALLEST_SAFE["float64"]
    if not (sizes.min() > smallest * summary.weight and sizes.max() < 1 / smallest):
        return _qr_of(batch)
    of_means = 3 * summary.weight * (summary.shifted_mean**2 / sizes).sum()
    errors = _drift(summary) * (2 * math.sqrt(p) + of_means) * sizes
    if not _exceeds(summary, errors / CHOLESKY_ERROR):
        return _qr_of(batch)
    return [summary.as_factor()]


def merge(contract: Contract, a: Summary, b: Summary) -> Summary:
    """Merge two results of `by_products_or_qr`. A scatter matrix in `a` is used up."""
    if contract.eps != EPS["float32"] or a.form == b.form == "scatter":
        return moments.merge(a, b)
    if a.form == b.form and _has_few_rows(a.n_rows + b.n_rows, len(a.shift)):
        return moments.merge(a, b)
    squared = moments.merge(a.copied().as_scatter(), b.as_scatter())
    if _is_safe_as_scatter(squared, contract):
        return squared
    del squared
    return moments.merge(a, b)


def _has_few_rows(n_rows: int, p: int) -> bool:
    return n_rows <= FEW_ROWS_SHARE * p


def _scatter_or_qr_of(
    problem: Problem, workers: int, narrow: NarrowProducts | None, batch: Batch
) -> Summary:
    """For float32 rows: the cheapest summary whose rounding cannot show in the result."""
    p = batch.values.shape[1]
    if not _has_few_rows(batch.n_rows, p):
        if narrow is not None and (rounded := narrow.summarise(batch)) is not None:
            return rounded
        summary = IN_FLOAT64.summarise_batch("scatter", batch)
        if _is_safe_as_scatter(summary, problem.contract):
            return summary
        del summary
    factor_bytes = QR_SQUARE_BYTES * p * min(p, batch.n_rows)
    problem.reserve((workers + 1) * factor_bytes, "a QR factorization")
    return _qr_by_blocks(batch)


def _is_safe_as_scatter(summary: Summary, contract: Contract) -> bool:
    """False if a direction among large columns has little variance, as between proportional ones.

    Its rounding error then passes its floor, or drowns the components of much smaller columns.
    """
    variances = summary.diagonal()
    if not (variances > 0).any():
        return True
    p = len(variances)
    sizes = summary.magnitudes + 2 * summary.weight * summary.shifted_mean**2
    shared_by = np.minimum(p, math.sqrt(p) * count_near_duplicates(summary.backend, summary.matrix))
    errors = _drift(summary) * shared_by * sizes
    floors = SHARE_OF_FLOOR * (FLOOR_EPS * contract.eps) ** 2 * variances
    harmless = np.minimum(floors, HARMLESS_SHARE * variances[variances > 0].min())
    if (errors <= harmless).all():
        return True
    return _exceeds(summary, (errors - harmless) / (SHARE_OF_ALLOWANCE * contract.eigenvalue))


def _qr_by_blocks(batch: Batch) -> Summary:
    """The batch was sized for products, which need far less memory for each row."""
    n, p = batch.values.shape
    length = max(p, min(QR_ROWS, batch.backend.tuning.block_bytes // (QR_ENTRY_BYTES * p)))
    refuse_nonfinite(batch)
    stack: list[Summary] = []
    for span in spans(n, length):
        block = batch.rows(span)
        if block.n_rows:
            _merge_pairwise(stack, _qr_of(block))
    return _merge_all(stack)


def _drift(summary: Summary) -> float:
    chain = summary.backend.kernels.chains(len(summary.shift), "float64")[0]
    return worst_drift(min(chain, summary.n_rows), "float64")


def _exceeds(summary: Summary, diagonal: HostArray) -> bool:
    """Whether the scatter is larger than this diagonal matrix in every direction that it has."""
    margin = np.where(summary.magnitudes > 0, diagonal, -1.0)
    try:
        np.linalg.cholesky(to_host(summary.matrix) - np.diag(margin))
    except np.linalg.LinAlgError:
        return False
    return True


def _merge_pairwise(stack: list[Summary], more: list[Summary]) -> list[Summary]:
    """Merge factors of like size, so that their rounding grows with the logarithm of N."""
    for summary in more:
        while stack and stack[-1].n_rows < MERGE_RATIO * summary.n_rows:
            summary = moments.merge(stack.pop(), summary)
        stack.append(summary)
    return stack


def _merge_all(stack: list[Summary]) -> Summary:
    return functools.reduce(moments.merge, reversed(stack))


def _from_rows(
    backend: Backend, rows: Array, roots: Array, n_rows: int, weight: float, shift: HostArray
) -> Summary:
    """The QR summary of shifted rows, each already times the root of its weight."""
    column = roots[:, None]
    mean = (roots / weight) @ rows
    rows = _rotate_row_pairs(backend, pca.center(rows, column * mean))
    column = _rotate_row_pairs(backend, backend.copied(column))
    correction = (column[:, 0] / weight) @ rows  # the rounding error of the first mean
    rows -= column * correction
    mean = mean + correction
    offset = backend.to_host(mean)
    zeros = np.zeros_like(offset)
    return Summary(
        backend=backend,
        form="factor",
        n_rows=n_rows,
        weight=weight,
        shift=shift,
        offset=offset,
        matrix=reduce_to_square(backend, rows),
        magnitudes=zeros,
        shifted_mean=zeros,
    )


def _rotate_row_pairs(backend: Backend, rows: Array) -> Array:
    """Rotate pairs of rows by unrelated angles, in place, which leaves F'F as it is.

    Repeated rows make every rounding in QR's long sums go the same way, to well over 20 eps.
    """
    xp = backend.xp
    half = rows.shape[0] // 2
    turns = xp.arange(half, dtype=xp.float64, device=backend.device)[:, None] * GOLDEN_STEP
    tangent = turns - xp.floor(turns)
    cosine = 1 / xp.sqrt(1 + tangent**2)
    sine = tangent * cosine
    upper = rows[:half, :]
    lower = rows[half : 2 * half, :]
    rows[:half, :], rows[half : 2 * half, :] = (
        cosine * upper + sine * lower,
        cosine * lower - sine * upper,
    )
    return rows
