"""A PCA for each matrix of an array, or each group of a table."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca import InputError
from tests.contract import campaign_each
from tests.support import assert_same_model, assert_within_contract, decaying, host


def stack(*shape, dtype=np.float64):
    *leading, n, p = shape
    matrices = [decaying(n, p, dtype, offset=30, seed=seed) for seed in range(np.prod(leading))]
    return np.reshape(matrices, shape)


X = stack(2, 3, 40, 5)
SIZES = {"a": 31, "b": 2, "c": 200, "d": 29, "e": 7}
LABELS = np.random.default_rng(0).permutation(np.repeat(list(SIZES), list(SIZES.values())))
TABLE = decaying(len(LABELS), 4)
OPTIONS = [{}, {"center": False}, {"scale": True}, {"scale": [1, 2, 3, 4, 5]}, {"whiten": True}]
FIGURES = (
    *("components", "explained_variance", "explained_variance_ratio", "singular_values"),
    *("total_variance", "noise_variance", "mean", "scale", "loadings", "resolved", "n_samples"),
)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_each_matrix_gets_what_fit_gives(options, weighted):
    weights = np.random.default_rng(0).integers(0, 4, X.shape[:-1]) if weighted else None
    models = gpupca.fit_each(X, 2, weights=weights, **options)
    scores = models.transform(X)
    rows = models.inverse_transform(scores)
    assert (models.shape, len(models), models.n_components, models.n_features) == ((2, 3), 2, 2, 5)
    for index in np.ndindex(2, 3):
        own = None if weights is None else weights[index]
        expected = gpupca.fit(X[index], 2, weights=own, **options)
        for name in FIGURES:
            assert_allclose(getattr(models, name)[index], getattr(expected, name), 1e-8, 1e-9)
            assert_allclose(getattr(models[index], name), getattr(expected, name), 1e-8, 1e-9)
        assert_allclose(scores[index], expected.transform(X[index]), 0, 1e-8)
        assert_allclose(rows[index], expected.reconstruct(X[index]), 1e-9)
        assert_allclose(models[index].outliers(X[0, 0]).q_limit, expected.outliers(X[0, 0]).q_limit)


def test_on_every_backend(place):
    values = X.astype(np.float32)
    data = place(values)
    models = gpupca.fit_each(data, 2)
    scores = models.transform(data)
    assert type(models.components) is type(scores) is type(data)
    assert_within_contract(models[1, 2], values[1, 2])
    assert host(scores).dtype == np.float32
    assert_allclose(host(scores)[1, 2], models[1, 2].to("cpu").transform(values[1, 2]), 0, 1e-4)
    rebuilt = models[1, 2].to("cpu").reconstruct(values[1, 2])
    assert_allclose(host(models.inverse_transform(scores))[1, 2], rebuilt, 0, 1e-4)


def test_the_groups_of_a_table(place):
    table = TABLE.astype(np.float32)
    models = gpupca.fit_each(place(table), 2, groups=LABELS)
    scores = host(models.transform(place(table), groups=LABELS))
    assert models.groups.tolist() == list(SIZES)
    assert host(models.n_samples).tolist() == list(SIZES.values())
    for label in SIZES:
        rows = table[label == LABELS]
        model = models.of_group(label).to("cpu")
        assert_within_contract(model, rows)
        assert_allclose(scores[label == LABELS], model.transform(rows), 0, 1e-5)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_names_its_column_of_groups(library):
    make = pytest.importorskip(library).DataFrame
    frame = make({"site": LABELS, **dict(zip("wxyz", TABLE.T, strict=True))})
    models = gpupca.fit_each(frame, groups="site")
    assert models.feature_names == models[0].feature_names == tuple("wxyz")
    scores = models.transform(frame[["z", "site", "x", "w", "y"]], groups="site")
    assert (type(scores), list(scores.columns)) == (type(frame), ["PC1", "PC2", "PC3", "PC4"])
    assert_allclose(models.inverse_transform(scores, groups=LABELS).to_numpy(), TABLE, 0, 1e-12)


def test_a_series_of_groups_is_matched_by_its_index():
    pandas = pytest.importorskip("pandas")
    models = gpupca.fit_each(pandas.DataFrame(TABLE), 1, groups=pandas.Series(LABELS)[::-1])
    assert_same_model(models.of_group("c"), gpupca.fit(TABLE[LABELS == "c"], 1))


@pytest.mark.parametrize("values", [(7, 0, 3), (7, -1, 3), (10**12, 0, 3), (12, 0, 3)])
def test_integer_labels_are_sorted_whatever_their_range(values):
    labels = np.tile(values, 4)
    models = gpupca.fit_each(TABLE[:12], 1, groups=labels)
    assert_array_equal(models.groups, sorted(values))
    assert_allclose(models.mean, [TABLE[:12][labels == each].mean(0) for each in sorted(values)])


def test_only_the_groups_that_miss_escalate():
    values = stack(3, 30, 4)
    values[1] = decaying(30, 4, power=16)
    values[2] *= 1e-120
    models = gpupca.fit_each(values)
    reports = [model.report for model in models]
    assert [report.solver for report in reports[:2]] == ["covariance", "svd"]
    assert "small" in reports[0].why
    assert "small" not in reports[2].why
    for model, rows in zip(models, values, strict=True):
        assert assert_within_contract(model, rows).relative_error <= model.report.error_estimate


@pytest.mark.parametrize("shape", [(3, 150, 130), (4, 5, 300), (2, 300, 400), (3, 2, 6)])
def test_large_and_wide_matrices(shape):
    values = stack(*shape, dtype=np.float32)
    for model, rows in zip(gpupca.fit_each(values, 2), values, strict=True):
        assert_within_contract(model, rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_flat_patch_of_a_point_cloud_needs_no_fit_of_its_own(dtype):
    points = np.random.default_rng(0).random((50, 30, 3)).astype(dtype) + 1000
    points[..., 2] = 7
    models = gpupca.fit_each(points)
    assert_allclose(models.components[:, 2], np.tile([0, 0, 1], (50, 1)), 0, 1e-12)
    assert not any("cheapest" in model.report.why for model in models)


@pytest.mark.filterwarnings("ignore::gpupca.GpupcaWarning")
@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}], ids=str)
def test_a_constant_group_and_one_of_one_row_spoil_no_other(options):
    labels = np.array([0] * 50 + [1] * 20 + [2])
    table = decaying(71, 3)
    table[50:70] = table[50]
    models = gpupca.fit_each(table, 2, groups=labels, **options)
    assert_same_model(models[0], gpupca.fit(table[:50], 2, **options))
    assert not models.explained_variance[1:].any()
    assert not models.resolved[1:].any()
    assert_array_equal(models.mean[1:], table[[50, 70]])
    assert_allclose(models.components[1:] @ models.components[1:].mT, [np.eye(2)] * 2)
    assert not models.transform(table, groups=labels)[50:].any()
    assert np.isfinite(models.explained_variance_ratio).all()


def test_one_warning_names_the_groups_with_a_constant_column():
    values = X.copy()
    values[1, :, :, 2] = 5
    with pytest.warns(gpupca.GpupcaWarning, match=r"constant column.*group \[1, 0\] and 2 more"):
        gpupca.fit_each(values, 1, scale=True)


def test_padding_of_weight_zero_may_hold_anything():
    values = X.copy()
    values[:, 1, :9] = np.nan
    models = gpupca.fit_each(values, 2, weights=~np.isnan(values[..., 0]))
    assert_same_model(models[0, 1], gpupca.fit(X[0, 1, 9:], 2))


def test_integers_keep_their_digits():
    values = 2**60 + np.random.default_rng(0).integers(0, 99, (2, 30, 3))
    assert not gpupca.fit_each(values[:, :1]).explained_variance.any()
    assert_allclose(
        gpupca.fit_each(values).explained_variance,
        gpupca.fit_each(values - 2**60).explained_variance,
        1e-9,
    )


def test_heads_that_lie_apart_in_memory():
    heads = np.ascontiguousarray(X.swapaxes(1, 2)).swapaxes(1, 2)
    models = gpupca.fit_each(heads, 2)
    assert_allclose(models.transform(heads), gpupca.fit_each(X, 2).transform(X), 0, 1e-9)


def test_many_stacks_on_several_threads():
    values = np.random.default_rng(0).standard_normal((30_000, 10, 3))
    models = gpupca.fit_each(values)
    centered = values - values.mean(axis=1, keepdims=True)
    truth = np.linalg.eigvalsh(centered.mT @ centered / 9)[:, ::-1]
    assert_allclose(models.explained_variance, truth, 1e-9)
    assert_allclose(models.transform(values).var(axis=1, ddof=1), truth, 1e-9)


def test_indexing():
    models = gpupca.fit_each(X, 2)
    assert isinstance(models[0], gpupca.Models)
    assert_array_equal(models[1][-1].components, models.components[1, -1])
    assert_array_equal(models[:, ::2].mean, models.mean[:, ::2])
    assert repr(models) == "<Models of 2 x 3 groups with 5 features, and 2 components each>"
    with pytest.raises(IndexError):
        models[2]


def saved_and_loaded(models):
    file = io.BytesIO()
    models.save(file)
    return gpupca.load(file)


@pytest.mark.parametrize("copy", [saved_and_loaded, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("groups", [None, LABELS, LABELS == "a"], ids=["array", "texts", "flags"])
def test_saving(copy, groups):
    data = X if groups is None else TABLE
    models = gpupca.fit_each(data, 1, groups=groups, whiten=True)
    again = copy(models)
    for name in (*FIGURES, "shape", "groups", "error_estimate"):
        assert_array_equal(getattr(again, name), getattr(models, name))
    assert_array_equal(again.transform(data, groups=groups), models.transform(data, groups=groups))
    first = (0,) * len(models.shape)
    assert again[first].report == models[first].report


def test_a_damaged_file_is_refused(tmp_path):
    gpupca.fit_each(X, 2).save(tmp_path / "m.npz")
    entries = dict(np.load(tmp_path / "m.npz"))
    for damage in (
        {"mean": entries["mean"][:1]},
        {"report_numbers": entries["report_numbers"] + 9},
    ):
        with pytest.raises(InputError, match="damaged"):
            gpupca.load(entries | damage)
    with pytest.raises(InputError, match="Upgrade"):
        gpupca.load(entries | {"format_version": 2})


def test_an_error_names_its_group():
    values = X.copy()
    values[1, 2, 7, 3] = np.nan
    with pytest.raises(gpupca.NonFiniteError, match=r"row 7, column 3 of group \[1, 2\]"):
        gpupca.fit_each(values)
    with pytest.raises(gpupca.NonFiniteError, match=r"row 7, column 3 of group \[1, 2\]"):
        gpupca.fit_each(X).transform(values)
    table = TABLE.copy()
    table[100, 1] = np.inf
    with pytest.raises(InputError, match=f"Infinity at row 100, column 1 of group '{LABELS[100]}'"):
        gpupca.fit_each(table, groups=LABELS)
    with pytest.raises(InputError, match="group 'e' has weight zero"):
        gpupca.fit_each(TABLE, groups=LABELS, weights=LABELS != "e")
    with pytest.raises(InputError, match="group 'b': The weights add up to 1"):
        gpupca.fit_each(TABLE, groups=LABELS, weights=np.full(len(TABLE), 0.5))
    with pytest.raises(gpupca.AccuracyError, match=r"group \[0, 0\]"):
        gpupca.fit_each(X * 1e-200)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": TABLE}, "groups="),
        ({"data": [X[0, 0], X[0, 1]]}, "Stack equal matrices"),
        ({"data": X[:0]}, "no rows"),
        ({"data": X, "n_components": 0.9}, "Give a count"),
        ({"data": X, "n_components": 6}, "from 1 to 5"),
        ({"data": X, "weights": np.ones(40)}, "weights has shape"),
        ({"data": X, "groups": [0, 1]}, "2-D"),
        ({"data": TABLE, "groups": LABELS[1:]}, "one label for each row"),
        ({"data": TABLE, "groups": "site"}, "only a dataframe"),
        ({"data": TABLE, "groups": [None, *LABELS[1:].tolist()]}, "row 0 is missing"),
        ({"data": TABLE, "groups": ["a", np.nan, *LABELS[2:].tolist()]}, "row 1 is missing"),
        ({"data": TABLE, "groups": [1, "1", *LABELS[2:].tolist()]}, "mixes labels"),
        ({"data": iter([TABLE]), "groups": LABELS}, "in memory"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input(arguments, words):
    with pytest.raises(InputError, match=words):
        gpupca.fit_each(**arguments)


def test_rows_that_do_not_suit_the_models():
    of_array = gpupca.fit_each(X, 2)
    of_table = gpupca.fit_each(TABLE, 2, groups=LABELS)
    for call, words in [
        (lambda: of_array.transform(X[:1]), "axes"),
        (lambda: of_array.transform(X[..., :4]), "4 columns"),
        (lambda: of_array.of_group(0), "no labels"),
        (lambda: of_table["a"], "of_group"),
        (lambda: of_table.transform(TABLE[:1], groups=["z"]), "group 'z'"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


def test_a_gradient_is_not_silently_dropped():
    torch = pytest.importorskip("torch")
    with pytest.raises(InputError, match="detach"):
        gpupca.fit_each(X, 2).transform(torch.tensor(X, requires_grad=True))


@pytest.mark.parametrize("seed", [*range(13), 182, 840])
def test_random_stacks(seed):
    assert campaign_each.faults(seed) == []
