"""Sums of A'B over blocks of rows. Every operand here is C-contiguous.

A small result fills a card only if the rows are divided. So each block is cut into runs, one
strided-batched call multiplies them all, and each run's product goes to a slot of its own.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpupca._backends.cuda import fused, gemm, runtime
from gpupca._backends.cuda.tuning import count
from gpupca._core.arrays import Array, spans
from gpupca._core.kernels import ROUNDED_CHAINS

ALIGNMENT = 8  # derived: tensor cores want leading dimensions in multiples of this
LEAST_RUN = 256  # chosen: a shorter run spends too much on writing its result
MOST_SHARED_SLOTS = 512  # derived: CHAIN, so that they divide a block and add up as a short sum


class Runs(NamedTuple):
    """How products are cut."""

    most_rows: int
    """In one running sum."""
    block_rows: int
    total_rows: int
    slot_bytes: int
    """What the slots may take, if that is more than one."""


def aligned(width: int) -> int:
    """The width, rounded up to a multiple of ALIGNMENT."""
    return -(-width // ALIGNMENT) * ALIGNMENT


def panels(width: int, least_width: int) -> list[slice]:
    """Column ranges. Each is multiplied only by itself and the columns after it."""
    number = max(1, min(width // least_width, count("most_panels")))
    return list(spans(width, aligned(-(-width // number))))


class Products:
    """The float64 total of A'B, or given `panels` of B'B by its upper triangle.

    Float32 slots are written once and then added in float64, which keeps their sums short. Those
    of the float16 product first take a few dozen runs each, and float64 ones take them all.
    """

    def __init__(
        self, shape: tuple[int, int], type_name: str, runs: Runs, panels: list[slice] | None = None
    ) -> None:
        cupy = runtime.load()
        self._total = cupy.zeros(shape)
        self._most_rows = runs.most_rows
        self._panels = panels
        self._shares_slots = type_name != "float32"
        self._filled = 0
        self._additions = 0
        self._most_additions = ROUNDED_CHAINS[0] if type_name == "float16" else math.inf
        self._by_syrk = bool(panels) and type_name != "float16" and shape[0] >= count("syrk_width")

        rows, columns = map(aligned, shape) if type_name == "float16" else shape
        slot_type = np.dtype(np.float64 if type_name == "float64" else np.float32)
        room = runs.slot_bytes // (rows * columns * slot_type.itemsize)
        if self._shares_slots:
            smallest = (panels[0].stop ** 2) if panels else rows * columns
            wanted = min(count("product_entries") // smallest, runs.block_rows // LEAST_RUN)
            wanted = max(wanted, runs.block_rows // runs.most_rows)  # so that one call takes them
            n_slots = max(1, min(wanted, room, MOST_SHARED_SLOTS, runs.most_rows))
            n_slots = 1 << (n_slots.bit_length() - 1)
            self._slots = cupy.zeros((n_slots, rows, columns), slot_type)
        else:
            n_slots = max(1, min(room, -(-runs.total_rows // runs.most_rows)))
            self._slots = cupy.empty((n_slots, rows, columns), slot_type)

    def add(self, a: Array, b: Array) -> None:
        """Add one block's ``a.T @ b``."""
        n = len(a)
        run = self._most_rows
        if self._shares_slots:
            run = min(run, max(LEAST_RUN, -(-n // len(self._slots))))
        start = 0
        while start < n:
            if self._filled == len(self._slots) or self._additions == self._most_additions:
                self._empty_slots()
            length = min(run, n - start)
            slots = self._slots[self._filled : self._filled + (n - start) // length]
            stop = start + len(slots) * length
            self._multiply(a[start:stop], b[start:stop], slots)
            if self._shares_slots:
                self._additions += 1
            else:
                self._filled += len(slots)
            start = stop

    def _empty_slots(self) -> None:
        fused.add_slots(self._total, self._slots, is_upper=bool(self._panels))
        if self._shares_slots:
            self._slots.fill(0)
        self._filled = 0
        self._additions = 0

    def total(self) -> Array:
        """The sum, once every block has been added."""
        slots = self._slots if self._shares_slots else self._slots[: self._filled]
        is_symmetric = bool(self._panels)
        fused.add_slots(self._total, slots, is_upper=is_symmetric, mirrors=is_symmetric)
        return self._total

    def _multiply(self, a: Array, b: Array, slots: Array) -> None:
        beta = float(self._shares_slots)
        runs_of_a = a.reshape(len(slots), -1, a.shape[1])
        runs_of_b = b.reshape(len(slots), -1, b.shape[1])
        if self._by_syrk:
            # Only a C-ordered block with a C-ordered `out` is both right and copy-free in CuPy.
            for run, slot in zip(runs_of_a, slots, strict=True):
                runtime.load().cublas.syrk("T", run, out=slot, beta=beta)
            return
        starts = [panel.start for panel in self._panels] if self._panels else [0]
        for start, stop in pairwise([*starts, a.shape[1]]):  # the last takes any padding
            left = runs_of_a[:, :, start:stop].transpose(0, 2, 1)
            gemm.multiply(left, runs_of_b[:, :, start:], slots[:, start:stop, start:], beta)
