"""The table of outliers, and the completed table."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import host

rng = np.random.default_rng(0)
CLEAN = rng.standard_normal((200, 2)) @ rng.standard_normal((2, 8))
CLEAN += 0.05 * rng.standard_normal(CLEAN.shape)
FAULTY = CLEAN[:40].copy()
FAULTY[7, 2] += 4 * CLEAN[:, 2].std()
FAULTY[30, 5] -= 12 * CLEAN[:, 5].std()
GAPPY = np.where(rng.random(CLEAN.shape) < 0.05, np.nan, CLEAN)
GAPPY[:, 0] = CLEAN[:, 0]
NAMES = list("abcdefgh")


@pytest.fixture
def model():
    pytest.importorskip("scipy")
    return gpupca.fit(CLEAN, 2, scale=True)


def test_the_worst_rows_come_first_with_the_column_to_blame(place, model):
    found = model.outliers(place(FAULTY.astype(place.dtype)))
    table = found.table()
    assert table.rows[:2] == ("30", "7")
    assert len(table.rows) == host(found.flagged).sum()
    assert table.values[:2, 2:].argmax(axis=1).tolist() == [5, 2]
    scaled = (FAULTY - model.mean) / model.scale
    V = model.components
    M = V.T / model.explained_variance @ V / found.t_squared_limit
    M += (np.eye(8) - V.T @ V) / found.q_limit
    terms = np.empty((40, 8))
    for column in range(8):
        corrected = scaled.copy()
        corrected[:, column] -= scaled @ M[column] / M[column, column]
        terms[:, column] = (scaled @ M * scaled - corrected @ M * corrected).sum(axis=1)
    assert_allclose(found.blame(range(40)), terms / terms.sum(axis=1, keepdims=True), 0, 1e-4)
    assert found.table(all_rows=True).values.shape == (40, 10)


@pytest.mark.parametrize("kind", ["list", "function", "sparse", "dask"])
def test_blame_from_other_inputs(model, kind):
    if kind == "sparse":
        data = pytest.importorskip("scipy.sparse").csr_array(FAULTY)
    elif kind == "dask":
        data = pytest.importorskip("dask.array").from_array(FAULTY, (15, 8))
    else:
        data = np.split(FAULTY, 4) if kind == "list" else lambda: iter(np.split(FAULTY, 4))
    assert_allclose(
        model.outliers(data).table().values, model.outliers(FAULTY).table().values, 1e-6
    )


def test_rows_that_are_gone_or_changed_get_no_blame(model):
    found = model.outliers(iter(np.split(FAULTY, 4)))
    assert found.table().columns == ("T-squared", "Q")
    with pytest.raises(gpupca.InputError, match="iterator"):
        found.blame()
    data = FAULTY.copy()
    found = model.outliers(data)
    data[30] = CLEAN[30]
    with pytest.raises(gpupca.InputError, match="changed"):
        found.table()
    assert model.outliers(FAULTY[30]).table().rows == ("0",)
    assert model.outliers(model.mean).table().rows == ()


def test_names_come_from_the_index_the_file_or_the_caller(model, tmp_path):
    pd = pytest.importorskip("pandas")
    names = tuple(f"s{row}" for row in range(40))
    frame = pd.DataFrame(FAULTY, list(names), NAMES).rename_axis("sample")
    frame.to_csv(tmp_path / "t.csv")
    named = gpupca.fit(pd.DataFrame(CLEAN, columns=NAMES), 2)
    for found in (
        named.outliers(frame),
        named.outliers(tmp_path / "t.csv"),
        named.outliers(FAULTY, names=names),
    ):
        assert found.names == names
        assert found.table()["s30", "f"] == pytest.approx(found.blame([30]).max())
        saved = pickle.dumps(found)
        assert b"gpupca._" not in saved
        assert pickle.loads(saved).table().rows == found.table().rows
    with pytest.raises(gpupca.InputError, match="one for each row"):
        model.outliers(FAULTY, names=names[1:])


def test_completing_keeps_what_was_observed(place):
    gappy = GAPPY.astype(place.dtype)
    data = place(gappy)
    completed = gpupca.fit(data, 2, missing="impute").complete(data)
    assert type(completed) is type(data)
    assert_array_equal(host(completed)[~np.isnan(gappy)], gappy[~np.isnan(gappy)])
    assert_allclose(host(completed), CLEAN, 0, 0.5)
    assert np.isnan(host(data)).any()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_completed_frame_keeps_its_other_columns(library):
    make = pytest.importorskip(library).DataFrame
    columns = dict(zip(NAMES, GAPPY.T, strict=True))
    model = gpupca.fit(make(columns), 2, missing="drop")
    frame = make({"id": [f"s{row}" for row in range(200)], **dict(reversed(columns.items()))})
    if library == "pandas":
        frame.index = np.arange(200)[::-1] // 2
    completed = model.complete(frame)
    assert list(completed.columns) == list(frame.columns)
    assert completed["id"].equals(frame["id"])
    assert_allclose(completed[NAMES].to_numpy(), model.complete(GAPPY))
    assert np.isnan(frame["b"].to_numpy()).any()


def test_completing_a_frame_with_numbered_columns():
    frame = pytest.importorskip("pandas").DataFrame(GAPPY)
    model = gpupca.fit(frame, 2, missing="impute")
    assert_allclose(model.complete(frame).to_numpy(), model.complete(GAPPY))
