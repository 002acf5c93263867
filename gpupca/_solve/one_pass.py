"""Fits that get one look at the rows: an iterator, and moments that were taken earlier."""

from __future__ import annotations

import math

from gpupca._accuracy.contract import RESCALE, Contract, Problem, TooLarge, Wanted
from gpupca._accuracy.rounding import is_dropped_in_doubt
from gpupca._backends import backend_named
from gpupca._core.moments import Summary
from gpupca._errors import (
    AccuracyError,
    InputError,
    MemoryLimitError,
    RouteFailed,
    size_text,
    too_little_memory,
)
from gpupca._options import FitOptions
from gpupca._rows.scan import PassLog
from gpupca._rows.source import Source
from gpupca._solve import factoring, formed, remainder, svd
from gpupca._solve.arithmetic import IN_FLOAT64
from gpupca._solve.costs import (
    MAKE_REPEATABLE,
    Workload,
    component_count,
    least_memory,
    plan_memory,
    planned_scan,
    result_bytes,
)
from gpupca._solve.gram import Solution
from gpupca._solve.one_pass_narrow import NarrowProducts, faster_arithmetics
from gpupca._solve.solver import Job, Outcome

# Measured: the peak for each entry of a p x p summary, as it is solved.
COVARIANCE_BYTES = 48
SVD_BYTES = 88


def solve_in_one_pass(work: Workload, options: FitOptions, log: PassLog) -> Outcome:
    """For rows that allow no second try."""
    arithmetics = faster_arithmetics(work, allows_float16=options.precision != "full")
    narrow = NarrowProducts(work.problem, work.p, arithmetics) if arithmetics else None
    try:
        summary = _summarise(work, log, narrow)
        if narrow is None or narrow.name is None:
            solution, solver = _solve(work.problem, summary, "auto")
            arithmetic = "float64"
        else:
            solution, solver = _solve(narrow.left_for_float64(work.problem), summary, "auto")
            solution = narrow.add_errors_to(solution, was_factored=solver == "svd")
            arithmetic = narrow.name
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
    return Outcome(solution, solver, arithmetic, why, backend=work.backend.float64_backend)


def take_moments(source: Source, log: PassLog) -> Summary:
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
        return _summarise(Workload(problem, source, source.backend), log)
    except TooLarge as failure:
        raise MemoryLimitError(
            f"The moments of {source.n_features:,} columns need about "
            f"{size_text(failure.needed)} of memory. Fit the data itself."
        ) from None
    except RouteFailed as failure:
        raise AccuracyError(f"The moments cannot be taken because {failure}. {RESCALE}") from None


def solve_moments(job: Job, summary: Summary) -> Outcome:
    """For the result of `take_moments`, which is left as it is."""
    options = job.options
    if not options.allows_one_pass:
        raise InputError('Moments do not suit that solver or precision. Leave both at "auto".')
    backend = summary.backend
    if options.device != "auto":
        backend = backend_named(options.device, backend)
    problem = job.problem._replace(memory=options.memory_on(backend))
    p = len(summary.shift)
    k = component_count(problem.wanted, p, max(summary.n_rows, summary.weight))
    try:
        problem.reserve(result_bytes(k, summary.n_rows, p), f"{k:,} components")
        with backend.active():
            solution, solver = _solve(problem, summary.on(backend), options.solver)
    except TooLarge as failure:
        remedy = ", or fit the data itself."
        raise too_little_memory(
            "Fitting these moments", failure.needed, problem.memory, remedy
        ) from None
    except RouteFailed as failure:
        raise AccuracyError(
            f"The moments cannot be fitted because {failure}. Fit the data itself."
        ) from None
    why = "the moments hold what this solver needs"
    if job.log.passes:
        why = "an iterator allows one pass, which also finds the means for its gaps"
    return Outcome(solution, solver, arithmetic="float64", why=why, backend=backend)


def _summarise(work: Workload, log: PassLog, narrow: NarrowProducts | None = None) -> Summary:
    if work.source.element.precision == "float32":  # float64 products of most such data are safe
        cost = formed.cost(work, IN_FLOAT64, by_rows=False)
        # The summary is kept while a copy is solved, for the SVD to fall back on.
        cost = cost._replace(shared_bytes=cost.shared_bytes + 8 * work.p**2)
    else:
        cost = svd.cost(work, IN_FLOAT64, by_rows=False)
    plan = plan_memory(work, cost)
    if plan is None:
        raise TooLarge("the summary", least_memory(work, cost))
    with planned_scan(work.source, work.backend.with_short_sums(), cost, plan, log) as scan:
        return factoring.by_products_or_qr(scan, work.problem, narrow)


def _solve(problem: Problem, summary: Summary, named: str) -> tuple[Solution, str]:
    """By the covariance if the summary is a scatter matrix and that passes; else by the SVD."""
    entries = math.prod(summary.matrix.shape)
    if summary.form == "scatter" and named != "svd":
        workspace = summary.backend.tuning.eigh_bytes(len(summary.shift))
        problem.reserve(COVARIANCE_BYTES * entries + workspace, "the eigensolver")
        try:
            solution = formed.solve_scatter(problem, summary.copied())
            if is_dropped_in_doubt(solution.eigen, solution.columns.rank, "float64"):
                solution = remainder.sharpen(problem, None, solution, "float64")
            return solution, "covariance"
        except RouteFailed:
            if named == "covariance":
                raise
    if named == "covariance":
        raise RouteFailed("products would have lost the small components of these rows")
    problem.reserve(SVD_BYTES * entries, "the SVD")
    return svd.solve_factor(problem, summary.as_factor()), "svd"
