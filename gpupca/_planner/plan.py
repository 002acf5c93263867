"""Take the cheapest route, and escalate only when its own error estimate fails."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import Contract, RouteFailed, TooLarge, TooSlow
from gpupca._backends import Backend, Precision
from gpupca._core.moments import Summary
from gpupca._core.spectrum import Wanted
from gpupca._errors import AccuracyError, InputError, MemoryLimitError
from gpupca._planner import summaries
from gpupca._planner.costs import COLUMN_BYTES, Costs, Route, basis_room, result_bytes
from gpupca._planner.memory import least_memory, plan_memory, size_text
from gpupca._solvers import covariance, gram, krylov, mixed, svd, textbook
from gpupca._solvers.linalg import one_pass, remainder
from gpupca._solvers.linalg.eigen import iterates, planned_count
from gpupca._solvers.problem import Problem, Solution
from gpupca._sources.base import Rows

SOLVERS = ("covariance", "gram", "svd", "krylov")
MOST_KRYLOV_STEPS = 3000

REPEATABLE = (
    "An iterator can be read only once: make it repeatable by passing a list of blocks, file "
    "paths, or a function that returns a new iterator."
)
RESCALE = "Divide the data by a power of ten that brings it nearer to 1."


class Request(NamedTuple):
    solver: str
    precision: str
    memory: int | None

    def memory_on(self, backend: Backend) -> float:
        return self.memory or backend.available_memory()


DEFAULT = Request("auto", "auto", None)


class Outcome(NamedTuple):
    solution: Solution
    solver: str
    arithmetic: str
    why: str


def _safe_route(rows: Rows, costs: Costs) -> Route:
    """For rows that allow no second try. Float64 products of most float32 data are safe."""
    return costs.covariance("float64") if rows.element.precision == "float32" else costs.svd()


def safe_summary(rows: Rows) -> Summary:
    """What the safe route makes of the rows, for a fit that comes later."""
    problem = Problem(Wanted(1), True, False, Contract.of(rows.element.precision, None), 0)
    memory = rows.backend.available_memory()
    route = _safe_route(rows, Costs(problem, rows, rows.backend, memory))
    if (steps := plan_memory(rows, route, memory)) is None:
        raise MemoryLimitError(
            f"The moments of {rows.n_features:,} columns need about "
            f"{size_text(least_memory(rows, route))} of memory. Fit the data itself."
        )
    rows.batch_rows, rows.workers, _ = steps
    try:
        return one_pass.by_products_or_qr(rows, problem._replace(memory=memory))
    except TooLarge as miss:
        raise MemoryLimitError(
            f"These moments need about {size_text(miss.needed)} of memory. Fit the data itself."
        ) from miss
    except RouteFailed as miss:
        raise AccuracyError(f"The moments cannot be taken because {miss}. {RESCALE}") from miss


def _solver_names(problem: Problem, rows: Rows, request: Request, backend: Backend) -> list[str]:
    if request.solver == "gram" and rows.resident is None:
        raise InputError('solver="gram" needs the whole matrix in memory. Use "auto" or "krylov".')
    if request.solver != "auto":
        return [request.solver]
    p = rows.n_features
    is_wide = rows.resident is not None and rows.resident.shape[0] < p
    few = p > 8 * backend.tuning.krylov_width and planned_count(problem.wanted, p) < p // 3
    return ["gram" if is_wide else "covariance", *["krylov"] * few, "svd"]


def routes(problem: Problem, rows: Rows, request: Request, backend: Backend) -> list[Route]:
    """Every route that the request and the kind of input allow, in the order to try them."""
    costs = Costs(problem, rows, backend, request.memory_on(backend))
    if not rows.repeatable and (request.solver == "krylov" or request.precision == "mixed"):
        raise InputError(f"That solver or precision needs several passes. {REPEATABLE}")
    if not rows.repeatable and request.solver == "auto":
        return [_safe_route(rows, costs)]

    names, narrow = (
        _solver_names(problem, rows, request, backend),
        rows.element.precision == "float32",
    )
    first: Precision = "float64"
    if narrow and rows.repeatable and backend.multiplies_in_float32():
        first = "float32"
    found: list[Route] = []
    for name in (name for name in names if name != "svd"):
        found.append(sure := getattr(costs, name)("float64"))
        if first == "float32":
            quick = getattr(costs, name)("float32")
            # Float64 cannot miss, so it comes first where float32 would save little of the total.
            pays = (
                backend.tuning.is_worth_float32()
                and sure.seconds - quick.seconds > costs.fetch_seconds / 2
            )
            # Sparse products add too many terms in a row for float32.
            found += [quick] * (rows.density is None if name == "krylov" else pays)
    found.sort(key=lambda route: (route.seconds, route.precision))

    asked = request.precision == "mixed"
    allowed = (
        request.precision == "auto" and backend.tuning.trusts_mixed and narrow and rows.repeatable
    )
    if "covariance" in names and (asked or allowed):
        cheap, best = costs.mixed(first if rows.density is None else "float64"), found[0]
        if best.solver == "covariance" if asked else cheap.seconds < best.seconds:
            found.insert(0, cheap)
    return found + [costs.svd()] * ("svd" in names)


def _run(problem: Problem, rows: Rows, route: Route, later: list[Route], memory: float) -> Solution:
    if route.solver == "svd":
        return svd.solve(problem, rows)
    if route.solver == "krylov":
        others = [
            other
            for other in later
            if other.solver != "krylov" and plan_memory(rows, other, memory)
        ]
        patience = min((other.seconds for other in others), default=math.inf)
        patience = min(patience, MOST_KRYLOV_STEPS * route.step_seconds)
        steps = plan_memory(rows, route, memory)
        assert steps is not None
        spare = memory - steps.batch_bytes - COLUMN_BYTES * rows.n_features
        room = basis_room(spare / 2 if route.staged else spare, rows.n_features)
        return krylov.solve(problem, rows, route.precision, route.step_seconds, patience, room)
    solver = mixed if route.mixed else gram if route.solver == "gram" else covariance
    return solver.solve(problem, rows, route.precision)


def _is_all_passes(problem: Problem, rows: Rows, route: Route) -> bool:
    """Whether the work between passes is too small for BLAS's own threads to pay."""
    if rows.workers == 1 or route.solver == "krylov":
        return rows.workers > 1
    size = min(rows.n_features, rows.n_rows or 0) if route.solver == "gram" else rows.n_features
    return size <= (1200 if iterates(rows.backend, size, problem) else 500)


