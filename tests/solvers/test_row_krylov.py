"""Lanczos on the products between the rows of wide data, and Krylov's narrow blocks."""

from collections import Counter

import numpy as np
import pytest

import gpupca
from gpupca._backends import HOST
from gpupca._backends.cpu import native
from tests.contract import campaign
from tests.solvers.test_compiled import embeddings, error_of

pytestmark = pytest.mark.skipif(
    native.faster_at("apply") is None, reason="needs the compiled kernels, with vector instructions"
)

WIDE = embeddings(200, 6000)


def fit_by_krylov(X, k, **options):
    """The model, and the widths and lengths of the blocks of vectors that were multiplied."""
    with campaign.block_shapes() as shapes:
        model = gpupca.fit(X, k, solver="krylov", device="cpu", **options)
    return model, {width for width, _ in shapes}, {length for _, length in shapes}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_wide_data_is_iterated_between_its_rows(dtype, order):
    X = WIDE.astype(dtype, order=order)
    model, _, lengths = fit_by_krylov(X, 5)
    assert lengths == {len(X)}
    assert error_of(model, X) <= model.report.error_estimate + 1e-14
    expected = gpupca.fit(X, 5, solver="svd", device="cpu")
    np.testing.assert_allclose(model.components, expected.components, atol=1e-4)
    np.testing.assert_allclose(model.noise_variance, expected.noise_variance, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-30, 1e-12, 1e17, 1e36])
def test_units_that_would_leave_the_range_go_to_the_columns(unit):
    X = WIDE[:, :3000].copy()
    X[:, ::2] *= np.float32(unit)
    model, _, lengths = fit_by_krylov(X, 5, scale=True)
    assert "between rows" in model.report.why
    assert len(X) not in lengths
    assert error_of(model, X / X.std(axis=0, ddof=1, dtype=float)) <= 1e-4


@pytest.mark.parametrize(("cores", "width"), [(2, 8), (32, 16)])
def test_many_cores_wait_for_memory_and_take_wider_blocks(monkeypatch, cores, width):
    monkeypatch.setattr(type(HOST), "workers", lambda backend: cores)
    X = np.random.default_rng(0).standard_normal((20_000, 400)) / np.arange(1, 401)
    assert fit_by_krylov(X, 2)[1] == {width}


def test_a_slice_of_the_campaign():
    routes = Counter()
    outcomes = [campaign.run(campaign.draw_krylov(seed), routes) for seed in range(16)]
    assert [outcome for outcome in outcomes if outcome[0] not in campaign.FINE] == []
    assert campaign.EXPECTED_ROUTES[campaign.draw_krylov] <= set(routes)
