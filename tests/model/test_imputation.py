"""What is estimated from data with gaps, against the PCA of the data before they were made."""

import io
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import assert_same_model, host


def factors(n, p, k, noise, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, k)) @ rng.normal(size=(k, p)) + noise * rng.normal(size=(n, p))


def at_random(X, share, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


def staggered(X, seed=1):
    n, p = X.shape
    starts = np.random.default_rng(seed).integers(0, 0.8 * n, p)
    return np.where(np.arange(n)[:, None] < starts - starts.min(), np.nan, X)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("shape", [(2000, 20), (120, 600)], ids=str)
def test_shares_and_divisors(shape, share, scale):
    X = factors(*shape, 2, np.geomspace(0.5, 3, shape[1]))
    model = gpupca.fit(at_random(X, share), 2, missing="impute", scale=scale)
    full = gpupca.fit(X, 2, scale=scale)
    assert_allclose(model.explained_variance_ratio, full.explained_variance_ratio, rtol=0.1)
    assert np.mean(model.scale / full.scale) == pytest.approx(1, abs=0.03)
    assert model.report.converged


@pytest.mark.parametrize("shape", [(400, 12), (40, 90)], ids=str)
def test_every_backend_gives_the_same_estimate(place, shape):
    X = at_random(factors(*shape, 2, 1.0).astype(place.dtype), 0.3)
    model = gpupca.fit(place(X), 2, missing="impute", scale=True)
    assert type(model.components) is type(place(X))
    expected = gpupca.fit(X, 2, missing="impute", scale=True)
    assert_allclose(host(model.explained_variance), expected.explained_variance, rtol=1e-3)
    assert_allclose(host(model.components), expected.components, atol=1e-3)


def test_columns_that_start_late_leave_no_bias():
    ratios = []
    for seed in range(8):
        X = factors(600, 30, 3, 1.5, seed)
        model = gpupca.fit(staggered(X, seed), 3, missing="impute")
        ratios.append(model.explained_variance / gpupca.fit(X, 3).explained_variance)
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.04)


@pytest.mark.parametrize("share", [0, 0.2])
def test_empty_rows_count_for_nothing(share):
    X = at_random(factors(500, 10, 2, 1.0), share)
    padded = np.vstack([X, np.full(X.shape, np.nan)])
    model = gpupca.fit(padded, 2, missing="impute")
    assert_same_model(model, gpupca.fit(X, 2, missing="impute"))
    assert model.report.dropped_rows == 500
    assert model.outliers(padded).limits_for == "fitted rows"


def test_a_weight_repeats_its_row():
    X = at_random(factors(300, 10, 2, 1.0), 0.2)
    weights = np.arange(300) % 3
    model = gpupca.fit(X, 2, missing="impute", weights=weights)
    repeated = gpupca.fit(np.repeat(X, weights, axis=0), 2, missing="impute")
    assert_allclose(model.explained_variance, repeated.explained_variance, rtol=2e-3)


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def by_means(X):
    return gpupca.fit(X, 3, missing="mean")


FITS = {
    "mean": by_means,
    "mean, saved": lambda X: reloaded(by_means(X)),
    "mean, truncated": lambda X: gpupca.fit(X, 5, missing="mean").truncate(3),
    "mean, in one pass": lambda X: by_means(iter(np.split(X, 4))),
    "mean, clipped": lambda X: gpupca.fit(X, 3, missing="mean", scale=True, clip=10),
    "impute": lambda X: gpupca.fit(X, 3, missing="impute"),
    "drop": lambda X: gpupca.fit(X, 3, missing="drop"),
}


@pytest.mark.filterwarnings("ignore:.*rows have a gap")
@pytest.mark.parametrize("noise", [0.1, 1.5])
@pytest.mark.parametrize("fit", FITS)
def test_false_alarms_and_completion_under_any_missing(fit, noise):
    X = factors(4000, 30, 3, noise)
    gappy = at_random(X, 0.1)
    model = FITS[fit](gappy[:2000])
    for rows in (X[2000:], gappy[2000:]):
        found = model.outliers(rows, 0.02)
        assert 0.005 <= np.mean(found.q > found.q_limit) <= 0.04
        assert 0.005 <= np.mean(found.t_squared > found.t_squared_limit) <= 0.04

    gaps = np.isnan(gappy[2000:])
    completed = model.complete(gappy[2000:])
    assert_array_equal(completed[~gaps], X[2000:][~gaps])
    assert np.sqrt(np.mean((completed - X[2000:])[gaps] ** 2)) < 1.2 * noise


