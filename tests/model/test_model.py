"""The fitted model as an object, and the other ways to make one."""

import copy
import pickle
import pickletools
import warnings
from pathlib import Path

import array_api_compat as compat
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import assert_same_model, decaying, host

ARRAYS = [
    "components",
    "explained_variance",
    "explained_variance_ratio",
    "singular_values",
    "mean",
    "scale",
    "loadings",
]
X = decaying(80, 6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "bool"])
def test_results_have_the_inputs_library_device_and_precision(place, dtype):
    data = place((10 * X if dtype != "bool" else X > 0).astype(dtype))
    model = gpupca.fit(data, 2)
    narrow = dtype in ("float16", "float32") or not place.has_float64
    results = {name: getattr(model, name) for name in ARRAYS}
    results |= {"scores": model.transform(data), "rebuilt": model.reconstruct(data)}
    for name, result in results.items():
        assert type(result) is type(data)
        assert compat.device(result) == compat.device(data)
        follows_input = name in ("components", "scores", "rebuilt")
        assert host(result).dtype == (np.float32 if narrow and follows_input else place.dtype)


def test_transform_answers_in_the_kind_it_was_given(place):
    values = X.astype(place.dtype)
    assert type(gpupca.fit(values).transform(place(values))) is type(place(values))
    assert type(gpupca.fit(place(values)).transform(values)) is np.ndarray
    assert type(gpupca.fit(place(values)).to("cpu").components) is np.ndarray


def test_device_cpu_still_answers_in_the_inputs_library(place):
    data = place(X.astype(place.dtype))
    model = gpupca.fit(data, device="cpu")
    assert (model.report.backend, model.report.device) == ("numpy", "cpu")
    assert type(model.components) is type(data)
    assert_same_model(model, gpupca.fit(data), place.rtol)


def test_the_model_is_immutable(place):
    divisors = np.ones(6)
    model = gpupca.fit(place(X.astype(place.dtype)), scale=divisors)
    divisors[:] = 5
    with pytest.raises(AttributeError, match="immutable"):
        model.mean = 0
    for name in ARRAYS:
        before = host(getattr(model, name)).copy()
        try:
            getattr(model, name)[...] = 7.0
        except (ValueError, TypeError):  # read-only in NumPy and JAX; elsewhere it was a copy
            assert place.name in ("numpy", "numpy-portable", "jax")
        assert_array_equal(host(getattr(model, name)), before)
    assert (host(model.scale) == 1).all()


def test_pickle_and_copy(place):
    data = place(X.astype(place.dtype))
    model = gpupca.fit(data, 3, whiten=True)
    scores = host(model.transform(data))
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(twin.components) is type(data)
        assert_array_equal(host(twin.transform(data)), scores)


def test_a_pickle_names_nothing_private(place):
    model = gpupca.fit(place(X.astype(place.dtype)), 3)
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(model)) if type(text) is str]
    assert [text for text in texts if "gpupca" in text] == ["gpupca"]
    assert texts[:2] == ["gpupca", "load"]


def assert_cannot_be_changed(model):
    scores = model.transform(X[:, : model.n_features])
    for name in ARRAYS:
        before = getattr(model, name).copy()
        values = getattr(model, name)
        with pytest.raises(ValueError, match="read-only"):
            values[...] = 7
        assert values.base is None
        values.setflags(write=True)
        values[...] = 7
        assert_array_equal(getattr(model, name), before)
    for table in (model.summary, model.labelled_loadings):
        before = table().values.copy()
        table().values[...] = 7
        assert_array_equal(table().values, before)
    assert_array_equal(
        model.truncate(model.n_components).transform(X[:, : model.n_features]), scores
    )


def test_copies_and_relatives_are_immutable_too():
    model = gpupca.fit(X, 3)
    pickled = pickle.loads(pickle.dumps(model))
    for each in (model, pickled, copy.deepcopy(model), model.truncate(2), model.to("cpu")):
        assert_cannot_be_changed(each)


