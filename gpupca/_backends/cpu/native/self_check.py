"""The comparison with plain C that a variant must pass before its first use."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from gpupca._core.arrays import HostArray

# Chosen: past one block of rows and one panel of columns, and a multiple of no vector's length.
CHECK_SHAPE = (275, 51)
# Measured: variants differ by 2e-6 of the largest entry, where a value is rounded the other way.
CHECK_TOLERANCE = 5e-5


def _check_results(variant: Any) -> list[HostArray]:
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
        variant.project(values, shift, None, values[:width], center.repeat(4)[:width], "float32"),
        variant.project(sparse, shift, None, vectors.T, center, "float64"),
        *variant.observe(values, factors)[:-1],
        *variant.squares(sparse, shift, factors),
        *map(np.abs, variant.eigenpairs(symmetric, 1)),
        *map(np.abs, variant.small_eigh(symmetric)),
    ]
    for dtype in (np.float16, np.int8, np.int16, np.uint16):
        results.extend(variant.squares(integers.astype(dtype), shift, factors))
    return results


def agree(variant: Any, plain: Any) -> bool:
    pairs = zip(_check_results(variant), _check_results(plain), strict=True)
    return all(
        np.abs(found - expected).max() <= CHECK_TOLERANCE * np.abs(expected).max()
        for found, expected in pairs
    )
