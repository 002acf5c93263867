"""One rule says which columns are variables, and values say which rows are data."""

import bz2
import gzip
import io
import itertools
import lzma
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca import GpupcaWarning, InputError, open_files

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("python_calamine")
pytestmark = pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")

X = np.random.default_rng(0).normal(50, 9, (5, 3)).round(2)
DATA = pd.DataFrame(X, columns=list("abc"))
NAMED = DATA.set_axis(["Åre", "Bath", "Cork", "Diss", "€ly"]).rename_axis("town")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, suffix=".csv"):
    writers = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    writers[suffix](f"t{suffix}", index=False)
    return f"t{suffix}"


def written(content, name="t.csv"):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def beside(name, column):
    return pd.concat([pd.DataFrame({name: column}), DATA], axis=1)


def values(files):
    return np.vstack([batch.values for batch in files.batches(3)])


@pytest.mark.parametrize("route", [".csv", ".xlsx", ".parquet", "frame"])
def test_every_route_gives_the_same_variables(route):
    ids = ["index", "key", "sample_id", "Unnamed: 0", "Subject", "Sample No", "ID_REF"]
    ids += ["PATIENTID", "...1", "Id", "Id.1"]
    frame = DATA.assign(flag=[True, False, False, True, True], acid=[3, 9, 4, 1, 7])
    expected = gpupca.fit(frame.to_numpy(float), 2)
    frame = frame.assign(kind=list("xyzxy"), day=[43861, 43870, 43870, 43901, 43930])
    frame = frame.assign(**dict.fromkeys(ids, (17, 4, 99, 23, 8)))
    with pytest.warns(GpupcaWarning) as caught:
        model = gpupca.fit(frame if route == "frame" else saved(frame, route), 2)
    assert "'Subject'" in " ".join(str(warning.message) for warning in caught)
    assert model.feature_names == ("a", "b", "c", "flag", "acid")
    np.testing.assert_allclose(model.components, expected.components)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("wind", ["090", "180", "045", "270", "010"]),
        ("age", [6, 7, 8, 9, 10]),
        ("Subject", [1, 1, 2, 2, 3]),
        ("visit date", [43900, 43861, 43870, 44001, 43999]),
        ("taken", [43861, 43870, 43870, 43901, 43930]),
        ("LIPID", [5, 9, 2, 7, 4]),
    ],
)
def test_a_doubtful_column_stops_the_fit_but_not_a_model(name, column):
    path = saved(beside(name, column))
    for use in (open_files, gpupca.fit):
        with pytest.raises(InputError, match=rf"exclude=\['{name}'\].*columns="):
            use(path)
    assert values(open_files(path, columns=[name]))[:, 0].tolist() == list(map(int, column))
    model = gpupca.fit(open_files(path, exclude=name), 2)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(model.transform(path), model.transform(X))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["n.d.", "BDL", "0.35", "<LOD", "0.41"], "'n.d.' in column 'x'"),
        (["n.d.", "BDL", "35", "<LOD", "41"], "'n.d.' in column 'x'"),
        (["12%", "14", "9%", "3%", "8%"], "percent sign"),
    ],
)
def test_measurements_that_cannot_be_read(column, message):
    with pytest.raises(InputError, match=message):
        open_files(saved(beside("x", column)))


@pytest.mark.parametrize(
    "column",
    [
        "Front Rear 4WD Rear 4WD",
        "2020Q1 2020Q2 2020Q3 2020Q4 2021Q1",
        "6h 6h 12h 24h 0.5h",
        "1A 1B 2A 2B 3A",
        "1000_at 1001_at 1002_f_at 1003_s_at 1004_at",
        "<18 18-25 >65 <18 18-25",
        "std deluxe std deluxe std",
        "Ann Bob Cy Di Max",
        "Iron Cholesterol~total Zinc Urea Salt",
    ],
)
def test_categories_are_labels(column):
    files = open_files(saved(beside("x", [word.replace("~", " ") for word in column.split()])))
    np.testing.assert_array_equal(values(files), X)


