"""Rows with gaps: dropped, or imputed from a factor model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import SOLVERS, assert_same_model, decaying, host, peak_bytes


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


@pytest.mark.parametrize("solver", SOLVERS)
def test_drop(place, solver):
    X, weights = with_gaps(decaying(200, 5, place.dtype), 0.03), np.arange(200) % 3
    complete = ~np.isnan(X).any(axis=1)
    model = gpupca.fit(place(X), 2, missing="drop", solver=solver, weights=weights)
    assert_same_model(model, gpupca.fit(X[complete], 2, weights=weights[complete]), place.rtol)
    assert model.report.dropped_rows == (~complete).sum() > 0
    assert_array_equal(np.isfinite(host(model.transform(place(X)))).all(axis=1), complete)


def test_drop_from_a_stream_with_an_empty_batch():
    X = with_gaps(decaying(200, 5), 0.03)
    X[:50] = np.nan
    model = gpupca.fit(iter(np.split(X, 4)), missing="drop", memory=20_000)
    assert_same_model(model, gpupca.fit(X, missing="drop"))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_infinity_is_not_a_gap(missing):
    X = decaying(20, 3)
    X[2, 0], X[9, 1] = np.nan, np.inf
    with pytest.raises(gpupca.InputError, match="Infinity at row 9, column 1"):
        gpupca.fit(X, missing=missing)


@pytest.mark.parametrize("k", [2, 3, 4, None, 0.6])
@pytest.mark.parametrize("seed", range(4))
def test_imputing_wine_beats_filling_with_means(k, seed):
    wine = pytest.importorskip("sklearn.datasets").load_wine().data
    wine = (wine - wine.mean(axis=0)) / wine.std(axis=0, ddof=1)
    gappy, truth = with_gaps(wine, 0.04, seed), gpupca.fit(wine, 2).explained_variance
    before = gappy.copy()
    imputed = gpupca.fit(gappy, k, missing="impute")
    by_means = gpupca.fit(np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy), 2)
    errors = [np.abs(model.explained_variance[:2] - truth).sum() for model in (imputed, by_means)]
    assert errors[0] < errors[1] / 2
    assert imputed.report.converged
    assert imputed.report.iterations > 1
    assert_array_equal(gappy, before)


@pytest.mark.parametrize("scale", [False, True])
def test_new_rows_with_gaps_are_projected(place, scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 2)) @ rng.standard_normal((2, 12)) + 5
    X = (X + 0.01 * rng.standard_normal(X.shape)).astype(place.dtype)
    gappy = with_gaps(X, 0.1)
    gappy[-1] = np.nan
    model = gpupca.fit(place(gappy[:300]), 2, missing="impute", scale=scale)
    scores = model.transform(place(gappy[300:]))
    assert type(scores) is type(model.components) is type(place(X))
    assert_allclose(host(scores)[:-1], host(model.transform(place(X[300:-1]))), atol=0.05)
    assert_allclose(host(scores)[-1], 0, atol=1e-5)
    assert_allclose(host(model.reconstruct(place(gappy[300:-1]))), X[300:-1], atol=0.1)


def test_not_converging_is_reported():
    """Two surveys of different columns, which two rows connect. Some of these never settle."""
    outcomes = set()
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 10)) + 1e-3 * rng.normal(size=(400, 10))
        X[2:200, :5] = X[200:, 5:] = np.nan
        with pytest.warns(gpupca.GpupcaWarning) as caught:
            report = gpupca.fit(X, 2, missing="impute").report
        is_warned = any("not settled" in str(warning.message) for warning in caught)
        outcomes.add((report.converged, is_warned, "did not converge" in str(report)))
    assert outcomes == {(True, False, False), (False, True, True)}


def test_what_cannot_be_imputed():
    X = decaying(20, 3)
    X[:, 1] = np.nan
    with pytest.warns(gpupca.GpupcaWarning, match="always missing.*column 1"):
        assert gpupca.fit(X, missing="impute").columns == (0, 2)
    with pytest.raises(gpupca.InputError, match="fits in memory"):
        gpupca.fit(iter([X]), missing="impute")
    X[0, :2] = np.nan, 1
    with pytest.raises(gpupca.InputError, match="0 complete rows"):
        gpupca.fit(X, missing="drop")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_columns_stay_constant(dtype, solver, weighted):
    X = decaying(80, 70, dtype, power=2)
    X[:, :4] = constants = np.array([0, 0, 0.1, -1e6], dtype)
    X = with_gaps(X, 0.03)
    weights = np.random.default_rng(1).uniform(0, 3, 80) if weighted else None
    with pytest.warns(gpupca.GpupcaWarning, match=r"column 0, 1, 2, 3\."):
        model = gpupca.fit(X, 2, scale=True, missing="impute", solver=solver, weights=weights)
    assert_array_equal(model.scale[:4], 1)
    assert_array_equal(model.mean[:4], constants)
    row = X[5].copy()
    row[:3] = 1, np.nan, np.nan
    assert np.abs(model.transform(row) - model.transform(X[5])).max() < 1e-5


@pytest.mark.parametrize("unit", [1, 6e5, 1e10])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaps_get_their_conditional_mean_beside_a_dominant_column(dtype, unit):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2)) @ rng.standard_normal((2, 8))
    X += 0.1 * rng.standard_normal(X.shape)
    X[:, 0] = unit * (X[:, 0] + rng.standard_normal(300))
    model = gpupca.fit(X.astype(dtype), 3, solver="svd", missing="impute")
    noise = model.noise_variance
    loadings = model.components.T * np.sqrt(model.explained_variance - noise)
    units = X.std(axis=0)
    correlation = (loadings @ loadings.T + noise * np.eye(8)) / np.outer(units, units)
    rows = with_gaps(X[:50], 0.3)
    completed = model.complete(rows)
    for row, holes in zip((completed - model.mean) / units, np.isnan(rows), strict=True):
        weights = np.linalg.solve(correlation[np.ix_(~holes, ~holes)], row[~holes])
        assert_allclose(row[holes], correlation[np.ix_(holes, ~holes)] @ weights, atol=1e-4)


def test_data_without_gaps_needs_no_copy():
    X = decaying(20_000, 10)
    assert_same_model(gpupca.fit(X, 2, missing="impute", memory="1MB"), gpupca.fit(X, 2))
    X[-1, 0] = np.nan
    with pytest.raises(gpupca.MemoryLimitError, match="copy of the data"):
        gpupca.fit(X, 2, missing="impute", memory="1MB")


@pytest.mark.parametrize(
    ("n", "p", "k", "dtype", "megabytes"),
    [(20_000, 50, 3, np.float32, 7), (200, 3000, 3, np.float64, 34), (50_000, 4, None, float, 5)],
)
def test_imputation_keeps_to_the_memory_limit(n, p, k, dtype, megabytes):
    rng = np.random.default_rng(0)
    clear_factors = rng.normal(size=(n, 3)) @ rng.normal(size=(3, p))  # so that it settles soon
    X = with_gaps((clear_factors + rng.normal(size=(n, p))).astype(dtype), 0.3)
    model, peak = peak_bytes(gpupca.fit, X, k, missing="impute", memory=f"{megabytes}MB")
    assert model.report.iterations
    assert peak <= megabytes * 1e6


def gappy_noise(shape, share):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < share, np.nan, rng.normal(size=shape))


def test_extrapolation_reaches_the_same_values_in_fewer_rounds():
    """Without it, expectation maximization took 24 rounds to reach these variances."""
    model = gpupca.fit(gappy_noise((40, 200), 0.3), 3, missing="impute")
    assert model.report.iterations < 0.7 * 24
    np.testing.assert_allclose(model.explained_variance, [7.93799, 7.74112, 7.50021], rtol=1e-3)


def test_solving_for_each_row_gives_what_iterating_does():
    """Rows are solved for when there are as many as the components, and else iterated on."""
    units = np.logspace(0, 4, 12)
    X = gappy_noise((60, 12), 0.3) * units
    model = gpupca.fit(X, 3, missing="impute")
    one_by_one = np.vstack([model.complete(row[None]) for row in X])
    np.testing.assert_allclose(model.complete(X) / units, one_by_one / units, atol=1e-4)


def test_too_few_known_cells_for_the_components_are_warned_of():
    with pytest.warns(gpupca.GpupcaWarning) as caught:
        gpupca.fit(gappy_noise((100, 20), 0.6), 10, missing="impute")
    assert "too few for the 1,100 scores and loadings of 10" in str(caught[0].message)
