"""A column of vectors in memory."""

import numpy as np
import pytest

import gpupca
from gpupca import GpupcaWarning, InputError
from tests.support import assert_same_model, decaying, peak_bytes

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pytest.importorskip("narwhals")

X = decaying(200, 12, np.float32)


def arrow(rows, kind=pa.list_):
    cells = pa.array(np.concatenate([row for row in rows if row is not None]))
    sizes = np.array([0 if row is None else len(row) for row in rows])
    offsets = np.r_[0, sizes.cumsum()]
    nulls = pa.array([row is None for row in rows])
    if kind is pa.list_view:
        return pa.ListViewArray.from_arrays(offsets[:-1], sizes, cells, mask=nulls)
    return pa.ListArray.from_arrays(offsets, cells, mask=nulls).cast(kind(cells.type))


def fixed(rows):
    return pa.FixedSizeListArray.from_arrays(np.ravel(rows), len(rows[0]))


RAGGED = {
    "pandas": lambda rows: pd.Series(list(rows)),
    "pandas on Arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(arrow(rows))),
    "polars": lambda rows: pl.Series(arrow(rows)),
    "list": arrow,
    "large_list": lambda rows: arrow(rows, pa.large_list),
    "list_view": lambda rows: arrow(rows, pa.list_view),
    "chunked": lambda rows: pa.chunked_array([arrow(rows)[:70], arrow(rows)[70:]]),
}
COLUMNS = RAGGED | {
    "fixed_size_list": lambda rows: fixed([rows[-1], *rows])[1:],
    "polars array": lambda rows: pl.Series(fixed(rows)),
    "tensor": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(rows)),
}


def frame_of(column, **others):
    columns = {"id": np.arange(len(column)), "text": ["a"] * len(column), "e": column, **others}
    if isinstance(column, pd.Series):
        return pd.DataFrame(columns)
    return pl.DataFrame(columns) if isinstance(column, pl.Series) else pa.table(columns)


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_alone_or_in_a_frame(kind, dtype):
    values = (50 * X).astype(dtype)
    expected = gpupca.fit(values, 3)
    scores = expected.transform(values)
    column = COLUMNS[kind](values)
    for data in (column, frame_of(column)):
        model = gpupca.fit(data, 3)
        assert_same_model(model, expected, 1e-5)
        assert model.components.dtype == expected.components.dtype
        np.testing.assert_allclose(
            np.asarray(model.transform(data)), scores, atol=1e-3, strict=True
        )


@pytest.mark.parametrize("kind", RAGGED)
@pytest.mark.parametrize(("odd", "words"), [(None, "no values"), (X[0, :5], "5 values")])
def test_an_odd_vector_is_named(kind, odd, words):
    frame = frame_of(RAGGED[kind]([*X[:150], odd, *X[150:]]))
    for call in (gpupca.fit, gpupca.fit(X).transform):
        with pytest.raises(InputError, match=f"'e' in row 150 has {words}"):
            call(frame)


@pytest.mark.parametrize("kind", ["pandas", "polars", "list"])
def test_the_column_is_chosen_by_name_where_there_is_doubt(kind):
    column = COLUMNS[kind](X)
    expected = gpupca.fit(X, 3)
    frame = frame_of(column, other=COLUMNS[kind](X[::-1] ** 2))
    with pytest.raises(InputError, match="list column 'e' and also 'other'"):
        gpupca.fit(frame)
    assert_same_model(gpupca.fit(frame, 3, columns="e"), expected, 1e-5)
    with pytest.raises(InputError, match="list column"):
        gpupca.fit(frame, columns=["e", "id"])
    with pytest.warns(GpupcaWarning, match="beside an embedding.*'rank'"):
        assert_same_model(gpupca.fit(frame_of(column, rank=X[:, 0]), 3), expected, 1e-5)
    measured = frame_of(column, **dict(zip("abcd", X.T, strict=False)))
    with pytest.raises(InputError, match="list column 'e' and also 'a'"):
        gpupca.fit(measured)
    assert gpupca.fit(measured, columns=["a", "b"]).feature_names == ("a", "b")


def test_a_null_within_a_vector_is_missing_and_long_integers_keep_their_digits():
    small = (1000 * X).astype(np.int64)
    rows = (small + 2**60).tolist()
    rows[5][3] = None
    expected = gpupca.fit(np.delete(small, 5, axis=0)).explained_variance
    for column in (pa.array(rows), pd.Series(rows)):
        np.testing.assert_allclose(gpupca.fit(column, missing="drop").explained_variance, expected)


def test_python_objects_are_told_from_rows_and_tags():
    model = gpupca.fit(pd.Series(list(X)).to_numpy(), 3)
    assert_same_model(model, gpupca.fit(X, 3), 1e-5)
    with pytest.raises(InputError, match="'e' in row 0 has no values"):
        gpupca.fit(pd.DataFrame({"e": [None] * 300 + list(X)}))
    frame = pd.DataFrame({"tags": [[]] + [[1]] * 199, "a": X[:, 0], "b": X[:, 1]})
    with pytest.raises(InputError, match="list column 'tags' and also 'a'"):
        gpupca.fit(frame)
    assert gpupca.fit(frame, columns=["a", "b"]).transform(frame.iloc[1]).shape == (2,)


def test_pandas_keeps_its_index():
    frame = pd.DataFrame({"e": X.tolist()}, index=np.arange(200)[::-1])
    weights = pd.Series(np.arange(200.0))
    model = gpupca.fit(frame, 3, weights=weights)
    assert_same_model(model, gpupca.fit(X.astype(float), 3, weights=weights.to_numpy()[::-1]))
    assert model.transform(frame).index.equals(frame.index)


@pytest.mark.parametrize("kind", ["pandas", "polars", "chunked", "lazy"])
def test_under_a_memory_limit(kind):
    values = decaying(12_000, 128, np.float32)
    frame = frame_of(COLUMNS["polars" if kind == "lazy" else kind](values))
    data = frame.lazy() if kind == "lazy" else frame
    gpupca.fit(frame[:200], 3)  # imports take memory too
    model, peak = peak_bytes(gpupca.fit, data, 3, memory="3MB")
    assert peak < 3e6
    assert_same_model(model, gpupca.fit(values, 3), 1e-4)


def test_completing_a_column_of_vectors_says_to_pass_an_array():
    model = gpupca.fit(X, 2)
    gappy = X.copy()
    gappy[3, 4] = np.nan
    with pytest.raises(InputError, match="Pass the vectors as an array"):
        model.complete(pd.DataFrame({"embedding": list(gappy)}))
