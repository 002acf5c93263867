"""Take the cheapest route, and escalate only when its own error estimate fails."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._backend import Backend, Precision
from gpupca._core.moments import Summary
from gpupca._core.spectrum import Wanted
from gpupca._errors import AccuracyError, InputError, MemoryLimitError
from gpupca._rows.base import Rows
from gpupca._solvers import covariance, gram, krylov, mixed, svd
from gpupca._solvers.accuracy import EPS, Contract, Miss, TooSlow
from gpupca._solvers.costs import Costs, Route
from gpupca._solvers.eigen import planned_count
from gpupca._solvers.passes import summarise
from gpupca._solvers.problem import Problem, Solution

SOLVERS = ("covariance", "gram", "svd", "krylov")
THREADING_SECONDS = 1.5e-3  # starting workers costs more than they save on a shorter job
MOST_KRYLOV_STEPS = 3000
QR_ROWS = 4096

REPEATABLE = (
    "An iterator can be read only once: make it repeatable by passing a list of blocks, file "
    "paths, or a function that returns a new iterator."
)
RESCALE = "Divide the data by a power of ten that brings it nearer to 1."


class Request(NamedTuple):
    solver: str
    precision: str
    memory: int | None


class Outcome(NamedTuple):
    solution: Solution
    solver: str
    arithmetic: str
    why: str


def size_text(size: float) -> str:
    power = min(4, int(math.log(max(size, 1), 1000)))
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def safe_route(problem: Problem, costs: Costs) -> Route:
    """For rows that allow no second try. Float64 products of float32 data are below its floor."""
    narrow = problem.contract.eps > EPS["float64"]
    return costs.covariance("float64") if narrow else costs.svd()


def safe_summary(rows: Rows) -> Summary:
    """What the safe route makes of the rows, for a fit that comes later."""
    problem = Problem(Wanted(1), True, False, Contract.of(rows.element.precision, None), 0)
    route, memory = (
        safe_route(problem, Costs(problem, rows, rows.backend)),
        rows.backend.available_memory(),
    )
    if not _pace(rows, route, memory):
        raise MemoryLimitError(
            f"The moments of {rows.n_features:,} columns need about "
            f"{size_text(route.shared_bytes + route.worker_bytes)} of memory. Fit the data itself."
        )
    try:
        return summarise(rows, "factor" if route.solver == "svd" else "scatter", "float64")
    except Miss as miss:
        raise AccuracyError(f"The moments cannot be taken because {miss}. {RESCALE}") from miss


def _precisions(rows: Rows, backend: Backend) -> list[Precision]:
    narrow = rows.element.precision == "float32" and rows.repeatable
    return ["float32", "float64"] if narrow and backend.multiplies_in_float32() else ["float64"]


def routes(problem: Problem, rows: Rows, request: Request, backend: Backend) -> list[Route]:
    """Every route that the request and the kind of input allow, the cheapest first."""
    costs, solver, p = Costs(problem, rows, backend), request.solver, rows.n_features
    if solver == "gram" and rows.resident is None:
        raise InputError('solver="gram" needs the whole matrix in memory. Use "auto" or "krylov".')
    if not rows.repeatable and (solver == "krylov" or request.precision == "mixed"):
        raise InputError(f"That solver or precision needs several passes. {REPEATABLE}")
    if not rows.repeatable and solver == "auto":
        return [safe_route(problem, costs)]

    precisions = _precisions(rows, backend)
    names = [solver]
    if solver == "auto":
        wide = rows.resident is not None and rows.resident.shape[0] < p
        names = ["gram" if wide else "covariance", "svd"]
        if p > 8 * backend.krylov_width and planned_count(problem.wanted, p) < p // 3:
            names.append("krylov")
    found = [getattr(costs, name)(each) for name in names if name != "svd" for each in precisions]
    if "covariance" in names and len(precisions) == 2:
        # Float64 cannot miss, so it comes first where float32 would save little of the total.
        narrow, wide_route = found[:2]
        saving = wide_route.seconds - narrow.seconds
        if saving < costs.fetch_seconds / 2 or not backend.is_worth_float32():
            del found[0]
    found.sort(key=lambda route: route.seconds)

    asked = request.precision == "mixed"
    if "covariance" in names and (asked or (request.precision == "auto" and backend.trusts_mixed)):
        cheap = costs.mixed(precisions[0])
        narrow_input = rows.element.precision == "float32"
        if (
            found[0].solver == "covariance"
            if asked
            else narrow_input and cheap.seconds < found[0].seconds
        ):
            found.insert(0, cheap)
    return found + [costs.svd()] * ("svd" in names)


def _pace(rows: Rows, route: Route, memory: float) -> bool:
    """Set the slab length and the workers so that the route fits, if it can."""
    backend, p = rows.backend, rows.n_features
    copied = rows.resident is None
    row_bytes = max(rows.row_bytes, 1.0)
    spare = memory - route.shared_bytes - route.worker_bytes
    if route.solver == "svd":  # a slab is densified, centered and factored in float64 copies
        held = 40 * p + row_bytes * copied
        length = max(route.least_rows, QR_ROWS, int(backend.qr_bytes // (8 * p)))
    else:
        held = row_bytes * (3 if rows.density is not None else copied)
        length = max(route.least_rows, int(min(backend.slab_bytes(not copied) / row_bytes, 2**62)))
    if held:
        length = min(length, int(min(spare / 8 / held, 2**62)), rows.n_rows or length)
    each = route.worker_bytes + length * held + 2 * min(backend.block_bytes, 8 * p * length)
    room = (memory - route.shared_bytes - 3 * length * held * copied) / each
    if length < 1 or room < 1:
        return False
    workers = backend.workers() if route.seconds > THREADING_SECONDS else 1
    rows.slab_rows, rows.workers = length, int(min(workers, room))
    return True


def _run(problem: Problem, rows: Rows, route: Route, patience: float, memory: float) -> Solution:
    if route.solver == "svd":
        return svd.solve(problem, rows)
    if route.solver == "krylov":
        patience = min(patience, MOST_KRYLOV_STEPS * route.step_seconds)
        room = (memory - rows.workers * route.worker_bytes) / (16 * rows.n_features)
        return krylov.solve(problem, rows, route.precision, route.step_seconds, patience, room)
    solver = mixed if route.mixed else gram if route.solver == "gram" else covariance
    return solver.solve(problem, rows, route.precision)


def _rules_out(failed: Route, miss: Exception, other: Route) -> bool:
    if failed.mixed or other.solver == "svd":
        return False
    if isinstance(miss, TooSlow):
        return other.solver == "krylov"
    return failed.precision == "float64" or other.precision == "float32"


def solve(problem: Problem, rows: Rows, request: Request) -> Outcome:
    waiting = routes(problem, rows, request, rows.backend)
    memory = request.memory or rows.backend.available_memory()
    history: list[str] = []
    too_big: list[Route] = []
    while waiting:
        route = waiting.pop(0)
        others = (
            [r for r in waiting if r.solver != "krylov" and _pace(rows, r, memory)]
            if route.solver == "krylov"
            else []
        )
        if not _pace(rows, route, memory):
            too_big.append(route)
            continue
        patience = min((other.seconds for other in others), default=math.inf)
        try:
            solution = _run(problem, rows, route, patience, memory)
        except (Miss, FloatingPointError) as miss:
            history.append(f"{route} was given up because {miss}")
            waiting = [other for other in waiting if not _rules_out(route, miss, other)]
            continue
        return Outcome(
            solution,
            route.solver,
            route.arithmetic,
            "; ".join([*history, _reason(rows, request, bool(history), too_big)]),
        )
    raise _refusal(rows, request, memory, history, too_big)


def _reason(rows: Rows, request: Request, escalated: bool, too_big: list[Route]) -> str:
    if request.solver != "auto":
        return "this solver was asked for"
    if not rows.repeatable:
        return "an iterator allows one pass, and this route is safe on any data"
    cheapest = "the cheapest route left" if escalated else "the cheapest route for this shape"
    return cheapest + " that fits in memory" * bool(too_big)


def _refusal(
    rows: Rows, request: Request, memory: float, history: list[str], too_big: list[Route]
) -> Exception:
    tried = "".join(f"{step[0].upper()}{step[1:]}. " for step in history)
    if too_big and (
        not history or too_big[-1].solver == "svd" or too_big[-1].precision == "float64"
    ):
        least = min(too_big, key=lambda route: route.shared_bytes + route.worker_bytes)
        needed = 1.25 * (least.shared_bytes + least.worker_bytes) + 400 * rows.n_features
        remedy = "Raise memory, or ask for fewer components."
        if not rows.repeatable:
            remedy = f"Raise memory, or let gpupca take several passes in less. {REPEATABLE}"
        elif request.solver != "auto":
            remedy = 'Raise memory, or use solver="auto".'
        return MemoryLimitError(
            f"{tried}Fitting {rows.n_features:,} columns by {least} needs about "
            f"{size_text(needed)} of memory, and {size_text(memory)} is allowed. {remedy}"
        )
    if request.solver in ("auto", "svd"):
        return AccuracyError(tried + RESCALE)
    return AccuracyError(f'{tried}Use solver="svd", which is accurate on any data, or "auto".')
