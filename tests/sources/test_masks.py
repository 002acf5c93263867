"""Masked means missing, wherever the mask is."""

import numpy as np
import pytest

import gpupca
from tests.support import assert_same_model, decaying

X = decaying(60, 3)
MASKED = np.ma.masked_array(X.copy())
MASKED[41, 1] = -999
MASKED[41, 1] = np.ma.masked


def assert_row_41_is_missing(data):
    with pytest.raises(gpupca.InputError, match=r"Missing value.*row 41, column '?1"):
        gpupca.fit(data())
    assert_same_model(gpupca.fit(data(), missing="drop"), gpupca.fit(np.delete(X, 41, 0)))


class Wrapper:
    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "data",
    [
        lambda: list(MASKED),
        lambda: [*X[:41].tolist(), *MASKED[41:]],
        pytest.param(
            lambda: [list(row) for row in MASKED],
            marks=pytest.mark.filterwarnings("ignore:.*converting a masked element"),
        ),
        lambda: [X[:30], MASKED[30:]],
        lambda: iter([list(MASKED[:30]), MASKED[30:]]),
        lambda: MASKED.astype(object),
        lambda: MASKED.view([(name, float) for name in "012"])[:, 0],
        Wrapper,
    ],
)
def test_masked_rows_and_blocks(data):
    assert_row_41_is_missing(data)


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_a_netcdf_variable(tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 60)
        file.createDimension("place", 3)
        variable = file.createVariable("x", "f8", ("time", "place"), fill_value=-999)
        variable[:] = MASKED
        assert_row_41_is_missing(lambda: variable)
        with pytest.raises(gpupca.InputError, match="row 41, column 1"):
            gpupca.fit(X).transform(variable)


def test_a_masked_weight_is_refused():
    with pytest.raises(gpupca.InputError, match=r"weights\[3\] is nan"):
        gpupca.fit(X, weights=np.ma.masked_equal(np.arange(60), 3))
