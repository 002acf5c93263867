"""The variance that the kept components leave, when it is too small to get by subtraction."""

from __future__ import annotations

import functools
import operator

import numpy as np

from gpupca._backend import CHAIN, Precision, to_host
from gpupca._core.projection import Projection, Subspace
from gpupca._rows.base import Rows
from gpupca._rows.block import Block
from gpupca._solvers.accuracy import FLOOR_EPS
from gpupca._solvers.problem import Problem, Solution
from gpupca._solvers.rounding import worst_drift

TOLERANCE = 0.01


def _squared_residuals(subspace: Subspace, block: Block) -> float:
    projection = Projection(subspace, block.backend.wide, "float64")
    distances = to_host(projection.residuals(block.values, scaled=True))
    return float(distances.sum() if block.weights is None else distances @ block.weights)


def checked(problem: Problem, rows: Rows, solution: Solution, precision: Precision) -> Solution:
    """Measure the dropped variance in one more pass if it might be off by over 1%."""
    _, columns, eigen = solution
    if eigen is None or eigen.kept >= columns.rank:
        return solution
    doubt = float(eigen.errors.eigenvalue.sum()) + worst_drift(CHAIN, precision)
    floor = (FLOOR_EPS * problem.contract.eps) ** 2 * eigen.values[0]
    if doubt <= TOLERANCE * eigen.dropped + floor:
        return solution
    components = to_host(eigen.vectors[: eigen.kept, :])
    subspace = Subspace(columns.mean, columns.units, components, np.ones(eigen.kept), 0.0)
    measured = rows.fold(functools.partial(_squared_residuals, subspace), operator.add)
    if abs(measured - eigen.dropped) > eigen.dropped / 2:  # the other values were mere noise
        others = columns.rank - eigen.kept
        eigen = eigen._replace(values=eigen.leading, dropped_squares=measured**2 / others)
    return solution._replace(eigen=eigen._replace(dropped=min(measured, eigen.dropped + doubt)))
