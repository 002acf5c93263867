"""Shards written again with their scores."""

import datetime
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca import GpupcaError, GpupcaWarning, InputError
from tests.support import decaying, peak_bytes

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

X = decaying(120, 16, np.float32)
MODEL = gpupca.fit(X, 4)


def table_of(values):
    n = len(values)
    return pa.table(
        {
            "id": pa.array([2**62 + row if row % 5 else None for row in range(n)], pa.int64()),
            "e": pa.array(list(values), pa.list_(pa.float32())),
            "tags": pa.array([["a"] * (row % 3) for row in range(n)], pa.list_(pa.string())),
            "meta": pa.array([{"n": row} for row in range(n)], pa.struct({"n": pa.int8()})),
            "kind": pa.array(["xy"[row % 2] for row in range(n)], pa.string()).dictionary_encode(),
            "when": pa.array([datetime.datetime(2020, 1, 1)] * n, pa.timestamp("ms", "Asia/Tokyo")),
        },
        metadata={"owner": "us"},
    )


def save(name, values):
    table = values if isinstance(values, pa.Table) else table_of(values)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        pq.write_table(table, name, row_group_size=25)
    else:
        new = pa.ipc.new_stream if name.endswith(".arrows") else pa.ipc.new_file
        with new(name, table.schema) as writer:
            writer.write_table(table, 25)
    return name


def read(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)
    return (pa.ipc.open_stream if path.suffix == ".arrows" else pa.ipc.open_file)(path).read_all()


def scores_in(path, name="e"):
    lists = read(path)[name].combine_chunks()
    return lists.flatten().to_numpy().reshape(len(lists), lists.type.list_size)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".arrows"])
def test_each_shard_keeps_its_format_and_its_other_columns(suffix):
    shards = {f"a/s{suffix}": X[:70], f"b/s{suffix}": X[70:], f"b/t{suffix}": X[:0]}
    inputs = [save(f"in/{name}", rows) for name, rows in shards.items()]
    outputs = gpupca.compress(MODEL, inputs, "out", memory="100KB")
    assert outputs == [Path("out", name) for name in shards]
    for output, rows in zip(outputs, shards.values(), strict=True):
        np.testing.assert_allclose(scores_in(output), MODEL.transform(rows), atol=1e-5, strict=True)
        written = read(output)
        given = table_of(rows)
        assert written.column_names == given.column_names
        assert written.drop_columns("e").to_pylist() == given.drop_columns("e").to_pylist()
        assert written.drop_columns("e").schema == given.drop_columns("e").schema
        assert written.schema.metadata == {b"owner": b"us"}


@pytest.mark.cupy
def test_a_model_on_a_card(card):
    model = gpupca.fit(save("a.arrow", X), 4, device="cuda")
    (output,) = gpupca.compress(model, "a.arrow", "out")
    np.testing.assert_allclose(scores_in(output), MODEL.transform(X), atol=1e-3)


def test_the_model_remembers_its_list_column():
    save("a.parquet", pa.table({"other": list(X[::-1]), "e": list(X)}))
    (output,) = gpupca.compress(gpupca.fit("a.parquet", 4, columns="e"), "a.parquet", "out")
    np.testing.assert_allclose(scores_in(output), MODEL.transform(X), atol=1e-4)
    np.testing.assert_array_equal(read(output)["other"].to_pylist(), X[::-1])


def test_float16_of_unit_length():
    (output,) = gpupca.compress(
        MODEL, save("a.parquet", 1e25 * X), "out", dtype=np.float16, unit_length=True, name="z"
    )
    scores = MODEL.transform(1e25 * X.astype(float))
    stored = scores_in(output, "z")
    assert stored.dtype == np.float16
    np.testing.assert_allclose(stored, scores / np.linalg.norm(scores, axis=1)[:, None], atol=5e-4)


@pytest.mark.parametrize(
    ("value", "options", "words"),
    [
        (0, {"unit_length": True}, "length zero"),
        (1e-9, {"dtype": "float16"}, "float16 loses their digits"),
        (np.nan, {"unit_length": True}, "missing values"),
    ],
)
def test_rows_that_cannot_be_stored_as_asked_are_counted(value, options, words):
    values = X.copy()
    values[[30, 90]] = value
    model = gpupca.fit(X, 4, center=False, missing="drop")
    with pytest.warns(GpupcaWarning, match=f"{words}.*: 2. The first is row 30 of a.parquet"):
        (output,) = gpupca.compress(model, save("a.parquet", values), "out", memory=1e5, **options)
    np.testing.assert_array_equal(scores_in(output)[[30, 90]], 0 * value)


@pytest.mark.parametrize(
    ("odd", "words"),
    [(1e6 * X[0], "row 9 of .* float16 holds at most 65504"), (X[0, :0], "row 9 of .* no values")],
)
def test_a_failure_leaves_everything_as_it_was(odd, words):
    gpupca.compress(MODEL, save("in/a.parquet", X[::-1]), "out")
    inputs = [save("in/a.parquet", X), save("in/new/b.parquet", [*X[:9], odd])]
    before = everything()
    with pytest.raises(InputError, match=words):
        gpupca.compress(MODEL, inputs, "out", dtype="float16")
    assert everything() == before


