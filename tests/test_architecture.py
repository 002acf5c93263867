"""Imports run one way, and libraries are named only where they belong."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpupca

ROOT = Path(gpupca.__file__).parent
SOURCES = sorted(ROOT.rglob("*.py"))
# Each may import itself and those before it.
LAYERS = [
    "_errors", "_backend", "_core", "_files", "_rows", "_solvers", "_report", "_table",
    "_arguments", "_fitted", "_noise", "_gaps", "_archive", "_storage", "_projector", "_limits",
    "_outliers", "_differentiable", "_model", "_moments", "_impute", "_finish", "_fit", "__init__",
    "_ppca",
]  # fmt: skip
SOLVERS = {"covariance", "gram", "svd", "krylov", "mixed"}

each_source = pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))


def group_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@each_source
def test_imports_run_one_way(path):
    group = group_of(path)
    used = {name.split(".")[1] for name in imports_of(path) if name.startswith("gpupca.")}
    if group in LAYERS:
        assert used <= set(LAYERS[: LAYERS.index(group) + 1])
    else:  # built on the public API; the command also reads sizes and writes files
        assert used & set(LAYERS) <= {"_errors", "_arguments", "_files", "_ppca"}


@pytest.mark.parametrize("solver", sorted(SOLVERS))
def test_no_solver_imports_another(solver):
    names = imports_of(ROOT / "_solvers" / f"{solver}.py")
    assert not {name.split(".")[2] for name in names if "._solvers." in name} & SOLVERS


@each_source
def test_libraries_are_named_only_where_they_belong(path):
    libraries = {name.partition(".")[0] for name in imports_of(path)}
    if group_of(path) != "_backend":
        assert not libraries & {"cupy", "cupyx", "cupy_backends", "torch", "jax"}
    if group_of(path) == "_core":
        assert not re.search(r"numpy|scipy|cupy|torch|jax|dask", path.read_text(), re.IGNORECASE)


def test_importing_and_fitting_load_no_optional_library():
    code = "import sys, gpupca; gpupca.fit([[1, 2], [3, 5], [4, 4]]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT.parent
    )
    optional = {
        "cupy",
        "torch",
        "jax",
        "scipy",
        "dask",
        "sklearn",
        "narwhals",
        "pyarrow",
        "matplotlib",
        "tqdm",
        "psutil",
    }
    assert not optional & set(loaded.stdout.split())
