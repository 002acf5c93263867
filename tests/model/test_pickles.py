"""Moments and estimators, copied or pickled by this release or by an earlier one."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import assert_within_contract

X = np.sin(np.arange(120.0).reshape(30, 4) ** 2) * [4, 3, 2, 1]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copied_moments_cannot_be_changed_through_their_arrays(copied, dtype):
    values = X.astype(dtype)
    moments = copied(gpupca.Moments.of(values))
    with pytest.raises(ValueError, match="read-only"):
        moments.mean[...] = 7
    moments.covariance[...] = 7
    assert_allclose(moments.covariance, np.cov(values.T))
    assert_within_contract(gpupca.fit(moments, 2), values)


def test_moments_of_no_rows_can_be_pickled():
    empty = pickle.loads(pickle.dumps(gpupca.Moments.of(X[:0])))
    assert empty.merge(gpupca.Moments.of(X)).n_samples == len(X)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickles_of_release_0_1_0_still_work():
    """They hold Moments.of(X) in both types, PCA(2).fit(X) and PCA(2).partial_fit(X)."""
    PCA = pytest.importorskip("gpupca.sklearn", exc_type=ImportError).PCA
    old = pickle.loads(Path(__file__).with_name("estimators-0.1.0.pickle").read_bytes())
    twice = np.vstack([X, X])
    assert_within_contract(gpupca.fit(old["moments"].merge(gpupca.Moments.of(X)), 2), twice)
    assert_within_contract(gpupca.fit(old["moments32"], 2), X.astype(np.float32))
    assert_within_contract(old["partial"].partial_fit(X).model_, twice)
    new = PCA(2).fit(X)
    assert_allclose(old["fit"].transform(X), new.transform(X), atol=1e-9)
    assert_allclose(old["fit"].score_samples(X), new.score_samples(X))


def test_old_pickles_open_in_a_process_that_has_not_imported_gpupca():
    code = (
        "import pickle, sys; found = pickle.load(open(sys.argv[1], 'rb')); "
        "import gpupca; print(type(found) is getattr(gpupca, sys.argv[2]))"
    )
    for name, kind in [("model-named", "Model"), ("moments-factor", "Moments")]:
        path = Path(__file__).with_name("pickles-v1") / f"{name}.pickle"
        printed = subprocess.check_output([sys.executable, "-c", code, path, kind], text=True)
        assert printed.strip() == "True"


def through_public_names(thing):
    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("gpupca") or module in ("gpupca", "gpupca.sklearn")
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(pickle.dumps(thing))).load()


def test_new_pickles_name_nothing_private(place):
    data = place(X.astype(place.dtype))
    moments = through_public_names(gpupca.Moments.of(data))
    assert type(moments.mean) is type(data)
    model = gpupca.fit(moments, 2)
    assert_within_contract(model, X.astype(place.dtype))
    assert through_public_names(model.report) == model.report
    assert repr(through_public_names(model.summary())) == repr(model.summary())


def test_pickled_estimators_name_nothing_private():
    PCA = pytest.importorskip("gpupca.sklearn", exc_type=ImportError).PCA
    for estimator in (PCA(2).fit(X), PCA(0).fit(X), PCA(2).partial_fit(X)):
        assert through_public_names(estimator).score(X) == estimator.score(X)
    assert through_public_names(PCA(3)).n_components == 3


def test_a_pickled_error_keeps_its_fields_and_options():
    with pytest.raises(gpupca.NonFiniteError) as caught:
        gpupca.fit([[1, 2], [3, np.nan], [4, 4]])
    error = through_public_names(caught.value)
    assert (error.kind, error.place) == ("missing", "row 1, column 1")
    assert error.args == caught.value.args
    assert 'missing="drop"' in str(error)


def test_a_newer_pickle_is_refused(monkeypatch):
    moments = gpupca.Moments.of(X)
    newer = moments.__getstate__() | {"format_version": 99}
    monkeypatch.setattr(gpupca.Moments, "__getstate__", lambda self: newer)
    saved = pickle.dumps(moments)
    with pytest.raises(gpupca.InputError, match="Upgrade gpupca"):
        pickle.loads(saved)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickles_of_release_0_2_0_still_work():
    """Beside the models of `gappy` is what that release computed from them."""
    PCA = pytest.importorskip("gpupca.sklearn", exc_type=ImportError).PCA
    old = pickle.loads(Path(__file__).with_name("estimators-0.2.0.pickle").read_bytes())
    gappy = np.where(np.arange(120).reshape(30, 4) % 7 == 0, np.nan, X)
    for missing in ("impute", "mean"):
        assert_allclose(old[missing].transform(gappy), old[f"{missing} scores"], atol=1e-9)
    assert_allclose(old["impute"].complete(gappy), old["impute completed"], atol=1e-9)
    found = old["impute"].outliers(gappy[:20])
    assert_allclose(found.q / found.q_limit, old["impute q"], atol=1e-6)

    twice = np.vstack([X, X])
    assert_within_contract(gpupca.fit(old["moments"].merge(gpupca.Moments.of(X)), 2), twice)
    assert_within_contract(old["partial"].partial_fit(X).model_, twice)
    assert_allclose(old["fit"].transform(X), PCA(2).fit(X).transform(X), atol=1e-9)
