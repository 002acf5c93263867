"""A dense or sparse matrix in memory, as it is or converted on each pass."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca._backends import HOST, Array, Backend, HostArray, element_of, spans, sparse
from gpupca._rows import axes, budget, frames
from gpupca._rows.batch import Batch, Locate, numbered, offset_by
from gpupca._rows.in_memory import chosen_table, is_plain
from gpupca._rows.matrix import Matrix, density_of, require_2d, rows_of, unusable
from gpupca._rows.source import ROW_START_BYTES, Opening, Source, refuse_too_few
from gpupca._rows.tables import ArrayTable, MemoryTable

UNEVEN = 1.25  # chosen: a sparse batch may have this many times the average's entries
CONVERSION_SECONDS_PER_BYTE = 1e-9  # measured
KEPT_ROW_BYTES = 16  # derived: a row that has no gap keeps its old number, and perhaps a weight


def open_in_memory(data: Any, opening: Opening) -> Source:
    """Convert the data whole if there is room, and otherwise batch by batch on each pass."""
    if opening.feature_axes and axes.needs_flattening(data, opening.feature_axes):
        table = axes.flattened(data, opening.feature_axes)
    elif is_plain(data):
        if not data.ndim:
            raise unusable(data)
        require_2d(data.shape)
        return ResidentSource.of(Matrix(data, HOST, HOST, None))
    else:
        table = chosen_table(data, opening.columns)
        frames.refuse_summaries(data, table)
    if isinstance(table, ArrayTable):
        return ResidentSource.of(
            table.matrix(), leading_shape=table.leading_shape, provenance=table.provenance
        )
    origin = table.origin() if opening.use_origin else None
    copy_bytes: float = 8 * math.prod(table.shape)  # at most, and finding out takes time
    if origin is None and (opening.memory is not None or copy_bytes > budget.SMALL_BYTES):
        copy_bytes = table.copy_bytes()
    provenance = table.provenance

    if budget.has_room(opening.memory, copy_bytes, table.backend):
        return ResidentSource.of(
            table.matrix(origin),
            subtracted=origin,
            held_bytes=copy_bytes,
            selection=table.selection,
            index=table.index,
            row_axes=table.row_axes,
            leading_shape=table.leading_shape,
            provenance=provenance,
        )
    if not table.is_sliceable:
        raise budget.no_room_for_csr(opening.memory, copy_bytes)
    entries = table.stored_entries
    return ConvertedSource(
        n_rows=table.shape[0],
        n_features=table.shape[1],
        element=table.element(),
        backend=table.backend,
        result_backend=table.result_backend,
        names=table.names,
        selection=table.selection,
        index=table.index,
        row_axes=table.row_axes,
        leading_shape=table.leading_shape,
        density=None if entries is None else entries / math.prod(table.shape),
        held_bytes=0 if entries is None else ROW_START_BYTES * table.shape[0],
        provenance=provenance,
        table=table,
        subtracted=origin,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidentSource(Source):
    """A matrix that the kernels can read where it lies."""

    values: Array
    subtracted: HostArray | None = None
    locate: Locate = numbered
    kept_batches: dict[int, list[tuple[Array, Locate | None]]] | None = None
    """Of staged values, by length. Cutting a sparse matrix on a GPU waits for it."""

    @classmethod
    def of(cls, matrix: Matrix, **fields: Any) -> ResidentSource:
        values = matrix.values
        return cls(
            n_rows=values.shape[0],
            n_features=values.shape[1],
            element=element_of(values.dtype),
            backend=matrix.backend,
            result_backend=matrix.result_backend,
            names=matrix.names,
            density=density_of(values),
            values=values,
            **fields,
        )

    @property
    def resident(self) -> Array | None:
        return None if self.drops_gaps else self.values

    @property
    def origin(self) -> HostArray | None:
        return self.subtracted

    def _spans(self, length: int, most_bytes: float) -> Iterator[slice]:
        if self.density is None:
            return spans(self.values.shape[0], length)
        # By the source's own type, since staged values may have been widened.
        most_entries = most_bytes / (self.element.size + sparse.INDEX_BYTES)
        return sparse.spans_by_entries(self.values.indptr, length, most_entries)

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        length = even_length(self.values.shape[0], batch_rows, workers)
        if self.kept_batches is None:
            return self._cut(length, batch_rows)
        if length not in self.kept_batches:
            self.kept_batches[length] = list(self._cut(length, batch_rows))
        return iter(self.kept_batches[length])

    def _cut(self, length: int, batch_rows: int) -> Iterator[tuple[Array, Locate | None]]:
        for span in self._spans(length, UNEVEN * batch_rows * self.row_bytes):
            yield rows_of(self.values, span), offset_by(self.locate, span.start)

    def staged_on(self, backend: Backend) -> Source:
        return dataclasses.replace(self, values=backend.staged(self.values), kept_batches={})

    def without_gaps(self, memory: int | None) -> Source:
        """Copy the complete rows if there is room. Otherwise every pass leaves out the rest."""
        whole = Batch(self.backend, self.values, self.weights, 0, self.locate, self.names)
        n = self.values.shape[0]
        scan_bytes = budget.scan_bytes(memory)
        length = max(1, int(scan_bytes / max(self.row_bytes, ROW_START_BYTES)))
        with self.backend.active():
            batches = map(whole.rows, self._spans(length, scan_bytes))
            dropped = sum(int(np.count_nonzero(batch.rows_with("isnan"))) for batch in batches)
            refuse_too_few(n - dropped, dropped=True)
            if not dropped:
                return self
            copy_bytes = n * (self.row_bytes + KEPT_ROW_BYTES)
            if not budget.has_room(memory, copy_bytes, self.backend):
                return super().without_gaps(memory)
            kept = whole.without_gaps()
        return dataclasses.replace(
            self,
            values=kept.values,
            weights=kept.weights,
            locate=kept.locate,
            n_rows=n - dropped,
            rows_dropped=dropped,
            held_bytes=self.held_bytes + copy_bytes,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ConvertedSource(Source):
    """Data for whose converted copy there is no room."""

    table: MemoryTable
    subtracted: HostArray | None

    @property
    def may_change(self) -> bool:
        return self.table.may_change

    @property
    def seconds_per_byte(self) -> float:
        return CONVERSION_SECONDS_PER_BYTE

    @property
    def origin(self) -> HostArray | None:
        return self.subtracted

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        for span in self.table.spans(batch_rows, batch_rows * self.row_bytes):
            yield self.table.rows(span, self.origin), None


def even_length(n_rows: int, longest: int, workers: int) -> int:
    """A length that gives every worker the same number of equal batches."""
    batches_each = max(1, math.ceil(n_rows / (workers * longest)))
    return max(1, math.ceil(n_rows / (workers * batches_each)))