def test_a_model_shares_no_memory_with_its_arguments():
    mean = X.mean(axis=0)
    model = gpupca.from_covariance(np.cov(X.T), mean=mean)
    mean[:] = 7
    assert_array_equal(model.mean, X.mean(axis=0))


def test_training_a_tensor_made_from_the_components_leaves_the_model_alone():
    torch = pytest.importorskip("torch")
    model = gpupca.fit(X, 3)
    before = model.components.copy()
    with warnings.catch_warnings(action="ignore"):  # torch warns of read-only arrays
        torch.from_numpy(model.components).mul_(7)
    assert_array_equal(model.components, before)


OLD_PICKLES = Path(__file__).with_name("pickles-v1")
fresh_or_used = pytest.mark.parametrize("state", ["", "-used"])


def old_pickle(name, state):
    """An object that gpupca 0.1.0 pickled, and the results that it gave."""
    with np.load(OLD_PICKLES / "expected.npz") as file:
        return pickle.loads((OLD_PICKLES / f"{name}{state}.pickle").read_bytes()), dict(file)


@fresh_or_used
@pytest.mark.parametrize("name", ["model-plain", "model-whitened", "model-named"])
def test_old_pickles_of_models(name, state):
    old, expected = old_pickle(name, state)
    for model in (old, pickle.loads(pickle.dumps(old))):
        assert_allclose(model.transform(expected["X"]), expected[name], 1e-9)
        assert model.feature_names == (("a", "b", "c", "höhe") if "named" in name else None)
        assert "covariance" in str(model.report)
        assert_cannot_be_changed(model)
    pytest.importorskip("scipy")
    assert old.outliers(expected["X"] + 100).flagged.all()


@fresh_or_used
@pytest.mark.parametrize("name", ["moments-scatter", "moments-factor", "moments-empty"])
def test_old_pickles_of_moments(name, state):
    old, expected = old_pickle(name, state)
    more = gpupca.Moments.of(expected["X"][:5])
    for merged in (old.merge(more), more.merge(old)):
        model = gpupca.fit(merged, 2)
        assert_allclose(model.explained_variance, expected[name], 1e-6)
        assert_cannot_be_changed(model)
    if old.n_samples:
        rows = expected["collinear" if "factor" in name else "X"]
        assert_allclose(old.covariance, np.cov(rows.T), 1e-5)
        assert_same_model(gpupca.fit(old, 2), gpupca.fit(rows, 2), 1e-5)


@fresh_or_used
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", ["estimator-fit", "estimator-fit-all", "estimator-partial"])
def test_old_pickles_of_estimators(name, state):
    pytest.importorskip("sklearn")
    old, expected = old_pickle(name, state)
    rows = expected["X"]
    assert_allclose(old.transform(rows), expected[name], 0, 1e-9)
    assert_allclose(old.get_covariance() @ old.get_precision(), np.eye(4), 0, 1e-9)
    if name != "estimator-fit-all":
        assert_allclose(old.score(rows), expected["score"], 1e-9)
    if name != "estimator-fit":
        both = gpupca.fit(np.vstack([rows, 2 * rows]), old.n_components_)
        assert_allclose(old.partial_fit(2 * rows).explained_variance_, both.explained_variance)


def test_truncate_equals_fitting_fewer():
    full = gpupca.fit(X, 5, whiten=True)
    for k in (2, 0.6):
        short, direct = full.truncate(k), gpupca.fit(X, k, whiten=True)
        assert_same_model(short, direct)
        assert short.report.covered == direct.report.covered
        assert_allclose(short.noise_variance, direct.noise_variance)
        assert_allclose(short.transform(X), direct.transform(X))
    for too_many in (6, 0.9999):
        with pytest.raises(gpupca.InputError, match="has 5 components"):
            full.truncate(too_many)


