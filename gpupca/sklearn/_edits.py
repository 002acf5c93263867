"""The estimator's fitted arrays, which the user may edit as in scikit-learn."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpupca._api.model import Model
from gpupca._backends import HostArray, to_host
from gpupca._errors import InputError
from gpupca._model.results import copy_for_user
from gpupca._rows.matrix import as_array

# Derived from float32's range. The lower one leaves room for entries below the largest.
FLOAT32_SMALLEST = 1e-30
FLOAT32_LARGEST = 3e38
PER_COLUMN = ("mean", "scale")
USED_BY_TRANSFORM = ("components", "explained_variance", *PER_COLUMN)


def fits_float32(largest: float) -> bool:
    return largest == 0 or FLOAT32_SMALLEST < largest < FLOAT32_LARGEST


class FittedArrays:
    """Hands out one array for each of a model's attributes, and notices when it has changed."""

    def __init__(self, model: Model, k: int) -> None:
        self._model = model
        self._k = k
        self._handed_out: dict[str, Any] = {}
        self._originals: dict[str, HostArray] = {}
        self._latest: tuple[dict[str, HostArray], Model] = ({}, model)
        """The edits that were last seen, and their model."""

    def get(self, name: str) -> Any:
        if name not in self._handed_out:
            self._hand_out(name, self._original(name))
        return self._handed_out[name]

    def set(self, name: str, given: Any) -> None:
        original = self._original(name)
        values = to_host(as_array(given))
        if values.shape != original.shape:
            raise InputError(
                f"{name}_ has shape {original.shape}, and cannot take one of {values.shape}. To "
                "keep fewer components, set n_components and fit again."
            )
        if given is not self._handed_out.get(name):  # which it is after `*=`
            self._hand_out(name, values.astype(original.dtype))

    def edits(self) -> dict[str, HostArray]:
        """A copy of each array that differs from the fitted one."""
        current = {name: to_host(values) for name, values in self._handed_out.copy().items()}
        return {
            name: np.array(values)
            for name, values in current.items()
            if not np.array_equal(values, self._original(name).astype(values.dtype))
        }

    def edited_model(self) -> Model:
        """For `transform` and its inverse alone: its components need not be orthonormal."""
        edits = {name: each for name, each in self.edits().items() if name in USED_BY_TRANSFORM}
        seen, model = self._latest
        if edits.keys() != seen.keys() or not all(np.array_equal(edits[n], seen[n]) for n in edits):
            model = self._with(edits)
            self._latest = (edits, model)
        return model

    def flipped_model(self) -> Model:
        """The model with the user's signs. After any other edit, it would be no PCA."""
        model = self.edited_model()
        if model is self._model:
            return model
        fitted = self._model._fitted
        edited = model._fitted
        is_kept = (edited.components == fitted.components).all(axis=1)
        is_flipped = (edited.components == -fitted.components).all(axis=1)
        others = ("explained_variance", *PER_COLUMN)
        is_rest_kept = all(np.array_equal(getattr(edited, n), getattr(fitted, n)) for n in others)
        if not (is_rest_kept and (is_kept | is_flipped).all()):
            raise InputError(
                "The fitted attributes were edited by more than the signs of components, so only "
                "transform and inverse_transform can follow. Undo the edit, or fit again."
            )
        return model

    def like_fitted(self, values: HostArray) -> Any:
        """Other figures, in the type and library of these."""
        return self._writable(self._narrowed(values))

    def _original(self, name: str) -> HostArray:
        if name not in self._originals:
            values = getattr(self._model.to("cpu"), name)
            self._originals[name] = self._narrowed(
                values if name in PER_COLUMN else values[: self._k]
            )
        return self._originals[name]

    def _narrowed(self, values: HostArray) -> HostArray:
        """In the type of the components, as in scikit-learn, unless that is out of range."""
        is_float32 = self._model._fitted.precision == "float32"
        if is_float32 and fits_float32(np.abs(values).max(initial=0)):
            return values.astype(np.float32, copy=False)
        return values

    def _hand_out(self, name: str, values: HostArray) -> None:
        self._handed_out[name] = self._writable(values)

    def _writable(self, values: HostArray) -> Any:
        array = copy_for_user(values, self._model._result_backend)
        if isinstance(array, np.ndarray):
            array.flags.writeable = True
        return array

    def _with(self, edits: dict[str, HostArray]) -> Model:
        model = self._model
        if not edits:
            return model
        fitted = model._fitted
        for name, values in edits.items():
            # An entry that was left alone keeps the digits that float32 could not show.
            is_unchanged = values == self._original(name).astype(values.dtype)
            merged: Any = np.where(is_unchanged, getattr(fitted, name), values)
            fitted = fitted._replace(**{name: merged})
        is_finite = all(np.isfinite(values).all() for values in edits.values())
        if not is_finite or fitted.scale.min() <= 0 or fitted.explained_variance.min() < 0:
            raise InputError(
                "An edit left a fitted attribute with a NaN, an infinity, a negative variance or "
                "a scale that is not positive. Correct it, or fit again."
            )
        fitted = fitted._replace(resolved=fitted.resolved & (fitted.explained_variance > 0))
        return Model(fitted, model._result_backend, model._engine)
