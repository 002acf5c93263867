"""Runs CUDA source on the CPU, one thread after another. Our kernels share no memory."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import IN_CI

HEADER = r"""
#define __global__
#define __device__
struct Index { unsigned x, y; };
static thread_local Index gridDim, blockDim, blockIdx, threadIdx;
typedef _Float16 __half;
inline float __half2float(__half x) { return x; }
inline __half __float2half_rn(float x) { return x; }

// Every argument is a pointer or a long long, so all are passed alike.
typedef long long Word;
typedef void (*Kernel)(Word, Word, Word, Word, Word, Word, Word, Word, Word);
extern "C" void launch(Kernel kernel, const Word* shape, const Word* a) {
    gridDim = {unsigned(shape[0]), unsigned(shape[1])};
    blockDim = {unsigned(shape[2]), unsigned(shape[3])};
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
    for (threadIdx.y = 0; threadIdx.y < blockDim.y; ++threadIdx.y)
        kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]);
}
"""


@functools.cache
def _library(code):
    if shutil.which("c++") is None:
        return None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "cuda_fp16.h").write_text(HEADER)
        Path(folder, "kernels.cpp").write_text(code)
        command = [
            "c++",
            "-std=c++17",
            "-O1",
            "-shared",
            "-fPIC",
            "-I.",
            "kernels.cpp",
            "-o",
            "k.so",
        ]
        built = subprocess.run(command, cwd=folder, check=IN_CI)
        return None if built.returncode else ctypes.CDLL(str(Path(folder, "k.so")))


def compiled(code, name):
    library = _library(code)
    if library is None:
        (pytest.fail if IN_CI else pytest.skip)("needs a C++ compiler that has _Float16")

    def launch(grid, block, words):
        shape = (ctypes.c_longlong * 4)(*grid, *block)
        library.launch(getattr(library, name), shape, (ctypes.c_longlong * 9)(*words))

    return launch
