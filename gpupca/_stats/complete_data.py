"""What a mean-filled fit knows of the complete data, for judging rows and for filling their gaps.

The means' errors are most of such a model's residual, and they bend its components. A row's
distance from them says more about its gaps than about its values.
"""

from __future__ import annotations

import functools

import numpy as np

from gpupca._accuracy.contract import Problem
from gpupca._backends import HOST, HostArray
from gpupca._model.fitted import CompleteData, Fitted
from gpupca._options import FitOptions
from gpupca._rows.matrix import Matrix
from gpupca._rows.resident import ResidentSource
from gpupca._rows.row_sample import RowSample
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


def from_sample(
    sample: RowSample, n_rows: int, problem: Problem, origin: HostArray | None
) -> CompleteData | None:
    """None if the sample cannot support as many components as `problem` wants."""
    k = problem.wanted.number or 0
    count = len(sample.values)
    least_values = 1 if count == n_rows else LEAST_VALUES
    if (
        sample.values.size > MOST_ENTRIES
        or k > min(impute.MOST_FACTORS, count / 2)
        or np.count_nonzero(~np.isnan(sample.values), axis=0).min() < least_values
    ):
        return None
    return CompleteData(functools.partial(_fit, sample, problem, origin))


def _fit(sample: RowSample, problem: Problem, origin: HostArray | None) -> Fitted:
    weights = sample.weights / sample.weights.mean()  # the limits depend on the number of rows
    source = ResidentSource.of(
        Matrix(sample.values, HOST, HOST, None), weights=None if (weights == 1).all() else weights
    )
    fitted = impute.fit_imputed(source, problem, FitOptions(device="cpu")).fitted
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
    preparation = fitted.preparation._replace(fill=None)
    return fitted._replace(missing="impute", preparation=preparation, complete_data=None)
