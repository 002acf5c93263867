"""The fitted model."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from gpupca import _options
from gpupca._api.attributes import ModelAttributes
from gpupca._backends import (
    HOST,
    Array,
    Backend,
    backend_named,
    tracing,
)
from gpupca._core.projection import Projection
from gpupca._errors import InputError
from gpupca._model import deploy, operations, traced
from gpupca._model.fitted import Fitted
from gpupca._model.projector import BatchFunction, Projector
from gpupca._model.results import copy_for_user, pickled, restore_backend
from gpupca._model.table import Table
from gpupca._rows.mapping import Output
from gpupca._stats import alignment, completion, interpret
from gpupca._stats.alignment import Alignment
from gpupca._stats.complete_data import for_complete_rows
from gpupca._stats.judge import judge
from gpupca._stats.outliers import Outliers
from gpupca._stats.rotation import Rotation

# Storage reads files, so it is imported only when a model is saved or loaded.
if TYPE_CHECKING:
    from gpupca._model.storage import PathOrFile


class Model(ModelAttributes):
    """A fitted PCA, made by `fit`, `from_covariance` or `load`.

    In the shapes given here, N counts rows, p features and k components.

    A model is immutable, so each array attribute is a fresh copy. It can be pickled or saved.

    Its arrays are of the library and on the device of the data that was fitted. Components are
    float32 for floats of up to 32 bits, else float64, and the other figures are float64.

    Its methods take any input that `fit` takes, or a single row, and answer in the kind they
    were given. Gradients flow through them, for torch and JAX.
    """

    _engine: Backend
    """Takes large batches of host data: the CPU, or the GPU that was asked for."""

    def __init__(
        self, fitted: Fitted, result_backend: Backend = HOST, engine: Backend = HOST
    ) -> None:
        vars(self).update(
            _fitted=fitted,
            _result_backend=HOST if result_backend.xp is np else result_backend,
            _engine=engine,
        )

    @functools.cached_property
    def _projector(self) -> Projector:
        return Projector(self._fitted, self._engine)

    @functools.cached_property
    def _for_complete_rows(self) -> Projector:
        """The projector that judges rows."""
        if self._fitted.missing != "mean":
            return self._projector
        return Projector(for_complete_rows(self._fitted), self._engine)

    @functools.cached_property
    def _for_filling(self) -> Projector:
        return completion.for_filling(self._for_complete_rows)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A model is immutable. Use truncate() or to(), or fit another.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved form and names only `gpupca.load`, so it outlives this code."""
        from gpupca._model import storage

        return pickled(storage.entries_of(self._fitted), self._result_backend)

    def __setstate__(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "_result_backend", restore_backend(state))

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self

    def transform(self, X: object, *, dtype: object = None, feature_axes: int | None = None) -> Any:
        """Project rows onto the components.

        The scores are ``(X - mean) / scale @ components.T``, whitened if the fit asked for that.
        Before this, the rows are selected, filled and clipped as the fitted ones were.

        Parameters
        ----------
        X : array, sparse matrix, dataframe, Dask array, paths or stream
            Shape (N, p), or (p,) for one row. Named columns are matched by name. A model that has
            a `feature_shape` takes any leading axes before it.
        dtype : float32 or float64, optional
            The type of the scores. By default float32 for floats of up to 32 bits, else float64.
        feature_axes : int, optional
            As in `fit`, for a model that was fitted without it.

        Returns
        -------
        scores : array, dataframe or stream
            The leading axes, and then k, so one row gives (k,). A dataframe gives one of the same
            kind, with its index and columns PC1, PC2 and so on. Lazy for a Dask array or an
            iterator.
        """
        return self._scores(X, dtype, feature_axes)

    def _scores(self, X: object, dtype: Any, feature_axes: Any, is_checked: bool = True) -> Any:
        if type(X) is np.ndarray and dtype is None and feature_axes is None:
            scores = self._projector.few_rows(Projection.scores, X)
            if scores is not None:
                return scores
        dtype = _options.float_type(dtype)
        feature_axes = _options.feature_axes(feature_axes)
        fitted = self._fitted
        if tracing.is_compiled(X) and deploy.is_traceable(fitted, X, feature_axes):
            return deploy.trace_scores(fitted, X, dtype)
        function = functools.partial(operations.scores, dtype=dtype, is_checked=is_checked)
        output = operations.scores_output(fitted, dtype)
        return traced.apply(self._projector, function, X, output, feature_axes)

    def inverse_transform(self, Z: object, *, feature_axes: int | None = None) -> Any:
        """Map scores back to the units and shape of the data.

        Parameters
        ----------
        Z : array or dataframe
            Scores, whose last axis has length k. Columns named PC1, PC2 and so on are matched by
            name, and absent ones count as zero. Columns without such names go by position.
        feature_axes : int, optional
            As in `fit`, for a model that was fitted without it.

        Returns
        -------
        array or dataframe
            The rows that have these scores and no residual.
        """
        projector = self._projector.of_scores
        if type(Z) is np.ndarray and feature_axes is None:
            rows = projector.few_rows(Projection.rows, Z)
            if rows is not None:
                return rows
        output = operations.inverse_output(self._fitted)
        feature_axes = _options.feature_axes(feature_axes)
        return traced.apply(projector, operations.rows_from_scores, Z, output, feature_axes)

    def reconstruct(self, X: object, *, feature_axes: int | None = None) -> Any:
        """The rows as the kept components describe them, in the units of the data.

        This is `transform`, and then `inverse_transform`. It takes `X` and `feature_axes` as
        `transform` does.
        """
        output = operations.rows_output(self._fitted)
        return self._apply(operations.reconstruction, X, output, feature_axes)

    def reconstruction_error(self, X: object, *, feature_axes: int | None = None) -> Any:
        """The squared distance from each row to its reconstruction, in the units of the data."""
        output = Output(shape=(), dtype="float64")
        return self._apply(operations.reconstruction_errors, X, output, feature_axes)

    def _apply(
        self, function: BatchFunction, X: object, output: Output, feature_axes: int | None = None
    ) -> Any:
        feature_axes = _options.feature_axes(feature_axes)
        return traced.apply(self._projector, function, X, output, feature_axes)

    def affine(self) -> tuple[Array, Array]:
        """The weight and bias for which ``X @ weight.T + bias`` gives the scores of flat rows.

        Returns
        -------
        weight : array of shape (k, width)
            With scaling and whitening folded in, and zeros for the columns that are no features.
        bias : array of shape (k,)
            Both are float32 for a float32 model, unless its mean is too large for that.

        Raises
        ------
        InputError
            If the model clips values or takes some as missing, which no such map does.
        """
        return deploy.affine(self._fitted, self._result_backend)

    def to_torch(self) -> Any:
        """A ``torch.nn.Module`` that gives the scores, and that exports and compiles.

        It selects, fills and clips as `transform` does, but neither checks nor imputes values.
        It is on the CPU, and its figures are buffers.
        """
        return deploy.to_torch(self._fitted)

    def row_contributions(self, X: object) -> Any:
        """(N, k): each row's part in each component, in percent. The fitted rows' add to 100.

        A row counts once, so multiply by the weights if the fit had any.
        """
        divisor = interpret.variance_divisor(self._fitted)
        function = functools.partial(operations.row_contributions, divisor=divisor)
        return self._apply(function, X, operations.scores_output(self._fitted))

    def row_cos2(self, X: object) -> Any:
        """(N, k): the share of each row's squared distance from the center on each component."""
        return self._apply(operations.row_cos2, X, operations.scores_output(self._fitted))

    def supplementary_correlations(self, X: object, columns: object) -> Array:
        """Correlate columns that had no part in the fit with the scores of `X`.

        Parameters
        ----------
        X : any input of `transform`
            The rows to score. Each counts once.
        columns : list of str, or array of shape (N, q) or (N,)
            Names of columns in `X`, or their values. Pandas objects are matched by index. Each
            column uses the rows where it has a value.

        Returns
        -------
        array of shape (q, k)
            Pearson's correlation of each column with each score.
        """
        correlations = interpret.supplementary_correlations(self._projector, X, columns)
        return copy_for_user(correlations, self._result_backend)

    def rotate(self, method: Literal["varimax", "promax"] = "varimax") -> Rotation:
        """Rotate the loadings, so that each component leans on few columns.

        Parameters
        ----------
        method : {"varimax", "promax"}
            As R's functions of those names define them, with Kaiser normalization, and for promax
            a power of 4. Varimax keeps the scores uncorrelated, and promax does not.

        Returns
        -------
        Rotation
            The rotated loadings, and the transform to their scores.
        """
        return Rotation(self, self._projector, self._result_backend, method)

    @overload
    def align(self, reference: Model, method: Literal["signs"] = "signs") -> Model: ...

    @overload
    def align(self, reference: Model, method: Literal["procrustes"]) -> Alignment: ...

    def align(self, reference: Model, method: str = "signs") -> Model | Alignment:
        """Line this model up with an earlier one. A refit may flip components, and mix them.

        Parameters
        ----------
        reference : Model
            Of the same features. Named ones are matched by name.
        method : {"signs", "procrustes"}
            "signs" flips each component whose scores run against those of the reference's
            component of the same rank. "procrustes" also undoes the mixing, and the change of
            mean. It needs as many components as the reference, and the same `center` and `whiten`.

        Returns
        -------
        Model or Alignment
            For "signs", this model with those signs. For "procrustes", the rotation of its scores
            that is nearest to the reference's, in the mean square over this model's rows. Either
            has the `principal_angles` between the two subspaces.
        """
        _options.choice("method", method, alignment.METHODS)
        if not isinstance(reference, Model):
            raise InputError(
                f"The reference is a {type(reference).__name__}. Give a Model, as from fit or "
                "load, or an estimator's model_."
            )
        with HOST.active():
            if method == "procrustes":
                return Alignment(self, reference)
            fitted = alignment.with_matched_signs(self._fitted, reference._fitted)
        return Model(fitted, self._result_backend, self._engine)

    def complete(self, X: object) -> Any:
        """A copy of `X` with each gap filled by its expected value, given the rest of its row.

        A dataframe keeps its index and its other columns. No gradient flows through this.
        """
        return completion.complete(self._for_filling, X)

    def outliers(
        self, X: object, alpha: float = 0.01, *, names: Iterable[object] | None = None
    ) -> Outliers:
        """Hotelling's T-squared and the residual Q of each row, with their control limits.

        Needs the ``stats`` extra.

        Parameters
        ----------
        X : any input of `transform`
            The rows to judge: all of the fitted ones, or new ones.
        alpha : float
            How often a row of normal data exceeds each limit.
        names : sequence, optional
            A name for each row, in place of a frame's index or a file's first label column.

        Returns
        -------
        Outliers
            The distances, their limits, and the columns to blame.
        """
        return judge(self._for_complete_rows, self._result_backend, X, alpha, names)

    def truncate(self, k: int | float) -> Model:
        """Keep only the leading components, without fitting again.

        Parameters
        ----------
        k : int or float
            A count. Or a share of the variance in (0, 1), for the fewest components that exceed it.

        Returns
        -------
        Model
            A new model. This one is unchanged.
        """
        fitted = self._fitted
        wanted = _options.wanted(k, self.n_features)
        most = self.n_components
        if fitted.residual_moments[0]:  # a share may need components that were dropped
            most += 1
        count = wanted.number or wanted.among(fitted.ratios, most)
        if count > self.n_components:
            raise InputError(
                f"Cannot truncate to {k!r}: the model has {self.n_components} components, with "
                f"{fitted.ratios.sum():.1%} of the variance. Ask for less, or fit more."
            )
        return Model(fitted.truncated(count), self._result_backend, self._engine)

    def to(self, device: str) -> Model:
        """Move the model to the CPU or to a GPU.

        Parameters
        ----------
        device : str
            "cpu" for NumPy arrays. "cuda" or "cuda:N" for CuPy arrays on a card.

        Returns
        -------
        Model
            A model whose arrays are on that device. This one is unchanged.
        """
        backend = backend_named(device, self._result_backend)
        return Model(self._fitted, backend, backend)

    def _flat(self) -> Model:
        """With plain arrays for a field too, for the front ends."""
        return Model(self._fitted._replace(sample_dims=()), self._result_backend, self._engine)

    def save(self, path: PathOrFile) -> None:
        """Write the model as an .npz file, whole or not at all. `load` opens it.

        The file holds no pickle, and opens in every later release.

        Parameters
        ----------
        path : path, URL or binary file object
            Exactly where to write: no suffix is added. A file object is left open.
        """
        from gpupca._model import storage

        storage.save(self._fitted, path)

    def summary(self) -> Table:
        """Each component's standard deviation, proportion, running proportion and eigenvalue."""
        variances = self._fitted.explained_variance
        ratios = self._fitted.ratios
        figures = np.column_stack([np.sqrt(variances), ratios, ratios.cumsum(), variances])
        columns = ("standard deviation", "proportion", "cumulative proportion", "eigenvalue")
        return Table(figures, self._fitted.score_names, columns)

    def labelled_loadings(self) -> Table:
        """The loadings, with a row for each feature and a column for each component."""
        fitted = self._fitted
        return Table(fitted.loadings, fitted.column_names, fitted.score_names)

    def _headline(self) -> str:
        rows = "?" if self.n_samples is None else f"{self.n_samples:,}"
        noun = "component" if self.n_components == 1 else "components"
        return (
            f"PCA of {rows} rows x {self.n_features:,} features: {self.n_components:,} "
            f"{noun}, {self._fitted.ratios.sum():.1%} of the "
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


# The pickle of a rotation names this, by a public name that does not move.
Model.rotate.__module__ = "gpupca"
