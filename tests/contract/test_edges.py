"""Results that rounding, ties or the meaning of weights could make wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.contract import campaign
from tests.support import SOLVERS, host


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_column_that_varies_by_rounding_alone_is_constant(place, solver):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(3), 300).astype(place.dtype)
    X = np.column_stack([rng.normal(size=(300, 4)), shares.sum(axis=1)]).astype(place.dtype)
    assert np.ptp(X[:, 4]) > 0
    with pytest.warns(gpupca.GpupcaWarning, match="column 4"):
        model = gpupca.fit(place(X), 3, scale=True, solver=solver)
    expected = gpupca.fit(X[:, :4], 3, scale=True).explained_variance
    assert_allclose(host(model.explained_variance), expected, rtol=place.rtol)
    row = X[:1].copy()
    row[0, 4] = 1.001
    assert_allclose(
        host(model.transform(place(row))), host(model.transform(place(X[:1]))), atol=1e-4
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_signs_do_not_depend_on_the_seed_where_entries_tie(dtype):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(300, 300)))[0]
    rows = rng.normal(size=(2000, 300)) * np.arange(1, 301) ** -0.5 @ turn
    X = np.vstack([rows, rows[:, ::-1]]).astype(dtype)
    expected = gpupca.fit(X, 5, solver="svd").components
    for seed in range(4):
        components = gpupca.fit(X, 5, solver="krylov", seed=seed).components
        assert ((components * expected).sum(axis=1) > 0.99).all()


@pytest.mark.parametrize("solver", ["auto", "svd"])
def test_the_estimate_does_not_cover_a_null_component(solver):
    X = np.random.default_rng(0).normal(size=(500, 5))
    report = gpupca.fit(np.column_stack([X, X[:, 0] + X[:, 1]]), solver=solver).report
    assert report.covered == (0, 1, 2, 3, 4)
    assert report.error_estimate < 1e-9


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
@pytest.mark.parametrize("seed", range(3))
def test_survey_weights_do_not_make_noise_stand_out(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 20))
    assert gpupca.fit(X, "parallel", weights=rng.uniform(500, 1500, 600)).n_components <= 1


@pytest.mark.parametrize(
    "options", [{}, {"scale": np.full(40_000, 2.0)}, {"weights": np.arange(50_000) % 3}]
)
def test_more_components_than_a_wide_one_hot_matrix_has(options):
    sparse = pytest.importorskip("scipy.sparse")
    rng = np.random.default_rng(0)
    used = np.sort(rng.choice(40_000, 20, replace=False))
    places = np.arange(50_000), rng.choice(used, 50_000)
    X = sparse.csr_array((np.ones(50_000), places), shape=(50_000, 40_000))
    model = gpupca.fit(X, 30, memory="1GB", **options)
    of_used = options | {"scale": np.full(20, 2.0)} if "scale" in options else options
    expected = gpupca.fit(X[:, used].toarray(), **of_used)
    assert_allclose(model.explained_variance[:19], expected.explained_variance[:19], rtol=1e-9)
    assert model.resolved.sum() == 19
    assert_allclose(model.components @ model.components.T, np.eye(30), atol=1e-12)
    assert_allclose(model.mean[used], expected.mean)


def test_one_hot_columns_beside_proportional_prices_need_no_dense_route():
    sparse = pytest.importorskip("scipy.sparse")
    rng = np.random.default_rng(0)
    places = np.arange(30_000), rng.integers(0, 4000, 30_000)
    one_hot = sparse.csr_array((np.ones(30_000), places), shape=(30_000, 4000))
    price = rng.normal(1e4, 1e3, 30_000)
    prices = np.column_stack([price, 1.2 * price + rng.normal(0, 0.01, 30_000)])
    X = sparse.hstack([one_hot, sparse.csr_array(prices)], format="csr", dtype=np.float32)
    assert gpupca.fit(X, 5).report.solver == "krylov"


def test_moments_give_components_past_the_rank_of_float32_rows():
    assert campaign.run(campaign.draw_any(100429)) == ("ok", None)
