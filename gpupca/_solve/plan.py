"""Take the cheapest route, and escalate only when its own error estimate fails.

A route is a solver in an arithmetic, on the device that would finish first.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpupca._accuracy.contract import (
    EPS,
    RESCALE,
    MostlyZero,
    Problem,
    SumsTooLong,
    TooLarge,
    TooSlow,
    Wanted,
)
from gpupca._accuracy.rounding import is_dropped_in_doubt
from gpupca._backends import FLOAT64, Backend, Edited, backend_named
from gpupca._backends.arrays import is_cupy_loaded
from gpupca._backends.dispatch import seconds_to_start_cuda
from gpupca._core.moments import Columns
from gpupca._errors import (
    USE_CPU,
    AccuracyError,
    GpupcaError,
    InputError,
    Option,
    RouteFailed,
    out_of_memory,
    too_little_memory,
)
from gpupca._options import FitOptions
from gpupca._rows.derived import with_columns
from gpupca._rows.scan import PassLog, Scan
from gpupca._rows.source import Source
from gpupca._solve import formed, krylov, remainder, small, svd
from gpupca._solve.arithmetic import IN_FLOAT32, IN_FLOAT64, Arithmetic, Int16, suits_int16
from gpupca._solve.costs import (
    MAKE_REPEATABLE,
    Cost,
    Workload,
    least_memory,
    needs_several_passes,
    plan_memory,
    planned_scan,
    result_bytes,
)
from gpupca._solve.float16 import Float16, polishing_precision
from gpupca._solve.forecast import with_expected_count
from gpupca._solve.gram import Solution, with_zero_columns
from gpupca._solve.one_pass import solve_in_one_pass, solve_moments
from gpupca._solve.solver import Attempt, Job, Method, Outcome

SMALL_BYTES = 1 << 23  # chosen: too little for a GPU to be worth considering
FAILURE_CHANCE = 0.1  # chosen: that a route in fewer digits is given up after its pass
IMPORTING_SECONDS = 0.05  # chosen: less than importing CuPy takes on any machine
MOST_SMALL_ENTRIES = 1 << 18  # chosen: a float64 copy of so many stays in cache
MOST_UNCOPIED_ENTRIES = 1 << 20  # chosen: planning takes a third of the time for so many
# Derived: from this size and up to this ratio of its sides, a matrix whose eigenvalues would
# otherwise fall as 1 / i has a last one that squaring loses.
LEAST_SQUARE_SIZE = 100
MOST_SQUARE_RATIO = 1.06
MOST_SMALL_COLUMNS = 128  # chosen: an eigensolve of this size is cheap to throw away


class Solver(NamedTuple):
    """A method, on the Gram operator in one orientation."""

    name: str
    """What users pass as ``solver``, and what the report says."""
    method: Method
    suits: Callable[[Workload], bool]
    """Whether ``solver="auto"`` should consider it."""
    by_rows: bool = False
    is_stable: bool = False
    """Whether it is accurate on any data, so that it is the last resort and needs no check."""


def _may_square(work: Workload) -> bool:
    """The last eigenvalues of a nearly square matrix are too small for float64's contract."""
    short, long = sorted((work.n, work.p))
    is_nearly_square = short >= LEAST_SQUARE_SIZE and long <= MOST_SQUARE_RATIO * short
    is_strict = work.problem.contract.eigenvalue < EPS["float32"]
    return not (is_nearly_square and is_strict and work.k >= short - 1)


def _suits_krylov_by_rows(work: Workload) -> bool:
    if not work.is_wide or work.is_sparse or not work.has_room_to_iterate(work.n):
        return False
    return work.has_compiled_pass(work.source.element.precision, by_rows=True)


# Of those with one name, the first runs whenever it is asked for, and the others where they suit.
SOLVERS = (
    Solver("covariance", formed, suits=lambda work: not work.is_wide and _may_square(work)),
    Solver("gram", formed, suits=lambda work: work.is_wide and _may_square(work), by_rows=True),
    Solver("svd", svd, suits=lambda work: True, is_stable=True),
    Solver("krylov", krylov, suits=lambda work: work.has_room_to_iterate(work.p)),
    Solver("krylov", krylov, suits=_suits_krylov_by_rows, by_rows=True),
)
SOLVER_NAMES = ("auto", *dict.fromkeys(solver.name for solver in SOLVERS))
SolverName: TypeAlias = Literal["auto", "covariance", "gram", "svd", "krylov"]  # for type checkers


