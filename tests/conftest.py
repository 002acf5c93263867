"""One fixture, `place`, runs a test on every backend.

A backend that is not installed is skipped, unless GPUPCA_BACKENDS names it: then it must load.
"""

import importlib
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import gpupca
from gpupca._backend import dispatch
from tests import fake_cupy

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

BACKENDS = [
    "numpy",
    "strict",
    "strict-no-float64",
    "torch",
    "torch-portable",  # the kernels that torch gets on devices other than a CPU or CUDA card
    "jax",
    "stand-in",
    "stand-in-consumer",  # a card on which float64 is slow
    "cupy",
]
NAMED = [name for name in os.environ.get("GPUPCA_BACKENDS", "").split(",") if name]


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
        if self.name == "numpy":
            return values
        lacking = {"float64", "int64", "uint64"} if not self.has_float64 else set()
        lacking |= {"float16"} if self.name.startswith("strict") else set()
        if values.dtype.name in lacking:
            pytest.skip(f"{self.name} has no {values.dtype.name}")
        return self.convert(values.astype(values.dtype.newbyteorder("="), order="K"))


def load(name, module):
    return importlib.import_module(module) if name in NAMED else pytest.importorskip(module)


@pytest.fixture
def stand_in(monkeypatch):
    with fake_cupy.installed(monkeypatch) as state:
        yield state


def _parameters(*prefixes):
    names = [name for name in NAMED or BACKENDS if name.startswith(prefixes)]
    return [pytest.param(name, marks=[pytest.mark.cupy] * (name == "cupy")) for name in names]


@pytest.fixture(params=_parameters(""))
def place(request, monkeypatch):
    return _place(request, monkeypatch)


@pytest.fixture(params=_parameters("stand-in", "cupy"))
def card(request, monkeypatch):
    """The same, for the backends that make ``device="cuda"`` work."""
    return _place(request, monkeypatch)


def _place(request, monkeypatch):
    name = request.param
    if name == "numpy":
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
    if name.startswith("stand-in"):
        request.getfixturevalue("stand_in").float64_ratio = 64 if "consumer" in name else 2
        return Place(name, fake_cupy.asarray)
    assert name == "cupy", f"GPUPCA_BACKENDS names {name!r}, which is not one of {BACKENDS}"
    if not (card := gpupca.devices()[1]).available:
        (pytest.fail if name in NAMED else pytest.skip)(card.description)
    return Place(name, importlib.import_module("cupy").asarray)
