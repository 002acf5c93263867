"""A working copy of rows that have gaps, with every column standardized."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpupca._backends import Array, Backend, HostArray, Precision, spans, to_host
from gpupca._prepare.observed import observe
from gpupca._rows.nonfinite import rows_without_values
from gpupca._rows.scan import Scan


@dataclass(frozen=True)
class GappyRows:
    """The rows that have any value, as ``origin + values * units``."""

    backend: Backend
    values: Array
    """Zero in each gap. Each column's known values have mean 0 and mean square 1, or are all 0."""
    is_known: Array
    """False throughout a constant column, which says nothing of the others."""
    weights: HostArray
    origin: HostArray
    units: HostArray
    """Zero for a constant column."""
    known_weights: HostArray
    """Of each column's known values."""
    filled_cells: int
    """The gaps in the columns that vary, each counted as often as its row."""
    has_gaps: bool

    @property
    def varies(self) -> HostArray:
        return self.units > 0

    @property
    def precision(self) -> Precision:
        return self.backend.element_of(self.values).precision

    def block(self, span: slice) -> tuple[Array, Array]:
        """In float64: the values, and 1 where they are known."""
        put = self.backend.put
        return put(self.values[span, :], "float64"), put(self.is_known[span, :], "float64")

    def blocks(self, length: int) -> Iterator[tuple[slice, Array, Array]]:
        for span in spans(len(self.weights), length):
            yield span, *self.block(span)


def gather(scan: Scan, rounding: float) -> GappyRows:
    """Two passes. The copy is on the scan's backend, which must have float64.

    A column is constant if its range is within `rounding` of its size, on either side.
    """
    backend = scan.backend
    source = scan.source
    xp = backend.xp
    precision = source.element.precision
    observed = observe(scan)
    ranges = observed.highest - observed.lowest
    varies = ranges > 2 * rounding * np.abs(observed.mean)
    origin = np.where(varies, observed.mean, observed.lowest + ranges / 2)
    ranges = np.where(varies, ranges, 1.0)  # a first unit, which keeps the squares in range

    shape = source.n_rows or 0, source.n_features
    values = backend.zeros(shape, precision)
    is_known = xp.zeros(shape, dtype=xp.bool, device=backend.device)
    squares = backend.zeros(shape[1:])
    weights = []
    count = 0
    has_gaps = False
    for batch in scan.batches():
        batch = batch.only(np.flatnonzero(~rows_without_values(batch)))
        if not batch.values.shape[0]:
            continue
        span = slice(count, count + batch.values.shape[0])
        count = span.stop
        weights.append(np.ones(batch.values.shape[0]) if batch.weights is None else batch.weights)
        block = (backend.put(batch.values, "float64") - backend.put(origin)) / backend.put(ranges)
        is_known[span, :] = ~xp.isnan(block) & backend.put(varies)
        has_gaps = has_gaps or bool(xp.any(xp.isnan(block) & backend.put(varies)))
        block = xp.where(is_known[span, :], block, 0.0)
        squares += backend.put(weights[-1]) @ block**2
        values[span, :] = backend.put(block, precision)

    row_weights = np.concatenate(weights)
    deviations = np.sqrt(to_host(squares) / observed.weight)
    values /= backend.put(np.where(varies, deviations, 1.0), precision)
    return GappyRows(
        backend=backend,
        values=values[:count, :],
        is_known=is_known[:count, :],
        weights=row_weights,
        origin=origin,
        units=ranges * deviations.astype(precision) * varies,
        known_weights=observed.weight * varies,
        filled_cells=round(math.fsum(row_weights.sum() - observed.weight[varies])),
        has_gaps=has_gaps,
    )


def poorly_linked(rows: GappyRows, enough: float, block_rows: int) -> HostArray:
    """A mask of columns that fewer than `enough` rows know together with any of the others.

    A group grows from the best-known column, by the columns that share the most rows with it.
    A side that has few rows at all is no thin link, and the prior holds its loadings back.
    """
    group = ~rows.varies
    group[np.argmax(rows.known_weights)] = True
    while not group.all():
        inside, outside, both, shared = _rows_on_each_side(rows, group, block_rows)
        if both < min(enough, inside / 2, outside / 2):
            break
        group |= shared >= shared[~group].max() / 2
    return ~group


def _rows_on_each_side(
    rows: GappyRows, group: HostArray, block_rows: int
) -> tuple[float, float, float, HostArray]:
    """The rows with values in the group, outside it, and both; and each column's of the first."""
    put = rows.backend.put
    sides = put(np.column_stack([group, ~group]), "float64")
    counts = rows.weights / rows.weights.mean()
    inside = outside = both = 0.0
    shared = np.zeros(len(group))
    for span in spans(len(rows.weights), block_rows):
        is_known = put(rows.is_known[span, :], "float64")
        weights = counts[span]
        is_inside, is_outside = to_host(is_known @ sides).T > 0
        inside += weights @ is_inside
        outside += weights @ is_outside
        both += weights @ (is_inside & is_outside)
        shared += to_host(put(weights * is_inside) @ is_known)
    return inside, outside, both, shared
