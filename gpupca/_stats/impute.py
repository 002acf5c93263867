"""The PCA of the covariance that data with gaps is expected to have had, were it complete."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import Contract, Problem, Wanted
from gpupca._backends import Backend, HostArray, backend_named
from gpupca._errors import InputError, MemoryLimitError, Option, size_text, warn
from gpupca._model.fitted import build
from gpupca._options import FitOptions, is_parallel
from gpupca._prepare.prepare import prepare
from gpupca._rows.nonfinite import rows_with
from gpupca._rows.scan import Scan
from gpupca._rows.source import Source, refuse_too_few
from gpupca._solve import plan
from gpupca._solve.solver import Job, Outcome
from gpupca._stats import factors, gappy
from gpupca._stats.expected import Completion
from gpupca._stats.gappy import GappyRows
from gpupca._stats.parallel import above_chance

# All chosen. A round's work grows as the square of the number of factors.
MOST_FACTORS = 64
SPARE_FACTORS = 8  # the most that are fitted beyond a count that was asked for
LEAST_FACTORS_FOR_ALL = 6  # when no count was
LINKS_PER_FACTOR = 4  # rows that join two groups of columns; 2 gave variances 2.6 times too high
ROUGH_TOL = 1e-2  # of the components from which the rounds start

# Memory, in bytes.
BLOCK_ENTRIES = {"cpu": 1 << 17, "card": 1 << 23}  # chosen: for the cache; and to fill a card
ENTRY_BYTES = 96  # measured: the temporaries for each entry of a block
COLUMN_MOMENT_BYTES = 48  # measured: for each entry of a column's matrix of moments
SQUARE_BYTES = 80  # measured: for each entry of the smaller matrix of products, as it is stretched
ROW_BYTES = 32  # derived: a row's weight, in a few copies

GATHERING_PASSES = 2  # derived: for the means, and for the copy
COMPLETION_PASSES = 4  # derived: to fill, to multiply, to stretch, and to restore the units
FEWER = "Try fewer components, or leave out the columns with the most gaps."
IMPUTE = Option("missing", "impute")
DROP = Option("missing", "drop")


def solve(job: Job) -> Outcome:
    """What `plan.solve` would give for the complete data, as far as the known values tell."""
    if not has_gaps(job.source, job.options):
        return plan.solve(job)
    if is_parallel(job.options.n_components):
        _count_by_parallel_analysis(job)
    return Imputation(job).solve()


def _count_by_parallel_analysis(job: Job) -> None:
    """It judges the mean-filled rows, since a model's values would add structure."""
    options = job.options._replace(missing="mean", columns=None, na=(), scale=job.problem.scale)
    filled = prepare(job.source, options, job.log)
    chosen = above_chance(build(plan.solve(filled), filled), filled)
    job.problem = job.problem._replace(wanted=Wanted(len(chosen.components)))
    job.figures["parallel_thresholds"] = chosen.parallel_thresholds
    job.figures["parallel_eigenvalues"] = chosen.parallel_eigenvalues


