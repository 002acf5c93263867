"""What a mean-filled fit knows of the complete data, for judging rows and for filling their gaps.

The means' errors are most of such a model's residual, and they bend its components. A row's
distance from them says more about its gaps than about its values.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from gpupca._accuracy.contract import Problem, Wanted
from gpupca._backends import HostArray
from gpupca._model.fitted import CompleteData, Fitted, build
from gpupca._options import FitOptions
from gpupca._prepare.fill import Fill
from gpupca._prepare.observed import RowSample
from gpupca._prepare.prepare import Prepared
from gpupca._rows.source import Source
from gpupca._solve.solver import Job
from gpupca._stats import impute

MOST_ENTRIES = 1 << 21  # chosen: of a sample, which is then imputed within seconds
LEAST_VALUES = 10  # chosen: of a column in the sample, unless that is all the rows
FIGURES = (
    "components",
    "explained_variance",
    "mean",
    "scale",
    "resolved",
    "total_variance",
    "residual_moments",
    "n_samples",
    "report",
    "column_variances",
)


def with_complete_data(fitted: Fitted, rows: Prepared) -> Fitted:
    """For a model whose gaps took the means. It has none if their sample cannot support it."""
    assert rows.filled is not None
    assert fitted.n_samples is not None
    sample, known_weight = rows.filled
    filled_cells = round(fitted.n_samples * len(fitted.mean) - known_weight)
    fitted = fitted._replace(report=dataclasses.replace(fitted.report, imputed_cells=filled_cells))
    k = len(fitted.components)
    count = len(sample.values)
    least_values = 1 if count == rows.log.rows_used else LEAST_VALUES
    if (
        sample.values.size > MOST_ENTRIES
        or k > min(impute.MOST_FACTORS, count / 2)
        or np.count_nonzero(~np.isnan(sample.values), axis=0).min() < least_values
    ):
        return fitted
    problem = rows.problem._replace(wanted=Wanted(k))
    fit = functools.partial(_fit, sample, problem, rows.source.origin)
    return fitted._replace(complete_data=CompleteData(fit))


def _fit(sample: RowSample, problem: Problem, origin: HostArray | None) -> Fitted:
    weights = sample.weights / sample.weights.mean()  # the limits depend on the number of rows
    source = Source.of(sample.values, weights=None if (weights == 1).all() else weights)
    job = Job(problem, source, FitOptions(device="cpu"))
    fitted = build(impute.Imputation(job).solve(), job)
    return fitted if origin is None else fitted._replace(mean=fitted.mean + origin)


def for_complete_rows(fitted: Fitted) -> Fitted:
    """The model by which gaps are filled from the rest of their rows, and rows are judged."""
    if fitted.missing != "mean":
        return fitted
    if fitted.complete_data is not None:
        estimate = fitted.complete_data.fitted()
        if len(estimate.components) > len(fitted.components):
            estimate = estimate.truncated(len(fitted.components))
        fitted = fitted._replace(**{name: getattr(estimate, name) for name in FIGURES})
    preparation = fitted.preparation.without(Fill)
    return fitted._replace(missing="impute", preparation=preparation, complete_data=None)
