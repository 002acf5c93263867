"""A model inside torch's and JAX's machinery: gradients, traces and autocast."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._backends import dispatch
from tests.support import decaying, host

X = decaying(200, 6)
METHODS = ["transform", "inverse_transform", "reconstruct", "reconstruction_error"]
OPTIONS = [{}, {"whiten": True, "scale": True}, {"center": False}]
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def rows_for(method):
    return X[:, :3] if method == "inverse_transform" else X


def with_gaps(rows):
    rows = rows.copy()
    rows[1, 2] = rows[2, :4] = rows[3] = np.nan
    return rows


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_values_and_gradients(torch, method, options):
    function = getattr(gpupca.fit(X, 3, **options), method)
    for rows in (rows_for(method)[:4], rows_for(method)[0]):
        for dtype in (torch.bfloat16, torch.float32, torch.float64):
            tensor = torch.tensor(rows, dtype=dtype, requires_grad=True)
            result, plain = function(tensor), function(tensor.detach())
            assert (result.dtype, result.shape) == (plain.dtype, plain.shape)
            assert_allclose(host(result), host(plain), 0, 1e-12 if dtype.itemsize == 8 else 2e-6)
        assert torch.autograd.gradcheck(function, tensor, check_forward_ad=True)


def test_gradients_reach_an_encoder(torch):
    model = gpupca.fit(X, 3)
    weights = torch.eye(6, dtype=torch.float64, requires_grad=True)
    encoded = torch.tensor(X) @ weights
    expected = np.outer(X.sum(axis=0), model.components.sum(axis=0))
    blocks = torch.cat(model.transform(encoded.split(50)))
    for scores in (model.transform(encoded), blocks, model.transform(list(encoded))):
        (gradient,) = torch.autograd.grad(scores.sum(), weights, retain_graph=True)
        assert_allclose(gradient, expected)
    assert model.transform([encoded[0].detach(), encoded[1]]).requires_grad
    with torch.no_grad():
        assert not model.transform(weights).requires_grad


@pytest.mark.filterwarnings("error:.*might cause the trace to be incorrect")
@pytest.mark.parametrize("method", METHODS)
def test_traces_hold_for_other_rows(torch, method):
    function = getattr(gpupca.fit(X, 3, whiten=True), method)
    rows = torch.tensor(rows_for(method))
    traced = torch.jit.trace(lambda batch: function(batch), rows[:5])
    for other in (traced, torch.vmap(function)):
        assert_allclose(other(rows[5:]), function(rows_for(method)[5:]), 0, 1e-12)


def test_gradients_flow_under_torch_compile(torch):
    model = gpupca.fit(X, 3, whiten=True)
    function = torch.compile(lambda rows: model.reconstruct(2 * rows).sum(), backend="eager")
    rows = torch.tensor(X, requires_grad=True)
    function(rows).backward()
    assert_allclose(rows.grad[0], 2 * model.components.T @ model.components.sum(axis=1))


def test_a_large_mean_costs_no_accuracy(torch, jax):
    rows = (X + 1e5).astype(np.float32)
    model = gpupca.fit(rows, 3)
    expected = (rows - model.mean) @ model.components.T
    assert_allclose(host(model.transform(torch.tensor(rows).requires_grad_())), expected, 0, 2e-6)
    assert_allclose(jax.jit(model.transform)(rows), expected, 0, 2e-6)


def test_errors_are_those_of_plain_tensors(torch):
    model = gpupca.fit(X, 3)
    infinite = np.where(X > 1, np.inf, X)
    for rows in (with_gaps(X), infinite, X[:, :4], X[None], np.full((2, 6), 3e38, np.float32)):
        with pytest.raises(gpupca.InputError) as plain:
            model.inverse_transform(model.transform(torch.tensor(rows)) * 1e30)
        with pytest.raises(gpupca.InputError) as recorded:
            model.inverse_transform(model.transform(torch.tensor(rows).requires_grad_()) * 1e30)
        assert str(recorded.value) == str(plain.value)


@pytest.mark.parametrize("k", [1, 3, 6])
@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_gaps(torch, missing, k):
    model = gpupca.fit(X, k, scale=True, missing=missing)
    rows = with_gaps(X[:5])
    tensor = torch.tensor(rows, requires_grad=True)
    traced = torch.jit.trace(lambda batch: model.transform(batch), torch.tensor(X[:2]))
    for function in (model.transform, traced):
        assert_allclose(host(function(tensor)), model.transform(rows), 0, 1e-6)
    if missing == "impute":
        assert torch.autograd.gradcheck(model.transform, tensor)


def test_gaps_beside_a_dominant_and_a_constant_column(torch, jax):
    data = np.column_stack([X * [1e4, 1, 1, 1, 1, 1], np.full(len(X), 3.0)])
    model = gpupca.fit(data, 3, whiten=True, missing="impute")
    rows = with_gaps(data[:5])
    expected = model.transform(rows)
    assert_allclose(host(model.transform(torch.tensor(rows).requires_grad_())), expected, 0, 1e-5)
    assert_allclose(jax.jit(model.transform)(rows), expected, 0, 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_jax_transformations(jax, method):
    function = getattr(gpupca.fit(X, 3, scale=True), method)
    rows = rows_for(method)[:5]
    narrow = jax.numpy.asarray(rows, "float32")
    for transformed in (jax.jit(function), jax.vmap(function)):
        assert_allclose(transformed(narrow), function(rows), 0, 1e-5)
    step = 1e-3 * rows_for(method)[5:10]
    slope = (function(rows + step) - function(rows - step)).sum() / 2
    gradient = jax.grad(lambda batch: function(batch).sum())(narrow)
    assert_allclose((np.asarray(gradient) * step).sum(), slope, 1e-3)


def test_jax_gradients_name_a_gap(jax):
    model = gpupca.fit(X, 3)
    with pytest.raises(gpupca.InputError, match="row 1, column 2"):
        jax.grad(lambda rows: model.transform(rows).sum())(jax.numpy.asarray(with_gaps(X)))


@pytest.mark.parametrize("solver", ["covariance", "gram", "svd", "krylov"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_autocast_has_no_effect(torch, monkeypatch, dtype, solver):
    monkeypatch.setattr(dispatch, "_memory_kind", lambda values: None)  # keep the work in torch
    tensor = torch.tensor(decaying(300, 80)).to(getattr(torch, dtype))

    def results():
        model = gpupca.fit(tensor, 3, solver=solver)
        return [
            model.components,
            gpupca.Moments.of(tensor).covariance,
            model.transform(tensor),
            model.reconstruction_error(tensor),
            model.reconstruct(tensor.clone().requires_grad_()),
        ]

    with torch.autocast("cpu"):
        inside = results()
        assert torch.is_autocast_enabled("cpu")
    for actual, expected in zip(inside, results(), strict=True):
        assert_array_equal(host(actual), host(expected))


def test_fit_transform_refuses_a_gradient_that_would_be_partial(torch):
    tensor = torch.tensor(X, requires_grad=True)
    for rows in (tensor, list(tensor), tensor.split(50)):
        with pytest.raises(gpupca.InputError, match=r"fit\(X\)\.transform\(X\)"):
            gpupca.fit_transform(rows, 2)
    with pytest.raises(gpupca.InputError, match="detach"):
        gpupca.fit_transform({"rows": tensor}, 2, columns="rows")
    with torch.no_grad():
        assert_allclose(gpupca.fit_transform(tensor, 2)[1], gpupca.fit(X, 2).transform(X))


@pytest.mark.parametrize("transformation", ["grad", "jit", "jacfwd"])
def test_fit_transform_refuses_a_jax_trace(jax, transformation):
    function = getattr(jax, transformation)(lambda rows: gpupca.fit_transform(rows, 2)[1].sum())
    with pytest.raises(gpupca.InputError, match="fit outside the traced function"):
        function(jax.numpy.asarray(X[:20]))


def test_gradients_flow_back_through_a_rotation(torch):
    rotation = gpupca.fit(X, 3).rotate("promax")
    scores = torch.tensor(rotation.transform(X[:4]), requires_grad=True)
    assert_allclose(host(rotation.inverse_transform(scores)), gpupca.fit(X, 3).reconstruct(X[:4]))
    assert torch.autograd.gradcheck(rotation.inverse_transform, scores)
