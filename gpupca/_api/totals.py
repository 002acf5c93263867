"""What `Moments` holds: a summary of rows, and what kind of rows they were."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpupca._accuracy.contract import Contract
from gpupca._backends import (
    FLOAT64,
    HOST,
    REUSED_BYTES,
    Backend,
    Element,
    HostArray,
    is_wider,
)
from gpupca._core.moments import Summary
from gpupca._errors import InputError
from gpupca._inputs import no_texts_here
from gpupca._options import FitOptions
from gpupca._rows import origin as origins
from gpupca._rows.dimensions import Dimension, conflict
from gpupca._rows.layout import Provenance
from gpupca._rows.matrix import Shape
from gpupca._rows.scan import NoWeight, PassLog
from gpupca._rows.source import Source, refuse_too_few
from gpupca._solve import factoring
from gpupca._solve.one_pass import take_moments


class Totals(NamedTuple):
    """It never changes. The defaults stand for no rows, of any columns."""

    summary: Summary | None = None
    result_backend: Backend = HOST
    element: Element = FLOAT64
    n_features: int = 0
    names: tuple[str, ...] | None = None
    origin: HostArray | None = None
    """Near the columns whose values had more digits than float64, and zero for the others."""
    feature_shape: Shape = ()
    batch_item: str = ""
    dimensions: tuple[Dimension, ...] = ()

    @classmethod
    def like(cls, source: Source) -> Totals:
        """Of no rows, with this source's columns."""
        return cls(
            result_backend=source.result_backend,
            element=source.element,
            n_features=source.n_features,
            names=source.names,
            feature_shape=source.provenance.feature_shape,
            batch_item=source.provenance.batch_item,
            dimensions=source.provenance.dimensions,
        )

    def with_rows(self, source: Source) -> Totals:
        """With the summary of this source in place of any other."""
        try:
            with source.backend.active():
                summary = take_moments(source, PassLog(fewest_rows=0))
        except NoWeight:
            return self._replace(summary=None, origin=source.origin)
        if not self.result_backend.is_gpu:
            source.backend.give_back_memory(beyond=REUSED_BYTES)
        if source.origin is not None:
            summary = _with_origin(summary, source.origin)
        return self._replace(summary=summary, origin=source.origin)

    @property
    def weight(self) -> float:
        return 0.0 if self.summary is None else self.summary.weight

    def nonempty(self) -> Summary:
        if self.summary is None:
            raise InputError("These moments are of no rows. Merge them with some that are not.")
        return self.summary

    def as_source(self, options: FitOptions) -> Source:
        """For `fit`, whose options must not be ones that only the rows could take."""
        if options.missing_codes:
            raise no_texts_here(options.missing_codes)
        if options.weights is not None:
            raise InputError("Moments are already weighted. Pass weights to Moments.of instead.")
        if options.sample_dims or options.feature_axes not in (None, len(self.feature_shape) or 1):
            raise InputError("Moments are already flat. Pass feature_axes as they are taken.")
        if not self.n_features:
            raise InputError("These moments are of no rows. Add some first.")
        if self.summary is None:
            refuse_too_few(0)
        origin = self.origin if options.center else None
        return Source(
            n_rows=None,
            n_features=self.n_features,
            element=self.element,
            result_backend=self.result_backend,
            moments=self.summary,
            names=self.names,
            provenance=Provenance(
                batch_item=self.batch_item,
                feature_shape=self.feature_shape,
                dimensions=self.dimensions,
            ),
            find_origin=lambda: origin,
        )

    def require_same_columns(self, other: Totals) -> None:
        if not (self.n_features and other.n_features):
            return
        if not (self.names and other.names) and conflict(self.dimensions, other.dimensions):
            raise InputError(
                "Cannot merge moments whose dimensions or coordinates differ. Give the DataArrays "
                "the same ones, in the same order, or pass each to Moments.add, which matches them."
            )
        mine: Any = self.n_features
        theirs: Any = other.n_features
        if self.names and other.names:
            mine = sorted(self.names)
            theirs = sorted(other.names)
        elif len(self.feature_shape) > 1 and len(other.feature_shape) > 1:
            mine = self.feature_shape
            theirs = other.feature_shape
        if mine != theirs:
            raise InputError(
                f"Cannot merge moments of different columns: {mine} and {theirs}. Give every "
                "batch the same columns."
            )

    def merge(self, other: Totals) -> Totals:
        self.require_same_columns(other)
        if not self.n_features:
            return other
        if self.summary is None or other.summary is None:
            return self if other.summary is None else other
        # The narrower data sets the contract: its scatter matrix has no more digits to give.
        element = self.element
        if is_wider(element.precision, other.element.precision):
            element = other.element
        backend = self.summary.backend
        with backend.active():
            added = other.summary.on(backend)
            origin = other.origin
            if self.names and other.names and self.names != other.names:
                position = {name: index for index, name in enumerate(other.names)}
                order = np.array([position[name] for name in self.names])
                added = added.of_columns(order)
                origin = None if origin is None else origin[order]
            contract = Contract.of(element.precision, None)
            merged = factoring.merge(contract, self.summary.copied(), added)
        return self._replace(
            summary=merged,
            element=element,
            names=self.names or other.names,
            origin=origins.combined(self.origin, origin),
            feature_shape=max(self.feature_shape, other.feature_shape, key=len),
            dimensions=self.dimensions or other.dimensions,
        )


def _with_origin(summary: Summary, origin: HostArray) -> Summary:
    """The origin becomes the shift, because adding the two would round the mean."""
    moved = origin != 0
    return summary._replace(
        shift=np.where(moved, origin, summary.shift),
        offset=np.where(moved, summary.mean, summary.offset),
    )
