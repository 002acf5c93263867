"""The entry points: `fit` and `from_covariance`."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from gpupca import _arguments
from gpupca._accuracy.contract import Contract, Estimate
from gpupca._api.moments import Moments
from gpupca._backends import HOST, Backend, Element, HostArray, backend_named, element_of
from gpupca._errors import GpupcaWarning, InputError, MemoryLimitError, Option
from gpupca._model.finish import from_solution
from gpupca._model.impute import fit_imputed
from gpupca._model.model import Model
from gpupca._model.noise import warn_of_unwhitened
from gpupca._model.report import Report
from gpupca._model.state import Fitted
from gpupca._planner import device as placement
from gpupca._planner import given, plan
from gpupca._planner.memory import size_text
from gpupca._solvers.problem import Problem
from gpupca._sources import labels
from gpupca._sources.base import Rows, refuse_too_few
from gpupca._sources.batch import Batch
from gpupca._sources.in_memory import table_of
from gpupca._sources.inputs import open_rows
from gpupca._sources.progress import Progress

WEIGHT_COPIES = 2  # our own, and its running sum or its roots
COVARIANCE_REMEDY = (
    "If the data has gaps, pass it to ",
    Option("missing", "impute", "fit"),
    ". If a column is constant, it has no correlations: leave it out.",
)


def fit(
    data: Any,
    n_components: int | float | None = None,
    *,
    center: bool = True,
    scale: bool | Any = False,
    whiten: bool = False,
    weights: Any = None,
    solver: str = "auto",
    tol: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    memory: int | str | None = None,
    seed: int = 0,
    missing: str = "error",
    progress: bool | None = None,
) -> Model:
    """Fit a principal component analysis. The result is within the contract, or this raises.

    Parameters
    ----------
    data : array, sparse matrix, dataframe, Dask array, paths, stream or Moments
        Rows are observations. A stream is an iterator of row blocks, a list of them, or a
        function that returns a new iterator. The data is never modified.
    n_components : int, float or None
        A count from 1 to p; a share of the variance in (0, 1) to exceed; or None for min(N, p).
    center : bool
        Subtract the mean. Without it, ``X'X / N`` takes the place of the covariance.
    scale : bool or array of shape (p,)
        Divide each column by its standard deviation, or by these numbers.
    whiten : bool
        Give the scores unit variance. A component at the rounding floor scores zero.
    weights : array of shape (N,), optional
        How many times each row counts. A Series is matched to a dataframe by its index.
    solver : {"auto", "covariance", "gram", "svd", "krylov"}
        A named solver is never swapped for another.
    tol : float, optional
        The relative error allowed in each eigenvalue: by default 1e-4 for floats of up to 32
        bits, else 1e-9.
    precision : {"auto", "full", "mixed"}
        Whether the covariance solver may find the subspace in 16 bits. The contract is the same.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        "auto" works where the data is, and moves host data to a GPU when that pays.
    memory : int or str, optional
        The most that the fit may allocate, in bytes or as text such as "2GB".
    seed : int
        Seeds the iterative solvers.
    missing : {"error", "drop", "impute"}
        What to do about NaN and masked entries.
    progress : bool, optional
        Show a bar. By default, only for long work on a terminal or in a notebook.

    Returns
    -------
    Model

    Raises
    ------
    InputError, DeviceError, MemoryLimitError, AccuracyError
    """
    _arguments.choice("solver", solver, ("auto", *plan.SOLVERS))
    _arguments.choice("precision", precision, ("auto", "full", "mixed"))
    _arguments.choice("missing", missing, ("error", "drop", "impute"))
    if precision == "mixed" and solver not in ("auto", "covariance"):
        raise InputError('precision="mixed" is for the covariance solver. Use solver="auto".')
    center, whiten = _arguments.flag("center", center), _arguments.flag("whiten", whiten)
    tol, seed = _arguments.tolerance(tol), _arguments.seed(seed)
    request = plan.Request(solver, precision, _arguments.memory(memory))
    if device != "auto":
        backend_named(device)  # refuse before a stream is touched

    def posed(p: int, element: Element, names: tuple[str, ...] | None) -> Problem:
        wanted, divisors = _arguments.wanted(n_components, p), _arguments.scale(scale, p, names)
        return Problem(wanted, center, divisors, Contract.of(element.precision, tol), seed)

    if isinstance(data, Moments):
        if weights is not None:
            raise InputError("Moments are already weighted. Pass weights to Moments.of instead.")
        names, result_backend = data.feature_names, data._result_backend
        fitted, constant = _fit_moments(
            data, posed(data.n_features, data._element, names), request, device
        )
    else:
        rows = open_rows(data, request.memory, use_origin=center or _is_true(scale))
        if rows.n_rows is not None:
            refuse_too_few(rows.n_rows)
        names, result_backend, problem = (
            rows.names,
            rows.result_backend,
            posed(rows.n_features, rows.element, rows.names),
        )
        rows.weights = _arguments.weights_for(rows, weights)
        if rows.weights is not None and (center or _is_true(scale)):
            _arguments.require_enough_weight(rows.weights)
        rows.progress = Progress(progress)
        try:
            if missing == "drop":
                rows.drop_gaps(_memory_left(rows, request.memory))
            left = request._replace(memory=_memory_left(rows, request.memory))
            if missing == "impute":
                fitted, constant = fit_imputed(_fit_rows, rows, problem, left, device)
            else:
                fitted, constant = _fit_rows(rows, problem, left, device)
        finally:
            rows.progress.close()
        if rows.origin is not None and not center:
            raise InputError(
                "A column has more digits than float64, as nanosecond timestamps do, and cannot "
                "be standardized without centering. Subtract an offset from it, or pass ",
                Option("center", True),
                ".",
            )
        fitted = _with_source_facts(fitted, rows)
    if _is_true(scale) and constant.any():
        _warn_constant(constant, names)
    if whiten:
        warn_of_unwhitened(fitted)
    engine = (
        HOST if device == "auto" else backend_named(device, result_backend).within(request.memory)
    )
    return Model(
        fitted._replace(whiten=whiten, missing=missing, feature_names=names), result_backend, engine
    )


def _memory_left(rows: Rows, memory: int | None) -> int | None:
    """The limit, less the copies that the rows and their weights hold."""
    if memory is None:
        return None
    held = rows.held_bytes
    if rows.weights is not None:
        held += WEIGHT_COPIES * rows.weights.nbytes
    if held >= memory:
        raise MemoryLimitError(
            f"The weights and copies of these rows need about {size_text(held)} of memory, and "
            f"{size_text(memory)} is allowed. Raise ",
            Option("memory"),
            ".",
        )
    return int(memory - held) or 1


def _with_source_facts(fitted: Fitted, rows: Rows) -> Fitted:
    """The origin comes last, so that its coarseness is not taken for the data's."""
    if rows.origin is not None:
        fitted = fitted._replace(mean=fitted.mean + rows.origin)
    if rows.missing_codes or rows.decimal:
        fitted = fitted._replace(missing_codes=rows.missing_codes, decimal=rows.decimal)
    return fitted


