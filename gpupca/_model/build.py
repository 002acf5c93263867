"""From a source to the figures of a model."""

from __future__ import annotations

from typing import NamedTuple

from gpupca._accuracy.contract import Estimate, Problem, moved_to_host
from gpupca._backends import Element, HostArray
from gpupca._model.finish import from_solution
from gpupca._model.report import Report
from gpupca._model.state import Fitted
from gpupca._options import FitOptions
from gpupca._solve import plan
from gpupca._solve.solver import Outcome
from gpupca._sources.progress import Progress
from gpupca._sources.scan import Tally, rows_dropped
from gpupca._sources.source import Source


class Built(NamedTuple):
    """A model's figures, and which of the data's columns were constant."""

    fitted: Fitted
    constant: HostArray
    rows_used: int
    independent_rows: float
    """As in `Tally`, if that is known, and else `rows_used`."""


def fit_source(source: Source, problem: Problem, options: FitOptions, progress: Progress) -> Built:
    """Fit rows that have no gaps, or that leave them out."""
    tally = Tally(progress)
    outcome = plan.solve(problem, source, options, tally)
    built = build(
        outcome._replace(notes=source.provenance.notes + outcome.notes),
        problem,
        source.element,
        n_rows=tally.rows_used,
        passes=tally.passes,
        dropped_rows=rows_dropped(source, tally),
    )
    return built._replace(independent_rows=min(tally.independent_rows, built.rows_used))


def build(
    outcome: Outcome,
    problem: Problem,
    element: Element,
    n_rows: int,
    passes: int = 0,
    dropped_rows: int = 0,
) -> Built:
    """Finish a solution, and write its report."""
    solution = outcome.solution
    estimate = Estimate(0.0, ())
    if solution.eigen is not None:
        estimate = problem.contract.estimate(solution.eigen)
    kernels = outcome.backend.kernels
    report = Report(
        solver=outcome.solver,
        why=outcome.why,
        precision=outcome.arithmetic,
        backend=outcome.backend.name,
        device=outcome.backend.device_name,
        passes=passes,
        error_estimate=estimate.error,
        covered=estimate.covered,
        dropped_rows=dropped_rows,
        notes=outcome.notes + kernels.notes,
        kernels=kernels.description,
    )
    if solution.eigen is not None and solution.eigen.has_host_copy:
        backend, eigen = moved_to_host(solution.backend, solution.eigen)
        solution = solution._replace(backend=backend, eigen=eigen)
    with solution.backend.active():
        fitted = from_solution(solution, problem, element, n_rows, report)
    return Built(fitted, solution.columns.constant, rows_used=n_rows, independent_rows=n_rows)
