"""The `gpupca` command, in this process and as one of its own."""

import errno
import io
import json
import os
import re
import signal
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca.cli import _figures, _tables, main
from tests.cli.support import X, contents, read_table, spawn, write_table

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("-k 1 --no-center --device cpu", {"n_components": 1, "center": False}),
        ("-k 0.6 --scale --whiten", {"n_components": 0.6, "scale": True, "whiten": True}),
    ],
)
def test_fit_equals_the_library(run, flags, options):
    expected = gpupca.fit(X, **options)
    out, _ = run(f"fit x.npy -o new.npz --scores s.npy --json {flags}")
    figures = json.loads(out)
    for name in ("components", "explained_variance", "mean", "scale", "loadings", "n_samples"):
        np.testing.assert_allclose(figures[name], getattr(expected, name), atol=1e-9)
    np.testing.assert_allclose(np.load("s.npy"), expected.transform(X), atol=1e-9)
    assert figures.pop("label_names") == []
    assert json.loads(run("show new.npz --json")[0]) == figures


def test_fit_says_what_it_read_and_when_to_scale(run):
    write_table()
    out, err = run("fit t.csv")
    assert str(gpupca.fit(X).summary()) in out
    assert "Columns used (centered, not scaled): a, 'b, c', d\nLabels: name, kind\n" in out
    assert gpupca.open_files("t.csv").notes[0] in out
    assert "Column 'a' holds at least 99%" in out
    assert not err
    assert "--scale" in run("fit t.csv --json")[1]
    assert "--scale" not in run("fit t.csv --scale")[0]


def test_show_devices_and_version(run):
    model = gpupca.load("m.npz")
    out, _ = run("show m.npz")
    assert all(str(part) in out for part in (model, model.labelled_loadings(), model.report))
    assert run("devices")[0].startswith("cpu ")
    assert run("--version")[0] == f"gpupca {gpupca.__version__}\n"


def test_transform_matches_names_and_keeps_order_and_labels(run):
    write_table()
    write_table("shuffled.csv", order=(4, 0, 3, 1, 2))
    run("fit t.csv -k 2 -o new.npz")
    run("transform new.npz shuffled.csv -o s.csv --memory 4kB")
    head, *rows = read_table("s.csv")
    assert head == ["name", "kind", "PC1", "PC2"]
    assert [row[0] for row in rows] == [f"n{i}" for i in range(40)]
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), gpupca.fit(X, 2).transform(X))
    assert "lacks name, kind" in run("transform new.npz t.csv -o s.npy")[1]
    assert "by position" in run("transform new.npz x.npy -o s.npy")[0]
    write_table("short.csv", order=(0, 2, 3))
    _, err = run("transform new.npz short.csv -o s.csv", status=1)
    assert "short.csv has no column 'd' that the model needs" in err


def test_reading_flags(run):
    pytest.importorskip("pyarrow")
    text = "1;2;é, b\nkg;m;s\n1,5;2;ND\n2,5;1;7\n4;9;8\n0;3;1\n8;15;16\n"
    Path("odd.txt").write_text(text, "cp1252")
    flags = "--encoding cp1252 --delimiter ; --decimal , --header 1 --skip-lines 2 --keep-totals"
    out, _ = run(f"fit odd.txt {flags} --json --na ND --missing drop --columns 1", "é, b")
    np.testing.assert_allclose(json.loads(out)["mean"], [3.625, 8])
    run(f"fit odd.txt {flags} -o new.npz --exclude", "é, b")
    run(f"transform new.npz odd.txt -o s.csv {flags} --exclude", "é, b")
    assert [row[0] for row in read_table("s.csv")] == ["é, b", "ND", "7", "8", "1", "16"]
    assert "with spaces" in run(f"fit odd.txt {flags} --columns 1,2", status=1)[1]


def test_missing_cells(run):
    write_table(line5="n/a")
    _, err = run("fit t.csv", status=1)
    assert all(part in err for part in ("line 5 of t.csv", "'b, c'", "--missing drop"))
    assert "line 5 of t.csv" in run("transform m.npz t.csv -o s.csv", status=1)[1]
    assert "Dropped 1 row " in run("fit t.csv --missing drop --scores s.csv")[0]
    assert [row[0] for row in read_table("s.csv") if row[2] == "nan"] == ["n3"]
    assert "converged in" in run("fit t.csv -k 1 --missing impute --scores s.csv")[0]
    assert "nan" not in Path("s.csv").read_text()


