"""A replacement for `sklearn.decomposition.IncrementalPCA`."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from sklearn import decomposition

from gpupca._model.results import copy_for_user
from gpupca.sklearn._pca import PCA

ROWS_PER_COLUMN = 5  # as in scikit-learn, for the default batch size


class IncrementalPCA(PCA):
    """scikit-learn's incremental PCA, with the exact result of one fit to all the rows.

    Nothing is dropped between batches. A p x p summary is kept, and solved when a result is next
    asked for, so `partial_fit` can follow any `fit`. It has the attributes and methods of `PCA`.

    Parameters
    ----------
    n_components : int, optional
        By default p, or the rows of the first batch if they are fewer.
    whiten : bool
        Give the scores unit variance.
    copy : bool
        It has no effect: the data is never modified.
    batch_size : int, optional
        It has no effect on the result, but that `fit` counts it as the first batch's rows.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where the summary is solved. It is taken where the batches are.

    Attributes
    ----------
    var_ : array of shape (p,)
        Each column's variance, with divisor N.
    batch_size_ : int
        After `fit`: `batch_size`, or five rows for each column.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.IncrementalPCA._parameter_constraints,
        "device": [str],
    }
    scale = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.device = device

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add one or more rows. `y` and `check_input` are ignored: the rows are always checked."""
        return super().partial_fit(X)

    @property
    def var_(self) -> Any:
        """(p,): each column's variance, with divisor N."""
        model = self._solved.normal.model
        variances = model._fitted.column_variances
        assert variances is not None
        return copy_for_user(variances * (1 - 1 / self.n_samples_), model._result_backend)

    def _fit(self, X: Any) -> Any:
        with self._all_or_nothing():
            X = self._rows(X, reset=True, fewest=2)
            self.__dict__.pop("_solution", None)
            self.batch_size_ = self.batch_size or ROWS_PER_COLUMN * X.shape[1]
            self._add_rows(X)
            self.n_samples_seen_ = self._solution.normal.model.n_samples or 0
        return X

    def _wanted(self, data: Any) -> Any:
        if self.n_components is not None:
            return self.n_components
        if hasattr(self, "_solution"):
            return self._solution.wanted
        return min(data.n_samples, data.n_features, getattr(self, "batch_size_", data.n_samples))


# Pickles then use the public name, which does not move.
IncrementalPCA.__module__ = "gpupca.sklearn"
