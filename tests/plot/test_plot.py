"""The plots, checked by what they put on their Axes."""

import io

import numpy as np
import pytest

import gpupca
from gpupca import InputError, plot

matplotlib = pytest.importorskip("matplotlib")


@pytest.fixture(scope="module")
def X():
    return np.random.default_rng(0).normal(size=(120, 5)) * [5, 4, 3, 2, 1]


@pytest.fixture(scope="module")
def model(X):
    return gpupca.fit(X, 3)


def dots(ax):
    return np.asarray(ax.collections[0].get_offsets())


def in_order(places):
    return places[np.argsort(places[:, 0])]


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="raw")


def test_scree_shows_shares_and_their_running_total(model, ax):
    assert plot.scree(model, ax=ax) is ax
    shares = model.explained_variance_ratio
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), shares.cumsum())
    assert ax.figure.axes == [ax]  # one scale, so a share has one height


def test_scree_shows_horns_thresholds_and_the_components_under_them(X, ax):
    model = gpupca.fit(X @ np.triu(np.ones((5, 5))), "parallel", scale=True)
    plot.scree(model, ax=ax)
    heights = [bar.get_height() for bar in ax.patches]
    np.testing.assert_allclose(heights, model.parallel_eigenvalues / 5)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), model.parallel_thresholds / 5)
    assert model.n_components < 5 < ax.get_xlim()[1]


def test_the_circle_shows_correlations_of_an_unscaled_fit(model, X, ax):
    assert plot.correlation_circle(model, components=(3, 1), ax=ax) is ax
    render(ax)
    expected = np.corrcoef(X.T, model.transform(X)[:, [2, 0]].T)[:5, 5:]
    arrows = ax.collections[0]
    np.testing.assert_allclose(in_order(np.c_[arrows.U, arrows.V]), in_order(expected), atol=1e-9)
    tips = {text.get_text(): text.xy for text in ax.texts}
    np.testing.assert_allclose([tips[f"x{j}"] for j in range(5)], expected, atol=1e-9)


def test_a_new_figure_is_made_without_an_axes(model):
    matplotlib.use("agg")
    from matplotlib import pyplot

    first, second = plot.scree(model), plot.scree(model)
    assert first.figure is not second.figure
    pyplot.close("all")


def test_scores_are_drawn_on_the_chosen_components(model, X, ax):
    assert plot.scores(model, X, components=(3, 1), ax=ax) is ax
    np.testing.assert_allclose(in_order(dots(ax)), in_order(model.transform(X)[:, [2, 0]]))
    assert ax.get_xlabel() == f"PC3 ({model.explained_variance_ratio[2]:.1%} of variance)"
    assert ax.get_ylabel() == f"PC1 ({model.explained_variance_ratio[0]:.1%} of variance)"


def test_each_row_has_the_colour_of_its_group(model, X, ax):
    plot.scores(model, X, np.where(model.transform(X)[:, 0] > 0, "right", "left"), ax=ax)
    assert legend(ax) == ["left", "right"]
    keys = np.array([handle.get_color() for handle in ax.get_legend().legend_handles])
    expected = keys[(dots(ax)[:, 0] > 0).astype(int), :3]
    np.testing.assert_array_equal(ax.collections[0].get_facecolor()[:, :3], expected)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([10, 2, -1] * 40, ["-1", "2", "10"]),
        ([0.5, np.nan] * 60, ["0.5", "(no label)"]),
        (["None", None, "b"] * 40, ["None", "b", "(no label)"]),
        (
            ["z"] * 90 + [f"g{i}" for i in range(30)],
            [*(f"g{i}" for i in range(17)), "z", "(13 more)"],
        ),
    ],
)
def test_legends(model, X, ax, labels, expected):
    assert legend(plot.scores(model, X, labels, ax=ax)) == expected


def test_numbers_get_a_colour_bar(model, X, ax):
    plot.scores(model, X, model.transform(X)[:, 1], ax=ax)
    assert ax.get_legend() is None
    assert len(ax.figure.axes) == 2
    np.testing.assert_allclose(ax.collections[0].get_array(), dots(ax)[:, 1])


def test_a_colour_bar_of_dates_shows_dates(model, X, ax):
    render(plot.scores(model, X, np.datetime64("2020-01-01") + np.arange(120), ax=ax))
    assert all("2020-" in tick.get_text() for tick in ax.figure.axes[1].get_yticklabels())


