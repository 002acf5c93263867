"""Compiled single-threaded kernels for the CPU. They are optional: see docs/kernels.md."""

from gpupca._backends.cpu.native.choice import (
    SWITCH,
    VARIANTS,
    Kernel,
    available,
    chosen,
    faster_at,
    is_faster,
)
from gpupca._backends.cpu.native.kernels import (
    Variant,
    gram_bytes,
    pass_bytes,
    scatter_bytes,
)
from gpupca._backends.cpu.native.operands import has_exact_gram, has_scatter, reads, takes

__all__ = [
    "SWITCH",
    "VARIANTS",
    "Kernel",
    "Variant",
    "available",
    "chosen",
    "faster_at",
    "gram_bytes",
    "has_exact_gram",
    "has_scatter",
    "is_faster",
    "pass_bytes",
    "reads",
    "scatter_bytes",
    "takes",
]
