import decimal
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from gpupca import InputError, MissingExtraError, open_files

X = np.random.default_rng(0).normal(size=(23, 4)).astype(np.float32)
CONTAINERS = [".safetensors", ".h5", ".zarr"]
FORMATS = [".npy", ".parquet", *CONTAINERS]


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


def parquet(path, columns, **options):
    pa = pytest.importorskip("pyarrow")
    pytest.importorskip("pyarrow.parquet").write_table(pa.table(columns), path, **options)
    return path


def save(path, values, **others):
    path, arrays = str(path), {"x": values, **others}
    suffix = path.lower().rpartition(".")[2]
    if suffix == "npy":
        with open(path, "wb") as file:
            np.save(file, values)
    elif suffix == "parquet":
        pa = pytest.importorskip("pyarrow")
        parquet(path, {"x": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])})
    elif suffix == "safetensors":
        pytest.importorskip("safetensors.numpy").save_file(arrays, path)
    elif suffix == "h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
    else:
        group = pytest.importorskip("zarr").open_group(path, mode="w")
        for name, array in arrays.items():
            group.create_array(name, data=array)
    return path


def read(files, max_rows=5):
    batches = [batch.values for batch in files.batches(max_rows)]
    assert all(len(values) <= max_rows and values.dtype == files.dtype for values in batches)
    values = np.concatenate(batches)
    assert values.shape == (files.n_rows, files.n_features)
    return values


def labels(files, name):
    return [v for batch in files.batches(2, labels=True) for v in batch.labels[name].tolist()]


def assert_holds(files, expected):
    np.testing.assert_array_equal(read(files), expected, strict=True)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u8", "?"])
def test_values_keep_their_type_on_every_pass(suffix, dtype):
    values = np.abs(X * 3).round().astype(dtype)
    files = open_files(save("A" + suffix.upper(), values))
    assert_holds(files, values)
    assert_holds(files, values)
    assert list(files.batches(5))[1].locate(2) == f"row 7 of A{suffix.upper()}"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("max_rows", [1, 5, 100])
def test_npy_layouts(order, dtype, max_rows):
    files = open_files(save("a.npy", X.astype(dtype, order=order)))
    np.testing.assert_array_equal(read(files, max_rows), X, strict=True)


@pytest.mark.parametrize("order", "CF")
def test_npy_memory_follows_the_batch(order):
    files = open_files(save("a.npy", np.ones((20_000, 50), order=order)))
    tracemalloc.start()
    total = sum(batch.values.sum() for batch in files.batches(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 1_000_000
    assert peak < 2.5 * 1000 * 50 * 8


def test_bfloat16_stays_narrow_alone_and_widens_beside_float16():
    values = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert read(open_files(save("a.safetensors", values))).tobytes() == values.tobytes()
    both = open_files(["a.safetensors", save("b.npy", X.astype("f2"))])
    assert_holds(both, np.vstack([values.astype("f4"), X.astype("f2")]))


@pytest.mark.parametrize("suffix", FORMATS[:-1])
@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b"", lambda b: b"a,b\n1,2\n" * 9])
def test_damaged_files_fail_at_open(tmp_path, suffix, damage):
    path = tmp_path / save("a" + suffix, X)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"a{suffix}.*truncated.*again"):
        open_files(path)


def test_npy_of_the_wrong_length(tmp_path):
    path = tmp_path / save("a.npy", X)
    whole, files = path.read_bytes(), open_files(path)
    path.write_bytes(whole[:-20])
    with pytest.raises(InputError, match="truncated at row 21"):
        open_files(path)
    with pytest.raises(InputError, match="data changed"):
        read(files)
    path.write_bytes(whole * 2)
    with pytest.raises(InputError, match="bytes after its array"):
        open_files(path)


@pytest.mark.parametrize("suffix", [".npy", *CONTAINERS])
@pytest.mark.parametrize("values", [X[0], X[None]])
def test_only_matrices(suffix, values):
    with pytest.raises(InputError, match=rf"a{suffix} has shape .* 2-D"):
        open_files(save("a" + suffix, values))


