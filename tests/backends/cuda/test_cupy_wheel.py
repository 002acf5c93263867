"""The real CuPy wheel, which needs no driver to be imported, and the real CUDA compiler."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpupca
from gpupca._backends.cuda import fused
from tests.support import IN_CI


def needed(module):
    return importlib.import_module(module) if IN_CI else pytest.importorskip(module)


FALLBACK = """
import cupy, numpy as np, gpupca
from gpupca._backends.cuda import tuning

tuning.TUNABLES["cold_start"] = tuning.TUNABLES["cold_start"]._replace(value=0)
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


SOURCES = {
    f"{given}-{written}": fused.shift_source(given, written)
    for given in ("float16", "bfloat16", "float32", "float64", "bool", "uint64")
    for written in ("float16", "float32", "float64")
} | {"add": fused.ADD_SOURCE}


@pytest.mark.parametrize("name", SOURCES)
def test_the_kernels_compile(name):
    pathfinder = needed("cuda.pathfinder")
    headers = pathfinder.find_nvidia_header_directory("cudart")
    if headers is None and not IN_CI:
        pytest.skip("needs the CUDA headers")
    nvrtc = needed("cupy").cuda.nvrtc
    program = nvrtc.createProgram(SOURCES[name], "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", "--std=c++17", f"-I{headers}"])
    except RuntimeError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getProgramLog(program).strip("\0") == ""  # no warnings
    assert b"gpupca_" in nvrtc.getCUBIN(program)