def _rules_out(failed: Route, miss: Exception, other: Route) -> bool:
    if failed.mixed or other.solver == "svd":
        return False
    if isinstance(miss, TooSlow | TooLarge):
        return other.solver == failed.solver
    if other.precision == "float32":
        return True
    return failed.precision == "float64" and other.solver == failed.solver


def _attempt(
    problem: Problem, rows: Rows, request: Request, route: Route, later: list[Route]
) -> tuple[Solution, str]:
    """The solution, and the name of the solver that found it."""
    solver = route.solver
    if request.solver == "auto" and not rows.repeatable:
        summary = one_pass.by_products_or_qr(rows, problem)
        solution, solver = summaries.solve(problem, summary, "auto")
    else:
        solution = _run(problem, rows, route, later, problem.memory)
        if solver != "svd":
            solution = remainder.checked(problem, rows, solution, route.precision)
    if problem.wanted.share is not None and solution.eigen is not None:
        k = solution.eigen.kept
        problem.reserve(result_bytes(k, k, rows.n_features), f"{k:,} components")
    return solution, solver


def solve(problem: Problem, rows: Rows, request: Request) -> Outcome:
    if (
        request == DEFAULT
        and textbook.applies(problem, rows)
        and (solution := textbook.solve(problem, rows))
    ):
        rows.passes += 1
        rows.rows_used = int(solution.columns.weight)
        return Outcome(solution, "covariance", "float64", "the data is small and well conditioned")
    waiting, memory = routes(problem, rows, request, rows.backend), request.memory_on(rows.backend)
    problem = problem._replace(memory=memory)
    history: list[str] = []
    too_big: list[tuple[float, Route]] = []
    while waiting:
        route = waiting.pop(0)
        if (steps := plan_memory(rows, route, memory)) is None:
            too_big.append((least_memory(rows, route), route))
            continue
        rows.batch_rows, rows.workers, _ = steps
        try:
            with (
                rows.staged() if route.staged else nullcontext(),
                rows.backend.busy() if _is_all_passes(problem, rows, route) else nullcontext(),
            ):
                solution, solver = _attempt(problem, rows, request, route, waiting)
        except (RouteFailed, FloatingPointError, np.linalg.LinAlgError) as miss:
            history.append(f"{route} was given up because {miss}")
            if isinstance(miss, TooLarge):
                too_big.append((miss.needed, route))
            waiting = [other for other in waiting if not _rules_out(route, miss, other)]
            continue
        why = "; ".join([*history, _reason(rows, request, bool(history), bool(too_big))])
        return Outcome(solution, solver, route.arithmetic, why)
    raise _refusal(rows, request, memory, history, too_big)


def _reason(rows: Rows, request: Request, escalated: bool, squeezed: bool) -> str:
    if request.solver != "auto":
        return "this solver was asked for"
    if not rows.repeatable:
        return "an iterator allows one pass, and this route is safe on any data"
    cheapest = "the cheapest route left" if escalated else "the cheapest route for this shape"
    return cheapest + " that fits in memory" * squeezed


def _refusal(
    rows: Rows,
    request: Request,
    memory: float,
    history: list[str],
    too_big: list[tuple[float, Route]],
) -> Exception:
    tried = "".join(f"{step[0].upper()}{step[1:]}. " for step in history)
    if not too_big:
        if request.solver in ("auto", "svd"):
            return AccuracyError(tried + RESCALE)
        return AccuracyError(f'{tried}Use solver="svd", which is accurate on any data, or "auto".')
    needed, route = too_big[-1] if history else min(too_big)
    remedy = "Raise memory, or ask for fewer components."
    if not rows.repeatable:
        remedy = f"Raise memory, or let gpupca take several passes in less. {REPEATABLE}"
    elif request.solver != "auto":
        remedy = 'Raise memory, or use solver="auto".'
    return MemoryLimitError(
        f"{tried}Fitting {rows.n_features:,} columns by {route} needs about "
        f"{size_text(needed)} of memory, and {size_text(memory)} is allowed. " + remedy
    )
