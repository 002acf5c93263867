"""Summaries of data that can be added to, merged and then fitted."""

from __future__ import annotations

import math
import threading
from typing import Any

from gpupca import _options
from gpupca._api.totals import Totals
from gpupca._backends import Array, Element, copied, deliver, to_host
from gpupca._core.moments import LEAST_WEIGHT, Summary
from gpupca._errors import InputError, Option
from gpupca._inputs import open_source
from gpupca._model.results import (
    copy_for_user,
    describe_backend,
    refuse_newer_pickle,
    restore_backend,
)
from gpupca._options import ColumnsGiven, Weights
from gpupca._prepare.drop import without_weightless
from gpupca._rows.derived import ENOUGH_ROWS_PER_COLUMN, BatchJoiner, join_batches
from gpupca._rows.dimensions import Dimension
from gpupca._rows.layout import Layout
from gpupca._rows.matrix import bytes_of
from gpupca._rows.nonfinite import refuse_nonfinite
from gpupca._rows.selection import ColumnChoice
from gpupca._rows.source import Batch, Source, widened

PICKLE_VERSION = 1
# The entries of a pickle that are fields of the summary as they stand.
SAVED_SUMMARY_FIELDS = ("form", "n_rows", "weight", "shift", "offset", "magnitudes", "shifted_mean")
MOST_WAITING_BYTES = 32 << 20  # chosen: of small batches that wait to be summarised together
ENOUGH_WAITING_BYTES = 512 << 10  # chosen: less than for a stream, as each layer may keep its own
REMEDY = "Remove or fill it, or give its row weight zero."


