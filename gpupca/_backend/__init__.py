"""The only code that names CuPy, torch or JAX: dispatch, portable kernels, tuned overrides."""

from gpupca._backend import sparse, tracing
from gpupca._backend.arrays import (
    Array,
    Element,
    HostArray,
    Precision,
    copied,
    element_of,
    is_sparse,
    namespace,
    own_device,
    sample,
    take,
    to_host,
)
from gpupca._backend.dispatch import (
    Device,
    adopt,
    backend_named,
    deliver,
    devices,
    home_of,
    is_array,
    is_sharded,
    refuse_unsupported,
)
from gpupca._backend.host import HOST
from gpupca._backend.portable import Backend
from gpupca._backend.slab import CHAIN, Slab, Sums, spans
from gpupca._backend.threads import one_blas_thread, own_cores, read_ahead

__all__ = [
    "CHAIN",
    "HOST",
    "Array",
    "Backend",
    "Device",
    "Element",
    "HostArray",
    "Precision",
    "Slab",
    "Sums",
    "adopt",
    "backend_named",
    "copied",
    "deliver",
    "devices",
    "element_of",
    "home_of",
    "is_array",
    "is_sharded",
    "is_sparse",
    "namespace",
    "one_blas_thread",
    "own_cores",
    "own_device",
    "read_ahead",
    "refuse_unsupported",
    "sample",
    "spans",
    "sparse",
    "take",
    "to_host",
    "tracing",
]
