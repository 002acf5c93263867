"""Inputs for timing, and their true eigenvalues."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpupca._backends import Array, HostArray, spans, to_host

SPECTRA: dict[str, Callable[[HostArray], HostArray]] = {
    "1/i": lambda i: 1 / i,
    "1/i^2": lambda i: 1 / i**2,
    "fast": lambda i: np.exp(-i / 8) + 1e-6,
    "flat": np.ones_like,
}
# Entries that are made at a time. More add to the peak memory; fewer are slower.
CHUNK = 1 << 24
ORTHOGONAL_DIRECTIONS = 1024  # chosen: a QR of more would take minutes, and the rest are small
LEAST_SUMMED_ROWS = 4096  # chosen: a reference's product of fewer spends too much on its result
CELL_TYPES = 30


def synthetic(
    n: int, p: int, dtype: str = "float32", spectrum: str = "1/i", seed: int = 0, xp: Any = np
) -> Array:
    """Normal rows with that spectrum along random directions; means are about half the spread."""
    rng = xp.random.default_rng(seed)
    rank = min(n, p)
    variances = xp.asarray(SPECTRA[spectrum](np.arange(1.0, rank + 1)))
    directions = rng.standard_normal((rank, p), dtype=np.float32) / np.float32(p**0.5)
    leading = directions[:ORTHOGONAL_DIRECTIONS]
    leading[...] = xp.linalg.qr(leading.T)[0].T
    mixing = (directions * xp.sqrt(variances)[:, None]).astype(np.result_type(dtype, np.float32))
    mean = 0.5 * xp.sqrt((mixing**2).sum(axis=0)) * rng.standard_normal(p)
    X = xp.empty((n, p), dtype)
    for span in spans(n, max(1, CHUNK // p)):
        scores = rng.standard_normal((span.stop - span.start, rank), dtype=mixing.dtype)
        X[span] = scores @ mixing + mean.astype(mixing.dtype)
    return X


def count_blocks(n: int, p: int, density: float, seed: int = 0) -> Iterator[HostArray]:
    """Dense float32 counts from several kinds of cell, with genes of very uneven abundance."""
    rng = np.random.default_rng(seed)
    abundance = rng.lognormal(0, 1, p)
    profiles = abundance * rng.lognormal(0, 0.8, (CELL_TYPES, p))
    factors = np.geomspace(1e-4, 10, 400)
    filled = [np.mean(1 - np.exp(-factor * profiles)) for factor in factors]
    profiles *= np.interp(density, filled, factors)
    kinds = rng.integers(CELL_TYPES, size=n)
    for span in spans(n, max(1, CHUNK // p)):
        yield rng.poisson(profiles[kinds[span]]).astype(np.float32)


def gram_matrix(X: Array) -> Array:
    """The covariance, or for wide data its twin between the rows, by two passes in float64."""
    n, p = X.shape
    step = max(1, CHUNK // p)
    mean: Array = sum(X[span].sum(axis=0, dtype=np.float64) for span in spans(n, step)) / n
    if n < p:
        parts = ((X[:, span] - mean[span]).T for span in spans(p, LEAST_SUMMED_ROWS))
    else:
        parts = (X[span] - mean for span in spans(n, max(step, LEAST_SUMMED_ROWS)))
    return sum(part.T @ part for part in parts) / (n - 1)


def true_variances(X: Array, k: int, xp: Any = np) -> HostArray:
    """Good to 1e-12 on these well-conditioned inputs."""
    return to_host(xp.linalg.eigvalsh(gram_matrix(X)))[::-1][:k]


def repeated_variances(variances: HostArray, n: int, copies: int) -> HostArray:
    """Those of n rows, once each is there so many times."""
    return variances * (n - 1) * copies / (n * copies - 1)


def error_of(variances: Array, truth: HostArray) -> float:
    """The worst relative error."""
    return float(np.abs(np.asarray(to_host(variances), float) / truth - 1).max())
