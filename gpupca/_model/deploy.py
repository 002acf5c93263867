"""A model's scores as one linear layer, for programs that run without gpupca."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpupca._accuracy.contract import EPS
from gpupca._backends import Array, Backend, HostArray, Precision, deliver
from gpupca._errors import InputError, Option, require, warn
from gpupca._model.fitted import Fitted
from gpupca._model.projector import cancels_in_float32

# Chosen: of a score's deviation. A tenth of the contract's tolerance for float32.
MOST_ROUNDING = 1e-5
FLOAT32_LARGEST = 3e38  # derived


def suits_float32(fitted: Fitted) -> bool:
    return (
        fitted.precision == "float32"
        and fitted.subspace(fitted.whiten).fits_float32()
        and not fitted.preparation.needs_float64
        and not cancels_in_float32(fitted, fitted.whiten, residuals=False)
    )


def affine(fitted: Fitted, result_backend: Backend) -> tuple[Array, Array]:
    """The weight and the bias, in float32 only if the mean does not swamp the scores there."""
    _refuse_other_steps(fitted)
    weight = fitted.subspace(fitted.whiten).weights()
    bias = -(weight @ fitted.mean)
    deviations = np.sqrt(fitted.explained_variance) * fitted.subspace(fitted.whiten).gains
    # The products with the mean cancel against the bias, and leave their rounding.
    cancelled = np.linalg.norm(weight * fitted.mean, axis=1) + np.abs(bias)
    loss = float((cancelled[fitted.resolved] / deviations[fitted.resolved]).max(initial=0))
    is_narrow = suits_float32(fitted) and loss * EPS["float32"] <= MOST_ROUNDING
    if loss * EPS["float64"] > MOST_ROUNDING:
        _warn("The mean is so large that X @ weight.T + bias loses digits even in float64.")

    width = fitted.preparation.input_width
    if width is not None:
        full = np.zeros((len(weight), width))
        full[:, fitted.preparation.positions(width)] = weight
        weight = full
    if is_narrow:
        weight = weight.astype(np.float32)
        bias = bias.astype(np.float32)
    elif not result_backend.has_float64:
        return weight, bias
    return deliver(weight, result_backend), deliver(bias, result_backend)


def _refuse_other_steps(fitted: Fitted) -> None:
    steps = fitted.preparation.steps
    for step in reversed(steps):
        if step.changes_values and step.option != "missing":
            raise InputError(
                "The model was fitted with ",
                Option(step.option),
                ", which changes single values and is not affine. Use to_torch() or transform.",
            )
    if fitted.missing in ("mean", "impute") or any(step.option == "missing" for step in steps):
        _warn("Handling gaps is not affine, so the weight and bias hold only for complete rows.")


def _warn(cause: str) -> None:
    warn(f"{cause} See transform and to_torch().")


def terms_of(fitted: Fitted) -> dict[str, HostArray]:
    """What `torch_module.scores` takes, in float64. torch.compile follows this code."""
    preparation = fitted.preparation
    weight = fitted.subspace(fitted.whiten).weights()
    # The shift is exact in float32, and the bias takes what that leaves of the mean.
    in_range = np.clip(fitted.mean, -FLOAT32_LARGEST, FLOAT32_LARGEST)
    shift = np.where(in_range == fitted.mean, in_range.astype(np.float32), fitted.mean)
    terms = {"weight": weight, "shift": shift, "bias": weight @ (shift - fitted.mean)}
    positions = preparation.input_positions
    if positions is not None:
        terms["positions"] = positions
    for step in preparation.steps:
        terms.update(step.terms())
    return terms


def _input_shape(fitted: Fitted) -> tuple[int, ...]:
    return fitted.feature_shape or (fitted.preparation.input_width or len(fitted.mean),)


def to_torch(fitted: Fitted) -> Any:
    """The module, in float32 if that keeps the scores' digits."""
    require("torch", "torch", "to_torch")
    from gpupca._backends import torch_module

    if fitted.missing == "impute":
        _warn("The module does not impute: a row with a gap gets scores that are NaN.")
    terms = terms_of(fitted)
    if suits_float32(fitted):
        for name in terms.keys() - {"positions", "na"}:
            with np.errstate(over="ignore"):  # a bound past the type's range is no bound
                terms[name] = terms[name].astype(np.float32)
    return torch_module.Scores(terms, _input_shape(fitted))


def is_traceable(fitted: Fitted, X: Array, feature_axes: int | None) -> bool:
    """Whether `trace_scores` gives the scores. Anything else is run outside the graph."""
    if fitted.missing == "impute":
        return False
    shape = _input_shape(fitted)
    takes_axes = bool(fitted.feature_shape) or feature_axes is not None or X.ndim <= 2
    has_same_axes = feature_axes in (None, len(shape))
    return takes_axes and has_same_axes and tuple(X.shape[-len(shape) :]) == shape


def trace_scores(fitted: Fitted, X: Array, dtype: Precision | None) -> Array:
    """The scores of a tensor under torch.compile, with no break in the graph."""
    from gpupca._backends import torch_module

    return torch_module.trace_scores(X, terms_of(fitted), _input_shape(fitted), dtype)
