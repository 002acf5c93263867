"""Synchronised timers on a card, or on the CPU to check the benchmarks themselves."""

import statistics
import time
import traceback

import numpy as np

import gpupca
from bench import data

MOST_ROUNDS = 7
ENOUGH_SECONDS = 0.5


class Machine:
    def __init__(self, cpu):
        self.on_gpu = not cpu
        self.device, self.xp, self.name = (
            "cpu",
            np,
            "the CPU (a check of the script, not a GPU run)",
        )
        if self.on_gpu:
            card = gpupca.devices()[1]
            if not card.available:
                raise SystemExit(card.description)
            import cupy

            self.device, self.xp = "cuda", cupy
            self.name = f"{card.description}, CuPy {cupy.__version__}"

    def size(self, full):
        return full if self.on_gpu else min(full, max(160, full // 4000))

    def synthetic(self, n, p, dtype="float32"):
        return data.synthetic(self.size(n), self.size(p), dtype, xp=self.xp)

    def wait(self):
        if self.on_gpu:
            self.xp.cuda.runtime.deviceSynchronize()

    def release(self):
        if self.on_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()

    def once(self, function):
        self.wait()
        start = time.perf_counter()
        result = function()
        self.wait()
        return time.perf_counter() - start, result

    def time(self, function, error=None):
        """Cold, from an empty memory pool, and warm. A failure becomes a row of its own."""
        try:
            self.release()
            held = self._pool_bytes()
            cold, result = self.once(function)
            row = {"cold": cold, "extra MB": (self._pool_bytes() - held) / 1e6}
            row |= {} if error is None else {"error": error(result)}
            del result
            # A slow first call may be all compilation, so every contender is timed again.
            warm = [self.once(function)[0]]
            while self.on_gpu and len(warm) < MOST_ROUNDS and sum(warm) < ENOUGH_SECONDS:
                warm.append(self.once(function)[0])
            row = {"warm": statistics.median(warm)} | row
        except Exception:
            return {"failure": traceback.format_exc()}
        return row

    def _pool_bytes(self):
        return self.xp.get_default_memory_pool().total_bytes() if self.on_gpu else 0