def _is_true(scale: Any) -> bool:
    return scale is True or scale is np.True_


def _warn_constant(constant: HostArray, names: tuple[str, ...] | None) -> None:
    indices = np.flatnonzero(constant).tolist()
    listed = ", ".join(str(i) if names is None else repr(names[i]) for i in indices[:20])
    more = f" and {len(indices) - 20:,} more" * (len(indices) > 20)
    warnings.warn(
        f"A constant column cannot be standardized, and is left unscaled: column {listed}{more}.",
        GpupcaWarning,
        stacklevel=3,
    )


def _finished(
    outcome: plan.Outcome,
    problem: Problem,
    element: Element,
    backend: Backend,
    n_rows: int,
    **facts: Any,
) -> tuple[Fitted, HostArray]:
    """The model's figures, and which columns are constant."""
    solution, solver, arithmetic, why = outcome
    estimate = Estimate(0.0, ())
    if solution.eigen is not None:
        estimate = problem.contract.estimate(solution.eigen)
    report = Report(
        solver=solver,
        why=why,
        precision=arithmetic,
        backend=backend.name,
        device=backend.device_name,
        error_estimate=estimate.error,
        covered=estimate.covered,
        **facts,
    )
    return from_solution(solution, problem, element, n_rows, report), solution.columns.constant


