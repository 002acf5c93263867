"""A card for the benchmarks, whose timings are rows of a table."""

import traceback

from gpupca._check import data
from gpupca._check.machine import Machine


class Bench(Machine):
    """With `is_small`, inputs are tiny: that checks the benchmarks, and measures nothing."""

    def __init__(self, device, is_small):
        super().__init__(device)
        self.is_small = is_small

    def size(self, full):
        return min(full, max(160, full // 4000)) if self.is_small else full

    def synthetic(self, n, p, dtype="float32"):
        return data.synthetic(self.size(n), self.size(p), dtype, xp=self.xp)

    def row(self, function, error=None):
        """`error` takes the function's result. A failure becomes a row of its own."""
        try:
            timing, result = self.time(function)
            return timing._asdict() | ({} if error is None else {"error": error(result)})
        except Exception:
            return {"failure": traceback.format_exc()}
