"""`load`: opening whatever was saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gpupca._api.model import Model
from gpupca._api.models import Models
from gpupca._model.fitted import Fitted

# Storage reads files, so it is imported only when a model is saved or loaded.
if TYPE_CHECKING:
    from gpupca._model.storage import PathOrFile


def load(path: PathOrFile | Mapping[str, Any]) -> Model | Any:
    """Open a model written by `Model.save` or `Models.save`, in this or any earlier release.

    Parameters
    ----------
    path : path, URL, binary file object or mapping
        A file object is left open. A mapping holds the file's entries, as from ``numpy.load``.

    Returns
    -------
    Model or Models
        Whichever was saved. On the CPU, wherever it was fitted, and `to` moves it.

    Raises
    ------
    InputError
        If the file is damaged, is not a model, or is of a newer format.
    """
    from gpupca._model import storage

    fitted = storage.load(path)
    return Model(fitted) if isinstance(fitted, Fitted) else Models(fitted)


# Pickles name it, by a public name that does not move.
load.__module__ = "gpupca"