def test_a_fault_smaller_than_the_errors_of_the_means_is_found():
    gappy = at_random(factors(2001, 30, 3, 0.1), 0.1)
    row = np.where(np.arange(30) == 7, np.nan_to_num(gappy[-1]) + 1, gappy[-1])
    found = by_means(gappy[:-1]).outliers(row[None, :])
    assert found.flagged[0]
    assert found.blame().argmax() == 7


@pytest.mark.parametrize("noise", [0.2, 4])
def test_data_too_wide_to_sample_gets_cautious_limits(noise):
    X = factors(160, 50_000, 3, noise).astype(np.float32)
    gappy = at_random(X, 0.05)
    model = by_means(gappy[:100])
    assert model.report.imputed_cells == np.isnan(gappy[:100]).sum()
    for rows in (X[100:], gappy[100:]):
        found = model.outliers(rows)
        assert np.mean(found.q > found.q_limit) <= 0.05
    errors = (model.complete(gappy[100:]) - X[100:])[np.isnan(gappy[100:])]
    assert np.sqrt(np.mean(errors**2)) < 1.2 * noise


def test_a_saved_model_holds_none_of_the_rows():
    saved = io.BytesIO()
    by_means(at_random(factors(4000, 30, 3, 1.0), 0.1)).save(saved)
    assert saved.tell() < 40_000


@pytest.mark.parametrize(
    "options", [{"missing": "mean"}, {"missing": "mean", "clip": 2}, {"missing": "impute"}], ids=str
)
def test_a_column_far_from_zero_keeps_its_digits(options):
    X = at_random(factors(500, 6, 2, 1.0), 0.1)
    X[:, 0] = 1.7e12 + X[:, 0] / 100
    offset = np.array([1.7e12, 0, 0, 0, 0, 0])
    model = gpupca.fit(X, 3, scale=True, **options)
    expected = gpupca.fit(X - offset, 3, scale=True, **options)
    tolerance = 1e-4 if options["missing"] == "impute" else 1e-9  # the rounds stop sooner than that
    assert_allclose(model.explained_variance, expected.explained_variance, rtol=tolerance)
    assert_allclose(model.mean, expected.mean + offset, rtol=1e-15, atol=tolerance)


def test_dropping_most_rows_is_warned_of():
    X = at_random(factors(2000, 60, 2, 1.0), 0.05)
    dropped = np.isnan(X).any(axis=1).sum()
    with pytest.warns(gpupca.GpupcaWarning, match=f"{dropped:,} of 2,000 rows") as caught:
        gpupca.fit(X, 2, missing="drop")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("missing", ["mean", "impute"])
@pytest.mark.parametrize("seed", range(3))
def test_shared_gaps_are_no_component(missing, seed):
    X = np.random.default_rng(seed).normal(size=(400, 20))
    X[:320, :12] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gpupca.GpupcaWarning)  # that none stands out
        assert gpupca.fit(X, "parallel", scale=True, missing=missing).n_components <= 1


@pytest.mark.parametrize("missing", ["mean", "impute", "drop"])
def test_rows_with_gaps_are_blamed_when_no_residual_is_left(missing):
    X = at_random(factors(400, 2, 2, 0.2), 0.1)
    table = gpupca.fit(X, missing=missing).outliers(X, 0.2).table()
    assert_allclose(table.values[:, 2:].sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")  # that the link is thin
@pytest.mark.parametrize("noise", [0, 1e-6])
def test_blocks_without_noise_that_few_rows_link(noise):
    X = factors(400, 10, 1, noise)
    gappy = X.copy()
    gappy[6:200, :5] = gappy[200:, 5:] = np.nan
    model = gpupca.fit(gappy, 1, missing="impute")
    assert_allclose(model.explained_variance, gpupca.fit(X, 1).explained_variance, rtol=0.1)


@pytest.mark.parametrize("links", [0, 6])
def test_groups_of_columns_that_few_rows_link_are_warned_of(place, links):
    X = factors(400, 10, 3, 0.3)
    X[links:200, ::3] = np.nan
    X[200:, 1::3] = X[200:, 2::3] = np.nan
    with pytest.warns(gpupca.GpupcaWarning) as caught:
        gpupca.fit(place(np.random.default_rng(0).permutation(X)), 3, missing="impute")
    assert any("fall into two groups" in str(warning.message) for warning in caught)


def test_a_chain_of_overlapping_columns_is_linked():
    X = factors(1200, 12, 1, 0.3)
    distances = np.abs(np.arange(1200)[:, None] / 100 - np.arange(12))
    model = gpupca.fit(np.where(distances < 2.5, X, np.nan), 1, missing="impute")
    assert_allclose(model.explained_variance, gpupca.fit(X, 1).explained_variance, rtol=0.1)
