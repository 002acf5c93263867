"""The attributes of a `Model`. Its methods are in model.py."""

from __future__ import annotations

import numpy as np

from gpupca._backends import Array, Backend, HostArray
from gpupca._model.fitted import Fitted
from gpupca._model.operations import rows_output
from gpupca._model.report import Report
from gpupca._model.results import copy_for_user
from gpupca._prepare.clip import Clip
from gpupca._prepare.mark import Mark
from gpupca._rows import fields
from gpupca._stats import interpret


class ModelAttributes:
    _fitted: Fitted
    _result_backend: Backend

    def _of_features(self, values: HostArray, *, features_first: bool = False) -> Array:
        """Figures of each feature, or of each component and feature. A field's are on its grid."""
        fitted = self._fitted
        if not fitted.sample_dims:
            return copy_for_user(values.T if features_first else values, self._result_backend)
        maps = rows_output(fitted).shaped(np.atleast_2d(values))
        if values.ndim == 1:
            return fields.on_grid(copy_for_user(maps[0], self._result_backend), fitted.dimensions)
        maps = copy_for_user(maps, self._result_backend)
        return fields.on_grid(maps, fitted.dimensions, fitted.score_names)

    @property
    def components(self) -> Array:
        """(k, p): one unit direction per row, with its largest entry positive unless aligned."""
        return self._of_features(self._fitted.components)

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
        """The sum of the variances of the centered, scaled columns."""
        return self._fitted.total_variance

    @property
    def noise_variance(self) -> float:
        """The mean of the min(N, p) - k eigenvalues that were dropped."""
        return self._fitted.noise_variance

    @property
    def mean(self) -> Array:
        """(p,): what is subtracted from each row; zeros without centering."""
        return self._of_features(self._fitted.mean)

    @property
    def scale(self) -> Array:
        """(p,): what each centered row is divided by; ones without scaling."""
        return self._of_features(self._fitted.scale)

    @property
    def loadings(self) -> Array:
        """(p, k): directions times their deviations. Correlations, for standardized data."""
        return self._of_features(self._fitted.loadings.T, features_first=True)

    @property
    def correlations(self) -> Array:
        """(p, k): of each column with each score, scaled or not. Zero where either is constant."""
        correlations = interpret.correlations(self._fitted, "correlations")
        return self._of_features(correlations.T, features_first=True)

    @property
    def contributions(self) -> Array:
        """(p, k): each column's part in each component, in percent. A component's add to 100."""
        squares = self._fitted.components.astype(np.float64) ** 2
        return self._of_features(100 * squares, features_first=True)

    @property
    def cos2(self) -> Array:
        """(p, k): the share of each column's variance that each component explains."""
        correlations = interpret.correlations(self._fitted, "cos2")
        return self._of_features(correlations.T**2, features_first=True)

    @property
    def parallel_thresholds(self) -> Array | None:
        """(min(N, p),): what each eigenvalue had to exceed under ``n_components="parallel"``.

        None for any other fit.
        """
        values = self._fitted.parallel_thresholds
        return None if values is None else copy_for_user(values, self._result_backend)

    @property
    def parallel_eigenvalues(self) -> Array | None:
        """The eigenvalues that were compared with `parallel_thresholds`, the dropped ones too."""
        values = self._fitted.parallel_eigenvalues
        return None if values is None else copy_for_user(values, self._result_backend)

    @property
    def principal_angles(self) -> Array | None:
        """From the reference's subspace, ascending and in radians. None unless made by `align`."""
        angles = self._fitted.report.principal_angles
        return copy_for_user(np.array(angles), self._result_backend) if angles else None

    @property
    def resolved(self) -> Array:
        """(k,): True for a component above the rounding floor. Whitening scores the others zero."""
        return copy_for_user(self._fitted.resolved, self._result_backend)

    @property
    def n_samples(self) -> float | None:
        """The number of rows, or the sum of their weights."""
        return self._fitted.n_samples

    @property
    def n_components(self) -> int:
        """k, the number of components."""
        return len(self._fitted.components)

    @property
    def n_features(self) -> int:
        """p, the number of columns."""
        return len(self._fitted.mean)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the columns, if the data had any."""
        return self._fitted.feature_names

    @property
    def feature_shape(self) -> tuple[int, ...] | None:
        """The last axes of the fitted arrays. None unless the fit had `feature_axes`."""
        return self._fitted.feature_shape or None

    @property
    def sample_dims(self) -> tuple[str, ...] | None:
        """Those of a fitted field, whose figures for each feature are DataArrays on its grid."""
        return self._fitted.sample_dims or None

    @property
    def columns(self) -> tuple[int, ...] | None:
        """Where the features are in a full-width row. None if that is the features alone."""
        positions = self._fitted.preparation.input_positions
        return None if positions is None else tuple(positions.tolist())

    @property
    def na(self) -> tuple[float, ...]:
        """The numbers that mean a missing value."""
        mark = self._fitted.preparation.find(Mark)
        return () if mark is None else mark.codes

    @property
    def bounds(self) -> Array | None:
        """(2, p): the values at which each feature is clipped, below and above. None if none is."""
        clip = self._fitted.preparation.find(Clip)
        if clip is None:
            return None
        lower = np.full_like(clip.upper, -np.inf) if clip.lower is None else clip.lower
        return copy_for_user(np.stack([lower, clip.upper]), self._result_backend)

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
        """Whether the mean is subtracted."""
        return self._fitted.center

    @property
    def whiten(self) -> bool:
        """Whether the scores have unit variance."""
        return self._fitted.whiten

    @property
    def report(self) -> Report:
        """How the model was computed, and how far it can be from the truth."""
        return self._fitted.report
