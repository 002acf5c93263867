"""The size of a fit, the rough prices of the steps that solvers share, and how to keep to memory.

Seconds here serve only to compare one route with another.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from gpupca._accuracy.contract import Problem, Wanted
from gpupca._backends import Backend, Precision
from gpupca._core.device import Abilities
from gpupca._eigen import dense
from gpupca._errors import InputError
from gpupca._rows.scan import PassLog, Scan
from gpupca._rows.source import Source

# Memory, in bytes.
ROW_BYTES = 24  # derived: a row's weight, its root, and that in the working precision
COLUMN_BYTES = 160  # measured: the means, deviations and other figures of one column
RESULT_BYTES = 32  # measured: the peak for each entry of the components, as they are finished
COMPLETION_BYTES = 48  # measured: what each entry of a component past the rank adds to that
SQUARE_SHARED_BYTES = 24  # measured: for each entry of a square matrix that is solved
SQUARE_WORKER_BYTES = 16  # derived: for each entry in each worker, its total and one product
STAGED_SPARSE_COPIES = 2  # derived: float32 values and indices, and the values in float64
SPARSE_COPIES = 3  # derived: of a sparse batch, as it is cast, shifted and weighted

# Time, all measured.
SQUARE_TRAFFIC_BYTES = 100  # moved for each entry of a square matrix, to merge and scale it
CHUNK_TRAFFIC_BYTES = 400  # and for each Dask chunk, whose own matrix is made, copied and merged
DENSIFYING_BYTES = 16  # moved for each entry of a sparse matrix that is made dense
PRODUCT_OVERHEAD_COLUMNS = 64  # a narrow square product takes as long as one this much wider
FULL_START_BYTES = 1e7  # a pass over less data is cheaper to start
# For the fused kernels.
INTEGER_OVERHEAD_COLUMNS = 48
COMPILED_BATCH_MULTIPLE = 8  # spares them the start and end of each call

# Threads, all measured.
WORKER_ROWS_PER_COLUMN = 4  # with fewer, a worker's square total is most of its work
THREADED_EIGH_SIZE = 500  # from this size, BLAS's own threads repay their spinning

# Chosen: a stream of unknown length is taken to be tall.
ASSUMED_ROWS = 100_000
ASSUMED_ROWS_PER_COLUMN = 4
SPARSE_ROWS = 1 << 17  # chosen: a sparse product adds up all of a batch's rows in one running sum

MAKE_REPEATABLE = (
    "An iterator can be read only once: make it repeatable by passing a list of blocks, file "
    "paths, or a function that returns a new iterator."
)
LEAST_BLOCKS = 8  # measured: with fewer blocks' worth of columns, a square matrix is cheaper
MOST_COMPONENT_SHARE = (
    1 / 3
)  # measured: a square matrix is cheaper for more of the columns than this

THREADING_SECONDS = 8e-4  # measured: waking workers costs more than they save on a shorter job
SAMPLE_BYTES = 700  # measured: for each column, as a sample of rows is widened and sorted
WAITING_BATCHES = 4  # derived: being read, gathered or queued, beside those that workers hold
# Chosen: a batch takes so small a part of the spare memory that several workers fit.
LOADED_PARTS = 8
WORKING_PARTS = 4
HEADROOM = 1.25  # chosen: over a route's fixed needs, for its batches


class Cost(NamedTuple):
    """What one solver in one precision needs."""

    seconds: float
    shared_bytes: float
    worker_bytes: float
    """What each worker allocates, apart from its batch."""
    row_bytes: float
    """What a worker allocates for each row of its batch."""
    batch_rows: float
    """The best length of a batch, memory permitting."""
    most_workers: float = math.inf
    """More would spend longer on their own totals than on their share of the data."""
    batch_share: float = 1.0
    """How much of the spare memory the batches may take."""
    is_staged: bool = False
    """Whether the data is put on the GPU once, in the form that several passes need."""
    is_all_passes: bool = False
    """Whether the work between passes is too small for BLAS's own threads to pay."""
    step_seconds: float = 0.0
    """Of one step, for an iteration."""
    width: int = 0
    """The vectors that it multiplies in each step."""


def component_count(wanted: Wanted, p: int, n_samples: float) -> int:
    """How many components the model will have; a guess, if a share of the variance is wanted."""
    return wanted.number or dense.planned_count(wanted, min(p, math.ceil(n_samples)))


def result_bytes(k: int, n_rows: int, p: int) -> float:
    """What it takes to finish k components, of which those past the rank are made up."""
    completed = max(0, k - n_rows)
    return RESULT_BYTES * k * p + COMPLETION_BYTES * completed * (p + completed)


