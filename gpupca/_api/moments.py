"""Summaries of data that can be merged and then fitted."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca import _arguments
from gpupca._accuracy.contract import Contract
from gpupca._backends import HOST, Array, Backend, Element, HostArray, deliver, take
from gpupca._core.moments import Summary
from gpupca._core.scaling import LEAST_WEIGHT
from gpupca._errors import InputError
from gpupca._model.model import placed
from gpupca._planner import plan
from gpupca._solvers.linalg import one_pass
from gpupca._sources import origin as origins
from gpupca._sources.base import NoWeight
from gpupca._sources.inputs import open_rows


@dataclass(frozen=True, repr=False, eq=False)
class Moments:
    """The row count, mean and covariance of some data, in O(p^2) memory.

    Moments of separate batches merge into exactly those of the whole, and `fit` accepts the
    result in place of the data, under the same accuracy contract.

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
        rows = open_rows(X, use_origin=True)
        rows.weights = _arguments.weights_for(rows, weights)
        rows.fewest_rows = 0
        try:
            with rows.backend.active():
                summary: Summary | None = plan.safe_summary(rows)
        except NoWeight:
            summary = None
        if summary is not None and rows.origin is not None:
            summary = _with_origin(summary, rows.origin)
        return cls(
            summary, rows.result_backend, rows.element, rows.n_features, rows.names, rows.origin
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Moments:
        return self  # immutable

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(
            state["_result_backend"], type(HOST)
        ):  # results are read-only only on HOST itself
            state = state | {"_result_backend": HOST}
        # Leaving the block waits for the upload that unpickling began, if there is one.
        with state["_summary"].backend.active() if state["_summary"] else nullcontext():
            vars(self).update(state)

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows together. Named columns are matched by name."""
        if not isinstance(other, Moments):
            raise InputError("merge takes another Moments. Use merge(Moments.of(X)).")
        mine, theirs = self.feature_names, other.feature_names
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
        return placed(self._nonempty().mean, self._result_backend)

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
