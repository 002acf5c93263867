"""Every route to a result, with its rough cost in time and memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._backends import HOST, Backend, Precision
from gpupca._core.spectrum import Wanted
from gpupca._solvers.linalg import eigen, lanczos
from gpupca._solvers.linalg.basis import VECTOR_BYTES
from gpupca._solvers.mixed import PROBES, subspace_size
from gpupca._solvers.problem import Problem
from gpupca._sources.base import Rows

KRYLOV_RISK = 1.2  # the spectrum may be flatter than the forecast assumes
WORKER_ROWS_PER_COLUMN = 4  # measured: with fewer, a worker's square total is most of its work
KRYLOV_WORKER_ENTRIES = 1 << 19  # measured: the same, for a worker's part of one pass
ROW_BYTES = 24  # derived: a row's weight, its root, and that in the working precision
COLUMN_BYTES = 160  # measured: the means, deviations and other figures of one column
PROJECTED_BYTES = 64  # measured: the peak for each entry of Lanczos's projected matrix
KRYLOV_SLAB_SHARE = 0.25  # chosen: the rest of the spare memory lets the basis grow
RESULT_BYTES = 32  # measured: the peak for each entry of the components, as they are finished
COMPLETION_BYTES = 48  # measured: what each entry of a component past the rank adds to that


def component_count(wanted: Wanted, p: int, n_samples: float) -> int:
    """How many components the model will have; a guess, if a share of the variance is wanted."""
    return wanted.number or eigen.planned_count(wanted, min(p, math.ceil(n_samples)))


def result_bytes(k: int, n_rows: int, p: int) -> float:
    completed = max(0, k - n_rows)
    return RESULT_BYTES * k * p + COMPLETION_BYTES * completed * (p + completed)


def basis_room(spare: float, p: int) -> float:
    """How many Lanczos vectors of length p fit in these bytes, with their projected matrix."""
    linear = VECTOR_BYTES * p
    return (math.sqrt(linear**2 + 4 * PROJECTED_BYTES * max(spare, 0)) - linear) / (
        2 * PROJECTED_BYTES
    )


class Route(NamedTuple):
    solver: str
    precision: Precision
    seconds: float
    shared_bytes: float
    worker_bytes: float
    least_rows: int = 1
    """Shorter slabs would spend more on merging than on their rows."""
    step_seconds: float = 0.0
    mixed: bool = False
    staged: bool = False
    """Whether host data is copied to the GPU once, for several passes."""
    most_workers: float = math.inf
    """More would spend longer on their own totals than on their share of the data."""
    row_bytes: float = ROW_BYTES
    """What a worker allocates for each row of its slab, whatever the row's width."""
    batch_share: float = 1.0
    """How much of the spare memory the slabs may take."""

    @property
    def arithmetic(self) -> str:
        return "mixed" if self.mixed else self.precision

    def __str__(self) -> str:
        return f"{self.solver} in {self.arithmetic}{' precision' * self.mixed}"


