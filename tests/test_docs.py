"""The manual's examples run and print what it shows, and its links lead somewhere.

A page's Python blocks are one program, but for those after a comment such as `<!-- not run -->`.
A text block shows part of what that prints. The commands of a shell block after `<!-- run -->` are
then run too.
`make docs` checks the anchors of links.
"""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from gpupca.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(page, language, mark=""):
    """The page's blocks in one language that come after this comment, or after none."""
    pattern = rf"(?:<!-- ([a-z ]+) -->\n)?```{language}\n(.*?)```"
    return [text for found, text in re.findall(pattern, PAGES[page], re.DOTALL) if found == mark]


@pytest.fixture
def no_display():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("no_display")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_examples(page, tmp_path, monkeypatch, capsys):
    program = "\n".join(blocks(page, "python"))
    if "import xarray" in program:
        pytest.importorskip("xarray")  # "all" does not install it
    monkeypatch.chdir(tmp_path)
    exec(compile(program, f"<{page}>", "exec"), {})
    printed = capsys.readouterr().out
    for shown in blocks(page, "text"):
        assert shown in printed
    for command in "".join(blocks(page, "sh", mark="run")).splitlines():
        assert main(shlex.split(command.removeprefix("gpupca "))) == 0


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    folder = (ROOT / page).parent
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (folder / target).exists()] == []


def test_the_reference_has_each_public_name_once():
    public = [
        f"{module}.{name}"
        for module in ("gpupca", "gpupca.plot", "gpupca.scanpy", "gpupca.sklearn")
        for name in importlib.import_module(module).__all__
    ]
    listed = re.findall(r"^::: (\S+)", "\n".join(PAGES.values()), re.MULTILINE)
    assert sorted(listed) == sorted(public)


def test_the_onnx_example():
    pytest.importorskip("skl2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    page = "docs/migration.md"
    names = {}
    exec("\n".join(blocks(page, "python") + blocks(page, "python", mark="onnx")), names)
    session = onnxruntime.InferenceSession(names["graph"].SerializeToString())
    labels = session.run(None, {"X": names["X"].astype("float32")})[0]
    assert labels.tolist() == names["pipeline"].predict(names["X"]).tolist()
