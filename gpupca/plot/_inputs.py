"""Checks the arguments of the plots, and brings them to NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, InputError, Model
from gpupca._errors import require
from gpupca._io import open_with_defaults
from gpupca._io.source import table_defaults
from gpupca.plot._colours import Labels
from gpupca.plot._names import MOST_NAMED
from gpupca.plot._text import as_texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PerRow = Sized
"""A value for each row: a list, a series, or a vector of any array library."""

_USUAL_LEVEL = 0.95  # the convention, and what `scores` documents


def axes(ax: Axes | None) -> Axes:
    """The given Axes, or those of a new figure."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot", "gpupca.plot")
        return pyplot.figure(layout="constrained").subplots()
    return ax


def on_cpu(model: Model) -> Model:
    """The model, with NumPy arrays."""
    if not isinstance(model, Model):
        raise InputError(f"Plots take the result of gpupca.fit first, not {type(model).__name__}.")
    return model.to("cpu")._flat()


def to_numpy(values: Any) -> NDArray[Any]:
    """An array of any library, on the host."""
    try:
        return np.asarray(values)
    except (TypeError, RuntimeError):  # arrays on a GPU are only copied when asked outright
        return np.from_dlpack(values, device="cpu")


def scores_on(model: Model, X: Any, components: list[int]) -> NDArray[Any]:
    """The scores of all rows of X, with a column for each of these components."""
    result = model.truncate(max(components) + 1).transform(X)
    batches = result if isinstance(result, list | Iterator) else [result]
    chosen = [np.atleast_2d(to_numpy(batch))[:, components] for batch in batches]
    return np.concatenate([np.empty((0, len(components))), *chosen])


def component_indices(model: Model, components: Any, default_count: int) -> list[int]:
    """From the user's numbers, which start at 1, to indices."""
    k = model.n_components
    if components is None:
        return list(range(min(default_count, k)))
    numbers = np.ravel(components)
    are_integers = numbers.size > 0 and numbers.dtype.kind in "iu"
    if not are_integers or numbers.min() < 1 or numbers.max() > k:
        raise InputError(
            f"components={components!r} is not valid. This model's are numbered from 1 to {k}."
        )
    return (numbers - 1).tolist()


def component_pair(model: Model, components: Any, plot_name: str) -> list[int]:
    """The indices of the two components that span a plot."""
    if model.n_components < 2 or np.size(components) != 2:
        raise InputError(
            f"{plot_name} needs two components. Fit and name two, or use plot.scores and "
            "plot.loadings."
        )
    return component_indices(model, components, default_count=2)


def check_feature_count(count: int | None) -> None:
    """Refuse an ``n_features`` that is not a count."""
    if count is not None and not (isinstance(count, Integral) and count > 0):
        raise InputError(f"n_features must be a positive integer, or None for all, not {count!r}.")


def one_per_row(argument: str, given: Any, n_rows: int) -> NDArray[Any]:
    """The argument as a vector, which must have an entry for each row."""
    values = to_numpy(given)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{argument} has shape {values.shape}. Give one for each row ({n_rows:,})."
        )
    return values.ravel()


def row_labels(labels: Any, n_rows: int) -> Labels | None:
    """What colours the rows, titled by the name of the series that held it."""
    if labels is None:
        return None
    values = one_per_row("labels", labels, n_rows)
    if str(getattr(labels, "dtype", "")) == "category":  # groups, even if they are numbers
        values = values.astype(object)
    name = getattr(labels, "name", None)
    return Labels(values=values, title=name if isinstance(name, str) else "")


def row_names(names: Any, model: Model, X: Any, n_rows: int) -> NDArray[Any] | None:
    """The names that were given, or else those that a small file or a frame's index holds."""
    if names is False:
        return None
    if names is not None:
        return one_per_row("names", names, n_rows)
    if is_files(X):
        return _names_in_files(model, X) if 0 < n_rows <= MOST_NAMED else None
    if not _has_index(X) or (X.index.dtype.kind in "iu" and X.index.name is None):
        return None
    return index_of(X)


def is_files(X: Any) -> bool:
    """Whether the data is a path or open files."""
    return isinstance(X, str | PathLike | Files)


def _names_in_files(model: Model, paths: Any) -> NDArray[Any] | None:
    files = open_with_defaults(paths, table_defaults(model._projector.expected))
    if model.feature_names:
        files = files.select(model.feature_names)
    batches = list(files.batches(MOST_NAMED, labels=True))
    for name in files.label_names:
        texts = [text for batch in batches for text in as_texts(batch.labels[name])]
        if len(set(texts)) == len(texts):
            return np.array(texts, object)
    return None


def _has_index(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2 and hasattr(X.index, "to_numpy")


def index_of(X: Any) -> NDArray[Any] | None:
    """The index of a frame in memory, as text. None for other data."""
    if not _has_index(X):
        return None
    return np.asarray(X.index.to_flat_index().astype(str).to_numpy())


def ellipse_level(ellipses: Any, labels: Labels | None, n_components: int) -> float | None:
    """The share of each group that its ellipse holds. None for no ellipses."""
    if ellipses is False or ellipses is None:
        return None
    level = _USUAL_LEVEL if ellipses is True else ellipses
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"ellipses must be True, False or a share such as 0.9, not {ellipses!r}.")
    if n_components != 2:
        raise InputError("Ellipses need two components. Fit and name two, or leave ellipses out.")
    if labels is not None and labels.is_quantity:
        raise InputError(
            "Ellipses need groups, and these labels are a quantity with many values. Bin them, "
            "or pass them as text."
        )
    return float(level)
