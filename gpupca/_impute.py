"""Iterative PCA: fill the gaps from a model, refit, and repeat until they settle."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca import _gaps
from gpupca._backend import HOST, HostArray, to_host
from gpupca._core.spectrum import Wanted
from gpupca._errors import GpupcaWarning, InputError, MemoryLimitError
from gpupca._fitted import Fitted
from gpupca._rows.base import Rows
from gpupca._solvers.pace import size_text

MOST_ROUNDS = 200
SETTLED = 1e-4  # the root mean square change of the filled values, in column deviations


class Imputed(NamedTuple):
    values: HostArray
    iterations: int
    converged: bool


def _gathered(rows: Rows, memory: int | None) -> HostArray:
    if rows.n_rows is None or rows.density is not None or not rows.is_local:
        raise InputError(
            'missing="impute" needs dense data that fits in memory: an array, a dataframe or '
            'files. Use missing="drop" for streams, sparse matrices and Dask arrays.'
        )
    needed, allowed = 10 * rows.n_rows * rows.n_features, memory or HOST.available_memory()
    if needed > allowed:
        raise MemoryLimitError(
            f'missing="impute" needs a copy of the data, about {size_text(needed)}, and '
            f'{size_text(allowed)} is allowed. Raise memory, or use missing="drop".'
        )
    values = np.empty((rows.n_rows, rows.n_features), rows.element.precision)
    for block in rows.blocks():
        with block.backend.active():
            block.refuse_nonfinite(None)
            values[block.start : block.start + block.values.shape[0]] = to_host(block.values)
    return values


def impute(
    rows: Rows, wanted: Wanted, memory: int | None, fit: Callable[[HostArray, Wanted], Fitted]
) -> Imputed | None:
    """A completed copy of the data, or None if it has no gaps."""
    if not rows.element.is_float:
        return None
    values = _gathered(rows, memory)
    gaps = np.isnan(values)
    if not gaps.any():
        return None
    weights = np.ones(len(values)) if rows.weights is None else rows.weights
    spreads = np.ones(rows.n_features)
    for column, (cells, holes) in enumerate(zip(values.T, gaps.T, strict=True)):
        seen = ~holes & (weights > 0)
        if not seen.any():
            name = column if rows.names is None else repr(rows.names[column])
            raise InputError(f"Column {name} has no values to impute from. Leave it out.")
        deviations = cells[seen].astype(np.float64) - cells[seen][0]
        cells[holes] = cells[seen][0] + np.average(deviations, weights=weights[seen])
        # Rounding a large mean moves a filled value by more than any round could.
        spreads[column] = (
            max(deviations.std(), abs(cells[0]) * np.finfo(values.dtype).eps / SETTLED) or 1.0
        )

    rank = _rank(fit(values, wanted), values.shape)
    units = np.broadcast_to(spreads, values.shape)[gaps]
    for iteration in range(1, MOST_ROUNDS + 1):
        before = values[gaps]
        _gaps.fill(fit(values, Wanted(rank)), values, gaps)
        if np.sqrt(np.mean(((values[gaps] - before) / units) ** 2)) <= SETTLED:
            return Imputed(values, iteration, True)
    warnings.warn(
        f"The imputed values had not settled after {MOST_ROUNDS} rounds. Try fewer components, "
        "or leave out the columns with the most gaps.",
        GpupcaWarning,
        stacklevel=4,
    )
    return Imputed(values, MOST_ROUNDS, False)


def _rank(fitted: Fitted, shape: tuple[int, ...]) -> int:
    """The components that fill the gaps. With nearly all, any filling would explain itself."""
    k, most = len(fitted.components), min(shape[0] - 1, shape[1])
    return k if k <= most / 2 else max(1, int((fitted.ratios > 1 / most).sum()))
