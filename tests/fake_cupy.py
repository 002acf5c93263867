"""A strict stand-in for CuPy, backed by NumPy. It checks our logic and proves nothing about a GPU.

It refuses what CuPy refuses (mixing host and device arrays, the wrong current device), counts
waits and device memory, reads cuBLAS operands through their pointers, runs our CUDA source as
host code, and fails on an upload that is not ordered against the work on its buffers.
"""

import contextlib
import ctypes
import itertools
import operator
import threading
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np

from tests import fake_cupy_kernels


class State:
    """What the stand-in cards are like, and what has happened on them."""

    def __init__(self):
        self.float64_ratio, self.capacity, self.solver_lies = 2, 80e9, False
        self.used = self.peak = self.waits = self.uploads = 0
        self.calls, self.streams_used, self.in_flight = [], set(), []
        self.local, self.clock = threading.local(), itertools.count(1)
        self.null_stream = Stream()


class OutOfMemoryError(MemoryError):
    pass


class Device:
    def __init__(self, index=None):
        self.id = _current_device() if index is None else index

    def __enter__(self):
        self._before, state.local.device = _current_device(), self.id

    def __exit__(self, *_):
        state.local.device = self._before

    def __eq__(self, other):
        return self.id == other.id


def _current_device():
    return getattr(state.local, "device", 0)


def get_current_stream():
    return (
        getattr(state.local, "streams", None)[-1]
        if getattr(state.local, "streams", None)
        else state.null_stream
    )


class Event:
    def __init__(self, stream):
        self.stream, self.time = stream, next(state.clock)

    def synchronize(self):
        for copy in [c for c in state.in_flight if c.stream is self.stream and c.time < self.time]:
            assert (copy.source == copy.snapshot).all(), "a pinned buffer was refilled in flight"
            state.in_flight = [other for other in state.in_flight if other is not copy]


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.has_waited = id(self), {}

    @classmethod
    def from_external(cls, obj):
        stream = cls()
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def record(self):
        return Event(self)

    def wait_event(self, event):
        self.has_waited[event.stream] = max(event.time, self.has_waited.get(event.stream, 0))

    def synchronize(self):
        self.record().synchronize()

    def __enter__(self):
        state.local.streams = [*getattr(state.local, "streams", []), self]

    def __exit__(self, *_):
        state.local.streams.pop()


class _Memory:
    """One allocation, and the last operation on it."""

    def __init__(self, size):
        if state.used + size > state.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.device, self.stream, self.time = _current_device(), get_current_stream(), 0
        state.used += size
        state.peak = max(state.peak, state.used)
        weakref.finalize(self, _release, state, size)

    def touch(self, stream=None, *, racing_matters=False):
        stream = stream or get_current_stream()
        assert self.device == _current_device(), "an operand is not on the current device"
        if stream is not self.stream and (racing_matters or getattr(self, "uploaded", False)):
            assert stream.has_waited.get(self.stream, 0) > self.time, "two streams race"
        self.stream, self.time = stream, next(state.clock)
        self.uploaded = racing_matters
        if not racing_matters:
            state.streams_used.add(stream)


def _release(owner, size):
    owner.used -= size


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, memory=None):
        self._values = np.asarray(values)
        self._memory = memory or _Memory(self._values.nbytes)

    def __reduce__(self):
        return asarray, (self._values,)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get().")

    def __getattr__(self, name):
        if name in ("shape", "ndim", "dtype", "strides", "flags", "size", "nbytes"):
            return getattr(self._values, name)
        if name in ("astype", "copy", "sum", "reshape", "transpose", "view"):
            return _lifted(
                getattr(np.ndarray, name), view=name in ("reshape", "transpose", "view")
            ).__get__(self)
        raise AttributeError(name)

    device = property(lambda self: Device(self._memory.device))
    T = property(lambda self: self.transpose())

    @property
    def data(self):
        self._memory.touch()
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        is_view = not any(isinstance(part, ndarray) for part in parts)
        return _lifted(operator.getitem, view=is_view)(self, index)

    def get(self):
        self._memory.touch()
        state.waits += 1
        return self._values.copy()

    def set(self, arr, stream=None):
        assert (arr.dtype, arr.shape) == (self.dtype, self.shape)
        assert self.flags.c_contiguous
        self._memory.touch(stream, racing_matters=True)
        assert not any(np.shares_memory(arr, c.source) for c in state.in_flight), "no wait"
        copy = SimpleNamespace(
            source=arr, snapshot=arr.copy(), stream=stream, time=self._memory.time
        )
        state.in_flight.append(copy)
        state.uploads += arr.nbytes
        self._values[...] = arr

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())


