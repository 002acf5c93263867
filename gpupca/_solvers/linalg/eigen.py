"""Leading eigenpairs of an explicit matrix: by iteration where a full solve would dominate."""

from __future__ import annotations

import functools
import math
from contextlib import suppress

from gpupca._accuracy.contract import Contract, Eigen, RouteFailed
from gpupca._backends import Array, Backend, HostArray
from gpupca._core.spectrum import Wanted
from gpupca._solvers.linalg import deflation, direct, lanczos
from gpupca._solvers.linalg.basis import Task
from gpupca._solvers.problem import Problem

ASSUMED_COMPONENTS = 64  # for planning, when a share of the variance is asked for


def planned_count(wanted: Wanted, size: int) -> int:
    return min(size, ASSUMED_COMPONENTS if wanted.share else wanted.number or size)


def step_overhead(backend: Backend, size: int, k: int) -> float:
    """The seconds of a Lanczos step apart from the product: mostly reorthogonalization."""
    width, speeds = backend.tuning.krylov_width, backend.tuning.speeds
    basis = 1.5 * k + 6 * width
    return speeds.step + size * basis * (16 * width / speeds.float64 + 40 / speeds.memory)


def _step_seconds(backend: Backend, size: int, k: int) -> float:
    speeds = backend.tuning.speeds
    product = size**2 * (4 * backend.tuning.krylov_width / speeds.float64 + 8 / speeds.memory)
    return product + step_overhead(backend, size, k)


def _iteration_seconds(backend: Backend, size: int, k: int, contract: Contract) -> float:
    if size < 4 * backend.tuning.krylov_width + 3 * k:
        return math.inf
    steps = lanczos.expected_steps(k, backend.tuning.krylov_width, contract)
    checks = 2 * backend.tuning.eigh_seconds(
        int(min(steps * backend.tuning.krylov_width, 5 * k + 200))
    )
    return steps * _step_seconds(backend, size, k) + checks


def seconds(backend: Backend, size: int, problem: Problem) -> float:
    k = planned_count(problem.wanted, size)
    return min(
        backend.tuning.eigh_seconds(size), _iteration_seconds(backend, size, k, problem.contract)
    )


def iterates(backend: Backend, size: int, problem: Problem) -> bool:
    return seconds(backend, size, problem) < backend.tuning.eigh_seconds(size)


def leading(
    backend: Backend, matrix: Array, shares: HostArray, rank: int, problem: Problem
) -> Eigen:
    """For a symmetric float64 matrix of trace 1. The `shares` of its columns set the floors."""
    size = matrix.shape[0]
    if iterates(backend, size, problem):
        task = Task(
            apply=functools.partial(backend.kernels.times_symmetric, matrix=matrix),
            backend=backend,
            shares=shares,
            rank=rank,
            wanted=problem.wanted,
            contract=problem.contract,
            step_seconds=_step_seconds(backend, size, planned_count(problem.wanted, size)),
            patience=backend.tuning.eigh_seconds(size),
        )
        with suppress(RouteFailed):
            eigen = deflation.leading(task, backend.tuning.krylov_width, problem.seed)
            if problem.contract.excess(eigen) <= 1:
                return eigen
    return direct.solve(backend, matrix, shares, rank, problem)