def test_repr_summary_and_report():
    model = gpupca.fit(X, 2)
    summary = model.summary()
    assert_allclose(summary["standard deviation"] ** 2, model.explained_variance)
    assert_allclose(summary["proportion"], model.explained_variance_ratio)
    assert_allclose(summary["PC2", "cumulative proportion"], model.explained_variance_ratio.sum())
    assert "80 rows x 6 features: 2 components" in repr(model)
    assert f"{summary['PC1', 'proportion']:.4f}" in repr(model)
    assert (model.report.solver, model.report.passes) == ("covariance", 1)
    assert "passes over the data: 1" in str(model.report)
    assert len(repr(gpupca.fit(decaying(300, 200))).splitlines()) < 45


def test_devices():
    cpu, other = gpupca.devices()[:2]
    assert (cpu.name, cpu.available) == ("cpu", True)
    assert other.available or 'device="cpu"' in other.description


def test_tol_loosens_and_tightens():
    data = decaying(3000, 400, np.float32)
    exact = gpupca.fit(data.astype(float), 10).explained_variance
    tight, usual = gpupca.fit(data, 10, tol=1e-7), gpupca.fit(data, 10, solver="covariance")
    assert_allclose(tight.explained_variance, exact, 2e-5)
    assert tight.report.error_estimate < usual.report.error_estimate
    graded = (
        decaying(500, 30, power=4.5) @ np.linalg.qr(X[:30, :6] @ X[:6, :6] @ decaying(6, 30))[0]
    )
    assert gpupca.fit(graded).report.solver == "svd"
    assert gpupca.fit(graded, tol=1e-4).report.solver == "covariance"


def test_moments_merge_to_those_of_the_whole(place):
    values = (X + 100).astype(place.dtype)
    parts = [gpupca.Moments.of(place(part)) for part in np.split(values, [0, 1, 30])]
    total = parts[0].merge(parts[3]).merge(parts[1].merge(parts[2]))
    assert (total.n_samples, parts[3].n_samples, parts[0].n_samples) == (80, 50, 0)
    assert_allclose(host(total.mean), values.mean(axis=0, dtype=float), place.rtol)
    for options in ({}, {"scale": True}, {"center": False}):
        assert_same_model(
            gpupca.fit(total, 3, **options), gpupca.fit(values, 3, **options), place.rtol
        )
    for moments, rows in ((total, values), (parts[3], values[30:])):  # neither was used up
        assert_allclose(host(moments.covariance), np.cov(rows.T.astype(float)), 0, place.rtol)


def test_moments_errors():
    with pytest.raises(gpupca.InputError, match="different columns"):
        gpupca.Moments.of(X).merge(gpupca.Moments.of(X[:, :2]))
    with pytest.raises(gpupca.InputError, match="at least 2"):
        gpupca.fit(gpupca.Moments.of(X[:1]))
    with pytest.raises(gpupca.InputError, match=r"Moments\.of"):
        gpupca.fit(gpupca.Moments.of(X), weights=np.ones(80))


def test_from_covariance(place):
    C, mean = np.cov(X.T).astype(place.dtype), X.mean(axis=0).astype(place.dtype)
    model = gpupca.from_covariance(place(C), 3, mean=place(mean), n_samples=80)
    assert_same_model(model, gpupca.fit(X, 3), place.rtol)
    assert_allclose(host(model.singular_values), gpupca.fit(X, 3).singular_values, place.rtol)
    bare = gpupca.from_covariance(place(C), 0.6)
    assert bare.n_components == gpupca.fit(X, 0.6).n_components
    assert bare.singular_values is bare.n_samples is None


@pytest.mark.parametrize(
    ("C", "message"),
    [
        (X, "square"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "negative eigenvalue"),
        ([[1, 0], [0, np.nan]], "row 1, column 1"),
    ],
)
def test_not_a_covariance(C, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.from_covariance(C)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy", "array_api_strict"])
def test_resolved_is_a_mask_of_the_components(library):
    xp = pytest.importorskip(library)
    rows = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)
    model = gpupca.fit(xp.asarray(rows[:, [0, 1, 1]]))
    assert model.components[model.resolved].shape == (2, 3)
    assert model.components[~model.resolved].shape == (1, 3)
