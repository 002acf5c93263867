"""Which backend holds an array, and which should do the work."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np

from gpupca._backends import sparse
from gpupca._backends.arrays import element_of, is_cupy, is_sparse, own_device, to_host
from gpupca._backends.base import Backend
from gpupca._backends.cpu.backend import HOST
from gpupca._backends.edited import Edited
from gpupca._backends.generic import backend_holding
from gpupca._core.arrays import Array
from gpupca._errors import DeviceError, InputError, Option

# Derived: DLPack's codes for kinds of memory.
_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_DLPACK_PINNED = 3


@dataclass(frozen=True)
class Device:
    """A place where gpupca could run. `devices` lists them.

    Attributes
    ----------
    name : str
        What to pass as ``device``.
    available : bool
        Whether it can be used here.
    description : str
        The hardware, or why it cannot be used.
    """

    name: str
    available: bool
    description: str


def devices() -> list[Device]:
    """List the devices that can be used here, and say why CUDA cannot if it cannot."""
    from gpupca._backends.cuda import runtime

    cpu = f"NumPy {np.__version__}, {HOST.workers()} threads, kernels {HOST.kernels.description}"
    found = [Device("cpu", True, cpu)]
    try:
        cards = runtime.try_cards()
    except DeviceError as error:
        return [*found, Device("cuda", False, str(error))]
    for index, (works, description) in enumerate(cards):
        if works:
            description += f", kernels {_cuda(index).kernels.description}"
        found.append(Device(f"cuda:{index}", works, description))
    return found


def seconds_to_start_cuda() -> float:
    """What a first use of a card would cost. Infinite if CuPy is not installed."""
    from gpupca._backends.cuda import runtime

    return runtime.start_up_seconds()


def _cuda(index: int | None, stream: Any = None) -> Backend:
    from gpupca._backends.cuda.backend import CudaBackend

    return CudaBackend(index, stream)


def backend_named(device: object, current: Backend = HOST) -> Backend:
    """The backend for "cpu", "cuda" or "cuda:N". Plain "cuda" keeps a card already in use."""
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
    if match is None:
        raise InputError(
            Option("device"), f' must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.'
        )
    if match[0] == "cpu":
        return HOST
    if match[1] is None:
        return current if current.is_gpu else _cuda(None)
    return current if current.is_gpu and current.device_name == match[0] else _cuda(int(match[1]))


def is_array(values: object) -> bool:
    """Whether this is an array of any library, dense or sparse."""
    return isinstance(values, np.ndarray) or is_sparse(values) or compat.is_array_api_obj(values)


def refuse_unsupported(values: Array) -> None:
    """Arrays that have a namespace, but not all that the kernels need of one."""
    if compat.is_pydata_sparse_array(values):
        raise InputError(
            "Arrays of the `sparse` package are not supported. Pass a SciPy matrix, as from "
            "X.to_scipy_sparse()."
        )
    if type(values).__module__.partition(".")[0] == "mlx":
        raise InputError(
            "MLX arrays are not supported. Pass numpy.asarray(X), after X.astype(mx.float32) if "
            "it is bfloat16."
        )


def is_sharded(values: object) -> bool:
    """Whether this is a JAX array that is spread over several devices."""
    array: Any = values
    return compat.is_jax_array(array) and len(array.devices()) > 1


def result_backend_of(values: Array) -> Backend:
    """The library and device in which results for these values are returned."""
    if isinstance(values, np.ndarray | Edited):
        return HOST
    if is_cupy(values):
        return _cuda((values.data if is_sparse(values) else values).device.id)
    if is_sparse(values):
        return HOST
    return backend_holding(values)


def _memory_kind(values: Array) -> int | None:
    try:
        return int(values.__dlpack_device__()[0])
    except (BufferError, ValueError):  # several devices, or one that DLPack has no code for
        return None


def adopt(values: Array) -> tuple[Array, Backend]:
    """A view of the values in the library with the fastest kernels for them, and its backend."""
    if is_sparse(values):
        backend = result_backend_of(values)
        with backend.active():
            return sparse.canonical(values), backend
    if isinstance(values, np.ndarray):
        return np.asarray(values), HOST
    if is_sharded(values):
        return to_host(values), HOST
    is_torch = compat.is_torch_array(values)
    if is_torch:
        if "strided" not in str(values.layout):
            raise InputError("Sparse torch tensors are not supported. Pass a SciPy or CuPy one.")
        values = values.detach()
    if is_torch or compat.is_jax_array(values):
        kind = _memory_kind(values)
        numpy_lacks = element_of(values.dtype).name.startswith(("bfloat", "float8"))
        if kind in (_DLPACK_CPU, _DLPACK_PINNED) and not (is_torch and numpy_lacks):
            return to_host(values), HOST
        if kind == _DLPACK_CUDA:
            from gpupca._backends.cuda import runtime

            if (view := runtime.view(values)) is not None:
                return view, _cuda(view.device.id, runtime.stream_of(values))
    return values, result_backend_of(values)


def deliver(result: Array, result_backend: Backend) -> Any:
    """A result in the result backend's library, shared if it is on the right card already."""
    if result_backend.is_host:
        return to_host(result)
    if result_backend.is_gpu and result_backend.holds(result):  # whoever made it has waited for it
        return result
    if is_cupy(result) and not result_backend.is_gpu and result_backend.name in ("torch", "jax"):
        probe = result_backend.zeros((1,), "float32")
        if _memory_kind(probe) == _DLPACK_CUDA and probe.__dlpack_device__()[1] == result.device.id:
            with own_device(result):
                return result_backend.xp.from_dlpack(result)
    narrowed = element_of(result.dtype).name == "float64" and not result_backend.has_float64
    with result_backend.active():
        return result_backend.put(result, "float32" if narrowed else None)


# Pickles then use the public name, which does not move.
Device.__module__ = "gpupca"
