"""`from_covariance`: a model of a matrix that the user brought."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gpupca import _options
from gpupca._api.model import Model
from gpupca._backends import Array
from gpupca._errors import InputError, Option
from gpupca._model.fitted import build
from gpupca._options import Components, FitOptions
from gpupca._rows import labels
from gpupca._rows.in_memory import table_of
from gpupca._rows.layout import Provenance
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.source import Batch
from gpupca._solve.given import solve_covariance
from gpupca._solve.solver import Job
from gpupca._stats.parallel import keep_above_chance

GAP_REMEDY = (
    "If the data has gaps, pass it to ",
    Option("missing", "impute", "fit"),
    ". If a column is constant, it has no correlations: leave it out.",
)


def from_covariance(
    C: object,
    n_components: Components = None,
    *,
    mean: ArrayLike | None = None,
    n_samples: int | None = None,
) -> Model:
    """Fit a PCA to a covariance or correlation matrix.

    A variance below about 1e-15 of those of the columns that its direction leans on is rounding
    noise, as it is in `C` itself.

    Parameters
    ----------
    C : array or dataframe of shape (p, p)
        Symmetric and positive semidefinite.
    n_components : int, float or "parallel", optional
        A count, a share of the variance, or Horn's parallel analysis, as in `fit`.
    mean : array of shape (p,), optional
        What `Model.transform` subtracts. Zeros by default.
    n_samples : int, optional
        The rows behind `C`. Without it there are no singular values.

    Returns
    -------
    Model
        The model of data with this covariance.
    """
    table = table_of(C)
    source = table.whole()
    values: Array = source.values
    names = source.names
    p = values.shape[1]
    if values.shape[0] != p or p == 0:
        raise InputError(
            f"A covariance matrix is square, not {tuple(values.shape)}. For data, use fit."
        )
    order = labels.row_order(table.index, names)
    if order is not None:
        values = values[order]
    if mean is None:
        mean = np.zeros(p)
    else:
        mean = _options.vector("mean", labels.in_order(mean, names, "mean"), p, "column")
    if n_samples is not None:
        if not _options.is_count(n_samples, 2):
            raise InputError(f"n_samples must be an integer of at least 2, not {n_samples!r}.")
        n_samples = int(n_samples)

    options = FitOptions(n_components)
    problem = options.problem(source)
    backend = source.backend.float64_backend
    with backend.active():
        batch = Batch(backend, values, names=names)
        refuse_nonfinite(batch, GAP_REMEDY)
        matrix = backend.kernels.dense(batch.shifted(None))
        outcome = solve_covariance(problem, backend, matrix, mean, n_samples)
    job = Job(problem, source._replace(provenance=Provenance()), options)
    job.log.rows_used = n_samples or p
    fitted = build(outcome, job)._replace(n_samples=n_samples)
    if _options.is_parallel(n_components):
        fitted = keep_above_chance(fitted, problem.seed)
    return Model(fitted, source.result_backend)
