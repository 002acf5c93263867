"""Summaries of data that can be merged and then fitted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca import _arguments
from gpupca._accuracy.contract import Contract
from gpupca._backends import Array, Backend, Element, HostArray, deliver, take, to_host
from gpupca._core.moments import Summary
from gpupca._core.scaling import LEAST_WEIGHT
from gpupca._errors import InputError
from gpupca._model.results import (
    copy_for_user,
    describe_backend,
    refuse_newer_pickle,
    restore_backend,
)
from gpupca._planner.summaries import take_moments
from gpupca._solvers.linalg import one_pass
from gpupca._sources import origin as origins
from gpupca._sources.inputs import open_source
from gpupca._sources.scan import NoWeight, Tally
from gpupca._sources.source import Opening

PICKLE_VERSION = 1
# The entries of a pickle that are fields of the summary as they stand.
SAVED_SUMMARY_FIELDS = ("form", "n_rows", "weight", "shift", "offset", "magnitudes", "shifted_mean")


@dataclass(frozen=True, repr=False, eq=False)
class Moments:
    """The row count, mean and covariance of some data, in O(p^2) memory.

    Moments of separate batches merge into exactly those of the whole, and `fit` accepts the
    result in place of the data, under the same accuracy contract.

    Attributes
    ----------
    n_features : int
        The number of columns.
    feature_names : tuple of str or None
        Their names, if the data had any.

    Examples
    --------
    >>> total = Moments.of(first_batch).merge(Moments.of(second_batch))
    >>> model = gpupca.fit(total, 10)
    """

    _summary: Summary | None
    _result_backend: Backend
    _element: Element
    n_features: int
    feature_names: tuple[str, ...] | None
    _origin: HostArray | None = None
    """Near the columns whose values had more digits than float64, and zero for the others."""

    @classmethod
    def of(cls, X: Any, *, weights: Any = None) -> Moments:
        """Summarise, in one pass, any input that `fit` takes. It may have one row or none."""
        source = _arguments.weighted(open_source(X, Opening(use_origin=True)), weights)
        try:
            with source.backend.active():
                summary: Summary | None = take_moments(source, Tally(fewest_rows=0))
        except NoWeight:
            summary = None
        origin = source.origin
        if summary is not None and origin is not None:
            summary = _with_origin(summary, origin)
        return cls(
            summary, source.result_backend, source.element, source.n_features, source.names, origin
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Moments:
        return self  # immutable

    def __getstate__(self) -> dict[str, Any]:
        """The saved form, of plain values and NumPy arrays. See docs/model-format.md."""
        return {
            "format_version": PICKLE_VERSION,
            "n_features": self.n_features,
            "feature_names": self.feature_names,
            "element": (self._element.name, self._element.size),
            "origin": self._origin,
            "results": describe_backend(self._result_backend),
            "summary": None if self._summary is None else _save_summary(self._summary),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        refuse_newer_pickle(saved, PICKLE_VERSION)
        vars(self).update(
            _summary=None if saved["summary"] is None else _restore_summary(saved["summary"]),
            _result_backend=restore_backend(saved["results"]),
            _element=Element(*saved["element"]),
            n_features=saved["n_features"],
            feature_names=saved["feature_names"],
            _origin=saved["origin"],
        )

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows together. Named columns are matched by name."""
        if not isinstance(other, Moments):
            raise InputError("merge takes another Moments. Use merge(Moments.of(X)).")
        mine = self.feature_names
        theirs = other.feature_names
        if other.n_features != self.n_features or (mine and theirs and {*mine} != {*theirs}):
            raise InputError(
                f"Cannot merge moments of different columns: {mine or self.n_features} and "
                f"{theirs or other.n_features}. Give every batch the same columns."
            )
        if self._summary is None or other._summary is None:
            return self if other._summary is None else other
        # The narrower data sets the contract: its scatter matrix has no more digits to give.
        element = min(self._element, other._element, key=lambda each: each.precision)
        backend = self._summary.backend
        with backend.active():
            added = other._summary.on(backend)
            origin = other._origin
            if mine and theirs and mine != theirs:
                position = {name: index for index, name in enumerate(theirs)}
                order = np.array([position[name] for name in mine])
                added = _reordered(added, order)
                origin = None if origin is None else origin[order]
            merged = one_pass.merge(
                Contract.of(element.precision, None), self._summary.copied(), added
            )
        origin = origins.combined(self._origin, origin)
        return Moments(
            merged, self._result_backend, element, self.n_features, mine or theirs, origin
        )

    def _nonempty(self) -> Summary:
        if self._summary is None:
            raise InputError("These moments are of no rows. Merge them with some that are not.")
        return self._summary

    @property
    def n_samples(self) -> float:
        """The number of rows, or the sum of their weights."""
        weight = 0.0 if self._summary is None else self._summary.weight
        return int(weight) if weight.is_integer() else weight

    @property
    def mean(self) -> Array:
        """(p,): the mean of each column."""
        return copy_for_user(self._nonempty().mean, self._result_backend)

    @property
    def covariance(self) -> Array:
        """(p, p), with divisor N - 1."""
        summary = self._nonempty()
        if summary.weight < LEAST_WEIGHT:
            raise InputError("A covariance needs at least 2 rows. Merge these moments with more.")
        with summary.backend.active():
            if summary.form == "factor":  # divide first, to keep the squares in range
                root = summary.matrix / math.sqrt(summary.weight - 1)
                half = root.T @ root / 2
            else:
                half = summary.matrix / (2 * summary.weight - 2)
            return deliver(half + half.T, self._result_backend)

    def __repr__(self) -> str:
        return f"<Moments of {self.n_samples:,} rows x {self.n_features:,} features>"


def _save_summary(summary: Summary) -> dict[str, Any]:
    saved = {name: getattr(summary, name) for name in SAVED_SUMMARY_FIELDS}
    saved["device"] = "cuda" if summary.backend.is_gpu else "cpu"
    with summary.backend.active():
        saved["matrix"] = to_host(summary.matrix)
    return saved


def _restore_summary(saved: dict[str, Any]) -> Summary:
    backend = restore_backend(saved)
    fields = {name: saved[name] for name in SAVED_SUMMARY_FIELDS}
    with backend.active():  # leaving it waits for the upload
        return Summary(backend=backend, matrix=backend.put(saved["matrix"]), **fields)


def _with_origin(summary: Summary, origin: HostArray) -> Summary:
    """The origin becomes the shift, because adding the two would round the mean."""
    moved = origin != 0
    return summary._replace(
        shift=np.where(moved, origin, summary.shift),
        offset=np.where(moved, summary.mean, summary.offset),
    )


def _reordered(summary: Summary, order: Any) -> Summary:
    matrix = take(summary.matrix, order, 1)
    return summary._replace(
        matrix=matrix if summary.form == "factor" else take(matrix, order, 0),
        shift=summary.shift[order],
        offset=summary.offset[order],
        magnitudes=summary.magnitudes[order],
        shifted_mean=summary.shifted_mean[order],
    )
