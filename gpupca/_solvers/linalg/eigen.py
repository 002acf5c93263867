"""Leading eigenpairs of an explicit matrix: by the cheapest method that is accurate enough."""

from __future__ import annotations

import functools
import math
from contextlib import suppress
from typing import NamedTuple

from gpupca._accuracy.contract import Eigen, RouteFailed
from gpupca._backends import Array, Backend, HostArray
from gpupca._core.spectrum import Wanted
from gpupca._solvers.linalg import deflation, direct, lanczos, refined
from gpupca._solvers.linalg.basis import Task
from gpupca._solvers.problem import Problem

ASSUMED_COMPONENTS = 64  # chosen: for planning, when a share of the variance is asked for

# The cost of an iteration, all measured.
RITZ_CHECKS = 2  # small eigensolves, counted at the final size
ORTHOGONALIZING_OPERATIONS = 16  # in a step, for each entry of the basis and vector of the block
ORTHOGONALIZING_BYTES = 40  # moved in a step, for each entry of the basis
SPARE_CHECKED_VECTORS = 200  # how far the basis grows past five times k before it is checked


def planned_count(wanted: Wanted, size: int) -> int:
    """How many components to plan for."""
    if wanted.share is not None:
        return min(size, ASSUMED_COMPONENTS)
    return min(size, wanted.number or size)


def step_overhead(backend: Backend, size: int, k: int, width: int) -> float:
    """The seconds of a Lanczos step apart from the product: mostly reorthogonalization."""
    speeds = backend.tuning.speeds
    entries = size * lanczos.typical_basis(k, width)
    arithmetic = ORTHOGONALIZING_OPERATIONS * width / speeds.float64
    return speeds.step + entries * (arithmetic + ORTHOGONALIZING_BYTES / speeds.memory)


def _step_seconds(backend: Backend, size: int, k: int) -> float:
    speeds = backend.tuning.speeds
    # A thin product runs at about half the peak rate.
    width = backend.tuning.krylov_width
    each_entry = 4 * width / speeds.float64 + 8 / speeds.memory
    return size**2 * each_entry + step_overhead(backend, size, k, width)


def _iteration_seconds(backend: Backend, size: int, problem: Problem) -> float:
    k = planned_count(problem.wanted, size)
    width = backend.tuning.krylov_width
    if size < 4 * width + 3 * k:  # the basis would fill the space
        return math.inf
    steps = lanczos.expected_steps(k, width, problem.contract)
    checked_size = int(min(steps * width, 5 * k + SPARE_CHECKED_VECTORS))
    checks = RITZ_CHECKS * backend.tuning.eigh_seconds(checked_size)
    return steps * _step_seconds(backend, size, k) + checks


class Plan(NamedTuple):
    """How `leading` goes about a matrix."""

    seconds: float
    refines: bool
    """Whether it tries the compiled solver first."""
    iterates: bool
    """Whether it tries an iteration before a full solve."""


def plan(backend: Backend, size: int, problem: Problem) -> Plan:
    solving = backend.tuning.eigh_seconds(size)
    iterating = _iteration_seconds(backend, size, problem)
    refining = refined.seconds(backend, size, problem)
    seconds = min(solving, iterating, refining)
    return Plan(seconds, refines=refining == seconds, iterates=iterating < solving)


def leading(
    backend: Backend, matrix: Array, shares: HostArray, rank: int, problem: Problem
) -> Eigen:
    """For a symmetric float64 matrix of trace 1. The `shares` of its columns set the floors."""
    size = matrix.shape[0]
    steps = plan(backend, size, problem)
    if steps.refines:
        with suppress(RouteFailed):
            return refined.solve(matrix, shares, rank, problem)
    if steps.iterates:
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
