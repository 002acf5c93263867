"""gpupca.scanpy.pca and clip=, against scanpy itself on its pbmc68k_reduced."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca.scanpy import pca

sc = pytest.importorskip("scanpy")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:zero-centering")


@pytest.fixture(scope="module")
def pbmc():
    adata = sc.datasets.pbmc68k_reduced()
    adata.layers["logged"] = adata.raw.X.copy()
    adata.var["first"] = np.arange(adata.n_vars) < 200
    del adata.obsm["X_pca"], adata.varm["PCs"], adata.uns["pca"]
    return adata


def assert_close(ours, theirs, tolerance=2e-3):
    assert ours.shape == theirs.shape
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


def assert_same_entries(ours, theirs, key=None):
    for name in ("obsm", "varm", "uns", "layers"):
        assert set(getattr(ours, name)) == set(getattr(theirs, name))
    assert_close(ours.obsm[key or "X_pca"], theirs.obsm[key or "X_pca"])
    assert_close(ours.varm[key or "PCs"], theirs.varm[key or "PCs"])
    summary = ours.uns[key or "pca"]
    expected = theirs.uns[key or "pca"]
    assert set(summary) == set(expected)
    np.testing.assert_equal(summary["params"], expected["params"])
    for name in ("variance", "variance_ratio"):
        assert summary[name].dtype == expected[name].dtype
        np.testing.assert_allclose(summary[name], expected[name], 1e-4)


def test_it_has_scanpys_arguments_and_defaults():
    ours = inspect.signature(pca).parameters
    for name, theirs in inspect.signature(sc.pp.pca).parameters.items():
        assert ours[name].kind == theirs.kind
        assert name == "mask_var" or ours[name].default == theirs.default


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_comps": 10, "mask_var": None, "dtype": "float64"},
        {"n_comps": 10, "mask_var": "first", "key_added": "mine"},
        {"mask_var": np.arange(765) < 9},
        {"n_comps": 10, "layer": "logged"},
        {"n_comps": 10, "use_highly_variable": False},
        {"n_comps": 10, "layer": "logged", "zero_center": False, "svd_solver": "arpack"},
    ],
)
def test_entries_are_scanpys(pbmc, options):
    ours = pbmc.copy()
    assert pca(ours, **options) is None
    assert_same_entries(ours, sc.pp.pca(pbmc, copy=True, **options), options.get("key_added"))


def test_a_matrix_gives_arrays(pbmc):
    ours = pca(pbmc.X, 5, return_info=True)
    for mine, theirs in zip(ours, sc.pp.pca(pbmc.X, 5, return_info=True), strict=True):
        assert_close(mine, theirs)
    np.testing.assert_array_equal(pca(pbmc.X, 5), ours[0])


def test_copy_obsm_and_backed(pbmc, tmp_path):
    result = pca(pbmc, 5, copy=True)
    assert "X_pca" not in pbmc.obsm
    pca(result, 2, obsm="X_pca", key_added="again")
    assert_close(result.obsm["again"], result.obsm["X_pca"][:, :2])
    assert "again" not in result.varm
    result.write_h5ad(tmp_path / "cells.h5ad")
    backed = sc.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    pca(backed, 5, key_added="backed")
    assert_close(backed.obsm["backed"], result.obsm["X_pca"])


@pytest.mark.parametrize("clip", [1, 10])
def test_clip_is_scanpys_scale_and_pca(pbmc, clip):
    logged = pbmc.raw.to_adata()
    model = gpupca.fit(logged, 10, scale=True, clip=clip)
    scores = model.transform(logged)
    sc.pp.scale(logged, max_value=clip)
    sc.pp.pca(logged, 10, mask_var=None)
    np.testing.assert_allclose(model.explained_variance, logged.uns["pca"]["variance"], 1e-4)
    assert_close(scores, logged.obsm["X_pca"])


@pytest.mark.parametrize(
    "options",
    [
        {"n_comps": 701},
        {"mask_var": "absent"},
        {"mask_var": np.ones(3, bool)},
        {"mask_var": np.arange(765)},
        {"layer": "absent"},
        {"layer": "broken"},
        {"dtype": "U3"},
    ],
)
def test_a_failed_call_changes_nothing(pbmc, options):
    before = pca(pbmc, 2, copy=True)
    before.layers["broken"] = np.full(pbmc.shape, np.nan)
    adata = before.copy()
    with pytest.raises(gpupca.InputError):
        pca(adata, **options)
    assert_same_entries(adata, before)
    np.testing.assert_array_equal(adata.X, pbmc.X)


@pytest.mark.parametrize("clip", [None, 3])
@pytest.mark.parametrize("options", [{"mask_var": None}, {"mask_var": "first"}])
@pytest.mark.parametrize("center", [True, False])
def test_scale_leaves_scanpys_gene_statistics(pbmc, options, clip, center):
    ours = pbmc.copy()
    pca(ours, 5, layer="logged", scale=True, clip=clip, zero_center=center, **options)
    theirs = sc.pp.scale(pbmc, layer="logged", max_value=clip, zero_center=center, copy=True)
    for name in ("mean", "std"):
        np.testing.assert_allclose(ours.var[name], theirs.var[name], 1e-5)


def test_genes_that_are_not_in_use_may_have_gaps(pbmc):
    adata = pbmc.copy()
    adata.X[0, -1] = np.nan
    pca(adata, 5, scale=True, mask_var="first")
    np.testing.assert_allclose(adata.var["std"][:200], adata.X[:, :200].std(0, ddof=1), 1e-4)


def test_ingest_projects_cells_that_are_scaled_as_the_reference(pbmc, monkeypatch):
    reference = pbmc.raw.to_adata()
    reference.var["highly_variable"] = pbmc.var["first"]
    del reference.obsm["X_umap"]
    query = reference.copy()
    pca(reference, 10, scale=True, clip=10)
    # The projection does not use ingest's index of neighbours, which takes minutes to compile.
    monkeypatch.setattr(sc.tl.Ingest, "_init_neighbors", lambda *args: None)
    mean, std = reference.var["mean"].to_numpy(), reference.var["std"].to_numpy()
    query.X = np.clip((query.to_df().to_numpy() - mean) / std, -10, 10)
    sc.tl.ingest(query, reference, embedding_method="pca")
    assert_close(query.obsm["X_pca"].astype(np.float32), reference.obsm["X_pca"])


def test_rng_takes_the_place_of_random_state(pbmc):
    expected = pca(pbmc.X, 3)
    for rng in (0, np.int64(7), np.random.default_rng(0), np.random.SeedSequence(1), [1, 2]):
        assert_close(pca(pbmc.X, 3, rng=rng), expected)
    for options in ({"rng": -1}, {"rng": "a"}, {"rng": 1, "random_state": 2}):
        with pytest.raises(gpupca.InputError, match="rng"):
            pca(pbmc.X, 3, **options)


def test_the_example_runs(capsys):
    results = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "single_cell.py"))
    assert results["difference"] < 1e-4
    assert results["accuracy"] > 0.6
    assert "new cells" in capsys.readouterr().out
