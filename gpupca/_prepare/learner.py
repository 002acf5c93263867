"""`Learner`: the rows of a fit while its steps are being learned, one after another."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import rounding_of
from gpupca._backends import Array, HostArray, element_of, is_sparse, namespace, sparse
from gpupca._core import edits
from gpupca._options import FitOptions, wanted_of_fit
from gpupca._prepare.observed import RowSample
from gpupca._prepare.step import AsFloats, Preparation, Step, like
from gpupca._rows import budget
from gpupca._rows.derived import MOST_BLOCK_BYTES, BatchJoiner, mapped_blocks
from gpupca._rows.fingerprint import watched
from gpupca._rows.matrix import bytes_of
from gpupca._rows.scan import PassLog, Scan
from gpupca._rows.source import Batch, Source

# Derived: float32 rounds a value so many spreads from zero by a tenth of the contract's tolerance.
FLOAT32_SPREADS = 100
FLOAT64_SPREADS = 1e5  # derived, in that way, for float64
LEAST_SHARED_BYTES = 1 << 20  # chosen: a pass over less is done before workers would start
IN_PLACE_BATCHES = 8  # chosen: a kernel that copies nothing takes batches so many times longer
FEW_COMPONENTS_SHARE = 1 / 4  # chosen: of the rows; more are found faster from the whole matrix


class Learner:
    """After each step, `source` gives the rows as they are so far."""

    def __init__(self, source: Source, options: FitOptions, log: PassLog) -> None:
        self.options = options
        self.log = log
        self.learned = Preparation()
        """For rows as the user gives them. The model keeps it."""
        self.chosen = source.selection
        """Which of the input's columns were asked for."""
        self.left_out: list[int | str] = []
        """The columns that are always missing, by name or by place in the input."""
        self.scale: HostArray | None = None
        """What to divide the columns by, if a step has changed their deviations."""
        self.filled: FilledGaps | None = None
        self._raw = source
        self._pending = Preparation()
        """The steps that `_raw` still lacks."""
        self._has_been_read = False

    @property
    def source(self) -> Source:
        return self._pending.of(self._raw)

    def go_on_with(self, source: Source) -> None:
        """Take these rows, which have had every step so far."""
        self._raw = source
        self._pending = Preparation(needs_float64=self._pending.needs_float64)

    def apply(self, step: Step) -> None:
        """To the rows of the fit."""
        self._pending = self._pending.then(step)._replace(needs_float64=self.learned.needs_float64)
        if self.filled is not None:
            sample = self.filled.sample
            values = Preparation((step,), self.learned.needs_float64).apply(sample.values)
            self.filled = self.filled._replace(sample=sample._replace(values=values))

    def remember(self, step: Step) -> None:
        """For the model's later rows, from which no origin will have been subtracted."""
        origin = self.source.origin
        self.learned = self.learned.then(step if origin is None else step.moved(origin))

    def keep_digits_of(self, values: HostArray, spreads: HostArray) -> None:
        """Work in float64 if rounding a step's figures would show beside their columns' spreads."""
        if ((spreads > 0) & (np.abs(values) > FLOAT32_SPREADS * spreads)).any():
            self.learned = self.learned._replace(needs_float64=True)

    def subtracts(self, centres: HostArray, spreads: HostArray) -> bool:
        """Subtract each centre that float64 could not hold beside its spread, and say if any was.

        A column that is constant but for its rounding stays, or it would no longer look so.
        """
        element = self.source.element
        if not self.options.center or element.precision != "float64":  # float32 is widened instead
            return False
        sizes = np.abs(centres)
        is_coarse = (sizes > FLOAT64_SPREADS * spreads) & (spreads > rounding_of(element) * sizes)
        if is_coarse.any():
            self.apply(_Subtract(np.where(is_coarse, centres, 0.0)))
        return bool(is_coarse.any())

    def scan(self, most_bytes: float = budget.SMALL_BYTES) -> Scan:
        """For a pass over the rows as they are so far."""
        if not self._has_been_read and self._raw.repeatable:
            self.hold_if_room()
            self._watch_if_it_may_change()
        self._has_been_read = True
        source = self.source
        memory = self.options.memory
        backend = source.backend.within(memory)
        is_large = (source.n_rows or math.inf) * source.row_bytes > LEAST_SHARED_BYTES
        workers = backend.workers() if memory is None and backend.is_host and is_large else 1
        float64_row_bytes = source.row_bytes * 8 / min(8, source.element.size)
        size = min(most_bytes, budget.scan_bytes(memory))
        is_read_in_place = source.values is not None and source.density is None
        if (
            is_read_in_place
            and memory is None
            and backend.kernels.abilities(source.element).has_edits
        ):
            size = max(size, backend.tuning.resident_batch_bytes * IN_PLACE_BATCHES)
        self.log.forget_fingerprint()
        return Scan(source, backend, max(1, int(size / float64_row_bytes)), workers, self.log)

    def _watch_if_it_may_change(self) -> None:
        """If figures are learned from the values, every pass must see the same ones."""
        raw = self._raw
        learns_values = self.options.missing == "mean" or self.options.clip is not None
        if not (learns_values and raw.may_change and raw.is_local):
            return
        described = self.source
        stand_ins: HostArray = np.zeros(described.n_features)
        if described.sample is not None:
            stand_ins = np.nan_to_num(np.fmax.reduce(described.sample, axis=0))
        comparable = self._pending.then(FillingWith(stand_ins))
        self._raw = watched(raw, comparable.apply_to_batch, comparable.describe(raw))

    def hold_if_room(self) -> None:
        """Prepare the rows once, and keep them in memory, if there is room for that."""
        raw = self._raw
        source = self.source
        if source.values is not None or not self._pending.steps:
            return
        if not source.is_local or source.n_rows is None:
            return
        memory = self.options.memory
        if memory is not None:
            memory = max(1, int(memory - raw.held_bytes))
        size = source.n_rows * source.row_bytes
        is_needed = self._needs_matrix(source)
        is_widened = source.density is None and source.row_bytes > raw.row_bytes
        if is_widened and not is_needed and size > budget.SMALL_BYTES:
            return

        def fits(size: float) -> bool:
            if raw.resident is None and not is_needed:
                return budget.has_room_to_load(memory, size)
            return budget.has_room(memory, size, source.backend)

        whole = self._gather(source, budget.scan_bytes(memory), fits) if fits(size) else None
        if whole is not None:
            self.go_on_with(source.holding(whole, held_bytes=bytes_of(whole.values)))

    def _needs_matrix(self, source: Source) -> bool:
        """Whether only the solver for wide data in memory will do."""
        number = wanted_of_fit(self.options.n_components, source.n_features).number
        if source.n_rows is None or source.n_rows >= source.n_features:
            return self.options.solver == "gram"
        has_few = number is not None and number <= FEW_COMPONENTS_SHARE * source.n_rows
        return self.options.solver == "gram" or not has_few

    def _gather(
        self, described: Source, block_bytes: float, fits: Callable[[float], bool]
    ) -> Batch | None:
        """All the rows. None if the chosen columns turn out to have too many entries."""
        raw = self._raw
        step = self._pending.apply_to_batch
        keeps_columns = self._pending.input_width is None
        if raw.values is not None and described.density is not None and keeps_columns:
            return step(raw.whole())  # this shares the indices

        joiner = BatchJoiner()
        for block in mapped_blocks(raw, step, described, min(block_bytes, MOST_BLOCK_BYTES)):
            if not joiner.takes(block):
                return None
            joiner.add(block)
            if not fits(joiner.size):
                return None
        if joiner.n_rows != described.n_rows:  # the rows changed, which a pass will report
            return None
        return joiner.take()


