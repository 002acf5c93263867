"""HDF5, Zarr and .npy: packed values, plugins, and rows that were never written."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca import InputError, open_files
from gpupca.cli import main

X = np.random.default_rng(0).uniform(2, 45, size=(100, 4))
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def read(data, **options):
    return np.vstack([batch.values for batch in open_files(data, **options).batches(30)])


ENCODINGS = {
    "plain": {},
    "float code": {"_FillValue": -999.0},
    "float32 code": {"dtype": "f4", "_FillValue": 1e20},
    "missing_value": {"dtype": "f4", "_FillValue": None, "missing_value": -99.9},
    "integers": {"dtype": "i2", "_FillValue": -1},
    "zero code": {"dtype": "u1", "_FillValue": 0},
    "packed": {"dtype": "i2", "_FillValue": -32768, "scale_factor": 0.01, "add_offset": 20.0},
    "single": {
        "dtype": "i2",
        "_FillValue": 9999,
        "scale_factor": np.float32(0.01),
        "add_offset": np.float32(20),
    },
    "unsigned": {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.2},
}


@pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("format", ["hdf5", 2, 3])
def test_decoded_as_xarray_does(format, encoding):
    xarray = pytest.importorskip("xarray")
    holed = X.copy()
    holed[7, 2] = holed[80:] = np.nan
    dataset = xarray.Dataset({"x": (("row", "column"), holed)})
    dataset.x.encoding = dict(encoding)
    if format == "hdf5":
        pytest.importorskip("h5netcdf")
        path, engine = "a.h5", "h5netcdf"
        dataset.to_netcdf(path, engine=engine)
        stored = pytest.importorskip("h5py").File(path)["x"]
    else:
        zarr = pytest.importorskip("zarr")
        path, engine = "a.zarr", "zarr"
        dataset.x.encoding["chunks"] = (10, 4)
        dataset.to_zarr(path, zarr_format=format)
        stored = zarr.open(path, mode="r")["x"]
    expected = xarray.load_dataset(path, engine=engine).x.values
    np.testing.assert_allclose(expected, holed, atol=0.51)
    np.testing.assert_array_equal(read(path, array="x"), expected)
    np.testing.assert_array_equal(read(stored), expected)


def test_long_integers_with_a_missing_code():
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file["x"] = [[2**60 + 1], [-1], [2**60 + 4]]
        file["x"].attrs["_FillValue"] = -1
    files = open_files("a.h5")
    (batch,) = files.batches(3, origin=files.origin)
    np.testing.assert_array_equal(batch.values, [[1], [np.nan], [4]])


STORES = {
    "contiguous": ("a.h5", {}),
    "chunked": ("a.h5", {"chunks": (8, 2), "compression": "gzip"}),
    "one chunk": ("a.h5", {"chunks": (100, 4)}),
    "zarr 2": ("a.zarr", {"chunks": (8, 2), "zarr_format": 2}),
    "zarr 3": ("a.zarr", {"chunks": (8, 4)}),
    "one zarr chunk": ("a.zarr", {"chunks": (100, 4)}),
    "sharded": ("a.zarr", {"chunks": (8, 2), "shards": (96, 4)}),
}
each_store = pytest.mark.parametrize("kind", STORES)


def create(kind, fill=0):
    path, options = STORES[kind]
    options = {"shape": X.shape, "dtype": "f8", **options}
    if path == "a.h5":
        file = pytest.importorskip("h5py").File(path, "w")
        return path, file.create_dataset("x", fillvalue=fill, **options)
    return path, pytest.importorskip("zarr").create_array(path, fill_value=fill, **options)


@each_store
@pytest.mark.parametrize(("written", "fill"), [(60, 0), (0, 0), (99, -1)])
def test_a_writer_that_stopped_early(kind, written, fill, capsys):
    path, stored = create(kind, fill)
    stored[:written] = X[:written]
    rows = "99" if written == 99 else f"{written} to 99"
    for data in (stored, path):
        with pytest.raises(InputError, match=f"rows {rows} of .*accept_unwritten=True"):
            gpupca.fit(data)
        assert (read(data, accept_unwritten=True)[written:] == fill).all()
    assert main(["fit", path]) == 1
    assert "with --accept-unwritten." in capsys.readouterr().err
    assert main(["fit", path, "--accept-unwritten"]) == 0


@pytest.mark.parametrize("kind", ["chunked", "zarr 2", "zarr 3", "sharded"])
def test_a_gap_between_written_rows(kind):
    _, stored = create(kind)
    stored[:16] = X[:16]
    stored[40:] = X[40:]
    with pytest.raises(InputError, match="rows 16 to 39 of"):
        open_files(stored)


@each_store
def test_fill_that_is_missing_is_a_missing_value(kind):
    _, stored = create(kind, np.nan)
    stored[:60] = X[:60]
    with pytest.raises(InputError, match="row 60"):
        gpupca.fit(stored)
    np.testing.assert_allclose(gpupca.fit(stored, missing="drop").mean, X[:60].mean(axis=0))


@each_store
def test_zeros_that_are_data(kind):
    _, stored = create(kind)
    sparse = X * (np.random.default_rng(1).random(X.shape) < 0.05)
    sparse[16:24] = sparse[94:] = 0
    zero_columns = X * [0, 0, 1, 1]
    zero_rows = X.copy()
    zero_rows[[0, 50, 51]] = 0
    for values in (sparse, zero_columns, zero_rows):
        stored[:] = values
        np.testing.assert_array_equal(read(stored), values)


def test_stored_chunks_of_zeros_were_written():
    _, stored = create("chunked")
    stored[:60] = X[:60]
    stored[60:] = 0
    assert not read(stored)[60:].any()


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("maxshape", [None, (None, 4)])
def test_virtual_dataset(fill, maxshape):
    h5py = pytest.importorskip("h5py")
    os.mkdir("run")
    values = X.copy()
    values[0, 0] = fill
    layout = h5py.VirtualLayout(X.shape, "f8", maxshape)
    for start in (0, 50):
        with h5py.File(f"run/{start}.h5", "w") as file:
            file["x"] = values[start : start + 50]
        layout[start : start + 50] = h5py.VirtualSource(f"{start}.h5", "x", (50, 4))
    with h5py.File("run/all.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=fill)
    np.testing.assert_array_equal(read("run/all.h5"), values)
    files = open_files("run/all.h5")
    os.remove("run/0.h5")
    with pytest.raises(InputError, match="data changed"):
        list(files.batches(30))
    with pytest.raises(InputError, match=r"rows 0 to 49 .* 0\.h5, which is gone"):
        open_files("run/all.h5")
    np.testing.assert_array_equal(read("run/all.h5", accept_unwritten=True)[:50], fill)


@pytest.mark.parametrize("kind", ["contiguous", "zarr 3"])
def test_an_open_array_that_changes_between_passes(kind):
    _, stored = create(kind)
    stored[:] = X
    files = open_files(stored)
    for max_rows in (7, 30):
        list(files.batches(max_rows))
    stored[:] = 2 * X + 1
    with pytest.raises(InputError, match="data changed"):
        list(files.batches(30))


def dense(*shape):
    return np.random.default_rng(0).normal(20, 4, shape)


@pytest.mark.parametrize("fortran", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "written"),
    [(1000, 20, 600), (100, 4, 60), (1000, 20, 0), (1000, 200, 999), (30_000, 20, 27_000)],
)
def test_a_memory_map_that_was_not_finished(n, p, written, fortran):
    stored = np.lib.format.open_memmap("a.npy", "w+", "f8", (n, p), fortran)
    stored[:written] = dense(written, p)
    stored.flush()
    with pytest.raises(InputError, match=f"rows {written} .*never.*accept_unwritten=True"):
        gpupca.fit("a.npy", 2)
    assert open_files("a.npy", accept_unwritten=True).n_rows == n


def test_a_memory_map_of_images_that_was_not_finished():
    stored = np.lib.format.open_memmap("a.npy", "w+", "f8", (100, 8, 8))
    stored[:60] = dense(60, 8, 8)
    stored.flush()
    with pytest.raises(InputError, match=r"60 to 99 .*never"):
        gpupca.fit("a.npy", 2, feature_axes=2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs holes in files")
def test_a_gap_in_a_memory_map():
    stored = np.lib.format.open_memmap("a.npy", "w+", "f8", (60_000, 20))
    stored[:1000] = stored[-1000:] = dense(1000, 20)
    stored.flush()
    with pytest.raises(InputError, match="never to have been written"):
        open_files("a.npy")


@pytest.mark.skipif(sys.platform != "linux", reason="needs holes in files")
def test_padding_that_was_saved_is_data():
    padded = np.vstack([dense(600, 20), np.zeros((400, 20))])
    np.save("a.npy", padded)
    np.testing.assert_array_equal(read("a.npy"), padded)
    assert "Rows 600 to 999" in open_files("a.npy").notes[0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs holes in files")
def test_a_small_shard_of_zeros_is_data():
    np.save("a.npy", np.zeros((5, 20)))
    assert "Rows 0 to 4" in open_files("a.npy").notes[0]


def test_sparse_counts_may_end_in_zeros():
    counts = np.random.default_rng(0).poisson(0.02, (1000, 20))
    counts[-8:] = 0
    np.save("a.npy", counts)
    np.testing.assert_array_equal(read("a.npy"), counts)


def test_hdf5_compressed_by_a_plugin_is_read():
    hdf5plugin = pytest.importorskip("hdf5plugin")
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file.create_dataset("x", data=np.tile(X, (5, 1)), compression=hdf5plugin.Zstd())
    # In a process that has not imported the plugin.
    command = [sys.executable, "-m", "gpupca", "fit", os.path.abspath("a.h5")]
    subprocess.run(command, check=True, cwd=Path(gpupca.__file__).parents[1])


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize("array", ["x", "virtual"])
def test_hdf5_whose_plugin_is_absent(array, is_installed, monkeypatch):
    h5py = pytest.importorskip("h5py")
    if is_installed:
        pytest.importorskip("hdf5plugin")
    else:
        monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File("a.h5", "w") as file:
        stored = file.create_dataset(
            "x", X.shape, "f8", chunks=X.shape, compression=300, allow_unknown_filter=True
        )
        stored.id.write_direct_chunk((0, 0), b"compressed")
        layout = h5py.VirtualLayout(X.shape, "f8")
        layout[:] = h5py.VirtualSource(stored)
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(gpupca.GpupcaError, match=r"filter 300, needs .*hdf5plugin"):
        open_files("a.h5", array=array)
