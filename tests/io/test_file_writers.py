import csv
import os
import sys

import numpy as np
import pytest

from gpupca._errors import InputError, MissingExtraError
from gpupca._io import atomic_output, check_output, holds_labels, write_scores

SCORES = np.random.default_rng(0).normal(size=(40, 2)) * [1e-9, 1e9]
NAMES = ["PC1", "PC2"]
TABLES = [".csv", ".tsv", ".parquet", ".xlsx"]


@pytest.fixture
def output(tmp_path, suffix):
    if library := {".parquet": "pyarrow", ".xlsx": "openpyxl"}.get(suffix):
        pytest.importorskip(library)
    return tmp_path / f"scores{suffix}"


def rows_of(path):
    if path.suffix == ".parquet":
        table = pytest.importorskip("pyarrow.parquet").read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    if path.suffix == ".xlsx":
        sheet = pytest.importorskip("openpyxl").load_workbook(path).active
        assert {cell.data_type for row in sheet for cell in row} <= {"s", "n"}
        return [list(row) for row in sheet.values]
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t"))


def write_labels(path, name, *parts):
    batches = [(SCORES[: len(part)], {name: np.array(part, dtype=object)}) for part in parts]
    write_scores(path, batches, NAMES, [name])
    return [row[0] for row in rows_of(path)]


@pytest.mark.parametrize("suffix", [".npy", *TABLES])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_rows", [0, 40])
def test_scores_read_back_exactly(output, suffix, dtype, n_rows):
    scores, ids = SCORES[:n_rows].astype(dtype, order="F"), np.arange(n_rows)
    batches = ((scores[a:b], {"id": ids[a:b]}) for a, b in [(0, 0), (0, 9), (9, 9), (9, 40)])
    with atomic_output(output) as temporary:
        written = write_scores(temporary, batches, NAMES, ["id"], format=check_output(output, []))
    assert written == (("id",) if holds_labels(output) else ())
    if suffix == ".npy":
        np.testing.assert_array_equal(np.load(output), scores, strict=True)
    else:
        header, *rows = rows_of(output)
        assert header == ["id", *NAMES]
        expected = np.column_stack([ids.astype(dtype), scores])
        np.testing.assert_array_equal(np.array(rows, dtype).reshape(-1, 3), expected)


@pytest.mark.parametrize("suffix", TABLES)
def test_labels_stay_text(output, suffix):
    formulas = ["=name", "=1+1", "+x", "@x", "-2+3", " =1", "\t1"]
    harmless = ["-5", "+1.5e3", "007", "#N/A", 'a,"b"\tc\nd', "Zürich"]
    found = write_labels(output, formulas[0], formulas[1:], harmless)
    prefix = "'" if suffix in (".csv", ".tsv") else ""
    assert found == [prefix + text for text in formulas] + harmless


@pytest.mark.parametrize("suffix", TABLES)
def test_long_and_missing_ids(output):
    found = write_labels(output, "id", [None], [2**60 + 1, None])
    assert [str(value or "") for value in found] == ["id", "", str(2**60 + 1), ""]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_dates_and_floats_as_labels(output):
    labels = {"t": np.array(["2024-05-06", "NaT"], "M8[ns]"), "f": np.array([0.1, np.nan], "f4")}
    write_scores(output, [(SCORES[:2], labels)], NAMES, ["t", "f"])
    _, first, second = rows_of(output)
    assert (first[0][:10], str(first[1])) == ("2024-05-06", "0.1")
    assert not any(second[:2])


@pytest.mark.parametrize("suffix", TABLES)
def test_label_named_like_a_score_is_kept(output):
    labels = {"PC1": np.array(["a"]), "PC1_label": np.array(["b"])}
    write_scores(output, [(SCORES[:1], labels)], NAMES, list(labels))
    header, row = rows_of(output)
    assert header == ["PC1_label_label", "PC1_label", *NAMES]
    assert row[:2] == ["a", "b"]


@pytest.mark.parametrize("suffix", [".parquet"])
def test_parquet_label_is_not_coerced(output):
    with pytest.raises(InputError, match="'id' holds both"):
        write_labels(output, "id", [1], ["007"])


@pytest.mark.parametrize("suffix", [".xlsx"])
def test_limits_of_a_sheet(output, monkeypatch):
    assert check_output(output, [], n_rows=1_048_575) == ".xlsx"
    with pytest.raises(InputError, match="1,048,575 rows"):
        check_output(output, [], n_rows=1_048_576)
    for label in ("a\x01", "a" * 40_000):
        with pytest.raises(InputError, match="cannot hold the label"):
            write_labels(output, "id", [label])
    monkeypatch.setattr("gpupca._io.xlsx_scores._SHEET_ROWS", 40)
    with pytest.raises(InputError, match="39 rows"):
        write_scores(output, [(SCORES, {})], NAMES)


@pytest.mark.parametrize("suffix", [".npy", *TABLES])
def test_interruption_leaves_the_old_file(output):
    def batches():
        yield SCORES, {}
        raise KeyboardInterrupt

    output.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(output) as temporary:
        write_scores(temporary, batches(), NAMES)
    assert list(output.parent.iterdir()) == [output]
    assert output.read_text() == "old"


def test_permissions_and_links_are_as_with_a_plain_write(tmp_path):
    plain, target, link = (tmp_path / name for name in ("plain", "target", "link"))
    plain.touch()
    with atomic_output(target):
        assert not target.exists()
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o600)
    link.symlink_to(target)
    with atomic_output(link) as temporary:
        temporary.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(("name", "message"), [("gone/a.npy", "no folder"), (".", "is a folder")])
def test_unusable_destination(tmp_path, name, message):
    with pytest.raises(InputError, match=message), atomic_output(tmp_path / name):
        pass


def test_output_never_replaces_an_input(tmp_path):
    source, store = tmp_path / "a.npy", tmp_path / "b.zarr"
    (store / "c").mkdir(parents=True)
    for path in (source, store / "zarr.json"):
        path.touch()
    os.symlink(source, tmp_path / "soft.npy")
    os.link(source, tmp_path / "hard.npy")
    for name in ("a.npy", "b.zarr/../a.npy", "soft.npy", "hard.npy", "b.zarr/c/s.npy"):
        with pytest.raises(InputError, match="the input"):
            check_output(tmp_path / name, [source, store])
    assert check_output(tmp_path / "s.CSV", [source, store]) == ".csv"


def test_unknown_suffix_and_missing_extra(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"s\.bin.*\.npy, \.csv"):
        check_output(tmp_path / "s.bin", [])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(MissingExtraError, match=r"\[tables\]"):
        check_output(tmp_path / "s.xlsx", [])
