"""The textbook formulas on every library, and the public calls that run them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._core import pca
from tests.support import decaying, host

K = 3


def reference(X):
    """Variances and signed components, by NumPy alone."""
    variances, columns = np.linalg.eigh(np.cov(X, rowvar=False))
    components = columns.T[::-1]
    peaks = components[np.arange(len(components)), np.abs(components).argmax(axis=1)]
    return variances[::-1], components * np.sign(peaks)[:, None]


@pytest.mark.parametrize("decomposition", ["eigh", "svd"])
def test_the_steps_make_a_pca(place, decomposition):
    X = decaying(200, 6, place.dtype, offset=10)
    expected_variances, expected_components = reference(X)
    data = place(X)

    mean = pca.column_means(data)
    C = pca.center(data, mean)
    if decomposition == "eigh":
        variances, V = pca.eigh(pca.covariance(C))
    else:
        s, V = pca.svd(C)
        variances = s**2 / (len(X) - 1)
    T = pca.scores(C, V)

    assert_allclose(host(variances), expected_variances, place.rtol)
    assert_allclose(np.abs(host(V)), np.abs(expected_components), atol=place.rtol)
    assert_allclose(host(T).var(axis=0, ddof=1), expected_variances, place.rtol)
    assert_allclose(host(pca.reconstruct(T, V, mean)), X, atol=place.rtol)


@pytest.mark.parametrize("scale", [False, True])
def test_small_arrays_take_the_textbook_route(place, scale):
    X = decaying(200, 6, place.dtype, offset=10)
    centered = X - X.mean(axis=0, dtype=float)
    units = centered.std(axis=0, ddof=1) if scale else 1
    variances, components = reference(centered / units)
    expected_scores = centered / units @ components[:K].T
    expected_rows = expected_scores @ components[:K] * units + (X - centered)

    model = gpupca.fit(place(X), K, scale=scale)
    scores = model.transform(place(X))

    assert "small and well conditioned" in str(model.report)
    assert_allclose(host(model.explained_variance), variances[:K], place.rtol)
    assert_allclose(host(model.components), components[:K], atol=place.rtol)
    assert_allclose(host(scores), expected_scores, atol=place.rtol)
    assert_allclose(host(model.inverse_transform(scores)), expected_rows, atol=place.rtol)


@pytest.mark.parametrize("solver", ["covariance", "gram", "svd", "krylov"])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_rows_in_several_blocks_give_the_same_signed_directions(place, kind, solver):
    X = decaying(*((70, 1100) if solver == "gram" else (1100, 70)), place.dtype, offset=10)
    if kind == "dense":
        data = place(X)
    elif place.name.startswith(("numpy", "cupy")):
        X[:, 1:] *= np.random.default_rng(1).random(X[:, 1:].shape) < 0.3
        data = pytest.importorskip("scipy.sparse").csr_matrix(X)
        if place.name.startswith("cupy"):
            data = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(data)
    else:
        pytest.skip("this library has no sparse matrices")
    centered = X - X.mean(axis=0, dtype=float)
    _, s, V = np.linalg.svd(centered, full_matrices=False)
    V = V[:K] * np.sign(V[np.arange(K), np.abs(V[:K]).argmax(axis=1)])[:, None]

    model = gpupca.fit(data, K, solver=solver)

    tolerance = place.rtol**0.5
    assert_allclose(host(model.explained_variance), s[:K] ** 2 / (len(X) - 1), place.rtol)
    assert_allclose(host(model.components), V, atol=tolerance)
    assert_allclose(host(model.transform(data)), centered @ V.T, atol=tolerance * s[0])


def test_a_constant_column_whose_mean_rounds_has_no_correlation():
    X = np.random.default_rng(0).standard_normal((1000, 5))
    X[:, 2] = 0.1
    model = gpupca.fit(X, 2)
    assert not model.correlations[2].any()


def doubled(formula):
    def broken(*arguments):
        result = formula(*arguments)
        return (2 * result[0], *result[1:]) if isinstance(result, tuple) else 2 * result

    return broken


def fitted_variances(data):
    return gpupca.fit(data, K, scale=np.arange(1.0, 7)).explained_variance


FORMULAS_OF_CALLS = {
    "fit": ["column_means", "center", "scatter", "covariance", "rescale", "eigh"],
    "transform": ["center", "scores"],
    "reconstruct": ["center", "scores", "reconstruct"],
}


@pytest.mark.parametrize(
    ("call", "formula"),
    [(call, name) for call, names in FORMULAS_OF_CALLS.items() for name in names],
)
def test_breaking_a_formula_breaks_the_public_call(place, monkeypatch, call, formula):
    data = place(decaying(200, 6, place.dtype, offset=10))
    compute = fitted_variances if call == "fit" else getattr(gpupca.fit(data, K), call)
    right = host(compute(data))
    monkeypatch.setattr(pca, formula, doubled(getattr(pca, formula)))
    assert np.abs(host(compute(data)) - right).max() > 0.01 * np.abs(right).std()
