"""Dataframes, the estimator, scanpy, and data that comes in batches."""

import numpy as np
from sklearn.decomposition import PCA

import gpupca
import gpupca.sklearn
from bench.breadth.race import Race, by_rows, by_variances_of, described, sklearn_fit
from bench.breadth.using import true_scores


def as_frame(X, library="pandas"):
    names = [f"x{j}" for j in range(X.shape[1])]
    if library == "polars":
        import polars

        return polars.DataFrame(X, schema=names, orient="row")
    import pandas

    return pandas.DataFrame(X, columns=names)


def frame(inputs, library, n, p, k):
    X = inputs.matrix(n, p, "float64")
    table = as_frame(X, library)
    return Race(
        f"`fit`, a {library} frame, {described(X, k)}",
        lambda: gpupca.fit(table, k),
        "scikit-learn",
        lambda: sklearn_fit(table, k),
        by_variances_of(X, k),
    )


def frame_transform(inputs, n, p, k):
    X = inputs.matrix(n, p, "float64")
    table = as_frame(X)
    model = gpupca.fit(table, k)
    twin = sklearn_fit(table, k).set_output(transform="pandas")
    twin.components_ = model.components
    return Race(
        f"`transform`, a pandas frame, {described(X, k)}",
        lambda: model.transform(table),
        "scikit-learn",
        lambda: twin.transform(table),
        by_rows(true_scores(model, X)),
    )


def estimator(inputs, kind, n, p, dtype, k):
    X = inputs.matrix(n, p, dtype)
    rows = as_frame(X) if kind == "frame" else X
    return Race(
        f"The estimator, {'a frame' if kind == 'frame' else 'an array'}, {described(X, k)}",
        lambda: gpupca.sklearn.PCA(k).fit(rows),
        "scikit-learn",
        lambda: PCA(k, random_state=0).fit(rows),
        by_variances_of(X, k),
    )


def scanpy_pca(inputs, kind, n, p, k):
    import anndata
    import scanpy

    import gpupca.scanpy

    X = inputs.log_counts(n, p, 0.07) if kind == "sparse" else inputs.matrix(n, p)
    cells = anndata.AnnData(X)

    def variances_by(pca):
        pca(cells, k)
        return cells.uns["pca"]["variance"]

    return Race(
        f"`gpupca.scanpy.pca`, {kind} {described(X, k)}",
        lambda: variances_by(gpupca.scanpy.pca),
        "scanpy",
        lambda: variances_by(scanpy.pp.pca),
        by_variances_of(X, k),
    )


def iterator(inputs, n, p, dtype, k, batch_rows):
    X = inputs.matrix(n, p, dtype)
    batches = np.split(X, range(batch_rows, len(X), batch_rows))
    return Race(
        f"An iterator of {batch_rows:,} rows at a time, {described(X, k)}",
        lambda: gpupca.fit(iter(batches), k),
        "`vstack` and scikit-learn",
        lambda: sklearn_fit(np.vstack(batches), k),
        by_variances_of(X, k),
    )


def moments(inputs, n, p, dtype, k, batch_rows):
    X = inputs.matrix(n, p, dtype)
    batches = np.split(X, range(batch_rows, len(X), batch_rows))

    def ours():
        totals = gpupca.Moments()
        for batch in batches:
            totals.add(batch)
        return gpupca.fit(totals, k)

    def rival():
        sums = products = 0
        for batch in batches:
            batch = batch.astype(np.float64)
            sums += batch.sum(0)
            products += batch.T @ batch
        covariance = (products - np.outer(sums, sums) / len(X)) / (len(X) - 1)
        return np.linalg.eigh(covariance)[0][::-1][:k]

    return Race(
        f"`Moments` of {batch_rows:,} rows at a time, {described(X, k)}",
        ours,
        "NumPy's running sums",
        rival,
        by_variances_of(X, k),
    )


def dask_array(inputs, n, p, dtype, k, chunks):
    import dask.array

    X = inputs.matrix(n, p, dtype)
    array = dask.array.from_array(X, (max(1, len(X) // chunks), -1), name=False)
    return Race(
        f"A Dask array, {described(X, k)}",
        lambda: gpupca.fit(array, k),
        "`compute` and scikit-learn",
        lambda: sklearn_fit(array.compute(), k),
        by_variances_of(X, k),
    )


RACES = [
    (frame, "pandas", 1000, 50, 5),
    (frame, "pandas", 200_000, 40, 5),
    (frame, "polars", 200_000, 40, 5),
    (frame_transform, 1000, 50, 5),
    (estimator, "array", 500, 20, "float64", 5),
    (estimator, "array", 50_000, 200, "float32", 20),
    (estimator, "frame", 400, 12, "float64", 3),
    (estimator, "frame", 100, 15_000, "float64", 10),
    (scanpy_pca, "sparse", 10_000, 2000, 50),
    (scanpy_pca, "dense", 5000, 2000, 50),
    (iterator, 200_000, 128, "float32", 16, 10_000),
    (iterator, 50_000, 64, "float32", 8, 100),
    (moments, 200_000, 128, "float32", 16, 10_000),
    (moments, 20_000, 64, "float32", 8, 256),
    (dask_array, 200_000, 128, "float32", 16, 8),
]
