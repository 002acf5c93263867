"""The step that marks the values of ``na`` as missing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpupca._backends import (
    Array,
    HostArray,
    element_of,
    is_sparse,
    namespace,
    sparse,
)
from gpupca._core import edits
from gpupca._prepare.learner import Learner
from gpupca._prepare.step import AsFloats, Step, codes_in, too_many_digits
from gpupca._rows.source import Source


@dataclass(frozen=True)
class Mark(Step):
    """Gives floats, with NaN for each of the codes."""

    option = "na"
    is_edit = True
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
        kept = values
        if element.exceeds_float64:  # a huge code has no digits to lose
            for code in codes:
                kept = xp.where(values == code, xp.zeros_like(values), kept)
        return edits.marked(values, as_floats(kept), codes)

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

    def terms(self) -> dict[str, HostArray]:
        return self.entries()
