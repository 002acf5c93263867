"""One fixture, `place`, runs a test on every backend.

A backend that is not installed is skipped, unless GPUPCA_BACKENDS names it: then it must load.
"""

import contextlib
import functools
import gc
import importlib
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gpupca
from gpupca._backends import dispatch, overrides
from gpupca._backends.cpu import threads
from gpupca._backends.cuda import runtime
from gpupca._backends.cuda.tuning import TUNABLES

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")

BACKENDS = [
    "numpy",
    "numpy-portable",  # with the overrides switched off, as by GPUPCA_PORTABLE=1
    "strict",
    "strict-no-float64",
    "torch",
    "torch-portable",  # the kernels that torch gets on devices other than a CPU or CUDA card
    "jax",
    "cupy",  # on a card, or under ci/cupy-emulator
    "cupy-portable",
]
NAMED = [name for name in os.environ.get("GPUPCA_BACKENDS", "").split(",") if name]

# These run the same kernels as "strict" and "torch-portable", which take every test. So they
# repeat only the tests of the mathematics.
PORTABLE_TWINS = ("numpy-portable", "cupy-portable")
TWINS_FOLDERS = {"core", "backends", "contract", "solvers"}
# A test marked `large` runs once on each kind of arithmetic. "torch" and "jax" hand their rows to
# NumPy's kernels, and the others have the portable ones.
ARITHMETICS = ("numpy", "torch-portable", "strict-no-float64", "cupy")


class Place(NamedTuple):
    """Calling it puts a NumPy array on the backend."""

    name: str
    convert: Callable
    has_float64: bool = True

    @property
    def dtype(self):
        """The widest type here."""
        return np.float64 if self.has_float64 else np.float32

    @property
    def rtol(self):
        return 1e-8 if self.has_float64 else 2e-4

    def __call__(self, values):
        if self.name.startswith("numpy"):
            return values
        lacking = {"float64", "int64", "uint64"} if not self.has_float64 else set()
        lacking |= {"float16"} if self.name.startswith("strict") else set()
        if values.dtype.name in lacking:
            pytest.skip(f"{self.name} has no {values.dtype.name}")
        return self.convert(values.astype(values.dtype.newbyteorder("="), order="K"))


def load(name, module):
    return importlib.import_module(module) if name in NAMED else pytest.importorskip(module)


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _is_needless_repeat(item):
    place = _parameters(item).get("place")
    if place and item.get_closest_marker("large"):
        return place not in ARITHMETICS
    return place in PORTABLE_TWINS and item.path.parent.name not in TWINS_FOLDERS


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave out needless repeats, and mark every case on CuPy, scikit-learn's own included."""
    items[:] = [item for item in items if not _is_needless_repeat(item)]
    for item in items:
        given = _parameters(item)
        if any(
            str(given.get(name)).startswith("cupy") for name in ("place", "card", "array_namespace")
        ):
            item.add_marker(pytest.mark.cupy)


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would walk through every imported library


@pytest.fixture(autouse=True)
def _two_workers(request, monkeypatch):
    """Fits get two workers on any machine, even though `make test` gives BLAS one thread.

    Under the mark `blas_threads`, BLAS has two threads, and the workers follow its limit.
    """
    if request.node.get_closest_marker("blas_threads"):
        with threadpool_limits(2):
            yield
    else:
        monkeypatch.setattr(threads, "_threads_allowed", lambda: 2)
        yield


@pytest.fixture(params=NAMED or BACKENDS)
def place(request, monkeypatch):
    return _place(request, monkeypatch)


@pytest.fixture(params=[name for name in NAMED or BACKENDS if name == "cupy"])
def card(request, monkeypatch):
    """The same, on CuPy alone. With it, ``device="cuda"`` works."""
    return _place(request, monkeypatch)


@pytest.fixture
def cupy(card):
    return importlib.import_module("cupy")


@pytest.fixture
def second_card(cupy):
    """Calling it puts a NumPy array on cuda:1, and leaves cuda:0 current."""
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")

    def convert(values):
        with cupy.cuda.Device(1):
            return cupy.asarray(values, blocking=True)

    return Place("cupy", convert)


@pytest.fixture
def emulator(card):
    """For counting CUDA's calls and making them fail, which a real card does not allow."""
    return pytest.importorskip("cupy_rig", reason="needs ci/cupy-emulator")


@pytest.fixture
def fresh_cards():
    """Forget what the cards said of themselves, so that a test can describe other ones."""
    runtime.card.cache_clear()
    yield
    runtime.card.cache_clear()


@pytest.fixture
def leave_free(cupy, emulator):
    """Calling it shrinks the card until that many bytes are free, for one test."""
    with contextlib.ExitStack() as changes:

        def shrink(size):
            gc.collect()
            cupy.get_default_memory_pool().free_all_blocks()
            free, total = cupy.cuda.runtime.memGetInfo()
            changes.enter_context(emulator.capacity(total - free + size))

        yield shrink


@pytest.fixture
def tune(monkeypatch):
    """Calling it changes tunables of the CUDA path for one test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setitem(TUNABLES, name, TUNABLES[name]._replace(value=value))

    return change


@functools.cache
def _first_card():
    return gpupca.devices()[1]


def _place(request, monkeypatch):
    name = request.param
    if name in PORTABLE_TWINS:
        monkeypatch.setattr(overrides, "enabled", False)
    if name.startswith("numpy"):
        return Place(name, np.asarray)
    if name.startswith("strict"):
        xp, narrow = load(name, "array_api_strict"), name.endswith("no-float64")
        device = xp.Device("no_float64" if narrow else "device1")
        return Place(name, lambda values: xp.asarray(values, device=device), not narrow)
    if name.startswith("torch"):
        if name == "torch-portable":
            monkeypatch.setattr(dispatch, "_memory_kind", lambda values: None)
        return Place(name, load(name, "torch").from_numpy)
    if name == "jax":
        return Place(name, load(name, "jax.numpy").asarray, has_float64=False)
    assert name in BACKENDS, f"GPUPCA_BACKENDS names {name!r}, which is not one of {BACKENDS}"
    if not (card := _first_card()).available:
        (pytest.fail if name in NAMED else pytest.skip)(card.description)
    return Place(name, importlib.import_module("cupy").asarray)
