"""How the user wants a fit to be run, and how it was."""

from __future__ import annotations

from typing import NamedTuple

from gpupca._backends import Backend
from gpupca._solvers.problem import Solution


class Request(NamedTuple):
    """The arguments of `fit` that choose a route, and that leave the result as it is."""

    solver: str = "auto"
    precision: str = "auto"
    memory: int | None = None
    device: str = "auto"

    @property
    def leaves_all_open(self) -> bool:
        return self.solver == "auto" and self.precision == "auto" and self.memory is None

    def memory_on(self, backend: Backend) -> float:
        return self.memory or backend.available_memory()


class Outcome(NamedTuple):
    """A solution, and what the report says of how it was found."""

    solution: Solution
    solver: str
    arithmetic: str
    why: str
    backend: Backend
    """Which did the large products."""
    notes: tuple[str, ...] = ()
