"""gpupca beside its rivals, on inputs that are sized to the device."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpupca._backends import Array, HostArray, is_sparse
from gpupca._check import data, hard_cases, page
from gpupca._check.contenders import Contender, Fitted, rivals
from gpupca._check.machine import Machine, Timing

# Of the tall data, for which there must be room. With fewer, the hungriest rival runs out of
# memory; with more, the data is small for the device.
COPIES = 8
# More would only lengthen the check; fewer would time overheads.
MOST_ENTRIES = {"card": 1 << 30, "cpu": 1 << 26}
LEAST_ENTRIES = 1 << 18  # chosen: fewer leave no room for the components
TALL_ROWS_PER_COLUMN = 900
WIDE_COLUMNS_PER_ROW = 25
SMALL_SHAPE = (1000, 50)
# Like single-cell counts. Drawing them is slow, so a few thousand rows are repeated.
SPARSE_COLUMNS = 2000
SPARSE_DISTINCT_ROWS = 4096
SPARSE_DENSITY = 0.07


class Workload(NamedTuple):
    """Rows on a device, and the variances to find."""

    X: Array
    truth: HostArray

    @property
    def name(self) -> str:
        n, p = self.X.shape
        filled = f", {self.X.nnz / (n * p):.0%} filled" if is_sparse(self.X) else ""
        return f"{n:,} x {p:,} {self.X.dtype}{filled}, k={len(self.truth)}"


def dense(
    machine: Machine, n: int, p: int, k: int, dtype: str = "float32", spectrum: str = "1/i"
) -> Workload:
    X = data.synthetic(n, p, dtype, spectrum, xp=machine.xp)
    return Workload(X=X, truth=data.true_variances(X, k, machine.xp))


def log_counts(machine: Machine, n: int, p: int, k: int) -> Workload:
    """A sparse matrix of about n rows."""
    distinct = min(n, SPARSE_DISTINCT_ROWS)
    copies = n // distinct
    rows = np.log1p(np.vstack(list(data.count_blocks(distinct, p, SPARSE_DENSITY))))
    truth = data.true_variances(machine.put(rows), k, machine.xp)
    return Workload(
        X=machine.sparse(rows, copies), truth=data.repeated_variances(truth, distinct, copies)
    )


def entries_for(machine: Machine, memory: float | None) -> int:
    """How large the tall data should be."""
    room = min(machine.free_bytes(), memory or math.inf) / COPIES / np.dtype(np.float32).itemsize
    return max(LEAST_ENTRIES, min(int(room), MOST_ENTRIES["card" if machine.is_card else "cpu"]))


def _tall(machine: Machine, entries: int) -> Workload:
    p = 2 ** int(math.log2(entries / TALL_ROWS_PER_COLUMN) / 2)
    return dense(machine, _rounded(entries / p), p, p // 16)


def _wide(machine: Machine, entries: int) -> Workload:
    n = _rounded(math.sqrt(entries / 4 / WIDE_COLUMNS_PER_ROW))
    return dense(machine, n, WIDE_COLUMNS_PER_ROW * n, min(32, n // 8))


def _small(machine: Machine, entries: int) -> Workload:
    return dense(machine, *SMALL_SHAPE, 5)


def _sparse(machine: Machine, entries: int) -> Workload:
    p = min(SPARSE_COLUMNS, _rounded(math.sqrt(entries / 16)))
    return log_counts(machine, entries // 2 // p, p, min(50, p // 8))


def _rounded(count: float) -> int:
    """Down, to two digits."""
    unit = 10 ** (int(math.log10(count)) - 1)
    return int(count // unit * unit)


WORKLOADS = {"Tall": _tall, "Wide": _wide, "Small": _small, "Sparse": _sparse}


class Result(NamedTuple):
    """Of one contender on one workload."""

    contender: str
    is_ours: bool
    timing: Timing | None = None
    error: float = math.nan
    """The worst relative error among the variances."""
    is_accurate: bool = False
    note: str = ""
    fitted: Fitted | None = None

    @property
    def misses(self) -> bool:
        return self.is_ours and not self.is_accurate


def race(
    machine: Machine, workload: Workload, ours: Mapping[str, Contender], deadline: float = math.inf
) -> Iterator[Result]:
    """Ours, and then the rivals until `time.monotonic` passes the deadline."""
    for name, contender in ours.items():
        yield _timed(machine, workload, contender, Result(contender=name, is_ours=True))
    for name, contender in rivals(workload.X).items():
        entry = Result(contender=name, is_ours=False)
        if time.monotonic() < deadline:
            yield _timed(machine, workload, contender, entry)
        else:
            yield entry._replace(note="not run, for lack of time")


def _timed(machine: Machine, workload: Workload, contender: Contender, entry: Result) -> Result:
    X, truth = workload
    try:
        timing, fitted = machine.time(functools.partial(contender, X, len(truth)))
        error = data.error_of(fitted.variances, truth)
    except Exception as failure:  # whatever it is, the others should still run
        return entry._replace(note=page.failure(failure))
    return entry._replace(
        timing=timing,
        error=error,
        is_accurate=error <= hard_cases.tolerance(X.dtype)[0],
        note=fitted.route,
        fitted=fitted,
    )


def table(results: list[Result]) -> str:
    """The ratio is a contender's time over the first one's."""
    header = ["Contender", "Time", "Ratio", "First call", "Eigenvalue error", "Note"]
    return page.table(header, (_cells(result, results[0].timing) for result in results))


def _cells(result: Result, baseline: Timing | None) -> list[str]:
    note = f"**miss**: {result.note}" if result.misses else result.note
    if result.timing is None:
        return [result.contender, "", "", "", "", note]
    return [
        result.contender,
        page.duration(result.timing.warm),
        "" if baseline is None else f"{result.timing.warm / baseline.warm:.2f}",
        page.duration(result.timing.first),
        f"{result.error:.0e}" + ("" if result.is_accurate else " (outside the contract)"),
        note,
    ]
