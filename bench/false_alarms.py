"""How often `outliers` flags normal rows: ``python -m bench.false_alarms [FITS]``.

Prints a Markdown table of rates in percent at alpha=0.01, for data of three factors plus noise.
"""

import itertools
import sys

import numpy as np

import gpupca

ALPHA = 0.01
FACTORS = 3
NEW_ROWS = 200
SHAPES = [(20, 5), (20, 10), (20, 100), (20, 2000), (50, 10), (50, 1000), (200, 30), (200, 300)]
COMPONENTS = [1, 3, 6]
# The deviation of the loadings, and the ratio of the largest noise deviation to the smallest.
KINDS = {"strong": (1.0, 1.0), "weak": (0.25, 1.0), "uneven": (1.0, 10.0)}


def rates(n, p, k, scale, kind="strong", fits=200):
    """For T-squared and Q of new rows, then of the fitted rows."""
    strength, unevenness = KINDS[kind]
    noise = np.geomspace(unevenness**-0.5, unevenness**0.5, p)
    found = []
    for seed in range(fits):
        rng = np.random.default_rng(seed)
        loadings = strength * rng.standard_normal((FACTORS, p))
        X = rng.standard_normal((n + NEW_ROWS, FACTORS)) @ loadings
        X += noise * rng.standard_normal(X.shape)
        model = gpupca.fit(X[:n], k, scale=scale)
        for rows in (X[n:], X[:n]):
            result = model.outliers(rows, ALPHA)
            found.append(np.mean(result.t_squared > result.t_squared_limit))
            found.append(np.mean(result.q > result.q_limit))
    return np.reshape(found, (fits, 4)).mean(axis=0)


def main(fits=200):
    print("| N x p | k | T², new | Q, new | Q, new, scaled | T², fitted | Q, fitted |")
    print("|---|---|---|---|---|---|---|")
    for (n, p), k in itertools.product(SHAPES, COMPONENTS):
        if k >= p:
            continue
        plain, scaled = (
            100 * np.array([rates(n, p, k, scale, kind, fits) for kind in KINDS])
            for scale in (False, True)
        )
        both = np.vstack([plain, scaled])
        columns = [both[:, 0], plain[:, 1], scaled[:, 1], both[:, 2], both[:, 3]]
        cells = " | ".join(f"{column.min():.1f}-{column.max():.1f}" for column in columns)
        print(f"| {n} x {p:,} | {k} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
