"""How near imputation comes to the PCA of the complete data: ``python -m bench.imputation``.

With ``--release=FOLDER``, the gpupca that is there is scored and timed beside this one.
"""

import argparse
import itertools
import timeit
import warnings

import numpy as np

import gpupca
from bench import released, report
from gpupca._check import page

K = 3
SHAPES = [(2000, 20), (600, 30), (300, 300), (100, 1000)]
LARGE_SHAPES = [(100_000, 20), (10_000, 300), (1500, 1500), (200, 10_000)]  # only timed
SETTING = ["Rows x columns", "Missing", "Pattern"]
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


def imputed(package, X, gappy, scale):
    return package.fit(gappy, K, missing="impute", scale=scale)


def of_fewer_rows(package, X, gappy, scale):
    """What sampling alone does: complete rows that hold as many values as are known."""
    return package.fit(X[: np.count_nonzero(~np.isnan(gappy)) // X.shape[1]], K, scale=scale)


def errors(fit, package, setting, seeds):
    """The range of the leading shares, and the mean divisor, over those of the complete data."""
    shape, share, pattern = setting
    shares = []
    divisors = []
    for seed in range(seeds):
        rng = np.random.default_rng([seed, *shape])
        X = complete_data(rng, *shape)
        gappy = with_gaps(rng, X, share, pattern)
        ratios = []
        for scale in (False, True):
            model = fit(package, X, gappy, scale)
            full = package.fit(X, K, scale=scale)
            ratios.append(model.explained_variance_ratio / full.explained_variance_ratio)
        shares.append(ratios)
        divisors.append(np.mean(model.scale / full.scale))
    means = np.mean(shares, axis=0)
    return [f"{means.min():.2f} to {means.max():.2f}", f"{np.mean(divisors):.3f}"]


def seconds(package, setting):
    """The best of a few, after one that imports what is needed."""
    shape, share, pattern = setting
    rng = np.random.default_rng(shape)
    gappy = with_gaps(rng, complete_data(rng, *shape), share, pattern)
    repeats = 2 if shape in LARGE_SHAPES else 6
    return min(
        timeit.repeat(lambda: imputed(package, None, gappy, False), number=1, repeat=repeats)
    )


def described(setting):
    (n, p), share, pattern = setting
    return [f"{n:,} x {p:,}", f"{share:.0%}", pattern]


def accuracy_table(release, seeds):
    header = [*SETTING, "Shares", "Divisors", "Sampling alone: shares"]
    if release:
        header += ["Release: shares", "Release: divisors"]
    lines = []
    for setting in itertools.product(SHAPES, SHARES_MISSING, PATTERNS):
        line = described(setting) + errors(imputed, gpupca, setting, seeds)
        line += errors(of_fewer_rows, gpupca, setting, seeds)[:1]
        if release:
            with released.imported_from(release) as package:
                line += errors(imputed, package, setting, seeds)
        lines.append(line)
    return page.table(header, lines)


def time_table(release):
    header = [*SETTING, "Time"] + ["Over the release's"] * bool(release)
    lines = []
    for setting in itertools.product(SHAPES + LARGE_SHAPES, SHARES_MISSING[::2], PATTERNS):
        ours = seconds(gpupca, setting)
        lines.append([*described(setting), page.duration(ours)])
        if release:
            with released.imported_from(release) as package:
                lines[-1].append(f"{ours / seconds(package, setting):.2f}")
    return page.table(header, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--release")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(report.machine(), end="\n\n")
    print(
        f"Each figure is over that of the complete data, as a mean of {args.seeds} draws. The "
        f"range covers the {K} leading shares, scaled and unscaled.\nFor sampling alone, complete "
        "rows are fitted that hold as many values as are known.\n"
    )
    print(accuracy_table(args.release, args.seeds), end="\n\n")
    print(time_table(args.release))


if __name__ == "__main__":
    main()
