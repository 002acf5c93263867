"""Any other Array API library, such as torch or JAX off CUDA. It runs the portable kernels."""

from __future__ import annotations

from typing import Any

import array_api_compat as compat
import numpy as np

from gpupca._backends.base import Backend
from gpupca._backends.cpu.backend import HOST
from gpupca._core.arrays import Array, namespace


class GenericBackend(Backend):
    """A device of which only the Array API is known. The host does what it cannot."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A namespace cannot be pickled, but an array of it can.
        return backend_holding, (self.put(np.zeros(0, np.float32)),)

    @property
    def float64_backend(self) -> Backend:
        # The totals are updated in place, which JAX does not allow.
        return self if self.has_float64 and self.name != "jax" else HOST

    def available_memory(self) -> float:
        return HOST.available_memory()


def backend_holding(values: Array) -> Backend:
    """The backend of these values' library and device."""
    device = compat.device(values)
    if compat.is_jax_array(values):  # a sharding describes the input's shape, not the results'
        device = min(values.devices(), key=lambda each: each.id)
    return GenericBackend(namespace(values), device)
