"""Leading eigenpairs from the compiled float32 eigensolver, refined and bounded in float64."""

from __future__ import annotations

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    SPARE_VECTORS,
    Eigen,
    Wanted,
)
from gpupca._accuracy.rounding import eigh_error, ritz_value_errors
from gpupca._backends import HOST, HostArray
from gpupca._eigen import filtered
from gpupca._eigen.filtered import MatrixTask
from gpupca._errors import RouteFailed

MOST_SHARE = 0.5  # measured: LAPACK is as fast for more vectors than this share of the size
# Measured. Rounding errors lie mostly along the small eigenvectors, so a short filter with a low
# cutoff removes most of them. The cutoff is this share of the first eigenvalue that is not kept.
FIRST_CUTOFF = 0.5
FIRST_DEGREE = 2


class MostOfSpectrum(RouteFailed):
    """So many pairs are wanted that no method for the leading ones will pay."""


def most_vectors(wanted: Wanted, size: int) -> int:
    """For a share, the reduction itself shows how many are needed, up to this."""
    return int(MOST_SHARE * size) if wanted.number is None else wanted.number + SPARE_VECTORS


def solve(task: MatrixTask, time_limit: float) -> Eigen:
    """Or `RouteFailed`, if float32 is too coarse."""
    matrix = task.matrix
    wanted = task.problem.wanted
    if (wanted.number or 1) + SPARE_VECTORS > task.rank:
        raise RouteFailed("too little of the spectrum lies below the components")
    most = min(most_vectors(wanted, task.size), task.rank)
    rough_values, rough_vectors = HOST.kernels.rough_eigh(matrix, most, wanted.share, SPARE_VECTORS)
    if not len(rough_values):
        raise MostOfSpectrum("the share takes too many components")
    if not np.isfinite(rough_vectors).all():
        raise RouteFailed("the inverse iteration broke down")

    block = filtered.Block(HOST, matrix, rough_vectors)
    ritz = block.ritz_pairs()
    # As LAPACK's error, but in float32. Sums that drift show in the largest vectors' residuals.
    backward = eigh_error(task.size) * EPS["float32"] / EPS["float64"] * np.linalg.norm(matrix)
    backward += ritz.residuals.max()
    kept = wanted.among(ritz.values, task.rank)
    # What was dropped is found by subtraction, so the next eigenvalue must be resolved too.
    if not (kept < len(ritz.values) and ritz.values[kept] > backward):
        raise RouteFailed("float32 does not resolve its small eigenvalues")

    def errors_of(ritz: filtered.RitzPairs) -> HostArray:
        return ritz_value_errors(ritz.values, ritz.residuals, rough_values, float(backward))

    allowed = task.problem.contract.eigenvalue * ritz.values
    at_best = errors_of(ritz._replace(values=rough_values, residuals=np.zeros(len(rough_values))))
    if (at_best > allowed)[:kept].any():
        raise RouteFailed("float32 does not tell its eigenvalues apart")
    if (errors_of(ritz) > filtered.SHARE_OF_ALLOWANCE * allowed)[:kept].any():
        block.filter(FIRST_CUTOFF * ritz.values[kept], FIRST_DEGREE)
        ritz = block.ritz_pairs()
    _, eigen = filtered.converge(task, block, ritz, errors_of, time_limit)
    return eigen
