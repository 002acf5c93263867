"""Benchmark inputs beyond those of `gpupca check`, and their true eigenvalues."""

import numpy as np

from gpupca._check import data

LARGEST_DIRECT_SOLVE = 2000


def images(n, p):
    """uint8 rows: `synthetic` ones, clipped so that about a fifth of the pixels are black."""
    X = data.synthetic(n, p)
    return np.clip(X * (64 / X.std()) + 54, 0, 255).astype(np.uint8)


def token_embeddings():
    """DistilGPT2's 50,257 x 768 float32 token embeddings."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "np") as file:
        return file.get_tensor("transformer.wte.weight")


def counts(n, p, density):
    """CSR float32 counts."""
    import scipy.sparse

    parts = map(scipy.sparse.csr_array, data.count_blocks(n, p, density))
    return scipy.sparse.vstack(list(parts), format="csr")


def true_variances(X, k):
    """By ARPACK where a full eigensolve would take minutes."""
    if min(X.shape) <= LARGEST_DIRECT_SOLVE:
        return data.true_variances(X, k)
    from scipy.sparse.linalg import eigsh

    return np.sort(eigsh(data.gram_matrix(X), k, tol=1e-13, return_eigenvectors=False))[::-1]


def true_sparse_variances(matrix, k):
    """By ARPACK in float64."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    (n, p), wide = matrix.shape, matrix.astype(np.float64)
    mean = wide.sum(axis=0) / n

    def product(v):
        return (wide.T @ (wide @ v) - n * mean * (mean @ v)) / (n - 1)

    values = eigsh(LinearOperator((p, p), product), k, tol=1e-6, return_eigenvectors=False)
    return np.sort(values)[::-1]
