"""Every route to a result, with its rough cost in time and memory."""

from __future__ import annotations

from typing import NamedTuple

from gpupca._backend import Backend, Precision
from gpupca._rows.base import Rows
from gpupca._solvers import eigen, lanczos
from gpupca._solvers.mixed import PROBES, subspace_size
from gpupca._solvers.problem import Problem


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

    @property
    def arithmetic(self) -> str:
        return "mixed" if self.mixed else self.precision

    def __str__(self) -> str:
        return f"{self.solver} in {self.arithmetic}{' precision' * self.mixed}"


class Costs:
    def __init__(self, problem: Problem, rows: Rows, backend: Backend) -> None:
        self._problem, self._rows, self._backend, self._speeds = (
            problem,
            rows,
            backend,
            backend.speeds,
        )
        self._p = p = rows.n_features
        self._n = n = rows.n_rows or max(4 * p, 100_000)  # a stream is taken to be tall
        self._k = eigen.planned_count(problem.wanted, min(n, p))
        self._result_bytes = 32 * p * (problem.wanted.number or self._k)
        self.data_bytes = n * rows.row_bytes
        self.fetch_seconds = self.data_bytes * rows.seconds_per_byte
        if backend.is_gpu and not rows.source.is_gpu:
            self.fetch_seconds += self.data_bytes / backend.speeds.upload
        self._read = self.fetch_seconds + self.data_bytes / self._speeds.memory

    def product_seconds(self, size: int, length: int, precision: Precision) -> float:
        densify = 0.0 if self._rows.density is None else 16 * size * length / self._speeds.memory
        return length * size * (size + 64) / getattr(self._speeds, precision) + densify

    def _pass_seconds(self, width: int, precision: Precision) -> float:
        """Both products with a block of vectors."""
        rate, density = getattr(self._speeds, precision), self._rows.density
        entries = self._n * self._p
        if density is not None:
            return self._read + 4 * width * entries * density / (rate * self._speeds.sparse)
        widening = 8 * entries / self._speeds.memory * (self._rows.element.name != precision)
        return self._read + widening + 4 * (width + 10) * entries / rate

    def covariance(self, precision: Precision) -> Route:
        p = self._p
        seconds = self._read + self.product_seconds(p, self._n, precision)
        seconds += eigen.seconds(self._backend, p, self._problem) + 80 * p * p / self._speeds.memory
        return Route(
            "covariance", precision, seconds, 24 * p * p + self._result_bytes, 16 * p * p, 16 * p
        )

    def mixed(self, precision: Precision) -> Route:
        p, full = self._p, self.covariance(precision)
        seconds = 3 * self._read + 2 * self._n * p * p / self._speeds.float16
        seconds += self._pass_seconds(subspace_size(self._k, p) + PROBES, precision)
        return full._replace(
            seconds=seconds + eigen.seconds(self._backend, p, self._problem), mixed=True
        )

    def gram(self, precision: Precision) -> Route:
        n, p, k = self._n, self._p, self._k
        seconds = 3 * self._read + self.product_seconds(n, p, precision)
        seconds += (
            eigen.seconds(self._backend, n, self._problem) + 120 * n * n / self._speeds.memory
        )
        seconds += 2 * k * p * (n / getattr(self._speeds, precision) + 4 * k / self._speeds.float64)
        copy = self.data_bytes * (self._rows.density is not None)
        return Route(
            "gram", precision, seconds, 24 * n * n + 2 * self._result_bytes + copy, 16 * n * n
        )

    def krylov(self, precision: Precision) -> Route:
        p, k, width = self._p, self._k, min(self._backend.krylov_width, self._p)
        step = self._pass_seconds(width, precision) + eigen.step_overhead(self._backend, p, k)
        steps = min(lanczos.expected_steps(k, width, self._problem.contract), p / width)
        seconds = 2 * self._read + steps * step + 2 * (steps * width) ** 3 / lanczos.HOST_EIGH_RATE
        basis = 16 * p * min(p, 2 * k + 6 * width)
        return Route(
            "krylov", precision, seconds, basis + self._result_bytes, 40 * width * p, 256, step
        )

    def svd(self) -> Route:
        n, p = self._n, self._p
        rank = min(n, p)
        seconds = self._read + 10 * n * p * (rank + 32) / self._speeds.float64
        seconds += 4 * rank**2 * p / self._speeds.eigh
        return Route(
            "svd", "float64", seconds, 48 * rank * p + self._result_bytes, 16 * rank * p, 4 * p
        )
