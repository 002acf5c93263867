"""The page of `gpupca fit --report`."""

import base64
import csv
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca.cli import _outliers
from tests.cli.support import X, read_table

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

OUR_TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "p", "ul", "li", "div"}
OUR_TAGS |= {"img", "table", "thead", "tbody", "tr", "th", "td"}


class Page(HTMLParser):
    def __init__(self, name):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.addresses = []
        self.feed(Path(name).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def after(self, text, count):
        """The cells that follow the last one with this text."""
        start = len(self.texts) - self.texts[::-1].index(text)
        return self.texts[start : start + count]


def test_the_page_is_complete_and_users_text_stays_text(run):
    pytest.importorskip("pyarrow")
    variables = ["<script>f()</script>", "=1+1", "é & $x^{$"]
    rows = [[f"<b>{i}</b>", *values] for i, values in enumerate(X.tolist())]
    rows[7][0] = "@A1</table><i>"
    rows[7][2] = 60
    with open("a&b.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["<u>name", *variables], *rows])
    run("fit a&b.csv -k 2 --report r.html --loadings l.csv --outliers o.csv --na <a>")

    page = Page("r.html")
    model = gpupca.fit("a&b.csv", 2)
    assert page.tags <= OUR_TAGS
    assert {"Variance", "Scores", "Loadings", "Outliers", *model.report.notes} <= set(page.texts)
    assert "Principal component analysis of a&b.csv" in page.texts
    assert "Options given: --na '<a>'" in page.texts
    for variable, loadings in zip(variables, model.loadings, strict=True):
        np.testing.assert_allclose(np.float64(page.after(variable, 2)), loadings, atol=6e-4)
    assert page.after("@A1</table><i>", 3)[2].startswith("=1+1 ")
    assert len(page.addresses) == 5
    for address in page.addresses:
        kind, _, content = address.partition(",")
        assert kind == "data:image/png;base64"
        assert base64.b64decode(content).startswith(b"\x89PNG")

    assert read_table("l.csv")[2][0] == "'=1+1"
    name, _, blamed, *_ = read_table("o.csv")[1]
    assert (name[0], blamed[0]) == ("'", "'")


def test_the_page_of_many_rows_and_variables_stays_small(run, monkeypatch):
    monkeypatch.setattr(_outliers, "MOST_AT_ONCE", 100)
    monkeypatch.setattr(_outliers, "_MOST_PLOTTED", 100)
    rows = np.random.default_rng(0).normal(size=(4000, 120))
    rows[3777, 99] = 25
    np.save("big.npy", rows)
    run("fit big.npy -k 20 --rotate varimax --report r.html --memory 4MB")
    page = Page("r.html")
    assert page.after("Most to blame", 1) == ["row 3777"]
    assert page.after("row 3777", 3)[2].startswith("x99 ")
    assert {"The table has the worst 20.", "After varimax rotation"} <= set(page.texts)
    assert len(page.texts) < 1300


@pytest.mark.parametrize("rows", [X[:2], X[:, :1], np.ones((5, 2))], ids=["2", "column", "flat"])
def test_the_smallest_tables_have_a_page(run, rows):
    np.save("small.npy", rows)
    _, err = run("fit small.npy --report r.html")
    assert "In the plot" not in err
    assert "How the data was read" in Page("r.html").texts
