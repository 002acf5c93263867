"""Arrow IPC files, and Hugging Face datasets."""

from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca import InputError
from tests.support import assert_same_model, decaying, peak_bytes

pa = pytest.importorskip("pyarrow")

X = decaying(300, 12, np.float32)
MODEL = gpupca.fit(X, 3)
IDS = [f"doc{row}" for row in range(len(X))]


@pytest.fixture
def datasets():
    return pytest.importorskip("datasets")


def lists(values):
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def save(name, columns, form="file", rows=None, compression=None):
    table = pa.table(columns)
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with getattr(pa.ipc, f"new_{form}")(name, table.schema, options=options) as writer:
        writer.write_table(table, rows)
    return name


@pytest.mark.parametrize("form", ["file", "stream"])
@pytest.mark.parametrize(("rows", "compression"), [(None, None), (7, None), (110, "lz4")])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_vectors_are_read_in_full_batches_of_their_own_type(form, rows, compression, dtype):
    values = X.astype(dtype)
    files = gpupca.open_files(
        save("a.arrow", {"id": IDS, "e": lists(values)}, form, rows, compression)
    )
    batches = list(files.batches(128, labels=True))
    assert [len(batch.values) for batch in batches] == [128, 128, 44]
    np.testing.assert_array_equal(np.concatenate([b.values for b in batches]), values, strict=True)
    assert [name for batch in batches for name in batch.labels["id"]] == IDS
    assert bool(files.buffer_bytes) == bool(compression)


def test_numeric_columns_are_features():
    model = gpupca.fit(save("a.feather", {"id": IDS, "a": X[:, 0], "b": X[:, 1]}))
    assert model.feature_names == ("a", "b")
    assert_same_model(model, gpupca.fit(X[:, :2]), 1e-5)


def test_one_of_several_list_columns_is_chosen_by_name():
    save("a.arrow", {"other": lists(X[::-1] ** 2), "e": lists(X), "x": X[:, 0]})
    with pytest.raises(InputError, match="list column 'other' and also 'e'"):
        gpupca.fit("a.arrow")
    assert_same_model(gpupca.fit("a.arrow", 3, columns="e"), MODEL, 1e-5)
    opened = gpupca.open_files("a.arrow", columns="other")
    assert_same_model(gpupca.fit(opened, 3, columns=["e"]), MODEL, 1e-5)


@pytest.mark.parametrize(("odd", "words"), [(None, "no values"), ([1.0], "1 values")])
def test_an_odd_vector_is_named(odd, words):
    save("a.arrow", {"e": [*X.tolist()[:200], odd]}, rows=64)
    with pytest.raises(InputError, match=f"'e' in row 200 of a.arrow has {words}"):
        gpupca.fit("a.arrow")


@pytest.mark.parametrize("form", ["file", "stream"])
@pytest.mark.parametrize("size", [0, 5000])
def test_a_truncated_file_is_refused(form, size):
    path = Path(save("a.arrow", {"e": lists(X)}, form))
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="truncated, damaged or not an Arrow file"):
        gpupca.fit(path)


def test_a_file_that_shrinks_within_a_pass_is_an_error_and_no_crash():
    batches = gpupca.open_files(save("a.arrow", {"e": lists(X)})).batches(10)
    first = next(batches)
    Path("a.arrow").write_bytes(b"")
    with pytest.raises(InputError, match="changed while"):
        next(batches)
    np.testing.assert_array_equal(first.values, X[:10])


def test_one_record_batch_may_be_larger_than_the_memory():
    values = decaying(40_000, 64, np.float32)
    save("a.arrow", {"e": lists(values)})
    model, peak = peak_bytes(gpupca.fit, "a.arrow", 3, memory="3MB")
    assert peak < 3e6
    assert_same_model(model, gpupca.fit(values, 3), 1e-4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_dataset_on_disk_follows_select_and_shuffle(datasets, dtype):
    values = X.astype(dtype)
    datasets.Dataset(pa.table({"id": np.arange(300), "e": lists(values)})).save_to_disk("saved")
    data = datasets.load_from_disk("saved").shuffle(seed=0).select(range(20, 250))
    rows = values[list(data["id"])]
    assert gpupca.open_files(data).dtype == dtype
    model = gpupca.fit(data, 3, memory="1MB")
    assert_same_model(model, gpupca.fit(rows, 3), 1e-4)
    for given in (data, data["e"], data.with_format("numpy")):
        np.testing.assert_allclose(model.transform(given), model.transform(rows), atol=1e-5)
    # The folder now holds the shuffle's cache too.
    assert list(Path("saved").glob("cache-*.arrow"))
    assert gpupca.fit("saved", 3).n_samples == 300


def test_a_datasets_column_is_chosen_by_name_or_by_its_format(datasets):
    data = datasets.Dataset(pa.table({"tokens": [[1, 2]] * 300, "e": lists(X)}))
    assert_same_model(gpupca.fit(data, 3, columns="e"), MODEL, 1e-5)
    assert_same_model(gpupca.fit(data.with_format("numpy", columns=["e"]), 3), MODEL, 1e-5)


def test_what_a_dataset_cannot_give_is_refused(datasets):
    data = datasets.Dataset.from_dict({"e": [[1.0, 2.0], [3.0, 5.0], [4.0], [0.0, 1.0]]})
    with pytest.raises(InputError, match="row 1 of the dataset has 1 values"):
        gpupca.fit(data.select([3, 2, 0]))
    with pytest.raises(InputError, match="has a transform"):
        gpupca.fit(data.with_transform(lambda batch: batch))
