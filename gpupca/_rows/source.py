"""`Source`: the one way to the rows, for a fit and for a model alike.

It says what the rows are, gives them in batches, and says how to give back a result for each.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gpupca._backends import (
    HOST,
    Array,
    Backend,
    Element,
    HostArray,
    Precision,
    ShiftedRows,
    element_of,
    is_sparse,
    sample,
    spans,
    sparse,
    take,
)
from gpupca._core.moments import GOLDEN_STEP, Summary, shift_from
from gpupca._errors import InputError, Option
from gpupca._rows.dimensions import RowAxis
from gpupca._rows.layout import Provenance
from gpupca._rows.matrix import Shape
from gpupca._rows.selection import Selection

T = TypeVar("T")

Locate = Callable[[int], str]
"""Names a row in a message."""

SAMPLE_ROWS = 31  # chosen: their median is near the mean, and they are quick to sort
# Multiples of the golden ratio cover [0, 1) evenly, and in step with no period in the data.
_POSITIONS = np.sort(np.arange(1, SAMPLE_ROWS + 1) * GOLDEN_STEP % 1)

ROW_START_BYTES = 8  # derived: a sparse row takes room even when it is empty
UNEVEN = 1.25  # chosen: a sparse batch may have this many times the average's entries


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


def widened(weights: HostArray | None, span: slice = slice(None)) -> HostArray | None:
    """Some rows' weights in float64, which every kernel takes."""
    return None if weights is None else weights[span].astype(np.float64, copy=False)


def rows_of(values: Array, span: slice) -> Array:
    return sparse.rows_of(values, span) if is_sparse(values) else values[span, :]


class Reading(NamedTuple):
    """One pass that is asked of a source."""

    length: int
    """About how many rows a batch should have."""
    workers: int
    destination: Backend
    """Where they will be worked on."""


class Chunks(Protocol):
    """Rows that are worked on where they lie, as a Dask array's are."""

    @property
    def n_chunks(self) -> int: ...

    def then(self, step: Callable[[Batch], Batch]) -> Chunks:
        """These rows, with a step applied to each batch."""

    def weighted(self, weights: HostArray | None) -> Chunks: ...

    def head(self) -> Chunks:
        """The first rows, since a pass cannot be stopped early."""

    def fold(
        self, reading: Reading, visit: Callable[[Batch], T], merge: Callable[[T, T], T], empty: T
    ) -> T:
        """Visit every batch, and merge the results."""

    def map(self, compute: Callable[[Array, Locate, Callable[[Batch], Batch]], Array]) -> Array:
        """A lazy array of results. `compute` takes a chunk, and the steps to apply to it first."""


def _no_origin() -> None:
    return None


