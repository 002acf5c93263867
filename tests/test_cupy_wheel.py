"""The real CuPy wheel, which needs no driver to be imported, and the real CUDA compiler."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpupca
from gpupca._backend import cuda_kernels
from tests import fake_cupy
from tests.support import IN_CI


def needed(module):
    return importlib.import_module(module) if IN_CI else pytest.importorskip(module)


def _names_in(module_name):
    """What a module defines, even if it cannot be imported without the CUDA libraries."""
    try:
        return set(dir(importlib.import_module(module_name)))
    except ImportError:
        stem = Path(needed("cupy").__file__).parents[1].joinpath(*module_name.split("."))
        text = next(
            stem.parent.glob(
                f"{stem.name}.*[ysd][od]" if "libs" in module_name else f"{stem.name}.py"
            )
        ).read_bytes()
        return {word.decode() for word in re.findall(rb"\w+", text)}


@pytest.mark.parametrize("module", fake_cupy.MODULES)
def test_every_name_in_the_stand_in_is_real(module):
    needed("cupy")
    assert set(fake_cupy.MODULES[module]) <= _names_in(module)


@pytest.mark.parametrize("name", ["ndarray", "cuda.Stream", "cuda.Event"])
def test_every_method_in_the_stand_in_is_real(name):
    cupy = needed("cupy")
    real = getattr(cupy.cuda if "." in name else cupy, name.rpartition(".")[2])
    ours = {method for method in vars(getattr(fake_cupy, real.__name__)) if method[0] != "_"}
    assert ours <= set(dir(real))


@pytest.mark.parametrize("function", [fake_cupy.gemm, fake_cupy.syrk])
def test_cublas_signatures_match(function):
    source = Path(needed("cupy").__file__).with_name("cublas.py").read_text()
    assert f"def {function.__name__}{inspect.signature(function)}:" in source


FALLBACK = """
import cupy, numpy as np, gpupca
from gpupca._backend import cuda_tuning

cuda_tuning.TUNABLES["cold_start"] = cuda_tuning.TUNABLES["cold_start"]._replace(value=0)
X = np.random.default_rng(0).random((20000, 100))
assert gpupca.fit(X, 2).report.device == "cpu"
card = gpupca.devices()[1]
assert not card.available and "driver or card" in card.description, card
try:
    gpupca.fit(X, 2, device="cuda")
except gpupca.DeviceError as error:
    print(error)
"""


def test_without_a_card_auto_uses_the_cpu_and_cuda_raises():
    needed("cupy")
    hidden = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": str(Path(gpupca.__file__).parents[1]),
    }
    run = subprocess.run(
        [sys.executable, "-c", FALLBACK], env=hidden, capture_output=True, text=True
    )
    assert 'device="cpu"' in run.stdout, run.stderr


@pytest.mark.parametrize("type_name", cuda_kernels.C_TYPES)
def test_the_kernels_compile(type_name):
    pathfinder = needed("cuda.pathfinder")
    headers = pathfinder.find_nvidia_header_directory("cudart")
    if headers is None and not IN_CI:
        pytest.skip("needs the CUDA headers")
    nvrtc = needed("cupy").cuda.nvrtc
    program = nvrtc.createProgram(cuda_kernels.source(type_name), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", "--std=c++17", f"-I{headers}"])
    except RuntimeError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert all(name in nvrtc.getCUBIN(program) for name in (b"add_column_sums", b"round_to_half"))
