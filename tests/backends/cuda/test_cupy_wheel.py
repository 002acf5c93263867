"""The real CuPy wheel, which needs no driver to be imported, and the real CUDA compiler."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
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


NARROW = ("float16", "bfloat16", "float32")
SOURCES = {
    f"{given}-{written}": fused.shift_source(given, written)
    for given in ("float16", "bfloat16", "float32", "float64", "bool", "uint64")
    for written in ("float16", "float32", "float64")
}
SOURCES |= {f"{given}-pairs": fused.shift_source(given, "float16", True) for given in NARROW}
SOURCES |= {
    f"sparse-{index}": fused.shift_source("float32", "float16", index_type=index)
    for index in ("int32", "int64")
}
SOURCES["add"] = fused.ADD_SOURCE


def compiled(name, architecture):
    """NVRTC, and the program that it has compiled with no warning."""
    pathfinder = needed("cuda.pathfinder")
    headers = pathfinder.find_nvidia_header_directory("cudart")
    if headers is None and not IN_CI:
        pytest.skip("needs the CUDA headers")
    nvrtc = needed("cupy").cuda.nvrtc
    program = nvrtc.createProgram(SOURCES[name], "kernels.cu", [], [])
    options = [f"-arch={architecture}", "--std=c++17", "-ftz=true", f"-I{headers}"]
    try:
        nvrtc.compileProgram(program, options)
    except RuntimeError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getProgramLog(program).strip("\0") == ""
    return nvrtc, program


@pytest.mark.parametrize("name", SOURCES)
def test_the_kernels_compile(name):
    nvrtc, program = compiled(name, "sm_90")
    assert b"gpupca_" in nvrtc.getCUBIN(program)


def looped_instructions(ptx):
    """The instructions of the kernel's own body that one thread can reach twice."""
    csgraph = needed("scipy.sparse.csgraph")
    body = re.search(r"(?ms)\.entry.*?^\}$", ptx)[0]
    lines = [line.strip() for line in body.splitlines()]
    follows = np.zeros((len(lines), len(lines)), bool)
    for index, line in enumerate(lines[:-1]):
        follows[index, index + 1] = not line.startswith(("bra", "ret"))
        if jump := re.search(r"\bbra\S*\s+(\S+);", line):
            follows[index, lines.index(f"{jump[1]}:")] = True
    _, loops = csgraph.connected_components(follows, connection="strong")
    sizes = np.bincount(loops)
    return [line for line, loop in zip(lines, loops, strict=True) if sizes[loop] > 1]


@pytest.mark.parametrize("given", NARROW)
@pytest.mark.parametrize("written", ["float32", "pairs", "float64"])
def test_float64_is_used_for_each_entry_only_if_it_is_asked_for(given, written):
    nvrtc, program = compiled(f"{given}-{written}", "compute_89")
    instructions = looped_instructions(nvrtc.getPTX(program).decode())
    arithmetic = [line for line in instructions if not line.startswith(("ld.", "mov."))]
    assert len(arithmetic) > 50
    assert any(".f64" in line for line in arithmetic) == (written == "float64")
