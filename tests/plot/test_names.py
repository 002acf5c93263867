"""Names beside points, checked after drawing."""

import io
import pickle

import numpy as np
import pytest

import gpupca
from gpupca import plot

pandas = pytest.importorskip("pandas")


def frame(n_rows, index=None):
    values = np.random.default_rng(0).normal(size=(n_rows, 4)) * [3, 2, 1, 1]
    return pandas.DataFrame(values, index or [f"State no. {i}" for i in range(n_rows)], [*"abcd"])


def visible(ax):
    ax.figure.savefig(io.BytesIO(), format="raw")
    return {text.get_text(): text for text in ax.texts if text.get_visible()}


def assert_apart_and_inside(ax):
    boxes = [text.get_window_extent() for text in visible(ax).values()]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1) for box in boxes)


def test_a_biplot_names_fifty_rows_at_their_scores(ax):
    table = frame(50)
    model = gpupca.fit(table, 2)
    texts = visible(plot.biplot(model, table, ax=ax))
    assert set(texts) == {*table.index, *table.columns}
    np.testing.assert_allclose([texts[name].xy for name in table.index], model.transform(table))
    assert_apart_and_inside(ax)


def test_names_stay_apart_when_the_figure_shrinks_and_the_lost_ones_are_counted(ax):
    table = frame(60)
    plot.scores(gpupca.fit(table, 2), table, ax=ax)
    assert len(visible(ax)) == 60
    ax.figure.set_size_inches(3, 2)
    svg = io.StringIO()
    ax.figure.savefig(svg, format="svg")
    lost = sum(not text.get_visible() for text in ax.texts)
    assert f"no room for {lost} names" in svg.getvalue()
    assert_apart_and_inside(ax)


def test_of_many_rows_the_outermost_are_named(ax):
    table = frame(300)
    table.iloc[77, 0] = 40
    texts = visible(plot.scores(gpupca.fit(table, 2), table, ax=ax))
    assert len(texts) == 15
    assert "State no. 77" in texts


@pytest.mark.parametrize(
    ("index", "names", "expected"),
    [
        (pandas.RangeIndex(3), None, set()),
        (pandas.Index([7, 8, 9], name="id"), None, {"7", "8", "9"}),
        (pandas.Index([*"xyz"]), False, set()),
        (pandas.Index([*"xyz"]), ["u", None, "w"], {"u", "w"}),
        (pandas.date_range("2020-01-01", periods=3), None, {f"2020-01-0{d}" for d in "123"}),
        (pandas.MultiIndex.from_product([[1], [1, 2, 3]]), None, {f"(1, {d})" for d in "123"}),
    ],
)
def test_where_names_come_from(ax, index, names, expected):
    table = frame(3).set_axis(index)
    plot.scores(gpupca.fit(table, 2), table, names=names, ax=ax)
    assert {text.get_text() for text in ax.texts} == expected


def test_a_file_names_its_rows_by_a_column_that_tells_them_apart(ax, tmp_path):
    pytest.importorskip("pyarrow")
    table = frame(6).assign(kind=[*"uvuvuv"], state=[*"PQRSTU"])
    path = tmp_path / "t.csv"
    table.to_csv(path, index=False)
    plot.scores(gpupca.fit(path, 2), path, ax=ax)
    assert {text.get_text() for text in ax.texts} == {*"PQRSTU"}


def test_names_follow_their_rows_past_a_gap(ax):
    table = frame(8)
    table.iloc[2, 1] = np.nan
    model = gpupca.fit(table, 2, missing="drop")
    texts = visible(plot.scores(model, table, ax=ax))
    assert "State no. 2" not in texts
    np.testing.assert_allclose(texts["State no. 5"].xy, model.transform(table).iloc[5])


def test_outliers_go_by_the_index_and_no_leader_is_level(ax):
    pytest.importorskip("scipy")
    table = frame(60, range(1, 61))
    model = gpupca.fit(table, 2)
    table.loc[15:22] = [0, 0, 30, 0]
    assert {str(i) for i in range(15, 23)} <= set(visible(plot.outliers(model, table, ax=ax)))
    assert "14" not in visible(ax)
    leaders = np.array(ax.artists[0].leaders.get_segments())
    run, rise = np.abs(leaders[:, 1] - leaders[:, 0]).T
    assert len(rise) > 0
    assert (rise > run / 2).all()
    assert_apart_and_inside(ax)


def test_a_figure_with_names_can_be_pickled_and_zoomed(ax):
    table = frame(10)
    plot.scores(gpupca.fit(table, 2), table, ax=ax)
    copy = pickle.loads(pickle.dumps(ax.figure)).axes[0]
    left = min(text.xy[0] for text in ax.texts)
    copy.set_xlim(left / 2, 20)
    assert set(visible(copy)) == {text.get_text() for text in ax.texts if text.xy[0] > left / 2}