def test_users_text_stays_text(X, ax):
    pandas = pytest.importorskip("pandas")
    names = [r"$\bad{$", "_hidden", "$5 to $10", "d", "e"]
    frame = pandas.DataFrame(X, columns=names)
    labels = pandas.Series(names[:3] * 40, name=r"$\worse{$")
    model = gpupca.fit(frame, 2)
    others = ax.figure.subplots(1, 3)
    plot.biplot(model, frame, labels, ax=ax)
    plot.loadings(model, ax=others[0])
    plot.outliers(model, frame, [names[0]] * 120, alpha=0.2, ax=others[1])
    plot.scores(model, frame, pandas.Series(X[:, 0], name=names[0]), ax=others[2])
    ax.figure.set_layout_engine("none")
    render(ax)  # as mathematics, these names would raise
    assert set(legend(ax)) == set(names[:3])
    assert {text.get_text() for text in ax.texts} == set(names)
    assert [tick.get_text() for tick in others[0].get_yticklabels()] == names


def test_biplot_arrows_are_the_loadings_on_the_top_axis(model, X, ax):
    assert plot.biplot(model, X, n_features=2, ax=ax) is ax
    render(ax)
    arrows, top = ax.collections[-1], ax.child_axes[0]
    stretch = ax.get_xlim()[1] / top.get_xlim()[1]
    np.testing.assert_allclose(np.c_[arrows.U, arrows.V] / stretch, model.loadings[:2, :2])
    assert {text.get_text() for text in ax.texts} == {"x0", "x1"}


def test_loadings_are_the_models(model, ax):
    assert plot.loadings(model, components=[2, 3], ax=ax) is ax
    np.testing.assert_allclose(ax.images[0].get_array(), model.loadings[:, 1:])
    assert ax.get_xticklabels()[0].get_text() == f"PC2\n{model.explained_variance_ratio[1]:.1%}"


def test_outliers_shows_limits_and_names_the_worst_row(model, X, ax):
    pytest.importorskip("scipy")
    rows = X.copy()
    rows[7, 4] = 500
    found = model.outliers(rows, 0.05)
    assert plot.outliers(model, rows, [f"r{i}" for i in range(120)], alpha=0.05, ax=ax) is ax
    np.testing.assert_allclose(in_order(dots(ax)), in_order(np.c_[found.t_squared, found.q]))
    assert ax.lines[0].get_xdata()[0] == found.t_squared_limit
    assert ax.lines[1].get_ydata()[0] == found.q_limit
    assert ax.get_title() == f"{found.flagged.sum()} of 120 rows over a 95% limit"
    assert "r7" in [text.get_text() for text in ax.texts]
    assert ax.get_yscale() == "symlog"


def test_outliers_with_no_row_over_a_limit(model, X, ax):
    pytest.importorskip("scipy")
    render(plot.outliers(model, X / 10, ax=ax))
    assert ax.get_title().startswith("0 of 120")


def test_a_million_points_keep_their_outliers_and_rare_groups(model, ax):
    rows = np.random.default_rng(1).normal(size=(1_000_000, 5))
    rows[123_456, 0], labels = 40, np.zeros(len(rows), int)
    labels[500_000:500_030] = 1
    plot.scores(model, rows, labels, ax=ax)
    assert len(dots(ax)) < 40_000
    assert np.isclose(dots(ax), model.transform(rows[123_456])[:2]).all(axis=1).any()
    _, counts = np.unique(ax.collections[0].get_facecolor(), axis=0, return_counts=True)
    assert counts.min() == 30
    assert "1,000,000 rows" in ax.texts[0].get_text()


def test_a_thousand_features_show_the_strongest_names_apart(ax):
    rng = np.random.default_rng(2)
    wide = rng.normal(size=(60, 1000))
    wide[:, 700:708] += 9 * rng.normal(size=(60, 1))
    wide[:, 3] *= 12
    model = gpupca.fit(wide, 2)
    render(plot.biplot(model, wide, ax=ax))
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 15
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    ax.clear()
    shown = [tick.get_text() for tick in plot.loadings(model, ax=ax).get_yticklabels()]
    assert len(shown) == 20
    assert {"x3", "x705"} <= set(shown)


def test_one_component(model, X, ax):
    single = model.truncate(1)
    plot.scores(single, X, ax=ax)
    expected = np.c_[single.transform(X), np.arange(120)]
    np.testing.assert_allclose(in_order(dots(ax)), in_order(expected))
    with pytest.raises(InputError, match="two components"):
        plot.biplot(single, X, ax=ax)


@pytest.mark.filterwarnings("error")
def test_data_without_variance(ax):
    flat = np.ones((60, 50))
    model, others = gpupca.fit(flat), ax.figure.subplots(1, 2)
    plot.scree(model, ax=others[0])
    plot.loadings(model, ax=others[1])
    plot.biplot(model, flat, ax=ax).figure.set_layout_engine("none")
    render(ax)
    assert not dots(ax).any()


def test_rows_with_gaps_are_left_out_with_their_labels(X, ax):
    holed = X.copy()
    holed[0, 1] = np.nan
    plot.scores(gpupca.fit(holed, 2, missing="drop"), holed, ["gone"] + ["kept"] * 119, ax=ax)
    assert (len(dots(ax)), legend(ax)) == (119, ["kept"])
    assert "not shown: 1" in ax.texts[0].get_text()


