"""A replacement for `sklearn.decomposition.TruncatedSVD`."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import numpy as np
from sklearn import decomposition

from gpupca._model.traced import refuse_recorded
from gpupca._stats.spread import centered_variances
from gpupca.sklearn._base import Estimator
from gpupca.sklearn._deferred import DeferredFit


class TruncatedSVD(Estimator):
    """The leading singular vectors of data that is not centered, within the accuracy contract.

    It takes the other arguments of ``sklearn.decomposition.TruncatedSVD`` too: `algorithm`,
    `n_iter`, `n_oversamples`, `power_iteration_normalizer`, `random_state` and `tol`. They are
    checked as there, and have no effect.

    Parameters
    ----------
    n_components : int
        A count from 1 to min(N, p).
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where `fit` works. Results are of the input's library and on its device regardless.

    Attributes
    ----------
    components_ : array of shape (k, p)
        The right singular vectors, as rows.
    singular_values_ : array of shape (k,)
        Descending.
    explained_variance_ : array of shape (k,)
        Of the scores about their means, with divisor N. It need not descend.
    explained_variance_ratio_ : array of shape (k,)
        Each one's share of the columns' total variance.
    n_features_in_ : int
        The number of columns that were fitted.
    feature_names_in_ : array of str
        Their names, if the data had any.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.TruncatedSVD._parameter_constraints,
        "device": [str],
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: Literal["arpack", "randomized"] = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.device = device

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to the rows of `X` and return their scores. `y` is ignored."""
        refuse_recorded(X)
        return self._fit(X)

    def _fit(self, X: Any) -> Any:
        """Gives the scores, since their variances are among the attributes."""
        with self._all_or_nothing():
            X = self._rows(X, reset=True, fewest=2)
            self._solution = DeferredFit(X, self.n_components, center=False, device=self.device)
            model = self._solution.normal.model
            scores = model.transform(X)
            variances, ratios = centered_variances(model._fitted, X, scores)
            self.explained_variance_ = self._solution.arrays.like_fitted(variances)
            self.explained_variance_ratio_ = self._solution.arrays.like_fitted(ratios)
        return scores


# Pickles then use the public name, which does not move.
TruncatedSVD.__module__ = "gpupca.sklearn"
