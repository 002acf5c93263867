"""What the planner gives a solver, and what it gets back."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from gpupca._accuracy.contract import Problem
from gpupca._backends import Backend
from gpupca._options import FitOptions
from gpupca._rows.scan import PassLog, Scan
from gpupca._rows.source import Source
from gpupca._solve.arithmetic import Arithmetic
from gpupca._solve.costs import Cost, Workload
from gpupca._solve.gram import Solution


@dataclass
class Job:
    """Rows to solve, and how."""

    problem: Problem
    source: Source
    options: FitOptions
    """Its `memory` is what the source has left."""
    log: PassLog = field(default_factory=PassLog)
    report_fields: dict[str, Any] = field(default_factory=dict)
    """What the report is to say beyond the outcome and the log, as of an imputation."""
    figures: dict[str, Any] = field(default_factory=dict)
    """Figures of the model that were found before its components."""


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
