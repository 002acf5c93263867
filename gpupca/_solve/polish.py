"""Polishing a Gram matrix of rounded values, by one pass with its leading eigenvectors.

The pass gives the true products with those vectors, and the matrix is corrected to agree with them.
Its error then lies outside their span, where the eigenvectors hardly reach. docs/kernels.md has
the bounds.
"""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import Eigen, Errors, require_finite
from gpupca._accuracy.rounding import (
    PROBE_FACTOR,
    PROBES,
    eigh_error,
    product_noise,
    ritz_value_errors,
)
from gpupca._backends import Array, Backend, HostArray, Precision, to_host
from gpupca._core.pca import perpendicular
from gpupca._eigen import filtered
from gpupca._eigen.filtered import MatrixTask
from gpupca._eigen.orthogonal import Draws
from gpupca._solve.costs import Workload
from gpupca._solve.gram import Gram
from gpupca._solve.pass_costs import pass_seconds

ALIGNMENT = 8  # chosen: the kernels, and tensor cores, take vectors in multiples of this
MOST_ROUNDS = 2  # chosen: a spectrum that needs a third is as quickly multiplied in full precision
LEAST_SECONDS = 0.01  # chosen: however small the matrix, giving up sooner would cost more
SOLVING_SHARE = 0.4  # chosen: of the contract, for the eigensolve; the rest is for the matrix


def subspace_size(k: int, size: int) -> int:
    """A quarter more than k, and at least 8 more, to open a gap below the kth eigenvalue."""
    spare = max(ALIGNMENT, k // 4)
    return min(size, ALIGNMENT * math.ceil((k + spare) / ALIGNMENT))


def seconds(work: Workload, precision: Precision, by_rows: bool) -> float:
    """Of the pass, and of solving again."""
    size = work.n if by_rows else work.p
    width = subspace_size(work.k, size) + PROBES
    solving = filtered.TYPICAL_ROUNDS * filtered.round_seconds(work.backend, size, width)
    return pass_seconds(work, width, precision, by_rows) + solving


def polished(gram: Gram, matrix: Array, rough: Eigen) -> Eigen:
    """The wanted eigenpairs, from more of them and their errors. The matrix is used up."""
    backend = gram.backend
    problem = gram.problem
    gram.require_safe_units()
    basis = backend.put(rough.vectors[: rough.kept, :])
    probes = perpendicular(Draws(backend, problem.seed + 1)((PROBES, basis.shape[1])), basis)
    solving = problem._replace(contract=problem.contract.part(SOLVING_SHARE))
    task = MatrixTask(backend, matrix, gram.shares, gram.rank, solving)
    time_limit = backend.tuning.eigh_seconds(task.size) + LEAST_SECONDS

    def errors_of(ritz: filtered.RitzPairs) -> HostArray:
        return _errors_beside(rough, gram.rank, ritz.values, ritz.residuals)

    images = gram.apply(backend.join([basis, probes]))
    probe_images = images[rough.kept :, :]
    images = images[: rough.kept, :]
    for rounds_left in reversed(range(MOST_ROUNDS)):
        projected = to_host(images @ basis.T)
        require_finite(projected)
        _correct(backend, matrix, basis, images)
        block = filtered.Block(backend, matrix, basis)
        ritz, eigen = filtered.converge(task, block, block.ritz_pairs(), errors_of, time_limit)

        # For each vector v, these are normal values whose deviation is |Ev|, for the error E.
        samples = to_host(ritz.vectors @ (probe_images - probes @ matrix).T)
        coordinates = to_host(ritz.vectors @ basis.T)
        unseen = PROBE_FACTOR * np.abs(samples).max(axis=1)
        residuals = ritz.residuals + unseen
        errors = Errors(_errors_beside(rough, gram.rank, ritz.values, residuals), residuals)
        errors = errors.first(eigen.kept).plus(_within_span(unseen, coordinates, eigen.kept))
        noise = product_noise(projected, coordinates[: eigen.kept], gram.arithmetic.precision)
        resolution = np.full(eigen.kept, eigh_error(task.size) * ritz.values[0])
        eigen = eigen._replace(errors=errors.plus(noise).plus(Errors(resolution, resolution)))
        eigen = eigen.with_errors(gram.unseen_errors(eigen))
        if problem.contract.excess(eigen) <= 1 or not rounds_left:
            break
        basis = ritz.vectors
        images = gram.apply(basis)
    return eigen


def _correct(backend: Backend, matrix: Array, basis: Array, images: Array) -> None:
    """Add the least symmetric matrix after which ``basis @ matrix`` gives these images."""
    missing = images - backend.kernels.times_symmetric(basis, matrix)
    within = missing @ basis.T
    half = missing - (3 * within - within.T) / 4 @ basis
    matrix += backend.kernels.product(backend.join([basis, half]).T, backend.join([half, basis]))


def _errors_beside(rough: Eigen, rank: int, values: HostArray, residuals: HostArray) -> HostArray:
    """Of Ritz values. The rough eigenvalues show that none was missed."""
    known = rough.leading
    errors = rough.errors.eigenvalue
    if rough.kept == rank:  # the next is exactly zero
        known = np.append(known, 0.0)
        errors = np.append(errors, 0.0)
    return ritz_value_errors(values, residuals, known, errors)


def _within_span(unseen: HostArray, coordinates: HostArray, kept: int) -> Errors:
    """Between two vectors, E is at most one's |Ev| times the other's part outside the basis."""
    outside = np.sqrt(np.maximum(1 - (coordinates[:kept] ** 2).sum(axis=1), 0))
    errors = np.minimum(
        unseen[:kept] * np.linalg.norm(outside), outside * np.linalg.norm(unseen[:kept])
    )
    return Errors(errors, np.zeros(kept))
