"""`fit`: check the arguments, open the data, and build a model."""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from gpupca import _arguments
from gpupca._accuracy.contract import Contract
from gpupca._api.moments import Moments
from gpupca._backends import HOST, Backend, Element, HostArray, backend_named
from gpupca._errors import GpupcaWarning, InputError, Option
from gpupca._model.build import Built, build, fit_source
from gpupca._model.impute import fit_imputed, fit_imputed_above_chance
from gpupca._model.model import Model
from gpupca._model.noise import warn_of_unwhitened
from gpupca._model.parallel import keep_above_chance
from gpupca._planner.memory import too_little_memory
from gpupca._planner.request import Request
from gpupca._planner.routes import COVARIANCE, SOLVERS
from gpupca._planner.summaries import solve_moments
from gpupca._solvers.problem import Problem
from gpupca._sources.inputs import open_source
from gpupca._sources.progress import Progress
from gpupca._sources.source import Opening, Source, refuse_too_few

WEIGHT_COPIES = 2  # derived: our own, and its running sum or its roots
MOST_NAMED_COLUMNS = 20  # chosen: in a warning


def fit(
    data: Any,
    n_components: int | float | str | None = None,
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
    n_components : int, float, "parallel" or None
        A count from 1 to p; a share of the variance in (0, 1) to exceed; "parallel" for Horn's
        parallel analysis; or None for min(N, p).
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
        Seeds the iterative solvers and parallel analysis.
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
    request = _checked_request(solver, precision, memory, device)
    _arguments.choice("missing", missing, ("error", "drop", "impute"))
    whiten = _arguments.flag("whiten", whiten)
    analysis = _Analysis(
        n_components=n_components,
        center=_arguments.flag("center", center),
        scale=scale,
        tol=_arguments.tolerance(tol),
        seed=_arguments.seed(seed),
    )

    if isinstance(data, Moments):
        if weights is not None:
            raise InputError("Moments are already weighted. Pass weights to Moments.of instead.")
        names = data.feature_names
        result_backend = data._result_backend
        fitted, constant = _fit_moments(data, analysis, request)
    else:
        use_origin = analysis.center or analysis.standardizes
        source = open_source(data, Opening(request.memory, use_origin))
        names = source.names
        result_backend = source.result_backend
        fitted, constant = _fit_rows(source, analysis, request, weights, missing, progress)

    if (
        _arguments.is_parallel(n_components) and fitted.parallel_thresholds is None
    ):  # else imputation did it
        fitted = keep_above_chance(fitted, analysis.seed)
    if analysis.standardizes and constant.any():
        _warn_of_constant_columns(constant, names)
    if whiten:
        warn_of_unwhitened(fitted)
    engine: Backend = HOST
    if device != "auto":
        engine = backend_named(device, result_backend).within(request.memory)
    fitted = fitted._replace(whiten=whiten, missing=missing, feature_names=names)
    return Model(fitted, result_backend, engine)


class _Analysis(NamedTuple):
    """The arguments that say what to compute. Two can be checked only against the data."""

    n_components: Any
    center: bool
    scale: Any
    tol: float | None
    seed: int

    @property
    def standardizes(self) -> bool:
        return self.scale is True or self.scale is np.True_

    def problem_for(self, p: int, element: Element, names: tuple[str, ...] | None) -> Problem:
        return Problem(
            wanted=_arguments.wanted_of_fit(self.n_components, p),
            center=self.center,
            scale=_arguments.scale(self.scale, p, names),
            contract=Contract.of(element.precision, self.tol),
            seed=self.seed,
        )


def _checked_request(solver: str, precision: str, memory: Any, device: str) -> Request:
    _arguments.choice("solver", solver, ("auto", *SOLVERS))
    _arguments.choice("precision", precision, ("auto", "full", "mixed"))
    if precision == "mixed" and solver not in ("auto", COVARIANCE.name):
        raise InputError(
            Option("precision", "mixed"),
            " is for the covariance solver. Use ",
            Option("solver", "auto"),
            ".",
        )
    if device != "auto":
        backend_named(device)  # refuse before a stream is touched
    return Request(solver, precision, _arguments.memory(memory), device)


def _fit_rows(
    source: Source,
    analysis: _Analysis,
    request: Request,
    weights: Any,
    missing: str,
    progress: bool | None,
) -> Built:
    if source.n_rows is not None:
        refuse_too_few(source.n_rows)
    problem = analysis.problem_for(source.n_features, source.element, source.names)
    source = _arguments.weighted(source, weights)
    if source.weights is not None and (analysis.center or analysis.standardizes):
        _arguments.require_enough_weight(source.weights)
    if missing == "drop":
        source = source.without_gaps(_memory_left(source, request.memory))
    if request.memory is not None:
        request = request._replace(memory=_memory_left(source, request.memory))

    bar = Progress(progress)
    try:
        if missing == "impute" and _arguments.is_parallel(analysis.n_components):
            fitted, constant = fit_imputed_above_chance(source, problem, request, bar)
        elif missing == "impute":
            fitted, constant = fit_imputed(source, problem, request, bar)
        else:
            fitted, constant = fit_source(source, problem, request, bar)
    finally:
        bar.close()

    # The origin comes last, so that its coarseness is not taken for the data's.
    if source.origin is not None:
        if not analysis.center:
            raise InputError(
                "A column has more digits than float64, as nanosecond timestamps do, and cannot "
                "be standardized without centering. Subtract an offset from it, or pass ",
                Option("center", True),
                ".",
            )
        fitted = fitted._replace(mean=fitted.mean + source.origin)
    provenance = source.provenance
    if provenance.missing_codes or provenance.decimal:
        fitted = fitted._replace(missing_codes=provenance.missing_codes, decimal=provenance.decimal)
    return Built(fitted, constant)


def _memory_left(source: Source, memory: int | None) -> int | None:
    """The limit, less the copies that the rows and their weights hold."""
    if memory is None:
        return None
    held = source.held_bytes
    if source.weights is not None:
        held += WEIGHT_COPIES * source.weights.nbytes
    if held >= memory:
        raise too_little_memory("Holding the weights and copies of these rows", held, memory, ".")
    return max(1, int(memory - held))


def _fit_moments(moments: Moments, analysis: _Analysis, request: Request) -> Built:
    problem = analysis.problem_for(moments.n_features, moments._element, moments.feature_names)
    refuse_too_few(math.ceil(moments.n_samples))
    summary = moments._nonempty()
    origin = moments._origin if problem.center else None
    if origin is not None:
        summary = summary._replace(shift=summary.shift - origin)
    backend = summary.backend
    if request.device != "auto":
        backend = backend_named(request.device, backend)
    with backend.active():
        outcome = solve_moments(problem, summary.on(backend), request)
        fitted, constant = build(outcome, problem, moments._element, summary.n_rows)
    if origin is not None:
        fitted = fitted._replace(mean=fitted.mean + origin)
    return Built(fitted, constant)


def _warn_of_constant_columns(constant: HostArray, names: tuple[str, ...] | None) -> None:
    indices = np.flatnonzero(constant).tolist()
    shown = indices[:MOST_NAMED_COLUMNS]
    listed = ", ".join(str(index) if names is None else repr(names[index]) for index in shown)
    if len(indices) > len(shown):
        listed += f" and {len(indices) - len(shown):,} more"
    warnings.warn(
        f"A constant column cannot be standardized, and is left unscaled: column {listed}.",
        GpupcaWarning,
        stacklevel=3,
    )
