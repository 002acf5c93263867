"""Learning from the rows how they are to be prepared: columns, gaps and bounds."""

from __future__ import annotations

import dataclasses

import numpy as np

from gpupca._accuracy.contract import RESCALE, Contract, Problem, Wanted, rounding_of
from gpupca._backends import HostArray
from gpupca._core.scaling import Columns
from gpupca._errors import AccuracyError, InputError, Option, RouteFailed
from gpupca._options import FitOptions
from gpupca._rows import budget, gaps, one_pass
from gpupca._rows.preparation import Preparation, too_many_digits
from gpupca._rows.prepared import held_if_room, prepared
from gpupca._rows.row_sample import RowSample
from gpupca._rows.scan import PassLog, Scan
from gpupca._rows.selection import Selection, names_at, remembered
from gpupca._rows.source import Source
from gpupca._solve.costs import MAKE_REPEATABLE
from gpupca._solve.passes import survey

# Derived: float32 rounds a value so many spreads from zero by a tenth of the contract's tolerance.
FLOAT32_SPREADS = 100
FLOAT64_SPREADS = 1e5  # derived: the same for float64
RANGE_IN_DEVIATIONS = 8  # chosen: about that of many rows of normal data
LOOK_BYTES = 1 << 20  # chosen: a batch in which to look for a value in every column
# Chosen: a sample of rows with gaps has so many entries, or else so many rows.
SAMPLE_ENTRIES = 1 << 20
SAMPLE_ROWS_PER_COMPONENT = 4
SPARE_COUNT = 12


