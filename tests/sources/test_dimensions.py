"""A DataArray is matched by the names of its dimensions, and by its coordinates."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import assert_same_model

xr = pytest.importorskip("xarray")
RNG = np.random.default_rng(0)
VALUES = RNG.standard_normal((40, 5, 5)) * np.linspace(1, 6, 25).reshape(5, 5)
FIELD = xr.DataArray(
    VALUES,
    {"time": 2000 + np.arange(40), "lat": np.linspace(-40, 40, 5), "lon": 10 * np.arange(5)},
)
BACKWARDS = slice(None, None, -1)
LAYOUTS = {
    "reversed": lambda array: array.isel(lat=BACKWARDS),
    "rolled": lambda array: array.roll(lon=2, roll_coords=True),
    "swapped": lambda array: array.transpose("time", "lon", "lat"),
    "time last": lambda array: array.transpose("lon", "lat", "time").isel(lat=BACKWARDS),
    "swapped, bare": lambda array: array.transpose("time", "lon", "lat").drop_vars(["lat", "lon"]),
    "larger": lambda array: array.reindex(lon=10 * np.arange(-2, 7)),
}


def saved_and_loaded(model):
    file = io.BytesIO()
    model.save(file)
    return gpupca.load(file)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_new_fields(layout):
    model = gpupca.fit(FIELD, 3, feature_axes=2)
    expected = model.transform(VALUES)
    other = LAYOUTS[layout](FIELD)
    moments = pickle.loads(pickle.dumps(gpupca.Moments.of(FIELD, feature_axes=2)))
    for each in (
        model,
        saved_and_loaded(model),
        pickle.loads(pickle.dumps(model)),
        gpupca.fit(moments, 3),
        gpupca.fit(FIELD, 3, feature_axes=2, missing="mean"),
    ):
        assert_allclose(each.transform(other), expected, atol=1e-9)
    assert_allclose(model.transform(other.isel(time=3)), expected[3], atol=1e-9)
    assert_allclose(model.transform([other])[0], expected, atol=1e-9)
    assert_allclose(model.outliers(other).q, model.outliers(VALUES).q)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_later_batches(layout):
    expected = gpupca.fit(VALUES, 3, feature_axes=2)
    batches = [FIELD[:15], LAYOUTS[layout](FIELD[15:])]
    assert_same_model(gpupca.fit(iter(batches), 3, feature_axes=2), expected)
    assert_same_model(gpupca.fit(batches, 3, feature_axes=2, solver="krylov"), expected)
    moments = gpupca.Moments()
    for batch in batches:
        moments.add(batch, feature_axes=2)
    assert_same_model(gpupca.fit(moments, 3), expected)


def test_rows_that_were_rearranged_come_back_with_their_labels():
    model = gpupca.fit(FIELD, 25, feature_axes=2)
    other = LAYOUTS["time last"](FIELD)
    assert abs(other - model.reconstruct(other)).max() < 1e-9
    assert abs(other - model.complete(other)).max() < 1e-9


def test_bands():
    cube = FIELD.rename(lon="band").assign_coords(band=list("abcde"))
    pixels = xr.DataArray(VALUES.reshape(-1, 5), {"band": cube.band}, ("pixel", "band"))
    other = cube.sel(band=list("dbeac")).transpose("band", ...)
    for model in (
        gpupca.fit(cube, 2, feature_axes=1),
        gpupca.fit(cube, 2, feature_axes=1, columns=[4, 0, 1]),
        gpupca.fit(pixels, 2),
    ):
        expected = model.transform(VALUES, feature_axes=1)
        assert_allclose(model.transform(other, feature_axes=1), expected)
        for flat in (pixels[:, ::-1], pixels[:, ::-1].to_pandas(), pixels.T):
            assert_allclose(model.transform(flat), expected.reshape(-1, 2))


def test_a_transposed_square_with_no_coordinates():
    square = xr.DataArray(VALUES[0], dims=("sample", "band"))
    model = gpupca.fit(square, 2)
    assert_allclose(model.transform(square.T), model.transform(VALUES[0]))


def test_default_names_name_nothing():
    model = gpupca.fit(xr.DataArray(VALUES[:, 0]), 2)
    expected = model.transform(VALUES, feature_axes=1)
    assert_allclose(model.transform(xr.DataArray(VALUES), feature_axes=1), expected)
    model = gpupca.fit(FIELD, 2, feature_axes=2)
    assert_allclose(model.transform(xr.DataArray(VALUES)), model.transform(VALUES))


def test_what_cannot_be_matched():
    model = gpupca.fit(FIELD, 3, feature_axes=2)
    with pytest.raises(gpupca.InputError, match=r"'lon'.*lacks"):
        model.transform(FIELD.assign_coords(lon=FIELD.lon + 5))
    for other in (FIELD.rename(lat="y"), FIELD.stack(cell=("lon", "lat"))):
        with pytest.raises(gpupca.InputError, match="matched by name"):
            model.transform(other)
    first = gpupca.Moments.of(FIELD, feature_axes=2)
    with pytest.raises(gpupca.InputError, match="coordinates differ"):
        first.merge(gpupca.Moments.of(FIELD.isel(lat=BACKWARDS), feature_axes=2))


def test_weights():
    cube = FIELD.transpose("lat", "lon", "time")
    weights = FIELD[0].copy(data=RNG.integers(0, 5, (5, 5))).drop_vars("time")
    expected = gpupca.fit(cube.values, 3, feature_axes=1, weights=weights.values)
    other = weights.T.isel(lat=BACKWARDS)
    assert_same_model(gpupca.fit(cube, 3, feature_axes=1, weights=other), expected)
    assert_same_model(gpupca.fit([cube], 3, feature_axes=1, weights=[other]), expected)
    with pytest.raises(gpupca.InputError, match="weights of each batch"):
        gpupca.fit([cube], 3, feature_axes=1, weights=other)
    with pytest.raises(gpupca.InputError, match="lack"):
        gpupca.fit(cube, 3, feature_axes=1, weights=weights[1:])


def test_weights_along_one_dimension():
    by_time = FIELD.time - 1999
    expected = gpupca.fit(VALUES, 3, feature_axes=2, weights=by_time.values)
    assert_same_model(gpupca.fit(FIELD, 3, feature_axes=2, weights=by_time[::-1]), expected)
    by_latitude = FIELD.lat + 41
    repeated = np.tile(by_latitude.values, (40, 1))
    expected = gpupca.fit(VALUES, 3, feature_axes=1, weights=repeated)
    assert_same_model(gpupca.fit(FIELD, 3, feature_axes=1, weights=by_latitude[::-1]), expected)
    with pytest.raises(gpupca.InputError, match="Weights are for rows"):
        gpupca.fit(FIELD[:5], 3, feature_axes=2, weights=by_latitude)
