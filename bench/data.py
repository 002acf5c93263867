"""Benchmark inputs, and their true eigenvalues."""

import numpy as np

SPECTRA = {
    "1/i": lambda i: 1 / i,
    "fast": lambda i: np.exp(-i / 8) + 1e-6,
    "flat": np.ones_like,
}
CHUNK = 1 << 24


def synthetic(n, p, dtype="float32", spectrum="1/i", seed=0, xp=np):
    """Normal rows with that spectrum along random directions; means are about half the spread."""
    rng, rank = xp.random.default_rng(seed), min(n, p)
    variances = xp.asarray(SPECTRA[spectrum](np.arange(1.0, rank + 1)))
    directions = rng.standard_normal((rank, p), dtype=np.float32) / np.float32(p**0.5)
    # A QR of every direction would take minutes; the many small ones are only nearly orthogonal.
    exact = rank if p <= 1024 else min(rank, 1024)
    directions[:exact] = xp.linalg.qr(directions[:exact].T)[0].T
    mixing = (directions * xp.sqrt(variances)[:, None]).astype(np.result_type(dtype, np.float32))
    mean = 0.5 * xp.sqrt((mixing**2).sum(axis=0)) * rng.standard_normal(p)
    X, step = xp.empty((n, p), dtype), max(1, CHUNK // p)
    for start in range(0, n, step):
        scores = rng.standard_normal((min(step, n - start), rank), dtype=mixing.dtype)
        X[start : start + step] = scores @ mixing + mean.astype(mixing.dtype)
    return X


def images(n, p):
    """uint8 rows: `synthetic` ones, clipped so that about a fifth of the pixels are black."""
    X = synthetic(n, p)
    return np.clip(X * (64 / X.std()) + 54, 0, 255).astype(np.uint8)


def token_embeddings():
    """DistilGPT2's 50,257 x 768 float32 token embeddings."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "np") as file:
        return file.get_tensor("transformer.wte.weight")


def counts(n, p, density, seed=0):
    """CSR float32 counts from 30 kinds of cell, with genes of very uneven abundance."""
    import scipy.sparse

    rng = np.random.default_rng(seed)
    abundance = rng.lognormal(0, 1, p)
    profiles = abundance * rng.lognormal(0, 0.8, (30, p))
    factors = np.geomspace(1e-4, 10, 400)
    filled = [np.mean(1 - np.exp(-factor * profiles)) for factor in factors]
    profiles *= np.interp(density, filled, factors)
    kinds, step, parts = rng.integers(30, size=n), max(1, CHUNK // p), []
    for start in range(0, n, step):
        block = rng.poisson(profiles[kinds[start : start + step]])
        parts.append(scipy.sparse.csr_array(block.astype(np.float32)))
    return scipy.sparse.vstack(parts, format="csr")


def true_variances(X, k, xp=np):
    """From a two-pass float64 Gram matrix: good to 1e-12 on these well-conditioned inputs."""
    (n, p), step = X.shape, max(1, CHUNK // X.shape[1])
    mean = sum(X[i : i + step].sum(axis=0, dtype=np.float64) for i in range(0, n, step)) / n
    if n < p:
        parts = ((X[:, i : i + 4096] - mean[i : i + 4096]).T for i in range(0, p, 4096))
    else:
        parts = (X[i : i + max(step, 4096)] - mean for i in range(0, n, max(step, 4096)))
    gram = sum(part.T @ part for part in parts) / (n - 1)
    if xp is np and len(gram) > 2000:
        from scipy.sparse.linalg import eigsh

        return np.sort(eigsh(gram, k, tol=1e-13, return_eigenvectors=False))[::-1]
    values = xp.linalg.eigvalsh(gram)[::-1][:k]
    return values if xp is np else values.get()


def error_of(variances, truth):
    return float(np.abs(np.asarray(variances, float) / truth - 1).max())


def allowed_error(dtype):
    return 1e-4 if np.dtype(dtype).name in ("float16", "float32") else 1e-9


def true_sparse_variances(matrix, k):
    """By ARPACK in float64."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    (n, p), wide = matrix.shape, matrix.astype(np.float64)
    mean = wide.sum(axis=0) / n

    def product(v):
        return (wide.T @ (wide @ v) - n * mean * (mean @ v)) / (n - 1)

    values = eigsh(LinearOperator((p, p), product), k, tol=1e-6, return_eigenvectors=False)
    return np.sort(values)[::-1]
