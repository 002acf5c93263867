"""Compiled single-threaded kernels for the CPU. They are optional: see docs/kernels.md."""

from gpupca._backends.cpu.native.choice import SWITCH, VARIANTS, available, chosen, is_faster
from gpupca._backends.cpu.native.kernels import GRAM_CHAINS, PASS_CHAIN, Gram, Variant
from gpupca._backends.cpu.native.operands import has_exact_gram, reads

__all__ = [
    "GRAM_CHAINS",
    "PASS_CHAIN",
    "SWITCH",
    "VARIANTS",
    "Gram",
    "Variant",
    "available",
    "chosen",
    "has_exact_gram",
    "is_faster",
    "reads",
]