def test_a_warning_is_one_line(run):
    np.save("flat.npy", np.c_[X, np.ones(40)])
    _, err = run("fit flat.npy --scale")
    assert err.startswith("gpupca: warning: A constant column")
    assert err.count("\n") == 1


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "required"),
        ("fit x.npy -k 1.0", 2, "a share"),
        ("fit x.npy --memory lots", 2, "such as 512MB"),
        ("fit --exclude a x.npy", 2, "Name files first"),
        ("fit x.npy -k 7 -o m.npz", 1, "-k 7 is not valid"),
        ("fit one.npy", 1, "found 1 in one.npy"),
        ("fit none*.npy", 1, "none*.npy"),
        ("fit x.npy --sheet a", 1, "error: --sheet does not apply"),
        ("fit x.npy --device tpu", 1, "--device must"),
        ("fit x.npy --device cuda:99", 1, "cuda"),
        ("fit x.npy --memory 10", 1, "memory"),
        ("fit x*.npy --scores ./x.npy", 1, "overwrite the input"),
        ("fit x.npy -o s.csv", 1, "--scores"),
        ("fit x.npy -o m.npz --scores s.json", 1, "End its name"),
        ("fit x.npy -o m.npz --plot p.doc", 1, "End its name"),
        ("fit x.npy -o m.npz --scores nowhere/s.csv", 1, "no folder"),
        ("fit x.npy --color a", 1, "--plot"),
        ("fit x.npy --rotate varimax", 1, "-k parallel"),
        ("fit x.npy --completed c.csv", 1, "--missing impute"),
        ("fit x.npy --loadings l.npy", 1, "--loadings cannot write"),
        ("fit x.npy --report r.pdf", 1, "--report cannot write"),
        ("fit x.npy -o r.html", 1, "--report"),
        ("fit x.npy --scores s.csv --loadings ./s.csv", 1, "same file"),
        ("transform m.npz x*.npy -o x.npy", 1, "overwrite the input"),
        ("transform m.npz narrow.npy -o s.npy", 1, "narrow.npy has 2 features"),
        ("transform m.npz x.npy holed.npy -o narrow.npy", 1, "row 39 of holed.npy"),
        ("show x.npy", 1, "not a gpupca model"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(run, command, status, message):
    np.save("one.npy", X[:1])
    np.save("narrow.npy", X[:, :2])
    np.save("holed.npy", np.r_[X[:-1], [[0, np.nan, 0]]])
    before = contents()
    out, err = run(command, status=status)
    assert message.lower() in err.lower()
    assert (out, err.count("\n")) == ("", 1)
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("fit x.npy -k 7", "-k"),
        ("fit x.npy --device tpu", "--device"),
        ("fit x.npy --device cuda:99", "--device"),
        ("fit x.npy --memory 10", "--memory"),
        ("fit x.npy --sheet a", "--sheet"),
        ("fit x.npy --columns a", "--columns"),
        ("fit holed.npy", "--missing drop"),
        ("fit gaps.npy --missing drop", "--missing"),
        ("transform m.npz holed.npy -o s.csv", "--missing"),
        ("transform m.npz x.npy -o s.csv --device tpu", "--device"),
    ],
)
def test_errors_name_flags_and_no_python(run, command, flag):
    np.save("holed.npy", np.r_[X[:-1], [[0, np.nan, 0]]])
    np.save("gaps.npy", np.where(np.eye(3), np.nan, X[:3]))
    _, err = run(command, status=1)
    assert flag in err
    assert not re.search(r"\b[a-z_]+=[^\d]|n_components|\bNone\b|\bgpupca\.[a-z]", err)


