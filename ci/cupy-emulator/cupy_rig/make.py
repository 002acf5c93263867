"""Builds the native parts for the CuPy that is installed. `build` runs it.

What environments have in common is built once, under the checkout's build/, and linked to.
"""

import fcntl
import hashlib
import json
import re
import shutil
import subprocess
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from cupy_rig import FLAGS, HOME, LIBRARIES, SOURCES

PACKAGES = Path(find_spec("cupy").origin).parents[1]
LOOKED_UP = {"cusparse": ["cusparseSparseToDense", "cusparseSparseToDense_bufferSize"]}  # by dlsym
STRICT = ["-Wall", "-Wextra", "-Werror"]


def run(*command, text=None):
    words = [str(word) for word in command]
    return subprocess.run(words, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout


def device(folder):
    headers = [f"-I{SOURCES / 'include'}", "-isystem", find_nvidia_header_directory("cudart")]
    flags = "-std=c++20", "-O2", "-fPIC", "-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic-functions"
    run("g++", *flags, *STRICT, *headers, SOURCES / "device.cpp", "-o", folder / "libcuda.so.1")


def sums(folder):
    flags = "-std=c++20", "-O3", "-mavx2", "-mfma", "-fPIC", "-shared"
    arithmetic = "-ffp-contract=fast", "-fno-strict-aliasing"
    run("g++", *flags, *arithmetic, *STRICT, SOURCES / "sums.cpp", "-o", folder / "libsums.so")


def runtime_offsets():
    (extension,) = PACKAGES.glob("cupy_backends/cuda/api/runtime.*.so")
    found = re.findall(r"(?m)^(\w+) [tT] (cuda[A-Z]\w+|PyInit_runtime)$", run("nm", extension))
    return {name: int(at, 16) for at, name in found}


def library(name, soname):
    """Every symbol that CuPy links to, as a jump through a slot that Python can fill."""
    users = [*PACKAGES.glob(f"cupy_backends/cuda/libs/{name}.*.so"), *PACKAGES.glob("cupyx/*.so")]
    linked = re.findall(rf" U ({name}\w+)", run("nm", "-D", *users))
    symbols, code = sorted({*linked, *LOOKED_UP.get(name, ())}), ""
    for symbol in symbols:
        code += f".bss; .globl slot_{symbol}; slot_{symbol}: .quad 0\n"
        code += f".text; .globl {symbol}; .type {symbol},@function\n"
        code += f"{symbol}: jmp *slot_{symbol}(%rip)\n"
    linking = f"-Wl,-soname,{soname},--default-symver,-Bsymbolic,-z,noexecstack"
    run("gcc", "-fPIC", "-shared", linking, "-o", HOME / soname, "-xassembler", "-", text=code)
    return symbols


def prelude(folder):
    """The headers of one release of CuPy, precompiled, and a place for its compiled kernels."""
    (folder / "kernels").mkdir()
    shutil.copytree(SOURCES / "include", folder / "include")
    ours = f"-I{folder / 'include'}"
    bundled = PACKAGES / "cupy/_core/include"
    # CuPy's headers and kernels are not written for g++, so only our own are held to its warnings.
    checking = ["-std=c++17", "-fsyntax-only", *STRICT, ours, "-isystem", bundled]
    included = "".join(f'#include "{name}.h"\n' for name in ("prelude", "cuda_fp16", "cuda_bf16"))
    run("g++", *checking, "-xc++", "-", text=included)
    run("g++", *FLAGS, ours, f"-I{bundled}", folder / "include/prelude.h")


def sources_digest():
    paths = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".cpp", ".h", ".py"))
    return hashlib.sha1(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def link_shared(name, build):
    """Link to what `build` puts in a folder, calling it unless another environment has."""
    folder = SOURCES.parents[1] / "build/cupy-rig" / sources_digest() / name
    stamp = folder.with_name(f"{name}.built")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.touch()
    for path in folder.iterdir():
        (HOME / path.name).symlink_to(path)


if __name__ == "__main__":
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir()
    link_shared("device", device)
    link_shared("sums", sums)
    link_shared(f"cupy-{version('cupy-cuda13x')}", prelude)
    symbols = {name: library(name, soname) for name, soname in LIBRARIES.items()}
    (HOME / "symbols.json").write_text(json.dumps(symbols | {"runtime": runtime_offsets()}))
