"""Imports run one way, and libraries are named only where they belong."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpupca

ROOT = Path(gpupca.__file__).parent
# Each may import itself and those before it.
PARTS = [
    *("_errors", "_core", "_backends", "_io", "_sources", "_arguments", "_accuracy", "_solvers"),
    *("_planner", "_model", "_api", "_pickles", "__init__", "_check"),
]
FRONT_ENDS = ["sklearn", "plot", "cli", "scanpy", "__main__"]
SOLVERS = {"covariance", "gram", "svd", "krylov", "row_krylov", "mixed", "textbook"}


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in sorted(ROOT.rglob("*.py"))}


def part_of(module):
    return [*module.split("."), "__init__"][1]


def imported_names(module):
    """Everything that it imports, inside functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(module):
    names = (name for name in imported_names(module) if name.partition(".")[0] == "gpupca")
    return {name if name in MODULES else name.rpartition(".")[0] for name in names} - {module}


def test_imports_run_one_way():
    for module in MODULES:
        part = part_of(module)
        used = {part_of(name) for name in imported_modules(module)}
        allowed = PARTS + FRONT_ENDS if part in FRONT_ENDS else PARTS[: PARTS.index(part) + 1]
        assert used <= set(allowed), module


def test_there_is_no_import_cycle_even_within_a_folder():
    graph = {module: imported_modules(module) for module in MODULES}
    graphlib.TopologicalSorter(graph).prepare()  # raises, and names the cycle


def test_there_are_at_most_four_loose_private_modules():
    assert len(list(ROOT.glob("_[a-z]*.py"))) <= 4


def test_no_solver_imports_another():
    names = {f"gpupca._solvers.{solver}" for solver in SOLVERS}
    for name in names:
        assert not imported_modules(name) & names, name


def test_libraries_are_named_only_where_they_belong():
    for module, path in MODULES.items():
        libraries = {name.partition(".")[0] for name in imported_names(module)}
        if part_of(module) != "_backends" and module != "gpupca._check.contenders":
            assert not libraries & {"cupy", "cupyx", "cupy_backends", "torch", "jax"}, module
        if part_of(module) == "_core":
            assert not re.search(r"(?i)numpy|scipy|cupy|torch|jax|dask", path.read_text()), module


@pytest.mark.parametrize("name", gpupca.__all__)
def test_every_public_name_has_a_docstring(name):
    public = getattr(gpupca, name)
    assert public.__doc__
    if isinstance(public, type):
        for member, value in vars(public).items():
            if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                assert value.__doc__, f"{name}.{member}"


def test_importing_and_fitting_load_no_optional_library():
    code = "import sys, gpupca; gpupca.fit([[1, 2], [3, 5], [4, 4]]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT.parent
    )
    optional = {"cupy", "torch", "jax", "scipy", "dask", "sklearn", "narwhals", "pyarrow"}
    optional |= {"matplotlib", "tqdm"}
    assert not optional & set(loaded.stdout.split())
