"""The rotated components of a model."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpupca import _options
from gpupca._accuracy.contract import EPS, FLOOR_EPS
from gpupca._backends import HOST, Array, Backend, HostArray
from gpupca._core.pca import peak_signs
from gpupca._core.rotation import promax, varimax
from gpupca._errors import InputError
from gpupca._model import operations, traced
from gpupca._model.fitted import SIGN_TIES, Fitted
from gpupca._model.projector import Projector
from gpupca._model.results import copy_for_user
from gpupca._model.table import Table

METHODS = {"varimax": varimax, "promax": promax}
LEAST_CORRELATION = 1e-8  # chosen: the rounding of a large mean can give a constant less


class Rotation:
    """A model's components, rotated so that each leans on few columns. Made by `Model.rotate`.

    Together they explain what the components did, but they are not principal components. They
    are ordered by variance, and the largest loading of each is positive.
    """

    def __init__(
        self, model: Any, projector: Projector, result_backend: Backend, method: str
    ) -> None:
        _options.choice("method", method, tuple(METHODS))
        self._model = model
        self._projector = projector
        self._fitted = projector.fitted
        self._result_backend = result_backend
        self._method = method
        with HOST.active():
            self._matrix = _find_rotation(self._fitted, method)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the method, and rotates again."""
        return type(self._model).rotate, (self._model, self._method)

    @property
    def method(self) -> str:
        """Either "varimax" or "promax"."""
        return self._method

    @property
    def names(self) -> tuple[str, ...]:
        """RC1, RC2 and so on."""
        return tuple(f"RC{number}" for number in range(1, len(self._matrix) + 1))

    @property
    def loadings(self) -> Array:
        """(p, k): ``model.loadings @ matrix``. For promax, this is the pattern matrix."""
        return copy_for_user(self._fitted.loadings @ self._matrix, self._result_backend)

    @property
    def matrix(self) -> Array:
        """(k, k): what the model's loadings are multiplied by. Orthogonal for varimax."""
        return copy_for_user(self._matrix, self._result_backend)

    @property
    def factor_correlations(self) -> Array:
        """(k, k): the correlations between the rotated scores. The identity for varimax."""
        return copy_for_user(_correlations(self._matrix), self._result_backend)

    @property
    def explained_variance(self) -> Array:
        """(k,): the variance that each accounts for, descending. The sum is the model's.

        It is the diagonal of ``factor_correlations @ loadings.T @ loadings``.
        """
        return copy_for_user(_variances(self._fitted, self._matrix), self._result_backend)

    def transform(self, X: Any) -> Any:
        """The rotated scores, which have unit variance over the fitted rows.

        Parameters
        ----------
        X : any input of `Model.transform`
            The rows to score.

        Returns
        -------
        scores : array, dataframe or stream
            Shape (N, k) or (k,). ``scores @ loadings.T`` is the centered, scaled reconstruction.
        """
        matrix = np.linalg.inv(self._matrix).T
        function = functools.partial(operations.rotated_scores, matrix=matrix, whiten=True)
        output = operations.scores_output(self._inverse_projector.fitted)
        return traced.apply(self._projector, function, X, output)

    def inverse_transform(self, Z: Any) -> Any:
        """Map rotated scores back to the units and shape of the data.

        Columns named RC1, RC2 and so on are matched by name, and absent ones count as zero.
        """
        output = operations.inverse_output(self._fitted)
        return traced.apply(self._inverse_projector, operations.rows_from_scores, Z, output)

    @functools.cached_property
    def _inverse_projector(self) -> Projector:
        """Rotated scores are to the rotated loadings what whitened scores are to a model's."""
        loadings = self._fitted.loadings @ self._matrix
        lengths = np.linalg.norm(loadings, axis=0)
        return self._projector.of_scores.changed(
            components=(loadings / lengths).T,
            explained_variance=lengths**2,
            whiten=True,
            score_prefix="RC",
        )

    def summary(self) -> Table:
        """Each rotated component's variance, proportion of the total and running proportion."""
        variances = _variances(self._fitted, self._matrix)
        ratios = variances / self._fitted.total_variance
        figures = np.column_stack([variances, ratios, ratios.cumsum()])
        return Table(figures, self.names, ("variance", "proportion", "cumulative proportion"))

    def labelled_loadings(self) -> Table:
        """The loadings, with a row for each feature and a column for each rotated component."""
        return Table(self._fitted.loadings @ self._matrix, self._fitted.column_names, self.names)

    def __repr__(self) -> str:
        return f"{self.method} rotation\n{self.summary()!r}\n\n{self.labelled_loadings()!r}"


def _find_rotation(fitted: Fitted, method: str) -> HostArray:
    if not fitted.resolved.all():
        raise InputError(
            f"PC{fitted.resolved.argmin() + 1} has no variance above rounding, and cannot be "
            "rotated. Leave it out, with model.truncate(k)."
        )
    loadings = fitted.loadings / np.sqrt(fitted.explained_variance[0])
    matrix = METHODS[method](loadings[_has_loadings(fitted)])
    matrix = matrix[:, np.argsort(-_variances(fitted, matrix), kind="stable")]
    return matrix * peak_signs((loadings @ matrix).T, SIGN_TIES[fitted.precision])


def _has_loadings(fitted: Fitted) -> HostArray:
    """Not the columns whose loadings are mere rounding, which normalization would magnify."""
    lengths = np.linalg.norm(fitted.loadings, axis=1)
    if fitted.column_variances is None:
        return lengths > FLOOR_EPS * EPS["float64"] * lengths.max()
    deviations = np.sqrt(fitted.column_variances)
    least = max(LEAST_CORRELATION, FLOOR_EPS * EPS[fitted.precision])
    return (deviations > 0) & (lengths > least * deviations)


def _correlations(matrix: HostArray) -> HostArray:
    inverse = np.linalg.inv(matrix)
    return inverse @ inverse.T


def _variances(fitted: Fitted, matrix: HostArray) -> HostArray:
    """The diagonal of Phi L'L, for rotated loadings L and factor correlations Phi."""
    return np.diag(np.linalg.solve(matrix, fitted.explained_variance[:, None] * matrix)).copy()