def solve(job: Job) -> Outcome:
    """Within the contract and the memory limit, or raise. Only "auto" falls back to the CPU."""
    problem, source, options, log = job.problem, job.source, job.options, job.log
    if source.moments is not None:
        return solve_moments(job, source.moments)
    # Under a limit, a forecast that was too high could rule out the only route that fits.
    if problem.wanted.share is not None and options.memory is None:
        problem = with_expected_count(problem, source)
    may_move = options.device == "auto" and _may_move(source)
    backend = None
    try:
        backend = _faster_device(problem, source, options) if may_move else source.backend
        if options.device != "auto":
            backend = backend_named(options.device, source.backend)
        with _working_on(backend.within(options.memory)) as backend:
            if _is_small(problem, source, backend, options):
                outcome = small.solve(problem, source, log)
                if outcome is not None:
                    return outcome
            problem = problem._replace(memory=options.memory_on(backend))
            work = Workload(problem, source, backend)
            if not source.repeatable and options.solver == "auto" and options.allows_one_pass:
                return solve_in_one_pass(work, options, log)
            return _try_routes(work, options, log)
    # A failure that is not the card's will happen again on the CPU, and is raised there.
    except (RuntimeError, ImportError, MemoryError) as error:
        if not may_move or (backend is not None and backend.is_host):
            raise
        reason = str(error).removesuffix("".join(map(str, USE_CPU)))
    outcome = solve(dataclasses.replace(job, options=options._replace(device="cpu")))
    return outcome._replace(notes=(f"The GPU could not be used, so the CPU was. {reason}",))


def _try_routes(work: Workload, options: FitOptions, log: PassLog) -> Outcome:
    left = routes(work, options)
    failures: list[str] = []
    too_large: list[tuple[float, Route]] = []
    while left:
        route = left.pop(0)
        plan = plan_memory(work, route.cost)
        if plan is None:
            too_large.append((least_memory(work, route.cost), route))
            continue
        attempt = Attempt(
            by_rows=route.solver.by_rows,
            arithmetic=route.arithmetic,
            cost=route.cost,
            time_limit=_time_limit(work, route, left),
            spare_bytes=plan.spare_bytes,
        )
        backend = work.backend.with_short_sums() if route.has_short_sums else work.backend
        try:
            with planned_scan(work.source, backend, route.cost, plan, log) as scan:
                solution = route.solver.method.solve(work.problem, scan, attempt)
                solution = _finished(work.problem, scan, route, solution)
        except (RouteFailed, FloatingPointError, np.linalg.LinAlgError) as failure:
            scan = None  # with any copy of the rows on a card
            failures.append(f"{route} was given up because {failure}")
            # A gap in a zero column also drops its row, so then every column must be read.
            may_narrow = options.solver == "auto" and not work.source.drops_gaps
            if isinstance(failure, MostlyZero) and may_narrow:
                outcome = _solve_live_columns(work, failure.columns, options, log)
                why = "; ".join([*failures, "the zero columns were set aside", outcome.why])
                return outcome._replace(why=why)
            if isinstance(failure, TooLarge):
                too_large.append((failure.needed, route))
            left = route.left_after(failure, left)
            continue
        name = route.arithmetic.name
        return Outcome(
            solution=solution,
            solver=route.solver.name,
            arithmetic=name,
            why="; ".join([*failures, _reason(options, bool(failures), bool(too_large))]),
            backend=work.backend.at("float64" if name == "float64" else "float32"),
        )
    raise _refusal(work, options, failures, too_large)


def _finished(problem: Problem, scan: Scan, route: Route, solution: Solution) -> Solution:
    """With a dropped variance that is good enough, and room for the components that were kept."""
    precision = route.arithmetic.precision
    is_in_doubt = is_dropped_in_doubt(solution.eigen, solution.columns.rank, precision)
    if is_in_doubt and not route.solver.is_stable:
        solution = remainder.sharpen(problem, scan, solution, precision)
    if problem.wanted.share is not None and solution.eigen is not None:
        k = solution.eigen.kept
        problem.reserve(result_bytes(k, k, scan.source.n_features), f"{k:,} components")
    return solution


