"""A step of preparation, and the list of them that a model keeps.

Each step keeps the rows on their device, keeps sparse rows sparse, and changes none of the
caller's values.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import array_api_compat as compat
import numpy as np

from gpupca._backends import (
    HOST,
    Array,
    Edited,
    Element,
    HostArray,
    element_of,
    namespace,
    own_device,
    result_backend_of,
    to_host,
)
from gpupca._errors import InputError
from gpupca._rows.derived import mapped, narrowed
from gpupca._rows.matrix import is_plain, take_columns
from gpupca._rows.origin import EXACT_INTEGERS
from gpupca._rows.selection import Selection
from gpupca._rows.source import Batch, Source

AsFloats = Callable[[Array], Array]
"""Casts values to the floats in which the steps work."""

S = TypeVar("S", bound="Step")

LEAST_EDITED_ENTRIES = 1 << 18  # chosen: a copy of fewer stays in cache, and is read faster
EDIT_SECONDS = 2e-10  # measured: what editing adds to a pass, for each entry


class Step:
    """Something that is done to every row, of the fit and of the model's later data alike."""

    option: ClassVar[str]
    """The argument of `fit` that asks for it."""
    changes_values: ClassVar[bool] = True
    is_edit: ClassVar[bool] = False
    """Whether an `Edited` matrix can take this step as it is read."""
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

    def terms(self) -> dict[str, HostArray]:
        """The step as figures alone, for `torch_module.scores` and for `Edited`."""
        raise NotImplementedError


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

    def terms(self) -> dict[str, HostArray]:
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

    @property
    def input_positions(self) -> HostArray | None:
        """Where the features are in a full-width row. None if no columns are selected."""
        return self.positions(self.input_width)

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

    def edited(self, values: Array) -> Edited | None:
        """The prepared values with no copy, if they are many and the kernels can edit them."""
        if not (is_plain(values) and values.size >= LEAST_EDITED_ENTRIES):
            return None
        element = element_of(values.dtype)
        are_edits = bool(self.steps) and all(step.is_edit for step in self.steps)
        if not (are_edits and HOST.kernels.abilities(element).has_edits) or element.exceeds_float64:
            return None
        terms = {name: vector for step in self.steps for name, vector in step.terms().items()}
        dtype = np.dtype(self.element_for(element).name)
        rows = [terms.get("fill", math.nan)]
        if "upper" in terms:
            rows += [terms.get("lower", -math.inf), terms["upper"]]
        with np.errstate(over="ignore"):  # a bound past the type's range is no bound
            figures = np.array([np.broadcast_to(row, values.shape[1]) for row in rows], dtype)
        codes = codes_in(element, tuple(terms.get("na", np.zeros(0)).tolist()))
        return Edited(values, dtype, np.array(codes, values.dtype), figures)

    def of(self, source: Source) -> Source:
        """These rows, prepared on each pass: by the kernels as they read, or batch by batch."""
        if not self.steps:
            return source
        described = self.describe(source)
        edited = self.edited(source.values)
        if edited is None:
            return mapped(source, self.apply_to_batch, described)
        seconds_per_byte = EDIT_SECONDS / described.element.size
        return described._replace(values=edited, seconds_per_byte=seconds_per_byte)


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


def codes_in(element: Element, na: tuple[float, ...]) -> list[float]:
    """The `na` values that this type can hold, as it would hold them."""
    if not element.is_float:
        if element.name == "bool":
            return [bool(code) for code in na if code in (0, 1)]
        limits = np.iinfo(element.name)
        whole = [int(code) for code in na if math.isfinite(code) and code == int(code)]
        # The largest 64-bit integers round up, to just outside their range.
        whole = [limits.max if code == float(limits.max) else code for code in whole]
        return [code for code in whole if limits.min <= code <= limits.max]
    largest = float(np.finfo("float16" if element.name == "float16" else element.precision).max)
    codes = [code for code in na if abs(code) <= largest or math.isinf(code)]
    if element.name == "float64":  # a float32 column may have been widened beside others
        inexact = [code for code in codes if code % 1 or abs(code) > EXACT_INTEGERS]
        with np.errstate(over="ignore"):
            rounded = {float(np.float32(code)) for code in inexact}
        codes += [code for code in rounded if math.isfinite(code) and code and code not in codes]
    return codes