@pytest.mark.parametrize("route", [".csv", ".xlsx", ".parquet"])
def test_day_numbers_are_doubted_under_any_name(route):
    with pytest.raises(InputError, match=r"'visited'.*dates"):
        open_files(saved(DATA.assign(visited=[43891, 43861, 44938, 43875, 43974]), route))
    amounts = DATA.assign(
        pay=[41000, 43500, 42250, 40900, 44000], people=[38001, 45123, 41877, 49002, 36999]
    )
    assert open_files(saved(amounts, route)).n_features == 5


def test_percentages_and_brackets():
    text = 'a,b\n12%,(45)\n0,"$(1,200.50)"\n(5%),7\n'
    assert values(open_files(written(text))).tolist() == [[0.12, -45], [0, -1200.5], [-0.05, 7]]


@pytest.mark.parametrize(
    "header",
    ["sample,1100,1102,1104", "Country Name,1960,1961,1962", ",0,1,2", "s,1100nm,1102nm,1104nm"],
)
def test_numbers_as_names(header):
    files = open_files(written(f"{header}\n{NAMED.to_csv(header=False)}"))
    assert files.feature_names == tuple(header.split(",")[1:])
    np.testing.assert_array_equal(values(files), X)


def test_names_that_may_be_data():
    with pytest.raises(InputError, match="header=1"):
        open_files(written("gene,0,2,6,24\nA,1,3,7,20\nB,0,5,9,31\nC,2,4,5,11\n"))
    named = NAMED.set_axis(["40", "55", "52"], axis=1).reset_index()
    assert open_files(saved(named, ".xlsx")).feature_names == ("40", "55", "52")


def test_row_names_from_r_that_are_numbers():
    files = open_files(written('"a" "b"\n"1947" 1.5 2.1\n"1950" 3.5 0.1\n', "t.txt"))
    assert (files.feature_names, values(files).tolist()) == (("a", "b"), [[1.5, 2.1], [3.5, 0.1]])


@pytest.mark.parametrize(
    "statistics",
    [["mean"], ["mean", "std", "min", "max"], ["min", "max"], ["count", "mean", "median", "std"]],
)
def test_summary_rows_are_known_by_their_values(statistics):
    summary = NAMED.agg(statistics).round(2).rename(lambda name: f"el {name[::-1]}")
    path = written(pd.concat([NAMED, summary]).to_csv())
    lines = list(range(7, 7 + len(statistics)))
    with pytest.raises(InputError) as caught:
        open_files(path)
    assert f"skip_lines={lines}" in str(caught.value)
    np.testing.assert_array_equal(values(open_files(path, skip_lines=lines)), X)


@pytest.mark.parametrize("decimals", [0, 4])
def test_the_rows_of_describe_at_another_precision_than_the_data(decimals):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(20, 3, (30, 4)).round(decimals), columns=list("abcd"))
    path = written(pd.concat([frame, frame.describe().round(2)]).to_csv(index=False))
    with pytest.raises(InputError) as caught:
        open_files(path)
    assert f"skip_lines={list(range(32, 40))}" in str(caught.value)


@pytest.mark.parametrize("statistics", [["min", "max"], ["max", "min"]])
def test_a_minimum_and_a_maximum_under_rows_that_repeat(statistics):
    frame = pd.concat([DATA[:2]] * 3)
    with pytest.raises(InputError, match=r"skip_lines=\[8, 9\]"):
        open_files(saved(pd.concat([frame, frame.agg(statistics)])))


def test_data_that_ends_at_its_extremes():
    trial = list(itertools.product((150, 200), (12, 48), (5.5, 8.5), (310, 420), (0.25, 0.75)))
    curves = np.minimum(np.arange(20) / 14, 1)[:, None] * [91.5, 47.25, 230.5, 12.75, 66.5]
    for rows in (np.array(trial), curves):
        path = saved(pd.DataFrame(rows, columns=list("abcde")))
        np.testing.assert_array_equal(values(open_files(path)), rows)