def has_gaps(source: Source, options: FitOptions) -> bool:
    """Or raise, if rows of this kind cannot be imputed."""
    if not source.element.is_float:
        return False
    if source.n_rows is None or source.density is not None or not source.is_local:
        raise InputError(
            IMPUTE,
            " needs dense data that fits in memory: an array, a dataframe or files. Use ",
            DROP,
            " for streams, sparse matrices and Dask arrays.",
        )
    entries = _block_entries(source.backend, options.memory_on(source.backend))
    scan = Scan(source, source.backend, max(1, entries // source.n_features))
    return any(rows_with(batch, "isnan").any() for batch in scan.batches())


def _block_entries(backend: Backend, spare_bytes: float) -> int:
    most = BLOCK_ENTRIES["card" if backend.is_gpu else "cpu"]
    return max(1, int(min(most, spare_bytes / ENTRY_BYTES)))


class Imputation:
    """Holds a copy of the rows, on the device that does the work."""

    def __init__(self, job: Job) -> None:
        self._job = job
        problem, source, options = job.problem, job.source, job.options
        backend = source.backend.float64_backend
        if options.device != "auto":
            backend = backend_named(options.device, backend)
        self._source = source
        self._problem = problem
        self._backend = backend.within(options.memory)
        self._allowed = options.memory_on(backend)
        n = source.n_rows or 0
        p = source.n_features
        entry_bytes = np.dtype(source.element.precision).itemsize + 1  # and whether it is known
        self._held_bytes: float = n * (entry_bytes * p + ROW_BYTES)
        self._options = options
        if options.memory is not None:
            self._options = options._replace(memory=max(1, int(options.memory - self._held_bytes)))

        length = max(1, self._block_entries_for(rank=1) // p)
        with self._backend.active():
            self._rows = gappy.gather(Scan(source, self._backend, length), problem.rounding)
        refuse_too_few(len(self._rows.weights))
        job.log.passes += GATHERING_PASSES

    def _block_entries_for(self, rank: int) -> int:
        """Or raise, if a model with so many factors does not fit in memory."""
        n = self._source.n_rows or 0
        p = self._source.n_features
        size = min(n, p)
        fixed = self._held_bytes + COLUMN_MOMENT_BYTES * p * (rank + 1) ** 2
        fixed += SQUARE_BYTES * size**2 + self._backend.tuning.eigh_bytes(size)
        needed = fixed + ENTRY_BYTES * (rank + 1) * max(p, rank + 1)
        if needed > self._allowed:
            raise MemoryLimitError(
                IMPUTE,
                f" needs a copy of the data and its model, about {size_text(needed)}, and "
                f"{size_text(self._allowed)} is allowed. Raise ",
                Option("memory"),
                ", or use ",
                DROP,
                ".",
            )
        return _block_entries(self._backend, self._allowed - fixed)

    def solve(self) -> Outcome:
        rows = self._rows
        rounds = rank = 0
        converged = True
        spread = _Spread(np.zeros(len(rows.units)), None)
        with self._backend.active():
            if rows.has_gaps:
                loadings = self._first_loadings()
                rank = loadings.shape[1]
                block_entries = self._block_entries_for(rank)
                workers = self._backend.workers() if self._options.memory is None else 1
                model, rounds, converged = factors.fit(rows, loadings, block_entries, workers)
                spread = self._complete(Completion(rows, model, block_entries))
                del model
                self._job.log.passes += rounds + COMPLETION_PASSES
            outcome = self._solve_completed(spread)
        if not converged:
            warn(f"The model of the gaps had not settled after {rounds} rounds. {FEWER}")
        self._job.report_fields.update(
            dropped_rows=(self._source.n_rows or 0) - len(rows.weights),
            iterations=rounds,
            converged=converged,
            imputed_cells=rows.filled_cells,
            factors=rank,
        )
        return outcome

    def _job_for(self, problem: Problem, options: FitOptions) -> Job:
        """Of the copy as it now is."""
        weights = None if self._source.weights is None else self._rows.weights
        source = Source.of(
            self._rows.values, self._backend, names=self._source.names, weights=weights
        )
        return Job(problem, source, options, self._job.log)

    def _first_loadings(self) -> HostArray:
        """From the PCA of the mean-filled rows, which also says how many factors to fit."""
        rows = self._rows
        n = len(rows.weights)
        p = int(rows.varies.sum())
        size = min(n - 1, p)
        k = self._problem.wanted.number
        most = max(1, min(size - 1, MOST_FACTORS))
        if k is not None and k <= size / 2:
            least = k
            most = min(most, k + SPARE_FACTORS)
        else:  # nearly as many factors as columns would explain any filling
            least = min(size // 2, LEAST_FACTORS_FOR_ALL)

        contract = Contract.of(rows.precision, ROUGH_TOL)
        problem = Problem(
            Wanted(most), center=True, scale=False, contract=contract, seed=self._problem.seed
        )
        options = FitOptions(memory=self._options.memory, device=self._options.device)
        job = self._job_for(problem, options)
        with self._explaining_memory():
            rough = build(plan.solve(job), job)
        # Marchenko and Pastur's bound on the eigenvalues of unrelated columns.
        by_chance = rough.total_variance / p * (1 + math.sqrt(p / n)) ** 2
        standing_out = int(np.count_nonzero(rough.explained_variance > by_chance))
        spare = 1 if standing_out < size // 2 else 0
        rank = max(1, min(most, max(least, standing_out + spare)))
        if standing_out == MOST_FACTORS and (k is None or k > MOST_FACTORS):
            warn(
                f"The gaps are estimated from {MOST_FACTORS} factors, and the data has more. The "
                f"variances past PC{MOST_FACTORS} are drawn toward their average. {FEWER}"
            )
        _warn_if_underdetermined(rows, rank)
        self._warn_if_poorly_linked(rank)
        known_shares = np.where(rows.varies, rows.known_weights / rows.weights.sum(), 1.0)
        return rough.loadings[:, :rank] / np.sqrt(known_shares)[:, None]

    def _warn_if_poorly_linked(self, rank: int) -> None:
        enough = LINKS_PER_FACTOR * (rank + 1)
        length = max(1, self._block_entries_for(rank=1) // self._source.n_features)
        apart = gappy.poorly_linked(self._rows, enough, length)
        if apart.any():
            warn(
                f"The columns fall into two groups, of {np.sum(~apart):,} and {np.sum(apart):,}, "
                f"and fewer than {enough} rows have values in both. So the data hardly says how "
                "the groups vary together, and the components may be far off. Fit each group "
                "alone, or add rows that have both."
            )

    def _complete(self, completion: Completion) -> _Spread:
        rows = self._rows
        divisor = rows.weights.sum() - 1
        deviations = rows.units * np.sqrt(np.maximum(completion.scatter, 0) / divisor)
        completion.stretch(rows.units / self._scale_for(deviations))
        return _Spread(completion.mean, deviations if completion.is_wide else None)

    def _scale_for(self, deviations: HostArray) -> HostArray:
        scale = self._problem.scale
        if scale is True:
            return np.where(deviations > 0, deviations, 1.0)
        return np.ones(len(deviations)) if scale is False else np.where(scale > 0, scale, 1.0)

    def _solve_completed(self, spread: _Spread) -> Outcome:
        rows = self._rows
        backend = self._backend
        problem = self._problem
        mean = rows.origin + spread.mean * rows.units
        # Left out until the end, a large mean costs no digits. A constant has none to lose.
        origin = np.where(rows.varies & problem.center, mean, 0.0)
        length = max(1, self._block_entries_for(rank=1) // len(mean))
        for span, values, _ in rows.blocks(length):
            values = values * backend.put(rows.units) + backend.put(mean - origin)
            rows.values[span, :] = backend.put(values, rows.precision)

        if spread.deviations is not None:
            problem = problem._replace(scale=self._scale_for(spread.deviations))
        with self._explaining_memory():
            outcome = plan.solve(self._job_for(problem, self._options))
        columns = outcome.solution.columns
        columns = columns._replace(mean=columns.mean + origin)
        if spread.deviations is not None and problem.center:
            variances = (spread.deviations / columns.scale / columns.spread) ** 2
            columns = columns._replace(shares=variances / variances.sum())
        return outcome._replace(solution=outcome.solution._replace(columns=columns))

    @contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except MemoryLimitError as error:
            raise MemoryLimitError(
                IMPUTE,
                f" holds a copy of the data, {size_text(self._held_bytes)}, and the fit must make "
                "do with the rest. ",
                *error.args,
            ) from None


class _Spread(NamedTuple):
    """What is expected of each column."""

    mean: HostArray
    """In the standardized units of `GappyRows`."""
    deviations: HostArray | None
    """For wide data, whose stretched rows have the right products between rows only."""


def _warn_if_underdetermined(rows: GappyRows, rank: int) -> None:
    n = len(rows.weights)
    p = int(rows.varies.sum())
    known = round(rows.known_weights.sum() / rows.weights.mean())
    unknowns = rank * (n + p - rank)
    if known < unknowns:
        warn(
            f"The data has {known:,} known values, too few for the {unknowns:,} scores and "
            f"loadings of {rank} components. The imputed values and variances may be far off. "
            + FEWER
        )
