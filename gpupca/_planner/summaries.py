"""Fits that get one look at the rows: an iterator, and moments that were taken earlier."""

from __future__ import annotations

import math
from contextlib import nullcontext

from gpupca._accuracy.contract import Contract, RouteFailed, TooLarge
from gpupca._core.moments import Summary
from gpupca._core.spectrum import Wanted
from gpupca._errors import AccuracyError, InputError, MemoryLimitError
from gpupca._planner.memory import least_memory, plan_memory, size_text, too_little_memory
from gpupca._planner.request import Outcome, Request
from gpupca._planner.routes import COVARIANCE, SOLVERS, SVD
from gpupca._solvers.base import Solver
from gpupca._solvers.covariance import solve_scatter
from gpupca._solvers.linalg import one_pass, one_pass_float32, remainder
from gpupca._solvers.linalg.one_pass_float32 import Float32Products
from gpupca._solvers.problem import RESCALE, Problem, Solution
from gpupca._solvers.svd import solve_factor
from gpupca._solvers.workload import MAKE_REPEATABLE, Workload, component_count, result_bytes
from gpupca._sources.scan import Scan, Tally
from gpupca._sources.source import Source

# Measured: the peak for each entry of a p x p summary, as it is solved.
COVARIANCE_BYTES = 48
SVD_BYTES = 88


def solve_in_one_pass(work: Workload, tally: Tally) -> Outcome:
    """For rows that allow no second try."""
    in_float32 = Float32Products(work.problem, work.p) if _may_try_float32(work) else None
    try:
        summary = _summarise(work, tally, in_float32)
        if in_float32 is None or not in_float32.error:
            solution, solver = _solve(work.problem, summary, None)
            arithmetic = "float64"
        else:
            solution, solver = _solve(in_float32.left_for_float64(work.problem), summary, None)
            solution = in_float32.add_errors_to(solution, was_factored=solver is SVD)
            arithmetic = "float32"
    except TooLarge as failure:
        raise too_little_memory(
            f"Fitting {work.p:,} columns in one pass",
            failure.needed,
            work.problem.memory,
            f", or let gpupca take several passes in less. {MAKE_REPEATABLE}",
        ) from None
    except RouteFailed as failure:
        raise AccuracyError(
            f"The one pass was given up because {failure}. {RESCALE} Or let gpupca try again. "
            + MAKE_REPEATABLE
        ) from None
    why = "an iterator allows one pass, and this route is safe on any data"
    return Outcome(solution, solver.name, arithmetic, why, work.backend.float64_backend)


def _may_try_float32(work: Workload) -> bool:
    """On a CPU it would save no more than the pass that checks it costs."""
    if not (work.backend.is_gpu and work.source.element.precision == "float32"):
        return False
    if not one_pass_float32.applies(work.problem, work.p):
        return False
    saved = COVARIANCE.cost(work, "float64").seconds - COVARIANCE.cost(work, "float32").seconds
    of_checking = work.data_bytes / work.speeds.memory
    return saved > of_checking and work.backend.kernels.multiplies_in_float32()


def take_moments(source: Source, tally: Tally) -> Summary:
    """What the one pass makes of the rows, for a fit that comes later."""
    problem = Problem(
        wanted=Wanted(1),
        center=True,
        scale=False,
        contract=Contract.of(source.element.precision, None),
        seed=0,
        memory=source.backend.available_memory(),
    )
    try:
        return _summarise(Workload(problem, source, source.backend), tally)
    except TooLarge as failure:
        raise MemoryLimitError(
            f"The moments of {source.n_features:,} columns need about "
            f"{size_text(failure.needed)} of memory. Fit the data itself."
        ) from None
    except RouteFailed as failure:
        raise AccuracyError(f"The moments cannot be taken because {failure}. {RESCALE}") from None


def solve_moments(problem: Problem, summary: Summary, request: Request) -> Outcome:
    """For the result of `take_moments`, which is left as it is."""
    named = SOLVERS.get(request.solver)
    if named not in (None, COVARIANCE, SVD) or request.precision == "mixed":
        raise InputError('Moments do not suit that solver or precision. Leave both at "auto".')
    problem = problem._replace(memory=request.memory_on(summary.backend))
    p = len(summary.shift)
    k = component_count(problem.wanted, p, max(summary.n_rows, summary.weight))
    try:
        problem.reserve(result_bytes(k, summary.n_rows, p), f"{k:,} components")
        solution, solver = _solve(problem, summary, named)
    except TooLarge as failure:
        job = "Fitting these moments"
        remedy = ", or fit the data itself."
        raise too_little_memory(job, failure.needed, problem.memory, remedy) from None
    except RouteFailed as failure:
        raise AccuracyError(
            f"The moments cannot be fitted because {failure}. Fit the data itself."
        ) from None
    why = "the moments hold what this solver needs"
    return Outcome(solution, solver.name, "float64", why, summary.backend)


def _summarise(work: Workload, tally: Tally, in_float32: Float32Products | None = None) -> Summary:
    if work.source.element.precision == "float32":  # float64 products of most such data are safe
        cost = COVARIANCE.cost(work, "float64")
        # The summary is kept while a copy is solved, for the SVD to fall back on.
        cost = cost._replace(shared_bytes=cost.shared_bytes + 8 * work.p**2)
    else:
        cost = SVD.cost(work, "float64")
    plan = plan_memory(work, cost)
    if plan is None:
        raise TooLarge("the summary", least_memory(work, cost))
    scan = Scan(work.source, work.backend.with_short_sums(), plan.batch_rows, plan.workers, tally)
    keeps_cores = plan.workers > 1 and cost.is_all_passes
    with work.backend.busy() if keeps_cores else nullcontext():
        return one_pass.by_products_or_qr(scan, work.problem, in_float32)


def _solve(problem: Problem, summary: Summary, named: Solver | None) -> tuple[Solution, Solver]:
    """By the covariance if the summary is a scatter matrix and that passes; else by the SVD."""
    entries = math.prod(summary.matrix.shape)
    if summary.form == "scatter" and named is not SVD:
        workspace = summary.backend.tuning.eigh_bytes(len(summary.shift))
        problem.reserve(COVARIANCE_BYTES * entries + workspace, "the eigensolver")
        try:
            solution = solve_scatter(problem, summary.copied(), "float64")
            return remainder.sharpen(problem, None, solution, "float64"), COVARIANCE
        except RouteFailed:
            if named is COVARIANCE:
                raise
    if named is COVARIANCE:
        raise RouteFailed("products would have lost the small components of these rows")
    problem.reserve(SVD_BYTES * entries, "the SVD")
    return solve_factor(problem, summary.as_factor()), SVD
