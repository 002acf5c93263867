"""`fit`: check the arguments, open the data, and build a model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpupca._api.model import Model
from gpupca._api.moments import Moments
from gpupca._backends import HostArray, backend_named
from gpupca._errors import warn
from gpupca._inputs import open_source
from gpupca._model.fitted import Fitted, build
from gpupca._model.noise import warn_of_unwhitened
from gpupca._options import (
    Codes,
    ColumnsGiven,
    Components,
    FitOptions,
    Missing,
    PrecisionName,
    Size,
    Weights,
    is_parallel,
)
from gpupca._prepare.prepare import Prepared, prepare, solve_read_once
from gpupca._rows.scan import PassLog, Progress
from gpupca._rows.selection import names_at
from gpupca._rows.source import Source
from gpupca._solve import plan
from gpupca._solve.plan import SOLVER_NAMES, SolverName
from gpupca._solve.solver import Outcome
from gpupca._stats import impute
from gpupca._stats.complete_data import with_complete_data
from gpupca._stats.parallel import above_chance

MOST_NAMED_COLUMNS = 20  # chosen: a warning that names more is too long to read


def fit(
    data: object,
    n_components: Components = None,
    *,
    columns: ColumnsGiven = None,
    feature_axes: int | None = None,
    sample_dims: str | Sequence[str] | None = None,
    center: bool = True,
    scale: bool | ArrayLike = False,
    clip: float | None = None,
    whiten: bool = False,
    weights: Weights = None,
    solver: SolverName = "auto",
    tol: float | None = None,
    precision: PrecisionName = "auto",
    device: str = "auto",
    memory: Size = None,
    seed: int = 0,
    missing: Missing = "error",
    na: Codes = None,
    progress: bool | None = None,
) -> Model:
    """Fit a principal component analysis.

    The result is within the accuracy contract, or this raises. Below, the data has N rows and
    p features.

    Parameters
    ----------
    data : array, sparse matrix, dataframe, AnnData, Dask array, paths, stream or Moments
        A row for each observation. It is never modified. An array may be of NumPy, CuPy, torch,
        JAX or another Array API library, and a dataframe of pandas, polars or pyarrow. A stream
        is an iterator of row blocks, a list of them, a loader, or a function that returns a new
        iterator.
    n_components : int, float or "parallel", optional
        A count from 1 to p. Or a share of the variance in (0, 1), for the fewest components
        that exceed it. Or "parallel", for Horn's parallel analysis. By default, min(N, p).
    columns : names, indices, mask or slice, optional
        The features, in this order. The model takes the same full-width rows, or these alone.
        For batches that are dicts or tuples, the key or index of the item that holds the rows.
    feature_axes : int, optional
        How many of an array's last axes are features: 1 for (batch, tokens, width), and 2 for
        images. The axes before them count rows.
    sample_dims : str or list of str, optional
        For a DataArray or a netCDF file: the dimensions that count rows, such as "time". The others
        are a grid, whose cells are left out if they are always missing. The model then gives
        DataArrays, and `scale` may be one.
    center : bool
        Subtract the mean. Without it, ``X'X / N`` takes the place of the covariance.
    scale : bool or array of shape (p,)
        Divide each column by its standard deviation (divisor N - 1), or by these numbers. A
        constant column is left unscaled, with a warning under True.
    clip : float, optional
        With ``scale=True``, limit standardized values to this size, and then center them again.
        Without centering, only the upper side is limited. New rows are clipped too.
    whiten : bool
        Give the scores unit variance. A component at the rounding floor scores zero.
    weights : array of shape (N,) or of the leading shape, key or index, optional
        How many times each row counts. N is then their sum, which must be at least 2. A row of
        weight zero may hold anything. A Series is matched to a dataframe by its index. A key or
        index names the weights in each batch of a stream.
    solver : {"auto", "covariance", "gram", "svd", "krylov"}
        A named solver is never swapped for another: it meets the contract or raises.
    tol : float, optional
        The relative error allowed in each eigenvalue, in place of the contract's: 1e-4 for
        floats of up to 32 bits, else 1e-9.
    precision : {"auto", "full", "mixed"}
        "auto" may multiply in 16-bit integers on a CPU, or in float16 on a card. "full" does
        neither, and "mixed" asks for float16. The contract is the same.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        "auto" works where the data is, and moves host data to a GPU when that pays. Any other
        value is obeyed, or raises.
    memory : int or str, optional
        The most that the fit may allocate, in bytes or as text such as "2GB" or "512MiB". By
        default 75% of the machine's memory, or 80% of what is free on a card.
    seed : int
        Seeds the iterative solvers, the rounding to 16 bits, and parallel analysis. Equal
        input, seed and number of threads give equal results.
    missing : {"error", "drop", "mean", "impute"}
        What to do about NaN, nulls and masked entries: raise, leave out their rows, fill them
        with their columns' means, or estimate the PCA of the complete data. With any but
        "error", columns that are always missing are left out, with a warning.
    na : number or list, optional
        Values that also mean missing, such as -1. Texts are for tables on disk.
    progress : bool, optional
        Whether to show a bar. By default, one appears after a second, on a terminal or in a
        notebook.

    Returns
    -------
    Model
        Its arrays are of the data's library and on its device, wherever the work ran.

    Raises
    ------
    InputError
        If the data, a file or an argument cannot be used.
    AccuracyError
        If the result would be outside the contract.
    MemoryLimitError
        If no route fits in `memory`, or memory runs out.
    DeviceError
        If the device that was asked for cannot be used.
    """
    options = FitOptions(
        n_components=n_components,
        columns=columns,
        feature_axes=feature_axes,
        sample_dims=sample_dims,
        center=center,
        scale=scale,
        clip=clip,
        whiten=whiten,
        weights=weights,
        solver=solver,
        tol=tol,
        precision=precision,
        device=device,
        memory=memory,
        seed=seed,
        missing=missing,
        na=na,
    ).checked(SOLVER_NAMES)

    with Progress(progress) as bar:
        rows = prepare(_open(data, options), options, PassLog(bar))
        solve = _solver_for(rows, options)
        outcome = solve(rows)
    model = _build_model(rows, outcome, options)

    del rows, outcome  # with any copy of the data
    _give_back_card_memory(model)
    return model


def _open(data: object, options: FitOptions) -> Source:
    if isinstance(data, Moments):
        return data._totals().as_source(options)
    return open_source(data, options.layout)


def _solver_for(rows: Prepared, options: FitOptions) -> Callable[[Prepared], Outcome]:
    """The planner, or one of the two functions that call it more than once."""
    if options.missing == "impute" and rows.source.moments is None:
        return impute.solve
    if not rows.source.repeatable:
        return functools.partial(solve_read_once, options)
    return plan.solve


def _build_model(rows: Prepared, outcome: Outcome, options: FitOptions) -> Model:
    fitted = build(outcome, rows, rows.preparation)
    if is_parallel(options.n_components) and fitted.parallel_thresholds is None:
        fitted = above_chance(fitted, rows)
    if rows.filled is not None:
        fitted = with_complete_data(fitted, rows)
    _warn_of_surprises(fitted, rows, outcome.solution.columns.constant)
    result_backend = rows.source.result_backend
    if options.device == "auto":
        return Model(fitted, result_backend)
    engine = backend_named(options.device, result_backend).within(options.memory)
    return Model(fitted, result_backend, engine)


def _give_back_card_memory(model: Model) -> None:
    """If the caller's arrays are not on the card that did the work, it has no use for that."""
    if model._fitted.report.backend == "cupy" and not model._result_backend.is_gpu:
        backend_named(model.report.device).give_back_memory()


