"""DataArrays with named sample dimensions, in and out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca import InputError
from tests.support import command, decaying

xr = pytest.importorskip("xarray")

COORDINATES = {
    "time": np.arange("2000-01", "2005-01", dtype="datetime64[M]").astype("datetime64[ns]"),
    "lat": np.linspace(-70.1, 70.1, 5, dtype=np.float32),
    "lon": np.arange(0, 360, 60),
}
FULL = xr.DataArray(decaying(60, 30, offset=3).reshape(60, 5, 6), COORDINATES, name="sst")
FULL = FULL.assign_coords(month=FULL.time.dt.month).assign_attrs(units="K")
IS_SEA = (FULL.lat < 0) | (FULL.lon != 120)
FIELD = FULL.where(IS_SEA)
ROWS = FIELD.to_numpy().reshape(60, -1)[:, IS_SEA.to_numpy().ravel()]
FLAT = gpupca.fit(ROWS, 3)


def at_sea(array):
    return array.transpose(..., "lat", "lon").to_numpy()[..., IS_SEA.to_numpy()]


@pytest.fixture
def model():
    return gpupca.fit(FIELD, 3, sample_dims="time")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [("time", "lat", "lon"), ("lat", "time", "lon")])
def test_scores_are_on_the_samples(order):
    field = FIELD.transpose(*order)
    model, scores = gpupca.fit_transform(field, 3, sample_dims="time")
    assert scores.dims == ("time", "component")
    assert scores.component.values.tolist() == ["PC1", "PC2", "PC3"]
    xr.testing.assert_identical(scores.month, FIELD.month)
    assert_allclose(scores, FLAT.transform(ROWS), 0, 1e-9)
    assert model.sample_dims == ("time",)


@pytest.mark.parametrize("name", ["components", "loadings", "correlations", "mean", "scale"])
def test_figures_are_on_the_grid(model, name):
    maps = getattr(model, name)
    expected = getattr(FLAT, name)
    assert maps.dims == ("component", "lat", "lon")[-maps.ndim :]
    assert (maps.notnull() == IS_SEA).all()
    xr.testing.assert_identical(maps.lat, FIELD.lat)
    assert (maps.lat.dtype, maps.lon.dtype) == (FIELD.lat.dtype, FIELD.lon.dtype)
    is_transposed = name in ("loadings", "correlations")
    assert_allclose(at_sea(maps), expected.T if is_transposed else expected, 0, 1e-9)


def test_reconstructions_are_on_the_grid(model):
    turned = FIELD.transpose("lon", "time", "lat")
    rebuilt = model.reconstruct(turned)
    assert (rebuilt.dims, rebuilt.name, rebuilt.units) == (turned.dims, "sst", "K")
    assert (rebuilt.notnull() == IS_SEA).all()
    assert_allclose(at_sea(rebuilt), FLAT.reconstruct(ROWS))
    inverse = model.inverse_transform(model.transform(FIELD).T)
    xr.testing.assert_allclose(inverse, rebuilt.transpose(*FIELD.dims))
    assert_allclose(model.reconstruct(FIELD.to_numpy()), inverse)
    assert_allclose(model.reconstruction_error(FIELD), FLAT.reconstruction_error(ROWS))
    assert model.reconstruction_error(FIELD).dims == ("time",)


def test_one_sample_and_some_components(model):
    scores = model.transform(FIELD.isel(time=7))
    assert scores.dims == ("component",)
    assert_allclose(scores, FLAT.transform(ROWS[7]))
    second = model.inverse_transform(scores.sel(component=["PC2"]))
    assert_allclose(at_sea(second), FLAT.inverse_transform(scores.to_numpy() * [0, 1, 0]))
    assert model.reconstruct(FIELD.isel(time=7)).dims == ("lat", "lon")


def test_several_sample_dimensions_and_one_of_features():
    members = xr.concat([FIELD, 2 * FIELD], "member")
    model = gpupca.fit(members, 2, sample_dims=["time", "member"])
    assert model.transform(members).dims == ("member", "time", "component")
    stations = FIELD.isel(lat=4, drop=True)
    model = gpupca.fit(stations.T, 2, sample_dims="time")
    assert model.components.isnull().any("component").values.tolist() == [0, 0, 1, 0, 0, 0]
    xr.testing.assert_allclose(model.transform(stations[:, ::-1]), model.transform(stations))
    assert model.inverse_transform(model.transform(stations)).dims == ("time", "lon")


def test_the_other_methods(model):
    found = model.outliers(FIELD)
    assert_allclose(found.q, FLAT.outliers(ROWS).q)
    assert_allclose(found.blame([3]), FLAT.outliers(ROWS).blame([3]), 1e-6)
    rotation = model.rotate()
    assert rotation.transform(FIELD).component.values.tolist() == ["RC1", "RC2", "RC3"]
    rebuilt = rotation.inverse_transform(rotation.transform(FIELD))
    xr.testing.assert_allclose(rebuilt, model.reconstruct(FIELD))
    aligned = model.align(gpupca.fit(FIELD[:30], 3, sample_dims="time"), "procrustes")
    xr.testing.assert_allclose(aligned.inverse_transform(aligned.transform(FIELD)), rebuilt)


def test_latitude_weights_agree_with_eofs():
    eofs = pytest.importorskip("eofs.standard")
    roots = np.sqrt(np.cos(np.deg2rad(FIELD.lat.astype(float))))
    model = gpupca.fit(FIELD, 3, sample_dims="time", scale=1 / roots[::-1])
    solver = eofs.Eof(FIELD.to_numpy(), weights=roots.to_numpy()[:, None])
    signs = np.sign(np.nansum(solver.eofs(neofs=3) * model.components.to_numpy(), axis=(1, 2)))
    assert_allclose(model.explained_variance, solver.eigenvalues(3), 1e-9)
    assert_allclose(model.explained_variance_ratio, solver.varianceFraction(3), 1e-9)
    assert_allclose(model.components * signs[:, None, None], solver.eofs(neofs=3), 0, 1e-8)
    assert_allclose(model.transform(FIELD) * signs, solver.pcs(npcs=3), 0, 1e-8)
    assert_allclose(model.reconstruct(FIELD) - model.mean, solver.reconstructedField(3), 0, 1e-8)


def test_a_scale_may_be_masked_too_and_weights_follow_the_time():
    scaled = gpupca.fit(FIELD, 3, sample_dims="time", scale=FIELD.std("time", ddof=1))
    assert_allclose(scaled.explained_variance, gpupca.fit(ROWS, 3, scale=True).explained_variance)
    weighted = gpupca.fit(FIELD, 3, sample_dims="time", weights=FIELD.month[::-1])
    expected = gpupca.fit(ROWS, 3, weights=FIELD.month.to_numpy())
    assert_allclose(weighted.explained_variance, expected.explained_variance)


def test_a_cell_that_is_only_sometimes_missing_is_a_gap():
    field = FIELD.copy()
    field[5, 0, 0] = np.nan
    with pytest.raises(gpupca.NonFiniteError, match="missing="):
        gpupca.fit(field, 3, sample_dims="time")
    for missing in ("drop", "mean", "impute"):
        completed = gpupca.fit(field, 3, sample_dims="time", missing=missing).complete(field)
        assert (completed.notnull() == IS_SEA).all()


def test_a_dask_array_is_never_loaded_whole():
    dask = pytest.importorskip("dask")
    lengths = []

    def watched(chunk):
        lengths.append(len(chunk))
        return chunk

    lazy = FIELD.chunk(time=10, lat=2)
    lazy = lazy.copy(data=lazy.data.map_blocks(watched, meta=lazy.data._meta))
    with dask.config.set(scheduler="synchronous"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(lazy.data), "__array__", None)
        model = gpupca.fit(lazy, 3, sample_dims="time")
        lengths.clear()
        scores = model.transform(lazy)
        rebuilt = model.inverse_transform(scores), model.reconstruct(lazy)
    assert not lengths
    assert_allclose(model.outliers(lazy.T).blame([3]), FLAT.outliers(ROWS).blame([3]), 1e-6)
    assert_allclose(scores, FLAT.transform(ROWS), 0, 1e-8)
    for each in rebuilt:
        assert_allclose(at_sea(each), FLAT.reconstruct(ROWS))


def test_a_wide_dask_field_is_not_squared_in_every_chunk():
    pytest.importorskip("dask")
    field = xr.DataArray(decaying(200, 3000, np.float32).reshape(200, 50, 60), dims=FULL.dims)
    assert gpupca.fit(field.chunk(time=10), 2, sample_dims="time").report.solver == "krylov"


def test_a_netcdf_file(tmp_path, model):
    pytest.importorskip("netCDF4")
    path = tmp_path / "sst.nc"
    FIELD.to_netcdf(path, encoding={"sst": {"_FillValue": -999.0}})
    for options in ({}, {"memory": "300kB"}):
        from_file = gpupca.fit(path, 3, sample_dims="time", **options)
        xr.testing.assert_allclose(from_file.components, model.components)
    xr.testing.assert_allclose(model.transform(str(path)), model.transform(FIELD))
    with pytest.raises(InputError, match='sample_dims="time"'):
        gpupca.fit(path, 3)
    xr.Dataset({"a": FIELD, "b": FIELD}).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(InputError, match=r"\['a', 'b'\]"):
        gpupca.fit(tmp_path / "two.nc", 3, sample_dims="time")
    (tmp_path / "bad.nc").write_bytes(b"text")
    with pytest.raises(InputError, match="not a netCDF file"):
        gpupca.fit(tmp_path / "bad.nc", 3, sample_dims="time")


def test_a_saved_model_keeps_its_grid(tmp_path, model):
    model.save(tmp_path / "m.npz")
    for again in (gpupca.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        xr.testing.assert_identical(again.components, model.components)
        xr.testing.assert_identical(again.transform(FIELD), model.transform(FIELD))
    assert command("show", tmp_path / "m.npz", "--json") == (0, "")


def test_plots_take_it(model):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = gpupca.plot.scores(model, FIELD, ax=figure.subplots())
    assert_array_equal(ax.collections[0].get_offsets().shape, (60, 2))
    assert gpupca.plot.loadings(model, ax=figure.subplots()).has_data()


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (FIELD, {"sample_dims": "day"}, "no dimension 'day'"),
        (FIELD, {"sample_dims": FIELD.dims}, "every dimension"),
        (FIELD, {"sample_dims": 0}, "not valid"),
        (FIELD, {}, 'sample_dims="time"'),
        (FIELD, {"sample_dims": "time", "feature_axes": 2}, "Leave out feature_axes"),
        (FIELD, {"sample_dims": "time", "scale": FIELD.month}, "the grid's"),
        (FIELD, {"sample_dims": "time", "weights": FIELD.lat**2}, "scale="),
        (FIELD.rename(lat="component"), {"sample_dims": "time"}, "Rename"),
        (FIELD.to_numpy(), {"sample_dims": "time"}, "one DataArray"),
        ([FIELD[:, 0], FIELD[:, 0]], {"sample_dims": "time"}, "one DataArray"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input(data, options, words):
    with pytest.raises(InputError, match=words):
        gpupca.fit(data, 2, **options)


def test_a_field_on_another_grid_is_refused(model):
    with pytest.raises(InputError, match="no dimension 'lon'"):
        model.transform(FIELD.rename(lon="x"))
    with pytest.raises(InputError, match="'lon'"):
        model.transform(FIELD.assign_coords(lon=FIELD.lon + 1))