@posix
def test_outputs_are_checked_before_the_fit(run, monkeypatch):
    monkeypatch.setattr(gpupca, "fit", None)
    Path("link.npz").symlink_to("s.csv")
    assert "same file" in run("fit x.npy -o link.npz --scores s.csv", status=1)[1]
    os.link("m.npz", "m.npy")
    assert "overwrite the input" in run("transform m.npz x.npy -o m.npy", status=1)[1]
    pytest.importorskip("openpyxl")
    np.save("tall.npy", np.zeros((1 << 20, 1), np.int8))
    assert "1,048,575 rows" in run("fit tall.npy --scores s.xlsx", status=1)[1]


@posix
@pytest.mark.parametrize("suffix", ["npy", "csv", "parquet", "xlsx"])
def test_a_full_disk_leaves_no_output(suffix):
    pytest.importorskip({"parquet": "pyarrow", "xlsx": "openpyxl"}.get(suffix, "numpy"))
    np.save("x.npy", np.random.default_rng(0).normal(size=(5000, 3)))
    before = contents()
    limit = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))\n"
        "sys.dont_write_bytecode = True"  # or it would be cut short, and break later imports
    )
    done = spawn(f"fit x.npy -o m.npz --scores s.{suffix}", limit)
    assert done.stderr.startswith(f"gpupca: error: Cannot write s.{suffix}: File too large")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert contents() == before


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_output(name):
    before, number = contents(), getattr(signal, name)
    while_scoring = (
        f"import gpupca, signal; signal.signal({number}, signal.SIG_DFL)\n"
        f"gpupca.Model.transform = lambda *_: signal.raise_signal({number})"
    )
    done = spawn("fit x.npy -o m.npz --scores s.csv", while_scoring)
    assert done.stderr == "gpupca: error: Interrupted. No file was written.\n"
    assert done.returncode == 128 + number
    assert contents() == before


