"""The rough time of one pass with a block of vectors, and the block that suits it.

`by_rows` stands for a pass over the transpose.
"""

from __future__ import annotations

import math

from gpupca._backends import Precision
from gpupca._backends.arrays import is_column_major
from gpupca._eigen import lanczos
from gpupca._solve.costs import Workload

# All measured.
MEASURED_CORES = 2  # on which the speeds were measured
WIDENING_BYTES = 8  # moved for each entry that is cast to the working precision
PASS_OVERHEAD_VECTORS = 10  # a pass takes as long as the arithmetic for so many more vectors
COMPILED_OVERHEAD_VECTORS = 1  # and a fused pass, so many
COMPILED_OVERHEAD_COLUMNS = 100  # a fused pass takes as long as for rows so much wider
COMPILED_VECTORS = 16  # and reads its batch once for each so many
COMPILED_SPARSE_SPEEDUP = 2.5
SLOW_COLUMN_MAJOR_WIDTH = 12_000  # at this width, a column-major pass takes twice as long


def krylov_width(work: Workload, precision: Precision, by_rows: bool) -> int:
    """A narrower block takes more passes and less arithmetic, which pays on a few cores."""
    usual = work.backend.tuning.krylov_width
    if work.is_sparse or not work.has_compiled_pass(precision, by_rows):
        return usual
    speedup = work.backend.workers() / MEASURED_CORES

    def seconds(width: int) -> float:
        steps = lanczos.expected_steps(work.k, width, work.problem.contract)
        return steps * _compiled_pass_seconds(work, width, precision, by_rows, speedup)

    return min(usual, max(1, usual // 2), key=seconds)


def _compiled_pass_seconds(
    work: Workload, width: int, precision: Precision, by_rows: bool, speedup: float = 1
) -> float:
    """It reads memory while it multiplies."""
    operations = 4.0 * (width + COMPILED_OVERHEAD_VECTORS) * work.n * work.p
    operations *= 1 + COMPILED_OVERHEAD_COLUMNS / (work.n if by_rows else work.p)
    values = work.source.resident
    if values is not None and is_column_major(values) != by_rows:
        operations *= 1 + (work.n if by_rows else work.p) / SLOW_COLUMN_MAJOR_WIDTH
    seconds = operations / (speedup * work.rate(precision))
    readings = math.ceil(width / COMPILED_VECTORS)
    reading = work.data_bytes / work.speeds.memory
    return work.reread_seconds + max(readings * reading, seconds) - reading


def pass_seconds(work: Workload, width: int, precision: Precision, by_rows: bool = False) -> float:
    """Both products with a block of that many vectors: four operations an entry for each."""
    entries = work.n * work.p
    density = work.source.density
    is_compiled = work.has_compiled_pass(precision, by_rows)
    if density is not None:
        sparse_rate = work.rate(precision) * work.speeds.sparse
        if is_compiled:
            sparse_rate *= COMPILED_SPARSE_SPEEDUP
        return work.reread_seconds + 4 * width * entries * density / sparse_rate
    if is_compiled:
        return _compiled_pass_seconds(work, width, precision, by_rows)
    seconds = 4 * (width + PASS_OVERHEAD_VECTORS) * entries / work.rate(precision)
    if work.source.element.name != precision:
        seconds += WIDENING_BYTES * entries / work.speeds.memory
    return work.reread_seconds + seconds
