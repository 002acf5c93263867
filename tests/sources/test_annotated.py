"""AnnData in memory, backed and by path."""

import csv

import numpy as np
import pytest

import gpupca
from gpupca.cli import main
from tests.sources.test_preparation import counts
from tests.support import assert_same_model, peak_bytes

anndata = pytest.importorskip("anndata")
sparse = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.filterwarnings("ignore:.*([Zz]arr|not unique).*")

LAYOUTS = {"dense": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}


def annotated(X, layout="csr"):
    adata = anndata.AnnData(LAYOUTS[layout](X))
    adata.var_names = [f"gene{j}" for j in range(X.shape[1])]
    return adata


def kept(adata, where, folder):
    if where == "memory":
        return adata
    if where == "zarr":
        pytest.importorskip("zarr")
        adata.write_zarr(folder / "cells.zarr")
        return folder / "cells.zarr"
    adata.write_h5ad(folder / "cells.h5ad")
    if where == "backed":
        return anndata.read_h5ad(folder / "cells.h5ad", backed="r")
    return str(folder / "cells.h5ad")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("where", ["memory", "backed", "h5ad", "zarr"])
def test_genes_are_kept_and_matched_by_name(where, layout, tmp_path):
    X = counts()
    adata = annotated(X, layout)
    data = kept(adata, where, tmp_path)
    model = gpupca.fit(data, 3)
    assert_same_model(model, gpupca.fit(X, 3))
    assert model.feature_names == tuple(adata.var_names)
    np.testing.assert_allclose(model.transform(data), model.transform(X), atol=1e-9)

    chosen = gpupca.fit(data, 2, columns=["gene11", "gene2", "gene5"], scale=True, clip=2)
    expected = gpupca.fit(X[:, [11, 2, 5]], 2, scale=True, clip=2)
    for rows in (data, adata[:, ::-1], adata[:, [2, 5, 11]].copy()):
        scores = expected.transform(X[:, [11, 2, 5]])
        np.testing.assert_allclose(chosen.transform(rows), scores, atol=1e-9)
    with pytest.raises(gpupca.InputError, match=r"lacks the columns \['gene2'\]"):
        chosen.transform(adata[:, 3:])
    with pytest.raises(gpupca.InputError, match=r"lacks the columns \['CD4'\]"):
        gpupca.fit(data, columns=["gene1", "CD4"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_with_no_room_to_load(layout, tmp_path):
    X = np.tile(counts(1000, 40), (4 if layout == "csc" else 12, 1))
    path = kept(annotated(X, layout), "h5ad", tmp_path)
    model, peak = peak_bytes(gpupca.fit, path, 3, memory="1.5MB")
    assert peak < 1.5e6 < 36 * np.count_nonzero(X)
    assert_same_model(model, gpupca.fit(X, 3))
    annotated(X[:5]).write_h5ad(path)  # it has been closed


def test_a_stream_of_anndata_is_matched_by_name():
    X = counts()
    adata = annotated(X)
    stream = [adata[:150], adata[150:, ::-1]]
    model = gpupca.fit(stream, 2, columns=["gene4", "gene1", "gene7"])
    assert_same_model(model, gpupca.fit(X[:, [4, 1, 7]], 2))
    np.testing.assert_allclose(np.vstack(model.transform(stream)), model.transform(X), atol=1e-9)


def test_repeated_names_are_matched_only_where_they_were():
    X = counts()
    adata = annotated(X)
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    for columns in (None, slice(1, 6)):
        model = gpupca.fit(adata, 2, columns=columns)
        np.testing.assert_allclose(model.transform(adata), model.transform(X), atol=1e-9)
        with pytest.raises(gpupca.InputError, match="repeats"):
            model.transform(adata[:, ::-1])


def test_weights_are_matched_to_cells_and_raw_is_taken(tmp_path):
    X = counts()
    adata = annotated(X)
    adata.obs["weight"] = np.arange(len(X)) % 3
    adata.raw = adata
    expected = gpupca.fit(X, 2, weights=adata.obs["weight"].to_numpy())
    for data in (adata, adata.raw, kept(adata, "h5ad", tmp_path)):
        assert_same_model(gpupca.fit(data, 2, weights=adata.obs["weight"][::-1]), expected)


def test_a_backed_matrix_alone(tmp_path):
    backed = kept(annotated(counts()), "backed", tmp_path)
    assert_same_model(gpupca.fit(backed.X, 2), gpupca.fit(counts(), 2))


def test_bad_files_are_named(tmp_path):
    h5py = pytest.importorskip("h5py")
    path = kept(annotated(counts()), "h5ad", tmp_path)
    with h5py.File(path, "r+") as file:
        file["X/indices"][5] = 99
    (tmp_path / "text.h5ad").write_text("cells")
    for name, message in [
        ("cells.h5ad", "cannot be read"),
        ("text.h5ad", "cannot be read"),
        ("absent.h5ad", "no file"),
    ]:
        with pytest.raises(gpupca.InputError, match=message) as raised:
            gpupca.fit(tmp_path / name)
        assert name in str(raised.value)
    with pytest.raises(gpupca.InputError, match="no matrix X"):
        gpupca.fit(anndata.AnnData(shape=(3, 2)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("where", ["h5ad", "zarr"])
def test_the_command(where, layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = counts()
    adata = annotated(X, layout)
    adata.obs["kind"] = (["B", "T", None] * len(X))[: len(X)]
    path = str(kept(adata, where, tmp_path))
    expected = gpupca.fit(X, 3)
    assert main(["fit", path, "-k", "3", "-o", "m.npz", "--scores", "fitted.csv"]) == 0
    assert_same_model(gpupca.load("m.npz"), expected)
    adata[:, ::-1].copy().write_h5ad("reversed.h5ad")
    assert main(["transform", "m.npz", "reversed.h5ad", "-o", "new.csv"]) == 0
    for name in ("fitted.csv", "new.csv"):
        with open(name, encoding="utf-8-sig") as file:
            header, *rows = csv.reader(file)
        assert header == ["cell", "kind", "PC1", "PC2", "PC3"]
        assert [row[:2] for row in rows[:3]] == [["0", "B"], ["1", "T"], ["2", ""]]
        scores = np.array([row[2:] for row in rows], float)
        np.testing.assert_allclose(scores, expected.transform(X), atol=1e-9)

    assert main(["fit", path, "-k", "2", "-o", "m.npz", "--exclude", "gene0"]) == 0
    assert_same_model(gpupca.load("m.npz"), gpupca.fit(X[:, 1:], 2))
