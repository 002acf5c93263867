"""Runs the real CuPy on a CPU. See README.md."""

import ctypes
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().parents[1]
HOME = Path(sys.prefix, "cupy-rig")
FLAGS = ["-std=c++17", "-O2", "-march=native", "-fPIC", "-w", "-fpermissive", "-fwrapv"]
FLAGS += ["-fno-strict-aliasing", "-fvisibility=hidden", "-fno-gnu-unique"]
_MAJORS = {"cublas": 13, "cusolver": 12, "cusparse": 12, "curand": 10}
LIBRARIES = {name: f"lib{name}.so.{major}" for name, major in _MAJORS.items()}


class Call(NamedTuple):
    kind: str
    """kernel, library, wait, upload, download, copy, memset, malloc, pin, module, create, query,
    or traffic: the bytes of the product just listed."""
    name: str
    amount: int
    """Bytes, or floating-point operations for a library call."""
    line: str
    """The innermost line of gpupca that made the call."""
    stream: int
    """The pointer of CuPy's current stream."""


@contextmanager
def watch():
    """Collect a list of every `Call` made inside the block."""
    import cupy

    from cupy_rig import native

    calls = []

    @native.Observer
    def observe(kind, name, amount):
        frame = sys._getframe(1)
        while frame and not frame.f_globals.get("__name__", "").startswith("gpupca"):
            frame = frame.f_back
        line = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""
        stream = cupy.cuda.get_current_stream().ptr
        calls.append(Call(kind.decode(), name.decode(), amount, line, stream))

    native.observer.value = ctypes.cast(observe, ctypes.c_void_p).value
    try:
        yield calls
    finally:
        native.observer.value = None


@contextmanager
def _setting(name, c_type, value):
    from cupy_rig import native

    variable = c_type.in_dll(native.device, name)
    before = variable.value
    variable.value = value
    try:
        yield
    finally:
        variable.value = before


def capacity(size):
    """Inside the block, each card has this many bytes."""
    return _setting("rig_capacity", ctypes.c_size_t, int(size))


@contextmanager
def card_model(name):
    """Inside the block, the cards describe themselves as "h100" or "ada", and round as it does."""
    from cupy_rig import cards, native

    before = cards.Card.from_buffer_copy(native.card)
    native.stand_for(cards.CARDS[name])
    try:
        yield
    finally:
        native.stand_for(before)


def busy(index):
    """Inside the block, this card is another process's: it gives no memory and no streams."""
    return _setting("rig_busy_device", ctypes.c_int, index)


@contextmanager
def failing(name, status):
    """Inside the block, this call of cuBLAS, cuSOLVER or cuSPARSE only returns the status."""
    from cupy_rig import native

    native.injected[name] = status
    try:
        yield
    finally:
        del native.injected[name]
