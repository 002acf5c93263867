"""From the rows that were opened to those that are solved: learn each step, then drop rows.

Centering and scaling are no steps. The Gram operator does both as it multiplies, with no copy.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gpupca._core.moments import Summary
from gpupca._errors import AccuracyError, InputError, MemoryLimitError, Option
from gpupca._options import FitOptions, require_enough_weight
from gpupca._prepare.clip import Clip
from gpupca._prepare.drop import without_gaps, without_weightless
from gpupca._prepare.fill import Fill
from gpupca._prepare.learner import FilledGaps, Learner
from gpupca._prepare.mark import Mark
from gpupca._prepare.select import LateValues, LeaveOutEmpty, Select
from gpupca._prepare.step import Preparation, Step
from gpupca._rows import budget
from gpupca._rows.derived import narrowed
from gpupca._rows.scan import PassLog
from gpupca._rows.selection import remembered
from gpupca._rows.source import Source, refuse_too_few
from gpupca._solve import plan
from gpupca._solve.solver import Job, Outcome

STEPS: tuple[type[Step], ...] = (Select, Mark, LeaveOutEmpty, Fill, Clip)


@dataclass
class Prepared(Job):
    """A job whose rows are ready, and what a model must know of how they became so."""

    preparation: Preparation = field(default_factory=Preparation)
    left_out: Sequence[int | str] = ()
    """The columns that were always missing."""
    filled: FilledGaps | None = None
    learner: Learner | None = None
    """Of an iterator, in which it may yet find a column."""
    loader: Source | None = None
    """As it was opened, if it is being read once and could be read again."""


def prepare(source: Source, options: FitOptions, log: PassLog) -> Prepared:
    """It is the source's only holder, and lets it go once it has a better one."""
    if source.moments is not None:
        return _prepare_moments(source, source.moments, options, log)
    if source.finish_pass is not None:
        return _prepare_loader(source, options, log)
    if source.n_rows is not None:
        refuse_too_few(source.n_rows)
    if source.weights is not None and (options.center or options.standardizes):
        require_enough_weight(source.weights)
    # Rows with gaps are reported whatever their weight, so those are dropped first.
    drops_gaps_first = options.missing == "drop" and not source.carries_weights
    is_weighted = source.weights is not None or source.carries_weights
    if is_weighted and (not drops_gaps_first or source.origin is not None):
        source = without_weightless(source, options.memory)
    if not options.changes_rows:
        return Prepared(options.problem(source), source, _with_memory_left(options, source), log)

    learner = Learner(source, options, log)
    del source
    for step in STEPS:
        step.learn(learner)
    learner.hold_if_room()
    return _learned(learner)


def _learned(learner: Learner) -> Prepared:
    options = learner.options
    source = learner.source
    problem = options.problem(source, learner.learned)
    if learner.scale is not None:
        problem = problem._replace(scale=learner.scale)
    if options.missing == "drop":
        source = without_gaps(source, budget.left_beside(source, options.memory))
        if not source.drops_gaps:
            source = without_weightless(source, options.memory)
    learner.log.forget_fingerprint()
    return Prepared(
        problem=problem,
        source=source,
        options=_with_memory_left(options, source),
        log=learner.log,
        preparation=learner.learned,
        left_out=learner.left_out,
        filled=learner.filled,
        learner=None if source.repeatable else learner,
    )


def _with_memory_left(options: FitOptions, source: Source) -> FitOptions:
    if options.memory is None:
        return options
    return options._replace(memory=budget.left_beside(source, options.memory))


def _prepare_loader(loader: Source, options: FitOptions, log: PassLog) -> Prepared:
    """A loader is read once if that can do, since it may augment its rows or give them once."""
    if options.allows_one_pass and options.clip is None:
        with suppress(MemoryLimitError, AccuracyError):
            rows = prepare(loader._replace(finish_pass=None), options, log)
            return dataclasses.replace(rows, loader=loader)
    log.start_again()
    return prepare(loader.read_again(), options, log)


def solve_read_once(options: FitOptions, rows: Prepared) -> Outcome:
    """Solve rows that allow one pass. Where it proves too few, `rows` is prepared anew in place."""
    try:
        return plan.solve(rows)
    except LateValues:  # at most once for each column
        assert rows.learner is not None
        rows.log.start_again()
        again = dataclasses.replace(_learned(rows.learner), loader=rows.loader)
    except (MemoryLimitError, AccuracyError):
        if rows.loader is None:
            raise
        rows.log.start_again()
        again = prepare(rows.loader.read_again(), options, rows.log)
    vars(rows).update(vars(again))
    return solve_read_once(options, rows)


def _prepare_moments(
    source: Source, summary: Summary, options: FitOptions, log: PassLog
) -> Prepared:
    """Of all the steps, only choosing columns can be done to moments."""
    if options.na or options.clip is not None:
        option = Option("na" if options.na else "clip")
        raise InputError(option, " changes single values, which moments lack. Fit the data itself.")
    preparation = Preparation()
    if options.columns is not None:
        chosen = options.columns.among(source.names, source.n_features)
        if (selection := remembered(chosen, is_named=source.names is not None)) is not None:
            preparation = preparation.then(Select(selection))
        source = narrowed(source, chosen.positions)
        with summary.backend.active():
            summary = summary.of_columns(chosen.positions)
    problem = options.problem(source, preparation)
    refuse_too_few(math.ceil(summary.weight))
    if options.missing == "mean":
        preparation = preparation.then(Fill(summary.mean))
    if source.origin is not None:
        summary = summary._replace(shift=summary.shift - source.origin)
    log.rows_used = summary.n_rows
    return Prepared(
        problem, source._replace(moments=summary), options, log, preparation=preparation
    )
