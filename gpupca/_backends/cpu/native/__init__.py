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
    has_exact_gram,
    has_scatter,
    is_faster,
    pass_bytes,
    reads,
    scatter_bytes,
    takes,
)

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
