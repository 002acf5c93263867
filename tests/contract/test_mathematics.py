"""The defining equations of PCA, on every backend and by every solver."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import SOLVERS, assert_same_model, decaying, host

N, P = 200, 7


@pytest.fixture
def X(place):
    return decaying(N, P, place.dtype, offset=3)


@pytest.fixture(params=["auto", *SOLVERS])
def fit(request):
    return functools.partial(gpupca.fit, solver=request.param)


@pytest.fixture
def close(place):
    def check(actual, expected):
        actual, expected = (
            np.asarray(host(v) if hasattr(v, "shape") else v, float) for v in (actual, expected)
        )
        assert_allclose(actual, expected, place.rtol, place.rtol)

    return check


def covariance(X):
    return np.cov(X.astype(float), rowvar=False)


def test_centered_columns_sum_to_zero(place, fit, X, close):
    close((X - host(fit(place(X)).mean)).mean(axis=0), 0)


def test_moving_every_row_moves_only_the_mean(place, fit, X, close):
    step = np.arange(P, dtype=X.dtype)
    model, moved = fit(place(X)), fit(place(X + step))
    close(moved.mean, host(model.mean) + step)
    close(moved.components, model.components)
    close(moved.explained_variance, model.explained_variance)


def test_covariance_is_symmetric_semidefinite_and_sums_to_the_total(place, fit, X, close):
    C = host(gpupca.Moments.of(place(X)).covariance)
    close(C, covariance(X))
    assert (C == C.T).all()
    assert np.linalg.eigvalsh(C).min() > 0
    close(np.trace(C), fit(place(X), 2).total_variance)


def test_no_direction_beats_the_next_component(place, fit, X, close):
    model, C = fit(place(X)), covariance(X)
    W, variances = host(model.components), host(model.explained_variance)
    close(np.einsum("ki,ij,kj->k", W, C, W), variances)
    for k in range(P - 1):
        rivals = np.random.default_rng(k).standard_normal((500, P))
        rivals -= rivals @ W[:k].T @ W[:k]
        rivals /= np.linalg.norm(rivals, axis=1, keepdims=True)
        assert (X @ rivals.T).var(axis=0, ddof=1).max() <= variances[k] * (1 + place.rtol)


def test_eigenvalues(place, fit, X, close):
    model = fit(place(X))
    values = host(model.explained_variance).astype(float)
    singular = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)
    assert (np.diff(values) <= 0).all()
    close(values, singular**2 / (N - 1))
    close(model.singular_values, singular)
    close(values.sum(), np.trace(covariance(X)))
    close(values.prod() / np.linalg.det(covariance(X)), 1)


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd"])
def test_wide_data_has_zeros_after_its_rank(place, solver, close):
    fit = functools.partial(gpupca.fit, solver=solver)
    X = decaying(5, 12, place.dtype)
    model = fit(place(X), 12)
    W, values = host(model.components), host(model.explained_variance)
    assert values[3] > 0
    assert (values[4:] == 0).all()
    close(W @ W.T, np.eye(12))
    close(host(model.transform(place(X)))[:, 4:], 0)
    assert fit(place(X)).n_components == 5


def test_a_repeated_eigenvalue_has_an_orthonormal_basis(place, fit, close):
    X = np.vstack([np.diag([2, 2, 2, 1]), -np.diag([2, 2, 2, 1])]).astype(place.dtype)
    W = host(fit(place(X), 3).components)
    close(W.T @ W, np.diag([1, 1, 1, 0]))


def test_scores_are_u_times_s(place, fit, X, close):
    model = fit(place(X), 4)
    scores = host(model.transform(place(X)))
    u, s, _ = np.linalg.svd(X - X.mean(axis=0, dtype=float), full_matrices=False)
    close(np.abs(scores), np.abs(u * s)[:, :4])
    close(scores.mean(axis=0), 0)
    close(covariance(scores), np.diag(host(model.explained_variance)))


def test_whitened_scores_have_unit_covariance_and_invert(place, fit, X, close):
    model = fit(place(X), whiten=True, scale=True)
    scores = model.transform(place(X))
    close(covariance(host(scores)), np.eye(P))
    close(model.inverse_transform(scores), X)


def test_reconstruction(place, fit, X, close):
    model, full = fit(place(X), 3), fit(place(X))
    W, rebuilt = host(model.components), host(model.reconstruct(place(X)))
    close(rebuilt, host(model.mean) + host(model.transform(place(X))) @ W)
    close((X - rebuilt) @ W.T, 0)
    errors = host(model.reconstruction_error(place(X)))
    close(errors, ((X - rebuilt) ** 2).sum(axis=1))
    close(errors.sum(), (N - 1) * host(full.explained_variance)[3:].sum())
    close(model.noise_variance, host(full.explained_variance)[3:].mean())
    rng = np.random.default_rng(0)
    for _ in range(50):
        basis = np.linalg.qr((W + 0.1 * rng.standard_normal(W.shape)).T)[0]
        moved = X - host(model.mean) + 0.1 * rng.standard_normal(P)
        assert ((moved - moved @ basis @ basis.T) ** 2).sum() > errors.sum()


def test_retained_fraction(place, fit, X, close):
    model = fit(place(X), 3)
    close(model.explained_variance_ratio, host(model.explained_variance) / np.trace(covariance(X)))
    flat = fit(place(np.full((9, 3), 0.1, place.dtype)), 2)
    assert flat.total_variance == 0
    assert (host(flat.explained_variance_ratio) == 0).all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_without_centering_the_divisor_is_n(place, X, close, solver):
    model, mean = gpupca.fit(place(X), center=False, solver=solver), X.mean(axis=0, dtype=float)
    W, values = host(model.components), host(model.explained_variance)
    close(W.T * values @ W, (N - 1) / N * covariance(X) + np.outer(mean, mean))
    close(model.singular_values, np.linalg.svd(X.astype(float), compute_uv=False))
    close(model.transform(place(X)), X @ W.T)


def test_changing_units(place, fit, X, close):
    model, D = fit(place(X)), np.arange(1, P + 1, dtype=X.dtype)
    changed = fit(place(X * D))
    W = host(changed.components)
    close(W.T * host(changed.explained_variance) @ W, covariance(X) * np.outer(D, D))
    assert abs(W[0] @ host(model.components)[0]) < 0.99
    close(fit(place(X), scale=1 / D).components, W)
    tripled = fit(place(3 * X))
    close(tripled.explained_variance, 9 * host(model.explained_variance))
    close(tripled.components, model.components)


def test_standardizing_is_the_pca_of_the_correlations(place, fit, X, close):
    model = fit(place(X), scale=True)
    close(model.scale, X.std(axis=0, ddof=1, dtype=float))
    close(model.explained_variance, np.linalg.eigvalsh(np.corrcoef(X.T))[::-1])
    close(fit(place(X)).scale, 1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options",
    [{}, {"scale": True}, {"center": False}, {"weights": np.arange(300) % 4}],
    ids=lambda options: next(iter(options), "plain"),
)
def test_backends_and_solvers_agree_on_values_and_signs(place, solver, options):
    X = decaying(300, 150, place.dtype)
    model = gpupca.fit(place(X), 5, solver=solver, **options)
    assert_same_model(model, gpupca.fit(X, 5, solver="svd", **options), place.rtol)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("share", [0.05, 0.5, 0.9, 0.999999])
def test_a_share_keeps_the_fewest_components_that_exceed_it(solver, share):
    X = decaying(400, 150)
    running = np.cumsum(gpupca.fit(X).explained_variance_ratio)
    assert gpupca.fit(X, share, solver=solver).n_components == (running <= share).sum() + 1


def test_wine_matches_what_r_publishes(place, fit):
    wine = pytest.importorskip("sklearn.datasets").load_wine().data.astype(place.dtype)
    deviations = fit(place(wine), 4, scale=True).summary()["standard deviation"]
    prcomp = [2.1692972, 1.5801816, 1.2025273, 0.9586313]
    assert_allclose(deviations, prcomp, rtol=max(place.rtol / 4, 6e-8))
