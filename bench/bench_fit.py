"""Fitting and transforming dense arrays in memory."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.decomposition import PCA

import gpupca
from bench import data, peers
from bench.conftest import ROWS
from bench.report import Row

CASES = [
    (4_000_000, 32, "float32", 8),
    (500_000, 256, "float32", 32),
    (500_000, 256, "float64", 32),
    (100_000, 768, "float32", 128),
    (20_000, 3000, "float32", 50),
    (8000, 8000, "float32", 20),
    (1000, 50_000, "float32", 20),
    (1000, 50, "float64", 5),
]
CONTENDERS = {
    "gpupca": functools.partial(peers.ours, device="cpu"),
    "scikit-learn": peers.sklearn,
    "scikit-learn covariance_eigh": functools.partial(peers.sklearn, solver="covariance_eigh"),
    "scikit-learn arpack": functools.partial(peers.sklearn, solver="arpack"),
    "scikit-learn full": functools.partial(peers.sklearn, solver="full"),
    "torch.pca_lowrank": peers.torch,
    "faiss": peers.faiss,
    "bare X'X": lambda X, k: X.T @ X if len(X) >= X.shape[1] else X @ X.T,
    "bare X'X and eigh": lambda X, k: np.linalg.eigh(X.T @ X),
}
CLOSE = ("gpupca", "scikit-learn", "bare X'X and eigh")


def takes_too_long(contender, n, p):
    if contender in ("scikit-learn full", "faiss"):
        return n * p * min(n, p) > 1e11
    return contender.endswith("eigh") and p > 2000


@functools.cache
def synthetic(n, p, dtype, k):
    X = data.synthetic(n, p, dtype)
    return X, data.true_variances(X, k)


@functools.cache
def embeddings(k):
    X = data.token_embeddings()
    return X, data.true_variances(X, k)


def compete(measure, turn, table, contender, X, truth):
    if turn and contender not in CLOSE:
        pytest.skip("one turn is enough")
    (n, p), k = X.shape, len(truth)
    if takes_too_long(contender, n, p):
        pytest.skip("it would take too long")
    if contender.startswith(("torch", "faiss")):
        pytest.importorskip(contender.partition(".")[0])
    error = None if contender.startswith("bare") else lambda found: data.error_of(found[0], truth)
    case, run = f"{n:,} x {p:,} {X.dtype}, k={k}", functools.partial(CONTENDERS[contender], X, k)
    measure(table, case, contender, run, error, data.allowed_error(X.dtype))


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize(("n", "p", "dtype", "k"), CASES)
def test_fit(measure, shrink, turn, n, p, dtype, k, contender):
    compete(measure, turn, "fit", contender, *synthetic(shrink(n), shrink(p), dtype, k))


@pytest.mark.parametrize("contender", CONTENDERS)
def test_distilgpt2(measure, request, turn, contender):
    if request.config.getoption("--small"):
        pytest.skip("it downloads a model")
    compete(measure, turn, "fit DistilGPT2's token embeddings", contender, *embeddings(64))


@pytest.mark.parametrize("contender", ["gpupca", "scikit-learn"])
@pytest.mark.parametrize(("rows", "offset"), [(1, 0), (500_000, 0), (500_000, 10_000)])
def test_transform(measure, shrink, turn, rows, offset, contender):
    X = synthetic(shrink(500_000), 256, "float32", 32)[0] + np.float32(offset)
    model = gpupca.fit(X, 32) if contender == "gpupca" else PCA(32, svd_solver="full").fit(X[:5000])
    mean, W = (
        (model.mean, model.components)
        if contender == "gpupca"
        else (model.mean_, model.components_)
    )
    batch, exact = X[:rows], (X[: min(rows, 1000)].astype(float) - mean) @ W.T

    def error(scores):
        return float(np.abs(scores[:1000] - exact).max() / np.abs(exact).max())

    case = f"{len(batch):,} x 256 float32, k=32{f', mean {offset:,}' * bool(offset)}"
    measure(
        "transform (the error is of the scores)",
        case,
        contender,
        lambda: model.transform(batch),
        error,
        1e-5,
    )


def test_import(tmp_path):
    """With compiled bytecode, as after an install."""
    code = (
        "import numpy, time; t = time.perf_counter(); import gpupca; print(time.perf_counter() - t)"
    )
    cached = os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
    run = functools.partial(subprocess.check_output, [sys.executable, "-c", code], env=cached)
    seconds = min(float(run()) for _ in range(9))
    ROWS.append(Row("import", "after NumPy", "gpupca", seconds))
    assert seconds > 0
