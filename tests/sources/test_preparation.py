"""columns=, na=, missing="mean" and clip=, against the same steps done by hand."""

import io
import pickle

import numpy as np
import pytest

import gpupca
from tests.support import assert_same_model, decaying, host, peak_bytes

K = 3
CHOSEN = [7, 0, 3, 4, 9]


def counts(n=400, p=12, seed=0):
    """Mostly zeros and heavy tails, and a last column whose few zeros lie far below its mean."""
    rng = np.random.default_rng(seed)
    X = rng.poisson(np.exp(2 * decaying(n, p, seed=seed) - 1)).astype(np.float64)
    X[:, -1] = rng.normal(30, 1, n) * (rng.random(n) > 0.02)
    return X


def genotypes(n=300, p=12):
    X = np.digitize(decaying(n, p), [-0.2, 0.3]).astype(np.int8)
    X[np.random.default_rng(1).random(X.shape) < 0.1 + 0.2 * (X[:, :1] == 2)] = -1
    return X


def filled(X, weights=None):
    means = np.ma.average(np.ma.masked_invalid(X), 0, weights).filled()
    return np.where(np.isnan(X), means, X)


def clipped(X, clip, fitted=None):
    fitted = X if fitted is None else fitted
    return np.clip((X - fitted.mean(0)) / fitted.std(0, ddof=1), -clip, clip)


def batches(X):
    return [X[:1], X[1:130], X[130:]]


def as_kind(kind, X, folder):
    if kind in ("csr", "csc", "npz"):
        sparse = pytest.importorskip("scipy.sparse")
        if kind != "npz":
            return sparse.csr_array(X).asformat(kind)
        sparse.save_npz(folder / "x.npz", sparse.csr_array(X))
        return folder / "x.npz"
    if kind == "npy":
        np.save(folder / "x.npy", X)
        return folder / "x.npy"
    if kind == "dask":
        return pytest.importorskip("dask.array").from_array(X, (130, 5))
    if kind == "frame":
        pytest.importorskip("narwhals")
        return pytest.importorskip("pandas").DataFrame(X).add_prefix("g")
    if kind == "callable":
        return lambda: iter(batches(X))
    return {"array": X, "list": batches(X), "iterator": iter(batches(X))}[kind]


REPEATABLE = ["array", "csr", "csc", "npz", "npy", "dask", "frame", "list", "callable"]
KINDS = [*REPEATABLE, "iterator"]


def scores_of(model, kind, X, folder):
    scores = model.transform(as_kind(kind, X, folder))
    return np.vstack([*scores]) if kind in ("list", "callable", "iterator") else np.asarray(scores)


@pytest.mark.parametrize("kind", KINDS)
def test_columns_of_any_input(kind, tmp_path):
    X = counts()
    X[5, 1] = np.nan  # in a column that is not used
    model = gpupca.fit(as_kind(kind, X, tmp_path), K, columns=CHOSEN)
    expected = gpupca.fit(X[:, CHOSEN], K)
    assert_same_model(model, expected)
    assert model.columns == tuple(CHOSEN)
    scores = expected.transform(X[:, CHOSEN])
    np.testing.assert_allclose(scores_of(model, kind, X, tmp_path), scores, atol=1e-8)
    np.testing.assert_allclose(model.transform(X), scores, atol=1e-8)
    np.testing.assert_allclose(model.transform(X[0, CHOSEN]), scores[0], atol=1e-8)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (np.arange(12) % 3 == 0, [0, 3, 6, 9]),
        (slice(2, 8, 2), [2, 4, 6]),
        (range(4), [0, 1, 2, 3]),
        ([-1, 0, 1], [11, 0, 1]),
        (np.arange(12)[::-1], np.arange(12)[::-1]),
    ],
)
def test_ways_to_give_columns(columns, expected):
    X = counts()
    reference = gpupca.fit(X[:, expected], K)
    for data in (X, gpupca.Moments.of(X), gpupca.Moments.of(X.astype(np.float32))):
        model = gpupca.fit(data, K, columns=columns)
        assert_same_model(model, reference, 1e-5)
        np.testing.assert_allclose(
            model.transform(X), reference.transform(X[:, expected]), atol=1e-3
        )


