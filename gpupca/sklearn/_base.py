"""What the three estimators share: a deferred fit, its arrays, and the two transforms."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import array_api_compat as compat
import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gpupca._api.model import Model
from gpupca._errors import InputError, NonFiniteError
from gpupca._rows.labels import is_instance
from gpupca.sklearn._deferred import DeferredFit
from gpupca.sklearn._onnx import Exported, convert, set_output_type

# The core finds NaN and infinity in its totals, which saves a pass over the data.
# Sparse formats are left as they are: SciPy's conversions trust the indices, and the core checks.
_CHECKS = {"accept_sparse": True, "ensure_all_finite": False}
_ONE_FLOAT_TYPE = ({np.dtype(np.float32)}, {np.dtype(np.float64)})


def fitted_array(name: str, doc: str) -> Any:
    """An attribute that may be edited in place, or assigned."""
    return property(
        lambda self: self._solved.arrays.get(name),
        lambda self, values: self._solved.arrays.set(name, values),
        doc=doc,
    )


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _solution: DeferredFit
    _fit: Callable[..., Any]

    components_ = fitted_array("components", "(k, p): one unit direction per row.")
    singular_values_ = fitted_array("singular_values", "(k,): of the centered, scaled data.")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the rows of `X`, forgetting any seen before. `y` is ignored."""
        self._fit(X)
        return self

    def transform(self, X: Any) -> Any:
        """The scores of the rows of `X`, of shape (N, k)."""
        check_is_fitted(self)
        return self._scores(self._rows(X, reset=False))

    def inverse_transform(self, X: Any) -> Any:
        """Map scores of shape (N, k) back to the units of the data."""
        k = self._n_features_out
        X = X if _is_foreign(X) else check_array(X, ensure_min_features=0, **_CHECKS)
        if X.shape[1] != k:
            raise InputError(f"X has {X.shape[1]} columns. Pass scores of all {k} components.")
        if k == 0:
            with own_card(X):
                X = compat.array_namespace(X).sum(X, axis=1, keepdims=True)  # a column of zeros
        with reword_remedies():
            return self._solved.arrays.edited_model().inverse_transform(X)

    @property
    def model_(self) -> Model:
        """The `gpupca.Model` behind the estimator, with any signs flipped in `components_`.

        It has one component if `n_components` is 0. It knows columns by position, not by name.
        """
        return self._solved.arrays.flipped_model()

    @property
    def _n_features_out(self) -> int:
        return self._solved.normal.k

    @property
    def _solved(self) -> DeferredFit:
        check_is_fitted(self)
        if shortfall := self._solution.shortfall:
            raise NotFittedError(f"{shortfall} Or give partial_fit more rows.")
        return self._solution

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_solution" in state:
            state["_solution"] = self._solution.save()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_solution" in state:
            state = state | {"_solution": DeferredFit.restore(state["_solution"])}
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = tags.array_api_support = True
        return tags

    def _scores(self, X: Any) -> Any:
        with reword_remedies():
            return self._solved.arrays.edited_model().transform(X)[:, : self._n_features_out]

    def _rows(self, X: Any, *, reset: bool, fewest: int = 1) -> Any:
        floats = _as_plain_floats(X, fewest)
        skip = floats is not None or _is_foreign(X)
        checked = validate_data(
            self, X, reset=reset, skip_check_array=skip, ensure_min_samples=fewest, **_CHECKS
        )
        return checked if floats is None else floats

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Refused data or parameters leave the estimator as it was."""
        self._validate_params()
        before = vars(self).copy()
        try:
            with reword_remedies():
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx, which asks an estimator that it does not know how to convert it."""
        return functools.partial(convert, self._exported)

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """For skl2onnx, which asks likewise for the shape and the type of the scores."""
        return functools.partial(set_output_type, self._exported)

    @property
    def _exported(self) -> Exported:
        return Exported(self._solved.arrays.edited_model()._fitted, self._n_features_out)


def _as_plain_floats(X: Any, fewest: int) -> Any:
    """The matrix, if scikit-learn's slow checks would have nothing to refuse or convert."""
    if is_instance(X, "pandas", "DataFrame") and set(X.dtypes.tolist()) in _ONE_FLOAT_TYPE:
        X = X.to_numpy()
    is_floats = type(X) is np.ndarray and {X.dtype} in _ONE_FLOAT_TYPE
    return X if is_floats and X.ndim == 2 and len(X) >= fewest and X.size else None


def _is_foreign(X: Any) -> bool:
    """Whether scikit-learn's checks would move this array to the host or lose its mask."""
    if isinstance(X, np.ndarray | np.generic):
        foreign = np.ma.isMaskedArray(X)
    else:
        foreign = compat.is_array_api_obj(X) or (hasattr(X, "nnz") and not issparse(X))
    if foreign and X.ndim != 2:
        raise InputError(
            f"X is {X.ndim}-D, and must be 2-D. Reshape your data to rows by features."
        )
    return foreign


def own_card(X: Any) -> contextlib.AbstractContextManager[Any]:
    """CuPy computes on the current card, whichever holds the operands."""
    stored = X.data if hasattr(X, "nnz") else X
    return stored.device if compat.is_cupy_array(stored) else contextlib.nullcontext()


@contextlib.contextmanager
def reword_remedies() -> Iterator[None]:
    """The core recommends its `missing` argument, which the estimator does not have."""
    try:
        yield
    except NonFiniteError as error:
        raise NonFiniteError(
            error.kind,
            error.place,
            "This estimator takes no NaN or infinity: remove that row, or fill it in, as with "
            "sklearn.impute.SimpleImputer.",
        ) from None
