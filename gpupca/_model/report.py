"""How a model was computed."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpupca._model.results import refuse_newer_pickle

PICKLE_VERSION = 1


@dataclass(frozen=True)
class Report:
    """How a model was computed, and how far it can be from the truth.

    Attributes
    ----------
    solver : str
        "covariance", "gram", "svd" or "krylov".
    why : str
        Why that solver, and what was tried before it.
    precision : str
        The arithmetic of the large products: "float64", "float32", "int16" or "mixed".
    backend : str
        The array library that did the work.
    device : str
        Where the work was done: "cpu" or "cuda:N".
    kernels : str
        Which kernels the device uses, such as "compiled, avx2". Empty if that was not saved.
    passes : int
        Passes over the data, those of abandoned routes included.
    error_estimate : float
        An upper estimate of the worst relative error among the variances that are `covered`.
    covered : tuple of int or None
        The components, from 0, that `error_estimate` covers. The others are at their floors.
        None for a model from format 1, whose estimate left out all those far below the first.
    dropped_rows : int
        The rows that were left out for having a gap, or under imputation for having no value.
    imputed_cells : int
        The gaps that were filled, each counted as often as its row.
    factors : int
        The factors of the model that estimated the gaps. Zero if they took means, or were
        imputed by 0.2.0.
    iterations : int
        Rounds of imputation.
    converged : bool
        False if imputation stopped before its model had settled.
    principal_angles : tuple of float
        From the reference, in radians, if the model was made by `Model.align`.
    notes : tuple of str
        How files were read, and any GPU or GPU kernel that could not be used.
    """

    solver: str
    why: str
    precision: str
    backend: str
    device: str
    passes: int
    error_estimate: float
    dropped_rows: int = 0
    iterations: int = 0
    imputed_cells: int = 0
    converged: bool = True
    notes: tuple[str, ...] = ()
    covered: tuple[int, ...] | None = None
    kernels: str = ""
    factors: int = 0
    principal_angles: tuple[float, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": PICKLE_VERSION, **asdict(self)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """A field that the pickle lacks takes its default."""
        refuse_newer_pickle(saved, PICKLE_VERSION)
        vars(self).update(saved)
        vars(self).pop("format_version", None)

    def __str__(self) -> str:
        kernels = f", kernels {self.kernels}" if self.kernels else ""
        lines = [
            f"solver: {self.solver} in {self.precision} ({self.why})",
            f"device: {self.device} ({self.backend}){kernels}",
            f"passes over the data: {self.passes}",
            self._estimate_line(),
        ]
        if self.dropped_rows:
            lines.append(f"rows dropped for missing values: {self.dropped_rows:,}")
        if self.iterations:
            outcome = "converged" if self.converged else "did not converge"
            lines.append(f"imputation {outcome} in {self.iterations} rounds")
        if self.principal_angles:
            largest = math.degrees(self.principal_angles[-1])
            lines.append(f"largest principal angle from the reference: {largest:.1f} degrees")
        return "\n".join([*lines, *self.notes])

    def _estimate_line(self) -> str:
        if self.covered == ():
            return "estimated error: none, as the data has no variance"
        whose = "the leading components" if self.covered is None else _ranges(self.covered)
        return (
            f"estimated error of the variances of {whose}: at most {self.error_estimate:.1e}, "
            "relative"
        )


def report_text(report: Report) -> str:
    """As a saved model holds it."""
    return json.dumps(vars(report), default=np.generic.item)


def report_from(text: str) -> Report:
    """A field that the file lacks takes its default, and one that is unknown here is skipped."""
    stored = json.loads(text)
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(Report):
        if field.name in stored:
            value = stored[field.name]
            fields[field.name] = tuple(value) if isinstance(value, list) else value
    return Report(**fields)


def _ranges(indices: tuple[int, ...]) -> str:
    """Such as "PC1 to PC4, PC6"."""
    present = set(indices)
    firsts = [index + 1 for index in indices if index - 1 not in present]
    lasts = [index + 1 for index in indices if index + 1 not in present]
    return ", ".join(
        f"PC{first}" if first == last else f"PC{first} to PC{last}"
        for first, last in zip(firsts, lasts, strict=True)
    )


# Pickles then use the public name, which does not move.
Report.__module__ = "gpupca"
