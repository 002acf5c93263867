"""The only code that names CuPy, torch or JAX: dispatch, devices and tuned kernels."""

from gpupca._backends import sparse, tracing
from gpupca._backends.arrays import (
    HostArray,
    copied,
    element_of,
    is_sparse,
    own_device,
    sample,
    take,
    to_host,
)
from gpupca._backends.base import REUSED_BYTES, Backend
from gpupca._backends.cpu.backend import HOST
from gpupca._backends.cpu.threads import one_blas_thread, own_cores, read_ahead
from gpupca._backends.dispatch import (
    Device,
    adopt,
    backend_named,
    deliver,
    devices,
    is_array,
    is_sharded,
    refuse_unsupported,
    result_backend_of,
)
from gpupca._backends.edited import Edited
from gpupca._core.arrays import FLOAT64, Array, Element, Precision, is_wider, namespace, spans
from gpupca._core.kernels import CHAIN, ShiftedRows, Sums

__all__ = [
    "CHAIN",
    "FLOAT64",
    "HOST",
    "REUSED_BYTES",
    "Array",
    "Backend",
    "Device",
    "Edited",
    "Element",
    "HostArray",
    "Precision",
    "ShiftedRows",
    "Sums",
    "adopt",
    "backend_named",
    "copied",
    "deliver",
    "devices",
    "element_of",
    "is_array",
    "is_sharded",
    "is_sparse",
    "is_wider",
    "namespace",
    "one_blas_thread",
    "own_cores",
    "own_device",
    "read_ahead",
    "refuse_unsupported",
    "result_backend_of",
    "sample",
    "spans",
    "sparse",
    "take",
    "to_host",
    "tracing",
]
