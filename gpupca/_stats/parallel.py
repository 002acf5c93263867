"""Horn's parallel analysis: keep the components that stand above those of unrelated columns."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpupca._backends import HOST, HostArray, spans
from gpupca._errors import InputError, Option, warn
from gpupca._model.fitted import Fitted
from gpupca._prepare.prepare import Prepared
from gpupca._stats.interpret import column_variances

NORMAL_95TH_PERCENTILE = 1.6449  # derived
# Chosen. The eigenvalues of a larger table vary less from one draw to the next.
MOST_DRAWS = 200
FEWEST_DRAWS = 10
MULTIPLICATIONS = 2e9  # chosen: about a second for all draws, unless the fewest take longer
BLOCK_ENTRIES = 1 << 20  # chosen: 8 MB of random numbers at a time
# Chosen: a table with gaps is drawn with at most so many rows, and scaled to all of them.
LEAST_GAPPY_ROWS = 2000
GAPPY_ROWS_PER_COLUMN = 10
GAPPY_COST = 4  # chosen: of drawing and multiplying a whole table, over one product


def above_chance(full: Fitted, rows: Prepared) -> Fitted:
    """`keep_above_chance`, for a model of these rows."""
    log = rows.log
    is_known = None if rows.filled is None else ~np.isnan(rows.filled.sample.values)
    independent_rows = min(log.independent_rows, log.rows_used)
    return keep_above_chance(full, rows.problem.seed, independent_rows, is_known)


def keep_above_chance(
    full: Fitted, seed: int, independent_rows: float = math.inf, is_known: HostArray | None = None
) -> Fitted:
    """The leading components that exceed their thresholds, of a model that has them all.

    Rows do not become more by having weights, so at most `independent_rows` are drawn. If gaps took
    their columns' means, `is_known` shows where they lie in a sample of the rows.
    """
    with HOST.active():
        thresholds = _thresholds(full, seed, independent_rows, is_known)
    is_above = (full.explained_variance > thresholds) & full.resolved
    count = len(is_above) if is_above.all() else int(is_above.argmin())
    if count == 0:
        warn(
            "Parallel analysis found no component above those of unrelated columns. The first "
            "is kept, as a model needs one."
        )
    return full.truncated(max(count, 1))._replace(
        parallel_thresholds=thresholds, parallel_eigenvalues=full.explained_variance
    )


def _thresholds(
    full: Fitted, seed: int, independent_rows: float, is_known: HostArray | None
) -> HostArray:
    """The 95th percentile of each eigenvalue, for independent normal columns of these variances.

    It is estimated from the draws' mean and deviation, which takes far fewer draws than sorting.
    """
    if full.n_samples is None:
        raise InputError(
            "Parallel analysis needs the number of rows. Pass ", Option("n_samples"), "."
        )
    thresholds = np.zeros(len(full.explained_variance))
    shares = column_variances(full, "parallel analysis") / (full.total_variance or 1.0)
    varies = shares > 0
    shares = shares[varies]
    if not len(shares):
        return thresholds
    freedom = max(1, round(min(full.n_samples, independent_rows) - full.center))
    rank = min(freedom, len(shares))
    rng = np.random.default_rng(seed)
    if is_known is None:
        draw = functools.partial(_draw_eigenvalues, rng, freedom, shares)
        length = len(shares)
    else:
        n_drawn = min(freedom, max(LEAST_GAPPY_ROWS, GAPPY_ROWS_PER_COLUMN * len(shares)))
        pattern = is_known[np.arange(n_drawn) * len(is_known) // n_drawn][:, varies]
        draw = functools.partial(_draw_with_gaps, rng, freedom, shares, pattern)
        length = GAPPY_COST * max(n_drawn, len(shares))
    n_draws = int(np.clip(MULTIPLICATIONS / (rank * rank * length), FEWEST_DRAWS, MOST_DRAWS))
    draws = np.array([draw() for _ in range(n_draws)])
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


def _draw_with_gaps(
    rng: np.random.Generator, freedom: int, variances: HostArray, is_known: HostArray
) -> HostArray:
    """Columns that are missing together share fewer rows, and so correlate more by chance."""
    n, p = is_known.shape
    table = rng.standard_normal((n, p), np.float32) * is_known
    lengths = np.linalg.norm(table, axis=0)
    table *= np.sqrt(variances) / np.where(lengths > 0, lengths, 1)
    if n < p:
        return np.linalg.eigvalsh(table @ table.T)[::-1].astype(np.float64)
    product = (table.T @ table).astype(np.float64) * math.sqrt(n / freedom)
    np.fill_diagonal(product, variances)
    return np.linalg.eigvalsh(product)[::-1]