@pytest.mark.parametrize("names", [["c", "a"], ["c", "a", "b"]])
def test_names_choose_among_columns_that_are_not_numbers(names, tmp_path):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    frame = pandas.DataFrame(decaying(300, 3), columns=[*"abc"]).assign(kind="x")
    frame.to_csv(tmp_path / "t.csv", index=False)
    expected = gpupca.fit(frame[names], 2)
    for data in (frame, tmp_path / "t.csv", [frame[:9], frame[9:]], iter([frame])):
        model = gpupca.fit(data, 2, columns=names)
        assert_same_model(model, expected)
        assert model.feature_names == tuple(names)
        for rows in (frame, tmp_path / "t.csv"):
            np.testing.assert_allclose(model.transform(rows), expected.transform(frame), atol=1e-8)
    mask = pandas.Series({"kind": False, "c": True, "b": False, "a": True})
    assert gpupca.fit(frame, columns=mask).feature_names == ("a", "c")
    with pytest.raises(gpupca.InputError, match=r"lacks the columns \['z'\]"):
        gpupca.fit(frame, columns=["a", "z"])


def test_a_chosen_column_of_vectors_is_remembered(tmp_path):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    X = decaying(30, 4)
    frame = pandas.DataFrame({"size": X[:, 0], "other": [*(2 * X)], "mine": [*X]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame[["mine"]].rename(columns={"mine": "new"}).to_parquet(tmp_path / "renamed.parquet")
    np.save(tmp_path / "x.npy", X)
    expected = gpupca.fit(X, 2).transform(X)
    for data in (frame, tmp_path / "t.parquet", [frame[:9], frame[9:]]):
        model = pickle.loads(pickle.dumps(gpupca.fit(data, 2, columns="mine")))
        for rows in (frame, X, *tmp_path.iterdir()):
            np.testing.assert_allclose(model.transform(rows), expected, atol=1e-9)
    model = gpupca.fit(tmp_path / "t.parquet", columns="size")
    np.testing.assert_allclose(model.transform(tmp_path / "t.parquet"), model.transform(frame))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": [True, False]}, "mask of 2 entries"),
        ({"columns": np.ones((2, 6), bool)}, "has shape"),
        ({"columns": [0, 12]}, "index 12"),
        ({"columns": [0, 1, -12]}, "repeats column 0"),
        ({"columns": []}, "selects nothing"),
        ({"columns": ["a"]}, "this data has none"),
        ({"columns": [0.5]}, "all names"),
        ({"columns": [0, 1], "n_components": 3}, "from 1 to 2"),
        ({"clip": 3}, "scale=True"),
        ({"clip": 0, "scale": True}, "positive"),
        ({"clip": 3, "scale": True, "missing": "impute"}, 'missing="mean"'),
        ({"na": "NA"}, "Give numbers"),
        ({"na": [None]}, "Give a number"),
        ({"na": 0}, "Missing value"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.fit(counts(), **options)


@pytest.mark.parametrize("kind", ["array", "dask", "iterator"])
def test_a_gap_is_reported_at_its_place_in_the_input(kind, tmp_path):
    X = counts()
    model = gpupca.fit(X, K, columns=CHOSEN)
    X[140, 9] = np.nan
    with pytest.raises(gpupca.NonFiniteError, match="row 140, column 9"):
        gpupca.fit(as_kind(kind, X, tmp_path), K, columns=CHOSEN)
    with pytest.raises(gpupca.NonFiniteError, match="row 140, column 9"):
        model.transform(X)


def test_a_scale_may_be_of_either_width():
    units = np.arange(1.0, 13)
    for scale in (units, units[CHOSEN]):
        assert (gpupca.fit(counts(), K, columns=CHOSEN, scale=scale).scale == units[CHOSEN]).all()


@pytest.mark.parametrize("kind", REPEATABLE)
@pytest.mark.parametrize("clip", [0.5, 3])
def test_clip_is_scale_then_clip_then_pca(kind, clip, tmp_path):
    X = counts()
    new = 3 * counts(seed=1)
    model = gpupca.fit(as_kind(kind, X, tmp_path), K, scale=True, clip=clip)
    expected = gpupca.fit(clipped(X, clip), K)
    np.testing.assert_allclose(model.explained_variance, expected.explained_variance, 1e-9)
    scores = expected.transform(clipped(new, clip, X))
    np.testing.assert_allclose(scores_of(model, kind, new, tmp_path), scores, atol=1e-7)


def test_clip_without_centering_is_from_above():
    X = decaying(300, 6)
    model = gpupca.fit(X, K, center=False, scale=True, clip=1)
    expected = gpupca.fit(np.minimum(X / X.std(0, ddof=1), 1), K, center=False)
    np.testing.assert_allclose(model.explained_variance, expected.explained_variance, 1e-9)
    assert np.isneginf(model.bounds[0]).all()


def test_float32_far_from_zero_is_filled_and_clipped_within_the_contract():
    X = (decaying(500, 6) + 1e5).astype(np.float32)
    X[::3, 0] = np.nan
    model = gpupca.fit(X, K, scale=True, clip=0.7, missing="mean")
    prepared = clipped(filled(X.astype(np.float64)), 0.7)
    expected = gpupca.fit(prepared, K)
    np.testing.assert_allclose(model.explained_variance, expected.explained_variance, 1e-5)
    assert model.transform(X).dtype == np.float32
    np.testing.assert_allclose(model.transform(X), expected.transform(prepared), atol=1e-4)


def test_clipping_hides_no_infinity_and_needs_two_passes():
    X = counts()
    model = gpupca.fit(X, K, scale=True, clip=2)
    with pytest.raises(gpupca.InputError, match="make it repeatable"):
        gpupca.fit(iter(batches(X)), K, scale=True, clip=2)
    X[7, 2] = np.inf
    with pytest.raises(gpupca.NonFiniteError, match="row 7, column 2"):
        model.transform(X)
    with pytest.raises(gpupca.NonFiniteError, match="row 7, column 2"):
        gpupca.fit(X, K, scale=True, clip=2)


def test_clip_is_of_the_rows_that_are_not_dropped():
    X = counts()
    X[:40, 0] = np.nan
    model = gpupca.fit(X, K, scale=True, clip=1, missing="drop")
    assert_same_model(model, gpupca.fit(X[40:], K, scale=True, clip=1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weighted", [False, True])
def test_genotypes_are_filled_with_means(kind, weighted, tmp_path):
    X = genotypes()
    weights = np.arange(len(X)) % 3 if weighted else None
    complete = filled(np.where(X == -1, np.nan, X), weights)
    data = as_kind(kind, X, tmp_path)
    model = gpupca.fit(data, K, scale=True, na=-1, missing="mean", weights=weights)
    expected = gpupca.fit(complete, K, scale=True, weights=weights)
    assert_same_model(model, expected)
    scores = scores_of(model, kind, X, tmp_path)
    np.testing.assert_allclose(scores, expected.transform(complete), atol=1e-8)
    assert (genotypes() == X).all()


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e5)])
def test_one_pass_fills_exactly_far_from_zero(dtype, offset):
    X = (decaying(400, 6) + offset).astype(dtype)
    X[:200, 1] = np.nan  # unseen in the first batches
    X[:, 2] = 0.1
    X[::7, 2] = np.nan
    complete = filled(X.astype(np.float64))
    complete[:, 2] = dtype(0.1)
    for data in (iter(batches(X)), X):
        with pytest.warns(gpupca.GpupcaWarning, match="constant column.*column 2"):
            model = gpupca.fit(data, K, scale=True, missing="mean")
        with pytest.warns(gpupca.GpupcaWarning):
            assert_same_model(model, gpupca.fit(complete, K, scale=True), 1e-8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_a_land_mask_is_left_out(kind, missing, tmp_path):
    X = counts()
    X[:, [3, 9]] = np.nan
    X[:135, 4] = np.nan
    sea = [7, 0, 4]
    with pytest.warns(gpupca.GpupcaWarning, match="always missing.*3'?, '?g?9"):
        model = gpupca.fit(as_kind(kind, X, tmp_path), 2, columns=CHOSEN, missing=missing)
    expected = gpupca.fit(X[:, sea], 2, missing=missing)
    assert_same_model(model, expected)
    assert model.columns == tuple(sea)
    assert model.report.dropped_rows == expected.report.dropped_rows
    for rows in (X, X[:, CHOSEN], X[:, sea]):
        np.testing.assert_allclose(model.transform(rows), expected.transform(X[:, sea]), atol=1e-8)


@pytest.mark.parametrize("weighted", [False, True])
def test_an_iterator_may_have_columns_that_begin_late(weighted):
    X = decaying(30_000, 5)
    X[:12_345, 1] = np.nan
    X[:20_001, 2] = np.nan
    X[:, 4] = np.nan
    weights = 1 + np.arange(len(X)) % 3 if weighted else None
    stream = iter(np.split(X, 30))
    with pytest.warns(gpupca.GpupcaWarning, match=r"left out: column 4\."):
        model = gpupca.fit(stream, 2, missing="drop", weights=weights, memory="2MB")
    assert_same_model(model, gpupca.fit(X[:, :4], 2, missing="drop", weights=weights))
    assert model.report.dropped_rows == 20_001


def test_imputing_leaves_out_a_land_mask_and_takes_na():
    X = decaying(100, 8, power=3)
    X[::9, 1] = np.nan
    coded = np.column_stack([np.nan_to_num(X, nan=-999), np.full(100, -999)])
    with pytest.warns(gpupca.GpupcaWarning, match="always missing.*column 8"):
        model = gpupca.fit(coded, 2, missing="impute", na=-999)
    expected = gpupca.fit(X, 2, missing="impute")
    assert_same_model(model, expected)
    np.testing.assert_allclose(model.transform(coded), expected.transform(X), atol=1e-8)
    with pytest.raises(gpupca.InputError, match="Every value is missing"):
        gpupca.fit(np.full((5, 2), np.nan), missing="mean")


def test_na_is_matched_as_the_data_holds_it():
    X = decaying(50, 4)
    X[::5, 0] = np.nan
    expected = gpupca.fit(X, 2, missing="mean")
    narrow = np.nan_to_num(X, nan=-999.9).astype(np.float32)
    for coded in (narrow, narrow.astype(np.float64)):
        assert_same_model(gpupca.fit(coded, 2, na=[-999.9, 1e300], missing="mean"), expected, 1e-5)
    unsigned = np.array([[255, 1], [2, 7], [4, 3]], np.uint8)
    assert_same_model(gpupca.fit(unsigned, na=-1), gpupca.fit(unsigned))
    with pytest.raises(gpupca.InputError, match="more digits"):
        gpupca.fit(unsigned.astype(np.int64) + 2**60, na=-1)


def test_zero_may_mean_missing_in_a_sparse_matrix(tmp_path):
    X = counts()
    model = gpupca.fit(as_kind("csr", X, tmp_path), K, na=0, missing="mean")
    assert_same_model(model, gpupca.fit(filled(np.where(X == 0, np.nan, X)), K))


def prepared_model(X):
    X = X.copy()
    X[:, 3] = -1
    with pytest.warns(gpupca.GpupcaWarning):
        return gpupca.fit(X, 2, columns=CHOSEN, na=-1, missing="mean", scale=True, clip=1.5)


def test_every_step_on_every_backend(place):
    X = counts().astype(place.dtype)
    X[::6, 0] = -1
    expected = prepared_model(X)
    given = place(np.where(np.arange(12) == 3, -1, X))
    with pytest.warns(gpupca.GpupcaWarning):
        model = gpupca.fit(given, 2, columns=CHOSEN, na=-1, missing="mean", scale=True, clip=1.5)
    assert_same_model(model, expected, 1e-4)
    np.testing.assert_allclose(host(model.transform(given)), expected.transform(X), atol=1e-3)
    once = gpupca.fit(iter([place(X[:99]), place(X[99:])]), 2, na=-1, missing="mean")
    assert_same_model(once, gpupca.fit(X, 2, na=-1, missing="mean"), 1e-4)
    whole = gpupca.fit(place(genotypes()), 2, na=-1, missing="mean")
    assert_same_model(whole, gpupca.fit(genotypes(), 2, na=-1, missing="mean"), 1e-4)


def test_sparse_rows_on_a_card(cupy):
    on_card = pytest.importorskip("cupyx.scipy.sparse")
    X = counts()
    X[::6, 0] = -1
    options = {"columns": [11, *CHOSEN], "na": -1, "missing": "mean", "scale": True, "clip": 1.5}
    given = on_card.csr_matrix(pytest.importorskip("scipy.sparse").csr_matrix(X))
    model = gpupca.fit(given, 2, **options)
    expected = gpupca.fit(X, 2, **options)
    assert_same_model(model, expected)
    np.testing.assert_allclose(host(model.transform(given)), expected.transform(X), atol=1e-7)


def test_saved_truncated_and_pickled_models_prepare_rows():
    X = counts()
    X[::6, 0] = -1
    model = prepared_model(X)
    file = io.BytesIO()
    model.save(file)
    for other in (gpupca.load(file), pickle.loads(pickle.dumps(model)), model.truncate(2)):
        np.testing.assert_array_equal(other.transform(5 * X - 1), model.transform(5 * X - 1))
        assert other.na == (-1,)
    with pytest.raises(gpupca.InputError, match="4 features, taken from 12"):
        model.transform(X[:, :7])


def test_outliers_are_judged_on_prepared_rows():
    X = counts()
    model = gpupca.fit(X, K, scale=True, clip=2, missing="mean")
    expected = gpupca.fit(clipped(X, 2), K).outliers(clipped(X, 2))
    found = model.outliers(X)
    assert found.limits_for == "fitted rows"
    np.testing.assert_allclose(found.q, expected.q, 1e-7)
    X[0] = np.nan
    assert model.outliers(X[:2]).judged.tolist() == [False, True]
    np.testing.assert_array_equal(model.complete(50 * X[1:]), 50 * X[1:])


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_no_gradient_reaches_what_is_left_out_filled_or_clipped(library):
    module = pytest.importorskip(library)
    model = prepared_model(counts())
    row = np.zeros(12, np.float32)
    row[[7, 0, 4, 9]] = -1, 1e3, model.mean[2], model.mean[3]
    if library == "jax":
        value, gradient = module.jit(module.value_and_grad(lambda x: model.transform(x)[0]))(row)
    else:
        given = module.tensor(row, requires_grad=True)
        value = model.transform(given)[0]
        (gradient,) = module.autograd.grad(value, given)
    np.testing.assert_allclose(host(value), model.transform(row)[0], 1e-4)
    expected = np.zeros(12)
    expected[[4, 9]] = (model.components[0] / model.scale)[2:]
    np.testing.assert_allclose(host(gradient), expected, 1e-5)


@pytest.mark.parametrize("once", [False, True])
def test_genotypes_are_not_widened(once):
    X = np.tile(genotypes(1000, 40), (100, 1))
    data = iter(np.split(X, 20)) if once else X
    model, peak = peak_bytes(gpupca.fit, data, K, na=-1, missing="mean", memory="6MB")
    assert peak < 6e6 < 8 * X.size
    assert_same_model(model, gpupca.fit(filled(np.where(X == -1, np.nan, X)), K))


@pytest.mark.parametrize("kind", ["array", "csr"])
def test_choosing_and_clipping_keep_to_the_memory_limit(kind, tmp_path):
    X = np.tile(counts(1000, 40), (40, 1))
    data = as_kind(kind, X, tmp_path)
    options = {"columns": slice(5, None), "scale": True, "clip": 2}
    model, peak = peak_bytes(gpupca.fit, data, K, memory="3MB", **options)
    assert peak < 3e6 < 8 * np.count_nonzero(X[:, 5:])
    assert_same_model(model, gpupca.fit(X, K, **options))