class Preparer:
    """Takes the steps in order. After each, `source` gives the rows as they are so far."""

    def __init__(
        self, raw: Source, options: FitOptions, memory: int | None, count: int | None
    ) -> None:
        """`count` is that of the components, if it is known."""
        if options.clip is not None and not raw.repeatable:
            raise InputError(Option("clip"), f" needs two passes. {MAKE_REPEATABLE}")
        self._options = options
        self._memory = memory
        self._count = count
        self._log = PassLog()
        self._chosen = raw.selection
        pending = None
        if options.columns is not None and raw.selection is None:
            pending = options.columns.among(raw.names, raw.n_features)
            self._chosen = pending
        self._raw = raw
        self._steps = Preparation(chosen=pending, na=options.na)
        """Those that have yet to be applied to `_raw`."""
        self._learned = Preparation()
        self.scale: HostArray | None = None
        """The deviations before clipping, by which the clipped columns are divided."""
        self.left_out: list[int | str] = []
        """The columns that are always missing, by name or by place in the input."""
        self.skipped_rows = 0
        """Rows with gaps that `source` no longer gives."""
        self.known_weight = 0.0
        """Of all the cells that had values, if the others take the means."""
        self.sample: RowSample | None = None
        """Of the rows before their gaps took the means, if they had any."""

    @property
    def source(self) -> Source:
        return self._raw if self._steps.is_empty else prepared(self._raw, self._steps)

    @property
    def preparation(self) -> Preparation:
        """For rows as the user gives them."""
        chosen = remembered(self._chosen, is_named=self._raw.names is not None)
        return self._learned._replace(chosen=chosen, na=self._options.na)

    def run(self, center: bool, needs_matrix: bool, log: PassLog) -> None:
        """Every step. With `needs_matrix`, the rows are held even if that widens them."""
        options = self._options
        self._log = log
        if options.na and self.source.origin is not None:
            raise too_many_digits()
        if not self._raw.repeatable:
            if options.missing == "drop":
                self._look_ahead()
            return
        self._hold(needs_matrix)
        learns_values = options.missing == "mean" or options.clip is not None
        if learns_values and self._raw.may_change and self._raw.is_local:
            from gpupca._rows.watched import watched

            self._raw = watched(self._raw, self._steps)
        if options.missing == "mean":
            self._fill_with_means(center)
        elif options.missing != "error" and self.source.element.is_float:
            scan = self._scan(self.source, LOOK_BYTES)
            self.leave_out(gaps.columns_with_values(scan))
        if options.clip is not None:
            self._clip(options.clip, center)
        self._hold(needs_matrix)

    def leave_out(self, has_values: HostArray) -> None:
        """Keep only these of the chosen columns."""
        if has_values.all():
            return
        if not has_values.any():
            raise InputError(
                "Every value is missing. Check the data, and any ", Option("na"), " too."
            )
        empty = np.flatnonzero(~has_values)
        places = empty if self._chosen is None else self._chosen.positions[empty]
        self.left_out = [*(names_at(self.source.names, empty) or places.tolist())]
        observed = Selection(np.flatnonzero(has_values), len(has_values))
        self._steps = self._steps._replace(observed=observed)
        self._learned = self._learned._replace(observed=observed)

    @property
    def sample_size(self) -> int:
        """Enough rows to fit the components again, from a model of their gaps."""
        p = self.source.n_features
        rows = max(
            SAMPLE_ENTRIES // p, SAMPLE_ROWS_PER_COMPONENT * ((self._count or 0) + SPARE_COUNT)
        )
        if self._memory is None:
            return rows
        return max(1, min(rows, int(budget.scan_bytes(self._memory) / (8 * p))))

    def remember_means(self, means: HostArray, spreads: HostArray) -> None:
        """For the gaps in new rows."""
        needs_float64 = _is_too_coarse(means, spreads)
        self._learned = self._learned._replace(fill=means, needs_float64=needs_float64)

    def remember_gaps(self, sample: RowSample, has_values: HostArray, known_weight: float) -> None:
        self.known_weight = known_weight
        self.sample = sample._replace(values=sample.values[:, has_values])

    def _shifts(self, centres: HostArray, spreads: HostArray) -> bool:
        """Subtract each centre that float64 could not hold beside its spread, and say if any was.

        A column that is constant but for its rounding stays, or it would no longer look so.
        """
        source = self.source
        if source.element.precision != "float64":  # float32 values are widened instead
            return False
        sizes = np.abs(centres)
        is_coarse = (sizes > FLOAT64_SPREADS * spreads) & (
            spreads > rounding_of(source.element) * sizes
        )
        if not is_coarse.any():
            return False
        offset = np.where(is_coarse, centres, 0.0)
        earlier = 0.0 if self._steps.offset is None else self._steps.offset
        self._steps = self._steps.moved(-offset)._replace(offset=earlier + offset)
        self._learned = self._learned.moved(-offset)
        if self.sample is not None:
            self.sample = self.sample._replace(values=self.sample.values - offset)
        self._log.forget_fingerprint()
        return True

    def _hold(self, may_widen: bool) -> None:
        source = self.source
        held = held_if_room(source, self._memory, may_widen)
        if held is not source:
            self._raw = held
            self._steps = Preparation()

    def _scan(self, source: Source, most_bytes: float = budget.SMALL_BYTES) -> Scan:
        backend = source.backend.within(self._memory)
        workers = backend.workers() if self._memory is None and backend.is_host else 1
        float64_row_bytes = source.row_bytes * 8 / min(8, source.element.size)
        size = min(most_bytes, budget.scan_bytes(self._memory))
        return Scan(source, backend, max(1, int(size / float64_row_bytes)), workers, self._log)

    def _look_ahead(self) -> None:
        scan = dataclasses.replace(self._scan(self.source), log=PassLog())
        self.read_from(one_pass.look_ahead(scan, budget.look_ahead_bytes(self._memory)))

    def read_from(self, ahead: one_pass.LookedAhead) -> None:
        """Take what is left of an iterator, in the columns that have had values so far."""
        self.skipped_rows = ahead.skipped_rows
        self.left_out = []
        self._learned = Preparation()
        self._raw = prepared(ahead, Preparation())  # which joins the short batches again
        self._steps = Preparation()
        self.leave_out(ahead.seen)

    def _fill_with_means(self, center: bool) -> None:
        observed = gaps.observe(self._scan(self.source), self.sample_size)
        has_values = observed.weight > 0
        self.leave_out(has_values)
        spreads = (observed.highest - observed.lowest)[has_values] / RANGE_IN_DEVIATIONS
        if center and self._shifts(observed.mean[has_values], spreads):
            observed = gaps.observe(self._scan(self.source), self.sample_size)
            has_values = observed.weight > 0
        means = observed.mean[has_values]
        self.remember_means(means, spreads)
        if observed.sample is not None and observed.has_gaps[has_values].any():
            self.remember_gaps(observed.sample, has_values, observed.weight.sum())
            self._steps = self._steps._replace(
                fill=means, needs_float64=self._learned.needs_float64
            )

    def _clip(self, clip: float, center: bool) -> None:
        """As scanpy does: both sides of the mean, or without centering, only from above."""
        columns = self._describe(center)
        if center and self._shifts(columns.mean, np.where(columns.constant, 0.0, columns.scale)):
            columns = self._describe(center)
        with np.errstate(over="ignore"):
            reach = np.minimum(clip * columns.scale, np.finfo(np.float64).max / 2)
        lower = columns.mean - reach if center else None
        upper = columns.mean + reach
        spreads = np.where(columns.constant, 0.0, reach)
        needs_float64 = self._learned.needs_float64 or _is_too_coarse(columns.mean, spreads)
        self.scale = columns.scale
        self._steps = self._steps._replace(lower=lower, upper=upper, needs_float64=needs_float64)
        self._learned = self._learned._replace(
            lower=lower, upper=upper, needs_float64=needs_float64
        )

    def _describe(self, center: bool) -> Columns:
        source = self.source
        if self._options.missing == "drop":
            source = dataclasses.replace(source, drops_gaps=True)
        contract = Contract.of(source.element.precision, None)
        rounding = rounding_of(source.element)
        problem = Problem(
            Wanted(), center, scale=True, contract=contract, seed=0, rounding=rounding
        )
        self._log.forget_fingerprint()
        try:
            with source.backend.active():
                _, columns = survey(problem, self._scan(source), "float64")
        except RouteFailed as failure:
            raise AccuracyError(f"The data cannot be clipped, as {failure}. {RESCALE}") from None
        return columns


def _is_too_coarse(values: HostArray, spreads: HostArray) -> bool:
    """Whether rounding these values to float32 would show beside their columns' spreads."""
    return bool(((spreads > 0) & (np.abs(values) > FLOAT32_SPREADS * spreads)).any())
