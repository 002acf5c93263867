"""Where a card rounds otherwise than the host: denormal numbers, and long running sums."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._accuracy.rounding import worst_drift
from gpupca._backends import ShiftedRows, backend_named, overrides
from tests.support import assert_within_contract, decaying, host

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
    sizes = (re.match(r"gemm \w+ NT \d+x\d+x(\d+)", call.name) for call in calls)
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
