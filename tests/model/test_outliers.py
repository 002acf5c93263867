"""Hotelling's T-squared, the residual Q and their control limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from bench.false_alarms import rates as simulated_rates
from tests.contract import campaign_models
from tests.support import SOLVERS, decaying, host

pytest.importorskip("scipy")


@pytest.mark.parametrize("alpha", [0.05, 0.01])
@pytest.mark.parametrize(
    ("n", "p", "k", "power", "options"),
    [
        (5000, 10, 3, 1, {}),
        (5000, 40, 2, 2, {"whiten": True}),
        (5000, 200, 5, 1, {"solver": "krylov"}),
        (2000, 20, 4, 1, {"scale": True}),
        (150, 12, 3, 2, {}),
    ],
)
def test_false_alarm_rates_on_normal_data(n, p, k, power, options, alpha):
    rates = []
    for seed in range(max(2, 3000 // n)):
        X = decaying(n + 10_000, p, power=power, seed=seed)
        found = gpupca.fit(X[:n], k, **options).outliers(X[n:], alpha)
        rates.append(
            [np.mean(found.t_squared > found.t_squared_limit), np.mean(found.q > found.q_limit)]
        )
    assert_allclose(np.mean(rates, axis=0), alpha, rtol=0.3)


def test_the_two_distances_tell_kinds_of_outlier_apart(place):
    X = decaying(500, 6, place.dtype, power=2)
    full = gpupca.fit(X)
    model, rows = gpupca.fit(place(X), 2), (full.mean + 9 * full.loadings.T[[0, 4]]).astype(X.dtype)
    found = model.outliers(place(np.vstack([rows, full.mean.astype(X.dtype)])))
    assert_allclose(host(found.t_squared), [81, 0, 0], atol=0.05)
    assert_allclose(host(found.q), [0, 81 * full.explained_variance[4], 0], atol=0.01)
    assert host(found.flagged).tolist() == [True, True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_not_flagged_when_nothing_was_dropped(dtype):
    X = decaying(300, 5, dtype, offset=100)
    found = gpupca.fit(X).outliers(X)
    assert (found.q <= found.q_limit).all()


def test_limits_need_spare_rows_and_a_rate():
    X = decaying(5, 9)
    with pytest.raises(gpupca.InputError, match="Keep fewer components"):
        gpupca.fit(X).outliers(X)
    with pytest.raises(gpupca.InputError, match="alpha"):
        gpupca.fit(X, 1).outliers(X, 5)


def prices(n=5000, unit=6e5, dtype=np.float32):
    """A price in large units, a count from 1 to 5, a flag and a share."""
    rng = np.random.default_rng(0)
    columns = [rng.normal(1.5 * unit, unit, n), rng.integers(1, 6, n), rng.integers(0, 2, n)]
    return np.column_stack([*columns, rng.random(n)]).astype(dtype)


def factors(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 3)) @ rng.standard_normal((3, p)) + rng.standard_normal((n, p))


def with_a_wild_row():
    X = np.random.default_rng(0).standard_normal((20, 10))
    X[3] += 1000
    return X


@pytest.mark.parametrize("unit", [6e5, 1e10])
@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_small_columns_count_beside_a_dominant_one(place, k, unit):
    X = prices(unit=unit)
    model = gpupca.fit(place(X), k, whiten=True)
    assert_allclose(host(model.transform(place(X))).var(axis=0, ddof=1), 1, rtol=2e-4)
    rows = X[:200].copy()
    rows[7, 1] = 300
    found = model.outliers(place(rows), alpha=1e-6)
    assert np.flatnonzero(host(found.flagged)).tolist() == [7]
    exact = gpupca.fit(X.astype(np.float64), k).reconstruction_error(rows.astype(np.float64))
    assert_allclose(host(found.q), exact, rtol=1e-3, atol=1e-4)
    assert_allclose(host(model.reconstruction_error(place(rows))), exact, rtol=1e-3, atol=1e-4)


def test_an_offset_column_is_centered_beside_a_dominant_one():
    X = prices()
    X[:, 0] -= 9e5
    X[:, 1] += 1e5
    scores = gpupca.fit(X).transform(X)
    assert_allclose(scores[:, 1], X[:, 1] - X[:, 1].mean(dtype=float), atol=0.05)
    assert abs(scores[:, 1].mean(dtype=float)) < 1e-5


@pytest.mark.parametrize("k", [0, 1, 2, 4, "mle"])
def test_the_estimator_scores_beside_a_dominant_column(k):
    pytest.importorskip("sklearn")
    from gpupca.sklearn import PCA

    X = prices()
    narrow = PCA(k).fit(X)
    exact = PCA(k).fit(X.astype(np.float64))
    assert narrow.n_components_ == exact.n_components_
    covariance = exact.get_covariance()
    units = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(units, units)
    inverse = np.linalg.inv(correlation)
    assert_allclose(narrow.get_precision() * np.outer(units, units), inverse, atol=1e-4)
    standard = (X - exact.mean_) / units
    log_volume = np.linalg.slogdet(2 * np.pi * correlation)[1] + 2 * np.log(units).sum()
    densities = -((standard @ inverse * standard).sum(axis=1) + log_volume) / 2
    assert_allclose(narrow.score_samples(X), densities, rtol=1e-5)


def test_a_component_at_its_floor_is_named_and_still_watched():
    X = np.column_stack([prices(), np.full(5000, 1e9, np.float32)])
    with pytest.warns(gpupca.GpupcaWarning, match=r"scores zero: PC5\."):
        model = gpupca.fit(X, whiten=True, solver="svd")
    X[2, 4] += 64
    assert model.outliers(X[:9], 1e-6).flagged.tolist() == [row == 2 for row in range(9)]


def test_a_value_whose_square_overflows_float32_is_flagged():
    X = factors(100, 8).astype(np.float32)
    model = gpupca.fit(X, 2)
    X[1, 0] = 1e30
    assert model.outliers(X[:3], 1e-6).flagged.tolist() == [False, True, False]


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "k", "fits"),
    [(20, 2000, 3, 25), (50, 1000, 3, 15), (20, 10, 3, 60), (20, 100, 1, 60), (20, 100, 6, 60)],
)
def test_false_alarm_rates_with_few_rows(n, p, k, fits, scale):
    new_t_squared, *others = simulated_rates(n, p, k, scale, fits=fits)
    assert new_t_squared <= 0.015
    assert 0.005 <= others[0] <= 0.02
    assert max(others[1:]) <= 0.025  # a few hundred fitted rows say little more


@pytest.mark.parametrize("seed", range(30))
def test_campaign(seed):
    assert campaign_models.run(seed) == ("ok", None)


def test_false_alarm_rates_of_fitted_rows():
    found = [
        gpupca.fit(X, 3).outliers(X, 0.05) for X in map(factors, [20] * 99, [30] * 99, range(99))
    ]
    assert_allclose(np.mean([each.q > each.q_limit for each in found]), 0.05, rtol=0.25)
    over = [each.t_squared > each.t_squared_limit for each in found]
    assert_allclose(np.mean(over), 0.05, rtol=0.25)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": True}, {"center": False}, {"whiten": True}, {"weights": np.full(20, 2.5)}],
)
def test_a_wild_row_among_the_fitted_ones_is_flagged(place, options):
    X = with_a_wild_row().astype(place.dtype)
    found = gpupca.fit(place(X), 3, **options).outliers(place(X[::-1].copy()))
    assert found.limits_for == "fitted rows"
    assert host(found.flagged)[::-1][3]
    assert host(found.flagged).sum() <= 2


def test_fitted_rows_are_recognised_in_streams_and_by_a_loaded_model(tmp_path):
    X = with_a_wild_row()
    gpupca.fit(iter(np.split(X, 4)), 3).save(tmp_path / "model.npz")
    model = gpupca.load(tmp_path / "model.npz")
    assert model.outliers(iter(np.split(X, 2))).flagged[3]
    assert model.truncate(1).outliers(np.split(X, 5)).flagged[3]


def test_fitted_rows_are_recognised_in_a_dask_array():
    X = with_a_wild_row()
    lazy = pytest.importorskip("dask.array").from_array(X, chunks=(7, -1))
    model = gpupca.fit(lazy, 3)
    assert model.outliers(lazy).flagged.compute()[3]
    assert model.outliers(lazy[:10]).limits_for == "new rows"


@pytest.mark.parametrize("k", [1, 3, 7])
@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_fitted_rows_are_recognised_with_gaps(missing, k):
    X = with_a_wild_row()
    X[[5, 8, 11], [0, 4, 9]] = np.nan
    found = gpupca.fit(X, k, missing=missing).outliers(X, 0.02)
    assert found.limits_for == "fitted rows"
    assert found.flagged[3]


@pytest.mark.parametrize("solver", SOLVERS)
def test_only_the_fitted_rows_are_taken_for_them(solver):
    X = factors(1020, 60).astype(np.float32)
    model = gpupca.fit(X[:20], 3, solver=solver)
    assert model.outliers(X[:20]).limits_for == "fitted rows"
    assert {model.outliers(rows).limits_for for rows in np.split(X[20:], 50)} == {"new rows"}


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_row_with_gaps_is_judged_on_its_other_cells(place, missing):
    X = factors(204, 8).astype(place.dtype)
    X[200:, 2] = np.nan
    X[201, 5] = 1e9
    X[203] = np.nan
    found = gpupca.fit(place(X[:200]), 3, missing=missing).outliers(place(X[200:]), 1e-4)
    assert host(found.flagged).tolist() == [False, True, False, False]
    assert host(found.judged).tolist() == [True, True, True, False]


def test_dropped_rows_are_not_held_to_the_limits_of_fitted_rows():
    X = factors(220, 500)
    X[20:, 0] = np.nan
    with pytest.warns(gpupca.GpupcaWarning, match="200 of 220 rows"):
        found = gpupca.fit(X, 3, missing="drop").outliers(X)
    assert found.limits_for == "fitted rows"
    assert found.flagged[20:].mean() < 0.05


def test_imputed_rows_have_few_false_alarms_and_keep_their_power():
    X = factors(400, 200)
    X[0] += np.random.default_rng(2).standard_normal(200)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    found = gpupca.fit(X, 3, missing="impute").outliers(X)
    assert found.flagged[0]
    assert np.mean(found.q > found.q_limit) < 0.025


@pytest.mark.cupy
def test_outliers_on_a_card_that_is_not_current():
    if sum(device.available for device in gpupca.devices()[1:]) < 2:
        pytest.skip("needs two cards")
    import cupy

    X = with_a_wild_row()
    X[5, 0] = np.nan
    with cupy.cuda.Device(1):
        data = cupy.asarray(X)
    with cupy.cuda.Device(0):
        model = gpupca.fit(data, 3, missing="drop")
        for rows in (data, [data[:9], data[9:]]):
            found = model.outliers(rows)
            assert found.flagged.device.id == found.judged.device.id == 1
            assert host(found.flagged)[3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaps_raise_no_alarm_in_data_of_exact_rank(dtype):
    X = prices(600, dtype=dtype)
    X = np.column_stack([X, 2 * X[:, 1], np.zeros(600, dtype), X[:, 3] / 512 + X[:, 2]])
    model = gpupca.fit(X[:400], missing="drop")
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    assert sum(model.resolved) == 4
    assert not model.outliers(X[400:], 1e-5).flagged.any()


@pytest.mark.parametrize("seed", [338, 1697, 1895, 3284, 4748, 4904])
def test_gaps_beside_noisy_or_copied_columns_in_large_units(seed):
    assert campaign_models.run(seed) == ("ok", None)


def test_new_rows_have_few_false_alarms_under_an_imputed_model():
    X = factors(4200, 200)
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    model = gpupca.fit(gappy[:200], 3, missing="impute")
    complete, incomplete = (model.outliers(rows[200:]) for rows in (X, gappy))
    assert 0.005 <= np.mean(complete.q > complete.q_limit) <= 0.02
    assert np.mean(incomplete.q > incomplete.q_limit) <= 0.02
