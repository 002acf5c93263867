"""The fitted model."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from gpupca import _arguments
from gpupca._backends import (
    HOST,
    Array,
    Backend,
    backend_named,
    namespace,
    tracing,
)
from gpupca._errors import InputError
from gpupca._model import differentiable as _differentiable
from gpupca._model import outliers as _outliers
from gpupca._model import storage as _storage
from gpupca._model.outliers import Outliers
from gpupca._model.report import Report
from gpupca._model.results import copy_for_user, describe_backend, restore_backend
from gpupca._model.state import Fitted
from gpupca._model.table import Table
from gpupca._model.transform import Operation, Projector, column_names, score_names


class Model:
    """A fitted PCA. It is immutable, and made by `fit`, `from_covariance` or `load`.

    Its arrays are of the library and on the device of the data that was fitted. Its methods take
    any input that `fit` takes, or a single row, and answer in the kind they were given. Gradients
    flow through them, for torch and JAX. Each array attribute is a fresh copy.
    """

    __slots__ = ("_fitted", "_project", "_result_backend")
    _fitted: Fitted
    _result_backend: Backend
    _project: Projector

    def __init__(
        self, fitted: Fitted, result_backend: Backend = HOST, engine: Backend = HOST
    ) -> None:
        object.__setattr__(self, "_fitted", fitted)
        # An unpickled CPU backend is not the shared one.
        object.__setattr__(
            self, "_result_backend", HOST if result_backend.xp is np else result_backend
        )
        object.__setattr__(self, "_project", Projector(fitted, engine))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A model is immutable. Use truncate() or to(), or fit another.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved form and names only `gpupca.load`, so it outlives this code."""
        saved = io.BytesIO(_storage.to_bytes(self._fitted))
        return load, (saved,), describe_backend(self._result_backend)

    def __setstate__(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "_result_backend", restore_backend(state))

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self

    def _apply(self, operation: Operation, X: Any) -> Any:
        if type(X) is np.ndarray:
            return self._project(operation, X)
        if tracing.is_recorded(X):
            return tracing.uncompiled(_differentiable.apply)(self._project, operation, X)
        lists_arrays = isinstance(X, list | tuple) and len(X) > 0 and hasattr(X[0], "ndim")
        if lists_arrays and any(map(tracing.is_recorded, X)):
            if X[0].ndim == 2:
                return [self._apply(operation, block) for block in X]
            return self._apply(operation, namespace(X[0]).stack(X))
        return self._project(operation, X)

    @property
    def components(self) -> Array:
        """(k, p): one unit direction per row, with its largest entry positive."""
        return copy_for_user(self._fitted.components, self._result_backend)

    @property
    def explained_variance(self) -> Array:
        """(k,): the variance along each direction, descending."""
        return copy_for_user(self._fitted.explained_variance, self._result_backend)

    @property
    def explained_variance_ratio(self) -> Array:
        """(k,): each variance over the total; zeros if the total is zero."""
        return copy_for_user(self._fitted.ratios, self._result_backend)

    @property
    def singular_values(self) -> Array | None:
        """(k,): of the centered, scaled data. None if the number of rows is unknown."""
        values = self._fitted.singular_values
        return None if values is None else copy_for_user(values, self._result_backend)

    @property
    def total_variance(self) -> float:
        return self._fitted.total_variance

    @property
    def noise_variance(self) -> float:
        """The mean of the min(N, p) - k eigenvalues that were dropped."""
        return self._fitted.noise_variance

    @property
    def mean(self) -> Array:
        """(p,): what is subtracted from each row; zeros without centering."""
        return copy_for_user(self._fitted.mean, self._result_backend)

    @property
    def scale(self) -> Array:
        """(p,): what each centered row is divided by; ones without scaling."""
        return copy_for_user(self._fitted.scale, self._result_backend)

    @property
    def loadings(self) -> Array:
        """(p, k): directions times their deviations. Correlations, for standardized data."""
        return copy_for_user(self._fitted.loadings, self._result_backend)

    @property
    def resolved(self) -> tuple[bool, ...]:
        """Which components stand above the rounding floor. Whitening scores the others zero."""
        return tuple(self._fitted.resolved.tolist())

    @property
    def n_samples(self) -> float | None:
        """The number of rows, or the sum of their weights."""
        return self._fitted.n_samples

    @property
    def n_components(self) -> int:
        return len(self._fitted.components)

    @property
    def n_features(self) -> int:
        return len(self._fitted.mean)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._fitted.feature_names

    @property
    def missing_codes(self) -> tuple[str, ...]:
        """The texts that were declared to mean a missing value in the fitted tables."""
        return self._fitted.missing_codes

    @property
    def decimal(self) -> str:
        """The decimal mark of the fitted tables; empty unless they were text."""
        return self._fitted.decimal

    @property
    def center(self) -> bool:
        return self._fitted.center

    @property
    def whiten(self) -> bool:
        return self._fitted.whiten

    @property
    def report(self) -> Report:
        return self._fitted.report

    def transform(self, X: Any) -> Any:
        """Project rows onto the components.

        Parameters
        ----------
        X : array, sparse matrix, dataframe, Dask array, paths or stream
            Shape (N, p), or (p,) for one row. Named columns are matched by name.

        Returns
        -------
        scores
            Shape (N, k) or (k,). Lazy for a Dask array or an iterator.
        """
        return self._apply("scores", X)

    def inverse_transform(self, Z: Any) -> Any:
        """Map scores of shape (N, k) or (k,) back to the units of the data."""
        return self._apply("rows", Z)

    def reconstruct(self, X: Any) -> Any:
        """The rows as the kept components describe them."""
        return self._apply("reconstruction", X)

    def reconstruction_error(self, X: Any) -> Any:
        """The squared distance from each row to its reconstruction, in the units of the data."""
        return self._apply("errors", X)

    def outliers(self, X: Any, alpha: float = 0.01) -> Outliers:
        """Hotelling's T-squared and the residual Q of each row, with their control limits.

        Parameters
        ----------
        X : as for `transform`
        alpha : float
            How often a new row of normal data exceeds each limit.
        """
        return _outliers.judge(self._project, self._result_backend, X, alpha)

    def truncate(self, k: int | float) -> Model:
        """The model of the first k components, or of the fewest that exceed that share."""
        fitted, wanted = self._fitted, _arguments.wanted(k, self.n_features)
        has_all = not fitted.residual_moments[0]
        count = wanted.number or wanted.among(fitted.ratios, self.n_components + (not has_all))
        if count > self.n_components:
            raise InputError(
                f"Cannot truncate to {k!r}: the model has {self.n_components} components, with "
                f"{fitted.ratios.sum():.1%} of the variance. Ask for less, or fit more."
            )
        return Model(fitted.truncated(count), self._result_backend, self._project.engine)

    def to(self, device: str) -> Model:
        """The same model as NumPy arrays ("cpu") or CuPy arrays ("cuda", "cuda:N")."""
        backend = backend_named(device, self._result_backend)
        return Model(self._fitted, backend, backend)

    def save(self, path: _storage.PathOrFile) -> None:
        """Write the model to an .npz file at exactly this path, whole or not at all.

        A binary file object may take the place of the path.
        """
        _storage.save(self._fitted, path)

    def summary(self) -> Table:
        """Each component's standard deviation, proportion of variance and running proportion."""
        ratios = self._fitted.ratios
        figures = np.column_stack(
            [np.sqrt(self._fitted.explained_variance), ratios, ratios.cumsum()]
        )
        columns = ("standard deviation", "proportion", "cumulative proportion")
        return Table(figures, score_names(self.n_components), columns)

    def labelled_loadings(self) -> Table:
        """The loadings, with a row for each feature and a column for each component."""
        fitted = self._fitted
        return Table(fitted.loadings, column_names(fitted), score_names(self.n_components))

    def _headline(self) -> str:
        rows = "?" if self.n_samples is None else f"{self.n_samples:,}"
        return (
            f"PCA of {rows} rows x {self.n_features:,} features: {self.n_components:,} "
            f"component{'s' * (self.n_components > 1)}, {self._fitted.ratios.sum():.1%} of the "
            f"variance ({self.report.solver} solver on {self.report.device})"
        )

    def __repr__(self) -> str:
        return "\n".join([self._headline(), repr(self.summary()), *self.report.notes])

    def _repr_html_(self) -> str:
        from html import escape

        loadings = self.labelled_loadings()._repr_html_()
        return (
            f"<div><p>{escape(self._headline())}</p>{self.summary()._repr_html_()}"
            f"<details><summary>Loadings</summary>{loadings}</details>"
            f"<details><summary>Report</summary><pre>{escape(str(self.report))}</pre></details></div>"
        )


def load(path: _storage.PathOrFile) -> Model:
    """Open a model written by `Model.save`, from a path or a binary file object.

    It comes back on the CPU; see `Model.to`.
    """
    return Model(_storage.load(path))
