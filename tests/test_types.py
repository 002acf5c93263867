"""The public types catch a user's mistakes, and pass what is right."""

import inspect
import typing
from pathlib import Path

import pytest

import gpupca

RIGHT = """
import numpy as np
import gpupca
X = np.ones((9, 3))
model = gpupca.fit(X, 0.9, scale=[1.0, 2.0, 3.0], columns=range(3), na=[-1, 99], memory="2GB")
model, scores = gpupca.fit_transform(X, "parallel", solver="svd", weights=np.ones(9))
count: int = model.truncate(1).n_components
model.rotate("promax").transform(X)
gpupca.plot.scree(model)
"""
WRONG = [
    "gpupca.fitt(X)",
    'gpupca.fit(X, solver="eig")',
    'gpupca.fit(X, "all")',
    'gpupca.fit(X, missing="median")',
    'gpupca.fit_transform(X, precision="half")',
    "gpupca.fit_transform(X, whitten=True)",
    "model.transfrom(X)",
    'model.rotate("quartimax")',
    "text: str = model.report.passes",
]


def test_mypy_finds_each_mistake_and_nothing_else(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    if not (Path(gpupca.__file__).parents[1] / "pyproject.toml").exists():
        pytest.skip("needs the checkout")
    program = tmp_path / "program.py"
    program.write_text(RIGHT + "\n".join(WRONG))
    monkeypatch.chdir(Path(gpupca.__file__).parents[1])  # for its settings, and its cache
    output, _, _ = api.run([str(program), "--no-error-summary", "--no-pretty"])
    lines = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    first = RIGHT.count("\n") + 1
    assert lines == set(range(first, first + len(WRONG))), output


def test_the_types_list_every_solver_and_keyword():
    hints = typing.get_type_hints(gpupca.fit)
    with pytest.raises(gpupca.InputError) as refusal:
        gpupca.fit([[1, 2], [3, 5]], solver="eig")
    assert f"one of {', '.join(map(repr, typing.get_args(hints['solver'])))}, not" in str(
        refusal.value
    )

    (keywords,) = typing.get_args(typing.get_type_hints(gpupca.fit_transform)["options"])
    parameters = inspect.signature(gpupca.fit).parameters.values()
    of_fit = {each.name: hints[each.name] for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert typing.get_type_hints(keywords) == of_fit
