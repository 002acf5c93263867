"""Factorizations on the card. cuSOLVER can fail without saying so, so each result is checked."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from gpupca._backends.arrays import HostArray, to_host
from gpupca._backends.cuda import runtime
from gpupca._backends.cuda.transfer import start_download
from gpupca._core.arrays import TINY, Array

# Chosen: far above rounding, and far below what a failure leaves.
EIGH_SLACK = 1e-12
QR_SLACK = 1e-9


def checked_eigh(matrix: Array) -> tuple[HostArray, Array] | None:
    """Descending eigenvalues and eigenvectors as rows, or None if cuSOLVER failed."""
    cupy = runtime.load()
    size = matrix.shape[0]
    # It also refuses sizes beyond about 25,000, with a RuntimeError.
    with suppress(np.linalg.LinAlgError, RuntimeError):
        ascending, columns = cupy.linalg.eigh(matrix.T, "U")  # in the order that it wants
        vectors = cupy.ascontiguousarray(columns.T[::-1])
        del columns
        # In the basis of its eigenvectors, the matrix must be diagonal and the identity itself.
        probe = np.random.default_rng(0).standard_normal(size)
        turned = cupy.asarray(probe) @ vectors
        by_matrix = start_download(vectors @ (matrix @ turned))
        by_identity = start_download(vectors @ turned)
        values = to_host(ascending)[::-1].copy()
        slack = EIGH_SLACK * size**0.5
        is_diagonal = np.abs(by_matrix - values * probe).max() <= slack * np.abs(values).max()
        if is_diagonal and np.abs(by_identity - probe).max() <= slack:
            return values, vectors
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
