"""Moments and estimators, copied or pickled by this release or by 0.1.0."""

import copy
import pickle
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
