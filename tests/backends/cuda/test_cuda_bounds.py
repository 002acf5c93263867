"""The CUDA kernels stay within their arrays. `make test-cupy` runs this under a sanitizer too."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._backends import ShiftedRows, backend_named
from gpupca._backends.cuda import fused
from tests.support import host

VIEWS = [
    lambda X: X,
    lambda X: X.T.copy().T,
    lambda X: X[::-1, ::-1],
    lambda X: X[::2, ::3],
    lambda X: X[X.shape[0] // 2 :, X.shape[1] // 2 :],
]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
def test_any_shape_and_layout(card, cupy, dtype):
    kernels = backend_named("cuda").kernels
    for seed in range(25):
        rng = np.random.default_rng(seed)
        shape = np.exp(rng.uniform(0, np.log([1500, 80]))).astype(int)
        values = VIEWS[seed % len(VIEWS)](cupy.asarray(rng.uniform(0, 100, shape).astype(dtype)))
        n, p = values.shape
        shift = rng.normal(size=(n, 1) if rng.random() < 0.3 else p)
        factors = rng.random(n) if rng.random() < 0.5 else None
        rows = ShiftedRows(values, shift, factors)
        formed = host(values).astype(float) - shift
        if factors is not None:
            formed *= factors[:, None]
        expected = formed.T @ formed
        for precision in ("float32", "float64"):
            product = host(kernels.scatter(rows, precision).second)
            assert_allclose(product, expected, atol=1e-4 * expected.max())
            squares = host(kernels.squares(rows, precision).second)
            assert_allclose(squares, expected.diagonal(), atol=1e-4 * expected.max())


@pytest.mark.parametrize("index", [10**8, -1])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_malformed_sparse_matrix_reaches_no_kernel(card, layout, index):
    scipy_sparse = pytest.importorskip("scipy.sparse")
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    dense = np.random.default_rng(0).poisson(0.5, (60, 12)).astype(np.float32)
    X = getattr(sparse, f"{layout}_matrix")(scipy_sparse.csr_matrix(dense).asformat(layout))
    (X.col if layout == "coo" else X.indices)[5] = index
    for method in (gpupca.fit, gpupca.fit(dense, 2).transform):
        with pytest.raises(gpupca.InputError, match="an index is outside its shape"):
            method(X)


@pytest.mark.skipif(os.environ.get("RIG_SANITIZE") != "1", reason="needs the sanitizer")
def test_the_sanitizer_sees_one_row_too_many(card):
    program = f"""
import cupy_rig, cupy
from {fused.__name__} import ColumnSums, Shift, shift_rows
block = cupy.lib.stride_tricks.as_strided(cupy.ones((9, 5), "float32"), (10, 5))
shift_rows(block, Shift(), "float32", None, ColumnSums(10, 5))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "heap-buffer-overflow" in done.stderr
