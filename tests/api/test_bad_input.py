"""Each error names the cause and the remedy."""

import re

import numpy as np
import pytest

import gpupca
from tests.support import SOLVERS, decaying, host

X = decaying(30, 4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (np.inf, "Infinity"), (-np.inf, "Infinity")]
)
def test_the_first_bad_value_is_named(place, solver, value, word):
    bad = decaying(1500, 4, place.dtype)
    bad[1200, 0] = bad[700, 3] = bad[700, 2] = value
    data = place(bad)
    with pytest.raises(gpupca.InputError, match=f"{word}.* at row 700, column 2"):
        gpupca.fit(data, solver=solver)
    with pytest.raises(gpupca.InputError, match=f"{word}.* at row 700, column 2"):
        gpupca.fit(place(bad[:99])).transform(data)
    np.testing.assert_array_equal(host(data), bad)


def test_a_bad_value_far_into_threaded_work_is_named():
    big = np.ones((3_000_000, 8), np.float32)
    big[2_999_000, 1] = big[2_500_001, 5] = np.nan
    for run in (gpupca.fit, gpupca.fit(decaying(30, 8)).transform):
        with pytest.raises(gpupca.InputError, match="row 2500001, column 5"):
            run(big)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[:1], "1 row, and PCA needs at least 2"),
        (X[:0], "0 rows"),
        (X[:, :0], "no columns"),
        (X[0], "1-D.*reshape"),
        (X[None], r"3-D.*token.*reshape\(-1, 4\).*reshape\(1, -1\)"),
        (X + 1j, "complex.*no complex PCA"),
        (X.astype(str), "text"),
        (np.array([[1, "a"], [2, "3"]], object), "text"),
        (np.zeros((3, 2), "datetime64[s]"), "datetime64.*Convert"),
        (np.ma.masked_equal([[1, 2], [3, 4], [5, 7]], 4), "row 1, column 1.*missing="),
        ([[1, 2], [3, None], [5, 7]], "row 1, column 1"),
        ([[1, 2], [3]], "rows of one length"),
        (None, "Cannot use a NoneType"),
        ({"a": [1, 2]}, "Cannot use a dict"),
        ([], "1-D"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.fit(data)


@pytest.mark.parametrize(
    "data", [X.tolist(), list(X), X.astype(object), np.ma.array(X), X.astype(np.longdouble)]
)
def test_other_spellings_of_a_matrix(data):
    np.testing.assert_allclose(gpupca.fit(data).components, gpupca.fit(X).components)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *(("n_components", k, "integer from 1 to 4") for k in (0, -1, 5, 1.5, np.nan, "2")),
        ("weights", np.ones(29), "one number for each row (30)"),
        ("weights", np.ones((30, 1)), "one number for each row"),
        ("weights", ["a"] * 30, "real numbers"),
        ("weights", [1] * 29 + [-1], "weights[29] is -1"),
        ("weights", [np.nan] * 30, "weights[0] is nan"),
        ("weights", np.zeros(30), "Every row has weight zero"),
        ("weights", np.full(30, 1 / 30), "Multiply the weights"),
        ("scale", [1, 1, 0, 1], "scale[2] is 0"),
        ("scale", [1, 1], "each column (4)"),
        ("scale", "yes", "real numbers"),
        ("center", "no", "True or False"),
        ("solver", "arpack", "'krylov'"),
        ("precision", "half", "'mixed'"),
        ("missing", "ignore", "'impute'"),
        ("tol", 0, "between 0 and 1"),
        ("seed", -1, "nonnegative integer"),
        ("memory", "lots", '"2GB"'),
        ("memory", 0, '"2GB"'),
        ("device", "gpu", '"cuda:N"'),
    ],
)
def test_bad_arguments(name, value, message):
    with pytest.raises(gpupca.InputError, match=re.escape(message)):
        gpupca.fit(X, **{name: value})


