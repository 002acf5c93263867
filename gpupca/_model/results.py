"""The library and device in which the user gets figures, and how a pickle records them."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from gpupca._backends import Array, Backend, HostArray, backend_named, deliver, result_backend_of
from gpupca._errors import InputError

# Derived from float32's range. The lower one leaves room for entries far below the largest.
FLOAT32_SMALLEST = 1e-25
FLOAT32_LARGEST = 3e38


def copy_for_user(values: HostArray, result_backend: Backend) -> Array:
    """A copy of host figures. A read-only view would not do: torch writes to one."""
    values = values.copy()
    if result_backend.xp is not np:
        largest = np.abs(values).max(initial=0)
        # A device without float64 would turn other figures into infinity or zero.
        fits_float32 = largest == 0 or FLOAT32_SMALLEST < largest < FLOAT32_LARGEST
        if result_backend.has_float64 or fits_float32:
            return deliver(values, result_backend)
    values.flags.writeable = False  # an edit would be lost, so it must fail
    return values


def describe_backend(backend: Backend) -> dict[str, Any]:
    """For a pickle: a device's name, or an empty array of the library."""
    if backend.xp is np:
        return {"device": "cpu"}
    if backend.is_gpu:
        return {"device": "cuda"}  # the other process's own card
    return {"like": backend.put(np.zeros(0, np.float32))}


def pickled(entries: dict[str, Any], result_backend: Backend) -> tuple[Any, ...]:
    """For ``__reduce__``. `gpupca.load` lies above the classes that it makes."""
    return sys.modules["gpupca"].load, (entries,), describe_backend(result_backend)


def restore_backend(description: dict[str, Any]) -> Backend:
    if "like" in description:
        return result_backend_of(description["like"])
    return backend_named(description["device"])


def refuse_newer_pickle(saved: dict[str, Any], version: int) -> None:
    """A state without a version is from release 0.1.0."""
    if saved.get("format_version", 0) > version:
        raise InputError(
            f"This pickle has format version {saved['format_version']}, and this gpupca reads up "
            f"to {version}. Upgrade gpupca."
        )
