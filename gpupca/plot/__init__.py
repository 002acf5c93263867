"""Plots of a fitted model, on matplotlib (the ``plot`` extra).

Each function draws on ``ax``, or on a new pyplot figure, and returns the Axes. Components are
numbered from 1, as in their names.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import InputError, Model
from gpupca._errors import require
from gpupca.plot import _panels as panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["biplot", "loadings", "outliers", "scores", "scree"]


def scree(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot each component's share of the variance, and their running total on a second axis.

    Parameters
    ----------
    model : Model
    ax : matplotlib.axes.Axes, optional
    """
    on_cpu, ax = _on_cpu(model), _axes(ax)
    panels.scree(ax, on_cpu)
    return ax


def scores(
    model: Model,
    X: Any,
    labels: Any = None,
    *,
    components: int | Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot rows on two components, or on one against their row number.

    Parameters
    ----------
    model : Model
    X : as for `Model.transform`
        The data, not its scores.
    labels : array of shape (N,), optional
        Colours the rows: groups get a legend, and numbers or dates of many values a colour bar.
    components : int or pair of int, optional
        By default (1, 2), or 1 if the model has no more.
    ax : matplotlib.axes.Axes, optional
    """
    on_cpu = _on_cpu(model)
    chosen = _positions(model, components, default=2)
    if len(chosen) > 2:
        raise InputError(f"A plot of scores shows one or two components, not {len(chosen)}.")
    values = _scores(model, X, chosen)
    colouring, ax = _colouring(labels, len(values)), _axes(ax)
    panels.scores(ax, on_cpu, values, chosen, *colouring)
    return ax


def biplot(
    model: Model,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    n_features: int | None = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores, with an arrow for each feature's loadings, which the top axis measures.

    Parameters
    ----------
    model, X, labels : as for `scores`
    components : pair of int
    n_features : int or None
        How many of the longest arrows to draw. None draws all.
    ax : matplotlib.axes.Axes, optional
    """
    on_cpu = _on_cpu(model)
    if model.n_components < 2 or len(chosen := _positions(model, components, default=2)) != 2:
        raise InputError(
            "A biplot needs two components. Fit and name two, or use plot.scores and plot.loadings."
        )
    count, values = _feature_count(n_features), _scores(model, X, chosen)
    colouring, ax = _colouring(labels, len(values)), _axes(ax)
    panels.scores(ax, on_cpu, values, chosen, *colouring)
    panels.arrows(ax, on_cpu, values, chosen, count)
    return ax


def loadings(
    model: Model,
    *,
    components: int | Sequence[int] | None = None,
    n_features: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot the loadings as a heat map, with a row for each feature.

    Parameters
    ----------
    model : Model
    components : int or sequence of int, optional
        By default, the first five.
    n_features : int or None
        How many features to show, taking the strongest of each component in turn. None shows all.
    ax : matplotlib.axes.Axes, optional
    """
    on_cpu, count = _on_cpu(model), _feature_count(n_features)
    chosen, ax = _positions(model, components, default=5), _axes(ax)
    panels.loadings(ax, on_cpu, chosen, count)
    return ax


def outliers(
    model: Model, X: Any, names: Any = None, *, alpha: float = 0.01, ax: Axes | None = None
) -> Axes:
    """Plot Hotelling's T-squared against the residual Q, with their control limits.

    Needs the ``stats`` extra too.

    Parameters
    ----------
    model : Model
        With fewer components than features, so that there is a residual.
    X, alpha : as for `Model.outliers`
    names : array of shape (N,), optional
        What to write beside the five worst rows. By default their numbers, from 0.
    ax : matplotlib.axes.Axes, optional
    """
    on_cpu = _on_cpu(model)
    if model.n_components == model.n_features or not model.total_variance:
        raise InputError(
            "The model keeps all of the variance, so every residual Q is zero. Keep fewer "
            "components, as with model.truncate(2)."
        )
    found = model.outliers(X, alpha)
    t_squared, q = (np.atleast_1d(_to_numpy(part)) for part in (found.t_squared, found.q))
    names, ax = _one_per_row("names", names, len(q)), _axes(ax)
    panels.outliers(ax, on_cpu, dataclasses.replace(found, t_squared=t_squared, q=q), names)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot", "gpupca.plot").subplots(layout="constrained")[1]


def _on_cpu(model: Model) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"Plots take the result of gpupca.fit first, not {type(model).__name__}.")
    return model.to("cpu")


def _to_numpy(values: Any) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except (TypeError, RuntimeError):  # arrays on a GPU are only copied when asked outright
        return np.from_dlpack(values, device="cpu")


def _scores(model: Model, X: Any, chosen: list[int]) -> NDArray[Any]:
    result = model.truncate(max(chosen) + 1).transform(X)
    blocks = result if isinstance(result, list | Iterator) else [result]
    parts = [np.atleast_2d(_to_numpy(block))[:, chosen] for block in blocks]
    return np.concatenate([np.empty((0, len(chosen))), *parts])


def _positions(model: Model, components: Any, default: int) -> list[int]:
    k = model.n_components
    if components is None:
        return list(range(min(default, k)))
    numbers = np.ravel(components)
    if numbers.dtype.kind not in "iu" or not numbers.size or numbers.min() < 1 or numbers.max() > k:
        raise InputError(
            f"components={components!r} is not valid. This model's are numbered from 1 to {k}."
        )
    return (numbers - 1).tolist()


def _feature_count(count: int | None) -> int | None:
    if count is not None and not (isinstance(count, Integral) and count > 0):
        raise InputError(f"n_features must be a positive integer, or None for all, not {count!r}.")
    return count


def _one_per_row(name: str, given: Any, n_rows: int) -> NDArray[Any] | None:
    if given is None:
        return None
    values = _to_numpy(given)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"{name} has shape {values.shape}. Give one for each row ({n_rows:,}).")
    return values.ravel()


def _colouring(labels: Any, n_rows: int) -> tuple[NDArray[Any] | None, str]:
    """The labels, and the name of the series that held them."""
    values = _one_per_row("labels", labels, n_rows)
    if values is not None and str(getattr(labels, "dtype", "")) == "category":
        values = values.astype(object)
    name = getattr(labels, "name", None)
    return values, name if isinstance(name, str) else ""
