"""Leading eigenpairs of an explicit matrix: by iteration where a full solve would dominate."""

from __future__ import annotations

import functools
import math
from contextlib import suppress

import numpy as np

from gpupca._backend import Array, Backend, HostArray, to_host
from gpupca._core.spectrum import Wanted
from gpupca._solvers import lanczos
from gpupca._solvers.accuracy import EPS, Contract, Eigen, Errors, TooSlow, whole_spectrum
from gpupca._solvers.problem import Problem

ASSUMED_COMPONENTS = 64  # for planning, when a share of the variance is asked for


def planned_count(wanted: Wanted, size: int) -> int:
    return min(size, ASSUMED_COMPONENTS if wanted.share else wanted.number or size)


def step_overhead(backend: Backend, size: int, k: int) -> float:
    """The seconds of a Lanczos step apart from the product: mostly reorthogonalization."""
    width, speeds = backend.krylov_width, backend.speeds
    basis = 1.5 * k + 6 * width
    return speeds.step + size * basis * (16 * width / speeds.float64 + 40 / speeds.memory)


def _step_seconds(backend: Backend, size: int, k: int) -> float:
    speeds = backend.speeds
    product = size**2 * (4 * backend.krylov_width / speeds.float64 + 8 / speeds.memory)
    return product + step_overhead(backend, size, k)


def _iteration_seconds(backend: Backend, size: int, k: int, contract: Contract) -> float:
    if size < 4 * backend.krylov_width + 3 * k:
        return math.inf
    steps = lanczos.expected_steps(k, backend.krylov_width, contract)
    checks = 2 * backend.eigh_seconds(int(min(steps * backend.krylov_width, 5 * k + 200)))
    return steps * _step_seconds(backend, size, k) + checks


def seconds(backend: Backend, size: int, problem: Problem) -> float:
    k = planned_count(problem.wanted, size)
    return min(backend.eigh_seconds(size), _iteration_seconds(backend, size, k, problem.contract))


def iterates(backend: Backend, size: int, problem: Problem) -> bool:
    return seconds(backend, size, problem) < backend.eigh_seconds(size)


def leading(backend: Backend, matrix: Array, rank: int, problem: Problem) -> Eigen:
    """For a symmetric float64 matrix of trace 1."""
    size, wanted, contract = matrix.shape[0], problem.wanted, problem.contract
    k, full = planned_count(wanted, size), backend.eigh_seconds(size)
    if iterates(backend, size, problem):
        step = _step_seconds(backend, size, k)
        apply = functools.partial(backend.times_symmetric, matrix=matrix)
        task = lanczos.Task(apply, backend, size, rank, wanted, contract, step, full)
        with suppress(TooSlow):
            eigen = lanczos.leading(task, backend.krylov_width, problem.seed)
            # The iteration has measured its products' rounding; this is the rest.
            return eigen.with_errors(solver_errors(eigen.values, eigen.kept, 16))
    values, vectors = backend.eigh(matrix)
    values = np.maximum(values, 0)
    values[rank:] = 0
    kept = wanted.among(values, rank)
    errors = solver_errors(values, kept, size)
    if not contract.excess(values[:kept], errors) <= 0.3:
        errors = errors._replace(eigenvalue=_refine(matrix, values, vectors, kept))
    return whole_spectrum(values, vectors, kept, errors)


def _refine(matrix: Array, values: HostArray, vectors: Array, k: int) -> HostArray:
    """Replace k eigenvalues by Rayleigh quotients, and return their errors.

    LAPACK's are only good to eps times the largest. Where columns differ in scale, as in most
    tables, the quotients are far better: their error is second order in the couplings.
    """
    couplings = to_host(vectors[:k, :] @ matrix @ vectors.T)
    quotients = couplings.diagonal().copy()
    values[:k] = np.maximum(np.minimum.accumulate(quotients), 0)
    couplings = np.abs(couplings) * (np.arange(len(values)) != np.arange(k)[:, None])
    gaps = np.abs(quotients[:, None] - values) + 1e-300
    return 2 * (couplings * np.minimum(1, couplings / gaps)).sum(axis=1) + np.abs(
        quotients - values[:k]
    )


def solver_errors(values: HostArray, kept: int, size: int) -> Errors:
    error = np.full(kept, EPS["float64"] * values[0] * (4 + math.sqrt(size)))
    return Errors(error, error)
