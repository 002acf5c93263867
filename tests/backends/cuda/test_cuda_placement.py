"""Other streams and other cards. Under the emulator, a race or a wrong device fails its test."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import Moments
from tests.support import SOLVERS, assert_same_model, assert_within_contract, decaying, host

X = decaying(600, 20)
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])
METHODS = ["transform", "reconstruct", "reconstruction_error"]


@pytest.fixture
def new_stream(cupy):
    """Calling it gives a stream that waits for no other."""
    yield lambda: cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()


@each_type
def test_moments_move_between_streams(cupy, new_stream, dtype):
    values = X.astype(dtype)
    parts = []
    for rows in np.split(values, 3):
        with new_stream():
            parts.append(Moments.of(cupy.asarray(rows)))
    saved = pickle.dumps(parts[1])
    with new_stream():
        parts[1] = pickle.loads(saved)
    with new_stream():
        parts[2] = copy.deepcopy(parts[2])
    with new_stream():
        total = parts[0].merge(parts[1]).merge(parts[2])
    with new_stream():
        covariance = total.covariance
    with new_stream():
        assert_allclose(host(covariance), np.cov(values.T), atol=1e-9)
        assert_within_contract(gpupca.fit(total, 3), values)


def test_threads_on_their_own_streams_share_a_model(cupy, new_stream):
    expected = gpupca.fit(X, 3).reconstruct(X)

    def reconstruct(model):
        with new_stream():
            return host(model.reconstruct(cupy.asarray(X)))

    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            for result in pool.map(reconstruct, [gpupca.fit(X, 3)] * 4):
                assert_allclose(result, expected, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_model_moves_between_streams(cupy, new_stream, method):
    expected = gpupca.fit(X, 3)
    with new_stream():
        model = gpupca.fit(cupy.asarray(X), 3)
        getattr(model, method)(cupy.asarray(X[:0]))
        components = model.components
    for _ in range(2):
        with new_stream():
            result = host(getattr(model, method)(cupy.asarray(X)))
            assert_allclose(result, getattr(expected, method)(X), atol=1e-9)
            assert_allclose(host(components), expected.components, atol=1e-9)


@each_type
def test_partial_fit_on_a_new_stream_each_time(cupy, new_stream, dtype):
    estimator = pytest.importorskip("gpupca.sklearn", exc_type=ImportError).PCA(3)
    values = X.astype(dtype)
    for rows in np.split(values, 3):
        with new_stream():
            estimator.partial_fit(cupy.asarray(rows))
    assert_within_contract(estimator.model_, values)


@each_type
@pytest.mark.parametrize(
    "options", [{}, {"solver": "krylov"}, {"device": "cpu"}], ids=["auto", "krylov", "cpu"]
)
def test_dask_chunks_written_on_the_callers_stream(cupy, new_stream, dtype, options):
    da = pytest.importorskip("dask.array")
    values = X.astype(dtype)
    with new_stream():
        array = da.from_array(cupy.asarray(values) * 1, (100, -1), asarray=False, name=False)
        model = gpupca.fit(array, 3, **options)
        assert_within_contract(model, values)
        array = da.from_array(cupy.asarray(values) * 1, (100, -1), asarray=False, name=False)
        # Chunk by chunk, because Dask's own concatenation waits for no stream.
        chunks = da.compute(*model.transform(array).to_delayed()[:, 0])
        assert_allclose(np.vstack([*map(host, chunks)]), model.transform(values), atol=1e-5)


def test_host_chunks_sent_to_a_card_under_a_stream(new_stream):
    da = pytest.importorskip("dask.array")
    with new_stream():
        model = gpupca.fit(da.from_array(X, (100, -1)), 3, device="cuda", solver="krylov")
        assert_within_contract(model, X)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fit_stays_on_the_arrays_own_card(cupy, second_card, solver):
    values = decaying(600, 200, np.float32)
    data = second_card(values)
    model = gpupca.fit(data, 3, solver=solver)
    assert model.report.device == "cuda:1"
    assert model.components.device.id == model.transform(data).device.id == 1
    assert_within_contract(model, values)
    moved = gpupca.fit(data, 3, solver=solver, device="cuda:0")
    assert (moved.report.device, moved.components.device.id) == ("cuda:0", 1)
    assert cupy.cuda.Device().id == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_model_answers_on_the_card_of_the_rows(card, second_card, method):
    for fitted, given in ((card, second_card), (second_card, card)):
        model = copy.deepcopy(gpupca.fit(fitted(X), 3))
        assert model.mean.device == fitted(X).device
        result = getattr(model, method)(given(X))
        assert result.device == given(X).device
        assert_allclose(host(result), getattr(model, method)(X), atol=1e-9)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_missing_values_on_the_second_card(second_card, missing):
    values = X.copy()
    values[5, 3] = np.nan
    model = gpupca.fit(second_card(values), 3, missing=missing)
    assert_same_model(model, gpupca.fit(values, 3, missing=missing), 1e-6)


def test_outliers_on_the_second_card(second_card):
    found = gpupca.fit(second_card(X), 3).outliers(second_card(X))
    expected = gpupca.fit(X, 3).outliers(X)
    for name in ("t_squared", "q", "flagged"):
        assert getattr(found, name).device.id == 1
        assert_allclose(host(getattr(found, name)), getattr(expected, name), atol=1e-9)


@pytest.mark.parametrize("kind", [list, iter])
def test_blocks_on_two_cards(card, second_card, kind):
    blocks = [card(X[:200]), second_card(X[200:400]), card(X[400:])]
    assert_within_contract(gpupca.fit(kind(blocks), 3), X)
    assert_within_contract(gpupca.fit(kind([*blocks[1:], blocks[0]]), 3), X)


@each_type
def test_moments_of_two_cards_merge(card, second_card, dtype):
    values = X.astype(dtype)
    total = copy.deepcopy(Moments.of(second_card(values[:200]))).merge(
        Moments.of(card(values[200:]))
    )
    assert total.mean.device.id == total.covariance.device.id == 1
    assert_within_contract(gpupca.fit(total, 3), values)
    assert_within_contract(gpupca.fit(pickle.loads(pickle.dumps(total)), 3), values)


@each_type
@pytest.mark.parametrize("k", [0, 3, 20])
def test_the_estimator_on_the_second_card(second_card, dtype, k):
    PCA = pytest.importorskip("gpupca.sklearn", exc_type=ImportError).PCA
    values = X.astype(dtype)

    def results(data):
        pca = PCA(k)
        scores = pca.fit_transform(data)
        names = ["components", "explained_variance", "explained_variance_ratio", "singular_values"]
        found = [getattr(pca, f"{name}_") for name in (*names, "mean", "scale")]
        found += [scores, pca.inverse_transform(scores), pca.score_samples(data)]
        found += [pca.get_covariance(), pca.get_precision()]
        found.append(PCA().fit(data).partial_fit(data).explained_variance_)
        return found, pca.score(data)

    found, score = results(second_card(values))
    expected, expected_score = results(values)
    assert_allclose(score, expected_score, 1e-4)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.device.id, ours.dtype) == (1, theirs.dtype)
        assert_allclose(host(ours), theirs, 1e-3, 1e-3)
