"""Hotelling's T-squared, the residual Q and their control limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import decaying, host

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
