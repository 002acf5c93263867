"""Iterative PCA: fill the gaps from a model, refit, and repeat until they settle."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpupca._backends import HOST, HostArray, to_host
from gpupca._core.spectrum import Wanted
from gpupca._errors import GpupcaWarning, InputError, MemoryLimitError, Option
from gpupca._model import extrapolation
from gpupca._model.build import Built, fit_source
from gpupca._model.gaps import BLOCK_ENTRIES, BYTES_PER_ENTRY, GapFiller
from gpupca._model.parallel import keep_above_chance
from gpupca._model.state import Fitted
from gpupca._planner.memory import size_text
from gpupca._planner.request import Request
from gpupca._solvers.problem import Problem
from gpupca._sources.batch import Batch
from gpupca._sources.matrix import Matrix
from gpupca._sources.progress import Progress
from gpupca._sources.resident import ResidentSource
from gpupca._sources.scan import Scan
from gpupca._sources.source import Source

MOST_ROUNDS = 200  # chosen
SETTLED = 1e-4  # chosen: the root mean square change of the filled values, in column deviations
BYTES_PER_COLUMN_CELL = 48  # derived: the temporaries of one column's mean and spread
EXTRAPOLATION_SHARE = 1 / 16  # chosen: of the spare memory; with less, the rounds go on without it
FEWER = "Try fewer components, or leave out the columns with the most gaps."
IMPUTE = Option("missing", "impute")
DROP = Option("missing", "drop")


class Imputed(NamedTuple):
    values: HostArray
    iterations: int
    converged: bool
    cells: int


def fit_imputed(source: Source, problem: Problem, request: Request, progress: Progress) -> Built:
    """What `fit_source` gives for a completed copy of the rows, within the request's memory."""
    refitter = _Refitter(source, problem, request)
    imputed = impute(source, problem.wanted, request.memory, refitter)
    if imputed is None:
        return fit_source(source, problem, request, progress)
    fitted, constant = refitter.fit(imputed.values, problem.wanted)
    report = dataclasses.replace(
        fitted.report,
        passes=refitter.passes,
        iterations=imputed.iterations,
        converged=imputed.converged,
        imputed_cells=imputed.cells,
    )
    return Built(fitted._replace(report=report), constant)


def fit_imputed_above_chance(
    source: Source, problem: Problem, request: Request, progress: Progress
) -> Built:
    """Parallel analysis judges the mean-filled rows. Filling from a model would add structure."""
    refitter = _Refitter(source, problem, request)
    filled = impute(source, None, request.memory, refitter)
    if filled is None:
        full, constant = fit_source(source, problem, request, progress)
        return Built(keep_above_chance(full, problem.seed), constant)
    chosen = keep_above_chance(refitter.fit(filled.values, Wanted()).fitted, problem.seed)
    del filled  # the next fit makes a copy of its own
    problem = problem._replace(wanted=Wanted(len(chosen.components)))
    fitted, constant = fit_imputed(source, problem, request, progress)
    passes = fitted.report.passes + refitter.passes
    fitted = fitted._replace(
        report=dataclasses.replace(fitted.report, passes=passes),
        parallel_thresholds=chosen.parallel_thresholds,
        parallel_eigenvalues=chosen.parallel_eigenvalues,
    )
    return Built(fitted, constant)


class _Refitter:
    """Fits completed copies of a source, and counts the passes."""

    def __init__(self, source: Source, problem: Problem, request: Request) -> None:
        if request.device == "auto" and source.backend.is_gpu:
            request = request._replace(device=source.backend.device_name)
        if request.memory is not None:
            request = request._replace(memory=request.memory - _held_bytes(source))
        self._source = source
        self._problem = problem
        self._request = request
        self.passes = 1

    def set_aside(self, size: int) -> None:
        """Leave the fits that many bytes less."""
        if self._request.memory is not None:
            self._request = self._request._replace(memory=self._request.memory - size)

    def fit(self, values: HostArray, wanted: Wanted) -> Built:
        source = self._source
        complete = ResidentSource.of(
            Matrix(values, HOST, HOST, source.names),
            weights=source.weights,
            provenance=source.provenance,
        )
        problem = self._problem._replace(wanted=wanted)
        try:
            built = fit_source(complete, problem, self._request, Progress())
        except MemoryLimitError as error:
            raise MemoryLimitError(
                IMPUTE,
                f" holds a copy of the data, {size_text(_held_bytes(source))}, and the fit must "
                "make do with the rest. ",
                *error.args,
            ) from None
        self.passes += built.fitted.report.passes
        return built


