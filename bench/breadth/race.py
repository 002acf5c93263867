"""What a row of the benchmark is, and the inputs from which rows are made."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from bench import inputs
from gpupca._check import data, hard_cases

MOST_CHANGE = 1.4  # of a dimension, by a seed
LEAST_SCALED = 200  # a dimension is not scaled to less
COMPARED_ROWS = 1000
SCORE_TOLERANCE = 1e-4


class Judge(NamedTuple):
    error: Callable
    """Of a contender's result."""
    allowed: float


class Race(NamedTuple):
    case: str
    ours: Callable
    rival_name: str
    rival: Callable
    judge: Judge | None = None


class Inputs(NamedTuple):
    """Data whose shapes follow from the seed."""

    seed: int
    scale: float
    folder: Path

    def size(self, usual):
        change = MOST_CHANGE ** np.random.default_rng([self.seed, usual]).uniform(-1, 1)
        scaled = max(usual * self.scale, min(usual, LEAST_SCALED))
        return round(scaled * (change if self.seed else 1))

    def matrix(self, n, p, dtype="float32"):
        n, p = self.size(n), self.size(p)
        if np.dtype(dtype).kind == "f":
            return data.synthetic(n, p, dtype, seed=self.seed)
        return inputs.images(n, p).astype(dtype)

    def log_counts(self, n, p, density):
        return inputs.counts(self.size(n), self.size(p), density).log1p()


def described(X, k=None):
    wanted = "all components" if k is None else f"k={k}" if k >= 1 else f"a share of {k}"
    return f"{X.shape[0]:,} x {X.shape[1]:,} {X.dtype}, {wanted}"


def sklearn_fit(X, k):
    return PCA(k, random_state=0).fit(X)


def by_variances(truth, dtype):
    """For results that are models of either library, or else variances."""
    truth = truth[truth > 1e-9 * truth[0]]  # centering leaves wide data a null component

    def error(result):
        found = getattr(
            result, "explained_variance", getattr(result, "explained_variance_", result)
        )
        return data.error_of(found[: len(truth)], truth[: len(found)])

    return Judge(error, hard_cases.tolerance(np.dtype(dtype))[0])


def by_variances_of(X, k, dtype=None):
    """X holds the rows as they should be once prepared."""
    if not isinstance(X, np.ndarray):
        return by_variances(inputs.true_sparse_variances(X, k), X.dtype)
    truth = inputs.true_variances(X, k) if isinstance(k, int) else data.true_variances(X, None)
    return by_variances(truth, dtype or X.dtype)


def by_rows(truth):
    """For results with a row for each row of the data, of which `truth` has the first."""

    def error(result):
        return float(np.abs(np.asarray(result)[: len(truth)] - truth).max() / np.abs(truth).max())

    return Judge(error, SCORE_TOLERANCE)