@pytest.mark.parametrize("dtype", [object, str, complex, [("a", "f4")]])
def test_only_real_numbers(dtype):
    with pytest.raises(InputError, match="not real numbers"):
        open_files(save("a.npy", X.astype(dtype)))


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_several_arrays(suffix):
    path = save("a" + suffix, X, **{"deep/y": X[:7] + 1})
    for array in (None, "z"):
        with pytest.raises(InputError, match=r"array=.*'deep/y' \(7, 4\)"):
            open_files(path, array=array)
    assert_holds(open_files(path, array="deep/y"), X[:7] + 1)
    assert_holds(open_files(path, array="x"), X)


@pytest.mark.parametrize(
    ("suffix", "module", "extra"),
    [
        (".parquet", "pyarrow.parquet", "parquet"),
        (".safetensors", "safetensors", "safetensors"),
        (".h5", "h5py", "hdf5"),
        (".zarr", "zarr", "zarr"),
    ],
)
def test_missing_extra(tmp_path, monkeypatch, suffix, module, extra):
    (tmp_path / f"a{suffix}").touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"a{suffix}.*\[{extra}\]"):
        open_files("a" + suffix)


def test_npy_loads_no_optional_library():
    code = (
        "import sys, gpupca; gpupca.fit('a.npy'); gpupca.fit([[1, 2], [3, 5]]);"
        "print({'pyarrow', 'h5py', 'zarr', 'safetensors', 'openpyxl', 'duckdb'} & set(sys.modules))"
    )
    save("a.npy", X)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("suffix", "option"),
    [(".npy", "array"), (".npy", "columns"), (".h5", "exclude"), (".parquet", "sheet")],
)
def test_option_of_another_format(suffix, option):
    with pytest.raises(InputError, match=f"{option}=.* does not apply"):
        open_files(save("a" + suffix, X), **{option: "x"})


@pytest.mark.parametrize(("max_rows", "starts"), [(3, [0, 8, 16]), (20, [0, 16])])
def test_each_chunk_is_read_once(monkeypatch, max_rows, starts):
    h5py = pytest.importorskip("h5py")
    seen, original = [], h5py.Dataset.__getitem__
    with h5py.File("a.h5", "w") as file:
        stored = file.create_dataset("x", data=X.astype(">f4"), chunks=(8, 2), compression="gzip")
        files = open_files(stored)
        monkeypatch.setattr(
            h5py.Dataset,
            "__getitem__",
            lambda self, key: seen.append(key.start) or original(self, key),
        )
        np.testing.assert_array_equal(read(files, max_rows), X, strict=True)
    assert seen == starts
    with pytest.raises(InputError, match="closed"):
        open_files(stored)


def test_zarr_with_damaged_and_absent_chunks(tmp_path):
    stored = pytest.importorskip("zarr").create_array("store", data=X, chunks=(8, 4))
    assert_holds(open_files(stored), X)
    assert open_files("store").notes == ()
    (tmp_path / "store/c/1/0").write_bytes(b"junk")
    with pytest.raises(InputError, match="rows 8 to 15 of store"):
        read(open_files("store"))
    (tmp_path / "store/c/1/0").unlink()
    with pytest.raises(InputError, match="rows 8 to 15 of store"):
        open_files("store")


def test_globs_and_folders(tmp_path):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    for name, values in {"s10": X[9:], "s2": X[:9].astype("f4"), "s3": np.array([])}.items():
        save(folder / f"{name}.npy", values)
    for litter in ("._s2.npy", "_SUCCESS", "README.md"):
        (folder / litter).write_text("x")
    for paths in (folder, "run[1]/*.npy", "**/s*.npy", ["run[1]/s?.npy", folder / "s10.npy"]):
        files = open_files(paths)
        assert [path.stem for path in files.paths] == ["s2", "s3", "s10"]
        assert_holds(files, X)
    (folder / "ids.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match="mixes formats"):
        open_files(folder)


def test_existing_name_is_not_a_glob():
    save("a1.npy", X + 1)
    assert_holds(open_files(save("a[1].npy", X)), X)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("z*.npy", r"No file matches z\*"),
        ("gone/a.npy", "No file matches"),
        ([], "empty"),
        ("", "not a path"),
        ("folder", "holds no data file"),
        ("a.bin", r"format of a.bin.*\.npy"),
        (["a.npy", "./a*.npy"], "twice"),
        (["a.npy", "b.npy"], "b.npy has 3 features, but a.npy has 4"),
    ],
)
def test_bad_paths(tmp_path, paths, message):
    save("a.npy", X)
    save("b.npy", X[:, :3])
    (tmp_path / "folder").mkdir()
    (tmp_path / "a.bin").touch()
    with pytest.raises(InputError, match=message):
        open_files(paths)


