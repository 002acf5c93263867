"""What gpupca raises. Every message names the cause and the remedy."""

from __future__ import annotations

import importlib
from typing import Any


class GpupcaError(Exception):
    """Base of every error that gpupca raises on purpose."""


class InputError(GpupcaError, ValueError):
    """The data, a file or an argument cannot be used."""


class AccuracyError(GpupcaError, ArithmeticError):
    """The result would be outside the accuracy contract."""


class DeviceError(GpupcaError, RuntimeError):
    """The device that was asked for cannot be used."""


class MemoryLimitError(GpupcaError, MemoryError):
    """The job needs more memory than it may use."""


class MissingExtraError(GpupcaError, ImportError):
    """An optional dependency is not installed."""


class GpupcaWarning(UserWarning):
    """The result is valid, but something about the input deserves a look."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which could not be imported. Install "
            f'the {extra!r} extra: pip install ".[{extra}]" in a clone of gpupca.'
        ) from error


def out_of_memory(device: str, error: MemoryError) -> MemoryLimitError:
    other = "" if device == "cpu" else ' Or use device="cpu".'
    return MemoryLimitError(
        f"Out of memory on {device} ({error}). Pass memory= with what is really free, so that "
        f"gpupca plans for it, or ask for fewer components or rows at once.{other}"
    )
