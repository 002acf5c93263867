"""Iterative PCA: fill the gaps from a model, refit, and repeat until they settle."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpupca._backends import HOST, HostArray, to_host
from gpupca._core.spectrum import Wanted
from gpupca._errors import GpupcaWarning, InputError, MemoryLimitError, Option
from gpupca._model import gaps as _gaps
from gpupca._model.state import Fitted
from gpupca._planner import plan
from gpupca._planner.memory import size_text
from gpupca._solvers.problem import Problem
from gpupca._sources.base import Rows
from gpupca._sources.batch import Batch
from gpupca._sources.matrix import Matrix
from gpupca._sources.resident import ResidentRows

MOST_ROUNDS = 200
SETTLED = 1e-4  # the root mean square change of the filled values, in column deviations
BYTES_PER_COLUMN_CELL = 48  # the temporaries of one column's mean and spread
IMPUTE = Option("missing", "impute")
DROP = Option("missing", "drop")

FitRows = Callable[[Rows, Problem, plan.Request, str], tuple[Fitted, HostArray]]


class Imputed(NamedTuple):
    values: HostArray
    iterations: int
    converged: bool
    cells: int


def fit_imputed(
    fit_rows: FitRows, rows: Rows, problem: Problem, request: plan.Request, device: str
) -> tuple[Fitted, HostArray]:
    """What `fit_rows` gives for a completed copy of the rows, within the request's memory."""
    inner_device = device
    if device == "auto" and rows.backend.is_gpu:
        inner_device = rows.backend.device_name
    passes = 1

    def fit_complete(values: HostArray, wanted: Wanted) -> tuple[Fitted, HostArray]:
        nonlocal passes
        complete = ResidentRows(Matrix(values, HOST, HOST, rows.names))
        complete.weights = rows.weights
        complete.notes = rows.notes
        inner_request = request
        if request.memory is not None:
            inner_request = request._replace(memory=request.memory - _held_bytes(rows))
        try:
            result = fit_rows(
                complete, problem._replace(wanted=wanted), inner_request, inner_device
            )
        except MemoryLimitError as error:
            raise MemoryLimitError(
                IMPUTE,
                f" holds a copy of the data, {size_text(_held_bytes(rows))}, and the fit must "
                "make do with the rest. ",
                *error.args,
            ) from None
        passes += complete.passes
        return result

    imputed = impute(rows, problem.wanted, request.memory, lambda *task: fit_complete(*task)[0])
    if imputed is None:
        return fit_rows(rows, problem, request, device)
    fitted, constant = fit_complete(imputed.values, problem.wanted)
    report = dataclasses.replace(
        fitted.report,
        passes=passes,
        iterations=imputed.iterations,
        converged=imputed.converged,
        imputed_cells=imputed.cells,
    )
    return fitted._replace(report=report), constant


def impute(
    rows: Rows, wanted: Wanted, memory: int | None, fit: Callable[[HostArray, Wanted], Fitted]
) -> Imputed | None:
    """A completed copy of the data, or None if it has no gaps."""
    if not rows.element.is_float:
        return None
    if rows.n_rows is None or rows.density is not None or not rows.is_local:
        raise InputError(
            IMPUTE,
            " needs dense data that fits in memory: an array, a dataframe or files. Use ",
            DROP,
            " for streams, sparse matrices and Dask arrays.",
        )
    allowed = memory or HOST.available_memory()
    if not any(block.rows_with("isnan").any() for block in _blocks(rows, allowed)):
        return None
    working = max(BYTES_PER_COLUMN_CELL * rows.n_rows, 2 * _gaps.BYTES_PER_ENTRY * rows.n_features)
    spare = allowed - _held_bytes(rows)
    if spare < working:
        raise MemoryLimitError(
            IMPUTE,
            f" needs a copy of the data, about {size_text(_held_bytes(rows) + working)}, and "
            f"{size_text(allowed)} is allowed. Raise ",
            Option("memory"),
            ", or use ",
            DROP,
            ".",
        )
    values = _gather(rows, spare)
    gaps = np.isnan(values)
    spreads = _fill_with_means(rows, values, gaps)
    cells = int(np.count_nonzero(gaps))
    if not cells:
        return Imputed(values, 1, True, 0)
    counted_cells = cells
    if rows.weights is not None:
        counted_cells = round(float(np.count_nonzero(gaps, axis=1) @ rows.weights))

    rank = _rank(fit(values, wanted), values.shape)
    # Half of what is spare is for the model and its float64 directions.
    block_entries = int(min(_gaps.BLOCK_ENTRIES, spare / 2 / _gaps.BYTES_PER_ENTRY))
    for iteration in range(1, MOST_ROUNDS + 1):
        filler = _gaps.GapFiller(fit(values, Wanted(rank)))
        change = filler.fill(values, gaps, spreads, block_entries)
        del filler  # the next fit may need its memory
        if math.sqrt(change / cells) <= SETTLED:
            return Imputed(values, iteration, True, counted_cells)
    warnings.warn(
        f"The imputed values had not settled after {MOST_ROUNDS} rounds. Try fewer components, "
        "or leave out the columns with the most gaps.",
        GpupcaWarning,
        stacklevel=4,
    )
    return Imputed(values, MOST_ROUNDS, False, counted_cells)


def _held_bytes(rows: Rows) -> int:
    """The copy of the data, and the mask of its gaps."""
    return (np.dtype(rows.element.precision).itemsize + 1) * (rows.n_rows or 0) * rows.n_features


def _blocks(rows: Rows, memory: float) -> Iterator[Batch]:
    """One pass, in blocks of which a few fit in this memory."""
    entries = min(_gaps.BLOCK_ENTRIES, memory / _gaps.BYTES_PER_ENTRY)
    rows.batch_rows = max(1, int(entries // rows.n_features))
    return rows.blocks()


def _gather(rows: Rows, spare: float) -> HostArray:
    values = np.empty((rows.n_rows or 0, rows.n_features), rows.element.precision)
    for block in _blocks(rows, spare):
        with block.backend.active():
            block.refuse_nonfinite(None)
            values[block.start : block.start + block.values.shape[0]] = to_host(block.values)
    return values


def _fill_with_means(rows: Rows, values: HostArray, gaps: HostArray) -> HostArray:
    """Fill the gaps with column means, and return the unit in which each column's gaps move.

    The gaps of a constant column are struck from `gaps`: a model's rounding would make it vary.
    """
    weights = np.ones(len(values)) if rows.weights is None else rows.weights
    counted = weights > 0
    spreads = np.ones(rows.n_features)
    for column, (cells, holes) in enumerate(zip(values.T, gaps.T, strict=True)):
        seen = ~holes & counted
        if not seen.any():
            name = column if rows.names is None else repr(rows.names[column])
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