def _lifted(function, *, view=False):
    """A NumPy function as one of device arrays."""

    def call(*args, **kwargs):
        operands = []

        def unwrap(value):
            if isinstance(value, np.ndarray):
                raise TypeError("Unsupported type numpy.ndarray")
            if isinstance(value, list | tuple):
                return type(value)(map(unwrap, value))
            if not isinstance(value, ndarray):
                return value
            if not view:
                value._memory.touch()
            operands.append(value)
            return value._values

        def wrap(result):
            if isinstance(result, tuple):
                return tuple(map(wrap, result))
            if result is None:
                return None
            for operand in operands:
                if result is operand._values:
                    return operand
                if np.may_share_memory(result, operand._values) or (view and not result.size):
                    return ndarray(result, operand._memory)
            return ndarray(result)

        kwargs.pop("device", None)  # array-api-compat accepts this for CuPy, and ignores it
        return wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in kwargs.items()}))

    return call


_BINARY = ["add", "sub", "mul", "truediv", "pow", "matmul", "and", "or"]
_OTHER = ["setitem", "neg", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
for _name in [prefix + name for name in _BINARY for prefix in ("", "r", "i")] + _OTHER:
    setattr(ndarray, f"__{_name}__", _lifted(getattr(np.ndarray, f"__{_name}__")))


def asarray(a, dtype=None, *, copy=None, device=None):
    if isinstance(a, ndarray):
        return _lifted(np.asarray)(a, dtype, copy=copy)
    return ndarray(np.array(a, dtype, order="K"))


def empty(shape, dtype=float):
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN, so that a read of it shows
    return ndarray(values)


def from_dlpack(array):
    return array.view_for_cupy


def gemm(transa, transb, a, b, out=None, alpha=1.0, beta=0.0):
    assert a.dtype == b.dtype == out.dtype
    assert a.dtype.char in "fd"
    assert all(x.flags.c_contiguous or x.flags.f_contiguous for x in (a, b, out)), "a hidden copy"
    a, b = (x if flag == "N" else x.T for flag, x in ((transa, a), (transb, b)))
    assert out.shape == (a.shape[0], b.shape[1])
    state.calls.append(("gemm", a.dtype.name, a.shape[0] * a.shape[1] * b.shape[1]))
    for x in (a, b, out):
        x._memory.touch()
    out._values[...] = alpha * (a._values @ b._values) + (beta * out._values if beta else 0)
    return out


def syrk(trans, a, out=None, alpha=1.0, beta=0.0, lower=False):
    assert (trans, lower, a.dtype) == ("T", False, out.dtype)
    assert a.flags.c_contiguous, "CuPy copies or misreads any other order"
    assert out.flags.c_contiguous
    state.calls.append(("syrk", a.dtype.name, 0))
    a._memory.touch()
    upper = np.triu_indices(a.shape[1])
    out._values[upper] = (alpha * (a._values.T @ a._values) + beta * out._values)[upper]
    return out


_CUDA_TYPES = {2: np.float16, 0: np.float32}


def _column_major(pointer, cuda_type, rows, columns, leading):
    assert leading >= rows
    dtype = np.dtype(_CUDA_TYPES[cuda_type])
    memory = (ctypes.c_char * ((leading * (columns - 1) + rows) * dtype.itemsize)).from_address(
        pointer
    )
    return np.ndarray(
        (rows, columns), dtype, memory, strides=(dtype.itemsize, leading * dtype.itemsize)
    )


def gemmEx(
    handle,
    transa,
    transb,
    m,
    n,
    k,
    alpha,
    A,
    Atype,
    lda,
    B,
    Btype,
    ldb,
    beta,
    C,
    Ctype,
    ldc,
    computeType,
    algo,
):
    assert (Atype, Btype, Ctype, computeType) == (2, 2, 0, 68)
    assert lda % 8 == ldb % 8 == 0, "too unaligned for tensor cores"
    a = _column_major(A, Atype, k, m, lda).T if transa else _column_major(A, Atype, m, k, lda)
    b = _column_major(B, Btype, n, k, ldb).T if transb else _column_major(B, Btype, k, n, ldb)
    alpha, beta = (ctypes.c_float.from_address(scalar).value for scalar in (alpha, beta))
    c = _column_major(C, Ctype, m, n, ldc)
    state.calls.append(("gemmEx", "float16", m * n * k))
    c[...] = alpha * (a.astype(np.float32) @ b.astype(np.float32)) + (beta * c if beta else 0)


class RawKernel:
    def __init__(self, code, name):
        self._launch = fake_cupy_kernels.compiled(code, name)

    def __call__(self, grid, block, args):
        assert all(isinstance(arg, ndarray | np.int64) for arg in args)
        assert grid[1] < 2**16
        words = [arg.data.ptr if isinstance(arg, ndarray) else int(arg) for arg in args]
        self._launch(grid, block, words)


def _fallible(function):
    def call(*args, **kwargs):
        result = _lifted(function)(*args, **kwargs)
        state.calls.append((function.__name__, "float64", len(args[0])))
        if state.solver_lies:
            (result[1] if isinstance(result, tuple) else result)._values[:, -1] *= 0.99
        return result

    return call


class csr_matrix:
    """Only what gpupca uses. Values must be floats, as in CuPy."""

    format = "csr"

    def __init__(self, arg1, shape=None):
        self.data, self.indices, self.indptr = arg1
        assert self.data.dtype.char in "?fd"
        self.shape, self.dtype, self.nnz, self.ndim = shape, self.data.dtype, len(self.data), 2

    @classmethod
    def of(cls, matrix):
        matrix = matrix.tocsr()
        return cls(tuple(map(asarray, (matrix.data, matrix.indices, matrix.indptr))), matrix.shape)

    def get(self):
        import scipy.sparse

        parts = (self.data._values, self.indices._values, self.indptr._values)
        return scipy.sparse.csr_matrix(parts, shape=self.shape, copy=True)

    has_canonical_format = property(lambda self: self.get().has_canonical_format)
    T = property(lambda self: self.of(self.get().T))

    def copy(self):
        return self.of(self.get())

    def toarray(self):
        return asarray(self.get().toarray())

    def __getitem__(self, index):
        return self.of(_scipy_index(self.get(), index))

    def __matmul__(self, other):
        assert other.dtype == self.dtype, "CuPy would copy the whole matrix to widen it"
        return asarray(np.asfortranarray(self.get() @ other._values))

    def __sub__(self, other):
        return self.of(self.get() - other.get())


def _scipy_index(matrix, index):
    parts = index if isinstance(index, tuple) else (index,)
    return matrix[tuple(part._values if isinstance(part, ndarray) else part for part in parts)]


def _vstack(blocks, format=None):
    import scipy.sparse

    return csr_matrix.of(scipy.sparse.vstack([block.get() for block in blocks], format=format))


def _functions(*names):
    return {name: _lifted(getattr(np, name)) for name in names}


def _properties(device):
    return {"name": b"Stand-in", "multiProcessorCount": 132, "totalGlobalMem": state.capacity}


_SHARED = _functions(
    "abs", "all", "any", "arange", "argmax", "ascontiguousarray", "eye", "floor", "isinf", "isnan",
    "max", "ones", "sign", "sqrt", "stack", "sum", "zeros",
) | {"asarray": asarray}  # fmt: skip

# Every name here is also looked for in the real CuPy, by test_cupy_wheel.py.
MODULES = {
    "cupy": _SHARED | _functions("subtract", "triu") | {
        "ndarray": ndarray, "empty": empty, "from_dlpack": from_dlpack, "RawKernel": RawKernel,
        "get_default_memory_pool": lambda: SimpleNamespace(free_bytes=lambda: 0),
    },
    "cupy.linalg": {"eigh": _fallible(np.linalg.eigh), "qr": _fallible(np.linalg.qr)},
    "cupy.cublas": {"gemm": gemm, "syrk": syrk},
    "cupy.cuda": {"Device": Device, "Stream": Stream, "get_current_stream": get_current_stream},
    "cupy.cuda.device": {"get_cublas_handle": lambda: 1},
    "cupy.cuda.runtime": {
        "CUDA_R_16F": 2, "CUDA_R_32F": 0, "cudaDevAttrSingleToDoublePrecisionPerfRatio": 87,
        "getDeviceCount": lambda: 2, "getDevice": _current_device,
        "getDeviceProperties": _properties,
        "deviceGetAttribute": lambda attrib, device: state.float64_ratio,
        "memGetInfo": lambda: (state.capacity - state.used, state.capacity),
    },
    "cupyx": {
        "empty_pinned": lambda shape, dtype: np.empty(shape, dtype),
        "errstate": lambda *, linalg: contextlib.nullcontext(),
    },
    "cupyx.scipy": {},
    "cupyx.scipy.sparse": {
        "csr_matrix": csr_matrix, "vstack": _vstack,
        "issparse": lambda x: isinstance(x, csr_matrix),
    },
    "cupy_backends": {},
    "cupy_backends.cuda": {},
    "cupy_backends.cuda.libs": {},
    "cupy_backends.cuda.libs.cublas": {
        "CUBLAS_OP_N": 0, "CUBLAS_OP_T": 1, "CUBLAS_COMPUTE_32F": 68, "CUBLAS_GEMM_DEFAULT": -1,
        "CUBLAS_POINTER_MODE_HOST": 0, "gemmEx": gemmEx,
        "getPointerMode": lambda handle: 0, "setPointerMode": lambda handle, mode: None,
    },
    "array_api_compat.cupy": _SHARED | _functions("astype", "concat") | {
        "float32": np.float32, "float64": np.float64, "int8": np.int8,
    },
    "array_api_compat.cupy.linalg": {"diagonal": _lifted(np.linalg.diagonal)},
}  # fmt: skip

state = State()


def _forget_cupy():
    from array_api_compat.common import _helpers

    from gpupca._backend import cuda_kernels, cuda_runtime

    for module in (_helpers, cuda_kernels, cuda_runtime):
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@contextlib.contextmanager
def installed(monkeypatch):
    """Make `import cupy` give the stand-in, with two fresh cards."""
    import sys

    global state
    state = State()
    with monkeypatch.context() as patch:
        for name, contents in MODULES.items():
            module = ModuleType(name)
            vars(module).update(contents)
            patch.setitem(sys.modules, name, module)
            parent, _, child = name.rpartition(".")
            if parent:
                patch.setattr(__import__(parent, fromlist=["_"]), child, module, raising=False)
        _forget_cupy()
        yield state
    _forget_cupy()
