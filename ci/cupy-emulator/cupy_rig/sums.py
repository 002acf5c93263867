"""Matrix products in a card's order and rounding, by sums.cpp."""

import ctypes

import numpy as np

from cupy_rig import HOME

_library = ctypes.CDLL(str(HOME / "libsums.so"))
_LEAST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "tf32": 2.0**-126}


class _Matrix(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.c_long * 2),
        ("steps", ctypes.c_long * 2),
    )


class _TensorCore(ctypes.Structure):
    _fields_ = (
        ("group", ctypes.c_int),
        ("extra_bits", ctypes.c_int),
        ("least_normal", ctypes.c_double),
    )


def _described(*arrays):
    for array in arrays:
        steps = tuple(stride // array.itemsize for stride in array.strides)
        yield _Matrix(array.ctypes.data, array.shape, steps)


def in_one_chain(left, right):
    """``left @ right`` in float32 or float64, each entry as one running sum."""
    if len(left) > right.shape[1]:  # the tiles are wider than they are tall
        return in_one_chain(right.T, left.T).T
    totals = np.zeros((len(left), right.shape[1]), left.dtype)
    getattr(_library, f"chain_{left.dtype}")(*_described(left.T, right, totals))
    return totals


def on_tensor_cores(card, left, right, start=0.0):
    """``start + left @ right`` in float32. Float32 operands are rounded to TF32."""
    kind = "tf32" if left.dtype == np.float32 else left.dtype.name
    if kind == "tf32":
        left, right = _to_tf32(left), _to_tf32(right)
    left, right = left.astype(np.float32), right.astype(np.float32)
    group = card.float16_group // 2 if kind == "tf32" else card.float16_group
    core = _TensorCore(group, card.extra_bits, _LEAST_NORMAL[kind])
    totals = np.full((len(left), right.shape[1]), start, np.float32)
    _library.tensor_core(*_described(left.T, right, totals), core)
    return totals


def _to_tf32(values):
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
