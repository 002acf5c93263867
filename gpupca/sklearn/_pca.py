"""A replacement for `sklearn.decomposition.PCA`."""

from __future__ import annotations

from copy import copy as shallow_copy
from typing import Any, ClassVar, Literal, Self

import array_api_compat as compat
import numpy as np
from numpy.typing import ArrayLike
from sklearn import decomposition
from sklearn.utils._param_validation import StrOptions

from gpupca import Moments
from gpupca._model.traced import refuse_recorded
from gpupca.sklearn._base import Estimator, fitted_array, own_card, reword_remedies
from gpupca.sklearn._deferred import DeferredFit
from gpupca.sklearn._edits import fits_float32
from gpupca.sklearn._ppca import Normal


class PCA(Estimator):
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
            self._add_rows(self._rows(X, reset=not hasattr(self, "_solution")))
        return self

    def _add_rows(self, X: Any) -> None:
        earlier = getattr(self, "_solution", None)
        moments = Moments() if earlier is None else shallow_copy(earlier.moments())
        moments.add(X)
        self._solution = self._defer_fit(moments)
        self.n_samples_seen_ = moments.n_samples
        if earlier is None:
            self._solution.check_options()

    def get_covariance(self) -> Any:
        """The (p, p) covariance under probabilistic PCA, in the units of the data."""
        with own_card(self.model_.mean):
            return self._narrowed(self._normal.covariance())

    def get_precision(self) -> Any:
        """The inverse of `get_covariance`."""
        with own_card(self.model_.mean):
            return self._narrowed(self._normal.precision())

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row; minus infinity if the covariance is singular."""
        normal = self._normal
        X = self._rows(X, reset=False)
        with reword_remedies(), own_card(X):
            densities = normal.log_density(X)
            xp = compat.array_namespace(densities)
            return xp.astype(densities, xp.float32) if X.dtype == xp.float32 else densities

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows of `X`. `y` is ignored."""
        densities = self.score_samples(X)
        with own_card(densities):
            return float(compat.array_namespace(densities).mean(densities))

    explained_variance_ = fitted_array("explained_variance", "(k,): along each direction.")
    explained_variance_ratio_ = fitted_array("explained_variance_ratio", "(k,): of the total.")
    mean_ = fitted_array("mean", "(p,): what is subtracted from each row.")
    scale_ = fitted_array("scale", "(p,): what each centered row is divided by.")

    @property
    def noise_variance_(self) -> float:
        """The mean of the eigenvalues that were dropped."""
        return self._solved.normal.noise

    @property
    def n_components_(self) -> int:
        """The number of components that were kept."""
        return self._n_features_out

    @property
    def n_samples_(self) -> int:
        """The number of rows that were fitted."""
        return int(self._solved.normal.model.n_samples or 0)

    @property
    def _normal(self) -> Normal:
        return Normal(self.model_, self.n_components_)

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
            data, self._wanted(data), whiten=self.whiten, scale=scale, device=self.device
        )

    def _wanted(self, data: Any) -> Any:
        return self.n_components

    def _narrowed(self, values: Any) -> Any:
        """In the type of the components, as in scikit-learn, unless that is out of range."""
        xp = compat.array_namespace(values)
        if self.model_.to("cpu").components.dtype != np.float32:
            return values
        with own_card(values):
            is_in_range = fits_float32(float(xp.max(xp.abs(values))))
            return xp.astype(values, xp.float32) if is_in_range else values


# Pickles then use the public name, which does not move.
PCA.__module__ = "gpupca.sklearn"