@dataclass
class Route:
    """A solver in an arithmetic."""

    solver: Solver
    arithmetic: Arithmetic
    work: Workload
    has_short_sums: bool = False

    @functools.cached_property
    def cost(self) -> Cost:
        return self.solver.method.cost(self.work, self.arithmetic, self.solver.by_rows)

    def __str__(self) -> str:
        name = self.solver.name
        if self.solver.by_rows and self.solver.method is krylov:
            name += " between rows"
        if self.arithmetic.name == "mixed":
            return f"{name} in mixed precision"
        sums = " with short sums" if self.has_short_sums else ""
        return f"{name} in {self.arithmetic.name}{sums}"

    def repays_risk(self, safe: Route) -> bool:
        """Whether it saves more than is lost, on average, if the safe route must follow."""
        return safe.cost.seconds - self.cost.seconds > FAILURE_CHANCE * self.cost.seconds

    def left_after(self, failure: Exception, others: list[Route]) -> list[Route]:
        """The routes that are still worth trying, now that this one has failed."""
        left = [other for other in others if not self._rules_out(failure, other)]
        if isinstance(failure, SumsTooLong) and not self.has_short_sums:
            left.insert(0, dataclasses.replace(self, has_short_sums=True))
        return left

    def _rules_out(self, failure: Exception, other: Route) -> bool:
        if self.arithmetic.is_rounded or other.solver.is_stable:
            return False
        if isinstance(failure, TooSlow):
            return other.solver.name == self.solver.name
        if isinstance(failure, TooLarge):
            return other.solver is self.solver
        if other.arithmetic.precision == "float32":
            return True
        return self.arithmetic.precision == "float64" and other.solver is self.solver


def routes(work: Workload, options: FitOptions) -> list[Route]:
    """The cheapest first, and the stable ones, which cannot fail for accuracy, last."""
    solvers = _solvers(work, options)
    # A route in fewer digits may fail, which an iterator would not survive.
    may_fail = work.source.repeatable
    is_narrow = work.source.element.precision == "float32"
    allows_float32 = may_fail and is_narrow and work.backend.kernels.multiplies_in_float32()
    found = []
    for solver in solvers:
        if solver.is_stable:
            continue
        own = [Route(solver, IN_FLOAT64, work)]
        if allows_float32:
            own += _float32_routes(own[0])
        if may_fail and options.precision == "auto" and solver.method is formed:
            own += _int16_routes(own)
        found += own
    found.sort(key=lambda route: (route.cost.seconds, route.arithmetic.precision == "float64"))
    found += [Route(solver, IN_FLOAT64, work) for solver in solvers if solver.is_stable]

    if SOLVERS[0] in solvers and options.precision != "full":
        found[:0] = _mixed_routes(found[0], options.precision == "mixed")
    return found


def _solvers(work: Workload, options: FitOptions) -> list[Solver]:
    if not work.source.repeatable and options.solver != "gram" and not options.allows_one_pass:
        raise needs_several_passes()
    if options.solver == "auto":
        return [solver for solver in SOLVERS if solver.suits(work)]
    first, *others = (solver for solver in SOLVERS if solver.name == options.solver)
    if first.by_rows and work.source.resident is None:
        raise InputError(
            Option("solver", first.name),
            ' needs the whole matrix in memory. Use "auto" or "krylov".',
        )
    return [first, *(solver for solver in others if solver.suits(work))]


def _float32_routes(wide: Route) -> list[Route]:
    """The route in float32, if that is worth a try."""
    work = wide.work
    route = Route(wide.solver, IN_FLOAT32, work)
    if wide.solver.method is krylov and not wide.solver.by_rows:
        # A library's sparse products add too many terms in a row for float32.
        return [route] if not work.is_sparse or work.has_compiled_pass("float32") else []
    return [route] if work.backend.tuning.has_slow_float64 and route.repays_risk(wide) else []


def _int16_routes(in_floats: list[Route]) -> list[Route]:
    """The route in 16-bit integers, if that is worth a try before these, of the same solver."""
    wide = in_floats[0]
    work = wide.work
    arithmetic = Int16(work.problem, work.source)
    if not suits_int16(work, arithmetic.problem.contract, wide.solver.by_rows):
        return []
    route = Route(wide.solver, arithmetic, work)
    is_cheapest = route.cost.seconds < min(other.cost.seconds for other in in_floats)
    return [route] if is_cheapest and route.repays_risk(wide) else []


def _mixed_routes(best: Route, is_asked_for: bool) -> list[Route]:
    """The covariance in float16, if it should come before the best route in full precision."""
    work = best.work
    if not (is_asked_for or (work.abilities.has_float16 and work.source.repeatable)):
        return []
    arithmetic = Float16(work.problem, work.source, polishing_precision(work))
    route = Route(SOLVERS[0], arithmetic, work)
    if is_asked_for:
        return [route] if best.solver is route.solver else []
    return [route] if route.cost.seconds < best.cost.seconds else []