def test_wrong_width(place):
    model = gpupca.fit(place(X.astype(place.dtype)), 2)
    narrow = place(X[:, :3].astype(place.dtype))
    for method in (model.transform, model.reconstruct, model.reconstruction_error):
        with pytest.raises(gpupca.InputError, match="3 columns, and the model has 4 features"):
            method(narrow)
    with pytest.raises(gpupca.InputError, match="3 columns, and the model has 2 components"):
        model.inverse_transform(narrow)


def test_a_device_that_is_not_there_is_never_replaced():
    with pytest.raises(gpupca.DeviceError, match="cuda"):
        gpupca.fit(X, device="cuda:99")
    with pytest.raises(gpupca.DeviceError):
        gpupca.fit(X).to("cuda:99")


def test_a_job_too_big_for_memory_is_refused_before_any_work():
    huge = np.broadcast_to(np.float32(np.nan), (2_000_000, 1_000_000))
    with pytest.raises(gpupca.MemoryLimitError, match=r"needs about \d+ TB.*fewer components"):
        gpupca.fit(huge)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_variances_beyond_float64_are_refused(unit):
    with pytest.raises(gpupca.AccuracyError, match=r"do not fit in float64.*scale=True"):
        gpupca.fit(X * unit)


def test_scores_that_overflow_are_refused():
    model = gpupca.fit(X * 1e-10, whiten=True)
    with pytest.raises(gpupca.InputError, match="overflows float32"):
        model.transform(np.full((2, 4), 1e38, np.float32))


class Annotated:
    """Indexed like a matrix, as an AnnData is, and no array."""

    X = X
    shape = X.shape

    def __len__(self):
        return len(X)

    def __getitem__(self, key):
        raise AssertionError("it should be refused by its type")


@pytest.mark.parametrize("data", [Annotated(), [Annotated()], lambda: iter([Annotated()])])
def test_an_unknown_object_is_refused_unread(data):
    with pytest.raises(gpupca.InputError, match=r"Cannot use a Annotated.*attribute X"):
        gpupca.fit(data)


@pytest.mark.parametrize(("module", "advice"), [("mlx.core", "asarray"), ("sparse", "to_scipy")])
def test_arrays_that_the_kernels_cannot_use(module, advice):
    library = pytest.importorskip(module)
    with pytest.raises(gpupca.InputError, match=advice):
        gpupca.fit(library.asarray(X.astype("f4")))


def test_rows_that_require_gradients():
    torch = pytest.importorskip("torch")
    with pytest.raises(gpupca.InputError, match=r"torch\.stack"):
        gpupca.fit(list(torch.tensor(X, requires_grad=True)))


def test_a_jax_array_on_several_devices():
    jax = pytest.importorskip("jax")
    rows = np.random.default_rng(0).standard_normal((40, 4), np.float32)
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("d",))
    for axes in (("d", None), (None, "d"), ()):
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        data = jax.device_put(rows, sharding)
        assert len(data.devices()) == 2  # by XLA_FLAGS, in conftest.py
        scores = gpupca.fit(data, 2).transform(data)
        assert isinstance(scores, jax.Array)
        np.testing.assert_allclose(scores, gpupca.fit(rows, 2).transform(rows), atol=1e-4)


@pytest.mark.parametrize("total", [0.5, 1, 1 + 1e-15, 1.9])
def test_weights_that_add_up_to_less_than_two(total):
    weights = np.full(30, total / 30)
    for options in ({}, {"center": False, "scale": True}):
        with pytest.raises(gpupca.InputError, match=re.escape("w * len(w) / w.sum()")):
            gpupca.fit(X, weights=weights, **options)
    np.testing.assert_allclose(
        gpupca.fit(X, weights=weights, center=False).explained_variance,
        gpupca.fit(X, center=False).explained_variance,
    )


def test_advice_is_for_python():
    gapped = np.full((2, 2), np.nan)
    with pytest.raises(gpupca.InputError, match=r'pass missing="drop" or missing="impute"\.$'):
        gpupca.fit(gapped)
    with pytest.raises(gpupca.InputError, match=re.escape('fit(..., missing="impute")')):
        gpupca.from_covariance(gapped)
