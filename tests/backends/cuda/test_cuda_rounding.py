"""Where a card rounds otherwise than the host: denormal numbers, and long running sums."""

import re
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._accuracy.rounding import worst_drift
from gpupca._backends import ShiftedRows, backend_named, overrides
from gpupca._backends.cuda import runtime, self_check
from tests.support import assert_within_contract, covariance_reference, decaying, host

SPREAD = 3e-38  # a third of such values are denormal in float32
DENORMAL_STEP = 2.0**-149


@pytest.fixture(params=[True, False], ids=["tuned", "portable"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(overrides, "enabled", request.param)


def test_casts_agree_with_numpy_to_the_bit(card):
    rng = np.random.default_rng(0)
    wide = rng.standard_normal(4000) * 10.0 ** rng.uniform(-47, -35, 4000)
    wide = np.append(wide, [0.0, -0.0, 1.5, -np.inf, 2.0**-126 * (1 - 2.0**-30), 2.0**-150])
    narrow = wide.astype(np.float32)
    backend = backend_named("cuda")
    narrowed = host(backend.put(card(wide), "float32"))
    assert_array_equal(narrowed.view(np.uint32), narrow.view(np.uint32))
    assert_array_equal(host(backend.put(card(narrow)[::-2], "float64")), narrow[::-2])


@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        ("dense", "auto"),
        ("dense", "covariance"),
        ("dense", "gram"),
        ("dense", "svd"),
        ("dense", "krylov"),
        ("host", "covariance"),
        ("bfloat16", "covariance"),
        ("sparse", "covariance"),
        ("sparse", "krylov"),
        ("iterator", "auto"),
    ],
)
def test_denormal_numbers_count(card, kernels, kind, solver):
    X = (SPREAD * decaying(300, 6)).astype(np.float32)
    options = {"device": "cuda"} if kind == "host" else {}
    data = X if kind == "host" else card(X)
    if kind == "bfloat16":
        X = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
        data = card(X)
        X = X.astype(np.float32)
    if kind == "sparse":
        on_host = pytest.importorskip("scipy.sparse").csr_matrix(X)
        data = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(on_host)
    source = iter([data[:100], data[100:]]) if kind == "iterator" else data

    model = gpupca.fit(source, 3, solver=solver, **options)

    assert_within_contract(model, X)
    components = host(model.components).astype(float)
    expected = (X - X.mean(axis=0, dtype=float)) @ components.T
    scores = model.transform(data)
    assert_allclose(host(scores), expected, 1e-5, 16 * DENORMAL_STEP)
    rows = expected @ components + X.mean(axis=0, dtype=float)
    assert_allclose(host(model.inverse_transform(scores)), rows, 1e-5, 16 * DENORMAL_STEP)


def longest_run(calls):
    """The most rows that one of cuBLAS's sums took."""
    sizes = (re.match(r"gemm \w+ N[NT] \d+x\d+x(\d+)", call.name) for call in calls)
    return max(int(found[1]) for found in sizes if found)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("block_bytes", [30_000, 1 << 27])
@pytest.mark.parametrize("shape", [(150_000, 1), (70_000, 5), (4000, 300)])
def test_no_sum_is_longer_than_declared(card, emulator, tune, shape, block_bytes, precision):
    tune(block_bytes=block_bytes, one_pass_rows=1024)
    n, p = shape
    entry = float(np.array(1.1, precision))
    rows = ShiftedRows(card(np.full(shape, entry, precision)))
    kernels = backend_named("cuda").with_short_sums().kernels
    with emulator.watch() as calls:
        sums, scatter = kernels.scatter(rows, precision)
    of_products, of_sums = kernels.chains(p, precision)
    assert longest_run(calls) <= of_products
    assert_allclose(host(sums), n * entry, worst_drift(of_sums, precision))
    assert_allclose(host(scatter), n * entry**2, worst_drift(of_products, precision))


