"""Loading CuPy, asking about the cards, and making one of them current."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from gpupca._backends.arrays import element_of
from gpupca._backends.cuda.card import Card
from gpupca._backends.cuda.tuning import tuned
from gpupca._core.arrays import Array
from gpupca._errors import USE_CPU, DeviceError, GpupcaError, MemoryLimitError, out_of_memory

_CUDA_PACKAGES = {"cupy", "cupyx", "cupy_backends", "cuda", "nvmath"}
_PROBE_SOURCE = '#include <cuda_fp16.h>\nextern "C" __global__ void probe() {}'

_this_thread = threading.local()


@functools.cache
def load() -> Any:
    """CuPy, once it is known to have a driver, a card and its CUDA libraries."""
    try:
        cupy = importlib.import_module("cupy")
    except (ImportError, AttributeError) as error:  # the second, after an interrupted import
        raise DeviceError(
            'CuPy could not be imported. Install the "cuda13" or "cuda12" extra, whichever '
            "matches the driver.",
            *USE_CPU,
        ) from error
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("no cards")
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA has no usable driver or card ({error}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES.",
            *USE_CPU,
        ) from error
    try:
        importlib.import_module("cupy.cublas")
    except ImportError as error:
        raise DeviceError(
            f'CuPy cannot load the CUDA libraries ({error}). Install the "cuda13" or "cuda12" '
            "extra, which brings them.",
            *USE_CPU,
        ) from error
    return cupy


@functools.cache
def card(index: int) -> Card:
    """Ask the card with this index about itself."""
    runtime = load().cuda.runtime
    if index >= (count := runtime.getDeviceCount()):
        raise DeviceError(f"There is no cuda:{index}. Use cuda:0 to cuda:{count - 1}.")
    facts = runtime.getDeviceProperties(index)

    def attribute(name: str) -> int:
        return runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), index)

    return Card(
        name=facts["name"].decode(),
        capability=(facts["major"], facts["minor"]),
        multiprocessors=facts["multiProcessorCount"],
        clock=1e3 * attribute("ClockRate"),
        memory=facts["totalGlobalMem"],
        memory_clock=1e3 * attribute("MemoryClockRate"),
        bus_width=attribute("GlobalMemoryBusWidth") // 8,
        float64_ratio=attribute("SingleToDoublePrecisionPerfRatio"),
    )


@contextmanager
def working_on(index: int, stream: Any = None, *, waits: bool = True) -> Iterator[None]:
    """Make a card and a stream current, and raise CUDA's failures as gpupca's errors.

    The outermost block waits for its work. What it leaves on the card may then be read, or
    freed, on any stream and by any thread. A block that only asks questions need not wait.
    """
    cuda = load().cuda
    enclosing = getattr(_this_thread, "place", None)
    try:
        with cuda.Device(index), stream or nullcontext(), np.errstate(all="ignore"):
            current = cuda.get_current_stream()
            _this_thread.place = (index, current.ptr)
            yield
            if waits and enclosing != (index, current.ptr):
                current.synchronize()
    except GpupcaError:
        raise
    except MemoryError as error:
        raise out_of_memory(f"cuda:{index}", error) from None
    except (RuntimeError, ImportError, OSError, cuda.compiler.CompileException) as error:
        if not _is_from_cuda(error):  # but from the user's generator, say
            raise
        raise DeviceError(
            f"CUDA failed on cuda:{index} ({gist(error)}). Check with nvidia-smi that the card is "
            'free, and that the "cuda13" or "cuda12" extra is installed.',
            *USE_CPU,
        ) from error
    finally:
        _this_thread.place = enclosing


def _is_from_cuda(error: Exception) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [type(error).__module__, *(frame.f_globals.get("__name__", "") for frame in frames)]
    return any(module.partition(".")[0] in _CUDA_PACKAGES for module in modules)


def gist(error: Exception) -> str:
    """The error in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def probe(index: int) -> None:
    """Raise unless the card gives memory, compiles a kernel, and runs cuBLAS and cuSOLVER."""
    cupy = load()
    with working_on(index):
        cupy.RawKernel(_PROBE_SOURCE, "probe").compile()
        matrix = cupy.eye(2)
        cupy.linalg.eigh(cupy.cublas.gemm("T", "N", matrix, matrix))


def try_cards() -> list[tuple[bool, str]]:
    """For each card, whether it works, and its name or why not. If none works, this raises."""
    found = []
    for index in range(load().cuda.runtime.getDeviceCount()):
        try:
            probe(index)
            found.append((True, f"{card(index).name}, {card(index).memory / 2**30:.0f} GiB"))
        except (DeviceError, MemoryLimitError) as error:
            found.append((False, str(error)))
    if not any(works for works, _ in found):
        raise DeviceError(found[0][1])
    return found


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec("cupy") is not None


def start_up_seconds() -> float:
    """What it would cost to get going on a card, judged without importing anything."""
    if card.cache_info().currsize:
        return tuned("warm_start")
    return tuned("cold_start") if "cupy" in sys.modules or _is_installed() else math.inf


class _ForeignStream(NamedTuple):
    """Another library's stream, in the protocol that CuPy reads."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


def stream_of(tensor: Array) -> Any:
    """The stream on which torch is working; None for the default one, and for JAX."""
    if not compat.is_torch_array(tensor):
        return None
    pointer = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream
    return load().cuda.Stream.from_external(_ForeignStream(pointer)) if pointer else None


def _made_current_in_torch(values: Array) -> AbstractContextManager[Any]:
    """torch exports only the tensors of its current card."""
    if compat.is_torch_array(values):
        return sys.modules["torch"].cuda.device_of(values)
    return nullcontext()


def view(values: Array) -> Array | None:
    """A CuPy view of a torch or JAX array on a card, if CuPy can hold its type."""
    name = element_of(values.dtype).name
    if name.startswith("float8"):
        return None
    with suppress(ImportError, DeviceError):
        if name == "bfloat16":
            importlib.import_module("ml_dtypes")
        cupy = load()
        _, index = values.__dlpack_device__()
        with cupy.cuda.Device(index), _made_current_in_torch(values):
            return cupy.from_dlpack(values)
    return None
