"""Batches are stacked as rows, unless there is evidence that they are something else."""

import numpy as np
import pytest

import gpupca
from tests.support import assert_same_model


def images(count, height=12, width=20):
    rng = np.random.default_rng(0)
    return list(rng.uniform(0, 255, (height, width)) + rng.normal(0, 9, (count, height, width)))


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize("kind", [list, iter])
def test_images(count, kind):
    with pytest.raises(gpupca.InputError, match="feature_axes=2"):
        gpupca.fit(kind(images(count)), 2)
    for feature_axes in (1, 2):
        assert_same_model(
            gpupca.fit(kind(images(count)), 2, feature_axes=feature_axes),
            gpupca.fit(np.array(images(count)), 2, feature_axes=feature_axes),
        )


def test_faint_squares_bytes_and_maps_with_gaps():
    squares = images(40, 28, 28) + np.random.default_rng(1).normal(0, 130, (40, 28, 28))
    maps = np.array(images(20))
    maps[:, 3:6, :9] = np.nan
    for stack in (squares, np.clip(images(20), 0, 255).astype(np.uint8), maps):
        with pytest.raises(gpupca.InputError, match="look like images"):
            gpupca.fit(list(stack), 2, missing="mean")


@pytest.mark.parametrize("shape", [(3, 2, 4), (3, 40, 6), (4, 8, 8), (50, 16, 16)])
@pytest.mark.parametrize("kind", ["one factor", "sorted", "walk", "counter", "repeated"])
def test_equal_blocks_of_rows(kind, shape):
    n_blocks, n_rows, width = shape
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n_blocks * n_rows, width))
        if kind == "one factor":
            X = X[:, :1] + X / 100
        elif kind == "sorted":
            X = np.sort(X, axis=0)
        elif kind == "walk":
            X = X.cumsum(axis=0)
        elif kind == "counter":
            X[:, 0] = np.arange(len(X)) % n_rows
        else:
            X = np.tile(X[:n_rows], (n_blocks, 1))
        assert_same_model(gpupca.fit(np.split(X, n_blocks), 1), gpupca.fit(X, 1))


@pytest.mark.parametrize(("shape", "feature_axes"), [((30, 4), None), ((30, 4, 3), 2)])
def test_different_variables(shape, feature_axes):
    xr = pytest.importorskip("xarray")
    values = np.random.default_rng(0).standard_normal((2, *shape))
    dims = ("time", "lat", "lon")[: len(shape)]
    heat = xr.DataArray(values[0], {"time": 1990 + np.arange(30)}, dims, "heat")
    rain = heat.copy(data=values[1]).rename("rain")
    for second in (rain, rain[5:]):
        with pytest.raises(gpupca.InputError, match=r"'heat' and 'rain'.*side by side"):
            gpupca.fit([heat, second], 2, feature_axes=feature_axes)
    later = rain.assign_coords(time=rain.time + 30)
    assert_same_model(
        gpupca.fit([heat, later], 2, feature_axes=feature_axes),
        gpupca.fit(np.concatenate(values), 2, feature_axes=feature_axes),
    )


def test_maps_with_the_same_coordinates():
    xr = pytest.importorskip("xarray")
    maps = [xr.DataArray(each, {"lat": 5 * np.arange(12)}, ("lat", "lon")) for each in images(2)]
    with pytest.raises(gpupca.InputError, match=r"same coordinates.*feature_axes=2"):
        gpupca.fit(maps, 1)
    assert gpupca.fit(maps, 1, feature_axes=2).n_samples == 2
    assert gpupca.fit(maps, 1, feature_axes=1).n_samples == 24
