"""Lanczos on the products between the rows of wide data, and Krylov's narrow blocks."""

import numpy as np
import pytest

import gpupca
from gpupca._backends import HOST
from gpupca._backends.cpu import native
from gpupca._solve.by_rows import Transpose
from tests.contract import campaign
from tests.solvers.test_compiled import embeddings, error_of

pytestmark = pytest.mark.skipif(
    native.faster_at("apply") is None, reason="needs the compiled kernels, with vector instructions"
)

WIDE = embeddings(200, 12_000)


@pytest.fixture
def steps_between_rows(monkeypatch):
    steps = []
    multiply = Transpose.multiply
    monkeypatch.setattr(Transpose, "multiply", lambda *args: steps.append(1) or multiply(*args))
    return steps


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_wide_data_is_iterated_between_its_rows(steps_between_rows, dtype, order):
    X = WIDE.astype(dtype, order=order)
    model = gpupca.fit(X, 5, solver="krylov", device="cpu")
    assert len(steps_between_rows) >= model.report.passes - 3  # for the means and the directions
    assert error_of(model, X) <= model.report.error_estimate + 1e-14
    expected = gpupca.fit(X, 5, solver="svd", device="cpu")
    np.testing.assert_allclose(model.components, expected.components, atol=1e-4)
    np.testing.assert_allclose(model.noise_variance, expected.noise_variance, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-30, 1e-12, 1e17, 1e36])
def test_units_that_would_leave_the_range_go_to_the_columns(steps_between_rows, unit):
    X = WIDE[:, :3000].copy()
    X[:, ::2] *= np.float32(unit)
    with campaign.narrow_blocks():
        model = gpupca.fit(X, 5, scale=True, solver="krylov", device="cpu")
    assert not steps_between_rows
    assert error_of(model, X / X.std(axis=0, ddof=1, dtype=float)) <= 1e-4


@pytest.mark.parametrize(("cores", "width"), [(2, 8), (32, 16)])
def test_many_cores_wait_for_memory_and_take_wider_blocks(monkeypatch, cores, width):
    widths = set()
    apply = native.Variant.apply
    monkeypatch.setattr(native.Variant, "apply", lambda *a: widths.add(len(a[4])) or apply(*a))
    monkeypatch.setattr(type(HOST), "workers", lambda backend: cores)
    gpupca.fit(embeddings(20_000, 400).astype(float), 20, solver="krylov", device="cpu")
    assert widths == {width}


def test_a_slice_of_the_campaign(steps_between_rows):
    outcomes = [campaign.run(campaign.draw_krylov(seed)) for seed in range(16)]
    assert [outcome for outcome in outcomes if outcome[0] not in campaign.FINE] == []
    assert steps_between_rows
