"""Loading CuPy, and asking about the cards."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import array_api_compat as compat

from gpupca._backend.arrays import Array, element_of
from gpupca._backend.cuda_tuning import tuned
from gpupca._errors import DeviceError

_USE_CPU = 'Or use device="cpu".'


@functools.cache
def load() -> Any:
    """CuPy, once it is known to have a driver, a card and its CUDA libraries."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            'CuPy could not be imported. Install the "cuda13" or "cuda12" extra, whichever '
            f"matches the driver. {_USE_CPU}"
        ) from error
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("no cards")
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA has no usable driver or card ({error}). Check nvidia-smi and "
            f"CUDA_VISIBLE_DEVICES. {_USE_CPU}"
        ) from error
    try:
        importlib.import_module("cupy.cublas")
    except ImportError as error:
        raise DeviceError(
            f'CuPy cannot load the CUDA libraries ({error}). Install the "cuda13" or "cuda12" '
            f"extra, which brings them. {_USE_CPU}"
        ) from error
    return cupy


class Card(NamedTuple):
    name: str
    multiprocessors: int
    memory: int
    float64_ratio: int
    """How many times slower float64 is than float32, tensor cores aside."""


@functools.cache
def card(index: int) -> Card:
    runtime = load().cuda.runtime
    if index >= (count := runtime.getDeviceCount()):
        raise DeviceError(f"There is no cuda:{index}. Use cuda:0 to cuda:{count - 1}.")
    facts = runtime.getDeviceProperties(index)
    ratio = runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, index)
    return Card(
        facts["name"].decode(), facts["multiProcessorCount"], facts["totalGlobalMem"], ratio
    )


def descriptions() -> list[str]:
    cards = map(card, range(load().cuda.runtime.getDeviceCount()))
    return [f"{each.name}, {each.memory / 2**30:.0f} GiB" for each in cards]


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec("cupy") is not None


def start_up_seconds() -> float:
    """What it would cost to get going on a card, judged without importing anything."""
    if card.cache_info().currsize:
        return tuned("warm_start")
    return tuned("cold_start") if "cupy" in sys.modules or _is_installed() else math.inf


class _Foreign(NamedTuple):
    """Another library's stream, in the protocol that CuPy reads."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


def stream_of(tensor: Array) -> Any:
    """The stream on which torch is working; None for the default one, and for JAX."""
    if not compat.is_torch_array(tensor):
        return None
    pointer = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream
    return load().cuda.Stream.from_external(_Foreign(pointer)) if pointer else None


def view(values: Array) -> Array | None:
    """A CuPy view of a torch or JAX array on a card, if CuPy can hold its type."""
    name = element_of(values.dtype).name
    if name.startswith("float8"):
        return None
    with suppress(ImportError, DeviceError):
        if name == "bfloat16":
            importlib.import_module("ml_dtypes")
        return load().from_dlpack(values)
    return None
