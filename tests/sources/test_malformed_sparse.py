"""Sparse matrices whose arrays are wrong are refused before any kernel sees them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

sparse = pytest.importorskip("scipy.sparse")

N, P = 60, 12
FORMATS = ["csr", "csc", "coo", "bsr", "lil"]


def matrix(layout="csr", seed=0):
    rng = np.random.default_rng(seed)
    return sparse.csr_matrix(rng.normal(size=(N, P)) * (rng.random((N, P)) < 0.4)).asformat(layout)


def with_index(layout, index):
    X = matrix(layout)
    if layout == "lil":
        X.rows[5][0] = index
    else:
        (X.col if layout == "coo" else X.indices)[5] = index
    return X


def by_estimator(method):
    def call(X, model):
        estimator = pytest.importorskip("gpupca.sklearn").PCA(2).fit(matrix())
        return getattr(estimator, method)(X)

    return call


def in_anndata(X):
    return pytest.importorskip("anndata").AnnData(X)


CALLS = {
    "fit": lambda X, model: gpupca.fit(X, 2),
    "krylov": lambda X, model: gpupca.fit(X, 2, solver="krylov"),
    "columns": lambda X, model: gpupca.fit(X, 2, columns=[0, 3, 5]),
    "little memory": lambda X, model: gpupca.fit(X, 2, memory=100_000),
    "mean": lambda X, model: gpupca.fit(X, 2, missing="mean", weights=np.arange(N)),
    "list": lambda X, model: gpupca.fit([matrix(), X], 2),
    "iterator": lambda X, model: gpupca.fit(iter([matrix(), X]), 2),
    "fit_transform": lambda X, model: gpupca.fit_transform(X, 2),
    "moments": lambda X, model: gpupca.Moments().add(X),
    "transform": lambda X, model: model.transform(X),
    "reconstruct": lambda X, model: model.reconstruct(X),
    "outliers": lambda X, model: model.outliers(X),
    "complete": lambda X, model: model.complete(X),
    "estimator.fit": by_estimator("fit"),
    "estimator.transform": by_estimator("transform"),
    "estimator.score": by_estimator("score"),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("index", [10**8, -1])
@pytest.mark.parametrize("layout", FORMATS)
def test_an_index_outside_the_shape(layout, index, call):
    with pytest.raises(gpupca.InputError, match="an index is outside its shape"):
        CALLS[call](with_index(layout, index), gpupca.fit(matrix(), 2))


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("columns", [None, ["1", "3", "4"]])
def test_in_an_anndata(layout, columns):
    with pytest.raises(gpupca.InputError, match="malformed"):
        gpupca.fit(in_anndata(with_index(layout, 10**8)), 2, columns=columns)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_in_a_file(tmp_path, layout):
    sparse.save_npz(tmp_path / "rows.npz", with_index(layout, 10**8))
    with pytest.raises(gpupca.InputError):
        gpupca.fit(tmp_path / "rows.npz", 2)


def damage(X, rng):
    """One random edit to one array, which may happen to leave a valid matrix."""
    name = rng.choice(["indices", "indptr", "data"], p=[0.4, 0.5, 0.1])
    array = getattr(X, name)
    edit = rng.choice(["entry", "shorter", "type", "strided"], p=[0.55, 0.15, 0.2, 0.1])
    if edit == "entry":
        array[rng.integers(len(array))] = rng.choice([-(2**31), -1, 0, 3, P, N, X.nnz + 1, 2**30])
    elif edit == "shorter":
        array = array[: rng.integers(len(array))].copy()
    elif edit == "type":
        array = array.astype(rng.choice(["int16", "uint32", "int64", "uint64", "float64"]))
    else:
        array = np.repeat(array, 2)[::2]
    setattr(X, name, array)


def as_dense(X):
    """By plain loops, which raise where a kernel would read out of bounds."""
    dense = np.zeros(X.shape)
    lines = dense if X.format == "csr" else dense.T
    for number, line in enumerate(lines):
        for entry in range(int(X.indptr[number]), int(X.indptr[number + 1])):
            assert X.indices[entry] >= 0
            line[X.indices[entry]] += X.data[entry]
    return dense


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_any_damage_is_refused_or_harmless(layout):
    model = gpupca.fit(matrix(), 2)
    refused = 0
    for seed in range(150):
        X = matrix(layout, seed)
        damage(X, np.random.default_rng(seed))
        try:
            variances = gpupca.fit(X, 2, solver="krylov").explained_variance
        except gpupca.InputError:
            refused += 1
            with pytest.raises(gpupca.InputError, match="malformed"):
                model.transform(X)
            continue
        dense = as_dense(X)
        assert_allclose(variances, gpupca.fit(dense, 2).explained_variance, rtol=1e-4)
        assert_allclose(model.transform(X), model.transform(dense), rtol=1e-4, atol=1e-4)
    assert 30 < refused < 140