def _time_limit(work: Workload, route: Route, later: list[Route]) -> float:
    """For an iteration, the seconds of the best other solver that fits in memory."""
    if not route.cost.step_seconds:
        return math.inf
    others = [other.cost for other in later if other.solver.name != route.solver.name]
    return min((cost.seconds for cost in others if plan_memory(work, cost)), default=math.inf)


def _is_small(problem: Problem, source: Source, backend: Backend, options: FitOptions) -> bool:
    """Whether this is a small, tall, dense array, to be centered where it is."""
    values = source.resident
    p = source.n_features
    home = source.backend
    is_uncopied = source.element == FLOAT64 and home.is_host and not isinstance(values, Edited)
    most_entries = MOST_UNCOPIED_ENTRIES if is_uncopied else MOST_SMALL_ENTRIES
    return bool(
        p <= MOST_SMALL_COLUMNS
        and values is not None
        and p * p < values.shape[0] * p <= most_entries
        and (options.solver, options.precision, options.memory) == ("auto", "auto", None)
        and problem.center
        and (source.weights is None or (source.weights.dtype != bool and source.weights.all()))
        and source.density is None
        and source.element.size <= 8
        and (backend.name, backend.device_name) == (home.name, home.device_name)
        and home.holds(values)
    )


def _may_move(source: Source) -> bool:
    """An iterator would not survive a failed attempt, and Dask's workers are not this machine."""
    is_large = (source.n_rows or 0) * source.row_bytes > SMALL_BYTES
    return is_large and source.backend.is_host and source.repeatable and source.is_local


def _faster_device(problem: Problem, source: Source, options: FitOptions) -> Backend:
    """A working card if the fit would finish sooner there, start-up and upload included."""

    def seconds_on(backend: Backend) -> float:
        work = Workload(problem._replace(memory=options.memory_on(backend)), source, backend)
        return routes(work, options)[0].cost.seconds

    on_host = seconds_on(source.backend)
    if on_host < IMPORTING_SECONDS and not is_cupy_loaded():
        return source.backend
    spare = on_host - seconds_to_start_cuda()
    if spare <= 0:  # decided without importing CuPy, which is slow itself
        return source.backend
    card = backend_named("cuda")
    with card.active():
        if seconds_on(card) >= spare:
            return source.backend
    card.require_working()
    return card


@contextmanager
def _working_on(backend: Backend) -> Iterator[Backend]:
    try:
        # Every result is downloaded as the model is built, which is the only wait that it needs.
        with backend.active(waits=False):
            yield backend
    except GpupcaError:
        raise
    except MemoryError as error:
        raise out_of_memory("cpu", error) from None


def _solve_live_columns(
    work: Workload, columns: Columns, options: FitOptions, log: PassLog
) -> Outcome:
    """Plan afresh for the columns that are not zero, and put the others back in the result."""
    live = np.flatnonzero(~columns.null)
    source = with_columns(work.source, live)
    problem = work.problem
    if problem.wanted.number is not None:
        problem = problem._replace(wanted=Wanted(min(problem.wanted.number, len(live))))
    if not isinstance(problem.scale, bool):
        problem = problem._replace(scale=problem.scale[live])
    log.forget_fingerprint()
    outcome = _try_routes(Workload(problem, source, work.backend), options, log)
    backend, _, eigen = outcome.solution
    assert eigen is not None
    eigen = eigen._replace(vectors=with_zero_columns(backend, eigen.vectors, live, work.p))
    return outcome._replace(solution=Solution(backend, columns, eigen))


def _refusal(
    work: Workload, options: FitOptions, failures: list[str], too_large: list[tuple[float, Route]]
) -> GpupcaError:
    tried = "".join(f"{failure[0].upper()}{failure[1:]}. " for failure in failures)
    is_named = options.solver != "auto"
    if not too_large:
        if is_named and not routes(work, options)[-1].solver.is_stable:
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


def _reason(options: FitOptions, has_escalated: bool, has_skipped: bool) -> str:
    if options.solver != "auto":
        return "this solver was asked for"
    reason = "the cheapest route left" if has_escalated else "the cheapest route for this shape"
    return f"{reason} that fits in memory" if has_skipped else reason