class Source(NamedTuple):
    """Rows, by way of exactly one of `values`, `read`, `chunks` and `moments`.

    It never changes: what a fit does with it is in a `Scan`.
    """

    n_rows: int | None
    """None if that is unknown until the rows have been read."""
    n_features: int
    element: Element
    backend: Backend = HOST
    """Where the values are."""
    result_backend: Backend = HOST
    """Where the user wants the results."""

    values: Array | None = None
    """A matrix that the kernels can read where it lies."""
    read: Callable[[Reading], Iterator[Batch]] | None = None
    """One pass. A batch needs only its values, and any weights or row names of its own."""
    chunks: Chunks | None = None
    moments: Summary | None = None
    """All that is left of rows that have been read already."""

    # What the rows and columns are.
    names: tuple[str, ...] | None = None
    places: tuple[int, ...] | None = None
    """Where unnamed columns were in the input, for messages, if some have been left out."""
    selection: Selection | None = None
    """Which columns of the input these are, if they were chosen as it was opened."""
    provenance: Provenance = Provenance()
    locate: Locate = numbered
    """Names a row in a message."""
    row_labels: Any = None
    """A pandas Index."""
    row_axes: tuple[RowAxis, ...] = ()
    """The leading dimensions of a DataArray."""
    leading_shape: Shape | None = None
    """Of an array whose axes were flattened."""
    density: float | None = None
    """The share of entries stored, for sparse rows."""
    find_origin: Callable[[], HostArray | None] = _no_origin
    """Gives `origin`, which a stream settles only as it is read."""
    sample: HostArray | None = None
    """A few typical rows in float64, if they are known before the first pass."""

    # Which rows count.
    weights: HostArray | None = None
    """In float64, or booleans for a mask that has not yet been applied."""
    carries_weights: bool = False
    """Whether weights come batch by batch, and so are not in `weights`."""
    drops_gaps: bool = False
    """Whether each pass must leave out the rows that have a NaN."""
    rows_dropped: int = 0
    """Rows with a NaN that were left out beforehand."""
    weightless_rows: int = 0
    """Rows of weight zero that were left out beforehand."""

    # What reading them takes.
    held_bytes: float = 0.0
    """What the source has allocated, which the solver therefore cannot."""
    seconds_per_byte: float = 0.0
    """What reading the rows again costs, beyond reading memory."""
    repeatable: bool = True
    """Whether the rows can be read more than once."""
    may_change: bool = False
    """Whether a later pass could find other rows, so that each must be checked."""
    finish_pass: Callable[[], None] | None = None
    """For a loader, which is read once unless the fit needs `read_again`."""

    wrap: Callable[[Array, Any], Any] | None = None
    """Gives results back in kind, as a `mapping.Output` describes them. Otherwise, as an array."""

    @classmethod
    def of(cls, values: Array, backend: Backend = HOST, **fields: Any) -> Source:
        """Of a matrix that this backend holds."""
        n, p = values.shape
        density = values.nnz / max(1, n * p) if is_sparse(values) else None
        return cls(
            n_rows=n,
            n_features=p,
            element=element_of(values.dtype),
            backend=backend,
            values=values,
            density=density,
            **fields,
        )

    @property
    def is_local(self) -> bool:
        """Whether the rows can be read in this process."""
        return self.chunks is None

    @property
    def resident(self) -> Array | None:
        """The whole matrix, if it is in memory and every row of it counts."""
        return None if self.drops_gaps else self.values

    @property
    def origin(self) -> HostArray | None:
        """What has been subtracted from every row, to keep digits that float64 would lose."""
        return self.find_origin()

    @property
    def row_bytes(self) -> float:
        if self.density is None:
            return self.n_features * self.element.size
        entries = self.n_features * self.density
        return entries * (self.element.size + sparse.INDEX_BYTES) + ROW_START_BYTES

    def whole(self) -> Batch:
        """The `values` as one batch."""
        return Batch(
            backend=self.backend,
            values=self.values,
            weights=widened(self.weights),
            locate=self.locate,
            names=self.names or self.places,
        )

    def batches(
        self, length: int, workers: int = 1, backend: Backend | None = None
    ) -> Iterator[Batch]:
        """One pass over local rows, in batches of about that length, for work on `backend`."""
        reading = Reading(length, workers, backend or self.backend)
        weights = self.weights
        start = 0
        for batch in (self.read or self._cut)(reading):
            stop = start + batch.values.shape[0]
            if weights is not None and stop > len(weights):
                raise InputError(
                    f"There are more rows than the {len(weights)} weights. Give one each."
                )
            yield Batch(
                backend=reading.destination,
                values=batch.values,
                weights=batch.weights if weights is None else widened(weights, slice(start, stop)),
                start=start,
                locate=offset_by(self.locate, start) if batch.locate is numbered else batch.locate,
                names=self.names or self.places,
            )
            start = stop
        if weights is not None and start < len(weights):
            raise wrong_weight_count(start, len(weights))

    def _cut(self, reading: Reading) -> Iterator[Batch]:
        values: Array = self.values
        length = even_length(values.shape[0], reading.length, reading.workers)
        if self.density is None:
            cuts = spans(values.shape[0], length)
        else:  # by the source's own type, since staged values may have been widened
            entry_bytes = self.element.size + sparse.INDEX_BYTES
            most_entries = UNEVEN * reading.length * self.row_bytes / entry_bytes
            cuts = sparse.spans_by_entries(values.indptr, length, most_entries)
        return (Batch(self.backend, rows_of(values, span)) for span in cuts)

    def holding(self, whole: Batch, **changes: Any) -> Source:
        """A source that is described as this one is, and whose rows are now this batch."""
        held = Source.of(whole.values)
        return self._replace(
            n_rows=held.n_rows,
            element=held.element,
            density=held.density,
            values=whole.values,
            locate=whole.locate,
            read=None,
            sample=None,
            seconds_per_byte=0.0,
            may_change=False,
            **changes,
        )

    def with_weights(self, weights: HostArray | None) -> Source:
        chunks = None if self.chunks is None else self.chunks.weighted(weights)
        return self._replace(weights=weights, chunks=chunks)

    def staged_on(self, backend: Backend) -> Source:
        """These `values`, in the place from which many passes on that backend are cheapest."""
        staged = self._replace(values=backend.staged(self.values))
        # Cutting a sparse matrix on a GPU waits for it, so the batches are kept.
        cut_once = functools.cache(lambda reading: list(staged._cut(reading)))
        return staged._replace(read=lambda reading: iter(cut_once(reading)))

    def read_again(self) -> Source:
        """A loader's rows, from a new iterator on each pass."""
        assert self.finish_pass is not None
        self.finish_pass()
        return self._replace(repeatable=True, may_change=True, finish_pass=None)


def refuse_too_few(n_rows: int, *, dropped: bool = False) -> None:
    """Raise unless there are rows enough for a variance."""
    if n_rows >= 2:
        return
    rows = "row" if n_rows == 1 else "rows"
    if dropped:
        cause = f"The data has {n_rows} complete {rows}, and PCA needs at least 2."
        raise InputError(f"{cause} Try ", Option("missing", "impute"), ".")
    cause = f"The data has {n_rows} {rows}, and PCA needs at least 2."
    raise InputError(f"{cause} Rows are observations: is it transposed?")


def wrong_weight_count(n_rows: int, n_weights: int) -> InputError:
    return InputError(f"There are {n_rows} rows and {n_weights} weights. Give one each.")


def even_length(n_rows: int, longest: int, workers: int) -> int:
    """A length that gives every worker the same number of equal batches."""
    batches_each = max(1, math.ceil(n_rows / (workers * longest)))
    return max(1, math.ceil(n_rows / (workers * batches_each)))
