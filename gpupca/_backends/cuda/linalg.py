"""Factorizations on the card. cuSOLVER can fail without saying so, so each result is checked."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from gpupca._backends.arrays import HostArray
from gpupca._backends.cuda import runtime
from gpupca._core.arrays import TINY, Array

# Chosen: far above rounding, and far below what a failure leaves.
EIGH_SLACK = 1e-12
QR_SLACK = 1e-9


def checked_eigh(matrix: Array) -> tuple[HostArray, Array] | None:
    """Descending eigenvalues and eigenvectors as rows, or None if cuSOLVER failed."""
    import cupyx

    cupy = runtime.load()
    size = matrix.shape[0]
    # It also refuses sizes beyond about 25,000, with a RuntimeError.
    with suppress(np.linalg.LinAlgError, RuntimeError), cupyx.errstate(linalg="raise"):
        values, vectors = cupy.linalg.eigh(matrix)
        probe = cupy.asarray(np.random.default_rng(0).standard_normal(size))
        turned = probe @ vectors
        misses = [matrix @ probe - vectors @ (values * turned), probe - vectors @ turned]
        rebuilt, orthogonal = cupy.max(cupy.abs(cupy.stack(misses)), axis=1).get()
        found = values.get()[::-1].copy()
        slack = EIGH_SLACK * size**0.5
        if rebuilt <= slack * np.abs(found).max() and orthogonal <= slack:
            return found, cupy.ascontiguousarray(vectors.T[::-1])
    return None


def checked_qr_r(matrix: Array) -> Array | None:
    """The R of a QR factorization, or None if cuSOLVER failed."""
    import cupyx

    cupy = runtime.load()
    with suppress(np.linalg.LinAlgError, RuntimeError), cupyx.errstate(linalg="raise"):
        triangle = cupy.linalg.qr(matrix, mode="r")
        probe = cupy.asarray(np.random.default_rng(0).standard_normal(matrix.shape[1]))
        probe = probe / (cupy.max(cupy.abs(triangle), axis=0) + TINY)  # every column counts
        before, after = (float(cupy.sum((each @ probe) ** 2)) for each in (matrix, triangle))
        if abs(before - after) <= QR_SLACK * before < np.inf:
            return triangle
    return None
