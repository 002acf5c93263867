"""A replacement for `sklearn.decomposition.PCA`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import array_api_compat as compat
import numpy as np
from numpy.typing import ArrayLike

from gpupca import InputError, Model, Moments, NonFiniteError
from gpupca._errors import require
from gpupca._model.traced import refuse_recorded
from gpupca._rows.labels import is_instance
from gpupca.sklearn._deferred import DeferredFit
from gpupca.sklearn._edits import fits_float32
from gpupca.sklearn._ppca import Normal

if not TYPE_CHECKING:
    require("sklearn", "sklearn", "gpupca.sklearn")

from scipy.sparse import issparse
from sklearn import decomposition
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["PCA"]

# The core finds NaN and infinity in its totals, which saves a pass over the data.
# Sparse formats are left as they are: SciPy's conversions trust the indices, and the core checks.
_CHECKS = {"accept_sparse": True, "ensure_all_finite": False}
_ONE_FLOAT_TYPE = ({np.dtype(np.float32)}, {np.dtype(np.float64)})


def _fitted_array(name: str, doc: str) -> Any:
    """An attribute that may be edited in place, or assigned."""
    return property(
        lambda self: self._solved.arrays.get(name),
        lambda self, values: self._solved.arrays.set(name, values),
        doc=doc,
    )


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal component analysis with scikit-learn's interface and gpupca's accuracy contract.

    It takes the other arguments of ``sklearn.decomposition.PCA`` too: `copy`, `svd_solver`,
    `tol`, `iterated_power`, `n_oversamples`, `power_iteration_normalizer` and `random_state`.
    They are checked as there, and have no effect: the data is never modified, and the result is
    always repeatable and within the contract.

    Its fitted attributes are scikit-learn's, with `n_samples_seen_`, `scale_` and `model_`
    added. `transform` and `inverse_transform` follow an edit of the fitted arrays.

    Parameters
    ----------
    n_components : int, float, "mle" or "parallel", optional
        A count from 0 to min(N, p); a share of the variance in (0, 1) to exceed; "mle" for
        Minka's estimate; or "parallel" for Horn's parallel analysis. By default, min(N, p).
    whiten : bool
        Give the scores unit variance.
    scale : bool or array of shape (p,)
        Divide each column by its standard deviation (divisor N - 1), or by these numbers.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where `fit` works. Results are of the input's library and on its device regardless.

    Attributes
    ----------
    components_ : array of shape (k, p)
        One unit direction per row.
    explained_variance_ : array of shape (k,)
        The variance along each direction.
    explained_variance_ratio_ : array of shape (k,)
        Each one's share of the total variance.
    singular_values_ : array of shape (k,)
        Of the centered, scaled data.
    mean_ : array of shape (p,)
        What is subtracted from each row.
    scale_ : array of shape (p,)
        What each centered row is divided by.
    n_features_in_ : int
        The number of columns that were fitted.
    feature_names_in_ : array of str
        Their names, if the data had any.
    n_samples_seen_ : int
        The rows given so far, even if they are too few to fit.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.PCA._parameter_constraints,
        "n_components": [
            *decomposition.PCA._parameter_constraints["n_components"],
            StrOptions({"parallel"}),
        ],
        "scale": ["boolean", "array-like"],
        "device": [str],
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: Literal["auto", "full", "covariance_eigh", "arpack", "randomized"] = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        scale: bool | ArrayLike = False,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.scale = scale
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the rows of `X`, forgetting any seen before. `y` is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to the rows of `X` and return their scores. `y` is ignored."""
        refuse_recorded(X)
        return self._scores(self._fit(X))

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add one or more rows. The result is that of `fit` on all the rows so far.

        This keeps a p x p summary, which is solved when a result is next asked for. It can
        follow `fit` only if that kept every component. `y` is ignored.
        """
        with self._all_or_nothing():
            earlier = getattr(self, "_solution", None)
            X = self._rows(X, reset=earlier is None)
            moments = Moments.of(X)
            if earlier is not None:
                moments = earlier.moments().merge(moments)
            self._solution = self._defer_fit(moments)
            self.n_samples_seen_ = moments.n_samples
            if earlier is None:
                self._solution.check_options()
        return self

    def transform(self, X: Any) -> Any:
        """The scores of the rows of `X`, of shape (N, k)."""
        check_is_fitted(self)
        return self._scores(self._rows(X, reset=False))

    def inverse_transform(self, X: Any) -> Any:
        """Map scores of shape (N, k) back to the units of the data."""
        k = self.n_components_
        X = X if _is_foreign(X) else check_array(X, ensure_min_features=0, **_CHECKS)
        if X.shape[1] != k:
            raise InputError(f"X has {X.shape[1]} columns. Pass scores of all {k} components.")
        if k == 0:
            with _own_card(X):
                X = compat.array_namespace(X).sum(X, axis=1, keepdims=True)  # a column of zeros
        with _reword_remedies():
            return self._solved.arrays.edited_model().inverse_transform(X)

    def get_covariance(self) -> Any:
        """The (p, p) covariance under probabilistic PCA, in the units of the data."""
        with _own_card(self.model_.mean):
            return self._narrowed(self._normal.covariance())

    def get_precision(self) -> Any:
        """The inverse of `get_covariance`."""
        with _own_card(self.model_.mean):
            return self._narrowed(self._normal.precision())

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row; minus infinity if the covariance is singular."""
        normal = self._normal
        X = self._rows(X, reset=False)
        with _reword_remedies(), _own_card(X):
            densities = normal.log_density(X)
            xp = compat.array_namespace(densities)
            return xp.astype(densities, xp.float32) if X.dtype == xp.float32 else densities

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows of `X`. `y` is ignored."""
        densities = self.score_samples(X)
        with _own_card(densities):
            return float(compat.array_namespace(densities).mean(densities))

    @property
    def model_(self) -> Model:
        """The `gpupca.Model` behind the estimator, with any signs flipped in `components_`.

        It has one component if `n_components` is 0. It knows columns by position, not by name.
        """
        return self._solved.arrays.flipped_model()

    components_ = _fitted_array("components", "(k, p): one unit direction per row.")
    explained_variance_ = _fitted_array("explained_variance", "(k,): along each direction.")
    explained_variance_ratio_ = _fitted_array("explained_variance_ratio", "(k,): of the total.")
    singular_values_ = _fitted_array("singular_values", "(k,): of the centered, scaled data.")
    mean_ = _fitted_array("mean", "(p,): what is subtracted from each row.")
    scale_ = _fitted_array("scale", "(p,): what each centered row is divided by.")

    @property
    def noise_variance_(self) -> float:
        """The mean of the eigenvalues that were dropped."""
        return self._solved.normal.noise

    @property
    def n_components_(self) -> int:
        """The number of components that were kept."""
        return self._solved.normal.k

    @property
    def n_samples_(self) -> int:
        """The number of rows that were fitted."""
        return int(self._solved.normal.model.n_samples or 0)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _normal(self) -> Normal:
        return Normal(self.model_, self.n_components_)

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

    def _fit(self, X: Any) -> Any:
        with self._all_or_nothing():
            X = self._rows(X, reset=True, fewest=2)
            self._solution = self._defer_fit(X)
            self.n_samples_seen_ = self._solution.normal.model.n_samples or 0
        return X

    def _defer_fit(self, data: Any) -> DeferredFit:
        scale: Any = self.scale
        if hasattr(scale, "iloc") and hasattr(self, "feature_names_in_"):
            names = list(self.feature_names_in_)
            scale = scale.loc[names] if {*scale.index} >= {*names} else scale
        return DeferredFit(
            data, self.n_components, whiten=self.whiten, scale=scale, device=self.device
        )

    def _scores(self, X: Any) -> Any:
        with _reword_remedies():
            return self._solved.arrays.edited_model().transform(X)[:, : self.n_components_]

    def _rows(self, X: Any, *, reset: bool, fewest: int = 1) -> Any:
        floats = _as_plain_floats(X, fewest)
        skip = floats is not None or _is_foreign(X)
        checked = validate_data(
            self, X, reset=reset, skip_check_array=skip, ensure_min_samples=fewest, **_CHECKS
        )
        return checked if floats is None else floats

    def _narrowed(self, values: Any) -> Any:
        """In the type of the components, as in scikit-learn, unless that is out of range."""
        xp = compat.array_namespace(values)
        if self.model_.to("cpu").components.dtype != np.float32:
            return values
        with _own_card(values):
            is_in_range = fits_float32(float(xp.max(xp.abs(values))))
            return xp.astype(values, xp.float32) if is_in_range else values

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Refused data or parameters leave the estimator as it was."""
        self._validate_params()
        before = vars(self).copy()
        try:
            with _reword_remedies():
                yield
        except BaseException:
            self.__dict__ = before
            raise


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


def _own_card(X: Any) -> contextlib.AbstractContextManager[Any]:
    """CuPy computes on the current card, whichever holds the operands."""
    stored = X.data if hasattr(X, "nnz") else X
    return stored.device if compat.is_cupy_array(stored) else contextlib.nullcontext()


@contextlib.contextmanager
def _reword_remedies() -> Iterator[None]:
    """The core recommends its `missing` argument, which the estimator does not have."""
    try:
        yield
    except NonFiniteError as error:
        raise NonFiniteError(
            error.kind,
            error.place,
            "PCA takes no NaN or infinity: remove that row, or fill it in, as with "
            "sklearn.impute.SimpleImputer.",
        ) from None
