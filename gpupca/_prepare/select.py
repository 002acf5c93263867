"""The steps that take columns: those that were asked for, and those that have any value."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import InputError, Option
from gpupca._prepare.learner import Learner
from gpupca._prepare.observed import columns_with_values, has_values
from gpupca._prepare.step import Selecting
from gpupca._rows import budget
from gpupca._rows.derived import joined
from gpupca._rows.matrix import bytes_of
from gpupca._rows.selection import Selection, names_at, remembered
from gpupca._rows.source import Batch, Source

LOOK_BYTES = 1 << 20  # chosen: a larger batch reads more than most data needs to show every column


class Select(Selecting):
    """Takes the columns that were asked for."""

    option = "columns"
    NO_ENTRIES: ClassVar = {"input_width": 0, "columns": np.zeros(0, np.int64)}

    @classmethod
    def learn(cls, learner: Learner) -> None:
        source = learner.source
        columns = learner.options.columns
        if columns is not None and source.selection is None:  # else it reads only these already
            learner.chosen = columns.among(source.names, source.n_features)
            learner.apply(cls(learner.chosen))
        selection = remembered(learner.chosen, is_named=source.names is not None)
        if selection is not None:
            learner.remember(cls(selection))

    def entries(self) -> dict[str, Any]:
        positions, width = self.selection
        return {"input_width": width, "columns": positions.astype(np.int64)}

    @classmethod
    def load(cls, archive: Any, p: int) -> Select | None:
        positions = archive.array("columns", "i", (archive.read("observed").size or p,), (0,))
        if not positions.size:
            return None
        width = archive.scalar("input_width", "i")
        if not 0 <= positions.min() <= positions.max() < width:
            raise ValueError("columns are not among the input's")
        return cls(Selection(positions, width))


class LeaveOutEmpty(Selecting):
    """Leaves out the columns that were always missing."""

    option = "missing"
    NO_ENTRIES: ClassVar = {"observed": np.zeros(0, bool)}

    @classmethod
    def learn(cls, learner: Learner) -> None:
        missing = learner.options.missing
        source = learner.source
        # With "mean", the pass for the means finds them.
        may_be_masked = missing == "error" and bool(source.provenance.sample_dims)
        may_be_empty = missing in ("drop", "impute") or may_be_masked
        if missing == "drop" and not source.repeatable:
            _look_ahead(learner)
        elif may_be_empty and source.repeatable and source.element.is_float:
            cls.keep(learner, columns_with_values(learner.scan(LOOK_BYTES)))

    @classmethod
    def keep(cls, learner: Learner, has_values: HostArray) -> None:
        """Go on with only these of the chosen columns."""
        if has_values.all():
            return
        if not has_values.any():
            raise InputError(
                "Every value is missing. Check the data, and any ", Option("na"), " too."
            )
        empty = np.flatnonzero(~has_values)
        places = empty if learner.chosen is None else learner.chosen.positions[empty]
        learner.left_out = [*(names_at(learner.source.names, empty) or places.tolist())]
        step = cls(Selection(np.flatnonzero(has_values), len(has_values)))
        learner.apply(step)
        learner.remember(step)

    def entries(self) -> dict[str, Any]:
        is_observed = np.zeros(self.selection.width, bool)
        is_observed[self.selection.positions] = True
        return {"observed": is_observed}

    @classmethod
    def load(cls, archive: Any, p: int) -> LeaveOutEmpty | None:
        is_observed = archive.vector("observed", "b")
        if not is_observed.size:
            return None
        if np.count_nonzero(is_observed) != p:
            raise ValueError("observed does not mark the features")
        return cls(Selection(np.flatnonzero(is_observed), is_observed.size))


class LateValues(Exception):
    """A column of an iterator that seemed to be always missing has a value.

    So every row before it had a gap. The learner now holds the rest, with that column.
    """


def _look_ahead(learner: Learner) -> None:
    """Read an iterator until every column has had a value, or for as long as there is room."""
    source = learner.source
    rest = source.batches(learner.scan().batch_rows)
    first: deque[Batch] = deque()
    seen = np.zeros(source.n_features, bool)
    size = 0
    for batch in rest:
        first.append(batch)
        seen |= has_values(batch)
        size += bytes_of(batch.values)
        if seen.all() or size >= budget.look_ahead_bytes(learner.options.memory):
            break
    described = source._replace(held_bytes=source.held_bytes + size)
    _go_on_from(learner, described, first, rest, seen)


def _go_on_from(
    learner: Learner, source: Source, first: deque[Batch], rest: Iterator[Batch], seen: HostArray
) -> None:
    """Fit what is left of an iterator, in the columns that have had values so far."""

    def batches() -> Iterator[Batch]:
        while first:
            yield first.popleft()
        for batch in rest:
            now_seen = seen if seen.all() else seen | has_values(batch)
            if (now_seen != seen).any():
                _go_on_from(learner, source, deque([batch]), rest, now_seen)
                raise LateValues
            yield batch

    skipped = first[0].start
    remainder = source._replace(
        read=lambda reading: joined(batches(), reading.length),
        weights=None if source.weights is None else source.weights[skipped:],
        rows_dropped=skipped,
    )
    learner.go_on_with(remainder)
    learner.learned = learner.learned.without(LeaveOutEmpty)
    learner.left_out = []
    LeaveOutEmpty.keep(learner, seen)