def test_a_subtotal_is_known_by_its_group():
    with pytest.raises(InputError, match=r"skip_lines=\[4\]"):
        open_files(written("n,a,b\nx,1.5,2\ny,2,7\nNorth total,3.5,9\nz,8,1\nw,3,3\n"))


def test_a_column_that_is_empty_in_one_shard():
    written("a,b\n" + "1.5,\n2.5,\n" * 8, "1.csv")
    written("a,b\n3.5,7\n4.5,9\n", "2.csv")
    np.testing.assert_array_equal(values(open_files("*.csv"))[15:, 1], [np.nan, 7, 9])


def test_row_numbers_that_go_on_in_the_next_shard():
    for shard in (0, 1):
        rows = "".join(f"{12 * shard + i},{i % 5}.5\n" for i in range(12))
        written(f"n,a\n{rows}", f"{shard}.csv")
    assert open_files("*.csv").feature_names == ("a",)


def test_parquet_periods_and_lists():
    months = beside(
        "month", pd.PeriodIndex(["2020-01", "2020-05", "2021-01"] + ["2022-02"] * 2, freq="M")
    )
    assert open_files(saved(months, ".parquet")).label_names == ("month",)
    with pytest.raises(InputError, match=r"list column 'box'.*columns="):
        open_files(saved(DATA.assign(d=X[:, 0], box=list(X)), ".parquet"))
    try:
        pq.write_table(pa.table({"e": pa.array(X.tolist(), pa.list_view(pa.float64()))}), "v.pq")
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write list views")
    np.testing.assert_array_equal(values(open_files("v.pq")), X)


def zipped(content, names=("t.csv", "__MACOSX/._t.csv")):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def assert_is_named(files):
    (batch,) = files.batches(9, labels=True)
    np.testing.assert_array_equal(batch.values, X)
    assert batch.labels["town"].tolist() == NAMED.index.tolist()


PACKERS = {
    "t.csv.gz": gzip.compress,
    "t.TSV.BZ2": bz2.compress,
    "t.txt.xz": lzma.compress,
    "t.zip": zipped,
    "t.dat": bytes,
    "t.tab": bytes,
}


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_compression_and_encoding(name, encoding):
    assert_is_named(open_files(written(PACKERS[name](NAMED.to_csv().encode(encoding)), name)))


def test_archives_that_cannot_be_read_whole():
    content = NAMED.to_csv().encode()
    with pytest.raises(InputError, match=r"'a\.csv', 'b\.csv'"):
        open_files(written(zipped(content, ["a.csv", "b.csv"]), "t.zip"))
    with pytest.raises(InputError, match="truncated"):
        open_files(written(gzip.compress(content)[:-9], "t.csv.gz"))


def test_utf8_after_a_long_plain_start():
    files = open_files(written("n,a\n" + f"{'x' * 999},1.5\n" * 300 + "Åre,2\n"))
    assert next(files.batches(999, labels=True)).labels["n"][-1] == "Åre"


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(NAMED.to_csv().encode())))
    assert_is_named(open_files("-"))


def test_ods():
    pytest.importorskip("odf")
    NAMED.to_excel("t.ods")
    assert_is_named(open_files("t.ods"))


def test_xlsb():
    """The file holds NAMED, and was written by SheetJS."""
    assert_is_named(open_files(Path(__file__).with_name("towns.xlsb")))


def test_xls():
    book = pytest.importorskip("xlwt").Workbook()
    sheet = book.add_sheet("Data")
    for i, row in enumerate([("town", *"abc"), *NAMED.itertuples()]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    book.save("t.xls")
    assert_is_named(open_files("t.xls"))
