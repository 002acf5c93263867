"""What the planner gives a solver, and what it gets back."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from gpupca._accuracy.contract import Problem
from gpupca._backends import Backend
from gpupca._rows.scan import Scan
from gpupca._solve.costs import Cost, Workload
from gpupca._solve.gram import Solution
from gpupca._solve.passes import Arithmetic


class Attempt(NamedTuple):
    """The terms on which a solver is run."""

    by_rows: bool
    """Whether the Gram operator multiplies the rows with one another, and not the columns."""
    arithmetic: Arithmetic
    cost: Cost
    """What the solver said that this would cost."""
    time_limit: float = math.inf
    """The seconds that the next best solver would take."""
    spare_bytes: float = math.inf
    """What the scan's batches leave of the memory limit."""


class Method(Protocol):
    """A way to find the leading components. Each is a module with these two functions."""

    def cost(self, work: Workload, arithmetic: Arithmetic, by_rows: bool) -> Cost:
        """Its rough time, and its peak memory."""

    def solve(self, problem: Problem, scan: Scan, attempt: Attempt) -> Solution:
        """The eigenpairs with their errors, or `RouteFailed` if those are outside the contract."""


class Outcome(NamedTuple):
    """A solution, and what the report says of how it was found."""

    solution: Solution
    solver: str
    arithmetic: str
    why: str
    backend: Backend
    """Which did the large products."""
    notes: tuple[str, ...] = ()
