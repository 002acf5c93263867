"""Dataframes: names are kept and matched, and results come back in kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import assert_same_model, decaying

pd, pl, pa = (pytest.importorskip(name) for name in ("pandas", "polars", "pyarrow"))

X = decaying(40, 3)
COLUMNS = dict(zip("abc", X.T, strict=True))


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def frame(request):
    return request.param


def names_of(table):
    return list(getattr(table, "column_names", None) or table.columns)


def values_of(table):
    return np.column_stack([table[name] for name in names_of(table)])


def test_names_are_kept_and_results_come_back_in_kind(frame):
    data = frame(COLUMNS)
    model = gpupca.fit(data, 2)
    assert_same_model(model, gpupca.fit(X, 2))
    assert model.feature_names == model.labelled_loadings().rows == ("a", "b", "c")
    scores = model.transform(data)
    rebuilt = model.inverse_transform(scores)
    assert type(scores) is type(rebuilt) is type(data)
    assert (names_of(scores), names_of(rebuilt)) == (["PC1", "PC2"], ["a", "b", "c"])
    assert_allclose(values_of(scores), model.transform(X))
    assert_allclose(values_of(rebuilt), model.reconstruct(X))


def test_columns_are_matched_by_name(frame):
    model = gpupca.fit(frame(COLUMNS), 2)
    shuffled = frame({"id": ["x"] * 40, **dict(reversed(COLUMNS.items()))})
    scores = model.transform(shuffled)
    assert_allclose(values_of(scores), model.transform(X))
    swapped = frame({name: np.asarray(scores[name]) for name in ("PC2", "PC1")})
    assert_allclose(values_of(model.inverse_transform(swapped)), model.reconstruct(X))
    with pytest.raises(gpupca.InputError, match=r"lacks the columns \['b'\]"):
        model.transform(frame({"a": X[:, 0], "B": X[:, 1], "c": X[:, 2]}))


def test_batches_and_moments_are_matched_by_name(frame):
    first, second = frame(COLUMNS), frame(dict(reversed(COLUMNS.items())))
    expected = gpupca.fit(np.vstack([X, X]))
    assert_same_model(gpupca.fit(iter([first, second])), expected)
    assert_same_model(
        gpupca.fit(gpupca.Moments.of(first).merge(gpupca.Moments.of(second))), expected
    )


def test_a_pandas_index_and_a_single_row():
    data = pd.DataFrame(COLUMNS, index=pd.Index([f"r{i // 2}" for i in range(40)], name="sample"))
    model = gpupca.fit(data, 2)
    assert model.transform(data).index.identical(data.index)
    assert_allclose(model.transform(data.iloc[3][::-1]), model.transform(X[3]))
    assert model.labelled_loadings().to_pandas().loc["b", "PC2"] == model.loadings[1, 1]
    assert_same_model(gpupca.fit(data, scale=data.std()[::-1]), gpupca.fit(data, scale=True))
    unnamed = pd.DataFrame(X)
    assert_allclose(gpupca.fit(unnamed, 2).transform(unnamed[[2, 0, 1]]), model.transform(X))


def test_a_lazy_polars_frame():
    lazy = pl.DataFrame(COLUMNS).lazy()
    assert_allclose(gpupca.fit(lazy).transform(lazy).collect(), gpupca.fit(X).transform(X))


@pytest.mark.parametrize("label", [["oak"] * 40, np.arange(40)[::-1]])
def test_a_label_is_left_out_with_a_warning(frame, label):
    with pytest.warns(gpupca.GpupcaWarning, match="labels.*'tree_id'.*columns="):
        model = gpupca.fit(frame(COLUMNS | {"tree_id": label}))
    assert_same_model(model, gpupca.fit(X))


@pytest.mark.parametrize("column", [{"age": np.arange(6, 46)}, {"Subject": np.arange(40) // 2}])
def test_a_doubtful_numeric_column_is_kept(frame, column):
    with pytest.warns(gpupca.GpupcaWarning, match="used as a variable"):
        assert gpupca.fit(frame(column | COLUMNS)).feature_names == (*column, *COLUMNS)


def test_numbers_stored_as_text_are_named(frame):
    with pytest.raises(gpupca.InputError, match=r"\['lead'\].*Leave them out"):
        gpupca.fit(frame(COLUMNS | {"lead": ["0.5", "n.d."] * 20}))


def test_a_model_without_names_takes_every_column():
    data = pd.DataFrame({"id": np.arange(40)} | COLUMNS)
    model = gpupca.fit(data.to_numpy(), 2)
    assert_allclose(model.transform(data), model.transform(data.to_numpy()))


def test_a_first_column_of_nullable_floats(frame):
    data = frame({"x": [0.5, None, 4.0, 1.0], "y": [1, 5, 2, 3]})
    data = data.convert_dtypes() if frame is pd.DataFrame else data
    assert gpupca.fit(data, 1, missing="drop").feature_names == ("x", "y")


def test_the_estimator_uses_every_column():
    estimators = pytest.importorskip("gpupca.sklearn")
    data = pd.DataFrame({"id": np.arange(40)} | COLUMNS)
    assert estimators.PCA(2).fit(data).components_.shape == (2, 4)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_gap_gets_the_same_error_as_in_an_array(frame, gap):
    with pytest.raises(gpupca.InputError, match=r"Missing value \(NaN\) at row 2, column 'b'"):
        gpupca.fit(frame({"a": [1, 2, 4], "b": [1.0, 5.0, gap]}))


def test_mixed_and_nullable_types(frame):
    columns = {"flag": [True, False, True, None], "count": [1, 5, 2, 3], "x": [0.5, 0.25, 4.0, 1.0]}
    data = frame(columns).convert_dtypes() if frame is pd.DataFrame else frame(columns)
    assert_same_model(
        gpupca.fit(data, 2, missing="drop"), gpupca.fit([[1, 1, 0.5], [0, 5, 0.25], [1, 2, 4]], 2)
    )
    assert (
        gpupca.fit(frame({k: v.astype("f4") for k, v in COLUMNS.items()})).components.dtype == "f4"
    )


def test_names_stay_text_in_the_notebook_repr():
    html = gpupca.fit(pd.DataFrame({"<script>": X[:, 0], "a&b": X[:, 1]}))._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html
    assert "cumulative proportion" in html