def test_short_sums_bound_every_product(card, emulator, tune):
    tune(one_pass_rows=32)
    X = decaying(300, 4)
    backend = backend_named("cuda").with_short_sums().within(1 << 30)
    backend.kernels.scatter(ShiftedRows(card(X)), "float64")  # the self-check multiplies too
    with emulator.watch() as calls:
        sums, scatter = backend.kernels.scatter(ShiftedRows(card(X)), "float64")
    assert longest_run(calls) == 32
    assert backend.kernels.chains(4, "float64") == (32, 32)
    assert_allclose(host(sums), X.sum(axis=0))
    assert_allclose(host(scatter), X.T @ X)


@pytest.fixture(params=["h100", "ada"])
def each_model(request, emulator, fresh_cards):
    with emulator.card_model(request.param):
        yield


@pytest.fixture
def consumer_card(card):
    """Like `card`, which now says that its float64 is slow."""
    slow = runtime.card(0)._replace(float64_ratio=64)
    with mock.patch.object(runtime, "card", return_value=slow):
        yield card


def test_tensor_cores_need_no_second_start_on_a_steep_spectrum(card, each_model):
    X = decaying(70_000, 128, np.float32, power=2)
    model = gpupca.fit(card(X), 48, solver="covariance", precision="mixed")
    assert (model.report.precision, model.report.passes) == ("mixed", 2)
    score = assert_within_contract(model, X, reference=covariance_reference)
    assert score.relative_error <= model.report.error_estimate


def test_tensor_cores_need_one_pass_on_an_ordinary_spectrum(card, each_model):
    X = decaying(70_000, 128, np.float32)
    model = gpupca.fit(card(X), 16, solver="covariance", precision="mixed")
    assert (model.report.precision, model.report.passes) == ("mixed", 1)
    score = assert_within_contract(model, X, reference=covariance_reference)
    assert score.relative_error <= model.report.error_estimate


def test_float32_slots_are_emptied_before_they_drift(card, tune):
    tune(float16_rows=16, product_entries=1, block_bytes=1)
    X = np.full((3000, 8), 1.1, np.float16)
    _, product = backend_named("cuda").kernels.float16_scatter(ShiftedRows(card(X)), np.ones(8), 0)
    assert_allclose(host(product), 3000 * float(X[0, 0]) ** 2, 2e-6)


def test_sums_along_a_long_row_are_cut(card, kernels):
    X = np.outer(np.repeat([1.1, -1.1], 20), np.ones(30_000)).astype(np.float32)
    model = gpupca.fit(X, 1)
    expected = X.astype(float) @ model.components.T.astype(float)
    assert_allclose(host(model.transform(card(X))), expected, 1e-5)


@pytest.mark.parametrize("unit", [1e-41, 1e-25, 1, 1e20])
@pytest.mark.parametrize("weighted", [False, True])
def test_sums_in_pairs_of_float32_are_as_good_as_float64(consumer_card, unit, weighted):
    X = (unit * decaying(5000, 9, offset=3)).astype(np.float32)
    X[:, 2] = X[0, 2]
    X[:, 3] = 0
    shift = X[0].astype(float)
    shift[4] *= 1 + 2.0**-30
    factors = np.random.default_rng(0).lognormal(0, 3, 5000) if weighted else None
    rows = ShiftedRows(consumer_card(X), shift, factors)
    (sums, squares, *_), _ = backend_named("cuda").kernels.float16_scatter(rows, np.ones(9), 0)
    weights = factors**2 if weighted else np.ones(5000)
    assert_allclose(host(squares), weights @ (X - shift) ** 2, 1e-13)
    assert (np.abs(host(sums) - weights @ (X - shift)) <= 1e-13 * weights @ abs(X - shift)).all()


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_long_sums_are_tried_short_before_float64(consumer_card, emulator, solver):
    signs = np.sign(decaying(8192, 1024, offset=0))
    X = (signs * np.random.default_rng(0).uniform(1, 2, 1024)).astype(np.float32)
    if solver == "gram":
        X = np.vstack([X.T[:512], -X.T[:512]])  # whose mean is zero, so that they stay two-valued
    model = gpupca.fit(consumer_card(X), 10, solver=solver, precision="full")
    assert "long sums" in model.report.why
    assert model.report.precision == "float32"
    assert assert_within_contract(model, X).relative_error <= model.report.error_estimate


