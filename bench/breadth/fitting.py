"""`fit` of arrays, with each option."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import gpupca
from bench.breadth.race import Race, by_variances, by_variances_of, described, sklearn_fit

GAP_SHARE = 0.02
CLIP = 3
POPULATIONS = 6


def fit(inputs, n, p, dtype, k, order="C"):
    X = np.asarray(inputs.matrix(n, p, dtype), order=order)
    if k and k >= 1:
        k = min(k, min(X.shape) // 2)
    return Race(
        f"`fit`, {described(X, k)}" + (", column-major" if order == "F" else ""),
        lambda: gpupca.fit(X, k),
        "scikit-learn",
        lambda: sklearn_fit(X, k),
        by_variances_of(X, k),
    )


def sparse(inputs, n, p, density, k):
    X = inputs.log_counts(n, p, density)
    return Race(
        f"`fit`, sparse {described(X, k)}",
        lambda: gpupca.fit(X, k),
        "scikit-learn",
        lambda: sklearn_fit(X, k),
        by_variances_of(X, k),
    )


def fit_transform(inputs, n, p, dtype, k, whiten=False):
    X = inputs.matrix(n, p, dtype)
    judge = by_variances(np.ones(k), dtype) if whiten else by_variances_of(X, k)
    return Race(
        f"`fit_transform`, {described(X, k)}" + (", whitened" if whiten else ""),
        lambda: gpupca.fit_transform(X, k, whiten=whiten)[1],
        "scikit-learn",
        lambda: PCA(k, whiten=whiten, random_state=0).fit_transform(X),
        judge._replace(error=lambda scores: judge.error(scores.var(0, np.float64, ddof=1))),
    )


def standardized(X):
    return (X - X.mean(0, np.float64)) / X.std(0, np.float64, ddof=1)


def scaled(inputs, n, p, dtype, k):
    X = inputs.matrix(n, p, dtype)

    def rival():
        variances = sklearn_fit(StandardScaler().fit_transform(X), k).explained_variance_
        return variances * (len(X) - 1) / len(X)  # its scaler divides by N

    return Race(
        f"`scale=True`, {described(X, k)}",
        lambda: gpupca.fit(X, k, scale=True),
        "scikit-learn",
        rival,
        by_variances_of(standardized(X), k, dtype),
    )


def clipped(inputs, n, p, dtype, k):
    X = inputs.matrix(n, p, dtype)
    return Race(
        f"`scale=True, clip={CLIP}`, {described(X, k)}",
        lambda: gpupca.fit(X, k, scale=True, clip=CLIP),
        "NumPy and scikit-learn",
        lambda: sklearn_fit(np.clip((X - X.mean(0)) / X.std(0, ddof=1), -CLIP, CLIP), k),
        by_variances_of(np.clip(standardized(X), -CLIP, CLIP), k, dtype),
    )


def weighted(inputs, n, p, dtype, k):
    X = inputs.matrix(n, p, dtype)
    weights = np.random.default_rng(inputs.seed).integers(1, 5, len(X))

    def rival():
        return np.linalg.eigh(np.cov(X.T, fweights=weights))[0][::-1][:k]

    return Race(
        f"`weights`, {described(X, k)}",
        lambda: gpupca.fit(X, k, weights=weights),
        "NumPy",
        rival,
        by_variances(rival(), dtype),
    )


def with_gaps(inputs, X, share):
    X[np.random.default_rng(inputs.seed).random(X.shape, np.float32) < share] = np.nan
    return X


def mean_filled(inputs, n, p, dtype, k):
    X = with_gaps(inputs, inputs.matrix(n, p, dtype), GAP_SHARE)
    return Race(
        f'`missing="mean"`, {described(X, k)}',
        lambda: gpupca.fit(X, k, missing="mean"),
        "scikit-learn",
        lambda: sklearn_fit(SimpleImputer().fit_transform(X), k),
        by_variances_of(np.where(np.isnan(X), np.nanmean(X, 0, np.float64), X), k, dtype),
    )


def gaps_dropped(inputs, n, p, dtype, k):
    X = inputs.matrix(n, p, dtype)
    X = with_gaps(inputs, X, 0.1 / X.shape[1])
    return Race(
        f'`missing="drop"`, {described(X, k)}',
        lambda: gpupca.fit(X, k, missing="drop"),
        "NumPy and scikit-learn",
        lambda: sklearn_fit(X[~np.isnan(X).any(1)], k),
        by_variances_of(X[~np.isnan(X).any(1)], k),
    )


def simulated_genotypes(inputs, n, p):
    """Counts of an allele in a few populations, with -1 for a gap."""
    rng = np.random.default_rng(inputs.seed)
    frequencies = rng.uniform(0.2, 0.8, p) + 0.04 * rng.standard_normal((POPULATIONS, p))
    limits = (255 * frequencies).astype(np.uint8)[rng.integers(POPULATIONS, size=n)]
    counts = np.zeros((n, p), np.int8)
    for _ in range(2):
        counts += rng.integers(256, size=(n, p), dtype=np.uint8) < limits
    counts[rng.integers(256, size=(n, p), dtype=np.uint8) < 256 * GAP_SHARE] = -1
    return counts


def genotypes(inputs, n, p, k):
    G = simulated_genotypes(inputs, inputs.size(n), inputs.size(p))

    def rival(dtype=np.float32):
        is_gap = G == -1
        X = G.astype(dtype)
        X[is_gap] = 0
        X -= X.sum(0) / (len(X) - is_gap.sum(0)).astype(dtype)
        X[is_gap] = 0
        X /= np.sqrt(np.einsum("ij,ij->j", X, X) / (len(X) - 1))
        _, vectors = np.linalg.eigh(X @ X.T)
        components = vectors[:, -k:].T @ X
        return np.einsum("ij,ij->i", components, components, dtype=float)[::-1] / (len(X) - 1)

    return Race(
        f'`na=-1, missing="mean", scale=True`, genotypes, {described(G, k)}',
        lambda: gpupca.fit(G, k, na=-1, missing="mean", scale=True),
        "NumPy",
        rival,
        by_variances(rival(np.float64), "float32"),
    )


def share_beside_count(inputs, n, p, dtype, share):
    X = inputs.matrix(n, p, dtype)
    k = gpupca.fit(X, share).n_components
    return Race(
        f"`fit`, {described(X, share)}",
        lambda: gpupca.fit(X, share),
        f"gpupca, k={k}",
        lambda: gpupca.fit(X, k),
        by_variances_of(X, k),
    )


RACES = [
    (fit, 150, 4, "float64", 2),
    (fit, 500, 20, "float64", 5),
    (fit, 6000, 90, "float64", 10),
    (fit, 25_000, 40, "float32", 5),
    (fit, 1_000_000, 16, "float32", 4),
    (fit, 100_000, 128, "float64", 16),
    (fit, 100_000, 100, "float32", 10, "F"),
    (fit, 40_000, 512, "float32", 32),
    (fit, 30_000, 2048, "float32", 512),
    (fit, 100_000, 128, "float16", 16),
    (fit, 20_000, 400, "uint8", 30),
    (fit, 50_000, 60, "int64", 5),
    (fit, 300, 300, "float64", 5),
    (fit, 2000, 2000, "float32", 10),
    (fit, 100, 15_000, "float64", 10),
    (fit, 500, 20_000, "float32", 20),
    (fit, 2000, 30, "float64", None),
    (fit, 12_000, 640, "float32", None),
    (fit, 1500, 1500, "float64", None),
    (fit, 200, 5000, "float64", None),
    (fit, 5000, 100, "float64", 0.9),
    (fit, 20_000, 1024, "float32", 0.95),
    (fit, 400, 10_000, "float32", 0.8),
    (sparse, 20_000, 2000, 0.07, 30),
    (fit_transform, 1000, 30, "float64", 3),
    (fit_transform, 100_000, 256, "float32", 32),
    (fit_transform, 20_000, 300, "float32", 64, True),
    (scaled, 178, 13, "float64", 3),
    (scaled, 100_000, 100, "float32", 10),
    (clipped, 50_000, 200, "float32", 10),
    (weighted, 3000, 40, "float64", 5),
    (weighted, 200_000, 64, "float32", 8),
    (mean_filled, 1000, 20, "float64", 3),
    (mean_filled, 100_000, 100, "float32", 10),
    (gaps_dropped, 100_000, 100, "float32", 10),
    (genotypes, 1000, 30_000, 10),
    (genotypes, 2500, 100_000, 10),
]
YARDSTICKS = [
    (share_beside_count, 20_000, 1024, "float32", 0.95),
    (share_beside_count, 20_000, 1024, "float32", 0.6),
    (share_beside_count, 4000, 3000, "float32", 0.5),
    (share_beside_count, 50_000, 300, "float64", 0.8),
]
