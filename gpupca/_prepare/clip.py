"""The step that limits each value to so many standard deviations."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpupca._accuracy.contract import RESCALE
from gpupca._backends import Array, HostArray, is_sparse, namespace, spans, sparse
from gpupca._core import edits
from gpupca._core.moments import Columns
from gpupca._errors import AccuracyError, InputError, Option, RouteFailed
from gpupca._options import FitOptions
from gpupca._prepare.learner import Learner
from gpupca._prepare.step import AsFloats, Step, like
from gpupca._solve.costs import MAKE_REPEATABLE
from gpupca._solve.gram import survey

HOST_BLOCK_ENTRIES = 1 << 15  # chosen: the bounds that are gathered for a block stay in cache


@dataclass(frozen=True)
class Clip(Step):
    """Keeps each column within its bounds. NaN and infinity stay, so that they are reported."""

    option = "clip"
    is_edit = True
    NO_ENTRIES: ClassVar = {"lower": np.zeros(0), "upper": np.zeros(0)}
    lower: HostArray | None
    upper: HostArray

    @classmethod
    def learn(cls, learner: Learner) -> None:
        """As scanpy does: both sides of the mean, or without centering, only from above."""
        options = learner.options
        if options.clip is None:
            return
        if not learner.source.repeatable:
            raise InputError(Option("clip"), f" needs two passes. {MAKE_REPEATABLE}")
        columns = _describe_columns(learner)
        if learner.subtracts(columns.mean, np.where(columns.constant, 0.0, columns.scale)):
            columns = _describe_columns(learner)
        with np.errstate(over="ignore"):
            reach = np.minimum(options.clip * columns.scale, np.finfo(np.float64).max / 2)
        step = cls(
            lower=columns.mean - reach if options.center else None, upper=columns.mean + reach
        )
        learner.keep_digits_of(columns.mean, np.where(columns.constant, 0.0, reach))
        learner.scale = columns.scale  # the deviations before clipping
        learner.apply(step)
        learner.remember(step)

    def apply(self, values: Array, as_floats: AsFloats) -> Array:
        if is_sparse(values):
            return self._apply_to_sparse(values, as_floats(values.data))
        values = as_floats(values)
        lower = None if self.lower is None else like(values, self.lower)
        return edits.clipped(values, lower, like(values, self.upper))

    def _apply_to_sparse(self, matrix: Array, data: Array) -> Array:
        matrix = sparse.with_data(matrix, self._clipped_entries(data, matrix.indices))
        clipped_zeros = np.clip(0.0, self.lower, self.upper)
        if not clipped_zeros.any():
            return matrix
        # A zero is out of bounds only in a column that has few, so storing them adds little.
        stored = sparse.with_data(matrix, -like(data, clipped_zeros)[matrix.indices])
        unstored = sparse.shift_and_weight(stored, -clipped_zeros, None)
        return sparse.canonical(matrix + unstored)

    def _clipped_entries(self, data: Array, columns: Array) -> Array:
        xp = namespace(data)
        clipped = xp.empty_like(data)
        count = data.shape[0]
        if not count:
            return clipped
        least = float(data.min())
        ceilings = like(data, self.upper)
        floors = None
        # Counts are never negative, and their lower bounds mostly are.
        if self.lower is not None and not least >= self.lower.max():
            floors = like(data, self.lower)
        for span in spans(count, HOST_BLOCK_ENTRIES if isinstance(data, np.ndarray) else count):
            block = clipped[span]
            xp.minimum(data[span], ceilings.take(columns[span]), out=block)
            if floors is not None:
                xp.maximum(block, floors.take(columns[span]), out=block)
        if math.isfinite(least) and math.isfinite(float(data.max())):
            return clipped
        return xp.where(xp.isinf(data), data, clipped)

    def moved(self, offset: HostArray) -> Clip:
        return Clip(None if self.lower is None else self.lower + offset, self.upper + offset)

    def entries(self) -> dict[str, Any]:
        return self.NO_ENTRIES | self.terms()

    @classmethod
    def load(cls, archive: Any, p: int) -> Clip | None:
        lower = archive.array("lower", "f", (p,), (0,))
        upper = archive.array("upper", "f", (p,), (0,))
        if lower.size and not (upper.size and (lower <= upper).all()):
            raise ValueError("its bounds are not in order")
        return cls(lower if lower.size else None, upper) if upper.size else None

    def terms(self) -> dict[str, HostArray]:
        if self.lower is None:
            return {"upper": self.upper}
        return {"lower": self.lower, "upper": self.upper}


def _describe_columns(learner: Learner) -> Columns:
    options = learner.options
    scan = learner.scan()
    source = scan.source._replace(drops_gaps=options.missing == "drop")
    problem = FitOptions(center=options.center, scale=True).problem(source)
    try:
        with source.backend.active():
            _, columns = survey(problem, dataclasses.replace(scan, source=source), "float64")
    except RouteFailed as failure:
        raise AccuracyError(f"The data cannot be clipped, as {failure}. {RESCALE}") from None
    return columns
