"""Diverts CuPy's calls into CUDA, in this process only.

CuPy 14.2 links to CUDA itself: it gets stand-in libraries, and jumps written over its static
runtime. From 14.3 it takes function pointers from NVIDIA's Cython modules, and those are replaced.
"""

import ctypes
import functools
import importlib
import json
import mmap
import os
import struct
import traceback
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

from cuda import pathfinder

from cupy_rig import HOME, LIBRARIES
from cupy_rig.cards import CARDS, Card

device = ctypes.CDLL(str(HOME / "libcuda.so.1"), ctypes.RTLD_GLOBAL)
device.rig_begin.argtypes = c_size_t, c_char_p
device.rig_touch.argtypes = c_size_t, c_size_t, c_size_t, c_int, c_char_p
device.rig_adopt.argtypes = c_size_t, c_size_t
device.rig_device_of.argtypes = (c_size_t,)
Observer = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_size_t)
observer, faults = c_void_p.in_dll(device, "rig_observer"), c_int.in_dll(device, "rig_faults")
card = Card.in_dll(device, "rig_card")

_TYPES = {"p": c_size_t, "i": c_int, "l": c_int64}
_BINDINGS = ["cuda.bindings.cyruntime", "cuda.bindings.cydriver"]
_BINDINGS += [f"nvmath.bindings.cy{name}" for name in (*LIBRARIES, "cusolverDn", "cusolverSp")]
_diverters, _callbacks = {}, {}
injected = {}  # a library call's name -> the status that it returns instead of running


class Refused(Exception):
    """Arguments that NVIDIA's documentation does not allow."""


def stand_for(model):
    """Make every card this `Card`."""
    ctypes.pointer(card)[0] = model


def _address(function):
    return ctypes.cast(function, c_void_p).value


def _bind(name, function):
    _callbacks[name] = function
    _diverters[name](_address(function))


def ignore(*names):
    """Make these calls succeed without Python, which may be shutting down when they come."""
    for name in names:
        _bind(name, device.rig_ok)


def entry(name, signature, **fixed):
    """Implement a library call. The signature has p, i or l for each pointer, int or int64."""

    def register(function):
        def call(*arguments):
            if name in injected:
                return injected[name]
            try:
                function(*arguments, **fixed)
            except Exception as error:
                why = str(error) if isinstance(error, Refused) else traceback.format_exc()
                device.rig_fault(name.encode(), why.encode())
                return 7 if name.startswith("cublas") else 3  # INVALID_VALUE
            return 0

        _bind(name, ctypes.CFUNCTYPE(c_int, *(_TYPES[code] for code in signature))(call))
        return function

    return register


def _write_jump(at, target):
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    ctypes.CDLL(None).mprotect(c_void_p(at - at % mmap.PAGESIZE), 2 * mmap.PAGESIZE, everything)
    ctypes.memmove(at, b"\x49\xbb" + struct.pack("<Q", target) + b"\x41\xff\xe3", 13)  # via r11


def _linked(runtime_path, symbols, stubs):
    offsets = symbols["runtime"]
    base = _address(ctypes.CDLL(runtime_path).PyInit_runtime) - offsets.pop("PyInit_runtime")
    for name, offset in offsets.items():
        yield name, functools.partial(_write_jump, base + offset)
    for library, stub in stubs.items():
        for name in symbols[library]:
            slot = c_void_p.in_dll(stub, f"slot_{name}")
            yield name.removesuffix("_v2"), functools.partial(setattr, slot, "value")


def _imported():
    point = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p)
    point = point(("PyCapsule_SetPointer", ctypes.pythonapi))
    for module in map(importlib.import_module, _BINDINGS):
        for name, capsule in module.__pyx_capi__.items():
            yield name, functools.partial(point, capsule)


def install(runtime_path):
    stand_for(CARDS[os.environ.get("RIG_CARD", "h100")])
    symbols = json.loads((HOME / "symbols.json").read_text())
    stubs = {name: ctypes.CDLL(str(HOME / file)) for name, file in LIBRARIES.items()}
    is_linked = "cudaMalloc" in symbols["runtime"]
    _diverters.update(_linked(runtime_path, symbols, stubs) if is_linked else _imported())
    for name in _diverters:
        if name.startswith("cu") and not name.startswith("cudaGetError"):
            missing = functools.partial(device.rig_fault, name.encode(), b"not emulated")
            _bind(name, getattr(device, name, None) or ctypes.CFUNCTYPE(c_int)(missing))

    load = pathfinder.load_nvidia_dynamic_lib

    def stand_in(name):
        if name not in stubs:
            return load(name)
        return pathfinder.LoadedDL(stubs[name]._name, False, stubs[name]._handle, "rig")

    pathfinder.load_nvidia_dynamic_lib = stand_in
