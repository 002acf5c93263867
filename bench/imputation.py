"""How near imputation comes to the PCA of the complete data: ``python -m bench.imputation``.

With ``--release=FOLDER``, the gpupca that is there is scored and timed beside this one.
"""

import argparse
import itertools
import time
import warnings

import numpy as np

import gpupca
from bench import released, report
from gpupca._check import page

K = 3
SHAPES = [(2000, 20), (600, 30), (300, 300), (100, 1000)]
SHARES_MISSING = [0.1, 0.3, 0.6]
PATTERNS = ["at random", "staggered"]


def complete_data(rng, n, p):
    """K factors, and noise whose deviation runs from 0.5 to 3 across the columns."""
    noise = rng.permutation(np.geomspace(0.5, 3, p))
    signal = rng.standard_normal((n, K)) @ rng.standard_normal((K, p))
    return signal + noise * rng.standard_normal((n, p)) + 5 * rng.standard_normal(p)


def with_gaps(rng, X, share, pattern):
    """Staggered columns start at random rows, and at least a fifth of each is known."""
    n, p = X.shape
    if pattern == "at random":
        return np.where(rng.random((n, p)) < share, np.nan, X)
    reach = min(share, 0.8 - share)
    starts = n * rng.uniform(share - reach, share + reach, p)
    starts[0] = 0  # so that no row is empty
    return np.where(np.arange(n)[:, None] < starts, np.nan, X)


def ratios_to_complete(package, shape, share, pattern, scale, seeds):
    """Of each leading share and of the mean divisor, averaged over the seeds; and the seconds."""
    found = []
    seconds = 0.0
    for seed in range(seeds):
        rng = np.random.default_rng([seed, *shape])
        X = complete_data(rng, *shape)
        gappy = with_gaps(rng, X, share, pattern)
        start = time.perf_counter()
        model = package.fit(gappy, K, missing="impute", scale=scale)
        seconds += time.perf_counter() - start
        full = package.fit(X, K, scale=scale)
        shares = model.explained_variance_ratio / full.explained_variance_ratio
        found.append([*shares, np.mean(model.scale / full.scale)])
    return np.mean(found, axis=0), seconds / seeds


def _cells(package, *setting, seeds):
    runs = [ratios_to_complete(package, *setting, scale, seeds) for scale in (False, True)]
    shares = np.concatenate([ratios[:K] for ratios, _ in runs])
    seconds = sum(seconds for _, seconds in runs) / 2
    return [f"{shares.min():.2f} to {shares.max():.2f}", f"{runs[1][0][K]:.3f}"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--release")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    header = ["Rows x columns", "Missing", "Pattern", "Shares", "Divisors", "Time"]
    if args.release:
        header += ["Release: shares", "Release: divisors", "Time over the release's"]
    lines = []
    for setting in itertools.product(SHAPES, SHARES_MISSING, PATTERNS):
        (n, p), share, pattern = setting
        cells, seconds = _cells(gpupca, *setting, seeds=args.seeds)
        lines.append([f"{n:,} x {p:,}", f"{share:.0%}", pattern, *cells, page.duration(seconds)])
        if args.release:
            with released.imported_from(args.release) as package:
                cells, before = _cells(package, *setting, seeds=args.seeds)
            lines[-1] += [*cells, f"{seconds / before:.2f}"]
    print(report.machine(), end="\n\n")
    print(
        f"Each figure is over that of the complete data, as a mean of {args.seeds} draws. "
        f"The range covers the {K} leading shares, scaled and unscaled.\n"
    )
    print(page.table(header, lines))


if __name__ == "__main__":
    main()
