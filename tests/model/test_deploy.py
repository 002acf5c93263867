"""Shipping a model: as a weight and a bias, as a torch module, and under compilers."""

import io
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import GpupcaWarning, InputError
from gpupca._backends import to_host
from tests.sources.test_axes import tokens

PREPARED = {"scale": True, "whiten": True, "columns": [5, 0, 2, 3], "clip": 1.5}


def test_affine_folds_in_scaling_whitening_and_columns(place):
    X = tokens((90, 8), place.dtype)
    model = gpupca.fit(place(X), 3, scale=True, whiten=True, columns=[5, 0, 2, 3])
    weight, bias = model.affine()
    assert type(weight) is type(model.components)
    assert_allclose(X @ to_host(weight).T + to_host(bias), model.transform(X), atol=place.rtol)


def test_affine_is_float64_if_float32_would_cancel():
    X = tokens((90, 8), np.float32)
    assert gpupca.fit(X, 3).affine()[0].dtype == np.float32
    X += 1e5
    model = gpupca.fit(X, 3)
    weight, bias = model.affine()
    assert_allclose(X @ weight.T + bias, model.transform(X), atol=1e-4)


def test_affine_says_what_is_not_affine():
    X = tokens((90, 8))
    with pytest.raises(InputError, match=r"clip.*not affine"):
        gpupca.fit(X, 3, scale=True, clip=2).affine()
    with pytest.warns(GpupcaWarning, match="complete rows"):
        gpupca.fit(X, 3, missing="mean").affine()


@pytest.mark.parametrize("options", [{}, PREPARED | {"missing": "mean", "na": -1}])
def test_the_module_exports_and_compiles(options):
    torch = pytest.importorskip("torch")
    X = tokens(dtype=np.float32) + 1e4
    X[0, 0, 0] = -1 if options else 1e4
    model = gpupca.fit(X, 3, feature_axes=1, **options)
    module = model.to_torch()
    x = torch.tensor(X)
    exported = torch.export.export(module, (x[:3],), dynamic_shapes=({0: torch.export.Dim("n")},))
    saved = io.BytesIO()
    torch.export.save(exported, saved)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for function in (module, exported.module(), compiled):
        assert function(x).dtype == torch.float32
        assert_allclose(function(x), model.transform(X), atol=1e-4)
    with pytest.raises(InputError, match="last axes"):
        module(x[..., :1])


def test_transform_compiles_whole_and_follows_the_model():
    torch = pytest.importorskip("torch")
    X = tokens((40, 3, 4), np.float32)
    project = torch.compile(lambda m, x: m.transform(x), fullgraph=True, backend="aot_eager")
    for data, options in [(X, {}), (X * X, {}), (X, PREPARED)]:
        model = gpupca.fit(data, 3, feature_axes=2, **options)
        x = torch.tensor(X, requires_grad=True)
        scores = project(model, x)
        assert_allclose(scores.detach(), model.transform(X), rtol=1e-4, atol=1e-4)
        expected = torch.autograd.grad(model.transform(x).sum(), x)[0]
        assert_allclose(torch.autograd.grad(scores.sum(), x)[0], expected, atol=1e-5)
    assert_allclose(torch.vmap(model.transform)(x.detach()), model.transform(X), atol=1e-4)


@pytest.mark.parametrize("feature_axes", [1, 2])
def test_jax_traces_keep_the_leading_axes(feature_axes):
    jax = pytest.importorskip("jax")
    X = tokens((40, 3, 4), np.float32)
    model = gpupca.fit(X, 3, feature_axes=feature_axes, whiten=True)
    x = jax.numpy.asarray(X)
    assert_allclose(jax.jit(model.transform)(x), model.transform(X), atol=1e-4)
    assert_allclose(jax.vmap(model.reconstruct)(x), model.reconstruct(X), atol=1e-4)
    gradient = jax.grad(lambda x: model.transform(x).sum())(x)
    expected = model.affine()[0].sum(axis=0).reshape(model.feature_shape)
    assert_allclose(gradient, np.broadcast_to(expected, X.shape), atol=1e-5)


def test_float32_scores_of_integers(place):
    X = np.random.default_rng(0).integers(0, 255, (20_000, 32), np.uint8)
    model, scores = gpupca.fit_transform(place(X), 4, dtype="float32")
    assert to_host(scores).dtype == np.float32
    assert_allclose(to_host(scores), model.transform(X), atol=1e-3)


def test_no_float64_result_is_made_on_the_way():
    X = np.random.default_rng(0).integers(0, 255, (200_000, 32), np.uint8)
    model = gpupca.fit(X[:999])
    tracemalloc.start()
    scores = model.transform(X, dtype=np.float32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * scores.nbytes
    with pytest.raises(InputError, match="dtype"):
        model.transform(X, dtype=int)


def test_fit_transform_leaves_an_iterator_unread():
    batches = iter([tokens((9, 3))])
    with pytest.raises(InputError, match="only once"):
        gpupca.fit_transform(batches)
    assert len(list(batches)) == 1


def test_the_activations_example():
    pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    ran = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "activations.py"))
    model = ran["model"]
    assert model.n_samples == ran["real_tokens"] < ran["all_tokens"]
    assert ran["scores"].shape == (*ran["batch"]["attention_mask"].shape, model.n_components)
    assert torch.allclose(ran["scores"], model.transform(ran["states"]), atol=1e-3)