class Workload:
    """A problem on a source of n rows and p columns, to be solved for k components on a backend."""

    def __init__(self, problem: Problem, source: Source, backend: Backend) -> None:
        self.problem = problem
        self.source = source
        self.backend = backend
        self.speeds = backend.tuning.speeds
        self.abilities = backend.kernels.abilities(source.element)
        if backend.is_host and not source.backend.is_host:  # fused kernels read host memory
            self.abilities = Abilities(float_rate=self.abilities.float_rate)
        self._eigensolves: dict[int, dense.Plan] = {}
        self.p = source.n_features
        self.n = source.n_rows or max(ASSUMED_ROWS_PER_COLUMN * self.p, ASSUMED_ROWS)
        self.k = dense.planned_count(problem.wanted, min(self.n, self.p))

        n_samples = self.n if source.weights is None else max(self.n, source.weights.sum())
        count = component_count(problem.wanted, self.p, n_samples)
        self.result_bytes = result_bytes(count, self.n, self.p) + COLUMN_BYTES * self.p
        self.data_bytes = self.n * source.row_bytes

        uploads = backend.is_gpu and not source.backend.is_gpu
        self.fetch_seconds = self.data_bytes * source.seconds_per_byte
        """What it takes to bring the data to the backend's memory."""
        if uploads:
            self.fetch_seconds += self.data_bytes / self.speeds.upload
        # Sparse values are also widened once, and their batches are cut once.
        self._staged_bytes = self.data_bytes * (STAGED_SPARSE_COPIES if self.is_sparse else 1)
        self._may_stage = source.resident is not None and self._staged_bytes < problem.memory / 2
        self._is_staged = uploads and self._may_stage
        start = self.speeds.start * min(1.0, self.data_bytes / FULL_START_BYTES)
        read = self.data_bytes / self.speeds.memory + start
        self.first_read_seconds = self.fetch_seconds + read
        self.reread_seconds = read if self._is_staged else self.first_read_seconds

    @property
    def is_sparse(self) -> bool:
        return self.source.density is not None

    @property
    def is_wide(self) -> bool:
        """Whether the matrix is in memory, and has more columns than rows."""
        return self.source.resident is not None and self.n < self.p

    def rate(self, precision: Precision) -> float:
        """Floating-point operations per second."""
        rate = self.speeds.float32 if precision == "float32" else self.speeds.float64
        return self.abilities.float_rate * rate

    def has_compiled_pass(self, precision: Precision, by_rows: bool = False) -> bool:
        """`by_rows` stands for a pass over the transpose."""
        if self.is_sparse:
            return self.abilities.has_sparse_pass
        in_float32, in_float64 = self.abilities.widest_pass
        widest = in_float32 if precision == "float32" else in_float64
        return (self.n if by_rows else self.p) <= widest

    @property
    def has_exact_product(self) -> bool:
        """Whether the rows are 8-bit values, which are multiplied as integers with no rounding."""
        is_weighted = self.source.weights is not None or self.source.carries_weights
        return not self.is_sparse and not is_weighted and self.abilities.has_exact_scatter

    def has_room_to_iterate(self, size: int) -> bool:
        """Whether vectors of this length outnumber both a block and the components enough."""
        k = dense.planned_count(self.problem.wanted, size)
        is_large = size > LEAST_BLOCKS * self.backend.tuning.krylov_width
        return is_large and k < int(MOST_COMPONENT_SHARE * size)

    def streaming_cost(
        self, seconds: float, shared_bytes: float, worker_bytes: float, least_rows: int = 1
    ) -> Cost:
        """For kernels that take a batch of any length. Under `least_rows`, merging dominates."""
        stored_bytes = max(self.source.row_bytes, 1.0)
        tuning = self.backend.tuning
        is_resident = self.source.resident is not None
        batch_bytes = tuning.resident_batch_bytes if is_resident else tuning.streamed_batch_bytes
        batch_rows = batch_bytes / stored_bytes
        row_bytes: float = ROW_BYTES
        if self.is_sparse:
            row_bytes += SPARSE_COPIES * stored_bytes
            batch_rows = min(batch_rows, SPARSE_ROWS)
        return Cost(seconds, shared_bytes, worker_bytes, row_bytes, max(batch_rows, least_rows))

    def with_compiled_batches(self, cost: Cost) -> Cost:
        """A compiled kernel holds no batch, so rows that are in memory may come in longer ones."""
        if self.source.resident is None:
            return cost
        batch_bytes = COMPILED_BATCH_MULTIPLE * self.backend.tuning.resident_batch_bytes
        batch_rows = max(cost.batch_rows, batch_bytes / max(self.source.row_bytes, 1.0))
        if self.is_sparse:
            batch_rows = min(batch_rows, SPARSE_ROWS)
        return cost._replace(batch_rows=batch_rows)

    def square_cost(self, size: int, length: int, seconds: float, least_rows: int = 1) -> Cost:
        """For a solver that adds up a size x size matrix over that many rows, and solves it."""
        shared_bytes = SQUARE_SHARED_BYTES * size**2 + self.result_bytes
        shared_bytes += self.backend.tuning.eigh_bytes(size)
        cost = self.streaming_cost(seconds, shared_bytes, SQUARE_WORKER_BYTES * size**2, least_rows)
        if self.abilities.scatter_bytes is not None:  # its buffers take the place of one product
            fused_bytes = self.abilities.scatter_bytes(size)
            cost = cost._replace(worker_bytes=max(cost.worker_bytes, fused_bytes))
            cost = self.with_compiled_batches(cost)
        return cost._replace(
            most_workers=self.square_workers(size, length),
            is_all_passes=self.is_small_square(size),
        )

    def eigensolve(self, size: int) -> dense.Plan:
        """Kept, since every route asks and a small fit would spend much of its time here."""
        if size not in self._eigensolves:
            self._eigensolves[size] = dense.plan(self.backend, size, self.problem)
        return self._eigensolves[size]

    def is_small_square(self, size: int) -> bool:
        """Whether its eigensolve has no use for BLAS's own threads."""
        return bool(self.eigensolve(size).shortcuts) or size <= THREADED_EIGH_SIZE

    def square_workers(self, size: int, length: int) -> float:
        if self.source.n_rows is None:
            return math.inf
        return max(2, length / (WORKER_ROWS_PER_COLUMN * size))

    def with_first_pass(self, cost: Cost) -> Cost:
        """Add the pass for the means to a solver that makes several, and stage the data."""
        cost = cost._replace(seconds=cost.seconds + self.first_read_seconds)
        iterates_on_sparse = self.backend.is_gpu and self.is_sparse and cost.step_seconds > 0
        if self._is_staged or (iterates_on_sparse and self._may_stage):
            return cost._replace(
                shared_bytes=cost.shared_bytes + self._staged_bytes, is_staged=True
            )
        return cost

    def square_seconds(
        self, size: int, length: int, precision: Precision, *, in_integers: bool = False
    ) -> float:
        """Forming a size x size matrix of products over that many rows, and solving it."""
        traffic = SQUARE_TRAFFIC_BYTES * size**2
        if self.source.chunks is not None:
            traffic += CHUNK_TRAFFIC_BYTES * size**2 * self.source.chunks.n_chunks
        if self.is_sparse:
            traffic += DENSIFYING_BYTES * size * length
        if in_integers:
            rate = self.abilities.integer_rate * self.speeds.float32
            products = length * size * (size + INTEGER_OVERHEAD_COLUMNS) / rate
        else:
            products = length * size * (size + PRODUCT_OVERHEAD_COLUMNS) / self.rate(precision)
        return products + traffic / self.speeds.memory + self.eigensolve(size).seconds

    def direction_seconds(self, precision: Precision) -> float:
        """The arithmetic of turning left singular vectors into components."""
        imaging = 2 * self.k * self.p * self.n / self.rate(precision)
        return imaging + 8 * self.k**2 * self.p / self.rate("float64")


