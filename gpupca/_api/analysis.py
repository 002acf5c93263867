"""What `fit` is asked to compute."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpupca import _arguments
from gpupca._accuracy.contract import Contract
from gpupca._backends import Element
from gpupca._core.spectrum import Wanted
from gpupca._solvers.problem import Problem, rounding_of
from gpupca._sources.preparation import Preparation
from gpupca._sources.selection import ColumnChoice


class Analysis(NamedTuple):
    """The arguments that say what to compute. Two can be checked only against the data."""

    n_components: Any
    center: bool
    scale: Any
    tol: float | None
    seed: int

    @property
    def standardizes(self) -> bool:
        return self.scale is True or self.scale is np.True_

    def wanted(self, p: int) -> Wanted:
        return _arguments.wanted_of_fit(self.n_components, p)

    def problem_for(
        self,
        p: int,
        element: Element,
        names: tuple[str, ...] | None,
        preparation: Preparation | None = None,
    ) -> Problem:
        return Problem(
            wanted=self.wanted(p),
            center=self.center,
            scale=_arguments.scale(self.scale, p, names, preparation),
            contract=Contract.of(element.precision, self.tol),
            seed=self.seed,
            rounding=rounding_of(element),
        )


class Recipe(NamedTuple):
    """The arguments of `fit` that say how rows are prepared."""

    columns: ColumnChoice | None
    na: tuple[float, ...]
    missing: str
    clip: float | None

    @property
    def is_plain(self) -> bool:
        """Whether the rows are fitted as they are."""
        has_steps = self.columns is not None or bool(self.na) or self.clip is not None
        return self.missing == "error" and not has_steps