def test_parquet_ids_are_labels():
    ids = {"n": [1, 2, 3], "user_id": [9, 2, 4], "itemId": [2**60 + 1, None, 3], "s": list("abc")}
    features = {"acid": [3, 1, 2], "a.b": [0.5, None, 1.0], "c": [decimal.Decimal("1.5")] * 3}
    files = open_files(parquet("a.parquet", ids | features | {"tags": [["a"], [], None]}))
    assert files.feature_names == tuple(features)
    assert {name: labels(files, name) for name in files.label_names} == ids
    assert_holds(files, np.array([[3, 0.5, 1.5], [1, np.nan, 1.5], [2, 1, 1.5]]))
    assert "user_id" in " ".join(files.notes)
    assert_holds(files.select(["acid", "n"]), np.array([[3, 1], [1, 2], [2, 3]]))
    assert open_files("a.parquet", exclude="acid").feature_names == ("a.b", "c")
    for columns, message in [(["nope"], "no column 'nope'"), (["s"], "'s' .* holds string")]:
        with pytest.raises(InputError, match=message):
            files.select(columns)


def test_pandas_index_is_a_label(pa):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    frame.set_index("a").to_parquet("a.parquet")
    frame.iloc[[5, 0, 9]].to_parquet("b.parquet")
    assert_holds(open_files("a.parquet"), X[:, 1:])
    assert_holds(open_files("b.parquet"), X[[5, 0, 9]])


@pytest.mark.parametrize("statistics", [True, False])
def test_parquet_integers(pa, statistics):
    def opened(columns):
        return open_files(parquet("a.parquet", columns, write_statistics=statistics))

    big = 2**60 + 1
    assert_holds(opened({"t": [big], "u": pa.array([big], pa.uint64())}), np.array([[big, big]]))
    assert_holds(opened({"t": [1, None], "b": [None, True]}), np.array([[1, np.nan], [np.nan, 1]]))
    assert_holds(opened({"e": [[1, 2], [None, 3]]}), np.array([[1, 2], [np.nan, 3]]))
    with pytest.raises(InputError, match=r"row 1 of a\.parquet is too large"):
        read(opened({"t": [1, 1], "u": pa.array([1, 2**63], pa.uint64())}))


def test_parquet_embeddings(pa):
    files = open_files(parquet("a.parquet", {"e": list(X), "rank": X[:, 0]}, row_group_size=7))
    assert_holds(files, X)
    assert (files.feature_names, files.label_names) == (None, ("rank",))
    assert files.select(list("abcd")) is files
    assert_holds(files.select(["rank"]), X[:, :1])
    for other in ({"f": list(X), "e": list(X)}, {"f": X[:, 0], "e": list(X.astype(int))}):
        with pytest.raises(InputError, match="columns="):
            open_files(parquet("b.parquet", other))
        assert open_files("b.parquet", columns="e").n_features == 4


@pytest.mark.parametrize(("odd", "size"), [([1.0], -1), ([], -1), (None, -1), (None, 4)])
@pytest.mark.parametrize("row", [1, 12])
def test_ragged_lists(pa, odd, size, row):
    rows = X.tolist()
    rows[row] = odd
    try:
        path = parquet("a.parquet", {"e": pa.array(rows, pa.list_(pa.float32(), size))})
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write a null list of fixed size")
    with pytest.raises(InputError, match=f"row {row} of a.parquet has"):
        read(open_files(path))


def test_one_large_row_group_is_streamed(pa):
    values = np.random.default_rng(0).random((100_000, 64), dtype="f4")
    files = open_files(save("a.parquet", values))
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in files.batches(500))
    assert peak - before < values.nbytes / 3


