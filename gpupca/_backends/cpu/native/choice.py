"""Which variant runs: the best that this processor has and that passes its check."""

from __future__ import annotations

import functools
import os
from types import SimpleNamespace
from typing import Literal

import numpy as np

from gpupca._backends.cpu.native.kernels import Variant, is_supported
from gpupca._core.arrays import HostArray
from gpupca._errors import DeviceError

Kernel = Literal[
    "gram", "exact_gram", "scatter", "apply", "squares", "csr_apply", "csr_squares", "eigen"
]

SWITCH = "GPUPCA_KERNELS"
VARIANTS = ("avx512", "avx2", "plain")  # the best first
# Measured by bench/native.py. Plain C is no match for BLAS.
FASTER_IN_PLAIN_C = frozenset({"squares", "csr_apply", "csr_squares"})

# Chosen: past one block of rows and one panel of columns, and a multiple of no vector's length.
CHECK_SHAPE = (275, 51)
# Measured: variants differ by 2e-6 of the largest entry, where a value is rounded the other way.
CHECK_TOLERANCE = 5e-5


def _check_results(variant: Variant) -> list[HostArray]:
    """What a variant gives for a small input, by way of every operation that it defines."""
    rows, width = CHECK_SHAPE
    values = 100 * np.sin(np.arange(rows * width, dtype=np.float32) ** 2).reshape(rows, width)
    vectors = values[:16]
    center = values[16, :16]
    shift = np.arange(width) % 3.0
    factors = 1 + np.arange(rows) / rows
    integers = values.astype(np.int16)
    symmetric = np.cov(values.T) / 100**2 + 1 / width
    sparse = SimpleNamespace(
        format="csr",
        shape=CHECK_SHAPE,
        dtype=values.dtype,
        data=values.ravel(),
        indices=np.tile(np.arange(width, dtype=np.int32), rows),
        indptr=np.arange(rows + 1) * width,
    )
    results = [
        *variant.gram(values, shift, factors, seed=0),
        *variant.gram(values, shift, None, seed=0),
        *variant.exact_gram(np.asfortranarray(integers, np.uint8), shift),
        *variant.scatter(values, shift, factors),
        *variant.scatter(values.astype(np.float64), shift, None),
        *variant.apply(values, shift, factors, vectors, center, "float64"),
        *variant.apply(values, shift, factors, vectors, center, "float32"),
        *variant.apply(sparse, shift, factors, vectors, center, "float32"),
        *variant.apply(sparse, None, None, vectors, center, "float64"),
        *variant.squares(sparse, shift, factors),
        *map(np.abs, variant.eigenpairs(symmetric, 1)),
        *map(np.abs, variant.small_eigh(symmetric)),
    ]
    for dtype in (np.float16, np.int8, np.int16, np.uint16):
        results.extend(variant.squares(integers.astype(dtype), shift, factors))
    return results


def agrees_with_plain(variant: Variant) -> bool:
    pairs = zip(_check_results(variant), _check_results(Variant("plain")), strict=True)
    return all(
        np.abs(found - expected).max() <= CHECK_TOLERANCE * np.abs(expected).max()
        for found, expected in pairs
    )


@functools.cache
def _is_usable(name: str) -> bool:
    return is_supported(name) and (name == "plain" or agrees_with_plain(Variant(name)))


def available() -> tuple[Variant, ...]:
    """The variants that run here and pass their check, the best first."""
    return tuple(Variant(name) for name in VARIANTS if _is_usable(name))


def chosen() -> Variant | None:
    """The variant that GPUPCA_KERNELS names, or else the best one. None means NumPy.

    Raises
    ------
    DeviceError
        If the variable names a variant that cannot be used here.
    """
    name = os.environ.get(SWITCH, "").strip().lower()
    if name in ("", "auto"):
        return next((Variant(name) for name in VARIANTS if _is_usable(name)), None)
    if name == "numpy":
        return None
    if name in VARIANTS and _is_usable(name):
        return Variant(name)
    usable = ", ".join([*(variant.name for variant in available()), "numpy"])
    raise DeviceError(
        f"{SWITCH} is {name!r}, but this installation and processor have no such kernels. "
        f"Unset it, or set it to one of: {usable}."
    )


def is_faster(variant: Variant, kernel: Kernel) -> bool:
    """Whether a compiled kernel beats the same work done by NumPy, BLAS or SciPy.

    Parameters
    ----------
    variant : Variant
    kernel : Kernel
    """
    return variant.name != "plain" or kernel in FASTER_IN_PLAIN_C


def faster_at(kernel: Kernel) -> Variant | None:
    """The chosen variant, if it `is_faster` at this kernel."""
    variant = chosen()
    return variant if variant is not None and is_faster(variant, kernel) else None
