"""Horn's parallel analysis: keep the components that stand above those of unrelated columns."""

from __future__ import annotations

import math
import warnings

import numpy as np

from gpupca._backends import HOST, HostArray, spans
from gpupca._errors import GpupcaWarning, InputError, Option
from gpupca._model.interpret import column_variances
from gpupca._model.state import Fitted

NORMAL_95TH_PERCENTILE = 1.6449  # derived
# Chosen. The eigenvalues of a larger table vary less from one draw to the next.
MOST_DRAWS = 200
FEWEST_DRAWS = 10
MULTIPLICATIONS = 2e9  # chosen: about a second for all draws, unless the fewest take longer
BLOCK_ENTRIES = 1 << 20  # chosen: 8 MB of random numbers at a time


def keep_above_chance(full: Fitted, seed: int) -> Fitted:
    """The leading components that exceed their thresholds, of a model that has them all."""
    with HOST.active():
        thresholds = _thresholds(full, seed)
    is_above = (full.explained_variance > thresholds) & full.resolved
    count = len(is_above) if is_above.all() else int(is_above.argmin())
    if count == 0:
        warnings.warn(
            "Parallel analysis found no component above those of unrelated columns. The first "
            "is kept, as a model needs one.",
            GpupcaWarning,
            stacklevel=3,
        )
    return full.truncated(max(count, 1))._replace(
        parallel_thresholds=thresholds, parallel_eigenvalues=full.explained_variance
    )


def _thresholds(full: Fitted, seed: int) -> HostArray:
    """The 95th percentile of each eigenvalue, for independent normal columns of these variances.

    It is estimated from the draws' mean and deviation, which takes far fewer draws than sorting.
    """
    if full.n_samples is None:
        raise InputError(
            "Parallel analysis needs the number of rows. Pass ", Option("n_samples"), "."
        )
    thresholds = np.zeros(len(full.explained_variance))
    shares = column_variances(full, "parallel analysis") / (full.total_variance or 1.0)
    shares = shares[shares > 0]
    if not len(shares):
        return thresholds
    freedom = max(1, round(full.n_samples - full.center))
    rank = min(freedom, len(shares))
    n_draws = int(np.clip(MULTIPLICATIONS / (rank * rank * len(shares)), FEWEST_DRAWS, MOST_DRAWS))
    rng = np.random.default_rng(seed)
    draws = np.array([_draw_eigenvalues(rng, freedom, shares) for _ in range(n_draws)])
    percentiles = draws.mean(axis=0) + NORMAL_95TH_PERCENTILE * draws.std(axis=0, ddof=1)
    thresholds[:rank] = np.maximum(percentiles[: len(thresholds)], 0)
    return thresholds * full.total_variance


def _draw_eigenvalues(rng: np.random.Generator, freedom: int, variances: HostArray) -> HostArray:
    """Of one random table whose columns have exactly these variances, descending."""
    p = len(variances)
    if freedom >= p:
        # Bartlett's decomposition draws the table's QR factor, at a cost free of its rows.
        factor = np.triu(rng.standard_normal((p, p)), 1)
        np.fill_diagonal(factor, np.sqrt(rng.chisquare(float(freedom) - np.arange(p))))
        factor *= np.sqrt(variances) / np.linalg.norm(factor, axis=0)
        product = factor.T @ factor
    else:
        product = np.zeros((freedom, freedom))
        for span in spans(p, math.ceil(BLOCK_ENTRIES / freedom)):
            block = rng.standard_normal((freedom, len(variances[span])))
            block *= np.sqrt(variances[span]) / np.linalg.norm(block, axis=0)
            product += block @ block.T
    return np.linalg.eigvalsh(product)[::-1]
