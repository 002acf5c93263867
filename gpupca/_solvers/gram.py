"""Wide data in memory: the N x N matrix of products between rows, then back to the columns."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpupca._accuracy.contract import TINY, Eigen, leaned_on
from gpupca._accuracy.rounding import Drift, Rounding, certify, count_near_duplicates, in_float64
from gpupca._backends import Array, Backend, HostArray, Precision, ShiftedRows, Sums, spans, to_host
from gpupca._backends.cpu import native
from gpupca._core.moments import Summary, add_outer
from gpupca._core.scaling import Columns
from gpupca._core.spectrum import orthonormalized
from gpupca._errors import InputError, Option
from gpupca._solvers.base import Attempt, Solver
from gpupca._solvers.linalg import eigen as eigensolver
from gpupca._solvers.linalg import quantized
from gpupca._solvers.linalg.basis import row_lengths
from gpupca._solvers.linalg.operator import rounded_mean, shift_for
from gpupca._solvers.linalg.passes import refuse_dominant_columns, survey
from gpupca._solvers.problem import Draws, Problem, Solution, require_finite
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.matrix import rows_of, transposed
from gpupca._sources.resident import even_length
from gpupca._sources.scan import Scan

S = TypeVar("S")

DIRECTION_BYTES = 48  # measured: the peak for each entry of the components
BATCH_COLUMNS_PER_ROW = 8  # measured: shorter batches spend too much on adding up their totals
SAFE_UNITS = (1e-8, 1e12)  # derived: between these, float32 products of the data stay in range
LEAST_SQUARED_RATIO = 1e-4  # chosen: squaring the images loses no more than these digits


class GramSolver(Solver):
    """Solve ``G = Xc Xc'`` for the left singular vectors U, and take the directions from U'Xc."""

    name = "gram"

    def applies(self, work: Workload) -> bool:
        return work.is_wide

    def refuse_unsuitable(self, work: Workload) -> None:
        if work.source.resident is None:
            raise InputError(
                Option("solver", "gram"),
                ' needs the whole matrix in memory. Use "auto" or "krylov".',
            )

    def cost(self, work: Workload, precision: Precision) -> Cost:
        imaging = 2 * work.k * work.p * work.n / work.rate(precision)
        orthonormalizing = 8 * work.k**2 * work.p / work.rate("float64")
        seconds = 2 * work.reread_seconds
        seconds += work.square_seconds(work.n, work.p, precision, is_quantized=self.is_quantized)
        cost = work.square_cost(work.n, work.p, seconds + imaging + orthonormalizing)
        shared_bytes = cost.shared_bytes + work.result_bytes
        if work.is_sparse:  # for its transpose
            shared_bytes += work.data_bytes
        return work.with_first_pass(cost._replace(shared_bytes=shared_bytes))

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        precision = attempt.precision
        if self.is_quantized:
            quantized.judge_columns(problem, scan.source.resident)
        summary, columns = survey(problem, scan, precision)
        backend = summary.backend
        if not columns.spread:
            return Solution(backend, columns, None)
        refuse_dominant_columns(problem, columns, precision, summary.n_rows)
        data = _Transpose(problem, scan, summary, columns, precision, self.is_quantized)
        eigen, rounding, diagonal = _solve_rows(problem, data, columns)

        # Before the pass for the directions, give up if not even the highest floor would do.
        drift = data.worst_drift()
        at_best = eigen._replace(leaned_on=np.full(eigen.kept, columns.shares.max()))
        least_drift = min(drift, Drift.measured(0.0))
        problem.contract.enforce(rounding.add_to(at_best, least_drift, problem.contract))
        needed = DIRECTION_BYTES * eigen.kept * data.p + 8 * data.n**2
        problem.reserve(needed, f"{eigen.kept:,} components")

        left = eigen.vectors[: eigen.kept, :]
        if problem.center:
            left = left - (left @ data.constant)[:, None] * data.constant
        directions = _right_vectors(backend, data.images(left), problem.seed)
        eigen = eigen._replace(leaned_on=leaned_on(backend, directions, columns.shares))
        measure_drift = None
        if precision == "float32" and not self.is_quantized:
            measure_drift = functools.partial(data.measure_drift, diagonal)
        eigen = certify(eigen, rounding, problem.contract, drift, measure_drift)
        return Solution(backend, columns, eigen._replace(vectors=directions))


class IntegerGramSolver(GramSolver):
    """The same with G from values that are rounded to 16-bit integers."""

    is_quantized = True

    def applies(self, work: Workload) -> bool:
        return work.may_quantize(work.n, work.p)


class _Transpose:
    """The shifted and scaled data, with its columns as the rows of batches."""

    def __init__(
        self,
        problem: Problem,
        scan: Scan,
        summary: Summary,
        columns: Columns,
        precision: Precision,
        is_quantized: bool,
    ) -> None:
        source = scan.source
        self._scan = scan
        self.precision = precision
        self.is_quantized = is_quantized
        self.backend = summary.backend
        self.multiplier = scan.backend.at(precision)
        values = transposed(source.resident)
        self.p, self.n = values.shape

        roots = np.ones(self.n) if source.weights is None else np.sqrt(source.weights)
        self.constant = self.backend.put(roots / math.sqrt(summary.weight))
        """The unit vector that centering removes."""
        # One common unit can wait until after the products, unless they would leave the range.
        unit = float(columns.units[0])
        if problem.scale is False and SAFE_UNITS[0] < unit < SAFE_UNITS[1]:
            column_factors = None
            self.row_factors = roots / unit
        else:
            column_factors = 1 / columns.units
            self.row_factors = roots

        shift = None
        self._mean = rounded_mean(summary, precision)[:, None] if problem.center else None
        if problem.center:
            shift = shift_for(summary, precision, sparse=source.density is not None)
        if shift is not None and not source.element.is_float and source.element.size == 1:
            shift = np.rint(shift)  # within a deviation of the mean, and the products are exact
        self._whole = ShiftedRows(values, None if shift is None else shift[:, None], column_factors)

    def _batch(self, span: slice) -> ShiftedRows:
        values, shift, factors = self._whole
        return ShiftedRows(
            rows_of(values, span),
            None if shift is None else shift[span],
            None if factors is None else factors[span],
        )

    def _fold(self, summarise: Callable[[ShiftedRows], S], merge: Callable[[S, S], S]) -> S:
        return self._fold_spans(lambda span: summarise(self._batch(span)), merge)

    def _fold_spans(self, summarise: Callable[[slice], S], merge: Callable[[S, S], S]) -> S:
        scan = self._scan
        scan.tally.passes += 1

        def visit(span: slice) -> S:
            with self.multiplier.active():
                return summarise(span)

        longest = max(BATCH_COLUMNS_PER_ROW * self.n, scan.batch_rows * self.p // self.n)
        batches = spans(self.p, even_length(self.p, longest, scan.workers))
        return functools.reduce(merge, self.multiplier.map(visit, batches, scan.workers))

    def products(self) -> Array:
        """The N x N matrix, before `row_factors`."""
        scatter = functools.partial(self.multiplier.kernels.scatter, precision=self.precision)
        return self.backend.put(self._fold(scatter, Sums.plus).second)

    def integer_products(self, seed: int) -> native.Gram:
        """The same from rounded values."""

        def multiply(span: slice) -> native.Gram:
            batch = self._batch(span)
            if self._mean is not None:  # even a small mean would make the grid coarser
                batch = batch._replace(shift=self._mean[span])
            return quantized.products(batch, seed, span.start)

        return self._fold_spans(multiply, native.Gram.plus)

    def worst_drift(self) -> Drift:
        if self.is_quantized:
            return quantized.drift_over(self.p)
        chains = self.multiplier.kernels.chains(self.n, self.precision)
        return Drift.worst(chains, self.p, self.precision)

    def measure_drift(self, diagonal: HostArray) -> float:
        """The worst relative error on the diagonal of `products`, against a float64 pass."""
        squares = functools.partial(self.backend.kernels.squares, precision="float64")
        exact = to_host(self._fold(squares, Sums.plus).second)
        return float((np.abs(exact - diagonal) / (diagonal + TINY)).max())

    def images(self, left: Array) -> Array:
        """``left @ X``, in float64."""
        multiplier = self.multiplier
        matrix = multiplier.put((left * self.backend.put(self.row_factors)).T, self.precision)
        zero = multiplier.zeros((left.shape[0],), self.precision)

        def project(batch: ShiftedRows) -> list[Array]:
            return [multiplier.kernels.project(batch, matrix, zero, self.precision)]

        return self.backend.put(multiplier.join(self._fold(project, operator.iadd)), "float64").T


def _solve_rows(
    problem: Problem, data: _Transpose, columns: Columns
) -> tuple[Eigen, Rounding, HostArray]:
    """The eigenpairs of the Gram matrix, the model of its rounding, and its raw diagonal."""
    backend = data.backend
    totals = data.integer_products(problem.seed) if data.is_quantized else None
    matrix = data.products() if totals is None else totals.product
    diagonal = to_host(backend.xp.linalg.diagonal(matrix)).copy()
    require_finite(diagonal)
    matrix *= backend.put(data.row_factors)
    matrix *= backend.put(data.row_factors[:, None])
    near_duplicates = count_near_duplicates(backend, matrix)
    if problem.center:
        _project_out(matrix, data.constant)

    # The floors follow from the directions, which come last; until then the lowest must do.
    least_share = columns.shares[~columns.null].min()
    shares = np.full(data.n, least_share)
    no_mean = np.zeros(data.n)  # the projection removes it from the errors too
    if totals is None:
        eigen = eigensolver.leading(backend, matrix, shares, columns.rank, problem)
    else:
        steps = totals.steps * data.row_factors
        eigen = quantized.leading(matrix, shares, columns.rank, problem, steps, data.p, no_mean)
    centered = np.abs(to_host(backend.xp.linalg.diagonal(matrix)))
    magnitudes = diagonal * data.row_factors**2 + centered * in_float64(data.precision)
    return eigen, Rounding(backend, eigen, magnitudes, no_mean, near_duplicates), diagonal


def _project_out(matrix: Array, unit_vector: Array) -> None:
    """P M P for P = I - u u', which finishes the centering in float64."""
    image = matrix @ unit_vector
    image = image - (float(image @ unit_vector) / 2) * unit_vector
    add_outer(matrix, image, -1.0, unit_vector)
    add_outer(matrix, unit_vector, -1.0, image)


def _right_vectors(backend: Backend, images: Array, seed: int) -> Array:
    """The right singular vectors of ``U'X``. Normalizing alone would magnify errors in U."""
    squares, axes = backend.kernels.eigh(images @ images.T)
    if squares[-1] > LEAST_SQUARED_RATIO * squares[0]:
        return (axes / backend.put(np.sqrt(squares))[:, None]) @ images
    lengths = backend.put(row_lengths(backend, images) + TINY)
    basis = orthonormalized(backend, images / lengths[:, None], images[:0, :], Draws(backend, seed))
    _, turns = backend.kernels.svd(images @ basis.T)
    return turns @ basis
