"""Horn's parallel analysis."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import assert_same_model, host


def three_factors(n, p):
    rng = np.random.default_rng(0)
    return np.tile(rng.standard_normal((n, 3)), p // 3) + rng.standard_normal((n, p))


@pytest.mark.parametrize("shape", [(300, 12), (25, 90)])
@pytest.mark.parametrize("scale", [True, False])
def test_it_finds_the_factors_with_the_thresholds_of_plain_simulation(shape, scale):
    X = three_factors(*shape) * np.linspace(1, 1.5, shape[1])
    model = gpupca.fit(X, "parallel", scale=scale)
    assert_same_model(model, gpupca.fit(X, 3, scale=scale))
    tables = np.random.default_rng(1).standard_normal((300, *shape))
    tables -= tables.mean(axis=1, keepdims=True)
    tables *= (X / model.scale).std(axis=0) / tables.std(axis=1, keepdims=True)
    eigenvalues = np.linalg.svd(tables, compute_uv=False) ** 2 / (len(X) - 1)
    assert_allclose(model.parallel_thresholds, np.quantile(eigenvalues, 0.95, axis=0), 0.03, 1e-9)


def test_it_is_seeded_and_saved(place):
    data = place(three_factors(300, 12).astype(place.dtype))
    model = pickle.loads(pickle.dumps(gpupca.fit(data, "parallel")))
    thresholds = host(model.parallel_thresholds)
    assert_array_equal(thresholds, host(gpupca.fit(data, "parallel").parallel_thresholds))
    assert (thresholds != host(gpupca.fit(data, "parallel", seed=1).parallel_thresholds)).all()
    full = gpupca.fit(data)
    assert_array_equal(host(model.parallel_eigenvalues), host(full.explained_variance))
    assert full.parallel_thresholds is None


def test_other_ways_to_fit():
    X = three_factors(300, 12)
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    assert gpupca.fit(gappy, "parallel", missing="impute").n_components == 3
    assert gpupca.fit(iter(np.split(X, 3)), "parallel").n_components == 3
    assert gpupca.fit(gpupca.Moments.of(X), "parallel").n_components == 3
    assert gpupca.from_covariance(np.cov(X.T), "parallel", n_samples=300).n_components == 3
    with pytest.raises(gpupca.InputError, match="n_samples"):
        gpupca.from_covariance(np.cov(X.T), "parallel")
    PCA = pytest.importorskip("gpupca.sklearn", exc_type=ImportError).PCA
    assert PCA("parallel").fit_transform(X).shape == (300, 3)


@pytest.mark.parametrize("share_missing", [0, 0.3])
def test_noise_keeps_one_component_and_warns(share_missing):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 10)) < share_missing, np.nan, rng.standard_normal((200, 10)))
    with pytest.warns(gpupca.GpupcaWarning) as caught:
        assert gpupca.fit(X, "parallel", scale=True, missing="impute").n_components == 1
    assert "no component" in str(caught[0].message)
