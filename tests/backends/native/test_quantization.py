"""The estimate of the rounding to int16 is above the true error, and low enough to be of use."""

import numpy as np
import pytest

from gpupca._accuracy.contract import EPS, Contract, Errors, whole_spectrum
from gpupca._accuracy.rounding import quantization_errors
from gpupca._backends import HOST


def embeddings(rng, rows=3000, width=48):
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    X = rng.normal(size=(rows, width)) / np.sqrt(1 + np.arange(width)) @ rotation
    X[:, :3] *= [40, 15, 8]  # a language model's few loud columns
    return X


def with_equal_eigenvalues(rng):
    rotation = np.linalg.qr(rng.normal(size=(96, 96)))[0]
    return np.vstack([rotation, -rotation])


def with_outliers(rng):
    X = rng.normal(size=(3000, 24))
    X[7, 3] = 1e4
    X[1500] *= 300
    return X


CASES = {
    "embeddings": embeddings,
    "white": lambda rng: rng.normal(size=(1000, 96)),
    "equal eigenvalues": with_equal_eigenvalues,
    "repeated block": lambda rng: np.tile(rng.normal(size=(256, 24)), (40, 1)),
    "repeated rows": lambda rng: np.repeat(rng.normal(size=(30, 24)), 300, axis=0),
    "two values": lambda rng: rng.random((5000, 24)) < np.linspace(0.002, 0.5, 24),
    "one-hot": lambda rng: np.eye(24)[np.sort(rng.integers(0, 24, 5000))],
    "copies": lambda rng: np.tile(rng.normal(size=(3000, 3)), 16),
    "near copies": lambda rng: rng.normal(size=(3000, 1)) + rng.normal(0, 1e-3, (3000, 48)),
    "outliers": with_outliers,
    "units": lambda rng: rng.normal(size=(3000, 12)) * np.logspace(0, -3, 12),
    "few rows": lambda rng: rng.normal(size=(9, 40)),
}


def measure(variant, X, kept, seed, offset=0.0):
    """The eigenpairs of the rounded product with their estimated errors, and the true errors."""
    X = X.astype(np.float32)
    mean = X.mean(axis=0, dtype=np.float64)
    gram = variant.gram(X, mean + offset * X.std(axis=0), None, seed)
    shifted_mean = gram.first / np.sqrt(len(X))
    matrix = gram.second - np.outer(shifted_mean, shifted_mean)
    trace = matrix.trace()
    values, vectors = np.linalg.eigh(matrix / trace)
    values = np.maximum(values[::-1], 0)
    vectors = vectors.T[::-1]
    none = Errors(np.zeros(kept), np.zeros(kept))
    eigen = whole_spectrum(HOST, values, vectors, none, matrix.diagonal() / trace)
    unit = np.sqrt(trace)
    estimate = quantization_errors(eigen, gram.steps / unit, len(X), shifted_mean / unit)

    truth = (X - mean).T @ (X - mean) / trace
    residuals = vectors[:kept] @ truth - values[:kept, None] * vectors[:kept]
    true_errors = Errors(
        np.abs(np.linalg.eigvalsh(truth)[::-1] - values)[:kept], np.linalg.norm(residuals, axis=1)
    )
    return eigen.with_errors(estimate), true_errors


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_never_an_underestimate(variant, case, offset):
    for seed in range(3):
        X = CASES[case](np.random.default_rng(seed))
        for kept in (2, X.shape[1]):
            eigen, true_errors = measure(variant, X, kept, seed, offset)
            # The float32 sums have an estimate of their own, which is larger than this.
            float32 = (
                2 * np.sqrt(X.shape[1]) * EPS["float32"] * (1 + offset**2) * eigen.diagonal_variance
            )
            allowed = eigen.errors.plus(Errors(float32, np.zeros(kept)))
            assert true_errors.worst_share_of(allowed) <= 1


def test_the_top_components_of_embeddings_pass(variant):
    X = embeddings(np.random.default_rng(0), rows=20_000, width=128)
    eigen, _ = measure(variant, X, kept=32, seed=0)
    assert Contract.of("float32", None).excess(eigen) < 1


def test_a_real_miss_is_reported(variant):
    eigen, true_errors = measure(variant, CASES["near copies"](np.random.default_rng(0)), 5, 0)
    contract = Contract.of("float32", None)
    assert contract.excess(eigen._replace(errors=true_errors)) > 1
    assert contract.excess(eigen) > 1
