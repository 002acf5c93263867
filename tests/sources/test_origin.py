"""Numbers with more digits than float64 keep them, in a fit and in its scores."""

from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

START = 1_700_000_000_123_456_789
TICKS = np.random.default_rng(0).integers(0, 100, 60)
OTHER = np.random.default_rng(1).integers(0, 50, 60)
SMALL = np.c_[TICKS, OTHER].astype(float)
TIMES = (TICKS + START).tolist()
DECIMALS = [Decimal(time) + Decimal("0.25") for time in TIMES]


def frame_of(library, times):
    pytest.importorskip("narwhals")
    module = pytest.importorskip(library)
    if library == "pandas" and isinstance(times[-1], int):
        times = module.array(times, "Int64") if None in times else times
    make = module.table if library == "pyarrow" else module.DataFrame
    return make({"t": times, "x": SMALL[-len(times) :, 1]})


def assert_keeps_digits(data, first=0, **options):
    model = gpupca.fit(data, **options)
    expected = gpupca.fit(SMALL[first:])
    assert_allclose(model.explained_variance, expected.explained_variance, 1e-9)
    assert_allclose(model.components, expected.components, atol=1e-9)
    assert abs(int(model.mean[0]) - START - expected.mean[0]) <= 129
    assert model.resolved.tolist() == [True, True]
    return model


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("times", [TIMES, DECIMALS], ids=["integers", "decimals"])
@pytest.mark.parametrize("gaps", [0, 1])
def test_frames(library, times, gaps):
    frame = frame_of(library, [None] * gaps + times[gaps:])
    assert_keeps_digits(frame, gaps, missing="drop")
    assert_keeps_digits([frame[:30], frame[30:]], gaps, missing="drop")
    assert_keeps_digits(iter([frame[:1], frame[1:]]), gaps, missing="drop")


def other_kinds():
    rows = [[time, float(other)] for time, other in zip(TIMES, OTHER, strict=True)]
    records = np.array([*map(tuple, rows)], [("t", "i8"), ("x", "f8")])
    return [rows, np.array(rows, object), records]


@pytest.mark.parametrize("data", other_kinds(), ids=["lists", "objects", "records"])
def test_other_kinds(data):
    assert_keeps_digits(data)


def test_masked_integers():
    masked = np.ma.masked_array(np.c_[TIMES, OTHER])
    masked[0, 0] = np.ma.masked
    for data in (masked, list(masked), iter([masked.data[1:30], masked[:1], masked[30:]])):
        assert_keeps_digits(data, 1, missing="drop")


def test_polars_128_bit_integers():
    pl = pytest.importorskip("polars")
    assert_keeps_digits(frame_of("polars", TIMES).cast({"t": pl.Int128}))


def test_without_centering_nothing_is_subtracted():
    model = gpupca.fit(frame_of("pandas", TIMES), 1, center=False)
    assert_allclose(model.explained_variance, float(START) ** 2)
    assert not model.mean.any()


def test_parquet_files(tmp_path):
    pytest.importorskip("pyarrow.parquet").write_table(
        frame_of("pyarrow", TIMES), tmp_path / "x.parquet"
    )
    assert_keeps_digits(tmp_path / "x.parquet")


def assert_scores_keep_digits(data):
    model = gpupca.fit(data)
    centered = SMALL - [int(model.mean[0]) - START, model.mean[1]]
    assert_allclose(np.asarray(model.transform(data)), centered @ model.components.T, atol=1e-9)
    assert_allclose(np.asarray(model.reconstruct(data)), np.add(SMALL, [START, 0]), 1e-15, 1e-9)


@pytest.mark.parametrize("data", other_kinds(), ids=["lists", "objects", "records"])
def test_scores(data):
    assert_scores_keep_digits(data)


def test_scores_of_frames_and_files(tmp_path):
    assert_scores_keep_digits(frame_of("pandas", [*map(Decimal, TIMES)]))
    assert_scores_keep_digits(frame_of("polars", TIMES))
    table = frame_of("pyarrow", TIMES)
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "x.parquet")
    assert_scores_keep_digits(tmp_path / "x.parquet")


def test_a_model_reads_tables_as_its_own_were_read(tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "a.csv").write_text("a;b\n1,5;2\n-999;3\n4;7,5\n2;1\n")
    (tmp_path / "b.csv").write_text("a;b\n1,500;2\n-999,0;3\n")
    model = gpupca.fit(gpupca.open_files(tmp_path / "a.csv", na=["-999"]), missing="drop")
    assert_allclose(model.transform(tmp_path / "b.csv"), model.transform([[1.5, 2], [np.nan, 3]]))


def test_merged_moments():
    frame = frame_of("pandas", TIMES)
    parts = [frame[:1], frame[1:30][["x", "t"]], frame[30:]]
    first, second, third = map(gpupca.Moments.of, parts)
    assert_keeps_digits(first.merge(second).merge(third))
