"""The step that fills each gap with its column's mean."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from gpupca._backends import HostArray
from gpupca._prepare.filled_moments import take_filled_moments
from gpupca._prepare.learner import FilledGaps, FillingWith, Learner
from gpupca._prepare.observed import RowSample, observe_and_sample
from gpupca._prepare.select import LeaveOutEmpty
from gpupca._rows import budget
from gpupca._solve.costs import needs_several_passes

RANGE_IN_DEVIATIONS = 8  # chosen: about that of many rows of normal data
# Chosen: a sample of rows with gaps has so many entries, or else so many rows. A larger one is slow
# to impute, and a smaller one gives rough components.
SAMPLE_ENTRIES = 1 << 20
SAMPLE_ROWS_PER_COMPONENT = 4
SPARE_COUNT = 12


class Fill(FillingWith):
    """Its values are the means of what was observed."""

    option = "missing"
    is_edit = True
    NO_ENTRIES: ClassVar = {"fill": np.zeros(0)}

    @classmethod
    def learn(cls, learner: Learner) -> None:
        if learner.options.missing != "mean":
            return
        if not learner.source.repeatable:
            cls._learn_in_one_pass(learner)
            return
        observed, sample = observe_and_sample(learner.scan(), _sample_size(learner))
        has_values = observed.weight > 0
        LeaveOutEmpty.keep(learner, has_values)
        spreads = (observed.highest - observed.lowest)[has_values] / RANGE_IN_DEVIATIONS
        if learner.subtracts(observed.mean[has_values], spreads):
            observed, sample = observe_and_sample(learner.scan(), _sample_size(learner))
            has_values = observed.weight > 0
        step = cls(observed.mean[has_values])
        learner.keep_digits_of(step.values, spreads)
        learner.remember(step)
        if observed.has_gaps[has_values].any():
            learner.apply(step)
            learner.filled = _filled_gaps(sample, has_values, observed.weight.sum())

    @classmethod
    def _learn_in_one_pass(cls, learner: Learner) -> None:
        """An iterator's one pass finds the means, and the moments of the rows that they fill."""
        options = learner.options
        if options.clip is not None:  # which refuses an iterator
            return
        if not options.allows_one_pass:
            raise needs_several_passes()
        source = learner.source
        options = options._replace(memory=budget.left_beside(source, options.memory))
        filled = take_filled_moments(source, options, learner.log, _sample_size(learner))
        summary = filled.summary
        LeaveOutEmpty.keep(learner, filled.has_values)
        learner.keep_digits_of(summary.mean, summary.norms() / summary.weight**0.5)
        learner.remember(cls(summary.mean))
        if filled.sample is not None:
            learner.filled = _filled_gaps(filled.sample, filled.has_values, filled.known_weight)
        learner.go_on_with(learner.source._replace(read=None, moments=summary))

    def moved(self, offset: HostArray) -> Fill:
        return Fill(self.values + offset)

    def entries(self) -> dict[str, Any]:
        return {"fill": self.values}

    @classmethod
    def load(cls, archive: Any, p: int) -> Fill | None:
        means = archive.array("fill", "f", (p,), (0,))
        return cls(means) if means.size else None

    def terms(self) -> dict[str, HostArray]:
        return self.entries()


def _filled_gaps(sample: RowSample, has_values: HostArray, known_weight: float) -> FilledGaps:
    return FilledGaps(sample._replace(values=sample.values[:, has_values]), known_weight)


def _sample_size(learner: Learner) -> int:
    """Enough rows to fit the components again, from a model of their gaps."""
    options = learner.options
    p = learner.source.n_features
    count = options.n_components if type(options.n_components) is int else 0
    rows = max(SAMPLE_ENTRIES // p, SAMPLE_ROWS_PER_COMPONENT * (count + SPARE_COUNT))
    if options.memory is None:
        return rows
    return max(1, min(rows, int(budget.scan_bytes(options.memory) / (8 * p))))