def impute(
    source: Source, wanted: Wanted | None, memory: int | None, refitter: _Refitter
) -> Imputed | None:
    """A completed copy of the data, or None if it has no gaps. Without `wanted`, by means."""
    if not source.element.is_float:
        return None
    if source.n_rows is None or source.density is not None or not source.is_local:
        raise InputError(
            IMPUTE,
            " needs dense data that fits in memory: an array, a dataframe or files. Use ",
            DROP,
            " for streams, sparse matrices and Dask arrays.",
        )
    allowed = memory or HOST.available_memory()
    if not any(batch.rows_with("isnan").any() for batch in _batches(source, allowed)):
        return None
    working = max(BYTES_PER_COLUMN_CELL * source.n_rows, 2 * BYTES_PER_ENTRY * source.n_features)
    spare = allowed - _held_bytes(source)
    if spare < working:
        raise MemoryLimitError(
            IMPUTE,
            f" needs a copy of the data, about {size_text(_held_bytes(source) + working)}, and "
            f"{size_text(allowed)} is allowed. Raise ",
            Option("memory"),
            ", or use ",
            DROP,
            ".",
        )
    values = _gather(source, spare)
    gaps = np.isnan(values)
    spreads = _fill_with_means(source, values, gaps)
    cells = int(np.count_nonzero(gaps))
    if not cells or wanted is None:
        return Imputed(values, 1, True, 0)
    counted_cells = cells
    if source.weights is not None:
        counted_cells = round(float(np.count_nonzero(gaps, axis=1) @ source.weights))

    rank = _rank(refitter.fit(values, wanted).fitted, values.shape)
    _warn_if_underdetermined(values.shape, cells, rank)
    rounds, converged = _settle(values, gaps, spreads, rank, spare, refitter)
    if not converged:
        warnings.warn(
            f"The imputed values had not settled after {MOST_ROUNDS} rounds. {FEWER}",
            GpupcaWarning,
            stacklevel=5,
        )
    return Imputed(values, rounds, converged, counted_cells)


def _warn_if_underdetermined(shape: tuple[int, ...], cells: int, rank: int) -> None:
    known = math.prod(shape) - cells
    unknowns = rank * (sum(shape) - rank)
    if known < unknowns:
        warnings.warn(
            f"The data has {known:,} known values, too few for the {unknowns:,} scores and "
            f"loadings of {rank} components. The imputed values and variances may be far off. "
            + FEWER,
            GpupcaWarning,
            stacklevel=6,
        )


def _settle(
    values: HostArray,
    gaps: HostArray,
    spreads: HostArray,
    rank: int,
    spare: float,
    refitter: _Refitter,
) -> tuple[int, bool]:
    """Fit and fill by turns. Returns the rounds taken, and whether the values settled."""
    cells = int(np.count_nonzero(gaps))
    # Half of what is spare is for the model and its float64 directions.
    block_entries = int(min(BLOCK_ENTRIES, spare / 2 / BYTES_PER_ENTRY))
    extrapolator = None
    reserved = extrapolation.BYTES_PER_VALUE * cells
    if reserved <= EXTRAPOLATION_SHARE * spare:
        extrapolator = extrapolation.Extrapolator(np.broadcast_to(spreads, gaps.shape)[gaps])
        refitter.set_aside(reserved)
    for rounds in range(1, MOST_ROUNDS + 1):
        filler = GapFiller(refitter.fit(values, Wanted(rank)).fitted)
        change = filler.fill(values, gaps, spreads, block_entries)
        del filler  # the next fit may need its memory
        if math.sqrt(change / cells) <= SETTLED:
            return rounds, True
        if extrapolator is not None and rounds < MOST_ROUNDS:
            values[gaps] = extrapolator.go_on_from(values[gaps].astype(np.float64))
    return MOST_ROUNDS, False


def _held_bytes(source: Source) -> int:
    """The copy of the data, and the mask of its gaps."""
    return (
        (np.dtype(source.element.precision).itemsize + 1) * (source.n_rows or 0) * source.n_features
    )


def _batches(source: Source, memory: float) -> Iterator[Batch]:
    """One pass, in batches of which a few fit in this memory."""
    entries = min(BLOCK_ENTRIES, memory / BYTES_PER_ENTRY)
    return Scan(source, source.backend, max(1, int(entries // source.n_features))).batches()


def _gather(source: Source, spare: float) -> HostArray:
    values = np.empty((source.n_rows or 0, source.n_features), source.element.precision)
    for batch in _batches(source, spare):
        with batch.backend.active():
            batch.refuse_nonfinite(None)
            values[batch.start : batch.start + batch.values.shape[0]] = to_host(batch.values)
    return values


def _fill_with_means(source: Source, values: HostArray, gaps: HostArray) -> HostArray:
    """Fill the gaps with column means, and return the unit in which each column's gaps move.

    The gaps of a constant column are struck from `gaps`: a model's rounding would make it vary.
    """
    weights = np.ones(len(values)) if source.weights is None else source.weights
    counted = weights > 0
    spreads = np.ones(source.n_features)
    for column, (cells, holes) in enumerate(zip(values.T, gaps.T, strict=True)):
        seen = ~holes & counted
        if not seen.any():
            name = column if source.names is None else repr(source.names[column])
            raise InputError(f"Column {name} has no values to impute from. Leave it out.")
        deviations = cells[seen].astype(np.float64)
        first = float(deviations[0])
        deviations -= first
        cells[holes] = first + np.average(deviations, weights=weights[seen])
        largest = float(np.abs(deviations).max())
        if largest == 0:
            holes[:] = False
            continue
        # Rounding a large mean moves a filled value by more than any round could.
        rounding = abs(first) * float(np.finfo(values.dtype).eps) / SETTLED
        spreads[column] = max(largest * (deviations / largest).std(), rounding)
    return spreads


def _rank(fitted: Fitted, shape: tuple[int, ...]) -> int:
    """The components that fill the gaps. With nearly all, any filling would explain itself."""
    k, most = len(fitted.components), min(shape[0] - 1, shape[1])
    return k if k <= most / 2 else max(1, int((fitted.ratios > 1 / most).sum()))
