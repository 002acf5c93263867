"""Every route that a request allows, in the order in which to try them."""

from __future__ import annotations

from typing import NamedTuple

from gpupca._accuracy.contract import TooLarge, TooSlow
from gpupca._backends import Precision
from gpupca._planner.request import Request
from gpupca._solvers.base import Solver
from gpupca._solvers.covariance import CovarianceSolver, IntegerCovarianceSolver
from gpupca._solvers.gram import GramSolver, IntegerGramSolver
from gpupca._solvers.krylov import KrylovSolver
from gpupca._solvers.mixed import MixedSolver
from gpupca._solvers.row_krylov import RowKrylovSolver
from gpupca._solvers.svd import SvdSolver
from gpupca._solvers.workload import Cost, Workload

COVARIANCE = CovarianceSolver()
SVD = SvdSolver()
MIXED = MixedSolver()
ROW_KRYLOV = RowKrylovSolver()
SOLVERS = {solver.name: solver for solver in (COVARIANCE, GramSolver(), SVD, KrylovSolver())}
"""Those that ``solver=`` can name."""
QUANTIZED = {solver.name: solver for solver in (IntegerCovarianceSolver(), IntegerGramSolver())}
"""The forms that two of them take in 16-bit integers."""


class Route(NamedTuple):
    """A solver in a precision."""

    solver: Solver
    precision: Precision
    cost: Cost
    has_short_sums: bool = False

    @classmethod
    def of(cls, solver: Solver, work: Workload, precision: Precision) -> Route:
        return cls(solver, precision, solver.cost(work, precision))

    @property
    def arithmetic(self) -> str:
        return self.solver.arithmetic(self.precision)

    def __str__(self) -> str:
        if self.solver is MIXED:
            return f"{self.solver.name} in mixed precision"
        if self.solver is ROW_KRYLOV:
            return f"{self.solver.name} between rows in {self.arithmetic}"
        if self.has_short_sums:
            return f"{self.solver.name} in {self.arithmetic} with short sums"
        return f"{self.solver.name} in {self.arithmetic}"

    def rules_out(self, failure: Exception, other: Route) -> bool:
        """Whether this route's failure shows that the other one would fail too."""
        if self.solver is MIXED or self.solver.is_quantized or other.solver.is_stable:
            return False
        if isinstance(failure, TooSlow):
            return other.solver.name == self.solver.name
        if isinstance(failure, TooLarge):
            return other.solver is self.solver
        if other.precision == "float32":
            return True
        return self.precision == "float64" and other.solver is self.solver


def routes(work: Workload, request: Request) -> list[Route]:
    """The cheapest first, and the stable ones, which cannot fail for accuracy, last."""
    solvers: list[Solver]
    if request.solver == "auto":
        solvers = [solver for solver in SOLVERS.values() if solver.applies(work)]
    else:
        solvers = [SOLVERS[request.solver]]
        solvers[0].refuse_unsuitable(work)
    if request.solver in ("auto", ROW_KRYLOV.name) and ROW_KRYLOV.applies(work):
        solvers.append(ROW_KRYLOV)
    if request.precision == "mixed":
        MIXED.refuse_unsuitable(work)

    # A float32 route may fail, which an iterator would not survive.
    is_narrow = work.source.element.precision == "float32"
    may_fail = is_narrow and work.source.repeatable
    allows_float32 = may_fail and work.backend.kernels.multiplies_in_float32()
    found = []
    for solver in solvers:
        found.append(Route.of(solver, work, "float64"))
        if allows_float32 and solver.gains_from_float32(work):
            found.append(Route.of(solver, work, "float32"))
        if allows_float32 and request.precision == "auto":
            found.extend(_quantized_routes(solver, work, found))
    found.sort(key=lambda route: (route.solver.is_stable, route.cost.seconds, route.precision))

    if COVARIANCE in solvers and request.precision != "full":
        mixed = _mixed_route(work, request, found[0], allows_float32)
        if mixed is not None:
            found.insert(0, mixed)
    return found


def _quantized_routes(solver: Solver, work: Workload, found: list[Route]) -> list[Route]:
    """The solver in 16-bit integers, if that should pass and saves enough to risk a second read."""
    quantized = QUANTIZED.get(solver.name)
    if quantized is None or not quantized.applies(work):
        return []
    route = Route.of(quantized, work, "float32")
    seconds = [other.cost.seconds for other in found if other.solver is solver]
    is_cheapest = route.cost.seconds < min(seconds)
    is_worth_risk = max(seconds) - route.cost.seconds > work.fetch_seconds / 2
    return [route] if is_cheapest and is_worth_risk else []


def _mixed_route(
    work: Workload, request: Request, best: Route, allows_float32: bool
) -> Route | None:
    """Mixed precision, if it should come before the best route in full precision."""
    is_asked_for = request.precision == "mixed"
    if not (is_asked_for or MIXED.applies(work)):
        return None
    precision: Precision = "float64"
    if allows_float32 and MIXED.gains_from_float32(work):
        precision = "float32"
    route = Route.of(MIXED, work, precision)
    if is_asked_for:
        return route if best.solver is COVARIANCE else None
    return route if route.cost.seconds < best.cost.seconds else None
