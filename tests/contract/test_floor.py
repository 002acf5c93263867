"""Each component has a floor of its own, so a column in large units blurs no other."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import assert_within_contract, decaying, host, peak_bytes

rng = np.random.default_rng


def with_large_columns(n, p, deviations, dtype=np.float32):
    X = decaying(n, p)
    X[:, : len(deviations)] = rng(1).standard_normal((n, len(deviations))) * deviations
    return X.astype(dtype)


@pytest.mark.large
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("deviations", [[1e6], [1e9, 1e6, 1e3], [1e5] * 20], ids=len)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_columns_need_no_svd(place, solver, deviations, dtype):
    X = with_large_columns(600, 200, deviations, dtype)
    model = gpupca.fit(place(X), len(deviations) + 4, solver=solver)
    score = assert_within_contract(model, X)
    if dtype == np.float32:  # in float64, the reference's own error is the larger
        assert score.relative_error <= model.report.error_estimate


@pytest.mark.parametrize("deviation", [100, 1e6])
def test_sparse_data_with_a_large_column_stays_with_krylov(deviation):
    sparse = pytest.importorskip("scipy.sparse")
    n, p, odds = 20_000, 8000, 1 / np.arange(1, 8001)
    levels = rng(0).choice(p, n, p=odds / odds.sum())
    one_hot = sparse.csr_array((np.ones(n), (np.arange(n), levels)), shape=(n, p))
    large = rng(1).standard_normal((n, 1)) * deviation
    model, peak = peak_bytes(gpupca.fit, sparse.hstack([large, one_hot], format="csr"), 6)
    assert (model.report.solver, "given up" in model.report.why) == ("krylov", False)
    assert peak < 100e6

    # The rest is the one-hot columns, less the part that the large column explains.
    counts = np.bincount(levels, minlength=p)
    unit = (large - large.mean())[:, 0] / np.linalg.norm(large - large.mean())
    explained = one_hot.T @ unit
    vectors = model.components[1:, 1:]
    images = vectors * counts - np.outer(vectors @ counts, counts) / n
    images -= np.outer(vectors @ explained, explained)
    assert_allclose(images / (n - 1), vectors * model.explained_variance[1:, None], atol=1e-7)
    total = (n - counts @ counts / n - explained @ explained) / (n - 1)
    assert_allclose(
        model.noise_variance * (p - 5), total - model.explained_variance[1:].sum(), 0.01
    )


def one_pass_inputs(X):
    parts = np.array_split(X, 5)
    return iter(parts), functools.reduce(gpupca.Moments.merge, map(gpupca.Moments.of, parts))


def test_one_pass_over_large_columns_in_proportion(place):
    """Float64 products lose their contrast, whose error is larger than the flags' variances."""
    X = (rng(0).random((4000, 12)) < np.geomspace(0.3, 0.002, 12)).astype(np.float32)
    X[:, 0] = rng(1).normal(9e7, 6e7, len(X))
    X[:, 1] = 2 * X[:, 0]
    parts = [place(part) for part in np.array_split(X, 5)]
    moments = functools.reduce(gpupca.Moments.merge, map(gpupca.Moments.of, parts))
    for data in (iter(parts), moments):
        assert_within_contract(gpupca.fit(data), X)


def test_one_pass_over_ordinary_float32_data_takes_no_qr():
    X = decaying(3000, 40, np.float32)
    X[:, 0] = X[:, 1:].sum(axis=1)
    for data in one_pass_inputs(X):
        model = gpupca.fit(data)
        assert model.report.solver == "covariance"
        assert_within_contract(model, X)


@pytest.mark.parametrize("solver", ["covariance", "krylov", "gram", "svd"])
def test_the_variance_left_beside_a_large_column(place, solver):
    X = with_large_columns(300, 150, [1e7])
    model = gpupca.fit(place(X), 1, solver=solver)
    exact = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)[1:] ** 2 / 299
    assert_allclose(model.noise_variance, exact.mean(), 0.01)


def test_a_covariance_matrix_in_many_units():
    X = with_large_columns(500, 30, [1e9, 1e5], np.float64)[:, ::-1]
    model = gpupca.from_covariance(np.cov(X.T), 10, mean=X.mean(axis=0))
    assert_within_contract(model, X)


def test_the_report_names_the_components_that_its_estimate_covers():
    X = with_large_columns(500, 4, [1e6])
    report = gpupca.fit(np.column_stack([X, X[:, 3], X[:, 2]])).report
    assert report.covered == (0, 1, 2, 3)
    assert "PC1 to PC4: at most" in str(report)
    assert report.error_estimate < 1e-4


@pytest.mark.parametrize("solver", ["covariance", "krylov", "gram", "svd"])
def test_directions_along_zero_columns_hold_no_variance(place, solver):
    X = decaying(200, 150, place.dtype)
    X[:, 40:] = 0
    model = gpupca.fit(place(X), 44, solver=solver)
    assert np.abs(X @ host(model.components)[40:].T).max() < 1e-14
