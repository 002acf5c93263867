"""Whatever has labels is matched by them, or stops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import assert_same_model, decaying

pd = pytest.importorskip("pandas")
pytest.importorskip("narwhals")

X = decaying(40, 3)
FRAME = pd.DataFrame(X, [f"r{i}" for i in range(40)], list("abc"))
WEIGHTS = pd.Series(np.arange(40.0), FRAME.index)


def as_reader(frame):
    table = pytest.importorskip("pyarrow").Table.from_pandas(frame, preserve_index=False)
    return table.to_reader(max_chunksize=15)


def as_dask(frame):
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3, sort=False)


def as_records(frame):
    return frame.to_records(index=False)


def as_data_array(frame):
    return pytest.importorskip("xarray").DataArray(frame)


def as_series_rows(frame):
    return [row for _, row in frame.iterrows()]


@pytest.mark.parametrize("kind", [as_reader, as_dask, as_records, as_data_array, as_series_rows])
def test_named_columns_in_another_order(kind):
    model = gpupca.fit(kind(FRAME), 2)
    assert model.feature_names == ("a", "b", "c")
    assert_same_model(model, gpupca.fit(X, 2))
    shuffled = FRAME[["c", "a", "b"]]
    scores = model.transform(kind(shuffled))
    if kind is as_reader:
        scores = np.vstack([batch.to_pandas() for batch in scores])
    assert_allclose(np.asarray(scores), model.transform(X))
    assert_allclose(model.outliers(kind(shuffled)).q, model.outliers(X).q)
    with pytest.raises(gpupca.InputError, match=r"lacks the columns \['b'\]"):
        model.outliers(kind(FRAME.rename(columns={"b": "B"})))


@pytest.mark.parametrize("kind", [as_dask, as_records, as_data_array])
def test_named_batches_in_another_order(kind):
    batches = [kind(FRAME[:20]), kind(FRAME[20:][["c", "a", "b"]])]
    assert_same_model(gpupca.fit(batches), gpupca.fit(X))


def test_one_labelled_row():
    model = gpupca.fit(FRAME, 2)
    shuffled = FRAME[["c", "a", "b"]]
    named_tuple = list(shuffled.itertuples())[3]
    for row in (shuffled.iloc[3], as_records(shuffled)[3], named_tuple, pd.Series(X[3])):
        assert_allclose(model.transform(row), model.transform(X[3]))
    with pytest.raises(gpupca.InputError, match=r"row lacks the columns \['b'\]"):
        model.transform(pd.Series(X[3], list("aBc")))
    with pytest.raises(gpupca.InputError, match=r"row repeats \['a'\]"):
        model.transform(pd.Series([1.0, 2, 3, 4], list("abca")))
    assert_allclose(model.transform(as_data_array(shuffled)[3]), model.transform(X[3]))


def test_a_covariance_and_its_mean_in_any_order():
    shuffled = FRAME.cov().loc[["b", "c", "a"]]
    model = gpupca.from_covariance(shuffled, mean=FRAME.mean()[::-1], n_samples=40)
    assert_same_model(model, gpupca.fit(X))
    with pytest.raises(gpupca.InputError, match=r"index lacks the columns \['b'\]"):
        gpupca.from_covariance(shuffled.rename(index={"b": "B"}))
    with pytest.raises(gpupca.InputError, match=r"mean lacks the columns \['a'\]"):
        gpupca.from_covariance(shuffled, mean=FRAME.mean().rename({"a": "A"}))
    with pytest.raises(gpupca.InputError, match=r"scale lacks the columns \['a'\]"):
        gpupca.fit(FRAME, scale=FRAME.std().rename({"a": "A"}))


def test_weights_follow_the_index():
    expected = gpupca.fit(X, weights=WEIGHTS.to_numpy())
    for data in (FRAME, FRAME[::-1], [FRAME[25:], FRAME[:25]]):
        assert_same_model(
            gpupca.fit(data, weights=WEIGHTS.sample(frac=1, random_state=0)), expected
        )
    assert_same_model(gpupca.fit(iter([FRAME[:25], FRAME[25:]]), weights=WEIGHTS), expected)
    assert_same_model(gpupca.fit(X, weights=WEIGHTS), expected)
    assert_same_model(gpupca.fit(gpupca.Moments.of(FRAME, weights=WEIGHTS[::-1])), expected)
    repeated = [0, 1] * 20
    assert_same_model(
        gpupca.fit(FRAME.set_axis(repeated), weights=WEIGHTS.set_axis(repeated)), expected
    )
    assert_same_model(
        gpupca.fit(FRAME[5:], weights=WEIGHTS), gpupca.fit(X[5:], weights=np.arange(5, 40))
    )


@pytest.mark.parametrize(
    ("data", "weights"),
    [
        (lambda: FRAME, WEIGHTS.reset_index(drop=True)),
        (lambda: FRAME.set_axis([0, 1] * 20), WEIGHTS.set_axis([1, 0] * 20)),
        (lambda: iter([FRAME]), WEIGHTS[::-1]),
    ],
)
def test_weights_that_cannot_be_aligned(data, weights):
    with pytest.raises(gpupca.InputError, match=r"by their index.*to_numpy"):
        gpupca.fit(data(), weights=weights)
