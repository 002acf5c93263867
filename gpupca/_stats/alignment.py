"""Lining a model up with an earlier one, so that their scores can be compared."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from typing import Any

import numpy as np

from gpupca._backends import Array, Backend, HostArray
from gpupca._core.pca import perpendicular
from gpupca._errors import InputError, Option
from gpupca._model import operations, traced
from gpupca._model.fitted import Fitted
from gpupca._model.projector import Projector
from gpupca._model.results import copy_for_user
from gpupca._rows import labels
from gpupca._rows.dimensions import conflict

METHODS = ("signs", "procrustes")


def with_matched_signs(fitted: Fitted, reference: Fitted) -> Fitted:
    """Each component's scores then correlate positively with those of the same rank."""
    reference = _on_same_columns(reference, fitted)
    agreement = np.diagonal(_overlaps(fitted, reference, whiten=False))
    components = fitted.components.copy()
    components[np.flatnonzero(agreement < 0)] *= -1
    angles = tuple(principal_angles(fitted, reference).tolist())
    report = dataclasses.replace(fitted.report, principal_angles=angles)
    return fitted._replace(components=components, report=report)


class Alignment:
    """A model's scores, turned and moved to lie nearest to a reference's. Made by `Model.align`.

    The aligned scores are ``model.transform(X) @ matrix + offset``. They keep every distance
    between the model's own scores, but they are not principal components.
    """

    def __init__(self, model: Any, reference: Any) -> None:
        self._model = model
        self._reference = reference
        self._projector: Projector = model._projector
        self._result_backend: Backend = model._result_backend
        fitted = self._fitted = self._projector.fitted
        target = _on_same_columns(reference._fitted, fitted)
        _require_comparable_scores(fitted, target)
        self._angles = principal_angles(fitted, target)

        # The covariance of the two sets of scores, over the rows that the model was fitted to.
        weights = fitted.ratios * fitted.subspace(fitted.whiten).gains
        left, _, right = np.linalg.svd(weights[:, None] * _overlaps(fitted, target, fitted.whiten))
        self._matrix = left @ right
        self._offset = target.subspace(target.whiten).weights() @ (fitted.mean - target.mean)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the two models, and aligns them again."""
        return operator.methodcaller("align", self._reference, "procrustes"), (self._model,)

    @property
    def matrix(self) -> Array:
        """(k, k): the orthogonal matrix by which the model's scores are multiplied."""
        return copy_for_user(self._matrix, self._result_backend)

    @property
    def offset(self) -> Array:
        """(k,): what is then added. It is the reference's score of the model's mean."""
        return copy_for_user(self._offset, self._result_backend)

    @property
    def principal_angles(self) -> Array:
        """(k,): between the two subspaces, ascending and in radians. No rotation undoes these."""
        return copy_for_user(self._angles, self._result_backend)

    def transform(self, X: object) -> Any:
        """The aligned scores of any input of `Model.transform`, in the same kind."""
        function = functools.partial(
            operations.rotated_scores,
            matrix=self._matrix,
            whiten=self._fitted.whiten,
            offset=self._offset,
        )
        return traced.apply(self._projector, function, X, operations.scores_output(self._fitted))

    def inverse_transform(self, Z: object) -> Any:
        """Map aligned scores back to the units and shape of the data."""
        output = operations.inverse_output(self._fitted)
        return traced.apply(self._inverse_projector, operations.rows_from_scores, Z, output)

    @functools.cached_property
    def _inverse_projector(self) -> Projector:
        fitted = self._fitted
        directions = self._matrix.T @ (fitted.loadings.T if fitted.whiten else fitted.components)
        mean = fitted.mean - self._offset @ directions * fitted.scale
        return self._projector.of_scores.changed(components=directions, mean=mean, whiten=False)

    def __repr__(self) -> str:
        return (
            f"<Alignment of {len(self._matrix):,} components, whose largest principal angle is "
            f"{math.degrees(self._angles[-1]):.1f} degrees>"
        )


def principal_angles(fitted: Fitted, reference: Fitted) -> HostArray:
    """Among the model's scaled columns. Sines keep small angles' digits, and cosines large."""
    own = np.linalg.qr(fitted.components.T.astype(np.float64)).Q.T
    other = np.linalg.qr((reference.components * (fitted.scale / reference.scale)).T).Q.T
    fewer, more = sorted((own, other), key=len)
    cosines = np.linalg.svdvals(fewer @ more.T)
    sines = np.linalg.svdvals(perpendicular(fewer, more))[::-1]
    return np.arctan2(sines, cosines)


def _overlaps(fitted: Fitted, reference: Fitted, whiten: bool) -> HostArray:
    """Row i holds the reference's scores of a unit step along the model's component i."""
    return (fitted.components * fitted.scale) @ reference.subspace(whiten).weights().T


def _on_same_columns(reference: Fitted, fitted: Fitted) -> Fitted:
    """The reference, with its features in the model's order."""
    names = fitted.feature_names
    if len(reference.mean) != len(fitted.mean):
        raise _other_features(f"it has {len(reference.mean):,}, and the model {len(fitted.mean):,}")
    if names and reference.feature_names and names != reference.feature_names:
        order = labels.positions(reference.feature_names, names, "The reference")
        return reference._replace(
            components=reference.components[:, order],
            mean=reference.mean[order],
            scale=reference.scale[order],
        )
    if names and reference.feature_names:
        return reference
    shapes = {each.feature_shape for each in (fitted, reference) if len(each.feature_shape) > 1}
    if len(shapes) > 1 or conflict(fitted.dimensions, reference.dimensions):
        raise _other_features("their axes or coordinates differ")
    own = fitted.preparation.input_positions
    other = reference.preparation.input_positions
    if own is not None and other is not None and not np.array_equal(own, other):
        raise _other_features("they take different columns of the data")
    return reference


def _other_features(reason: str) -> InputError:
    return InputError(f"The reference has other features: {reason}. Fit both to the same columns.")


def _require_comparable_scores(fitted: Fitted, reference: Fitted) -> None:
    own, other = len(fitted.components), len(reference.components)
    if own != other:
        raise InputError(
            f"The model has {own} components, and the reference {other}. Fit as many, or cut the "
            f"larger with truncate({min(own, other)})."
        )
    for name in ("center", "whiten"):
        if getattr(fitted, name) != getattr(reference, name):
            raise InputError(
                "No rotation matches scores that differ in ",
                Option(name),
                ". Fit the model with the reference's ",
                Option(name, getattr(reference, name)),
                ".",
            )
