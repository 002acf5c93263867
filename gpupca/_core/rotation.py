"""Rotating loadings towards simple structure. Each function returns T, for ``loadings @ T``."""

from __future__ import annotations

import itertools
import math

from gpupca._core.arrays import Array, namespace
from gpupca._errors import AccuracyError

SETTLED = 1e-12  # chosen: a little above the rounding of a mean of fourth powers
MOST_STEPS = 1000  # as in R, so that the two stop at the same point
MOST_SWEEPS = 5000  # chosen: random loadings, which are the slowest, take some hundreds
PROMAX_POWER = 4  # as in R; a higher one makes the components more correlated


def varimax(loadings: Array) -> Array:
    """The orthogonal T that maximizes the sum, over columns, of the variance of the squares.

    Rows are first brought to unit length (Kaiser normalization), so none may be zero.
    """
    xp = namespace(loadings)
    unit_rows = loadings / xp.linalg.vector_norm(loadings, axis=1, keepdims=True)
    start = _ascend(unit_rows)
    return start @ _rotate_pairs(unit_rows @ start)


def _ascend(rows: Array) -> Array:
    """Replace T by the orthogonal matrix nearest to the criterion's gradient, until it settles.

    This finds the maximum that R finds, but it can rest on a saddle or jump between two points.
    """
    xp = namespace(rows)
    rotation = xp.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)
    for _ in range(MOST_STEPS):
        rotated = rows @ rotation
        squares = rotated * rotated
        gradient = rows.T @ (rotated * (squares - xp.mean(squares, axis=0)))
        left, sizes, right = xp.linalg.svd(gradient)
        if float(sizes[0]) <= SETTLED * rows.shape[0]:  # its direction is mere rounding
            break
        previous = rotation
        rotation = left @ right
        if float(xp.max(xp.abs(rotation - previous))) <= SETTLED:
            break
    return rotation


def _rotate_pairs(rows: Array) -> Array:
    """Kaiser's method: turn each pair of columns by its best angle, until none gains."""
    xp = namespace(rows)
    p, k = rows.shape
    # The identity is turned along with the rows, and so becomes T.
    stacked = xp.concat([rows, xp.eye(k, dtype=rows.dtype, device=rows.device)], axis=0)
    columns = [stacked[:, index] for index in range(k)]
    for _ in range(MOST_SWEEPS):
        has_moved = False
        for first, second in itertools.combinations(range(k), 2):
            x = columns[first]
            y = columns[second]
            angle = _best_angle(x[:p], y[:p])
            if angle:
                columns[first] = math.cos(angle) * x + math.sin(angle) * y
                columns[second] = math.cos(angle) * y - math.sin(angle) * x
                has_moved = True
        if not has_moved:
            return xp.stack(columns, axis=1)[p:, :]
    raise AccuracyError(
        "The rotation did not converge, as these components have no simple structure. Rotate "
        "fewer, with model.truncate(k)."
    )


def _best_angle(x: Array, y: Array) -> float:
    """Zero if the pair is at its best. The criterion is a cos(4 angle) + b sin(4 angle) + c."""
    xp = namespace(x)
    u = x * x - y * y
    v = 2 * x * y
    u = u - xp.mean(u)
    v = v - xp.mean(v)
    a = float(u @ u - v @ v) / x.shape[0]
    b = 2 * float(u @ v) / x.shape[0]
    if abs(b) <= SETTLED and a >= -SETTLED:
        return 0.0
    return math.atan2(b, a) / 4


def promax(loadings: Array) -> Array:
    """Varimax, then the oblique T that best fits those loadings raised to a power.

    Its columns are scaled so that the rotated components have unit variance.
    """
    xp = namespace(loadings)
    orthogonal = varimax(loadings)
    rotated = loadings @ orthogonal
    # The size of a target's column does not matter, and its powers must stay in range.
    sizes = xp.max(xp.abs(rotated), axis=0)
    relative = rotated / sizes
    target = relative * xp.abs(relative) ** (PROMAX_POWER - 1)
    basis, triangle = xp.linalg.qr(relative)
    oblique = xp.linalg.solve(triangle, basis.T @ target) / sizes[:, None]
    deviations = xp.linalg.vector_norm(xp.linalg.inv(oblique), axis=1)
    return orthogonal @ (oblique * deviations)
