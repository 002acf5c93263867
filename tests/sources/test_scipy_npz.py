"""Files from scipy.sparse.save_npz."""

import numpy as np
import pytest

import gpupca
from tests.sources.test_preparation import counts
from tests.support import assert_same_model, peak_bytes

sparse = pytest.importorskip("scipy.sparse")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("compressed", [False, True])
def test_every_layout(layout, compressed, tmp_path):
    X = counts()
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_matrix(X).asformat(layout), compressed)
    model = gpupca.fit(tmp_path / "x.npz", 3)
    assert_same_model(model, gpupca.fit(X, 3))
    np.testing.assert_allclose(model.transform(tmp_path / "x.npz"), model.transform(X), atol=1e-9)


def test_a_file_larger_than_the_limit(tmp_path):
    X = np.tile(counts(1000, 40), (20, 1))
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(X))
    gpupca.fit(sparse.csr_array(X[:99]), 3)  # so that no import is counted
    options = {"scale": True, "clip": 3}
    model, peak = peak_bytes(gpupca.fit, tmp_path / "x.npz", 3, memory="2.5MB", **options)
    assert peak < 2.5e6 < 12 * np.count_nonzero(X)
    assert_same_model(model, gpupca.fit(X, 3, **options))
    sparse.save_npz(tmp_path / "x.npz", sparse.coo_array(X), compressed=False)
    with pytest.raises(gpupca.MemoryLimitError, match="save it as CSR"):
        gpupca.fit(tmp_path / "x.npz", 3, memory="2.5MB")


def test_other_files_are_named(tmp_path):
    np.savez(tmp_path / "dense.npz", X=counts())
    with pytest.raises(gpupca.InputError, match=r"dense\.npz is not a sparse matrix"):
        gpupca.fit(tmp_path / "dense.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "dense.npz").read_bytes()[:999])
    with pytest.raises(gpupca.InputError, match=r"cut\.npz cannot be read"):
        gpupca.fit(tmp_path / "cut.npz")
