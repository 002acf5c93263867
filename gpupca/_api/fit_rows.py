"""Fitting a source: prepare its rows, solve, and note in the model how they were read."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca import _options
from gpupca._accuracy.contract import Problem, Wanted
from gpupca._errors import InputError, Option, too_little_memory, warn
from gpupca._model.build import Built, build, fit_source
from gpupca._model.fitted import Fitted
from gpupca._options import FitOptions
from gpupca._rows.preparation import NO_PREPARATION
from gpupca._rows.scan import PassLog, Progress
from gpupca._rows.source import NO_PROVENANCE, Source, refuse_too_few
from gpupca._solve.costs import needs_several_passes
from gpupca._solve.one_pass import solve_moments

# What a plain fit never needs is imported where it is used.
if TYPE_CHECKING:
    from gpupca._api.prepare import Preparer
    from gpupca._rows.row_sample import RowSample

WEIGHT_COPIES = 2  # derived: our own, and its running sum or its roots
FEW_COMPONENTS_SHARE = 1 / 4  # chosen: of the rows; more are found faster from the whole matrix


class RowFit:
    """One fit of rows. It is the source's only holder, and lets it go once it has a better one."""

    def __init__(
        self,
        source: Source,
        weights: Any,
        options: FitOptions,
        progress: bool | None,
    ) -> None:
        if source.n_rows is not None:
            refuse_too_few(source.n_rows)
        source = _options.weighted(source, weights)
        if source.weights is not None and (options.center or options.standardizes):
            _options.require_enough_weight(source.weights)
        # Rows with gaps are reported whatever their weight, so those are dropped first.
        if options.missing != "drop" or source.carries_weights or source.origin is not None:
            source = _counted(source, options.memory)
        self.result_backend = source.result_backend
        self.left_out: list[int | str] = []
        """The columns that were always missing."""
        self._options = options
        self._progress = Progress(progress)
        self._rows: Source | Preparer = source
        if options.changes_rows:
            from gpupca._api import prepare

            count = options.n_components if type(options.n_components) is int else None
            self._rows = prepare.Preparer(source, options, options.memory, count)

    def run(self) -> Built:
        try:
            if not isinstance(self._rows, Source):
                return self._prepare_and_fit(self._rows)
            source = self._rows
            problem = self._options.problem(source.n_features, source.element, source.names)
            return self._finish(self._above_chance(self._solve(source, problem)), source)
        finally:
            self._progress.close()

    def _above_chance(self, built: Built, sample: RowSample | None = None) -> Built:
        """With parallel analysis, the components that it keeps. `sample` shows any gaps."""
        is_done = built.fitted.parallel_thresholds is not None
        if is_done or not _options.is_parallel(self._options.n_components):
            return built
        from gpupca._stats.parallel import keep_above_chance

        is_known = None if sample is None else ~np.isnan(sample.values)
        seed = self._options.seed
        fitted = keep_above_chance(built.fitted, seed, built.independent_rows, is_known)
        return built._replace(fitted=fitted)

    def _prepare_and_fit(self, preparer: Preparer) -> Built:
        log = PassLog(self._progress)
        preparer.run(self._options.center, self._needs_matrix(preparer.source), log)
        if self._options.missing == "mean" and not preparer.source.repeatable:
            built = self._solve_filled_once(preparer)
        else:
            built = self._solve_prepared(preparer)
        source = preparer.source
        built = self._finish(self._above_chance(built, preparer.sample), source)
        fitted = self._with_gaps_noted(built, preparer)
        self.left_out = preparer.left_out

        preparation = preparer.preparation
        if preparation.is_empty:
            preparation = NO_PREPARATION
        elif source.origin is not None:
            preparation = preparation.moved(source.origin)
        report = dataclasses.replace(
            fitted.report,
            passes=fitted.report.passes + log.passes,
            dropped_rows=fitted.report.dropped_rows + preparer.skipped_rows,
        )
        if self._options.missing == "drop":
            _warn_if_most_are_dropped(report.dropped_rows, built.rows_used)
        return built._replace(fitted=fitted._replace(preparation=preparation, report=report))

    def _with_gaps_noted(self, built: Built, preparer: Preparer) -> Fitted:
        """If gaps took the means, `outliers` and `complete` must allow for that."""
        fitted = built.fitted
        sample = preparer.sample
        if sample is None or fitted.n_samples is None:
            return fitted
        from gpupca._stats import complete_data

        filled_cells = round(fitted.n_samples * len(fitted.mean) - preparer.known_weight)
        clipped = preparer.preparation._replace(fill=None).fill_and_clip(sample.values)
        problem = self._problem_for(preparer)._replace(wanted=Wanted(len(fitted.components)))
        return fitted._replace(
            report=dataclasses.replace(fitted.report, imputed_cells=filled_cells),
            complete_data=complete_data.from_sample(
                sample._replace(values=clipped), built.rows_used, problem, preparer.source.origin
            ),
        )

    def _needs_matrix(self, source: Source) -> bool:
        """Whether only the solver for wide data in memory will do. A bad count is refused now."""
        number = _options.wanted_of_fit(self._options.n_components, source.n_features).number
        if source.n_rows is None or source.n_rows >= source.n_features:
            return self._options.solver == "gram"
        has_few = number is not None and number <= FEW_COMPONENTS_SHARE * source.n_rows
        return self._options.solver == "gram" or not has_few

    def _problem_for(self, preparer: Preparer) -> Problem:
        source = preparer.source
        problem = self._options.problem(
            source.n_features, source.element, source.names, preparer.preparation
        )
        return problem if preparer.scale is None else problem._replace(scale=preparer.scale)

    def _solve(self, source: Source, problem: Problem) -> Built:
        options = self._options
        if self._options.missing == "drop":
            source = source.without_gaps(_memory_left(source, options.memory))
            if not source.drops_gaps:
                source = _counted(source, options.memory)
        if options.memory is not None:
            options = options._replace(memory=_memory_left(source, options.memory))
        if self._options.missing == "impute":
            return self._impute(source, problem, options)
        return fit_source(source, problem, options, self._progress)

    def _impute(self, source: Source, problem: Problem, options: FitOptions) -> Built:
        from gpupca._api.prepare import Preparer
        from gpupca._stats import impute

        if not impute.has_gaps(source, options):
            return fit_source(source, problem, options, self._progress)
        if not _options.is_parallel(self._options.n_components):
            return impute.fit_imputed(source, problem, options)

        # Parallel analysis judges the mean-filled rows, since a model's values would add structure.
        by_means = Preparer(source, FitOptions(missing="mean"), options.memory, None)
        log = PassLog(self._progress)
        by_means.run(problem.center, self._needs_matrix(source), log)
        left = options._replace(memory=_memory_left(by_means.source, options.memory))
        filled = fit_source(by_means.source, problem, left, self._progress)
        chosen = self._above_chance(filled, by_means.sample).fitted
        del by_means  # with its copy of the rows
        problem = problem._replace(wanted=Wanted(len(chosen.components)))
        built = impute.fit_imputed(source, problem, options)
        passes = log.passes + chosen.report.passes + built.fitted.report.passes
        fitted = built.fitted._replace(
            report=dataclasses.replace(built.fitted.report, passes=passes),
            parallel_thresholds=chosen.parallel_thresholds,
            parallel_eigenvalues=chosen.parallel_eigenvalues,
        )
        return built._replace(fitted=fitted)

    def _solve_prepared(self, preparer: Preparer) -> Built:
        from gpupca._rows.one_pass import LateValues

        while True:
            try:
                return self._solve(preparer.source, self._problem_for(preparer))
            except LateValues as late:  # at most once for each column
                preparer.read_from(late.remainder)

    def _solve_filled_once(self, preparer: Preparer) -> Built:
        from gpupca._api.filled_moments import take_filled_moments

        options = self._options
        if not options.allows_one_pass:
            raise needs_several_passes()
        source = preparer.source
        options = options._replace(memory=_memory_left(source, options.memory))
        log = PassLog(self._progress)
        filled = take_filled_moments(source, options, log, preparer.sample_size)
        summary = filled.summary
        preparer.leave_out(filled.has_values)
        if filled.sample is not None:
            preparer.remember_gaps(filled.sample, filled.has_values, filled.known_weight)
        preparer.remember_means(summary.mean, summary.norms() / summary.weight**0.5)
        problem = self._problem_for(preparer)
        with summary.backend.active():
            outcome = solve_moments(problem, summary, options)
            why = "an iterator allows one pass, which also finds the means for its gaps"
            outcome = outcome._replace(why=why, notes=source.provenance.notes)
            built = build(outcome, problem, source.element, log.rows_used, log.passes)
        return built._replace(independent_rows=log.independent_rows)

    def _finish(self, built: Built, source: Source) -> Built:
        fitted = built.fitted
        provenance = source.provenance
        if source.names or provenance != NO_PROVENANCE:
            fitted = fitted._replace(
                feature_names=source.names,
                missing_codes=provenance.missing_codes,
                decimal=provenance.decimal,
                vector_column=provenance.vector_column,
                batch_item=provenance.batch_item,
                feature_shape=provenance.feature_shape,
                dimensions=provenance.dimensions,
            )
        # The origin comes last, so that its coarseness is not taken for the data's.
        if source.origin is not None:
            if not self._options.center:
                raise InputError(
                    "A column has more digits than float64, as nanosecond timestamps do, and "
                    "cannot be standardized without centering. Subtract an offset from it, or "
                    "pass ",
                    Option("center", True),
                    ".",
                )
            fitted = fitted._replace(mean=fitted.mean + source.origin)
        return built._replace(fitted=fitted)


def _warn_if_most_are_dropped(dropped: int, used: int) -> None:
    if dropped > used:
        warn(
            f"{dropped:,} of {dropped + used:,} rows have a gap and are left out, so the fit rests "
            f'on the other {used:,}. To use every known value, pass missing="impute".'
        )


def _counted(source: Source, memory: int | None) -> Source:
    """Without the rows of weight zero."""
    if source.weights is None and not source.carries_weights:
        return source
    from gpupca._rows.counted import counted_rows

    return counted_rows(source, memory)


def _memory_left(source: Source, memory: int | None) -> int | None:
    """The limit, less the copies that the rows and their weights hold."""
    if memory is None:
        return None
    held = source.held_bytes
    if source.weights is not None:
        held += WEIGHT_COPIES * source.weights.nbytes
    if held >= memory:
        raise too_little_memory("Holding the weights and copies of these rows", held, memory, ".")
    return max(1, int(memory - held))