@pytest.mark.parametrize("kind", ["blocks", "iterator", "polars", "device"])
def test_other_kinds_of_input(model, X, ax, kind):
    expected, data = model.transform(X)[:, :2], [X[:50], X[50:]]
    if kind == "iterator":
        data = iter(data)
    elif kind == "polars":
        data = pytest.importorskip("polars").DataFrame(X)
    elif kind == "device":  # like a GPU's arrays, these refuse numpy.asarray
        xp = pytest.importorskip("array_api_strict")
        data = xp.asarray(X, device=xp.Device("device1"))
        model = gpupca.fit(data, 3)
    np.testing.assert_allclose(in_order(dots(plot.scores(model, data, ax=ax))), in_order(expected))


@pytest.mark.parametrize(("ellipses", "share"), [(True, 0.95), (0.5, 0.5)])
def test_an_ellipse_holds_its_share_of_its_group(ax, ellipses, share):
    rng = np.random.default_rng(3)
    rows = np.r_[rng.normal(size=(3000, 2)) @ [[3, 2], [0, 1]], rng.normal(9, 1, size=(3002, 2))]
    labels = np.repeat(["a", "b", "too few"], [3000, 3000, 2])
    model = gpupca.fit(rows)
    plot.scores(model, rows, labels, ellipses=ellipses, ax=ax)
    pixels = ax.transData.transform(model.transform(rows))
    for ellipse, label in zip(ax.patches, "ab", strict=True):
        inside = ellipse.contains_points(pixels[labels == label], radius=0)
        assert inside.mean() == pytest.approx(share, abs=0.025)


def spectra(names):
    pandas = pytest.importorskip("pandas")
    bands = np.exp(-(((np.arange(len(names)) - np.array([[20], [45], [70]])) / 8) ** 2))
    return pandas.DataFrame(np.random.default_rng(4).normal(size=(30, 3)) @ bands, columns=names)


@pytest.mark.parametrize(
    ("pattern", "axis"),
    [("{}nm", range(1100, 1300, 2)), ("{}", range(4000, 3000, -10)), ("x{}", range(100))],
)
def test_loadings_of_spectra_are_lines_over_their_axis(ax, pattern, axis):
    model = gpupca.fit(spectra([pattern.format(x) for x in axis]), 3)
    plot.loadings(model, components=[3, 1], ax=ax)
    third, first = ax.lines[1:]
    np.testing.assert_allclose(third.get_xydata(), np.c_[axis, model.loadings[:, 2]])
    np.testing.assert_allclose(first.get_ydata(), model.loadings[:, 0])
    assert ax.get_xlim() == (axis[0], axis[-1])
    assert legend(ax)[0].startswith("PC3 (")


@pytest.mark.parametrize("options", [{"kind": "heatmap"}, {"n_features": 20}])
def test_spectra_can_still_be_a_heat_map(ax, options):
    plot.loadings(gpupca.fit(spectra(range(100)), 3), ax=ax, **options)
    assert ax.images[0].get_array().shape == (20, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, ax: plot.scores(m, X, components=(0, 1), ax=ax), "from 1 to 3"),
        (lambda m, X, ax: plot.scores(m, X, components=(1, 2, 3), ax=ax), "one or two"),
        (lambda m, X, ax: plot.scores(m, X, ["a", "b"], ax=ax), "one for each row"),
        (lambda m, X, ax: plot.scores(m, X[:0], ax=ax), "no complete row"),
        (lambda m, X, ax: plot.scores(X, m, ax=ax), "gpupca.fit first"),
        (lambda m, X, ax: plot.loadings(m, n_features=0, ax=ax), "positive integer"),
        (lambda m, X, ax: plot.loadings(m, kind="bars", ax=ax), "kind must"),
        (lambda m, X, ax: plot.loadings(m, kind="lines", n_features=3, ax=ax), "every feature"),
        (lambda m, X, ax: plot.scores(m, X, names=["a"], ax=ax), "one for each row"),
        (lambda m, X, ax: plot.scores(m, X, ellipses=95, ax=ax), "a share"),
        (lambda m, X, ax: plot.scores(m, X, X[:, 0], ellipses=True, ax=ax), "need groups"),
        (lambda m, X, ax: plot.scores(m, X, components=1, ellipses=True, ax=ax), "two comp"),
        (lambda m, X, ax: plot.correlation_circle(m.truncate(1), ax=ax), "two components"),
        (lambda m, X, ax: plot.outliers(gpupca.fit(X), X, ax=ax), "truncate"),
    ],
)
def test_bad_arguments(model, X, ax, call, message):
    with pytest.raises(InputError, match=message):
        call(model, X, ax)
