"""Small, easy arrays, on which planning and a sharp error estimate would cost more than the fit.

This is the covariance solver in one block, under a crude bound. What fails that goes the usual way.
"""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import EPS, Errors, whole_spectrum
from gpupca._backends import HOST
from gpupca._core.scaling import Columns
from gpupca._core.spectrum import Wanted
from gpupca._solvers.problem import NOISE_TOLERANCE, Problem, Solution
from gpupca._sources.base import Rows

MOST_ENTRIES, MOST_COLUMNS = 1 << 18, 128


def applies(problem: Problem, rows: Rows) -> bool:
    values, p = rows.resident, rows.n_features
    return (
        rows.backend.is_host
        and isinstance(values, np.ndarray)
        and p <= MOST_COLUMNS
        and p * p < values.size <= MOST_ENTRIES
        and rows.weights is None
        and problem.center
        and rows.element.size <= 8
    )


def solve(problem: Problem, rows: Rows) -> Solution | None:
    values = np.asarray(rows.resident, np.float64)
    n, p = values.shape
    rows.passes, rows.rows_used = rows.passes + 1, n
    mean = np.ones(n) @ values / n
    centered = values - mean
    matrix = centered.T @ centered
    scale, offset = np.ones(p), mean
    if problem.scale is not False:
        scale = np.sqrt(matrix.diagonal() / (n - 1)) if problem.scale is True else problem.scale
        if not scale.min() > 1e-50:
            return None
        matrix, offset = matrix / scale / scale[:, None], mean / scale
    trace = float(matrix.trace())
    if not 1e-100 < trace < 1e200 or (
        rows.element.exceeds_float64 and np.abs(values).max() > 2**53
    ):
        return None
    drift = (n + p + 8) * EPS["float64"]  # of any sum here, at the very worst
    tolerance = problem.contract.eigenvalue
    if problem.wanted == Wanted() and tolerance * matrix.diagonal().min() < drift * trace:
        return None  # the last eigenvalue is smaller still

    shares, vectors = np.linalg.eigh(matrix)
    shares = np.maximum(shares[::-1] / trace, 0)
    k = problem.wanted.among(shares, p)
    mean_error = drift * math.sqrt(n * float(offset @ offset) / trace)
    errors = np.full(k, error := drift + mean_error**2)
    column_shares = matrix.diagonal() / trace
    eigen = whole_spectrum(HOST, shares, vectors.T[::-1], Errors(errors, errors), column_shares)
    if not (
        2 * error <= min(tolerance, problem.contract.residual) * shares[k - 1]
        and 2 * mean_error <= tolerance * math.sqrt(shares[0]) / (p if problem.scale is True else 1)
        and (k == p or p * error <= NOISE_TOLERANCE * eigen.dropped)
    ):
        return None
    # A constant column would have failed above, unless it is neither scaled nor among the kept.
    none, spread = np.zeros(p, bool), math.sqrt(trace / (n - 1))
    columns = Columns(mean, scale, none, none, float(n), n - 1, spread, p, column_shares)
    return Solution(HOST, columns, eigen)
