"""Fits that go through the compiled kernels, and the routes in 16-bit integers."""

from collections import Counter

import numpy as np
import pytest

import gpupca
from gpupca._backends import overrides
from gpupca._backends.cpu import native
from tests.contract import campaign
from tests.support import assert_same_model, peak_bytes

pytestmark = pytest.mark.skipif(
    native.faster_at("gram") is None, reason="needs the compiled kernels, with vector instructions"
)


def embeddings(n, p, dtype=np.float32):
    rng = np.random.default_rng(0)
    rank = min(n, p)
    directions = np.linalg.qr(rng.normal(size=(p, rank)))[0].T
    scores = rng.normal(size=(n, rank)) / np.sqrt(1 + np.arange(rank))
    return (scores @ directions + rng.normal(size=p)).astype(dtype)


TALL = embeddings(30_000, 96)
WIDE = embeddings(120, 20_000)


def error_of(model, X):
    X = X - X.mean(axis=0, dtype=float)
    truth = np.linalg.eigvalsh(X.T @ X if len(X) > X.shape[1] else X @ X.T)[::-1] / (len(X) - 1)
    return np.abs(model.explained_variance / truth[: model.n_components] - 1).max()


@pytest.mark.parametrize("X", [TALL, TALL.astype(np.float16), np.asfortranarray(TALL), WIDE])
def test_ordinary_data_takes_integers_within_its_estimate(X):
    model = gpupca.fit(X, 8, device="cpu")
    assert (model.report.precision, model.report.kernels[:8]) == ("int16", "compiled")
    assert error_of(model, X) <= model.report.error_estimate <= 1e-4
    assert np.array_equal(model.components, gpupca.fit(X, 8, device="cpu").components)


def test_the_columns_figures_come_from_unrounded_values():
    X = TALL.copy()
    X[:, 5] = 0.1
    with pytest.warns(gpupca.GpupcaWarning, match="column 5"):
        model = gpupca.fit(X, 8, scale=True, device="cpu")
    assert model.report.precision == "int16"
    assert not model.components[:, 5].any()
    deviations = X.std(axis=0, ddof=1, dtype=float)
    np.testing.assert_allclose(np.delete(model.scale, 5), np.delete(deviations, 5), rtol=3e-7)


@pytest.mark.parametrize("kind", ["list", "dask"])
def test_batches_that_repeat_are_not_rounded_alike(kind, monkeypatch):
    data = batches = [TALL[:5000]] * 6
    memory = "20MB"
    if kind == "dask":  # only on so wide rows is int16 worth the risk of computing them twice
        batches = [embeddings(1000, 1000, np.float16)] * 3
        data = pytest.importorskip("dask.array").from_array(np.vstack(batches), chunks=(1000, -1))
        memory = None
    seeds = []
    gram = native.Variant.gram
    monkeypatch.setattr(native.Variant, "gram", lambda *args: seeds.append(args[-1]) or gram(*args))
    model = gpupca.fit(data, 8, solver="covariance", memory=memory, device="cpu")
    assert model.report.precision == "int16"
    assert len(set(seeds)) == len(seeds) > 1
    assert error_of(model, np.vstack(batches)) <= model.report.error_estimate


def test_a_miss_escalates():
    """The few large rows are not among those that are sampled."""
    X = TALL.copy()
    X[:20] = 1e4 * X[:20, :1]
    model = gpupca.fit(X, 8, solver="covariance", device="cpu")
    assert "covariance in int16 was given up" in model.report.why
    assert "a sample shows" not in model.report.why
    assert error_of(model, X) <= 1e-4


@pytest.mark.parametrize("X", [TALL, WIDE])
def test_a_steep_spectrum_is_spared_the_pass_in_integers(X, monkeypatch):
    monkeypatch.delattr(native.Variant, "gram")
    X = X[:, :1] * X[:1] + np.float32(1e-2) * X
    assert "a sample shows" in gpupca.fit(X, 8, device="cpu").report.why


@pytest.mark.parametrize("options", [{"precision": "full"}, {"tol": 1e-6}, {"solver": "krylov"}])
def test_integers_are_not_tried_where_they_are_unwanted(options):
    report = gpupca.fit(TALL, 8, device="cpu", **options).report
    assert "int16" not in report.precision + report.why


@pytest.mark.parametrize("seed", range(16))
def test_a_polished_product_meets_the_float64_contract(seed):
    outcome, detail = campaign.run(campaign.draw_polished(seed))
    assert outcome in campaign.FINE, detail


