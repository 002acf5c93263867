"""What `gpupca fit` prints and writes beyond the scores."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca.cli import _outliers
from tests.cli.support import X, contents, read_table, spawn, write_table


def figures(name, labels=1):
    return np.array(read_table(name))[1:, labels:].astype(float)


def two_factors(n_rows=200, n_features=8):
    rng = np.random.default_rng(1)
    weights = np.repeat(np.eye(2), n_features // 2, axis=1) + 0.2
    return rng.normal(size=(n_rows, 2)) @ weights + rng.normal(0, 0.3, (n_rows, n_features))


def test_small_loadings_are_printed_whole(run):
    assert f"Loadings\n{gpupca.fit(X).labelled_loadings()}\n" in run("fit x.npy")[0]


def test_the_strongest_of_many_loadings_are_printed_and_all_are_written(run):
    wide = np.random.default_rng(2).normal(size=(30, 200))
    wide[:, 137] *= 20
    np.save("wide.npy", wide)
    out, _ = run("fit wide.npy --loadings l.csv")
    assert "the first 5 components and the 20 strongest of 200 variables" in out
    assert "\nx137 " in out
    assert read_table("l.csv")[138][0] == "x137"
    np.testing.assert_allclose(figures("l.csv"), gpupca.fit(wide).loadings, atol=1e-6)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_rotation_applies_to_loadings_and_scores(run, method):
    rows = two_factors()
    np.save("f.npy", rows)
    expected = gpupca.fit(rows, 2, scale=True).rotate(method)
    command = f"fit f.npy -k 2 --scale --rotate {method}"
    out, _ = run(f"{command} --loadings l.csv --scores s.csv -o new.npz")
    assert str(expected.labelled_loadings()) in out
    assert "without the rotation" in out
    assert read_table("s.csv")[0] == read_table("l.csv")[0][1:] == [*expected.names]
    np.testing.assert_allclose(figures("l.csv"), expected.loadings, atol=1e-8)
    np.testing.assert_allclose(figures("s.csv", 0), expected.transform(rows), atol=1e-8)
    as_json = json.loads(run(f"{command} --json")[0])["rotation"]
    np.testing.assert_allclose(as_json["loadings"], expected.loadings, atol=1e-8)


def test_parallel_analysis_finds_the_factors(run):
    np.save("f.npy", two_factors())
    assert json.loads(run("fit f.npy --scale -k parallel --json")[0])["n_components"] == 2


def test_transpose_reads_variables_in_rows(run):
    pytest.importorskip("pyarrow")
    lines = [",".join(["gene", *(f"s{i}" for i in range(40))])]
    lines += [",".join([gene, *map(str, row)]) for gene, row in zip("abc", X.T, strict=True)]
    Path("genes.csv").write_text("\n".join(lines))
    run("fit genes.csv --transpose --scores s.csv --loadings l.csv -o new.npz")
    assert [row[0] for row in read_table("l.csv")] == ["variable", "a", "b", "c"]
    assert read_table("s.csv")[4][0] == "s3"
    np.testing.assert_allclose(figures("s.csv"), gpupca.fit(X).transform(X), atol=1e-9)
    run("transform new.npz genes.csv --transpose -o again.csv")
    np.testing.assert_allclose(figures("again.csv"), figures("s.csv"), atol=1e-9)


def test_standard_input_is_read_once_and_serves_every_pass():
    write_table()
    text = Path("t.csv").read_text()
    done = spawn("fit - -k 2 --scores s.csv -o new.npz", input=text)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(figures("s.csv", 2), gpupca.fit(X, 2).transform(X), atol=1e-9)
    write_table(order=(4, 0, 3, 1, 2))
    done = spawn("transform new.npz - -o again.csv", input=Path("t.csv").read_text())
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(figures("again.csv", 2), figures("s.csv", 2), atol=1e-9)


def test_the_completed_table_changes_only_the_gaps(run):
    write_table(line5="n/a")
    out, _ = run("fit t.csv -k 1 --missing impute --completed c.csv")
    assert "1 cell filled" in out
    assert read_table("c.csv")[0] == read_table("t.csv")[0]
    assert [row[:2] for row in read_table("c.csv")] == [row[:2] for row in read_table("t.csv")]
    holed = X.copy()
    holed[3, 1] = np.nan
    completed = figures("c.csv", 2)
    np.testing.assert_array_equal(completed[~np.isnan(holed)], X[~np.isnan(holed)])
    np.testing.assert_allclose(completed, gpupca.fit(holed, 1, missing="impute").complete(holed))


def test_the_completed_table_says_when_it_rounds(run):
    pa = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    times = 1_700_000_000_000_000_000 + np.random.default_rng(1).integers(0, 100, 40)
    parquet.write_table(pa.table({"a": X[:, 0], "b": X[:, 1], "t": times}), "t.parquet")
    _, err = run("fit t.parquet -k 1 --missing impute --completed c.csv")
    assert "round the long numbers in t." in err


def test_outliers_have_their_labels_place_and_blame(run):
    pytest.importorskip("scipy")
    write_table(line9="60")
    out, _ = run("fit t.csv -k 1 --outliers o.csv --memory 100kB")
    head, worst, *_ = read_table("o.csv")
    assert head[:6] == ["name", "kind", "where", "most to blame", "T-squared", "Q"]
    assert worst[:3] == ["n7", "v", "line 9 of t.csv"]
    assert worst[3].startswith("b, c ")
    expected = gpupca.fit("t.csv", 1).outliers("t.csv").table()
    np.testing.assert_allclose(figures("o.csv", 4), expected.values, atol=1e-9)
    assert f"1 component: {len(expected.rows)} of 40 rows" in out


def test_outliers_without_k_leave_a_residual_to_judge(run):
    pytest.importorskip("scipy")
    rows = two_factors()
    rows[50, 3] += 4
    np.save("f.npy", rows)
    assert "with 2 components" in run("fit f.npy --outliers o.csv")[0]
    assert read_table("o.csv")[1][0] == "row 50 of f.npy"
    np.save("few.npy", X[:3])
    assert "too few" in run("fit few.npy -k 2 --outliers o.csv", status=1)[1]


def test_outliers_without_k_are_not_hidden_by_a_small_real_component(run):
    pytest.importorskip("scipy")
    rng = np.random.default_rng(3)
    rows = rng.normal(0, [5, 2, 0.8], (60, 3)) @ rng.normal(size=(3, 200))
    rows += rng.normal(0, 0.02, rows.shape)
    rows[14, 100:110] += 0.5
    np.save("spectra.npy", rows)
    run("fit spectra.npy --outliers o.csv")
    assert read_table("o.csv")[1][0] == "row 14 of spectra.npy"


def test_outliers_of_many_rows_are_judged_by_batches(run, monkeypatch):
    pytest.importorskip("scipy")
    monkeypatch.setattr(_outliers, "MOST_AT_ONCE", 100)
    rows = two_factors(3000)
    rows[[2900, 40], [1, 6]] += [9, 6]
    np.save("f.npy", rows)
    run("fit f.npy -k 2 --outliers o.csv --memory 200kB")
    model = gpupca.fit(rows, 2)
    is_flagged = np.concatenate([model.outliers(third).flagged for third in np.split(rows, 3)])
    expected = model.outliers(rows[is_flagged])
    assert expected.limits_for == "new rows"
    assert [row[0] for row in read_table("o.csv")[1:3]] == ["row 2900 of f.npy", "row 40 of f.npy"]
    np.testing.assert_allclose(figures("o.csv", 2), expected.table().values, atol=1e-9)


def test_a_late_failure_leaves_none_of_the_outputs(run, monkeypatch):
    pytest.importorskip("scipy")
    figure = pytest.importorskip("matplotlib.figure").Figure
    monkeypatch.setattr(figure, "savefig", None)  # only the report draws, and it comes last
    before = contents()
    outputs = "-o m.npz --scores s.csv --loadings l.csv --outliers o.csv --completed c.csv"
    run(f"fit x.npy -k 1 --missing impute {outputs} --report r.html", status=1)
    assert contents() == before
