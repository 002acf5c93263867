"""gpupca.sklearn.PCA, beyond what scikit-learn's own PCA tests ask."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
import weakref

import array_api_compat as compat
import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("sklearn")

from scipy import sparse, stats
from sklearn import decomposition
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import gpupca
from gpupca import InputError
from gpupca.sklearn import PCA
from tests.support import calls_to

ARRAYS = "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_".split()  # noqa: SIM905


def data(n=60, p=6, rank=3, seed=0):
    rng = np.random.default_rng(seed)
    return 3 * rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p)) + rng.normal(5, 1, (n, p))


def assert_same_fit(ours, theirs, tolerance=1e-9):
    for name in (*ARRAYS, "noise_variance_", "n_components_", "n_samples_", "n_features_in_"):
        assert_allclose(
            getattr(ours, name), getattr(theirs, name), tolerance, tolerance, err_msg=name
        )
    for name in ARRAYS:
        assert getattr(ours, name).dtype == getattr(theirs, name).dtype


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
@pytest.mark.parametrize("pca", [PCA(), PCA(whiten=True, scale=True)], ids=repr)
def test_check_estimator(pca):
    estimator_checks.check_estimator(pca, on_skip=None)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
        "check_param_validation",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_checks_that_check_estimator_leaves_out(check):
    getattr(estimator_checks, check)("PCA", PCA())


@pytest.mark.parametrize("wanted", [None, 0, 2, 0.9, "mle"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-9), ("i8", 1e-9), ("f4", 1e-3)])
def test_agrees_with_scikit_learn(wanted, dtype, tolerance):
    X = data().astype(dtype)
    ours, theirs = PCA(wanted).fit(X), decomposition.PCA(wanted, svd_solver="full").fit(X)
    assert_same_fit(ours, theirs, tolerance)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    for method in ("transform", "score_samples"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), tolerance, tolerance)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), tolerance, tolerance)
    assert_allclose(ours.get_precision(), theirs.get_precision(), tolerance, tolerance)
    results = ours.transform(X), ours.score_samples(X), ours.get_covariance(), ours.get_precision()
    assert {result.dtype for result in results} == {ours.components_.dtype}


def test_takes_every_argument_of_scikit_learn_with_its_default():
    assert PCA().get_params().items() > decomposition.PCA().get_params().items()


@pytest.mark.parametrize("seed", range(30))
def test_mle_agrees_with_scikit_learn_in_any_units(seed):
    X = data(25, 12, seed % 11, seed) + np.random.default_rng(seed).normal(0, seed / 3, (25, 12))
    rank = decomposition.PCA("mle").fit(X).n_components_
    assert [PCA("mle").fit(X * unit).n_components_ for unit in (1e-20, 1, 1e20)] == [rank] * 3


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_mle_does_not_count_rounding_as_signal(dtype):
    X = data(200, 3) @ np.random.default_rng(1).normal(size=(3, 10)) + 1e3
    assert PCA("mle").fit(X.astype(dtype)).n_components_ == 3
    assert PCA("mle").fit(np.ones((5, 3), dtype)).n_components_ == 1


@pytest.mark.parametrize("k", [0, 2, 6])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("scale", [False, True])
def test_likelihood_is_that_of_the_covariance_in_the_units_of_the_data(k, whiten, scale):
    X, new = data(), data(seed=1)
    pca = PCA(k, whiten=whiten, scale=scale).fit(X)
    covariance = pca.get_covariance()
    assert_allclose(covariance @ pca.get_precision(), np.eye(6), atol=1e-12)
    assert_allclose(np.sum(np.diag(covariance - np.cov(X.T)) / pca.scale_**2), 0, atol=1e-10)
    expected = stats.multivariate_normal(X.mean(axis=0), covariance).logpdf(new)
    assert_allclose(pca.score_samples(new), expected)
    assert_allclose(pca.score_samples(sparse.csr_array(new)), expected)


@pytest.mark.parametrize(
    ("X", "k"), [(X, k) for X in (data(4, 6), data()[:, [0, 1, 2, 2]]) for k in (3, 4)]
)
def test_a_singular_covariance_has_no_precision_or_density(X, k):
    pca = PCA(k).fit(X)
    assert_allclose(pca.get_covariance(), np.cov(X.T), atol=1e-10)
    assert pca.score(X) == -np.inf
    with pytest.raises(InputError, match="singular"):
        pca.get_precision()


def test_no_components_reconstruct_the_mean():
    pca = PCA(0)
    assert_allclose(pca.inverse_transform(pca.fit_transform(data())) - data().mean(0), 0, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_variances_outside_float32_stay_in_float64(unit):
    variances = PCA(2).fit(np.float32(data() * unit)).explained_variance_
    assert_allclose(variances, PCA(2).fit(data()).explained_variance_ * unit**2, 1e-4)


@pytest.mark.parametrize("wanted", [None, 0, 2, 0.9, "mle"])
@pytest.mark.parametrize("kind", [np.asarray, np.float32, sparse.csr_array])
def test_partial_fit_equals_fit(wanted, kind):
    X, pca = data(), PCA(wanted, scale=True, whiten=True)
    for batch in np.split(X, [1, 2, 30, 31, 59]):
        pca = pickle.loads(pickle.dumps(pca.partial_fit(kind(batch))))
        if pca.n_samples_seen_ >= 30:
            whole = clone(pca).fit(kind(X[: pca.n_samples_seen_]))
            assert_same_fit(pca, whole, 1e-3 if kind is np.float32 else 1e-9)
    assert pca.n_samples_ == 60


def test_partial_fit_solves_only_when_asked():
    pca = PCA(3).partial_fit(data()[:2])
    with pytest.raises(NotFittedError, match="n_samples=2"):
        pca.transform(data())
    with calls_to(gpupca.Model, "__init__") as models:
        for row in data():
            pca.partial_fit(row[None])
        assert not models
        assert pca.transform(data()).shape == (60, len(pca.components_))
        assert models
        models.clear()
        pca.transform(data())
        assert not models


@pytest.mark.parametrize("first", [2, 4, 7, 40])
@pytest.mark.parametrize("scale", [False, True])
def test_partial_fit_continues_from_a_fit_of_all_components(first, scale):
    X = data()
    pca = PCA(scale=scale).fit(X[:first]).partial_fit(X[first:])
    assert_same_fit(pca, PCA(scale=scale).fit(X))
    assert_same_fit(pca.fit(X[:9]), PCA(scale=scale).fit(X[:9]))


def test_partial_fit_never_forgets_the_rows_of_a_truncated_fit():
    with pytest.raises(InputError, match="cannot continue"):
        PCA(2).fit(data()).partial_fit(data())


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "bad",
    [{"n_components": 7}, {"n_components": True}, {"device": "tpu"}, {"scale": [1, 2]}],
    ids=str,
)
def test_bad_parameters_are_refused_at_once(method, bad):
    pca = PCA(**bad)
    with pytest.raises(InputError, match=next(iter(bad))):
        getattr(pca, method)(data())
    assert vars(pca).keys() == pca.get_params().keys()


@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "score"])
@pytest.mark.parametrize("gap", [np.nan, np.inf, np.ma.masked], ids=str)
def test_a_gap_is_located_and_changes_nothing(method, gap):
    pca, X = PCA(2).partial_fit(data()), np.ma.array(data(seed=1))
    X[7, 3] = gap
    words = r"row 7, column 3\. This estimator takes no NaN.*SimpleImputer"
    with pytest.raises(InputError, match=words):
        getattr(pca, method)(X)
    assert_same_fit(pca, PCA(2).fit(data()))


def test_scale_is_matched_to_a_dataframe_by_name():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(data(), columns=list("abcdef"))
    assert_allclose(PCA(scale=frame.std()[::-1]).fit(frame).scale_, frame.std())


EDITS = [
    "pca.components_[0] *= -1",
    "pca.components_ *= -1",
    "pca.components_ = pca.components_[::-1]",
    "pca.components_[abs(pca.components_) < 0.3] = 0",
    "pca.mean_[1] += 2",
    "pca.mean_ = np.zeros(6, int)",
    "pca.explained_variance_ += 1",
    "pca.explained_variance_ratio_ *= 100",
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-9), ("f4", 1e-3)])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_transform_follows_an_edit_as_in_scikit_learn(edit, whiten, dtype, tolerance):
    X = data().astype(dtype)
    ours = PCA(2, whiten=whiten).fit(X)
    theirs = decomposition.PCA(2, whiten=whiten).fit(X)
    scores = ours.transform(X)
    for pca in (ours, theirs):
        exec(edit, {"pca": pca, "np": np})
    for pca in (ours, pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        for name in ARRAYS:
            assert_allclose(getattr(pca, name), getattr(theirs, name), tolerance, tolerance)
        assert_allclose(pca.transform(X), theirs.transform(X), tolerance, tolerance)
        expected = theirs.inverse_transform(scores)
        assert_allclose(pca.inverse_transform(scores), expected, tolerance, tolerance)
    assert_allclose(ours.fit(X).transform(X), scores)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_flipped_sign_reaches_the_model_and_can_be_undone(library):
    X = pytest.importorskip(library).asarray(data())
    pca = PCA(2).fit(X)
    scores, likelihood = np.asarray(pca.transform(X)), pca.score(X)
    first = pca.components_[0]
    for sign in (-1, 1):
        first *= -1
        assert_allclose(np.asarray(pca.transform(X)), scores * [sign, 1])
        assert_allclose(np.asarray(pca.model_.transform(X)), scores * [sign, 1])
        assert_allclose(pca.score(X), likelihood)


def test_what_cannot_follow_an_edit_says_so():
    pca = PCA(2).fit(data())
    with pytest.raises(InputError, match="n_components"):
        pca.components_ = pca.components_[:1]
    pca.components_[0] *= 2
    for method in (pca.get_covariance, pca.get_precision, lambda: pca.score(data())):
        with pytest.raises(InputError, match="edited"):
            method()
    pca.scale_[0] = 0
    with pytest.raises(InputError, match="not positive"):
        pca.transform(data())


def test_partial_fit_takes_the_deviations_of_a_constant_column():
    X = np.column_stack([data(), np.ones(60)])
    assert PCA(2, scale=X.std(0)).partial_fit(X).scale_[-1] == 1


def test_fit_transform_refuses_a_gradient_that_would_be_partial():
    X = pytest.importorskip("torch").tensor(data(), requires_grad=True)
    with pytest.raises(InputError, match=r"fit\(X\)\.transform\(X\)"):
        PCA(2).fit_transform(X)
    assert PCA(2).fit(X).transform(X).requires_grad


def test_grid_search_over_a_pipeline():
    X = data(150)
    y = decomposition.PCA(2).fit_transform(X)[:, 1] > 0
    pipeline = make_pipeline(PCA(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 2]}, cv=3).fit(X, y)
    assert search.best_params_ == {"pca__n_components": 2}
    assert list(pickle.loads(pickle.dumps(search)).best_estimator_[0].transform(X)) == [
        "pca0",
        "pca1",
    ]


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_the_data_is_neither_copied_nor_kept(dtype):
    X = data(500_000, 40).astype(dtype)
    tracemalloc.start()
    pca = PCA(1, device="cpu").fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    tracemalloc.start()
    gpupca.fit(X, 1, device="cpu")
    core_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < core_peak + X.nbytes / 2
    rows = weakref.ref(X)
    del X
    assert rows() is None
    assert pca.n_samples_ == 500_000


@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
@pytest.mark.parametrize("wanted", [None, 0, 2, "mle"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_other_arrays_stay_in_their_library_and_on_their_device(library, wanted, dtype):
    xp, host = pytest.importorskip(library), data().astype(dtype)
    X = xp.asarray(host, device="cpu" if library == "torch" else xp.Device("device1"))

    def results(X):
        pca = PCA(wanted, scale=True).partial_fit(X[:1, :]).partial_fit(X[1:, :])
        resumed = PCA().fit(X[:30, :]).partial_fit(X[30:, :])
        scores = clone(pca).fit_transform(X)
        return [
            *(getattr(pca, name) for name in ARRAYS),
            *(scores, pca.inverse_transform(scores), pca.score_samples(X)),
            *(pca.get_covariance(), pca.get_precision(), resumed.components_),
        ]

    for ours, expected in zip(results(X), results(host), strict=True):
        assert (type(ours), ours.dtype, compat.device(ours)) == (type(X), X.dtype, compat.device(X))
        assert_allclose(np.from_dlpack(ours, device="cpu"), expected, 1e-3, 1e-3)
    with pytest.raises(InputError, match="2-D"):
        PCA().fit(X).transform(X[0, :])


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import gpupca.sklearn"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingExtraError" in error
    assert "[sklearn]" in error
