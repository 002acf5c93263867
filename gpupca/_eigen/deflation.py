"""Lanczos in stages: lock the eigenvectors that drown the rest, and search beside them."""

from __future__ import annotations

import numpy as np

from gpupca._accuracy.contract import EPS, NOISE_TOLERANCE, Eigen, Errors
from gpupca._backends import Array, spans, to_host
from gpupca._core.pca import perpendicular
from gpupca._eigen import lanczos
from gpupca._eigen.basis import Task
from gpupca._eigen.orthogonal import Draws, coupling_shifts, rotate, rotation_angles, row_lengths
from gpupca._errors import RouteFailed

HELD_COPIES = 3  # derived: each locked vector is held as found, as multiplied, and in the basis


def leading(task: Task, width: int, seed: int) -> Eigen:
    """The wanted eigenpairs, each resolved against its own size, not against the largest."""
    return _search(task, width, Draws(task.backend, seed))


def _search(task: Task, width: int, draw: Draws) -> Eigen:
    found, is_partial = lanczos.iterate(task, width, draw)
    if not is_partial:
        return _with_dropped_squares(task, found, width, draw)
    dominant = found.vectors[: found.kept, :]
    remaining = task._replace(
        rank=task.rank - found.kept,
        wanted=task.wanted.after(found.leading),
        room=task.room - HELD_COPIES * found.kept,
        locked=_with_locked(task, dominant),
        largest=max(task.largest, found.values[0]),
    )
    rest = _search(remaining, width, draw)
    parts = [task.apply(dominant[span, :]) for span in spans(found.kept, width)]
    return _join(remaining, found, task.backend.join(parts), rest)


def _with_locked(task: Task, vectors: Array) -> Array:
    return vectors if task.locked is None else task.backend.join([task.locked, vectors])


def _join(remaining: Task, top: Eigen, images: Array, rest: Eigen) -> Eigen:
    """Both stages as one, after rotating out what the locked vectors' errors left in the rest."""
    backend = remaining.backend
    if rest.values[0] > top.leading[-1] + top.errors.eigenvalue[-1] + rest.errors.eigenvalue[0]:
        raise RouteFailed("it passed over a large eigenvalue")
    known = rest.vectors.shape[0]
    couplings = to_host(images @ rest.vectors.T)
    angles = rotation_angles(couplings, top.leading, rest.values[:known])
    upper, lower = rotate(backend, top.vectors[: top.kept, :], rest.vectors, angles)

    # A locked vector with residual r moves an eigenvalue at distance g by at most r^2 / g.
    residuals = row_lengths(backend, perpendicular(images, remaining.locked))[:, None]
    shifts = coupling_shifts(residuals, top.leading, rest.leading)
    unrotated = np.where(angles == 0, couplings, 0)[:, : rest.kept]
    errors = rest.errors.plus(Errors(shifts, np.linalg.norm(unrotated, axis=0)))

    values = np.minimum.accumulate(np.concatenate([top.leading, rest.values]))
    kept = top.kept + rest.kept
    return Eigen(
        values=values,
        vectors=backend.join([upper, lower]),
        kept=kept,
        errors=top.errors.followed_by(errors),
        diagonal_variance=np.concatenate([top.diagonal_variance, rest.diagonal_variance]),
        dropped=max(0.0, 1 - float(values[:kept].sum())) if rest.kept < remaining.rank else 0.0,
        dropped_squares=rest.dropped_squares,
        is_rest_known=rest.is_rest_known,
    )


def _with_dropped_squares(task: Task, eigen: Eigen, width: int, draw: Draws) -> Eigen:
    """Probe the dropped eigenvalues afresh, if the kept ones drowned what was seen of them."""
    if eigen.kept >= min(task.rank, len(eigen.values)):
        return eigen
    if EPS[task.precision] * eigen.values[0] <= NOISE_TOLERANCE * eigen.values[eigen.kept]:
        return eigen
    found = _with_locked(task, eigen.vectors[: eigen.kept, :])
    probes = perpendicular(perpendicular(draw((width, task.size)), found), found)
    lengths = row_lengths(task.backend, perpendicular(task.apply(probes), found))
    return eigen._replace(dropped_squares=float(np.mean(lengths**2)), is_rest_known=False)
