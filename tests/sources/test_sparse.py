"""Sparse input gives the dense model, and is never densified whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import SOLVERS, assert_same_model, assert_within_contract, host, peak_bytes

sp = pytest.importorskip("scipy.sparse")


def counts(n=400, p=150, dtype=np.int32):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.3, size=(n, 5)) @ rng.gamma(0.1, size=(5, p))
    rates[:, 3] = 0
    return rng.poisson(rates).astype(dtype)


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array, sp.dok_array])
@pytest.mark.parametrize(
    "options", [{}, {"scale": True}, {"center": False}, {"weights": np.arange(400) % 3}], ids=str
)
def test_counts_in_any_format(kind, solver, options):
    X = counts()
    model, dense = gpupca.fit(kind(X), 4, solver=solver, **options), gpupca.fit(X, 4, **options)
    assert_same_model(model, dense)
    assert_allclose(model.transform(kind(X)), model.transform(X), atol=1e-9)
    assert_allclose(model.reconstruction_error(kind(X)), model.reconstruction_error(X))


@pytest.mark.parametrize("kind", [iter, list])
def test_sparse_blocks(kind):
    X = counts()
    blocks = [sp.csc_array(block) for block in np.split(X, [0, 1, 150])]
    assert_same_model(gpupca.fit(kind(blocks), 4), gpupca.fit(X, 4))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dense_column_with_a_large_mean(dtype):
    X = counts(dtype=dtype)
    X[:, 7] += 1e-2 / np.finfo(dtype).eps
    model = gpupca.fit(sp.csr_array(X), 4, solver="krylov")
    assert_within_contract(model, X)
    assert_allclose(
        model.transform(sp.csr_array(X)), model.transform(X), atol=1e3 * np.finfo(dtype).eps
    )


def test_repeated_entries_are_added_and_the_input_is_left_alone():
    parts = (np.array([1.0, 2, 5, 3, 4]), np.array([1, 0, 1, 0, 1]), np.array([0, 3, 4, 5]))
    matrix = sp.csr_array(tuple(part.copy() for part in parts))
    assert_same_model(gpupca.fit(matrix, solver="krylov"), gpupca.fit([[2, 6], [3, 0], [0, 4]]))
    for actual, original in zip((matrix.data, matrix.indices, matrix.indptr), parts, strict=True):
        assert_array_equal(actual, original)


def test_more_columns_than_16_bits_can_count():
    matrix = sp.random_array((10, 70_000), density=0.01, rng=0, format="csr")
    assert_within_contract(gpupca.fit(matrix, 5), matrix.toarray())


def test_a_wide_thin_matrix_goes_to_krylov_in_little_memory():
    matrix = sp.random_array((20_000, 10_000), density=0.001, rng=0, format="csr")
    matrix = matrix @ sp.diags_array(np.arange(1, 10_001) ** -0.5)
    model, peak = peak_bytes(gpupca.fit, matrix, 5, device="cpu")
    assert model.report.solver == "krylov"
    assert peak < 8 * 20_000 * 10_000 / 20
    assert_allclose(model.transform(matrix).var(axis=0, ddof=1), model.explained_variance, 1e-9)


def test_a_narrow_full_matrix_goes_to_densified_blocks():
    assert gpupca.fit(sp.csr_array(counts(5000, 200)), 20).report.solver == "covariance"


def test_nan_is_named_or_dropped():
    X = counts(dtype=float)
    X[33, 5] = np.nan
    with pytest.raises(gpupca.InputError, match="row 33, column 5"):
        gpupca.fit(sp.csr_array(X))
    assert_same_model(
        gpupca.fit(sp.csr_array(X), 3, missing="drop"), gpupca.fit(np.delete(X, 33, 0), 3)
    )


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
@pytest.mark.parametrize("solver", SOLVERS)
def test_sparse_on_a_card(card, solver):
    X = counts(dtype=np.float32)
    X[:, 7] += 1000
    resident = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(sp.csr_matrix(X))
    options = {"n_components": 4, "solver": solver, "scale": True, "weights": np.arange(400) % 3}
    expected = gpupca.fit(X, **options)
    for data in (resident, sp.csr_array(X.astype(np.int16))):
        model = gpupca.fit(data, device="cuda", **options)
        assert model.report.backend == "cupy"
        assert_same_model(model, expected, 2e-4)
    assert_allclose(host(model.transform(resident)), model.transform(X), atol=1e-3)
