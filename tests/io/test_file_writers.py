"""Score files, as `gpupca transform` writes them, and where a file may go."""

import csv
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import gpupca
from tests.support import command

SCORES = np.random.default_rng(0).normal(size=(40, 2)) * [1e-9, 1e9]
NAMES = ["PC1", "PC2"]
TABLES = [".csv", ".tsv", ".parquet", ".xlsx"]
IDENTITY = gpupca.from_covariance(np.diag([2.0, 1.0]))  # a row's scores are its values


@pytest.fixture(autouse=True)
def saved_model(in_a_folder_of_its_own):
    IDENTITY.save("m.npz")


@pytest.fixture
def output(suffix):
    if suffix == ".xlsx":
        pytest.importorskip("openpyxl")
    return Path(f"scores{suffix}")


def shards(*parts):
    """A Parquet file for each pair of rows and labels, so that each is a batch of its own."""
    pa = pytest.importorskip("pyarrow")
    paths = [f"{index}.parquet" for index in range(len(parts))]
    for path, (rows, labels) in zip(paths, parts, strict=True):
        table = pa.table({**labels, "a": rows[:, 0], "b": rows[:, 1]})
        pytest.importorskip("pyarrow.parquet").write_table(table, path)
    return [*paths, "--columns", "a", "b"]


def labelled(name, *columns):
    return shards(*((SCORES[: len(column)], {name: column}) for column in columns))


def written(output, inputs):
    status, errors = command("transform", "m.npz", *inputs, "-o", output)
    assert status == 0, errors
    return np.load(output) if output.suffix == ".npy" else rows_of(output)


def refusal(output, inputs):
    status, errors = command("transform", "m.npz", *inputs, "-o", output)
    assert status == 1
    return errors


def rows_of(path):
    if path.suffix == ".parquet":
        table = pytest.importorskip("pyarrow.parquet").read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    if path.suffix == ".xlsx":
        sheet = pytest.importorskip("openpyxl").load_workbook(path).active
        assert {cell.data_type for row in sheet for cell in row} <= {"s", "n"}
        return [list(row) for row in sheet.values]
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.mark.parametrize("suffix", [".npy", *TABLES])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_rows", [0, 40])
def test_scores_read_back_exactly(output, suffix, dtype, n_rows):
    scores, ids = SCORES[:n_rows].astype(dtype), np.arange(n_rows)
    parts = ((scores[a:b], {"id": ids[a:b]}) for a, b in [(0, 0), (0, 9), (9, 9), (9, 40)])
    found = written(output, shards(*parts))
    if suffix == ".npy":
        np.testing.assert_array_equal(found, scores)
        assert found.dtype == dtype or not n_rows
    else:
        header, *rows = found
        assert header == ["id", *NAMES]
        expected = np.column_stack([ids.astype(dtype), scores])
        np.testing.assert_array_equal(np.array(rows, dtype).reshape(-1, 3), expected)


@pytest.mark.parametrize("suffix", TABLES)
def test_labels_stay_text(output, suffix):
    formulas = ["=name", "=1+1", "+x", "@x", "-2+3", " =1", "\t1"]
    harmless = ["-5", "+1.5e3", "007", "#N/A", 'a,"b"\tc\nd', "Zürich"]
    rows = written(output, labelled(formulas[0], formulas[1:], harmless))
    prefix = "'" if suffix in (".csv", ".tsv") else ""
    assert [row[0] for row in rows] == [prefix + text for text in formulas] + harmless


@pytest.mark.parametrize("suffix", TABLES)
def test_long_and_missing_ids(output):
    rows = written(output, labelled("id", [None], [2**60 + 1, None]))
    assert [str(row[0] or "") for row in rows] == ["id", "", str(2**60 + 1), ""]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_dates_and_floats_as_labels(output):
    labels = {"t": np.array(["2024-05-06", "NaT"], "M8[ns]"), "f": np.array([0.1, np.nan], "f4")}
    _, first, second = written(output, shards((SCORES[:2], labels)))
    assert (first[0][:10], str(first[1])) == ("2024-05-06", "0.1")
    assert not any(second[:2])


@pytest.mark.parametrize("suffix", TABLES)
def test_label_named_like_a_score_is_kept(output):
    header, row = written(output, shards((SCORES[:1], {"PC1": ["a"], "PC1_label": ["b"]})))
    assert header == ["PC1_label_label", "PC1_label", *NAMES]
    assert row[:2] == ["a", "b"]


def test_parquet_label_is_not_coerced():
    assert "'id' holds both" in refusal("s.parquet", labelled("id", [1], ["007"]))


@pytest.mark.parametrize(
    ("label", "n_rows", "message"),
    [
        ("a\x01", 1, "cannot hold the label"),
        ("a" * 40_000, 1, "cannot hold the label"),
        ("a\x01", 1_048_575, "cannot hold the label"),  # so that many rows were accepted
        ("a\x01", 1_048_576, "1,048,575 rows"),
    ],
    ids=["control character", "long label", "most rows", "too many rows"],
)
def test_limits_of_a_sheet(label, n_rows, message):
    pytest.importorskip("openpyxl")
    rest = np.zeros((n_rows - 1, 2), np.float32)
    assert message in refusal("s.xlsx", shards((SCORES[:1], {"id": [label]}), (rest, {})))


@pytest.mark.parametrize("suffix", [".npy", *TABLES])
def test_a_failure_midway_leaves_the_old_file(output):
    inputs = shards((SCORES, {}), (SCORES * np.inf, {}))
    output.write_text("old")
    before = set(Path().iterdir())
    assert "row 0 of 1.parquet" in refusal(output, inputs)
    assert set(Path().iterdir()) == before
    assert output.read_text() == "old"


def test_permissions_and_links_are_as_with_a_plain_write():
    plain, target, link = map(Path, ("plain", "target", "link"))
    plain.touch()
    IDENTITY.save(target)
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o600)
    link.symlink_to(target)
    IDENTITY.truncate(1).save(link)
    assert (gpupca.load(target).n_components, target.stat().st_mode & 0o777) == (1, 0o600)


@pytest.mark.parametrize(("name", "message"), [("gone/a.npz", "no folder"), (".", "is a folder")])
def test_unusable_destination(name, message):
    with pytest.raises(gpupca.InputError, match=message):
        IDENTITY.save(name)


def test_output_never_replaces_an_input():
    np.save("a.npy", SCORES)
    Path("b.zarr/c").mkdir(parents=True)
    Path("b.zarr/zarr.json").touch()
    os.symlink("a.npy", "soft.npy")
    os.link("a.npy", "hard.npy")
    for name in ("a.npy", "b.zarr/../a.npy", "soft.npy", "hard.npy", "b.zarr/c/s.npy"):
        assert "the input" in refusal(name, ["a.npy", "b.zarr"])


def test_suffixes(monkeypatch):
    np.save("a.npy", SCORES)
    assert written(Path("s.CSV"), ["a.npy"])[0] == NAMES
    assert "s.bin. End its name in .npy, .csv" in refusal("s.bin", ["a.npy"])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "[tables]" in refusal("s.xlsx", ["a.npy"])