class MemoryPlan(NamedTuple):
    """How a route reads its data."""

    batch_rows: int
    workers: int
    spare_bytes: float
    """What the workers and their batches leave of the limit."""


def plan_memory(work: Workload, cost: Cost) -> MemoryPlan | None:
    """None if the route cannot fit."""
    source = work.source
    tuning = work.backend.tuning
    memory = work.problem.memory
    if memory < (SAMPLE_BYTES + COLUMN_BYTES) * work.p:
        return None
    loaded_row_bytes = 0.0
    worker_bytes = cost.worker_bytes
    if source.resident is None:  # each batch is then read, and sampled for a shift of its own
        loaded_row_bytes = max(source.row_bytes, 1.0)
        worker_bytes = max(worker_bytes, SAMPLE_BYTES * work.p)

    for_batches = cost.batch_share * (memory - cost.shared_bytes - worker_bytes)
    most_rows = for_batches / (LOADED_PARTS * loaded_row_bytes + WORKING_PARTS * cost.row_bytes)
    length = min(cost.batch_rows, source.n_rows or math.inf, most_rows)
    buffers = tuning.buffers * min(tuning.block_bytes, 8 * work.p * length)
    each = worker_bytes + length * (loaded_row_bytes + cost.row_bytes) + buffers
    waiting = WAITING_BATCHES * length * loaded_row_bytes
    room = (memory - cost.shared_bytes - waiting) / each
    if length < 1 or room < 1:
        return None

    workers = 1
    # Another thread would not see the stream on which a GPU's rows are being written.
    if cost.seconds > THREADING_SECONDS and not source.backend.is_gpu:
        workers = int(min(work.backend.workers(), room, cost.most_workers))
    return MemoryPlan(int(length), workers, memory - waiting - workers * each)


def least_memory(work: Workload, cost: Cost) -> float:
    """About the least with which `plan_memory` succeeds."""
    return HEADROOM * (cost.shared_bytes + cost.worker_bytes) + SAMPLE_BYTES * work.p


@contextmanager
def planned_scan(
    source: Source, backend: Backend, cost: Cost, plan: MemoryPlan, log: PassLog
) -> Iterator[Scan]:
    """The passes that a route has planned, with the cores kept for its workers between them."""
    if cost.is_staged:
        source = source.staged_on(backend)
    keeps_cores = plan.workers > 1 and cost.is_all_passes
    with backend.busy() if keeps_cores else nullcontext():
        yield Scan(source, backend, plan.batch_rows, plan.workers, log)


def needs_several_passes() -> InputError:
    return InputError(f"That solver or precision needs several passes. {MAKE_REPEATABLE}")
