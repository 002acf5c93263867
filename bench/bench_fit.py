"""Fitting and transforming matrices in memory."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from joblib import Memory
from sklearn.decomposition import PCA

import gpupca
from bench import inputs, peers, released
from bench.conftest import ROWS
from bench.report import Row
from gpupca._check import contenders, data, hard_cases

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
    "gpupca": functools.partial(contenders.ours, device="cpu"),
    "scikit-learn": contenders.sklearn,
    "scikit-learn covariance_eigh": functools.partial(contenders.sklearn, solver="covariance_eigh"),
    "scikit-learn arpack": functools.partial(contenders.sklearn, solver="arpack"),
    "scikit-learn full": functools.partial(contenders.sklearn, solver="full"),
    "torch.pca_lowrank": contenders.torch_lowrank,
    "faiss": peers.faiss,
    "bare X'X": lambda X, k: X.T @ X if len(X) >= X.shape[1] else X @ X.T,
    "bare X'X and eigh": lambda X, k: np.linalg.eigh(X.T @ X),
}
RELEASE = "release"
WIDENED = "gpupca on a float32 copy"
CLOSE = ("gpupca", RELEASE, WIDENED, "scikit-learn", "bare X'X and eigh")
QUICK = ("gpupca", RELEASE, WIDENED, "scikit-learn", "scanpy")


def takes_too_long(contender, n, p):
    if contender in ("scikit-learn full", "faiss"):
        return n * p * min(n, p) > 1e11
    return contender.endswith("eigh") and p > 2000


def made_once(function):
    """Keep the inputs for this run, and for later ones if GPUPCA_BENCH_CACHE names a folder."""
    return functools.cache(Memory(os.environ.get("GPUPCA_BENCH_CACHE"), verbose=0).cache(function))


@made_once
def synthetic(n, p, dtype, k):
    X = inputs.images(n, p) if dtype == "uint8" else data.synthetic(n, p, dtype)
    return X, inputs.true_variances(X, k)


@made_once
def embeddings(k):
    X = inputs.token_embeddings()
    return X, inputs.true_variances(X, k)


@made_once
def log_counts(n, p, density, k):
    matrix = inputs.counts(n, p, density).log1p()
    return matrix, inputs.true_sparse_variances(matrix, k)


@pytest.fixture
def compete(measure, turn, request):
    """A function that times a contender on the input that `make` returns."""

    def time(table, contender, fit, X, truth):
        def error(found):
            return data.error_of(found[0], truth)

        n, p = X.shape
        filled = "" if isinstance(X, np.ndarray) else f", {X.nnz / (n * p):.1%} filled"
        case = f"{n:,} x {p:,} {X.dtype}{filled}, k={len(truth)}"
        run = functools.partial(fit, X, len(truth))
        judge = None if contender.startswith("bare") else error
        measure(table, case, contender, run, judge, hard_cases.tolerance(X.dtype)[0])

    def run(table, contender, make):
        folder = request.config.getoption("--release")
        if request.config.getoption("--quick") and contender not in QUICK:
            pytest.skip("a quick run has only the main rivals")
        if turn and contender not in CLOSE:
            pytest.skip("one turn is enough")
        if contender == RELEASE and not folder:
            pytest.skip("it needs --release")
        if contender.startswith(("torch", "faiss", "scanpy")):
            pytest.importorskip(contender.partition(".")[0])
        X, truth = make()
        if takes_too_long(contender, *X.shape):
            pytest.skip("it would take too long")
        if contender == RELEASE:
            with released.imported_from(folder) as package:
                fit = functools.partial(contenders.ours, package=package, device="cpu")
                time(table, f"gpupca {package.__version__}", fit, X, truth)
        elif contender == WIDENED:
            widened = X.astype(np.float32)
            time(table, contender, lambda X, k: CONTENDERS["gpupca"](widened, k), X, truth)
        elif contender == "scanpy":
            peers.scanpy(X[:300], 2)  # its first call compiles
            time(table, contender, peers.scanpy, X, truth)
        else:
            time(table, contender, CONTENDERS[contender], X, truth)

    return run


@pytest.mark.parametrize("contender", [*CONTENDERS, RELEASE])
@pytest.mark.parametrize(("n", "p", "dtype", "k"), CASES)
def test_fit(compete, shrink, n, p, dtype, k, contender):
    compete("fit", contender, lambda: synthetic(shrink(n), shrink(p), dtype, k))


@pytest.mark.parametrize("contender", [*CONTENDERS, RELEASE])
def test_distilgpt2(compete, request, contender):
    if request.config.getoption("--small"):
        pytest.skip("it downloads a model")
    compete("fit DistilGPT2's token embeddings", contender, lambda: embeddings(64))


@pytest.mark.parametrize("contender", ["gpupca", RELEASE, "scikit-learn"])
def test_images(compete, shrink, contender):
    compete("fit images", contender, lambda: synthetic(shrink(60_000), shrink(784), "uint8", 50))


@pytest.mark.parametrize("contender", ["gpupca", RELEASE, WIDENED])
def test_float16(compete, shrink, contender):
    compete("fit float16", contender, lambda: synthetic(shrink(500_000), 256, "float16", 32))


@pytest.mark.parametrize("contender", ["gpupca", RELEASE, "scikit-learn", "scanpy"])
@pytest.mark.parametrize(("n", "p", "density"), [(100_000, 2000, 0.07), (50_000, 20_000, 0.02)])
def test_sparse(compete, shrink, n, p, density, contender):
    make = functools.partial(log_counts, shrink(n), shrink(p), density, 50)
    compete("fit sparse log counts", contender, make)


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