class Costs:
    def __init__(self, problem: Problem, rows: Rows, backend: Backend, memory: float) -> None:
        self._problem, self._rows, self._backend = problem, rows, backend
        self._speeds = speeds = backend.tuning.speeds
        self._p = p = rows.n_features
        self._n = n = rows.n_rows or max(4 * p, 100_000)  # a stream is taken to be tall
        self._k = eigen.planned_count(problem.wanted, min(n, p))
        n_samples = n if rows.weights is None else max(n, float(rows.weights.sum()))
        self._result_bytes = result_bytes(component_count(problem.wanted, p, n_samples), n, p)
        self._result_bytes += COLUMN_BYTES * p
        self._data_bytes = size = n * rows.row_bytes
        uploads = backend.is_gpu and not rows.source.is_gpu
        self.fetch_seconds = size * (rows.seconds_per_byte + uploads / speeds.upload)
        self._stages = uploads and rows.resident is not None and size < memory / 2
        self._read = size / speeds.memory + speeds.start * min(1.0, size / 1e7)
        self._reread = self._read + self.fetch_seconds * (not self._stages)

    def _with_passes(self, route: Route) -> Route:
        """Add the first pass to a route that makes several."""
        return route._replace(
            seconds=route.seconds + self.fetch_seconds + self._read,
            shared_bytes=route.shared_bytes + self._data_bytes * self._stages,
            staged=self._stages,
        )

    def _square_seconds(self, size: int, length: int, precision: Precision) -> float:
        """Forming a size x size matrix of products, and solving it."""
        speeds = self._speeds
        traffic = 100 * size**2 + 16 * size * length * (self._rows.density is not None)
        products = length * size * (size + 64) / getattr(speeds, precision)
        return (
            products + traffic / speeds.memory + eigen.seconds(self._backend, size, self._problem)
        )

    def _pass_seconds(self, width: int, precision: Precision) -> float:
        """Both products with a block of vectors."""
        speeds, density, entries = self._speeds, self._rows.density, self._n * self._p
        rate = getattr(speeds, precision)
        if density is not None:
            return self._reread + 4 * width * entries * density / (rate * speeds.sparse)
        widening = 8 * entries / speeds.memory * (self._rows.element.name != precision)
        return self._reread + widening + 4 * (width + 10) * entries / rate

    def covariance(self, precision: Precision) -> Route:
        p = self._p
        seconds = self.fetch_seconds + self._read + self._square_seconds(p, self._n, precision)
        shared = 24 * p * p + self._result_bytes
        if not self._rows.repeatable:  # the summary is kept, for the SVD to fall back on
            shared += 8 * p * p
        route = Route("covariance", precision, seconds, shared, 16 * p * p, least_rows=16 * p)
        return route._replace(most_workers=self._square_workers(self._n, p))

    def _square_workers(self, length: int, size: int) -> float:
        if self._rows.n_rows is None:
            return math.inf
        return max(2, length / (WORKER_ROWS_PER_COLUMN * size))

    def mixed(self, precision: Precision) -> Route:
        p = self._p
        seconds = 2 * self._reread + self._n * p * p / self._speeds.float16
        seconds += self._square_seconds(p, 0, precision)
        seconds += self._pass_seconds(subspace_size(self._k, p) + PROBES, precision)
        return self._with_passes(self.covariance(precision)._replace(seconds=seconds, mixed=True))

    def gram(self, precision: Precision) -> Route:
        n, p, k, speeds = self._n, self._p, self._k, self._speeds
        seconds = 2 * self._reread + self._square_seconds(n, p, precision)
        seconds += 2 * k * p * (n / getattr(speeds, precision) + 4 * k / speeds.float64)
        transposed_copy = self._data_bytes * (self._rows.density is not None)
        shared = 24 * n * n + 2 * self._result_bytes + transposed_copy
        route = Route("gram", precision, seconds, shared, 16 * n * n)
        return self._with_passes(route._replace(most_workers=self._square_workers(p, n)))

    def krylov(self, precision: Precision) -> Route:
        backend, p, k = self._backend, self._p, self._k
        width = min(backend.tuning.krylov_width, p)
        step = self._pass_seconds(width, precision) + eigen.step_overhead(backend, p, k)
        steps = min(lanczos.expected_steps(k, width, self._problem.contract), p / width)
        seconds = KRYLOV_RISK * steps * step + 2 * backend.tuning.eigh_seconds(int(steps * width))
        basis = min(p, 2 * k + 6 * width)
        shared = basis * (VECTOR_BYTES * p + PROJECTED_BYTES * basis) + self._result_bytes
        route = Route("krylov", precision, seconds, shared, 40 * width * p, 256, step)
        useful_workers = min(self._n / (8 * width), self._n * p / KRYLOV_WORKER_ENTRIES)
        route = route._replace(most_workers=max(2, useful_workers), batch_share=KRYLOV_SLAB_SHARE)
        if self._rows.density is not None:  # the scores of a whole slab, in three copies
            route = route._replace(row_bytes=ROW_BYTES + 24 * width)
        return self._with_passes(route)

    def svd(self) -> Route:
        n, p = self._n, self._p
        rank = min(n, p)
        seconds = self.fetch_seconds + self._read + 10 * n * p * (rank + 32) / self._speeds.float64
        seconds += 3 * HOST.tuning.eigh_seconds(rank) * p / rank
        shared = 64 * rank * p + self._result_bytes
        return Route(
            "svd",
            "float64",
            seconds,
            shared,
            16 * rank * p,
            least_rows=(4 if self._rows.repeatable else 32) * p,
            most_workers=self._square_workers(n, p),
        )