@posix
def test_a_closed_pipe_does_not_cost_the_model():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        done = spawn("fit x.npy -o new.npz", stdout=pipe)
    assert (done.returncode, done.stderr) == (0, "")
    assert gpupca.load("new.npz").n_components == 3


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        done = spawn("fit x.npy -o new.npz", stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left" in done.stderr
    assert not Path("new.npz").exists()


def test_npy_needs_no_extras_and_the_plot_only_its_own():
    absent = ["scipy", "pyarrow", "pandas", "narwhals", "openpyxl", "python_calamine", "h5py"]
    hide = "import sys; sys.modules.update(dict.fromkeys({}))".format
    done = spawn("fit . -o new.npz --scores s.csv", hide([*absent, "matplotlib"]))
    assert (done.returncode, len(read_table("s.csv"))) == (0, 41), done.stderr
    assert "'plot' extra" in spawn("fit x.npy --plot p.png", hide(["matplotlib"])).stderr
    pytest.importorskip("matplotlib")
    done = spawn("fit x.npy --plot p.png", hide([*absent, "matplotlib.pyplot"]))
    assert Path("p.png").read_bytes().startswith(b"\x89PNG"), done.stderr


def test_scores_keep_to_the_memory_limit(run):
    np.save("big.npy", np.random.default_rng(0).normal(size=(60_000, 64)).astype(np.float16))
    tracemalloc.start()
    try:
        run("fit big.npy -o new.npz --scores s.npy --memory 6MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6e6 < os.path.getsize("s.npy")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_bar_is_for_terminals(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_tables, "QUIET_SECONDS", 0)
    assert main(["transform", "m.npz", "x.npy", "-o", "s.npy"]) == 0
    assert ("gpupca scores" in stream.getvalue()) == is_terminal


@pytest.fixture
def overview(run, monkeypatch):
    """Runs a command, and returns the Axes of the scores in its plot."""
    figures = []
    Figure = pytest.importorskip("matplotlib.figure").Figure
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    return lambda command: run(f"{command} --plot p.svg") and figures[-1].axes[1]


def test_the_overview_is_coloured_by_a_suitable_label(run, overview):
    write_table()
    legend = overview("fit t.csv --scores s.csv --memory 1MB").get_legend()
    assert [text.get_text() for text in (legend.get_title(), *legend.texts)] == ["kind", "u", "v"]
    assert len(read_table("s.csv")) == 41
    by_number = overview("fit t.csv --exclude a --color a")
    np.testing.assert_allclose(np.sort(by_number.collections[0].get_array()), np.sort(X[:, 0]))
    assert "--exclude" in run("fit t.csv --plot p.svg --color a", status=1)[1]


def test_the_overview_names_few_rows(overview):
    write_table()
    names = {text.get_text() for text in overview("fit t.csv").texts}
    assert names == {f"n{i}" for i in range(40)}


def test_the_overview_colours_dates_on_a_scale(overview):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    days = np.arange(40).astype("datetime64[D]").astype("datetime64[us]")
    pq.write_table(pa.table({"when": days, "a": X[:, 0], "b": X[:, 1]}), "t.parquet")
    shades = overview("fit t.parquet --color when").collections[0].get_array()
    np.testing.assert_array_equal(np.sort(shades), np.arange(40))


def test_the_overview_samples_many_rows_and_keeps_far_ones(overview, monkeypatch):
    monkeypatch.setattr(_figures, "MOST_ROWS", 50)
    rows = np.random.default_rng(0).normal(size=(20_000, 3)) * [3, 1, 1]
    rows[17_000, 0] = 90
    np.save("many.npy", rows)
    ax = overview("fit many.npy -k 1 --memory 1MB")
    scores, numbers = np.asarray(ax.collections[0].get_offsets()).T
    assert (len(scores), numbers[scores.argmax()]) == (51, 17_000)
    np.testing.assert_allclose(scores, gpupca.fit(rows, 1).transform(rows)[numbers.astype(int), 0])
    assert "sample of the 20,000 rows" in ax.get_title()


def test_scores_among_the_shards_are_not_fitted(run):
    for _ in range(2):
        assert json.loads(run("fit . --scores scores.npy --json")[0])["n_samples"] == 40
    assert "Skipped scores.npy, which holds scores" in run("fit *.npy")[0]
    assert "scores.npy holds scores" in run("fit scores.npy x.npy", status=1)[1]
    assert json.loads(run("fit scores.npy --json")[0])["n_samples"] == 40
    np.testing.assert_allclose(np.load("scores.npy", mmap_mode="r"), gpupca.fit(X).transform(X))


def test_a_closed_pipe_on_windows_does_not_cost_the_model(monkeypatch):
    def refuse(text):
        raise OSError(errno.EINVAL, "Invalid argument")

    with open("out.log", "w") as stream:
        stream.write = refuse
        monkeypatch.setattr(sys, "stdout", stream)
        assert main(["fit", "x.npy", "-o", "new.npz"]) == 0
    assert gpupca.load("new.npz").n_components == 3


def test_advice_quotes_the_users_text_as_it_is(run):
    write_table(line5="-scale=True")
    _, err = run("fit t.csv", status=1)
    assert "--na=-scale=True," in err
    assert "--exclude 'b, c'." in err


def test_transform_reads_as_the_fit_did(run):
    pytest.importorskip("pyarrow")
    Path("t.csv").write_text("a;b\n1,250;2\n-999;7\n-999,000;1\n4,500;9\n2,125;3\n")
    run("fit t.csv --na=-999 --decimal , --missing drop -o new.npz")
    run("transform new.npz t.csv -o s.npy")
    rows = np.array([[1.25, 2], [np.nan, 7], [np.nan, 1], [4.5, 9], [2.125, 3]])
    np.testing.assert_allclose(np.load("s.npy"), gpupca.fit(rows, missing="drop").transform(rows))
    run("transform new.npz t.csv -o s.npy --na ND")
    assert np.isfinite(np.load("s.npy")).all()


def test_scores_keep_the_digits_of_timestamps(run):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    steps = np.random.default_rng(1).integers(0, 100, 40)
    pq.write_table(pa.table({"a": X[:, 1], "t": 1_700_000_000_000_000_000 + steps}), "t.parquet")
    run("fit t.parquet -o new.npz")
    run("transform new.npz t.parquet -o s.npy")
    rows = np.c_[X[:, 1], steps]
    scores = np.load("s.npy")
    # The model's mean is a float64, which shifts every score alike.
    np.testing.assert_allclose(scores - scores.mean(0), gpupca.fit(rows).transform(rows), atol=1e-9)
