"""The estimator's fit, and its saved form."""

from __future__ import annotations

import functools
from numbers import Integral
from typing import Any

import array_api_compat as compat
import numpy as np

from gpupca import _options
from gpupca._api.fit import fit
from gpupca._api.model import Model
from gpupca._api.moments import Moments
from gpupca._errors import InputError
from gpupca._model.results import refuse_newer_pickle
from gpupca.sklearn._edits import FittedArrays
from gpupca.sklearn._ppca import Normal, likeliest_rank

PICKLE_VERSION = 2


class DeferredFit:
    """A fit that is made when first needed, so that adding a batch costs no eigensolve."""

    def __init__(self, data: Any, wanted: Any, **options: Any) -> None:
        self._data = data
        self.wanted = wanted
        self._options = options
        n, p = (data.n_samples, data.n_features) if isinstance(data, Moments) else data.shape
        count = int(wanted) if isinstance(wanted, Integral) else 0
        if isinstance(wanted, bool) or count > p:
            raise InputError(
                f"n_components={wanted!r} is not valid. Give a count from 0 to n_features={p}."
            )
        self.shortfall = ""
        """Why these rows are too few, if they are."""
        if n < 2:
            self.shortfall = f"PCA needs at least 2 rows, and has n_samples={n}. Check the data."
        elif n < count:
            self.shortfall = f"n_components={count} is more than n_samples={n}. Ask for fewer."
        elif wanted == "mle" and n < p:
            self.shortfall = (
                "n_components='mle' is only supported if n_samples >= n_features, and "
                f"{n} < {p}. Ask for a count or a share of the variance."
            )

    def save(self) -> dict[str, Any]:
        """What a pickle holds. See docs/model-format.md."""
        is_solved = "normal" in vars(self)
        return {
            "format_version": PICKLE_VERSION,
            "moments": self._data,
            "n_components": self.wanted,
            "options": self._options,
            "shortfall": self.shortfall,
            "model": self.normal.model if is_solved else None,
            "edits": self.arrays.edits() if is_solved else {},
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> DeferredFit:
        refuse_newer_pickle(saved, PICKLE_VERSION)
        self = cls.__new__(cls)
        self._data = saved["moments"]
        self.wanted = saved["n_components"]
        self._options = saved["options"]
        self.shortfall = saved["shortfall"]
        if saved["model"] is not None:
            self.normal = self._normal_of(saved["model"])
        for name, values in saved.get("edits", {}).items():
            self.arrays.set(name, values)
        return self

    def check_options(self) -> None:
        """Refuse a bad device or scale now, not after the last of many batches."""
        _options.scale(self._options["scale"], self._data.n_features, None)
        fit(np.eye(2), 1, device=self._options["device"])

    @functools.cached_property
    def normal(self) -> Normal:
        if self.shortfall:
            raise InputError(self.shortfall)
        if self.wanted == "mle":
            model = fit(self._data, **self._options)
            model = model.truncate(likeliest_rank(model))
        else:
            model = fit(self._data, 1 if self.wanted == 0 else self.wanted, **self._options)
        if not isinstance(self._data, Moments):
            self._data = None  # the user's rows must not be kept alive, or pickled
        return self._normal_of(model)

    @functools.cached_property
    def arrays(self) -> FittedArrays:
        return FittedArrays(self.normal.model, self.normal.k)

    def _normal_of(self, model: Model) -> Normal:
        return Normal(model, 0 if self.wanted == 0 else model.n_components)

    def moments(self) -> Moments:
        """Of the rows so far. A model that dropped no component holds as much as they do."""
        if isinstance(self._data, Moments):
            return self._data
        model = self.normal.model
        host = model.to("cpu")
        n = int(model.n_samples or 0)
        rank = min(n - 1, model.n_features)
        if model.n_components < rank:
            raise InputError(
                "partial_fit cannot continue from fit, which dropped some components of its rows. "
                "Give every batch, the first too, to partial_fit of a new estimator."
            )
        # These rank + 1 weighted rows have the same count, mean and scatter as the data.
        weights = np.append(np.ones(rank), n - rank)
        roots = np.sqrt(weights)[:, None]
        contrasts = np.linalg.qr(roots, mode="complete").Q[:, 1:] / roots
        lengths = np.sqrt(host.explained_variance[:rank] * (n - 1))
        rows = host.mean + (contrasts * lengths) @ host.components[:rank] * host.scale
        like = model.mean
        xp = compat.array_namespace(like)
        device = compat.device(like)
        return Moments.of(xp.asarray(rows, dtype=like.dtype, device=device), weights=weights)
