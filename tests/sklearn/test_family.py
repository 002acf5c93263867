"""TruncatedSVD and IncrementalPCA, and all three estimators in ONNX."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn import decomposition
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from gpupca import InputError
from gpupca.sklearn import PCA, IncrementalPCA, TruncatedSVD
from tests.support import decaying, host

X = decaying(300, 8, offset=3)
SHARED = ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_")


def assert_same(ours, theirs, names):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-10, err_msg=name)


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
@pytest.mark.parametrize("estimator", [TruncatedSVD(), IncrementalPCA()], ids=repr)
def test_check_estimator(estimator):
    estimator_checks.check_estimator(estimator, on_skip=None)
    name = type(estimator).__name__
    estimator_checks.check_param_validation(name, estimator)
    estimator_checks.check_set_output_transform_pandas(name, estimator)
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize("ours", [TruncatedSVD, IncrementalPCA])
def test_the_arguments_are_the_originals(ours):
    theirs = getattr(decomposition, ours.__name__)
    assert ours().get_params() == theirs().get_params() | {"device": "auto"}


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_truncated_svd_is_exact(kind):
    ours = TruncatedSVD(3)
    theirs = decomposition.TruncatedSVD(3, algorithm="arpack", random_state=0)
    scores = ours.fit_transform(kind(X))
    assert_allclose(scores, theirs.fit_transform(X), 0, 1e-9)
    assert_same(ours, theirs, SHARED)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


def test_the_variance_along_a_large_mean_keeps_its_digits(place):
    rows = (X + 300).astype(np.float32)
    ours = TruncatedSVD(2).fit(place(rows))
    truth = (rows.astype(float) @ host(ours.components_).T).var(axis=0)
    assert type(ours.explained_variance_) is type(place(rows))
    assert_allclose(host(ours.explained_variance_), truth, 1e-3)


def test_incremental_pca_drops_nothing_between_batches():
    ours = IncrementalPCA(3, batch_size=20).fit(X[:100])
    for batch in np.array_split(X[100:], 9):
        ours.partial_fit(batch)
    exact = decomposition.PCA(3).fit(X)
    assert_same(ours, exact, (*SHARED, "mean_", "noise_variance_"))
    theirs = decomposition.IncrementalPCA(3, batch_size=20).fit(X)
    assert_same(ours, theirs, ("var_", "mean_", "n_samples_seen_", "batch_size_", "n_components_"))
    assert not np.allclose(theirs.explained_variance_, exact.explained_variance_, 1e-4)
    assert_same(ours.fit(X[:50]), decomposition.PCA(3).fit(X[:50]), SHARED)


def test_the_first_batch_sets_the_default_count():
    for kind in (IncrementalPCA, decomposition.IncrementalPCA):
        assert kind().partial_fit(X[:5]).partial_fit(X[5:]).n_components_ == 5
        assert kind(batch_size=6).fit(X).n_components_ == 6


def test_a_copy_and_a_refused_batch_change_nothing():
    ours = IncrementalPCA(2).partial_fit(X[:100])
    copy.copy(ours).partial_fit(X[100:])
    with pytest.raises(InputError, match="NaN"):
        ours.partial_fit(X * np.nan)
    assert_same(ours, decomposition.PCA(2).fit(X[:100]), SHARED)


@pytest.mark.parametrize("kind", [TruncatedSVD, IncrementalPCA])
def test_a_pickle_names_only_public_classes(kind):
    fitted = kind(3).fit(X)
    saved = pickle.dumps(fitted)
    assert b"gpupca.sklearn._" not in saved
    assert b"gpupca._" not in saved
    assert_same(pickle.loads(saved), fitted, SHARED)


ESTIMATORS = [
    PCA(3),
    PCA(0.9, whiten=True, scale=True),
    IncrementalPCA(3, whiten=True),
    TruncatedSVD(3),
    make_pipeline(StandardScaler(), PCA(4), TruncatedSVD(2)),
]


def onnx_scores(estimator, rows):
    skl2onnx = pytest.importorskip("skl2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = skl2onnx.to_onnx(estimator, rows[:1])
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(None, {"X": rows})[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: repr(each)[:40])
def test_onnxruntime_gives_the_same_scores(estimator, dtype):
    rows = (100 * X).astype(dtype)
    expected = estimator.fit(rows).transform(rows)
    scores = onnx_scores(estimator, rows)
    assert scores.dtype == (np.float64 if dtype == np.float64 else np.float32)
    assert_allclose(scores, expected, 0, (1e-12 if dtype == np.float64 else 1e-5) * expected.max())


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
def test_onnx_keeps_edits_a_large_mean_and_a_null_component():
    rows = (np.column_stack([X[:, :3], X[:, 0]]) + 1e4).astype(np.float32)
    pca = PCA(whiten=True).fit(rows)
    pca.components_[0] *= -1
    assert_allclose(onnx_scores(pca, rows), pca.transform(rows), 0, 1e-5)
