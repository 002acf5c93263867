"""Fitting moments that were taken earlier."""

from __future__ import annotations

import math

from gpupca import _arguments
from gpupca._api.analysis import Analysis, Recipe
from gpupca._api.totals import Totals
from gpupca._backends import HostArray, backend_named, take
from gpupca._core.moments import Summary
from gpupca._errors import InputError, Option
from gpupca._model.build import Built, build
from gpupca._model.parallel import keep_above_chance
from gpupca._planner.request import Request
from gpupca._planner.summaries import solve_moments
from gpupca._sources.preparation import Preparation
from gpupca._sources.selection import names_at, remembered
from gpupca._sources.source import refuse_too_few


def fit_moments(moments: Totals, analysis: Analysis, recipe: Recipe, request: Request) -> Built:
    if recipe.na or recipe.clip is not None:
        option = Option("na" if recipe.na else "clip")
        raise InputError(option, " changes single values, which moments lack. Fit the data itself.")
    if not moments.n_features:
        raise InputError("These moments are of no rows. Add some first.")
    names = moments.names
    width = moments.n_features
    chosen = None if recipe.columns is None else recipe.columns.among(names, width)
    preparation = Preparation(chosen=remembered(chosen, is_named=names is not None))
    if chosen is not None:
        names = names_at(names, chosen.positions)
        width = len(chosen.positions)
    problem = analysis.problem_for(width, moments.element, names, preparation)
    refuse_too_few(math.ceil(moments.weight))

    summary = moments.nonempty()
    origin = moments.origin if problem.center else None
    if chosen is not None:
        with summary.backend.active():
            summary = _of_columns(summary, chosen.positions)
        origin = None if origin is None else origin[chosen.positions]
    if recipe.missing == "mean":
        preparation = preparation._replace(fill=summary.mean)
    if origin is not None:
        summary = summary._replace(shift=summary.shift - origin)
    backend = summary.backend
    if request.device != "auto":
        backend = backend_named(request.device, backend)
    with backend.active():
        outcome = solve_moments(problem, summary.on(backend), request)
        built = build(outcome, problem, moments.element, summary.n_rows)
    fitted = built.fitted
    if _arguments.is_parallel(analysis.n_components):
        fitted = keep_above_chance(fitted, analysis.seed, built.independent_rows)
    if origin is not None:
        fitted = fitted._replace(mean=fitted.mean + origin)
    fitted = fitted._replace(
        feature_names=names,
        preparation=preparation,
        feature_shape=moments.feature_shape,
        batch_item=moments.batch_item,
        dimensions=moments.dimensions,
    )
    return built._replace(fitted=fitted)


def _of_columns(summary: Summary, positions: HostArray) -> Summary:
    matrix = take(summary.matrix, positions, 1)
    if summary.form == "scatter":
        matrix = take(matrix, positions, 0)
    elif matrix.shape[0] > len(positions):
        matrix = summary.backend.kernels.qr_r(matrix)
    return summary._replace(
        shift=summary.shift[positions],
        offset=summary.offset[positions],
        matrix=matrix,
        magnitudes=summary.magnitudes[positions],
        shifted_mean=summary.shifted_mean[positions],
    )
