"""The search of a batch for values that are not numbers, which follows a total that is not one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpupca._backends import (
    HostArray,
    element_of,
    is_sparse,
    result_backend_of,
    sample,
    spans,
    sparse,
    to_host,
)
from gpupca._errors import NonFiniteError, Option
from gpupca._rows.matrix import is_plain
from gpupca._rows.source import Batch

Remedy = str | tuple[str | Option, ...]
LEAST_SUMMED_ENTRIES = 1 << 14  # chosen: fewer are as quickly looked at one by one
FIT_REMEDY = (
    "Remove or fill it, or pass ",
    Option("missing", "drop"),
    " or ",
    Option("missing", "impute"),
    ".",
)


def rows_with(batch: Batch, test: str) -> HostArray:
    """Which rows hold a value that passes `test`, "isnan" or "isinf"."""
    values = batch.values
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
        length = min(each.kernels.block_rows(p, "float64") for each in (holder, batch.backend))
        if is_plain(values) and values.itemsize > 2 and values.size >= LEAST_SUMMED_ENTRIES:
            return _rows_among_suspects(values, passes)
        blocks = holder.raw_blocks(values, length)
        return np.concatenate([to_host(xp.any(passes(block), axis=1)) for _, block in blocks])


def _rows_among_suspects(values: HostArray, passes: Callable[[HostArray], HostArray]) -> HostArray:
    """Only a row whose sum is not finite need be looked at, and sums are far quicker."""
    found = ~np.isfinite(np.einsum("ij->i", values))
    suspects = np.flatnonzero(found)
    for span in spans(len(suspects), max(1, LEAST_SUMMED_ENTRIES // values.shape[1])):
        found[suspects[span]] = passes(values[suspects[span]]).any(axis=1)
    return found


def complete_rows(batch: Batch) -> Batch:
    return batch.only(np.flatnonzero(~rows_with(batch, "isnan")))


def rows_without_values(batch: Batch) -> HostArray:
    """Which rows are all NaN."""
    values = to_host(batch.values)
    if not is_sparse(values):
        return np.isnan(values).all(axis=1)
    counts = sparse.with_data(values, np.isnan(values.data).astype(np.int64)).sum(axis=1)
    return counts == values.shape[1]


def refuse_nonfinite(batch: Batch, remedy: Remedy | None = FIT_REMEDY) -> None:
    """Name the first NaN or infinity, if there is one. With no remedy, NaN is allowed."""
    bad = rows_with(batch, "isinf") | (remedy is not None and rows_with(batch, "isnan"))
    if not bad.any():
        return
    row = int(bad.argmax())
    entries = sample(batch.values, np.array([row]))[0]
    column = int((np.isinf(entries) if remedy is None else ~np.isfinite(entries)).argmax())
    place = f"{batch.locate(row)}, column {batch.names[column] if batch.names else column!r}"
    if remedy is not None and np.isnan(entries[column]):
        parts = remedy if isinstance(remedy, tuple) else (remedy,)
        raise NonFiniteError("missing", place, *parts)
    raise NonFiniteError("infinite", place, "Remove that row, or replace the value.")