def test_a_failed_rename_brings_the_old_outputs_back(monkeypatch):
    inputs = [save(f"in/{name}.parquet", X) for name in "abc"]
    gpupca.compress(MODEL.truncate(1), inputs[::2], "out")
    before = everything()
    replace = Path.replace

    def fail_at_the_last(self, target):
        if target.name == "c.parquet":
            raise PermissionError(13, "denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_at_the_last)
    with pytest.raises(GpupcaError, match="Cannot write out"):
        gpupca.compress(MODEL, inputs, "out")
    assert everything() == before


@pytest.mark.parametrize(
    ("folder", "options", "words"),
    [
        ("in", {}, "would overwrite the input"),
        ("link", {}, "would overwrite the input"),
        ("in/a.parquet", {}, "Cannot write"),
        ("out", {"name": "tags"}, "already has a column 'tags'"),
        ("out", {"dtype": "int8"}, "dtype"),
        ("out", {"columns": "id"}, "has 1 features, and the model was fitted to 16"),
    ],
)
def test_what_is_refused(folder, options, words):
    save("in/a.parquet", X)
    Path("link").symlink_to("in")
    before = everything()
    with pytest.raises(GpupcaError, match=words):
        gpupca.compress(MODEL, "in", folder, **options)
    assert everything() == before


@pytest.mark.parametrize("wrapper", ["simplecache::", "blockcache::", ""])
def test_an_input_is_known_under_any_url(wrapper):
    pytest.importorskip("fsspec")
    url = wrapper + Path(save("in/a.parquet", X)).absolute().parent.as_uri()
    for source, folder in ((url, "in"), ("in", url)):
        with pytest.raises(InputError, match="would overwrite the input"):
            gpupca.compress(MODEL, source, folder)


def test_named_features_are_matched_in_each_shard():
    a, b, c = X.T[:3]
    save("in/1.parquet", pa.table({"a": a, "b": b, "c": c}))
    save("in/2.parquet", pa.table({"c": c, "b": b, "a": a}))
    model = gpupca.fit("in", columns=["b", "a"])
    for output in gpupca.compress(model, "in", "out"):
        np.testing.assert_array_equal(read(output)["c"], c)
        expected = model.transform(X[:, [1, 0]])
        np.testing.assert_allclose(scores_in(output, "scores"), expected, atol=1e-5)


def test_other_formats_become_parquet():
    pytest.importorskip("chardet")
    np.save("a.npy", X)
    (output,) = gpupca.compress(MODEL, "a.npy", "out")
    np.testing.assert_allclose(scores_in(output, "scores"), MODEL.transform(X), atol=1e-5)
    for name, separator in (("t.csv", ","), ("t.tsv", "\t")):
        Path(name).write_text("id,x,y\n007,1.5,2\n,2.5,7\n009,0.5,3\n".replace(",", separator))
    outputs = gpupca.compress(gpupca.fit("t.csv", 1), "t.*", "out", memory=1)
    assert [path.name for path in outputs] == ["t.csv.parquet", "t.tsv.parquet"]
    assert read(outputs[0])["id"].to_pylist()[::2] == ["007", "009"]


def test_pandas_and_datasets_read_the_new_column_as_it_is():
    pd = pytest.importorskip("pandas")
    vectors = pd.array(list(X), pd.ArrowDtype(pa.list_(pa.float32())))
    frame = pd.DataFrame({"e": vectors}, pd.Index([f"r{row}" for row in range(120)], name="key"))
    frame.to_parquet("a.parquet")
    result = pd.read_parquet(*gpupca.compress(MODEL, "a.parquet", "out"))
    assert result.index.equals(frame.index)
    assert np.stack(result["e"]).shape == (120, 4)

    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"e": X, "label": ["p", "q"] * 60})
    data.class_encode_column("label").save_to_disk("saved")
    (output,) = gpupca.compress(MODEL, "saved", "out", columns="e")
    result = datasets.Dataset.from_file(str(output))
    assert result.features["label"].names == ["p", "q"]
    assert len(result[0]["e"]) == 4


def test_from_urls_and_to_them():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.put_file(save("a.parquet", X), "/shards/in/a.parquet")
    try:
        with pytest.raises(InputError, match="would overwrite the input"):
            gpupca.compress(MODEL, "memory://shards/in", "memory://shards/in/")
        (output,) = gpupca.compress(MODEL, "memory://shards/in", "memory://shards/out")
        assert memory.find("/shards/out") == ["/shards/out/a.parquet"]
        (batch,) = gpupca.open_files(output).batches(1000)
        np.testing.assert_allclose(batch.values, MODEL.transform(X), atol=1e-5)
    finally:
        memory.rm("/shards", recursive=True)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_memory_is_bounded_when_the_other_columns_are_large(suffix, monkeypatch):
    values = np.tile(X, (50, 1))
    texts = pa.array([f"{row:04000}" for row in range(len(values))])
    if suffix == ".arrow":
        texts = texts.cast(pa.string_view())
    table = pa.table({"e": list(values), "text": texts})
    if suffix == ".arrow":
        with pa.ipc.new_file("a.arrow", table.schema) as writer:
            writer.write_table(table)
    else:
        pq.write_table(table, "a.parquet", write_batch_size=64)
    held = [pa.total_allocated_bytes()]
    transform = gpupca.Model.transform

    def watched(self, batch):
        held.append(pa.total_allocated_bytes())
        return transform(self, batch)

    monkeypatch.setattr(gpupca.Model, "transform", watched)
    (output,), peak = peak_bytes(gpupca.compress, MODEL, f"a{suffix}", "out", memory="10MB")
    assert peak + max(held) - held[0] < 10e6 < table.get_total_buffer_size() / 2
    assert output.stat().st_size < 1.1 * table.get_total_buffer_size()
