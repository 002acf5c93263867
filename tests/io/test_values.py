"""Values, not names, say which rows and columns of a labelled table are data."""

import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca import GpupcaWarning, InputError, open_files
from gpupca.cli import main

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow.parquet")
pytest.importorskip("python_calamine")
pytestmark = pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
ROUTES = [".csv", ".xlsx", ".parquet", "frame"]


def plots(n=60):
    values = np.random.default_rng(0).normal(20, 2, (n, 4)).round(2)
    index = pd.Index([f"Plot {200 + i}" for i in range(n)], name="Plot name")
    return pd.DataFrame(values, index, list("abcd"))


def given(frame, route):
    if route == "frame":
        return frame
    {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[route](
        f"t{route}"
    )
    return f"t{route}"


def assert_fits(data, expected):
    variances = np.linalg.eigvalsh(np.cov(np.asarray(expected, float).T))[::-1]
    np.testing.assert_allclose(gpupca.fit(data, 2).explained_variance, variances[:2], 1e-5, 1e-7)


def with_total(frame, place):
    total = frame.sum().to_frame("World").T
    return pd.concat([frame[:place], total, frame[place:]])


def by_group(statistics, above=False):
    groups = [plots()[start : start + 12] for start in range(0, 60, 12)]
    pairs = [(group, group.agg(statistics).round(2)) for group in groups]
    frame = pd.concat([part for pair in pairs for part in (pair[::-1] if above else pair)])
    return frame.set_axis([f"r{i}" for i in range(len(frame))])


def with_codes():
    frame = plots().set_axis([f"{1 + i % 12}/1/{1959 + i // 12}" for i in range(60)])
    return pd.concat([pd.DataFrame([[5, 5, 2, 1]], ["Transform:"], frame.columns), frame])


SUMMARISED = {
    "total last": lambda: (with_total(plots(), 60), [60]),
    "total inside": lambda: (with_total(plots(), 25), [25]),
    "total of signed values": lambda: (with_total(plots() - 20, 25), [25]),
    "total in a long table": lambda: (with_total(plots(1500), 1200), [1200]),
    "on top": lambda: (pd.concat([plots().agg(["mean", "std"]).round(2), plots()]), [0, 1]),
    "after groups": lambda: (by_group(["mean", "std"]), [i for i in range(70) if i % 14 > 11]),
    "before groups": lambda: (
        by_group(["mean", "std"], True),
        [i for i in range(70) if i % 14 < 2],
    ),
    "subtotals": lambda: (by_group(["sum"]), list(range(12, 65, 13))),
    "codes": lambda: (with_codes(), [0]),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", SUMMARISED)
def test_summary_rows_stop_every_route(case, route):
    frame, rows = SUMMARISED[case]()
    data = given(frame, route)
    with pytest.raises(InputError, match="totals") as caught:
        gpupca.fit(data, 2)
    if route == "frame":
        assert f"df.drop(index={frame.index[rows].tolist()})" in str(caught.value)
        assert_fits(frame.drop(index=frame.index[rows]), frame.drop(index=frame.index[rows]))
    else:
        assert_fits(open_files(data, keep_totals=True), frame)
    if route in (".csv", ".xlsx"):
        assert f"skip_lines={[row + 2 for row in rows]}" in str(caught.value)


def test_the_estimator_takes_every_row_and_column():
    pytest.importorskip("sklearn")
    from gpupca.sklearn import PCA

    frame = with_total(plots(), 60).assign(ID_1=np.arange(61) % 7)
    np.testing.assert_allclose(PCA(2).fit(frame).mean_, frame.mean())


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_rows_are_data(seed):
    rng = np.random.default_rng(seed)
    for n, p in ((6, 2), (12, 3), (40, 4), (400, 3), (1500, 9)):
        tables = (
            rng.normal(size=(n, p)).round(1),
            rng.poisson(0.7, (n, p)) + 0.0,
            rng.integers(-3, 4, (n, p)) + 0.0,
            rng.lognormal(0, 2, (n, p)).round(2),
            np.outer(np.arange(n), rng.normal(size=p)),
            rng.normal(size=(n, p)).cumsum(0).round(2),
        )
        for table in tables:
            assert_fits(pd.DataFrame(table).add_prefix("x"), table)


DAYS = pd.date_range("2019-11-03", periods=60, freq="11D")
TIMES = {
    "days": DAYS.strftime("%Y%m%d").astype(int),
    "months": DAYS.strftime("%Y%m").astype(int),
    "seconds": DAYS.as_unit("s").astype("int64"),
    "milliseconds": DAYS.as_unit("ms").astype("int64"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["period", "x"])
@pytest.mark.parametrize("times", TIMES)
def test_dates_as_numbers_are_labels(times, name, route):
    assert_fits(given(plots().assign(**{name: TIMES[times]}), route), plots())


@pytest.mark.parametrize("route", ROUTES)
def test_doubts_that_stop_every_route(route):
    counts = np.random.default_rng(1).poisson(9, 60)
    for name, column in (("ID_1", counts), ("x", 1_600_000_007 + 9973 * counts.cumsum())):
        frame = plots().assign(**{name: column})
        with pytest.raises(InputError, match=f"'{name}'.*columns="):
            gpupca.fit(given(frame, route), 2)
        model = gpupca.fit(given(frame, route), 2, columns=list(frame))
        np.testing.assert_allclose(model.mean, frame.mean())


@pytest.mark.parametrize("route", ROUTES)
def test_row_names_with_fractions(route):
    assert_fits(given(plots().assign(rownames=np.arange(60) / 10 + 1.1), route), plots())


def test_a_warning_points_at_the_caller():
    with pytest.warns(GpupcaWarning) as caught:
        gpupca.fit(plots().reset_index(), 2)
    assert caught[0].filename == __file__


def test_wells():
    frame = plots().assign(well=[f"{1 + i // 12}E{1 + i % 12}" for i in range(60)])
    with pytest.raises(InputError, match=r"exclude=\['well'\]"):
        open_files(given(frame, ".csv"))


@pytest.mark.parametrize("separator", ["\t", ";", "|", ", "])
def test_spaces_inside_labels(separator):
    Path("t.txt").write_text(plots().to_csv().replace(",", separator))
    assert_fits("t.txt", plots())
    Path("r.txt").write_text(plots().to_csv(index_label=False).replace(",", separator))
    assert_fits("r.txt", plots())


@pytest.mark.parametrize("route", [".csv", ".parquet"])
@pytest.mark.parametrize("name", ["Geneid", "Start", "Length"])
def test_annotations_are_no_samples(name, route):
    rng = np.random.default_rng(2)
    counts = rng.poisson(rng.lognormal(6, 1, (200, 1)), (200, 6))
    genes = pd.DataFrame(counts, [f"g{i}" for i in range(200)], list("abcdef"))
    assert_fits(open_files(given(genes, route), transpose=True), counts.T)
    high = {"Geneid": 10**5, "Start": 10**8, "Length": 900}[name]
    genes.insert(0, name, rng.integers(100, high, 200))
    with pytest.raises(InputError, match=rf"exclude=\['{name}'\]"):
        open_files(given(genes, route), transpose=True)
    assert_fits(open_files(f"t{route}", transpose=True, exclude=[name]), counts.T)


def test_ordinary_columns_are_read():
    votes = np.random.default_rng(3).integers(20_000, 70_000, 60)
    frame = plots().assign(inf=plots().a ** 2, candidate=votes, cost=np.arange(60) % 5 * 1.25)
    cost = [f" $ {x:.2f} " if x else " $ -   " for x in frame.cost]
    assert_fits(given(frame.assign(drv=list("f4r") * 20, cost=cost), ".csv"), frame)


@pytest.mark.parametrize("others", [[], ["__MACOSX/data/._t.csv", "data/.DS_Store"]])
def test_a_zipped_folder(others):
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name in ("data/", *others):
            archive.writestr(name, "")
        archive.writestr("data/t.csv", plots().to_csv())
    assert_fits("data.zip", plots())


def test_outputs_read_back():
    openpyxl = pytest.importorskip("openpyxl")
    frame = plots().rename(columns={"a": "+dox"})
    frame.iloc[3, 1] = np.nan
    fit = ["fit", given(frame, ".csv"), "-k", "2", "--missing"]
    assert main([*fit, "drop", "--scores", "s.xlsx"]) == 0
    assert [cell.value for cell in openpyxl.load_workbook("s.xlsx").active[5]][1:] == [None] * 2
    assert main([*fit, "impute", "--completed", "c.csv"]) == 0
    model = gpupca.fit("t.csv", 2, missing="mean")
    np.testing.assert_allclose(model.transform("c.csv")[:3], model.transform("t.csv")[:3])


def test_a_sparse_frame_stays_sparse():
    sparse = pytest.importorskip("scipy.sparse")
    rng = np.random.default_rng(4)
    places = (rng.integers(0, 20_000, 9000), rng.integers(0, 300, 9000))
    matrix = sparse.csr_matrix((rng.integers(1, 9, 9000), places), (20_000, 300))
    frame = pd.DataFrame.sparse.from_spmatrix(matrix).add_prefix("w")
    expected = gpupca.fit(matrix, 2)
    tracemalloc.start()
    model = gpupca.fit(frame, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 300 * 8 / 2
    assert model.feature_names == tuple(frame)
    np.testing.assert_allclose(model.transform(frame), expected.transform(matrix), atol=1e-4)
