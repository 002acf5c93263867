"""Fitting moments that were taken earlier."""

from __future__ import annotations

import math

from gpupca import _options
from gpupca._api.totals import Totals
from gpupca._backends import backend_named
from gpupca._errors import InputError, Option
from gpupca._model.build import Built, build
from gpupca._options import FitOptions
from gpupca._rows.preparation import Preparation
from gpupca._rows.selection import names_at, remembered
from gpupca._rows.source import refuse_too_few
from gpupca._solve.one_pass import solve_moments
from gpupca._stats.parallel import keep_above_chance


def fit_moments(moments: Totals, options: FitOptions) -> Built:
    if options.na or options.clip is not None:
        option = Option("na" if options.na else "clip")
        raise InputError(option, " changes single values, which moments lack. Fit the data itself.")
    if not moments.n_features:
        raise InputError("These moments are of no rows. Add some first.")
    names = moments.names
    width = moments.n_features
    chosen = None if options.columns is None else options.columns.among(names, width)
    preparation = Preparation(chosen=remembered(chosen, is_named=names is not None))
    if chosen is not None:
        names = names_at(names, chosen.positions)
        width = len(chosen.positions)
    problem = options.problem(width, moments.element, names, preparation)
    refuse_too_few(math.ceil(moments.weight))

    summary = moments.nonempty()
    origin = moments.origin if problem.center else None
    if chosen is not None:
        with summary.backend.active():
            summary = summary.of_columns(chosen.positions)
        origin = None if origin is None else origin[chosen.positions]
    if options.missing == "mean":
        preparation = preparation._replace(fill=summary.mean)
    if origin is not None:
        summary = summary._replace(shift=summary.shift - origin)
    backend = summary.backend
    if options.device != "auto":
        backend = backend_named(options.device, backend)
    with backend.active():
        outcome = solve_moments(problem, summary.on(backend), options)
        built = build(outcome, problem, moments.element, summary.n_rows)
    fitted = built.fitted
    if _options.is_parallel(options.n_components):
        fitted = keep_above_chance(fitted, options.seed, built.independent_rows)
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
