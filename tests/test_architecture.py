"""Imports run one way, and libraries are named only where they belong."""

import ast
import graphlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpupca

ROOT = Path(gpupca.__file__).parent
# Each may import itself and those before it.
PARTS = [
    *("_errors", "_core", "_backends", "_accuracy", "_eigen", "_rows", "_io", "_inputs"),
    *("_options", "_solve", "_prepare", "_model", "_stats", "_api", "_pickles", "__init__"),
    "_check",
]
FRONT_ENDS = ["sklearn", "plot", "cli", "scanpy", "__main__"]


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
    found = {name if name in MODULES else name.rpartition(".")[0] for name in names} - {module}
    if module == "gpupca":  # which shows the front ends to type checkers
        return {name for name in found if part_of(name) not in FRONT_ENDS}
    return found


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


def test_solvers_see_the_kernels_of_no_backend():
    for module in MODULES:
        if part_of(module) in ("_accuracy", "_eigen", "_solve"):
            for name in imported_modules(module):
                assert not name.startswith(("gpupca._backends.cpu", "gpupca._backends.cuda")), (
                    module
                )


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


def test_fitting_and_transforming_in_memory_load_no_optional_library_and_no_reader_of_files():
    code = (
        "import sys, gpupca, numpy as np\n"
        "X = np.random.default_rng(0).standard_normal((100_000, 64), np.float32)\n"
        "gpupca.fit(X, 8).transform(X)\n"
        "gpupca.fit([[1, 2], [3, 5], [4, 4]]).transform(iter([X[:, :2]]))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT.parent
    )
    unwanted = {"cupy", "torch", "jax", "scipy", "dask", "sklearn", "narwhals", "pyarrow"}
    unwanted |= {"matplotlib", "tqdm", "gpupca._io", "gpupca._model.storage"}
    assert not unwanted & set(loaded.stdout.split())


TRACE = """
import json, sys, numpy as np, threadpoolctl, gpupca
threadpoolctl.threadpool_limits(1)  # the profile sees no other thread
X = np.random.default_rng(0).standard_normal((100_000, 64), np.float32)
gpupca.fit(X, 8)
calls = []

def note(frame, event, argument):
    if event == "call" and frame.f_code.co_filename.startswith(gpupca.__path__[0]):
        depth, outer = 0, frame
        while outer.f_back is not None:
            depth, outer = depth + 1, outer.f_back
        calls.append((frame.f_globals["__name__"], frame.f_code.co_qualname, depth))

sys.setprofile(note)
model = gpupca.fit(X, 8)
sys.setprofile(None)
print(json.dumps([model.report.precision, calls]))
"""


def test_the_readmes_fit_takes_the_path_that_the_manual_lists():
    run = subprocess.run(
        [sys.executable, "-c", TRACE], capture_output=True, text=True, check=True, cwd=ROOT.parent
    )
    precision, calls = json.loads(run.stdout)
    if precision != "int16":
        pytest.skip("the manual lists the path through the compiled kernels")
    assert len({module for module, _, _ in calls}) <= 28

    manual = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    listing = re.search(r"```text\n(.*?)```", manual, re.DOTALL)[1]
    listed = [
        (name, len(indent) // 2 + 1) for indent, name in re.findall(r"(?m)^( *)(\S+)", listing)
    ]
    made = {(name, depth) for _, name, depth in calls}
    assert [call for call in listed if call not in made] == []
    assert max(depth for _, depth in listed) <= 10


def test_dir_shows_the_public_names_alone():
    assert dir(gpupca) == sorted(gpupca.__all__)


@pytest.mark.parametrize("name", ["Model", "Rotation", "Files", "fit", "load"])
def test_the_source_of_a_public_name_can_be_read(name):
    assert name in inspect.getsource(getattr(gpupca, name)).partition("\n")[0]
