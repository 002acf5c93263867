"""Arrays of more than two axes, and masks over their leading ones."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import InputError, Moments
from gpupca._backends import to_host


def tokens(shape=(6, 20, 8), dtype=np.float64):
    values = np.random.default_rng(0).standard_normal(shape)
    return (values * np.geomspace(8, 1, shape[-1]) + 3).astype(dtype)


def padded(X, filler):
    mask = np.random.default_rng(1).random(X.shape[:-1]) < 0.4
    return np.where(mask[..., None], X, X.dtype.type(filler)), mask


def assert_fits(model, rows, rtol=1e-8):
    expected = np.linalg.eigvalsh(np.cov(rows.astype(np.float64).T))[::-1]
    assert_allclose(to_host(model.explained_variance), expected[: model.n_components], rtol)


@pytest.mark.parametrize("feature_axes", [1, 2])
def test_results_keep_the_leading_axes(place, feature_axes):
    X = tokens((5, 9, 4, 6), place.dtype)
    leading = X.shape[:-feature_axes]
    rows = X.reshape(np.prod(leading), -1)
    model = pickle.loads(pickle.dumps(gpupca.fit(place(X), 3, feature_axes=feature_axes)))
    assert model.feature_shape == X.shape[-feature_axes:]
    assert_fits(model, rows, place.rtol)
    scores = model.transform(place(X))
    assert_allclose(to_host(scores), model.transform(rows).reshape(*leading, 3), atol=1e-4)
    expected = model.reconstruct(rows).reshape(X.shape)
    assert_allclose(to_host(model.reconstruct(place(X))), expected, atol=1e-4)
    assert_allclose(to_host(model.inverse_transform(scores)), expected, atol=1e-4)
    assert model.reconstruction_error(place(X)).shape == leading
    assert model.transform(place(rows[0].reshape(model.feature_shape))).shape == (3,)


def test_errors_name_the_axes():
    X = tokens()
    with pytest.raises(InputError, match=r"feature_axes=1.*feature_axes=2"):
        gpupca.fit(X)
    with pytest.raises(InputError, match=r"feature_axes=1.*feature_axes=2"):
        gpupca.fit([X, X])
    with pytest.raises(InputError, match="more than the data has"):
        gpupca.fit(X, feature_axes=4)
    with pytest.raises(InputError, match="last axes"):
        gpupca.fit(X, 2, feature_axes=2).transform(X.transpose(0, 2, 1))
    with pytest.raises(InputError, match="20 x 8"):
        gpupca.fit([X, X.transpose(0, 2, 1)], 2, feature_axes=2)
    for data in (X, [X[:3], X[3:]], iter([X[:3], X[3:]])):
        with pytest.raises(InputError, match=r"\(20, 6\).*leading shape"):
            gpupca.fit(data, feature_axes=1, weights=np.ones((20, 6)))
    assert gpupca.fit(X[0], 2).transform(X, feature_axes=1).shape == (6, 20, 2)


@pytest.mark.parametrize("filler", [np.nan, np.inf, 1e38])
@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd", "krylov"])
def test_a_row_of_weight_zero_may_hold_anything(place, solver, filler):
    X, mask = padded(tokens(dtype=np.float32), filler)
    model = gpupca.fit(place(X), 2, feature_axes=1, weights=place(mask), solver=solver)
    assert_fits(model, X[mask], 1e-4)
    assert model.n_samples == mask.sum()


@pytest.mark.parametrize(
    "options", [{}, {"missing": "mean"}, {"missing": "drop"}, {"solver": "krylov"}]
)
@pytest.mark.parametrize("kind", ["list", "iterator", "dask", "sparse", "file"])
def test_so_it_may_in_any_input(kind, options, tmp_path):
    X, mask = padded(tokens().reshape(-1, 8), np.inf)
    weights = mask * np.arange(1, len(X) + 1)
    data = np.split(X, 6)
    if kind == "iterator":
        data = iter(data)
        options = options | {"solver": "auto"}
    elif kind == "dask":
        data = pytest.importorskip("dask.array").from_array(X, chunks=(25, 8))
    elif kind == "sparse":
        data = pytest.importorskip("scipy.sparse").csr_array(X)
    elif kind == "file":
        data = tmp_path / "rows.npy"
        np.save(data, X)
    model = gpupca.fit(data, 2, weights=weights, **options)
    assert_fits(model, np.repeat(X, weights, axis=0))


@pytest.mark.parametrize("solver", ["auto", "covariance", "svd", "krylov"])
def test_one_row_that_counts_many_times_has_no_variance(solver):
    X = tokens((30, 4))
    for data in (X, [X]):
        model = gpupca.fit(data, 2, weights=5 * (np.arange(30) == 3), solver=solver)
        assert_allclose(model.mean, X[3])
        assert model.total_variance == 0


def test_a_bad_row_that_counts_keeps_its_number():
    X = tokens((30, 4))
    X[[3, 7]] = np.nan
    for data in (X, [X[:5], X[5:]]):
        with pytest.raises(InputError, match="row 7"):
            gpupca.fit(data, weights=np.arange(30) != 3)


def test_huge_integer_padding_costs_no_digits_unnoticed():
    X = np.random.default_rng(0).integers(0, 9, (40, 3))
    X[:30] = 2**62
    weights = np.arange(40) >= 30
    assert_fits(gpupca.fit(X, weights=weights), X[30:])
    with pytest.raises(InputError, match="weight zero"):
        gpupca.fit([X], weights=weights)


def test_a_strided_array_is_not_copied_whole():
    X = tokens((300, 200, 32), np.float32)[:, 1:].transpose(1, 0, 2)
    mask = np.random.default_rng(1).random(X.shape[:-1]) < 0.9
    gpupca.fit(X[:9], 2, feature_axes=1, weights=mask[:9], memory="3MB")
    tracemalloc.start()
    model = gpupca.fit(X, 2, feature_axes=1, weights=mask, memory="3MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6
    assert_fits(model, X[mask], 1e-4)
    assert_allclose(model.transform(X), model.transform(X.copy()), atol=1e-4)


@pytest.mark.parametrize("feature_axes", [1, 2])
@pytest.mark.parametrize("kind", ["dask", "npy", "hdf5", "zarr", "masked", "xarray", "lists"])
def test_other_holders_of_axes(kind, feature_axes, tmp_path):
    X = tokens((30, 5, 4))
    if kind == "dask":
        data = pytest.importorskip("dask.array").from_array(X, chunks=(7, 2, 3))
    elif kind == "npy":
        data = tmp_path / "cube.npy"
        np.save(data, X)
    elif kind == "hdf5":
        file = pytest.importorskip("h5py").File(tmp_path / "cube.h5", "w")
        data = file.create_dataset("cube", data=X)
    elif kind == "zarr":
        data = pytest.importorskip("zarr").array(X)
    elif kind == "xarray":
        data = pytest.importorskip("xarray").DataArray(X)
    else:
        data = np.ma.masked_array(X) if kind == "masked" else X.tolist()
    mask = np.random.default_rng(1).random(X.shape[:-feature_axes]) < 0.8
    model = gpupca.fit(data, 2, feature_axes=feature_axes, weights=mask)
    assert_fits(model, X[mask].reshape(mask.sum(), -1))
    assert_allclose(np.asarray(model.transform(data)), model.transform(X), atol=1e-10)
    assert_allclose(np.asarray(model.reconstruct(data)), model.reconstruct(X), atol=1e-10)


@pytest.mark.parametrize("kind", ["chunked hdf5", "contiguous hdf5", "zarr"])
def test_a_stored_array_that_was_left_unfinished_is_refused(kind, tmp_path):
    X = tokens()
    chunks = (1, *X.shape[1:])
    if kind == "zarr":
        stored = pytest.importorskip("zarr").zeros(X.shape, chunks=chunks)
    else:
        file = pytest.importorskip("h5py").File(tmp_path / "cube.h5", "w")
        stored = file.create_dataset(
            "x", X.shape, "f8", chunks=chunks if "chunked" in kind else None
        )
    if kind == "contiguous hdf5":
        stored[:-1] = X[:-1]
    else:
        stored[1:] = X[1:]
    with pytest.raises(gpupca.InputError, match="never to have been written"):
        gpupca.fit(stored, 2, feature_axes=1)

    stored[...] = X
    assert_fits(gpupca.fit(stored, 2, feature_axes=1), X.reshape(-1, X.shape[-1]))


def test_outliers_are_of_flat_rows():
    pytest.importorskip("scipy")
    X = tokens()
    model = gpupca.fit(X, 2, feature_axes=1)
    assert_allclose(model.outliers(X).q, model.outliers(X.reshape(-1, 8)).q)


def test_moments_are_added_to_in_place(place):
    X, mask = padded(tokens(dtype=place.dtype), np.nan)
    total = Moments()
    assert pickle.loads(pickle.dumps(total)).n_samples == 0
    for index in range(3):
        assert total.add(place(X[index, ...]), weights=mask[index], feature_axes=1) is None
    earlier = total.merge(Moments())
    total.add(place(X[3:]), weights=place(mask[3:]), feature_axes=1)
    with pytest.raises(InputError, match="NaN"):
        total.add(place(X), feature_axes=1)
    with pytest.raises(InputError, match="different columns"):
        total.add(place(np.ones((3, 5), place.dtype)))
    assert earlier.n_samples == mask[:3].sum()
    model = gpupca.fit(pickle.loads(pickle.dumps(total)), 3)
    assert_fits(model, X[mask], place.rtol)
    assert model.transform(tokens()).shape == (6, 20, 3)
