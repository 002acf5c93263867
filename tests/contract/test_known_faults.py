"""Faults that users met in other PCA libraries, on dense arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.conftest import load
from tests.support import (
    SOLVERS,
    assert_same_model,
    assert_within_contract,
    covariance_reference,
    decaying,
    host,
    peak_bytes,
)

rng = np.random.default_rng


def test_tiny_float32_input_with_an_offset(place):
    model = gpupca.fit(place(np.eye(2, dtype=np.float32) + np.float32(1e4)))
    assert_allclose(host(model.components)[0], [0.5**0.5, -(0.5**0.5)], 1e-6)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whitening_does_not_amplify_a_null_component(place, dtype, offset):
    X = rng(0).standard_normal((1000, 4)).astype(dtype) + offset
    X[:, 3] = X[:, :3].sum(axis=1)
    model = gpupca.fit(place(X), whiten=True)
    scores = host(model.transform(place(X + dtype(1e-3) * rng(1).random(X.shape, dtype))))
    assert (scores[:, 3] == 0).all()
    assert_allclose(scores[:, :3].std(axis=0), 1, 1e-2)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise_has_no_gap(solver, dtype):
    X = rng(0).standard_normal((600, 600), dtype)
    assert_within_contract(gpupca.fit(X, 50, solver=solver), X)


def test_no_hidden_subsampling(place):
    X = rng(0).standard_exponential((20_000, 4), place.dtype)
    total = X.var(axis=0, ddof=1, dtype=float).sum()
    assert_allclose(host(gpupca.fit(place(X)).explained_variance).sum(), total, place.rtol / 10)


def test_very_wide_data_makes_no_square_matrix():
    X = rng(0).standard_normal((20, 200_000))
    model, peak = peak_bytes(gpupca.fit, X, 5)
    assert peak < 4 * X.nbytes
    assert_within_contract(model, X)


def test_layout_does_not_matter(place):
    X = decaying(500, 9, place.dtype)
    model = gpupca.fit(X)
    assert_same_model(gpupca.fit(place(np.asfortranarray(X))), model, place.rtol)
    assert_same_model(gpupca.fit(place(np.repeat(X, 2, axis=1))[:, ::2]), model, place.rtol)


@pytest.mark.large
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tied_entries_give_the_first_the_positive_sign(place, solver, dtype):
    for seed in range(3):
        X = decaying(400, 200, dtype, seed=seed)
        X[:, 3] *= 30
        X[:, 150] = -X[:, 3]
        first = host(gpupca.fit(place(X), 3, solver=solver).components)[0]
        assert first[3] > 0.5 > -0.5 > first[150]


def test_transform_changes_nothing(place):
    X = decaying(100, 5, place.dtype)
    data, model = place(X), gpupca.fit(place(X), 3, whiten=True)
    components, scores = host(model.components).copy(), host(model.transform(data))
    assert_array_equal(host(model.transform(data)), scores)
    assert_array_equal(host(model.components), components)
    assert_array_equal(host(data), X)


def test_transform_of_other_row_counts(place):
    X = decaying(100, 5, place.dtype)
    model = gpupca.fit(place(X), 3, whiten=True)
    whole = host(model.transform(place(X)))
    for rows in (slice(7), slice(0), 2):
        scores = host(model.transform(place(X[rows])))
        assert scores.shape == whole[rows].shape
        assert_allclose(scores, whole[rows], atol=place.rtol)
    assert model.inverse_transform(place(whole[2])).shape == (5,)
    assert model.reconstruction_error(place(X[2])).shape == ()


def test_meanings_of_n_components():
    X = decaying(100, 20)
    assert gpupca.fit(X, 1).n_components == gpupca.fit(X, np.int64(1)).n_components == 1
    ratios = gpupca.fit(X, 0.9).explained_variance_ratio
    assert ratios[:-1].sum() <= 0.9 < ratios.sum()
    for ambiguous in (1.0, True):
        with pytest.raises(gpupca.InputError, match="integer from 1 to 20"):
            gpupca.fit(X, ambiguous)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint16", "int64"])
def test_narrow_and_integer_input_is_never_widened_whole(dtype):
    kind = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
    X = (300 + 20 * rng(0).random((400_000, 32), np.float32) / np.arange(1, 33) ** 0.5).astype(kind)
    model, peak = peak_bytes(gpupca.fit, X, 4)
    assert peak < 8e6 < X.nbytes / 3
    held_to = np.float32 if "float" in dtype else float
    assert_within_contract(model, X.astype(float), held_to, covariance_reference)


def test_torch_bfloat16_and_tensors_that_require_grad():
    torch = load("torch", "torch")
    tensor = torch.from_numpy(300 + 20 * decaying(3000, 6, np.float32)).requires_grad_()
    for data in (tensor, tensor.to(torch.bfloat16)):
        model = gpupca.fit(data, 4)
        assert_within_contract(model, data.detach().float().numpy())
        assert model.components.dtype == model.transform(data).dtype == torch.float32


def test_jax_bfloat16():
    jnp = load("jax", "jax.numpy")
    data = jnp.asarray(300 + 20 * decaying(3000, 6, np.float32), jnp.bfloat16)
    assert_within_contract(gpupca.fit(data, 4), np.asarray(data, np.float32))


@pytest.mark.blas_threads
def test_the_seed_fixes_the_result_and_thread_counts_do_not_matter():
    from threadpoolctl import threadpool_limits

    X = decaying(3000, 400, np.float32)
    model = gpupca.fit(X, 5, solver="krylov", seed=3)
    assert_array_equal(gpupca.fit(X, 5, solver="krylov", seed=3).components, model.components)
    with threadpool_limits(1):
        assert_same_model(gpupca.fit(X, 5, solver="krylov", seed=3), model, 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [False, True])
def test_integer_weights_equal_repeated_rows(place, solver, scale):
    X, weights = decaying(60, 6, place.dtype), rng(0).integers(1, 5, 60).astype(np.int32)
    X[0], weights[0] = 1e12, 0
    model = gpupca.fit(place(X), weights=place(weights), solver=solver, scale=scale)
    assert_same_model(model, gpupca.fit(np.repeat(X, weights, axis=0), scale=scale), place.rtol)


def test_loadings_of_standardized_data_are_correlations(place):
    X = decaying(200, 5, place.dtype)
    model = gpupca.fit(place(X), 3, scale=True)
    correlations = np.corrcoef(X.T, host(model.transform(place(X))).T)[:5, 5:]
    assert_allclose(host(model.loadings), correlations, atol=place.rtol)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize("solver", SOLVERS)
def test_nanosecond_timestamps_keep_their_digits(place, dtype, solver):
    if place.name.startswith("torch") and dtype == np.uint64:
        pytest.skip("torch has few operations on uint64")
    small = rng(0).integers(0, 1000, (300, 3)).astype(dtype)
    X = small + dtype(1_700_000_000_123_456_789)
    model = gpupca.fit(place(X), solver=solver)
    assert_allclose(host(model.explained_variance), gpupca.fit(small).explained_variance, 1e-9)
    assert_allclose(
        host(model.transform(place(X))).var(axis=0, ddof=1), host(model.explained_variance), 1e-9
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constant_column_is_named_once_and_stays_at_zero(place, solver):
    X = decaying(100, 4, place.dtype)
    X[:, 2] = 0.1
    with pytest.warns(gpupca.GpupcaWarning, match="column 2") as caught:
        model = gpupca.fit(place(X), 3, scale=True, solver=solver)
    assert len(caught) == 1
    assert_allclose(model.total_variance, 3, place.rtol)
    assert_allclose(host(model.components)[:, 2], 0, atol=place.rtol**0.5)


@pytest.mark.parametrize(
    ("dtype", "unit"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)]
)
def test_standardizing_a_column_whose_squares_are_out_of_range(dtype, unit):
    X = decaying(100, 4, dtype)
    scaled = X * np.array([1, unit, 1, 1], dtype)
    model, plain = gpupca.fit(scaled, scale=True), gpupca.fit(X, scale=True)
    assert_allclose(model.explained_variance, plain.explained_variance, 1e-5)
    assert_allclose(model.transform(scaled), plain.transform(X), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_is_accurate_under_a_large_mean(place, dtype):
    X = (decaying(3000, 20) + 1e-3 / np.finfo(dtype).eps).astype(dtype)
    model = gpupca.fit(place(X), 3)
    exact = (X.astype(float) - model.to("cpu").mean) @ host(model.components).T
    assert_allclose(host(model.transform(place(X))), exact, atol=30 * np.finfo(dtype).eps)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "noise"), [("f4", 1e-4), ("f8", 1e-10)])
def test_a_tiny_noise_variance_is_not_lost_in_a_subtraction(solver, dtype, noise):
    X = (decaying(60, 3) @ rng(1).random((3, 6)) + noise * rng(0).random((60, 6))).astype(dtype)
    exact = gpupca.fit(X.astype(float), solver="svd").explained_variance[3:].mean()
    assert_allclose(gpupca.fit(X, 3, solver=solver).noise_variance, exact, 0.01)


@pytest.mark.parametrize("shape", [(4096, 8), (4096, 100), (30, 20_000)])
def test_repeated_rows_and_columns_leave_null_components_at_the_floor(shape):
    pattern = rng(0).random((3, 5))
    X = pattern[np.sort(rng(1).integers(3, size=shape[0]))][:, rng(2).integers(5, size=shape[1])]
    model = gpupca.fit(X, 8, whiten=True)
    assert model.resolved.tolist() == [True, True, *[False] * 6]
    deviations = np.sqrt(model.explained_variance)
    assert deviations[2] < 20 * np.finfo(float).eps * deviations[0]
