"""Lining a refit up with an earlier model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca import InputError
from tests.support import decaying, host

X = decaying(3000, 12, power=0.3, offset=3)
OLD = X[:200] + 0.2 * X.std(axis=0)
OPTIONS = [{}, {"scale": True}, {"whiten": True}, {"center": False}]


def pair(**options):
    return gpupca.fit(X, 6, **options), gpupca.fit(OLD, 6, **options)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_signs_follow_the_reference(options):
    model, reference = pair(**options)
    aligned = model.align(reference)
    flips = aligned.components / model.components
    assert {*flips.ravel()} == {-1, 1}
    assert_array_equal(aligned.explained_variance, model.explained_variance)
    assert ((aligned.transform(X) * reference.transform(X)).sum(axis=0) > 0).all()
    assert_allclose(aligned.reconstruct(X), model.reconstruct(X))
    assert model.principal_angles is None


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_procrustes_is_the_best_rotation_of_the_scores(options):
    linalg = pytest.importorskip("scipy.linalg")
    model, reference = pair(**options)
    own, target = model.transform(X), reference.transform(X)
    offset = target.mean(axis=0) if model.center else 0
    rotation, _ = linalg.orthogonal_procrustes(own, target - offset)
    aligned = model.align(reference, method="procrustes")
    assert_allclose(aligned.matrix, rotation, 0, 1e-9)
    assert_allclose(aligned.offset, offset, 0, 1e-9)
    assert_allclose(aligned.transform(X), own @ rotation + offset, 0, 1e-9)
    assert_allclose(aligned.inverse_transform(aligned.transform(X)), model.reconstruct(X))


def test_principal_angles():
    linalg = pytest.importorskip("scipy.linalg")
    model, reference = pair()
    expected = linalg.subspace_angles(model.components.T, reference.components.T)[::-1]
    assert_allclose(model.align(reference).principal_angles, expected, 1e-9)
    assert_allclose(model.align(reference, "procrustes").principal_angles, expected, 1e-9)
    assert f"{np.degrees(expected[-1]):.1f} degrees" in str(model.align(reference).report)
    assert model.align(model).principal_angles.max() < 1e-14
    assert len(model.align(reference.truncate(2)).principal_angles) == 2
    assert model.align(reference).truncate(2).principal_angles is None


def test_on_every_backend(place):
    rows = X.astype(np.float32)
    aligned = gpupca.fit(place(rows), 6).align(gpupca.fit(OLD, 6), "procrustes")
    model, reference = pair()
    expected = model.align(reference, "procrustes").transform(X)
    scores = aligned.transform(place(rows))
    assert type(scores) is type(aligned.matrix) is type(place(rows))
    assert_allclose(host(scores), expected, 0, 1e-3)


def test_columns_are_matched_by_name():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abcdefghijkl"))
    old = pandas.DataFrame(OLD, columns=frame.columns)
    scores = gpupca.fit(frame, 6).align(gpupca.fit(old.iloc[:, ::-1], 6), "procrustes")
    model, reference = pair()
    assert_allclose(scores.transform(frame), model.align(reference, "procrustes").transform(X))
    with pytest.raises(InputError, match=r"lacks the columns \['a'\]"):
        gpupca.fit(frame, 6).align(gpupca.fit(old.rename(columns={"a": "z"}), 6))


def test_both_results_can_be_kept(tmp_path):
    model, reference = pair()
    aligned = model.align(reference)
    aligned.save(tmp_path / "m.npz")
    loaded = gpupca.load(tmp_path / "m.npz")
    assert_array_equal(loaded.components, aligned.components)
    assert_array_equal(loaded.principal_angles, aligned.principal_angles)
    turned = model.align(reference, "procrustes")
    assert_array_equal(pickle.loads(pickle.dumps(turned)).transform(X), turned.transform(X))


@pytest.mark.parametrize(
    ("reference", "method", "words"),
    [
        (lambda: X, "signs", "Give a Model"),
        (lambda: gpupca.fit(X[:, :5]), "signs", "it has 5"),
        (lambda: gpupca.fit(X), "varimax", "method must be"),
        (lambda: gpupca.fit(X, 3), "procrustes", r"truncate\(3\)"),
        (lambda: gpupca.fit(X, 6, whiten=True), "procrustes", "whiten=True"),
        (lambda: gpupca.fit(X, 6, center=False), "procrustes", "center=False"),
    ],
)
def test_bad_input(reference, method, words):
    with pytest.raises(InputError, match=words):
        gpupca.fit(X, 6).align(reference(), method)


def test_other_columns_of_the_same_rows_are_refused():
    with pytest.raises(InputError, match="different columns"):
        gpupca.fit(X, columns=[0, 1]).align(gpupca.fit(X, columns=[1, 2]))