class FilledGaps(NamedTuple):
    """What is known of the gaps that took their columns' means."""

    sample: RowSample
    """Of the rows, with every step but the filling."""
    known_weight: float
    """Of all the cells that had values."""


@dataclass(frozen=True)
class FillingWith(Step):
    """Puts one value for each column in its gaps."""

    values: HostArray

    def apply(self, values: Array, as_floats: AsFloats) -> Array:
        if not element_of(values.dtype).is_float:
            return values
        if not is_sparse(values):
            values = as_floats(values)
            return edits.filled(values, like(values, self.values))
        data = as_floats(values.data).copy()
        gaps = namespace(data).isnan(data)
        data[gaps] = like(data, self.values)[values.indices[gaps]]
        return sparse.with_data(values, data)


@dataclass(frozen=True)
class _Subtract(Step):
    """Moves the origin, so that later steps keep their digits. No model has it."""

    offset: HostArray

    def apply(self, values: Array, as_floats: AsFloats) -> Array:
        if is_sparse(values):
            floats = sparse.with_data(values, as_floats(values.data))
            return sparse.canonical(sparse.shift_and_weight(floats, self.offset, None))
        values = as_floats(values)
        return values - like(values, self.offset)

    def describe(self, source: Source) -> Source:
        origin = self.offset if source.origin is None else source.origin + self.offset
        return source._replace(find_origin=lambda: origin)
