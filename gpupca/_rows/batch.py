"""A batch of rows on its way to a kernel, and the search for values that are not numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca._backends import (
    Array,
    Backend,
    HostArray,
    Precision,
    ShiftedRows,
    element_of,
    is_sparse,
    result_backend_of,
    sample,
    sparse,
    take,
    to_host,
)
from gpupca._core.moments import shift_from
from gpupca._errors import NonFiniteError, Option
from gpupca._rows.matrix import rows_of

Locate = Callable[[int], str]
"""Names a row in a message."""

SAMPLE_ROWS = 31  # chosen: their median is near the mean, and they are quick to sort
# Multiples of the golden ratio cover [0, 1) evenly, and in step with no period in the data.
_POSITIONS = np.sort(np.arange(1, SAMPLE_ROWS + 1) * 0.6180339887498949 % 1)

Remedy = str | tuple[str | Option, ...]

FIT_REMEDY = (
    "Remove or fill it, or pass ",
    Option("missing", "drop"),
    " or ",
    Option("missing", "impute"),
    ".",
)


def numbered(row: int) -> str:
    return f"row {row}"


def _after(locate: Locate, start: int, row: int) -> str:
    return locate(start + row)


def offset_by(locate: Locate, start: int) -> Locate:
    return functools.partial(_after, locate, start)


class Batch(NamedTuple):
    """Some rows, as every source gives them and every kernel and formula takes them."""

    backend: Backend
    """Does the work. The values may be elsewhere, and are then moved block by block."""
    values: Array
    weights: HostArray | None = None
    start: int = 0
    locate: Locate = numbered
    """Names a row of this batch in a message."""
    names: tuple[str | int, ...] | None = None
    origin: HostArray | None = None
    """What has been subtracted from each row, for a function that is mapped over the rows."""

    @property
    def n_rows(self) -> int:
        """Rows of positive weight."""
        return self.values.shape[0] if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def precision(self) -> Precision:
        return element_of(self.values.dtype).precision

    @property
    def weight(self) -> float:
        return float(self.values.shape[0] if self.weights is None else self.weights.sum())

    def rows(self, span: slice) -> Batch:
        return self._replace(
            values=rows_of(self.values, span),
            weights=None if self.weights is None else self.weights[span],
            start=self.start + span.start,
            locate=offset_by(self.locate, span.start),
        )

    def shifted(self, shift: HostArray | None) -> ShiftedRows:
        return ShiftedRows(
            self.values, shift, None if self.weights is None else np.sqrt(self.weights)
        )

    def sample(self) -> HostArray:
        """Rows spread over the batch in proportion to their weights, in float64."""
        if self.weights is None:
            indices = (_POSITIONS * self.values.shape[0]).astype(np.intp)
        else:
            running = np.cumsum(self.weights)
            indices = np.searchsorted(running, _POSITIONS * running[-1], side="right")
        return sample(self.values, indices).astype(np.float64, copy=False)

    def shift(self) -> HostArray | None:
        return shift_from(self.sample(), sparse=is_sparse(self.values))

    def rows_with(self, test: str) -> HostArray:
        """Which rows hold a value that passes `test`, "isnan" or "isinf"."""
        values = self.values
        n, p = values.shape
        if not element_of(values.dtype).is_float:
            return np.zeros(n, bool)
        holder = result_backend_of(values)
        xp = holder.xp
        passes = getattr(xp, test)
        with holder.active():
            if is_sparse(values):
                marks = sparse.with_data(values, xp.astype(passes(values.data), xp.float32))
                return to_host(marks @ xp.ones(p, dtype=xp.float32)) > 0
            length = min(each.kernels.block_rows(p, "float64") for each in (holder, self.backend))
            blocks = holder.raw_blocks(values, length)
            return np.concatenate([to_host(xp.any(passes(block), axis=1)) for _, block in blocks])

    def without_gaps(self) -> Batch:
        return self.only(np.flatnonzero(~self.rows_with("isnan")))

    def only(self, kept: HostArray) -> Batch:
        """The rows at these ascending positions, which keep their names in messages."""
        locate = self.locate  # and not the batch, whose values could then not be let go
        if len(kept) == self.values.shape[0]:
            return self
        return self._replace(
            values=take(self.values, kept, 0) if len(kept) else self.values[:0, :],
            weights=None if self.weights is None else self.weights[kept],
            locate=lambda row: locate(int(kept[row])),
        )

    def rows_without_values(self) -> HostArray:
        """Which rows are all NaN."""
        values = to_host(self.values)
        if not is_sparse(values):
            return np.isnan(values).all(axis=1)
        counts = sparse.with_data(values, np.isnan(values.data).astype(np.int64)).sum(axis=1)
        return counts == values.shape[1]

    def refuse_nonfinite(self, remedy: Remedy | None = FIT_REMEDY) -> None:
        """Name the first NaN or infinity, if there is one. With no remedy, NaN is allowed."""
        bad = self.rows_with("isinf") | (remedy is not None and self.rows_with("isnan"))
        if not bad.any():
            return
        row = int(bad.argmax())
        entries = sample(self.values, np.array([row]))[0]
        column = int((np.isinf(entries) if remedy is None else ~np.isfinite(entries)).argmax())
        place = f"{self.locate(row)}, column {self.names[column] if self.names else column!r}"
        if remedy is not None and np.isnan(entries[column]):
            parts = remedy if isinstance(remedy, tuple) else (remedy,)
            raise NonFiniteError("missing", place, *parts)
        raise NonFiniteError("infinite", place, "Remove that row, or replace the value.")


def widened(weights: HostArray | None, span: slice = slice(None)) -> HostArray | None:
    """Some rows' weights in float64, which every kernel takes."""
    return None if weights is None else weights[span].astype(np.float64, copy=False)