def test_genotypes_are_fitted_with_no_copy_in_floats():
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.2, 0.8, 40_000) + 0.04 * rng.standard_normal((4, 40_000))
    G = rng.binomial(2, frequencies[rng.integers(4, size=600)]).astype(np.int8)
    G[rng.random(G.shape) < 0.02] = -1
    model, peak = peak_bytes(gpupca.fit, G, 5, na=-1, missing="mean", scale=True, device="cpu")
    assert (model.report.solver, model.report.precision) == ("gram", "int16")
    assert peak < 3 * G.nbytes  # a copy in float32 would take 4 times

    X = np.where(G == -1, np.nan, G)
    X = np.where(G == -1, np.nanmean(X, axis=0), X)
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    assert error_of(model, X) <= model.report.error_estimate + 1e-14 <= 1e-9
    np.testing.assert_allclose(model.transform(G), X @ model.components.T, atol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
@pytest.mark.parametrize(
    "options",
    [
        {"missing": "mean"},
        {"missing": "drop", "na": 9},
        {"missing": "impute", "na": [9, 10]},
        {"missing": "mean", "na": 9, "scale": True, "clip": 2},
        {"missing": "drop", "scale": True, "clip": 2, "center": False},
        {"missing": "mean", "weights": np.arange(3000) % 3, "columns": range(5, 96)},
    ],
)
def test_values_that_are_edited_as_they_are_read_give_the_same_model(options, solver, monkeypatch):
    X = TALL[:3000].copy()
    X[::7, 3] = np.nan
    X[::11, 8] = 9
    model = gpupca.fit(X, 4, solver=solver, device="cpu", **options)
    scores = model.transform(X)
    monkeypatch.setenv(native.SWITCH, "numpy")
    expected = gpupca.fit(X, 4, solver=solver, device="cpu", **options)
    assert_same_model(model, expected, 1e-4)
    np.testing.assert_allclose(scores, model.transform(X), atol=1e-4)


def test_an_infinity_is_named_although_values_are_clipped():
    model = gpupca.fit(TALL, 2, scale=True, clip=2, device="cpu")
    X = TALL.copy()
    X[20_000, 7] = np.inf
    with pytest.raises(gpupca.InputError, match="row 20000, column 7"):
        model.transform(X)


@pytest.mark.parametrize("X", [TALL, WIDE])
def test_8_bit_data_is_multiplied_exactly(X, monkeypatch):
    X = np.clip(40 * X + 128, 0, 255).astype(np.uint8)
    calls = []
    exact = native.Variant.exact_gram
    monkeypatch.setattr(native.Variant, "exact_gram", lambda *args: calls.append(1) or exact(*args))
    assert error_of(gpupca.fit(X, 8, device="cpu"), X) <= 1e-9
    assert calls


def test_sparse_float32_rows_are_multiplied_in_float32():
    sparse = pytest.importorskip("scipy.sparse")
    X = np.maximum(embeddings(2000, 300) - 1, 0)
    model = gpupca.fit(sparse.csr_array(X), 4, solver="krylov", device="cpu")
    assert model.report.precision == "float32"
    assert error_of(model, X) <= model.report.error_estimate


@pytest.mark.parametrize("unit", [1e-30, 1e-14, 2e17, 1e18, 1e30])
@pytest.mark.parametrize("X", [TALL, WIDE])
def test_values_near_the_ends_of_the_range(X, unit):
    X = X * np.float32(unit / X.std(axis=0).mean())
    model = gpupca.fit(X, 8, device="cpu")
    assert "int16" in model.report.precision + model.report.why
    assert error_of(model, X) <= 1e-4


def test_a_nan_is_named():
    X = TALL.copy()
    X[20_000, 7] = np.nan
    with pytest.raises(gpupca.InputError, match="row 20000, column 7"):
        gpupca.fit(X, 8, device="cpu")


@pytest.mark.parametrize("kernels", ["tuned for NumPy", "portable"])
def test_the_switches_turn_them_off(kernels, monkeypatch):
    if kernels == "portable":
        monkeypatch.setattr(overrides, "enabled", False)
    else:
        monkeypatch.setenv(native.SWITCH, "numpy")
    report = gpupca.fit(TALL, 8, device="cpu").report
    assert (report.precision, report.kernels) == ("float32", kernels)


def test_the_kernels_are_listed_and_saved(tmp_path):
    model = gpupca.fit(TALL, 8, device="cpu")
    model.save(tmp_path / "model.npz")
    assert gpupca.load(tmp_path / "model.npz").report.kernels == model.report.kernels
    assert model.report.kernels in gpupca.devices()[0].description
    assert model.report.kernels in str(model.report)


def test_a_slice_of_the_campaign():
    small = [campaign.draw_compiled(seed) for seed in range(40) if seed % 3]
    trials = [trial for trial in small if trial.X.size < 100_000]
    trials += map(campaign.draw_int16, (1, 8, 14, 17, 29))
    routes = Counter()
    outcomes = [campaign.run(trial, routes) for trial in trials]
    assert [outcome for outcome in outcomes if outcome[0] not in campaign.FINE] == []
    assert {"dense covariance in int16", "dense gram in int16"} <= set(routes)
