"""`inverse_transform` of scores that have names, for a model and for a rotation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import decaying

pd = pytest.importorskip("pandas")
FRAME = pd.DataFrame(decaying(50, 6) + 3, columns=list("abcdef"))


@pytest.fixture(params=["model", "whitened", "varimax", "promax"])
def owner(request):
    model = gpupca.fit(FRAME, 3, scale=True, whiten=request.param == "whitened")
    return model.rotate(request.param) if request.param.endswith("max") else model


@pytest.mark.parametrize("places", [[1], [2, 0], [2, 0, 1]], ids=str)
def test_absent_scores_are_zero(owner, places):
    scores = owner.transform(FRAME)
    expected = owner.inverse_transform(scores.to_numpy() * np.isin(range(3), places))
    some = scores.iloc[:, places]
    assert_allclose(owner.inverse_transform(some.assign(label="x")), expected)
    assert_allclose(owner.inverse_transform(some.iloc[4]), expected[4])
    assert_allclose(owner.inverse_transform(some.to_records(index=False)), expected)
    assert_allclose(owner.inverse_transform(list(some.itertuples())), expected)
    assert_allclose(pd.concat(owner.inverse_transform([some[:9], some[9:]])), expected)


@pytest.mark.parametrize("kind", ["csv", "polars", "xarray", "dask.dataframe"])
def test_every_named_input_is_matched(owner, kind, tmp_path):
    scores = owner.transform(FRAME)
    expected = owner.inverse_transform(scores.to_numpy() * [1, 0, 1])
    some = scores.iloc[:, [2, 0]]
    if kind == "csv":
        pytest.importorskip("pyarrow")
        some.to_csv(tmp_path / "scores.csv", index=False)
        given = tmp_path / "scores.csv"
    elif kind == "polars":
        given = pytest.importorskip(kind).DataFrame(some.to_dict("list"))
    elif kind == "xarray":
        given = pytest.importorskip(kind).DataArray(some)
    else:
        given = pytest.importorskip(kind).from_pandas(some, npartitions=2)
    assert_allclose(np.asarray(owner.inverse_transform(given)), expected)


def test_scores_of_other_components_are_refused():
    model = gpupca.fit(FRAME, 3)
    rotation = model.rotate()
    scores = model.transform(FRAME)
    for owner, given in [
        (model, rotation.transform(FRAME)),
        (model, rotation.transform(FRAME).iloc[0]),
        (rotation, scores),
        (model.truncate(1), scores[["PC2"]]),
    ]:
        with pytest.raises(gpupca.InputError, match="not of these components"):
            owner.inverse_transform(given)


def test_other_names_go_by_position_and_later_scores_are_ignored():
    model = gpupca.fit(FRAME, 3)
    scores = model.transform(FRAME)
    renamed = scores.set_axis(list("zyx"), axis=1)
    assert_allclose(model.inverse_transform(renamed), model.reconstruct(FRAME))
    first = model.truncate(1)
    assert_allclose(first.inverse_transform(scores), first.reconstruct(FRAME))


@pytest.mark.parametrize("method", ["varimax", "promax"])
@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"center": False}])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-4)])
def test_a_rotation_inverts_to_the_reconstruction(method, options, dtype, tolerance):
    images = FRAME.to_numpy(dtype).reshape(50, 2, 3)
    model = gpupca.fit(images, 3, feature_axes=2, **options)
    rotation = pickle.loads(pickle.dumps(model.rotate(method)))
    rows = rotation.inverse_transform(rotation.transform(images))
    assert rows.dtype == dtype
    assert_allclose(rows, model.reconstruct(images), 0, tolerance)