def _fit_rows(
    rows: Rows, problem: Problem, request: plan.Request, device: str
) -> tuple[Fitted, HostArray]:
    def run() -> tuple[Fitted, HostArray]:
        outcome = plan.solve(problem, rows, request)
        backend = rows.backend.at("float64" if outcome.arithmetic == "float64" else "float32")
        return _finished(
            outcome, problem, rows.element, backend, rows.rows_used,
            passes=rows.passes, dropped_rows=rows.rows_dropped, notes=rows.notes,
        )  # fmt: skip

    return placement.run_placed(run, problem, rows, request, device)


def _fit_moments(
    moments: Moments, problem: Problem, request: plan.Request, device: str
) -> tuple[Fitted, HostArray]:
    refuse_too_few(math.ceil(moments.n_samples))
    summary = moments._nonempty()
    origin = moments._origin if problem.center else None
    if origin is not None:
        summary = summary._replace(shift=summary.shift - origin)
    backend = summary.backend if device == "auto" else backend_named(device, summary.backend)
    with backend.active():
        outcome = given.from_moments(problem, summary.on(backend), request)
        fitted, constant = _finished(
            outcome, problem, moments._element, backend, summary.n_rows, passes=0
        )
    if origin is not None:
        fitted = fitted._replace(mean=fitted.mean + origin)
    return fitted, constant


def from_covariance(
    C: Any,
    n_components: int | float | None = None,
    *,
    mean: Any = None,
    n_samples: int | None = None,
) -> Model:
    """Fit a PCA to a covariance or correlation matrix.

    A variance below about 1e-15 of those of the columns that its direction leans on is rounding
    noise, as it is in `C` itself.

    Parameters
    ----------
    C : array or dataframe of shape (p, p)
        Symmetric and positive semidefinite.
    n_components : int, float or None
        As for `fit`.
    mean : array of shape (p,), optional
        What `transform` subtracts. Zeros by default.
    n_samples : int, optional
        The rows behind `C`. Without it there are no singular values.
    """
    source = table_of(C)
    values, backend, result_backend, names = source.matrix()
    p, element = values.shape[1], element_of(values.dtype)
    if values.shape[0] != p or p == 0:
        raise InputError(
            f"A covariance matrix is square, not {tuple(values.shape)}. For data, use fit."
        )
    if (order := labels.row_order(source.index, names)) is not None:
        values = values[order]
    centre = np.zeros(p)
    if mean is not None:
        centre = _arguments.vector("mean", labels.in_order(mean, names, "mean"), p, "column")
    if n_samples is not None and not _arguments.is_count(n_samples, 2):
        raise InputError(f"n_samples must be an integer of at least 2, not {n_samples!r}.")
    problem = Problem(
        _arguments.wanted(n_components, p), True, False, Contract.of(element.precision, None), 0
    )
    backend = backend.float64_backend
    with backend.active():
        block = Batch(backend, values, names=names)
        block.refuse_nonfinite(COVARIANCE_REMEDY)
        outcome = given.from_covariance(
            problem, backend, backend.kernels.dense(block.shifted(None)), centre, n_samples
        )
        fitted, _ = _finished(outcome, problem, element, backend, n_samples or p, passes=0)
    return Model(
        fitted._replace(n_samples=n_samples and int(n_samples), feature_names=names), result_backend
    )
