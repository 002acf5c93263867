"""`fit_transform`: a fit, and then the scores of the same rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypedDict, Unpack

from numpy.typing import ArrayLike

from gpupca import _options
from gpupca._api.fit import fit
from gpupca._api.model import Model
from gpupca._api.moments import Moments
from gpupca._errors import InputError
from gpupca._model.traced import refuse_recorded
from gpupca._options import Codes, ColumnsGiven, Components, Missing, PrecisionName, Size, Weights
from gpupca._rows.streams import is_stream, may_be_read_again
from gpupca._solve.plan import SolverName

READ_TWICE = (
    "fit_transform reads the rows twice, and these can be read only once. Pass a list of batches "
    "or a function that returns a new iterator, or call fit and then transform on new iterators."
)


class FitKeywords(TypedDict, total=False):
    """Those of `fit`, for type checkers."""

    columns: ColumnsGiven
    feature_axes: int | None
    sample_dims: str | Sequence[str] | None
    center: bool
    scale: bool | ArrayLike
    clip: float | None
    whiten: bool
    weights: Weights
    solver: SolverName
    tol: float | None
    precision: PrecisionName
    device: str
    memory: Size
    seed: int
    missing: Missing
    na: Codes
    progress: bool | None


def fit_transform(
    data: object,
    n_components: Components = None,
    *,
    dtype: object = None,
    **options: Unpack[FitKeywords],
) -> tuple[Model, Any]:
    """Fit a model, and project the same rows.

    Parameters
    ----------
    data : any input of `fit`
        Its rows are read twice, so an iterator is refused. So are rows whose gradient is being
        recorded, since no gradient flows through a fit.
    n_components : int, float or "parallel", optional
        A count, a share of the variance, or Horn's parallel analysis, as in `fit`.
    dtype : float32 or float64, optional
        The type of the scores, as in `Model.transform`.
    **options : dict
        The other arguments of `fit`.

    Returns
    -------
    model : Model
        The fitted model.
    scores : array, dataframe or stream
        As from `Model.transform`. A row of weight zero that is not finite is no error, and its
        scores mean nothing.
    """
    precision = _options.float_type(dtype)
    if isinstance(data, Moments):
        raise InputError("Moments hold no rows to transform. Use fit, and transform the rows.")
    if is_stream(data) and not may_be_read_again(data):
        raise InputError(READ_TWICE)
    refuse_recorded(data)
    model = fit(data, n_components, **options)
    is_checked = options.get("weights") is None  # the fit checked the rows that count
    scores = model._scores(data, precision, None, is_checked)
    if isinstance(scores, Iterator):
        first = next(scores, None)
        if first is None:
            raise InputError(READ_TWICE)
        scores = chain([first], scores)
    return model, scores
