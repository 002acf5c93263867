"""The step that marks the values of ``na`` as missing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpupca._backends import (
    Array,
    Element,
    HostArray,
    element_of,
    is_sparse,
    namespace,
    sparse,
)
from gpupca._prepare.learner import Learner
from gpupca._prepare.step import AsFloats, Step, too_many_digits
from gpupca._rows.origin import EXACT_INTEGERS
from gpupca._rows.source import Source


@dataclass(frozen=True)
class Mark(Step):
    """Gives floats, with NaN for each of the codes."""

    option = "na"
    NO_ENTRIES: ClassVar = {"na": np.zeros(0)}
    codes: tuple[float, ...]

    @classmethod
    def learn(cls, learner: Learner) -> None:
        if not learner.options.na:
            return
        if learner.source.origin is not None:
            raise too_many_digits()
        step = cls(learner.options.na)
        learner.apply(step)
        learner.remember(step)

    def apply(self, values: Array, as_floats: AsFloats) -> Array:
        if not is_sparse(values):
            return self._marked(values, as_floats)
        if 0 in self.codes:  # what is not stored is then missing too
            return self._marked(values.toarray(), as_floats)
        return sparse.with_data(values, self._marked(values.data, as_floats))

    def _marked(self, values: Array, as_floats: AsFloats) -> Array:
        xp = namespace(values)
        element = element_of(values.dtype)
        codes = codes_in(element, self.codes)
        if not codes:
            return as_floats(values)
        gaps = values == codes[0]
        for code in codes[1:]:
            gaps = gaps | (values == code)
        if element.exceeds_float64:  # a huge code has no digits to lose
            values = xp.where(gaps, xp.zeros_like(values), values)
        return xp.where(gaps, math.nan, as_floats(values))

    def describe(self, source: Source) -> Source:
        return source._replace(density=None) if 0 in self.codes else source

    def entries(self) -> dict[str, Any]:
        return {"na": np.array(self.codes, np.float64)}

    @classmethod
    def load(cls, archive: Any, p: int) -> Mark | None:
        codes = archive.read("na")  # which may be infinite
        if codes.dtype.kind != "f" or codes.ndim != 1:
            raise ValueError("na has the wrong type or shape")
        return cls(tuple(codes.tolist())) if codes.size else None

    def torch_terms(self) -> dict[str, HostArray]:
        return self.entries()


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
