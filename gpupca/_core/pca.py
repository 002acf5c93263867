"""Principal component analysis as the textbook has it, for arrays of any Array API library.

X has n rows (samples) and p columns (features). The whole algorithm is `fit`, and then::

    T = scores(center(X, mean), V[:k, :])
    X_approximate = reconstruct(T, V[:k, :], mean)

A small, well-conditioned array is fitted, transformed and reconstructed by just these calls. For
other data, `kernels.py` applies the same formulas to one block of rows at a time. The products and
factorizations also take a stack of matrices, and work on each.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpupca._core.arrays import Array, namespace


def column_means(X: Array, weights: Array | None = None) -> Array:
    """mean = w'X / w'1, where a row of weight w counts w times. By default each counts once.

    As a product, because summing down the columns is slow on a CPU and on a GPU alike.
    """
    xp = namespace(X)
    if weights is None:
        return xp.ones_like(X[:, 0]) @ X / X.shape[0]
    return weights @ X / xp.sum(weights)


def center(X: Array, mean: Array) -> Array:
    """C = X - 1 mean'"""
    return X - mean


def scatter(C: Array) -> Array:
    """C'C, the p x p sums of products of the centered columns."""
    return C.mT @ C


def covariance(C: Array) -> Array:
    """S = C'C / (n - 1)"""
    n = C.shape[0]
    return scatter(C) / (n - 1)


def covariance_about(X: Array, mean: Array, weights: Array | None = None) -> Array:
    """S, from the rows and their mean. With weights, it is C' diag(w) C / (w'1 - 1)."""
    C = center(X, mean)
    if weights is None:
        return covariance(C)
    xp = namespace(X)
    return scatter(C * xp.sqrt(weights)[:, None]) / (xp.sum(weights) - 1)


def rescale(S: Array, scale: Array) -> Array:
    """S_ij / (scale_i scale_j), the covariance of the columns once each is divided by its scale.

    With the standard deviations as the scale, this is the correlation matrix.
    """
    return S / scale[..., None, :] / scale[..., None]


def eigh(S: Array) -> tuple[Array, Array]:
    """S = V' diag(variances) V

    Returns the variances, largest first, and V, whose rows are the components.
    """
    xp = namespace(S)
    variances, columns = xp.linalg.eigh(S)
    return xp.flip(variances, axis=-1), xp.flip(columns.mT, axis=-2)


def svd(C: Array) -> tuple[Array, Array]:
    """C = U diag(s) V

    Returns s, largest first, and the same V as `eigh`, since C'C = V' diag(s^2) V. It is slower,
    but squares nothing, so that small components keep twice as many digits.
    """
    _, s, V = namespace(C).linalg.svd(C, full_matrices=False)
    return s, V


class Decomposition(NamedTuple):
    """Every principal component of X."""

    mean: Array
    scale: Array | None
    variances: Array
    components: Array


def fit(
    X: Array,
    scale: bool | Array = False,
    weights: Array | None = None,
    *,
    covariance_about: Callable[[Array, Array, Array | None], Array] = covariance_about,
    eigh: Callable[[Array], tuple[Array, Array]] = eigh,
) -> Decomposition:
    """Center, form the covariance, and solve it. A backend may pass faster forms of two steps.

    `scale` is True to standardize the columns, or else what to divide them by.
    """
    mean = column_means(X, weights)
    S = covariance_about(X, mean, weights)
    xp = namespace(S)
    if scale is False:
        return Decomposition(mean, None, *eigh(S))
    if scale is True:
        scale = xp.sqrt(xp.linalg.diagonal(S))
    return Decomposition(mean, scale, *eigh(rescale(S, scale)))


def scores(C: Array, V: Array) -> Array:
    """T = C V', each row's coordinates along the components."""
    return C @ V.mT


def reconstruct(T: Array, V: Array, mean: Array) -> Array:
    """X ~ T V + 1 mean', which is exact if V holds every component."""
    return T @ V + mean


def peak_signs(vectors: Array, tolerance: float) -> Array:
    """The sign of each row's largest entry, or of the first of those that tie."""
    xp = namespace(vectors)
    sizes = xp.abs(vectors)
    least_tied = xp.max(sizes, axis=-1, keepdims=True) * (1 - tolerance)
    first = xp.argmax(xp.minimum(sizes, least_tied), axis=-1, keepdims=True)
    return xp.sign(xp.take_along_axis(vectors, first, axis=-1)[..., 0])


def perpendicular(C: Array, V: Array) -> Array:
    """C - C V'V, the part of each row that the components leave."""
    return C - scores(C, V) @ V
