"""Matrix products in which no running sum has more than CHAIN terms, whatever the BLAS.

Whether a BLAS cuts a long sum into short runs depends on the library, the processor, the type
and the shape. So the runs are cut here, unless a probe has shown that it does so itself.
"""

from __future__ import annotations

import functools
import threading
from typing import Literal

import numpy as np

from gpupca._backends.arrays import HostArray, is_column_major
from gpupca._backends.cpu import threads
from gpupca._core.arrays import spans
from gpupca._core.kernels import CHAIN

SHORTEST_PROBE = 2 * CHAIN  # derived: a shorter sum cannot show the drift
# Chosen: a wider block is probed at this width, plus the columns that register tiles leave over.
PROBE_WIDTH = 128
REGISTER_TILE = 32
# Measured in eps: runs of CHAIN terms drift by about 2 in the probe, of 640 by 50, of 1,024 by 127.
MOST_DRIFT = 24
STACK_BYTES = 1 << 20  # chosen: of the runs' products that are made in one call
FLOAT32_RUNS = 32  # chosen: so few can be added up in float32

_probing = threading.Lock()


def product(left: HostArray, right: HostArray, out: HostArray | None = None) -> HostArray:
    """``left @ right``, in our own runs."""
    terms = left.shape[1]
    if terms <= CHAIN:
        return np.matmul(left, right, out=out)
    if out is None:
        out = np.empty((left.shape[0], right.shape[1]), left.dtype)
    total = out if terms <= FLOAT32_RUNS * CHAIN else np.empty(out.shape, np.float64)
    runs = terms // CHAIN
    if runs > 2 and runs * out.nbytes <= STACK_BYTES:
        done = runs * CHAIN
        lefts = left[:, :done].reshape(len(left), runs, CHAIN).swapaxes(0, 1)
        rights = right[:done].reshape(runs, CHAIN, right.shape[1])
        np.sum(np.matmul(lefts, rights), axis=0, dtype=total.dtype, out=total)
    else:
        done = CHAIN
        np.matmul(left[:, :done], right[:done], out=total)
    for span in spans(terms - done, CHAIN):
        total += np.matmul(left[:, done:][:, span], right[done:][span])
    if total is not out:
        out[...] = total
    return out


def add_scatter(block: HostArray, total: HostArray, scratch: HostArray) -> None:
    """``total += block.T @ block``, for a float64 total. NumPy turns each product into syrk."""
    n, p = block.shape
    if n <= CHAIN or blas_cuts_runs(block):
        total += np.matmul(block.T, block, out=scratch)
        return
    runs = n // CHAIN
    if runs * scratch.nbytes <= STACK_BYTES:
        stacked = block[: runs * CHAIN].reshape(runs, CHAIN, p)
        total += np.matmul(stacked.mT, stacked).sum(axis=0, dtype=np.float64)
        block = block[runs * CHAIN :]
    for span in spans(len(block), CHAIN):
        total += np.matmul(block[span].T, block[span], out=scratch)


def blas_cuts_runs(block: HostArray) -> bool:
    """Whether B'B was summed in short runs at the powers of two on each side of this length."""
    n, p = block.shape
    if n < SHORTEST_PROBE:
        return False
    width = min(p, PROBE_WIDTH + p % REGISTER_TILE)
    order: Literal["C", "F"] = "F" if is_column_major(block) else "C"
    shorter = 1 << (n.bit_length() - 1)
    longer = 1 << (n - 1).bit_length()
    threaded = threads.blas_threads() > 1
    with _probing:  # workers arrive together, and one probe serves them all
        return all(
            probed_drift(length, width, block.dtype.char, order, threaded) <= MOST_DRIFT
            for length in (shorter, longer)
        )


@functools.cache
def probed_drift(
    length: int, width: int, dtype: str, order: Literal["C", "F"], threaded: bool
) -> float:
    """The relative error of B'B, in eps, on equal terms that expose a run longer than CHAIN.

    Each term is 1 plus just under CHAIN / 2 eps. A running sum keeps that excess until it
    reaches CHAIN, and from then on rounds all of it away. `threaded` only keys the cache.
    """
    eps = float(np.finfo(dtype).eps)
    entry = 1 + (CHAIN // 4 - 1) * eps
    block = np.full((length, width), entry, dtype, order)
    means = np.matmul(block.T, block).astype(np.float64) / length
    return float(np.abs(means - entry**2).max()) / eps
