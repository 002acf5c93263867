"""Take the cheapest route, and escalate only when its own error estimate fails."""

from __future__ import annotations

import math
from contextlib import nullcontext

import numpy as np

from gpupca._accuracy.contract import MostlyZero, RouteFailed, SumsTooLong, TooLarge
from gpupca._backends import Backend
from gpupca._core.scaling import Columns
from gpupca._core.spectrum import Wanted
from gpupca._errors import AccuracyError, GpupcaError, Option
from gpupca._planner import summaries
from gpupca._planner.memory import MemoryPlan, least_memory, plan_memory, too_little_memory
from gpupca._planner.request import Outcome, Request
from gpupca._planner.routes import COVARIANCE, Route, routes
from gpupca._solvers import textbook
from gpupca._solvers.base import Attempt
from gpupca._solvers.linalg import remainder
from gpupca._solvers.problem import RESCALE, Problem, Solution, with_zero_columns
from gpupca._solvers.workload import MAKE_REPEATABLE, Workload, result_bytes
from gpupca._sources.preparation import Preparation
from gpupca._sources.scan import Scan, Tally
from gpupca._sources.selection import Selection
from gpupca._sources.source import Source


def solve(
    problem: Problem, source: Source, backend: Backend, request: Request, tally: Tally
) -> Outcome:
    """Solve on this backend, within the contract and the request's memory, or raise."""
    home = source.backend
    stays_in_place = (backend.name, backend.device_name) == (home.name, home.device_name)
    if request.leaves_all_open and stays_in_place and textbook.applies(problem, source):
        tally.passes += 1
        solution = textbook.solve(problem, source)
        if solution is not None:
            tally.rows_used = source.n_rows or 0
            why = "the data is small and well conditioned"
            return Outcome(solution, COVARIANCE.name, "float64", why, solution.backend)

    problem = problem._replace(memory=request.memory_on(backend))
    work = Workload(problem, source.bound_for(backend), backend)
    if not source.repeatable and request.solver == "auto" and request.precision != "mixed":
        return summaries.solve_in_one_pass(work, tally)
    return _try_routes(work, request, tally)


def _try_routes(work: Workload, request: Request, tally: Tally) -> Outcome:
    waiting = routes(work, request)
    failures: list[str] = []
    too_large: list[tuple[float, Route]] = []
    while waiting:
        route = waiting.pop(0)
        plan = plan_memory(work, route.cost)
        if plan is None:
            too_large.append((least_memory(work, route.cost), route))
            continue
        attempt = Attempt(
            route.precision, route.cost, _patience(work, route, waiting), plan.spare_bytes
        )
        try:
            solution = _run(work, route, plan, attempt, tally)
        except (RouteFailed, FloatingPointError, np.linalg.LinAlgError) as failure:
            failures.append(f"{route} was given up because {failure}")
            # A gap in a zero column also drops its row, so then every column must be read.
            may_narrow = request.solver == "auto" and not work.source.drops_gaps
            if isinstance(failure, MostlyZero) and may_narrow:
                outcome = _solve_live_columns(work, failure.columns, request, tally)
                why = "; ".join([*failures, "the zero columns were set aside", outcome.why])
                return outcome._replace(why=why)
            if isinstance(failure, TooLarge):
                too_large.append((failure.needed, route))
            waiting = [other for other in waiting if not route.rules_out(failure, other)]
            if isinstance(failure, SumsTooLong) and not route.has_short_sums:
                waiting.insert(0, route._replace(has_short_sums=True))
            continue
        why = "; ".join([*failures, _reason(request, bool(failures), bool(too_large))])
        multiplier = work.backend.at("float64" if route.arithmetic == "float64" else "float32")
        return Outcome(solution, route.solver.name, route.arithmetic, why, multiplier)
    raise _refusal(work, request, failures, too_large)


def _solve_live_columns(
    work: Workload, columns: Columns, request: Request, tally: Tally
) -> Outcome:
    """Plan afresh for the columns that are not zero, and put the others back in the result."""
    from gpupca._sources.prepared import prepared

    live = np.flatnonzero(~columns.null)
    source = prepared(work.source, Preparation(observed=Selection(live, work.p)))
    problem = work.problem
    if problem.wanted.number is not None:
        problem = problem._replace(wanted=Wanted(min(problem.wanted.number, len(live))))
    if not isinstance(problem.scale, bool):
        problem = problem._replace(scale=problem.scale[live])
    tally.forget_fingerprint()
    outcome = _try_routes(Workload(problem, source, work.backend), request, tally)
    backend, _, eigen = outcome.solution
    assert eigen is not None
    eigen = eigen._replace(vectors=with_zero_columns(backend, eigen.vectors, live, work.p))
    return outcome._replace(solution=Solution(backend, columns, eigen))


def _patience(work: Workload, route: Route, later: list[Route]) -> float:
    """For an iteration, the seconds of the best other solver that fits in memory."""
    if not route.cost.step_seconds:
        return math.inf
    others = [other.cost for other in later if other.solver.name != route.solver.name]
    return min((cost.seconds for cost in others if plan_memory(work, cost)), default=math.inf)


def _run(
    work: Workload, route: Route, plan: MemoryPlan, attempt: Attempt, tally: Tally
) -> Solution:
    problem = work.problem
    backend = work.backend.with_short_sums() if route.has_short_sums else work.backend
    source = work.source.staged_on(backend) if route.cost.is_staged else work.source
    scan = Scan(source, backend, plan.batch_rows, plan.workers, tally)
    keeps_cores = plan.workers > 1 and route.cost.is_all_passes
    with backend.busy() if keeps_cores else nullcontext():
        solution = route.solver.solve(problem, scan, attempt)
        if not route.solver.is_stable:
            solution = remainder.sharpen(problem, scan, solution, route.precision)
    if problem.wanted.share is not None and solution.eigen is not None:
        k = solution.eigen.kept
        problem.reserve(result_bytes(k, k, work.p), f"{k:,} components")
    return solution


def _reason(request: Request, has_escalated: bool, has_skipped: bool) -> str:
    if request.solver != "auto":
        return "this solver was asked for"
    reason = "the cheapest route left" if has_escalated else "the cheapest route for this shape"
    return f"{reason} that fits in memory" if has_skipped else reason


def _refusal(
    work: Workload, request: Request, failures: list[str], too_large: list[tuple[float, Route]]
) -> GpupcaError:
    tried = "".join(f"{failure[0].upper()}{failure[1:]}. " for failure in failures)
    is_named = request.solver != "auto"
    if not too_large:
        if is_named and not routes(work, request)[-1].solver.is_stable:
            svd = Option("solver", "svd")
            return AccuracyError(f"{tried}Use ", svd, ', which is accurate on any data, or "auto".')
        return AccuracyError(tried + RESCALE)

    needed, route = too_large[-1] if failures else min(too_large, key=lambda each: each[0])
    remedy: tuple[str | Option, ...] = (", or ask for fewer components.",)
    if not work.source.repeatable:
        remedy = (f", or let gpupca take several passes in less. {MAKE_REPEATABLE}",)
    elif is_named:
        remedy = (", or use ", Option("solver", "auto"), ".")
    job = f"{tried}Fitting {work.p:,} columns by {route}"
    return too_little_memory(job, needed, work.problem.memory, *remedy)
