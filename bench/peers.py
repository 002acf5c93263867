"""Each library's PCA as a function from (X, k) to (variances, components)."""

import numpy as np

import gpupca


def ours(X, k, package=gpupca, **options):
    model = package.fit(X, k, **options)
    return model.explained_variance, model.components


def sklearn(X, k, solver="auto"):
    from sklearn.decomposition import PCA

    model = PCA(k, svd_solver=solver, random_state=0).fit(X)
    return model.explained_variance_, model.components_


def scanpy(X, k):
    import scanpy

    _, components, _, variances = scanpy.pp.pca(X, k, return_info=True)
    return variances, components


def torch(X, k):
    import torch

    torch.manual_seed(0)
    _, values, vectors = torch.pca_lowrank(torch.as_tensor(X), q=k)
    return values.double() ** 2 / (len(X) - 1), vectors.T


def faiss(X, k):
    import faiss

    (n, p), rows = X.shape, np.ascontiguousarray(X, np.float32)
    model = faiss.PCAMatrix(p, k)
    model.train(rows)
    # It trains on at most this many rows, and its eigenvalues are those of their scatter.
    used = min(n, model.max_points_per_d * p)
    values = faiss.vector_to_array(model.eigenvalues)[:k].astype(float) / (used - 1)
    return values, faiss.vector_to_array(model.A).reshape(k, p)


def dask_ml(X, k, solver="auto"):
    from dask_ml.decomposition import PCA

    model = PCA(k, svd_solver=solver, random_state=0).fit(X)
    return model.explained_variance_, model.components_
