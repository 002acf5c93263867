"""Compiled single-threaded kernels for the CPU. They are optional: see docs/kernels.md."""

from gpupca._backends.cpu.native.kernels import (
    SWITCH,
    VARIANTS,
    Kernel,
    Variant,
    available,
    chosen,
    faster_at,
    gram_bytes,
    is_faster,
    pass_bytes,
    scatter_bytes,
)
from gpupca._backends.cpu.native.operands import ELEMENTS, EXACT_RANGES, has_exact_gram, reads

__all__ = [
    "ELEMENTS",
    "EXACT_RANGES",
    "SWITCH",
    "VARIANTS",
    "Kernel",
    "Variant",
    "available",
    "chosen",
    "faster_at",
    "gram_bytes",
    "has_exact_gram",
    "is_faster",
    "pass_bytes",
    "reads",
    "scatter_bytes",
]