class Moments:
    """The row count, mean and covariance of some data, in O(p^2) memory.

    Moments of separate batches merge into exactly those of the whole, and `fit` accepts the
    result in place of the data, under the same accuracy contract. ``Moments()`` is of no rows.
    Only `add` changes one.

    Examples
    --------
    >>> total = Moments.of(first_batch).merge(Moments.of(second_batch))
    >>> total.add(third_batch)
    >>> model = gpupca.fit(total, 10)
    """

    def __init__(self) -> None:
        self._start_from(Totals())

    def _start_from(self, totals: Totals) -> Moments:
        self._merged = totals
        self._waiting = BatchJoiner(ENOUGH_WAITING_BYTES)
        self._lock = threading.RLock()  # hooks may run in several threads
        return self

    @classmethod
    def of(
        cls,
        X: object,
        *,
        weights: Weights = None,
        feature_axes: int | None = None,
        columns: ColumnsGiven = None,
    ) -> Moments:
        """Summarise some rows, in one pass.

        Parameters
        ----------
        X : any input of `fit`
            It may have one row or none.
        weights : array, key or index, optional
            How many times each row counts, as in `fit`.
        feature_axes : int, optional
            How many of an array's last axes are features, as in `fit`.
        columns : names, key or index, optional
            Unlike that of `fit`, this only names columns, or the item of a batch that has the rows.

        Returns
        -------
        Moments
            The row count, mean and covariance of `X`.
        """
        source, kind = _open(X, weights, feature_axes, columns)
        return cls()._start_from(kind.with_rows(source))

    def add(
        self,
        X: object,
        *,
        weights: Weights = None,
        feature_axes: int | None = None,
        columns: ColumnsGiven = None,
    ) -> None:
        """Add rows in place, as from a forward hook. The arguments are those of `of`.

        No gradient is kept, and the work stays on the rows' device. Small batches are copied, and
        summarised together. Rows that are refused change nothing.
        """
        source, kind = _open(X, weights, feature_axes, columns, self._merged.dimensions)
        with self._lock:
            self._merged.require_same_columns(kind)
            if source.values is not None and self._may_wait(source):
                self._wait(source, kind)
            else:
                self._merged = self._totals().merge(kind.with_rows(source))

    def _may_wait(self, source: Source) -> bool:
        is_plain = source.density is None and source.origin is None and source.names is None
        has_rows = bool(source.n_rows) and (source.weights is None or source.weights.any())
        if not (is_plain and has_rows):
            return False
        size = bytes_of(source.values)
        is_long = (source.n_rows or 0) >= ENOUGH_ROWS_PER_COLUMN * source.n_features
        return size < (ENOUGH_WAITING_BYTES if is_long else MOST_WAITING_BYTES)

    def _wait(self, source: Source, kind: Totals) -> None:
        backend = source.backend
        with backend.active():
            if source.element.is_float and not backend.all_finite(source.values):
                refuse_nonfinite(source.whole(), REMEDY)
            values = copied(source.values)  # the next layer may overwrite them
        batch = Batch(backend, values, widened(source.weights))
        if not self._waiting.takes(batch):
            self._totals()
        if not self._merged.n_features:
            self._merged = kind
        self._waiting.add(batch)
        if self._waiting.is_worth_a_merge or self._waiting.size >= MOST_WAITING_BYTES:
            self._totals()

    def _totals(self) -> Totals:
        """Of all the rows, those that were waiting too. A failure loses none of them."""
        with self._lock:
            if batches := self._waiting.batches:
                with batches[0].backend.active():
                    rows = join_batches(batches)
                source = Source.of(rows.values, rows.backend, weights=rows.weights)
                added = self._merged._replace(element=source.element).with_rows(source)
                self._merged = self._merged.merge(added)
                self._waiting = BatchJoiner(ENOUGH_WAITING_BYTES)
            return self._merged

    def merge(self, other: Moments) -> Moments:
        """New moments, of both sets of rows together. Named columns are matched by name."""
        if not isinstance(other, Moments):
            raise InputError("merge takes another Moments. Use merge(Moments.of(X)).")
        return Moments()._start_from(self._totals().merge(other._totals()))

    def __copy__(self) -> Moments:
        """Neither totals nor waiting batches ever change, so the two share them."""
        with self._lock:
            copy = Moments()._start_from(self._merged)
            copy._waiting = self._waiting.copied()
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Moments:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """The saved form, of plain values and NumPy arrays. See docs/model-format.md."""
        totals = self._totals()
        return {
            "format_version": PICKLE_VERSION,
            "n_features": totals.n_features,
            "feature_names": totals.names,
            "feature_shape": totals.feature_shape,
            "batch_item": totals.batch_item,
            "dimensions": [(each.name, each.coordinates) for each in totals.dimensions],
            "element": (totals.element.name, totals.element.size),
            "origin": totals.origin,
            "results": describe_backend(totals.result_backend),
            "summary": None if totals.summary is None else _save_summary(totals.summary),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        refuse_newer_pickle(saved, PICKLE_VERSION)
        totals = Totals(
            summary=None if saved["summary"] is None else _restore_summary(saved["summary"]),
            result_backend=restore_backend(saved["results"]),
            element=Element(*saved["element"]),
            n_features=saved["n_features"],
            names=saved["feature_names"],
            origin=saved["origin"],
            feature_shape=saved.get("feature_shape", ()),
            batch_item=saved.get("batch_item", ""),
            dimensions=tuple(Dimension(*each) for each in saved.get("dimensions", ())),
        )
        self._start_from(totals)

    @property
    def n_features(self) -> int:
        """The number of columns. It is 0 until a first batch has been added."""
        return self._merged.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the columns, if the data had any."""
        return self._merged.names

    @property
    def n_samples(self) -> float:
        """The number of rows, or the sum of their weights."""
        with self._lock:
            weight = self._merged.weight + self._waiting.weight
        return int(weight) if weight.is_integer() else weight

    @property
    def mean(self) -> Array:
        """(p,): the mean of each column."""
        totals = self._totals()
        return copy_for_user(totals.nonempty().mean, totals.result_backend)

    @property
    def covariance(self) -> Array:
        """(p, p), with divisor N - 1."""
        summary = self._totals().nonempty()
        if summary.weight < LEAST_WEIGHT:
            raise InputError("A covariance needs at least 2 rows. Merge these moments with more.")
        with summary.backend.active():
            if summary.form == "factor":  # divide first, to keep the squares in range
                root = summary.matrix / math.sqrt(summary.weight - 1)
                half = root.T @ root / 2
            else:
                half = summary.matrix / (2 * summary.weight - 2)
            return deliver(half + half.T, self._merged.result_backend)

    def __repr__(self) -> str:
        return f"<Moments of {self.n_samples:,} rows x {self.n_features:,} features>"


def _open(
    X: Any, weights: Any, feature_axes: Any, columns: Any, dimensions: tuple[Dimension, ...] = ()
) -> tuple[Source, Totals]:
    """The rows that count, and totals of none of them."""
    layout = Layout(
        use_origin=True,
        columns=None if columns is None else ColumnChoice.of(columns),
        feature_axes=_options.feature_axes(feature_axes),
        weights=weights,
        dimensions=dimensions,
    )
    source = without_weightless(open_source(X, layout), None)
    shape = source.provenance.feature_shape
    if layout.columns is not None and source.selection is None:
        raise InputError(
            "Moments cannot remember a choice of positions. Take those of every column, and pass ",
            Option("columns", function="fit"),
            ".",
        )
    if feature_axes is not None and not shape:
        shape = (source.n_features,)
    return source, Totals.like(source)._replace(feature_shape=shape)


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


# Pickles then use the public name, which does not move.
Moments.__module__ = "gpupca"
