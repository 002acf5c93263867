"""Contenders that `gpupca check` does not have."""

import numpy as np

from gpupca._check.contenders import Fitted


def scanpy(X, k):
    import scanpy

    _, components, _, variances = scanpy.pp.pca(X, k, return_info=True)
    return Fitted(variances, components)


def faiss(X, k):
    import faiss

    (n, p), rows = X.shape, np.ascontiguousarray(X, np.float32)
    model = faiss.PCAMatrix(p, k)
    model.train(rows)
    # It trains on at most this many rows, and its eigenvalues are those of their scatter.
    used = min(n, model.max_points_per_d * p)
    values = faiss.vector_to_array(model.eigenvalues)[:k].astype(float) / (used - 1)
    return Fitted(values, faiss.vector_to_array(model.A).reshape(k, p))


def dask_ml(X, k, solver="auto"):
    from dask_ml.decomposition import PCA

    model = PCA(k, svd_solver=solver, random_state=0).fit(X)
    return Fitted(model.explained_variance_, model.components_)
