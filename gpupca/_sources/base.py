"""Every input is a sequence of row blocks with one operation: fold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from gpupca._backends import Array, Backend, Element, HostArray, sparse
from gpupca._errors import InputError, Option
from gpupca._sources import labels
from gpupca._sources.batch import Batch, numbered, offset_by
from gpupca._sources.fingerprint import Probe
from gpupca._sources.progress import Progress

S = TypeVar("S")

ROW_START_BYTES = 8  # a sparse row takes room even when it is empty


class NoWeight(InputError):
    """No row counts."""


def visit(summarise: Callable[[Batch], S], drop: bool, block: Batch) -> tuple[int, S | None]:
    """The number of rows that count, and their summary if they have any weight."""
    with block.backend.active():
        block = block.without_gaps() if drop else block
        return block.values.shape[0], summarise(block) if block.n_rows else None


def _with_fingerprint(
    summarise: Callable[[Batch], S], probe: Probe, block: Batch
) -> tuple[S, HostArray]:
    return summarise(block), probe.fingerprint(block)


def _merge_with_fingerprints(
    merge: Callable[[S, S], S], left: tuple[S, HostArray], right: tuple[S, HostArray]
) -> tuple[S, HostArray]:
    return merge(left[0], right[0]), left[1] + right[1]


class Rows:
    """The rows of one fit. Subclasses say what they are; the planner sets the pace."""

    repeatable = True
    is_local = True
    resident: Array | None = None
    """The whole matrix, if it is in memory."""
    seconds_per_byte = 0.0
    """What reading the rows again costs, beyond reading memory."""
    density: float | None = None
    """The share of entries stored, for sparse rows."""
    notes: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()
    decimal = ""
    index: Any = None
    """The labels of the rows, as a pandas Index."""
    origin: HostArray | None = None
    """What has been subtracted from every row, to keep digits that float64 would lose."""
    held_bytes = 0.0
    """What the rows have allocated, which the solver therefore cannot."""
    may_change = True
    """Whether a later pass could find other rows, so that each must be checked."""
    sample: HostArray | None = None
    """A few typical rows in float64, if they are known before the first pass."""
    _fingerprint: HostArray | None = None

    def __init__(
        self,
        backend: Backend,
        result_backend: Backend,
        element: Element,
        shape: tuple[int | None, int],
        names: tuple[str, ...] | None,
    ) -> None:
        self.backend, self.result_backend, self.element, self.names = (
            backend,
            result_backend,
            element,
            names,
        )
        self.source = backend
        """Where the values are. `backend`, which does the work, may be changed."""
        self.n_rows, self.n_features = shape
        if self.n_features == 0:
            raise InputError("The data has no columns. PCA needs at least one numeric column.")
        self.weights: HostArray | None = None
        self.drops_gaps = False
        self.progress = Progress(False)
        self.batch_rows, self.workers, self.passes = 1 << 16, 1, 0
        self.fewest_rows, self.rows_used, self.rows_dropped = 2, 0, 0

    @property
    def row_bytes(self) -> float:
        size = self.element.size
        if self.density is None:
            return self.n_features * size
        entries = self.n_features * self.density
        return entries * (size + sparse.INDEX_BYTES) + ROW_START_BYTES

    def batches(self) -> Iterator[tuple[Array, Callable[[int], str] | None]]:
        """One pass in runs of about `batch_rows`, each with its own way to name rows, if any."""
        raise NotImplementedError

    def common_shift(self) -> tuple[HostArray | None] | None:
        """One shift for every block, if rows from all over the data are at hand."""
        return None

    @contextmanager
    def staged(self) -> Iterator[None]:
        """Keep a copy of resident rows on the backend's device for a while."""
        original, self.resident = self.resident, self.backend.staged(self.resident)
        try:
            yield
        finally:
            self.resident = original

    def drop_gaps(self, memory: int | None) -> None:
        self.drops_gaps = True

    def aligned(self, weights: Any) -> Any:
        """The weights in the order of the rows, if both have labels."""
        return labels.aligned_weights(weights, self.index)

    def blocks(self) -> Iterator[Batch]:
        start, weights = 0, self.weights
        for values, locate in self.batches():
            stop = start + values.shape[0]
            if weights is not None and stop > len(weights):
                raise InputError(
                    f"There are more rows than the {len(weights)} weights. Give one each."
                )
            part = None if weights is None else weights[start:stop]
            locate = locate or offset_by(numbered, start)
            yield Batch(self.backend, values, part, start, locate, self.names)
            self.progress.show(self.passes, stop, self.n_rows)
            start = stop
        if self.n_rows not in (None, start):
            raise InputError(
                f"The data changed: it had {self.n_rows} rows, and {start} when it was read "
                "again. It must be the same on every pass: a callable should return a new iterator "
                "each time."
            )
        if weights is not None and start < len(weights):
            raise InputError(f"There are {start} rows and {len(weights)} weights. Give one each.")
        self.n_rows = start

    def fold(self, summarise: Callable[[Batch], S], merge: Callable[[S, S], S]) -> S:
        """Summarise every block and merge the results in order. `merge` may use up both."""
        self.passes += 1
        if self.may_change and self.repeatable:
            self.rows_used, total = self._checked_fold(summarise, merge)
        else:
            self.rows_used, total = self._fold(summarise, merge)
        if self.drops_gaps and self.n_rows is not None:
            self.rows_dropped = self.n_rows - self.rows_used
        if self.rows_used < self.fewest_rows:
            refuse_too_few(self.rows_used, dropped=self.drops_gaps)
        if total is None:
            raise NoWeight("Every row has weight zero. Give at least one row a positive weight.")
        return total

    @functools.cached_property
    def _probe(self) -> Probe:
        return Probe(self.n_features, self.element, self.sample, is_sparse=self.density is not None)

    def _checked_fold(
        self, summarise: Callable[[Batch], S], merge: Callable[[S, S], S]
    ) -> tuple[int, S | None]:
        """Fold, and make sure that these were the rows of the first pass."""
        count, both = self._fold(
            functools.partial(_with_fingerprint, summarise, self._probe),
            functools.partial(_merge_with_fingerprints, merge),
        )
        if both is None:
            return count, None
        total, fingerprint = both
        if self._fingerprint is None:
            self._fingerprint = fingerprint
        elif self._probe.differ(self._fingerprint, fingerprint):
            order = "" if self.weights is None else ", in the order of the weights"
            raise InputError(
                f"The data changed between pass 1 and pass {self.passes} of the fit. Every pass "
                f"must give the same rows{order}. Seed or switch off what is random, such as "
                "augmentation or dropout, or store the rows first, or pass an iterator, which is "
                "read only once."
            )
        return count, total

    def _fold(
        self, summarise: Callable[[Batch], S], merge: Callable[[S, S], S]
    ) -> tuple[int, S | None]:
        task = functools.partial(visit, summarise, self.drops_gaps)
        results: Any = self.backend.map(task, self.blocks(), self.workers)
        total: tuple[int, S | None] = (0, None)
        with closing(results):
            for result in results:
                total = combine(merge, total, result)
        return total


def combine(
    merge: Callable[[S, S], S], left: tuple[int, S | None], right: tuple[int, S | None]
) -> tuple[int, S | None]:
    (m, a), (n, b) = left, right
    return m + n, b if a is None else a if b is None else merge(a, b)


def refuse_too_few(n_rows: int, *, dropped: bool = False) -> None:
    if n_rows < 2:
        rows = "row" if n_rows == 1 else "rows"
        if dropped:
            cause = f"The data has {n_rows} complete {rows}, and PCA needs at least 2."
            raise InputError(f"{cause} Try ", Option("missing", "impute"), ".")
        cause = f"The data has {n_rows} {rows}, and PCA needs at least 2."
        raise InputError(f"{cause} Rows are observations: is it transposed?")
