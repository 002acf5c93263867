"""Many fits at once, refits, fields, and the rest of scikit-learn's family."""

import io
from contextlib import redirect_stdout
from functools import partial

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn import decomposition

import gpupca
import gpupca.sklearn
from bench.breadth.race import Judge, Race, by_variances_of, described, sklearn_fit
from bench.timing import best_seconds
from gpupca._check import data
from gpupca.cli import main

LONGITUDES = 20


def batched_numpy(X, k):
    centered = X - X.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centered.mT @ centered / (X.shape[1] - 1))
    return values[:, ::-1][:, :k], vectors[..., ::-1][..., :k]


def batched_torch(X, k):
    import torch

    X = torch.from_numpy(X)
    centered = X - X.mean(dim=1, keepdim=True)
    values, vectors = torch.linalg.eigh(centered.mT @ centered / (X.shape[1] - 1))
    return values.flip(-1)[:, :k].numpy(), vectors.flip(-1)[..., :k]


BATCHED = {"NumPy": batched_numpy, "torch": batched_torch}


def by_all_variances(truth):
    def error(result):
        found = result.explained_variance if isinstance(result, gpupca.Models) else result[0]
        return float(np.abs(found / truth - 1).max())

    return Judge(error, 1e-4)


def each_matrix(inputs, count, n, p, k):
    count, n = inputs.size(count), inputs.size(n)
    X = data.synthetic(count * n, p, "float32", seed=inputs.seed).reshape(count, n, p)
    rivals = {name: partial(function, X, k) for name, function in BATCHED.items()}
    seconds = best_seconds(list(rivals.values()), 2, pause=0.1)
    name = min(rivals, key=lambda name: seconds[rivals[name]])
    return Race(
        f"`fit_each`, {count:,} x {n:,} x {p:,} float32, k={k}",
        lambda: gpupca.fit_each(X, k),
        f"Batched {name}, the faster",
        rivals[name],
        by_all_variances(batched_numpy(X.astype(float), k)[0]),
    )


def each_group(inputs, count, n, p, k):
    X = inputs.matrix(n, p)
    labels = np.random.default_rng(inputs.seed).integers(min(count, len(X) // 50), size=len(X))

    def rival(rows=X):
        order = np.argsort(labels)
        parts = np.split(rows[order], np.cumsum(np.bincount(labels))[:-1])
        return (np.vstack([batched_numpy(part[None], k)[0] for part in parts]),)

    return Race(
        f"`fit_each`, {labels.max() + 1:,} groups of {described(X, k)}",
        lambda: gpupca.fit_each(X, k, groups=labels),
        "A loop in NumPy",
        rival,
        by_all_variances(rival(X.astype(float))[0]),
    )


def aligned_scores(inputs, n, p, k):
    X = inputs.matrix(n, p)
    model, reference = gpupca.fit(X, k), gpupca.fit(X[: len(X) // 4], k)
    twin, earlier = sklearn_fit(X, k), sklearn_fit(X[: len(X) // 4], k)
    for estimator, own in ((twin, model), (earlier, reference)):
        estimator.components_ = own.components

    def rival():
        scores, target = twin.transform(X), earlier.transform(X)
        offset = target.mean(axis=0)
        return scores @ orthogonal_procrustes(scores, target - offset)[0] + offset

    return Race(
        f"`align` by Procrustes and `transform`, {described(X, k)}",
        lambda: model.align(reference, "procrustes").transform(X),
        "scikit-learn and SciPy",
        rival,
    )


def truncated_svd(inputs, kind, n, p, k):
    X = inputs.log_counts(n, p, 0.02) if kind == "sparse" else inputs.matrix(n, p)
    exact = decomposition.TruncatedSVD(k, algorithm="arpack").fit(X.astype(float)).singular_values_

    def error(fitted):
        return float(np.abs((fitted.singular_values_ / exact) ** 2 - 1).max())

    return Race(
        f"`TruncatedSVD`, {kind} {described(X, k)}",
        lambda: gpupca.sklearn.TruncatedSVD(k).fit(X),
        "scikit-learn",
        lambda: decomposition.TruncatedSVD(k, random_state=0).fit(X),
        Judge(error, 1e-4),
    )


def incremental(inputs, n, p, k, batch_rows):
    X = inputs.matrix(n, p)

    def variances_by(kind):
        estimator = kind(k)
        if batch_rows is None:
            return estimator.fit(X).explained_variance_
        for batch in np.array_split(X, max(1, len(X) // batch_rows)):
            estimator.partial_fit(batch)
        return estimator.explained_variance_

    method = "`fit`" if batch_rows is None else f"{batch_rows:,} rows at a time"
    return Race(
        f"`IncrementalPCA`, {method}, {described(X, k)}",
        lambda: variances_by(gpupca.sklearn.IncrementalPCA),
        "scikit-learn",
        lambda: variances_by(decomposition.IncrementalPCA),
        by_variances_of(X, k),
    )


def field(inputs, n, p, k):
    import xarray

    X = inputs.matrix(n, p)
    X = X[:, : X.shape[1] // LONGITUDES * LONGITUDES]
    is_sea = np.arange(X.shape[1]) % 10 < 7
    values = np.where(is_sea, X, np.nan).reshape(len(X), -1, LONGITUDES)
    array = xarray.DataArray(values, dims=("time", "lat", "lon"))

    def rival():
        rows = array.stack(cell=("lat", "lon")).dropna("cell")
        return sklearn_fit(rows.to_numpy(), k)

    return Race(
        f"`sample_dims`, a masked field, {described(X, k)}",
        lambda: gpupca.fit(array, k, sample_dims="time"),
        "xarray and scikit-learn",
        rival,
        by_variances_of(X[:, is_sea], k),
    )


def monitoring(inputs, n, p, k):
    X = inputs.matrix(n, p)
    model, rows, table = (str(inputs.folder / name) for name in ("m.npz", "new.npy", "flags.npy"))
    gpupca.fit(X[: len(X) // 2], k).save(model)
    np.save(rows, X)
    limits = gpupca.load(model).outliers(X[:2])

    def ours():
        with redirect_stdout(io.StringIO()):
            assert main(["transform", model, rows, "--outliers", table]) == 0

    def rival():
        with np.load(model) as saved:
            centered = np.load(rows) - saved["mean"].astype(np.float32)
            scores = centered @ saved["components"].T
            t_squared = (scores**2 / saved["explained_variance"]).sum(axis=1)
            q = ((centered - scores @ saved["components"]) ** 2).sum(axis=1)
        flagged = (t_squared > limits.t_squared_limit) | (q > limits.q_limit)
        np.save(table, np.column_stack([t_squared, q, flagged]))

    return Race(f"`gpupca transform --outliers`, {described(X, k)}", ours, "NumPy", rival)


RACES = [
    (each_matrix, 100_000, 30, 3, 3),
    (each_matrix, 2000, 200, 16, 4),
    (each_matrix, 384, 2048, 64, 8),
    (each_matrix, 48, 1369, 384, 3),
    (each_group, 2000, 400_000, 16, 4),
    (aligned_scores, 100_000, 256, 32),
    (truncated_svd, "sparse", 20_000, 10_000, 50),
    (truncated_svd, "dense", 50_000, 500, 20),
    (incremental, 50_000, 200, 20, None),
    (incremental, 50_000, 200, 20, 500),
    (field, 500, 16_200, 5),
    (monitoring, 200_000, 64, 8),
]