def _warn_of_surprises(fitted: Fitted, rows: Prepared, is_constant: HostArray) -> None:
    options = rows.options
    dropped = fitted.report.dropped_rows
    used = rows.log.rows_used
    if options.missing == "drop" and dropped > used:
        warn(
            f"{dropped:,} of {dropped + used:,} rows have a gap and are left out, so the fit rests "
            f'on the other {used:,}. To use every known value, pass missing="impute".'
        )
    if rows.left_out and not options.sample_dims:
        _warn_of_columns("A column that is always missing is left out", rows.left_out)
    if options.standardizes and is_constant.any():
        _warn_of_columns(
            "A constant column cannot be standardized, and is left unscaled",
            _identify(fitted, np.flatnonzero(is_constant)),
        )
    if options.whiten:
        warn_of_unwhitened(fitted)


def _identify(fitted: Fitted, features: HostArray) -> Sequence[int | str]:
    """These features' names, or else their places in the input."""
    positions = fitted.preparation.input_positions
    places = features if positions is None else positions[features]
    return names_at(fitted.feature_names, features) or places.tolist()


def _warn_of_columns(message: str, columns: Sequence[int | str]) -> None:
    listed = ", ".join(map(repr, columns[:MOST_NAMED_COLUMNS]))
    if len(columns) > MOST_NAMED_COLUMNS:
        listed += f" and {len(columns) - MOST_NAMED_COLUMNS:,} more"
    warn(f"{message}: column {listed}.")
