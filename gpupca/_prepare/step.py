"""A step of preparation, and the list of them that a model keeps.

Each step keeps the rows on their device, keeps sparse rows sparse, and changes none of the
caller's values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import array_api_compat as compat
import numpy as np

from gpupca._backends import (
    Array,
    Element,
    HostArray,
    element_of,
    namespace,
    own_device,
    result_backend_of,
    to_host,
)
from gpupca._errors import InputError, Option
from gpupca._rows.derived import mapped, narrowed
from gpupca._rows.matrix import take_columns
from gpupca._rows.origin import EXACT_INTEGERS
from gpupca._rows.selection import Selection
from gpupca._rows.source import Batch, Source

AsFloats = Callable[[Array], Array]
"""Casts values to the floats in which the steps work."""

S = TypeVar("S", bound="Step")


class Step:
    """Something that is done to every row, of the fit and of the model's later data alike."""

    option: ClassVar[str]
    """The argument of `fit` that asks for it."""
    changes_values: ClassVar[bool] = True
    NO_ENTRIES: ClassVar[dict[str, Any]]
    """What a model file holds if there is no such step, so that losing one cannot pass for that."""

    @classmethod
    def learn(cls, learner: Any) -> None:
        """Give the `Learner` the step, if its options ask for one."""
        raise NotImplementedError

    def apply(self, values: Array, as_floats: AsFloats) -> Array:
        """For dense or sparse rows. On dense ones, torch and JAX must be able to trace it."""
        raise NotImplementedError

    def describe(self, source: Source) -> Source:
        """What a source's rows are after this step."""
        return source

    def moved(self, offset: HostArray) -> Step:
        """This step, for rows to which an offset has been added."""
        return self

    def entries(self) -> dict[str, Any]:
        """Its entries in a model file. See docs/model-format.md."""
        raise NotImplementedError

    @classmethod
    def load(cls, archive: Any, p: int) -> Step | None:
        """From the `Archive` of a model with p features. Raises ValueError if that is damaged."""
        raise NotImplementedError

    def torch_terms(self) -> dict[str, HostArray]:
        """What `torch_module.scores` needs to take this step."""
        raise InputError(Option(self.option), " has no form in torch. Use transform.")


@dataclass(frozen=True)
class Selecting(Step):
    """Takes some columns from rows of the selection's width. Other rows have had that done."""

    changes_values = False
    selection: Selection

    def apply(self, values: Array, as_floats: AsFloats) -> Array:
        if values.shape[1] != self.selection.width:
            return values
        return take_columns(values, self.selection.positions)

    def describe(self, source: Source) -> Source:
        return narrowed(source, self.selection.positions)

    def torch_terms(self) -> dict[str, HostArray]:
        return {}  # `Preparation.positions` stands for all such steps


class Preparation(NamedTuple):
    """The steps, in order."""

    steps: tuple[Step, ...] = ()
    needs_float64: bool = False
    """Whether float32 is too coarse for a step's figures, beside the columns' spread."""

    def then(self, step: Step) -> Preparation:
        return self._replace(steps=(*self.steps, step))

    def find(self, kind: type[S]) -> S | None:
        for step in self.steps:
            if isinstance(step, kind):
                return step
        return None

    def without(self, kind: type[Step]) -> Preparation:
        return self._replace(steps=tuple(step for step in self.steps if not isinstance(step, kind)))

    def moved(self, offset: HostArray) -> Preparation:
        """These steps, for rows to which an offset has been added."""
        return self._replace(steps=tuple(step.moved(offset) for step in self.steps))

    @property
    def changes_values(self) -> bool:
        return any(step.changes_values for step in self.steps)

    @property
    def input_width(self) -> int | None:
        """None if no column is left out."""
        first = self.find(Selecting)
        return None if first is None else first.selection.width

    def positions(self, width: int | None) -> HostArray | None:
        """The columns to take from rows this wide. None if that is no width to select from."""
        taken = None
        for step in self.steps:
            if isinstance(step, Selecting) and step.selection.width == width:
                positions = step.selection.positions
                taken = positions if taken is None else taken[positions]
                width = len(taken)
        return taken

    def element_for(self, element: Element) -> Element:
        """The type of prepared values."""
        if not self.changes_values:
            return element
        return element_of(np.dtype("float64" if self.needs_float64 else element.precision))

    def apply(self, values: Array) -> Array:
        """Every step. Values go to the host if they need float64, and their device has none."""
        is_wide = self.changes_values and (self.needs_float64 or _is_float64_data(values))
        if is_wide and not result_backend_of(values).has_float64:
            values = to_host(values)
        with own_device(values):
            return self.apply_with(functools.partial(_as_floats, self.needs_float64), values)

    def apply_with(self, as_floats: AsFloats, values: Array) -> Array:
        for step in self.steps:
            values = step.apply(values, as_floats)
        return values

    def apply_to_batch(self, batch: Batch) -> Batch:
        return batch._replace(values=self.apply(batch.values))

    def describe(self, source: Source) -> Source:
        """What a source's rows are after every step."""
        sample = None if source.sample is None else self.apply(source.sample)
        for step in self.steps:
            source = step.describe(source)
        return source._replace(element=self.element_for(source.element), sample=sample)

    def of(self, source: Source) -> Source:
        """These rows, prepared batch by batch on each pass."""
        return mapped(source, self.apply_to_batch, self.describe(source)) if self.steps else source


def _is_float64_data(values: Array) -> bool:
    return element_of(values.dtype).precision == "float64"


def like(values: Array, vector: HostArray) -> Array:
    """The vector in the library, type and place of these float32 or float64 values."""
    with np.errstate(over="ignore"):  # a bound past the type's range is no bound
        vector = vector.astype(element_of(values.dtype).precision)
    return namespace(values).asarray(vector, device=compat.device(values))


def _as_floats(needs_float64: bool, values: Array) -> Array:
    xp = namespace(values)
    element = element_of(values.dtype)
    precision = "float64" if needs_float64 else element.precision
    floats = xp.astype(values, getattr(xp, precision), copy=False)
    may_round = element.exceeds_float64 and not element.is_float and 0 not in values.shape
    if may_round and float(xp.max(xp.abs(floats))) > EXACT_INTEGERS:
        raise too_many_digits()
    return floats


def too_many_digits() -> InputError:
    return InputError(
        "A column has more digits than float64, as nanosecond timestamps do, and would lose them "
        "as its values are marked or clipped. Subtract an offset from it, or convert it to floats."
    )