def test_parquet_states_what_its_pages_take(pa):
    values = np.random.default_rng(0).random((10, 40_000))
    files = open_files(parquet("a.parquet", dict(zip("abcdefghij", values, strict=True))))
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in files.batches(500)) - before
    assert files.buffer_bytes / 2 < peak < 1.2 * files.buffer_bytes


def test_tall_chunks_are_read_ahead_by_a_few_batches():
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file.create_dataset("x", data=np.ones((40_000, 40)), chunks=(40_000, 1), compression="lzf")
    files = open_files("a.h5")
    tracemalloc.start()
    total = sum(batch.values.sum() for batch in files.batches(2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 1_600_000
    assert peak < 7 * 2000 * 40 * 8


def test_shards_are_matched_by_name(pa):
    parquet("1.parquet", {"n": [0, 1, 2], "a": [1.0, 2, 3], "b": [4.0, 5, 6], "s": list("xyz")})
    parquet("2.parquet", {"n": [3], "b": [8], "a": [7], "s": ["w"]})
    parquet("3.parquet", {"b": [0.5], "a": [9.0]})
    parquet("0.parquet", {"s": pa.array([], pa.string())})
    files = open_files("*.parquet")
    expected = np.array([[1, 4], [2, 5], [3, 6], [7, 8], [9, 0.5]])
    assert_holds(files, expected)
    assert_holds(files.select(["b", "a"]), expected[:, ::-1])
    assert labels(files, "s") == [*"xyzw", None]
    with pytest.raises(InputError, match=r"4\.parquet and 1\.parquet .* 'c'"):
        open_files(["1.parquet", parquet("4.parquet", {"a": [1.0], "b": [1.0], "c": [1.0]})])
    with pytest.raises(InputError, match="cannot be matched"):
        open_files(["1.parquet", save("5.npy", X[:, :2])])


def test_tables_join_other_shards(tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "a.CSV").write_text("name,a,b\nx,1.5,2.5\ny,4.5,3.5\n")
    files = open_files(["a.CSV", parquet("b.parquet", {"b": [6.0], "a": [5.0], "name": ["z"]})])
    assert_holds(files.select(["b", "a"]), np.array([[2.5, 1.5], [3.5, 4.5], [6, 5]]))
    assert labels(files, "name") == ["x", "y", "z"]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("batches_before", [0, 2])
def test_rewritten_after_opening(suffix, batches_before):
    batches = open_files(save("a" + suffix, X)).batches(5)
    for _ in range(batches_before):
        next(batches)
    save("b" + suffix, 2 * X + 1)
    if suffix == ".zarr":
        shutil.rmtree("a.zarr")
    os.replace("b" + suffix, "a" + suffix)
    with pytest.raises(InputError, match=f"data changed.*a{suffix}"):
        list(batches)


def test_table_rewritten_with_its_size_and_time_kept(pa, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a,b\n1.5,2\n7,3\n")
    files, before = open_files(path), path.stat()
    path.write_text("a,b\n1.5,2\n9,3\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for use in (read, lambda files: files.select(["b"])):
        with pytest.raises(InputError, match="data changed"):
            use(files)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_linked_shard_is_read_once(tmp_path, link):
    save("1.npy", X[:9])
    link(save("2.npy", X[9:]), "latest.npy")
    for paths in (".", "*.npy", "**"):
        assert_holds(open_files(paths), X)
    with pytest.raises(InputError, match=r"latest\.npy is named twice, once as 2\.npy"):
        open_files(["2.npy", "latest.npy"])


def test_a_glob_skips_what_spark_leaves(tmp_path):
    os.makedirs("out/_temporary/0")
    os.makedirs("out/_day=1")
    save("out/_day=1/part.npy", X)
    save("out/_temporary/0/part.npy", X[:9])
    (tmp_path / "out/_SUCCESS").touch()
    for paths in ("out/**/*.npy", "out/*"):
        assert_holds(open_files(paths), X)
    assert_holds(open_files("out/_temporary/*/*.npy"), X[:9])
