"""What the planner asks of a solver: whether it applies, what it costs, and the solution."""

from __future__ import annotations

import math
from typing import ClassVar, NamedTuple

from gpupca._backends import Precision
from gpupca._solvers.problem import Problem, Solution
from gpupca._solvers.workload import Cost, Workload
from gpupca._sources.scan import Scan


class Attempt(NamedTuple):
    """The terms on which a solver is run."""

    precision: Precision
    """Of the large products."""
    cost: Cost
    """What the solver said that this would cost."""
    patience: float = math.inf
    """The seconds that the next best solver would take."""
    spare_bytes: float = math.inf
    """What the scan's batches leave of the memory limit."""


class Solver:
    """A way to find the leading components. `solve` vouches for its result or raises."""

    name: ClassVar[str]
    """What users pass as ``solver``, and what the report says."""
    is_stable: ClassVar[bool] = False
    """Whether it is accurate on any data, so that it is the last resort and needs no check."""
    is_quantized: ClassVar[bool] = False
    """Whether it rounds the data to 16-bit integers, which only ``precision="auto"`` allows."""

    def applies(self, work: Workload) -> bool:
        """Whether ``solver="auto"`` should consider it."""
        raise NotImplementedError

    def refuse_unsuitable(self, work: Workload) -> None:
        """Raise `InputError` if it was asked for by name and cannot read this input."""

    def gains_from_float32(self, work: Workload) -> bool:
        """Whether to try float32 products first, on data that has no more digits than that."""
        if not work.backend.tuning.has_slow_float64:
            return False
        saved = self.cost(work, "float64").seconds - self.cost(work, "float32").seconds
        # Float64 seldom fails, so it comes first where reading the data again would cost more.
        return saved > work.fetch_seconds / 2

    def arithmetic(self, precision: Precision) -> str:
        """What the report calls its precision."""
        return "int16" if self.is_quantized else precision

    def cost(self, work: Workload, precision: Precision) -> Cost:
        """Its rough cost in time and memory."""
        raise NotImplementedError

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        """The eigenpairs with their errors, or `RouteFailed` if those are outside the contract."""
        raise NotImplementedError