@pytest.fixture
def tf32(cupy):
    """As with CUPY_TF32=1."""
    before = cupy._core.get_compute_type(np.float32)
    cupy._core.set_compute_type(np.float32, cupy._core._routines_linalg.COMPUTE_TYPE_TF32)
    yield
    cupy._core.set_compute_type(np.float32, before)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_tf32_costs_neither_digits_nor_float64(consumer_card, kernels, tf32, tune, solver):
    tune(flops_share=0.01)  # so that the products are most of the work
    X = decaying(900, 300, np.float32)
    model = gpupca.fit(consumer_card(X), 4, solver=solver, precision="full")
    if not backend_named("cuda").multiplies_in_float32():  # older cards have no TF32
        assert model.report.precision == ("float32" if overrides.enabled else "float64")
    assert_within_contract(model, X)
    rotation = model.rotate("varimax")
    for method in (model.transform, model.reconstruct, model.reconstruction_error):
        assert_allclose(host(method(consumer_card(X[:50]))), method(X[:50]), 1e-5, 3e-6)
    assert_allclose(host(rotation.transform(consumer_card(X))), rotation.transform(X), 0, 1e-5)


def test_tf32_does_not_reach_the_twin_of_a_broken_kernel(consumer_card, tf32, monkeypatch):
    monkeypatch.setattr(self_check, "verdicts", {})
    monkeypatch.setattr("gpupca._backends.cuda.kernels.TunedKernels.project", None)
    X = decaying(900, 300, np.float32)
    model = gpupca.fit(X, 4)
    assert_allclose(host(model.transform(consumer_card(X))), model.transform(X), 0, 3e-6)


def once_through(card, batches, k, **options):
    model = gpupca.fit(map(card, batches), k, **options)
    score = assert_within_contract(model, np.vstack(batches))
    assert score.relative_error <= model.report.error_estimate
    return model.report


@pytest.fixture
def batches():
    """Each is long enough to be summarised by itself."""
    return np.split(decaying(27_000, 128, np.float32, offset=30), 3)


def test_an_iterator_is_multiplied_in_float32_where_that_is_safe(consumer_card, batches):
    report = once_through(consumer_card, [*batches, batches[0][:5]], 8)
    assert (report.precision, report.passes) == ("float32", 1)


@pytest.mark.parametrize("later", ["alike", "outlier", "twin columns", "flat"])
def test_a_long_iterator_is_multiplied_in_float16_where_that_is_safe(card, each_model, tune, later):
    tune(flops_share=1e-3, stream_bytes=12e6)  # so that it gains on narrow rows, in two batches
    rng = np.random.default_rng(0)
    first, last = (rng.random((n, 10), np.float32) + 30 for n in (300_000, 20_000))
    if later == "outlier":
        last[7] *= 1e9
    elif later == "twin columns":
        last[:, 1:3] = 1e6 * last[:, :1]
    elif later == "flat":  # so that every eigenvalue is in one cluster
        last = first[:, ::-1].copy()
    assert once_through(card, [first, last], 2, tol=3e-4).precision == "mixed"
    if later == "alike":
        assert once_through(card, [first], 2, tol=3e-4, precision="full").precision != "mixed"
        assert once_through(card, [first[:5000]], 2, tol=3e-4).precision != "mixed"


def test_an_iterator_with_a_steep_spectrum_is_not(consumer_card):
    batches = np.split(decaying(18_000, 128, np.float32, power=3), 2)
    assert once_through(consumer_card, batches, 8).precision == "float64"


@pytest.mark.parametrize("later", ["outlier", "other units", "far away", "twin columns"])
def test_nothing_that_follows_spoils_an_iterators_float32_products(consumer_card, batches, later):
    if later == "outlier":
        batches[2][7] *= 1e9
    elif later == "other units":
        batches[1] *= np.geomspace(1, 1e7, 128, dtype=np.float32)
    elif later == "far away":
        batches[1] += 1e4
    else:
        batches[1][:, 1:3] = 1e6 * batches[1][:, :1]
    assert once_through(consumer_card, batches, 8).precision == "float32"
