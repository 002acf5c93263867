"""The arguments of the public functions, checked."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from gpupca._accuracy.contract import Contract, Problem, Wanted, rounding_of
from gpupca._backends import (
    Backend,
    HostArray,
    Precision,
    backend_named,
    element_of,
    is_array,
    to_host,
)
from gpupca._core.moments import LEAST_WEIGHT
from gpupca._errors import InputError, Option
from gpupca._rows import fields
from gpupca._rows.labels import in_order
from gpupca._rows.layout import Layout
from gpupca._rows.matrix import as_array, shape_of
from gpupca._rows.selection import ColumnChoice
from gpupca._rows.source import Source

# What the public functions take. Data may be of so many libraries that it is just an `object`.
Components: TypeAlias = int | float | Literal["parallel"] | None
ColumnsGiven: TypeAlias = str | int | slice | Iterable[str] | Iterable[int] | ArrayLike | None
Weights: TypeAlias = ArrayLike | Sequence[ArrayLike] | None
Codes: TypeAlias = float | str | Iterable[float | str] | None
Size: TypeAlias = int | float | str | None
PrecisionName: TypeAlias = Literal["auto", "full", "mixed"]
Missing: TypeAlias = Literal["error", "drop", "mean", "impute"]

SIZE_PATTERN = r"\s*(?P<number>\d+\.?\d*(?:e\d+)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?\s*"
FLAG_TYPES = (bool, np.bool_)
SIZE_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


class Selects(Protocol):
    """What is needed here of a `Preparation`."""

    @property
    def input_width(self) -> int | None: ...

    @property
    def input_positions(self) -> HostArray | None: ...

    def positions(self, width: int | None) -> HostArray | None: ...


class FitOptions(NamedTuple):
    """The arguments of `fit`, which describes them. Three can be checked only against the data."""

    n_components: Any = None
    scale: Any = False
    weights: Any = None
    columns: Any = None
    """A `ColumnChoice`, or None."""
    feature_axes: int | None = None
    sample_dims: Any = None
    """A tuple of names."""
    center: bool = True
    clip: float | None = None
    whiten: bool = False
    solver: str = "auto"
    tol: float | None = None
    precision: str = "auto"
    device: str = "auto"
    memory: Any = None
    """In bytes, or None."""
    seed: int = 0
    missing: str = "error"
    na: Any = ()
    """The numbers that mean missing."""
    missing_codes: tuple[str, ...] = ()
    """The texts among the values of ``na``."""

    def checked(self, solvers: tuple[str, ...]) -> FitOptions:
        """These options as a user gave them, checked and in the form that each field describes."""
        choice("solver", self.solver, solvers)
        choice("precision", self.precision, get_args(PrecisionName))
        if self.precision == "mixed" and self.solver not in ("auto", "covariance"):
            raise InputError(
                Option("precision", "mixed"),
                " is for the covariance solver. Use ",
                Option("solver", "auto"),
                ".",
            )
        if self.device != "auto":
            backend_named(self.device)  # refuse before a stream is touched
        choice("missing", self.missing, get_args(Missing))
        numbers, texts = na(self.na)
        return self._replace(
            columns=None if self.columns is None else ColumnChoice.of(self.columns),
            feature_axes=feature_axes(self.feature_axes),
            sample_dims=sample_dims(self.sample_dims, self.feature_axes),
            center=flag("center", self.center),
            clip=clip(self.clip, self.standardizes, self.missing),
            whiten=flag("whiten", self.whiten),
            tol=tolerance(self.tol),
            memory=memory(self.memory),
            seed=seed(self.seed),
            na=numbers,
            missing_codes=texts,
        )

    @property
    def standardizes(self) -> bool:
        return self.scale is True or self.scale is np.True_

    @property
    def changes_rows(self) -> bool:
        """Whether any step of preparation is asked for."""
        has_steps = self.columns is not None or bool(self.na) or self.clip is not None
        return has_steps or self.missing != "error" or bool(self.sample_dims)

    @property
    def allows_one_pass(self) -> bool:
        """Whether the solver and the precision can make do with the moments of the rows."""
        return self.solver in ("auto", "covariance", "svd") and self.precision != "mixed"

    def memory_on(self, backend: Backend) -> float:
        return self.memory or backend.available_memory()

    @property
    def layout(self) -> Layout:
        return Layout(
            memory=self.memory,
            use_origin=self.center or self.standardizes,
            columns=self.columns,
            missing_codes=self.missing_codes,
            feature_axes=self.feature_axes,
            sample_dims=self.sample_dims or (),
            weights=self.weights,
        )

    def problem(self, source: Source, preparation: Selects | None = None) -> Problem:
        """What a solver is asked of these rows, which have had that preparation."""
        p = source.n_features
        given = self.scale
        if source.provenance.sample_dims and not isinstance(given, FLAG_TYPES):
            given = _scale_of_cells(given, source, preparation)
        return Problem(
            wanted=wanted_of_fit(self.n_components, p),
            center=self.center,
            scale=scale(given, p, source.names, preparation),
            contract=Contract.of(source.element.precision, self.tol),
            seed=self.seed,
            rounding=rounding_of(source.element),
        )


def _scale_of_cells(given: Any, source: Source, preparation: Selects | None) -> Any:
    """Without the masked cells, for which it may hold anything."""
    values = fields.for_each_cell(given, source.provenance, "scale")
    positions = None if preparation is None else preparation.input_positions
    is_of_grid = shape_of(values) == (math.prod(source.provenance.feature_shape),)
    return to_host(as_array(values))[positions] if is_of_grid and positions is not None else values


def is_count(value: object, least: int) -> bool:
    if type(value) is int:  # the test for any integer is slow
        return value >= least
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def wanted(n_components: Any, n_features: int) -> Wanted:
    if n_components is None:
        return Wanted()
    if is_count(n_components, 1) and n_components <= n_features:
        return Wanted(number=int(n_components))
    if isinstance(n_components, Real) and 0 < float(n_components) < 1:
        return Wanted(share=float(n_components))
    raise InputError(
        Option("n_components", n_components),
        f" is not valid. Give an integer from 1 to {n_features} (the number of columns), or a "
        "share of the variance strictly between 0 and 1, or leave it out for all.",
    )


def is_parallel(n_components: object) -> bool:
    return isinstance(n_components, str) and n_components == "parallel"


def wanted_of_fit(n_components: Any, n_features: int) -> Wanted:
    """As `wanted`. Parallel analysis chooses among all the components, after the fit."""
    if is_parallel(n_components):
        return Wanted()
    if isinstance(n_components, str):
        raise InputError(
            Option("n_components", n_components),
            f" is not valid. Give an integer from 1 to {n_features}, a share of the variance, or ",
            Option("n_components", "parallel"),
            ".",
        )
    return wanted(n_components, n_features)


def choice(name: str, value: object, options: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, FLAG_TYPES):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def tolerance(tol: Any) -> float | None:
    if tol is not None and not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise InputError(f"tol is a relative error between 0 and 1, such as 1e-6, not {tol!r}.")
    return None if tol is None else float(tol)


def seed(value: Any) -> int:
    if not is_count(value, 0):
        raise InputError(f"seed must be a nonnegative integer, not {value!r}.")
    return int(value)


def memory(limit: Any) -> int | None:
    if limit is None:
        return None
    size = math.nan
    if isinstance(limit, Real):
        size = float(limit)
    elif isinstance(limit, str) and (match := re.fullmatch(SIZE_PATTERN, limit.lower())):
        base = 1024 if match["binary"] else 1000
        size = float(match["number"]) * base ** SIZE_POWERS[match["prefix"]]
    if isinstance(limit, bool) or not 1 <= size < math.inf:
        raise InputError(f'memory must be a number of bytes or text such as "2GB", not {limit!r}.')
    return int(size)


def vector(name: str, given: Any, length: int | None, each: str) -> HostArray:
    """A private float64 copy, checked to be finite and of the right length."""
    try:
        values = as_array(given)
        element_of(values.dtype)
    except InputError as error:
        raise InputError(f"{name} must be real numbers, one for each {each}.") from error
    values = np.array(values if hasattr(values, "dask") else to_host(values), np.float64)
    if values.ndim != 1 or length not in (None, len(values)):
        count = "" if length is None else f" ({length})"
        raise InputError(
            f"{name} has shape {values.shape}. Give one number for each {each}{count}."
        )
    _refuse(name, values, ~np.isfinite(values), "finite")
    return values


def _refuse(name: str, values: HostArray, bad: HostArray, quality: str) -> None:
    if bad.any():
        index = int(bad.argmax())
        raise InputError(f"{name}[{index}] is {values[index]:g}. Every entry must be {quality}.")


def feature_axes(given: Any) -> int | None:
    if given is not None and not is_count(given, 1):
        raise InputError(
            Option("feature_axes", given), " is not valid. Give a number of axes, from 1."
        )
    return None if given is None else int(given)


def sample_dims(given: Any, feature_axes: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not (names and all(isinstance(name, str) for name in names) and len({*names}) == len(names)):
        raise InputError(
            Option("sample_dims", given), " is not valid. Name a dimension, or list several."
        )
    if feature_axes is not None:
        raise InputError(
            Option("sample_dims"),
            " says which axes are features. Leave out ",
            Option("feature_axes"),
            ".",
        )
    return names


def float_type(given: Any) -> Precision | None:
    """The name of float32 or float64, given as a name or as a type of any array library."""
    if given is None:
        return None
    name = np.dtype(given).name if isinstance(given, type) else str(given).rpartition(".")[2]
    if name not in ("float32", "float64"):
        raise InputError(Option("dtype", given), ' is not valid. Give "float32" or "float64".')
    return "float32" if name == "float32" else "float64"


def require_enough_weight(values: HostArray) -> None:
    """For a variance, whose divisor is the total weight less one."""
    total = float(values.sum())
    if 0 < total < LEAST_WEIGHT:
        raise InputError(
            f"The weights add up to {total:.6g}, and a variance needs at least 2: a "
            "weight counts a row that many times. Multiply the weights so that they add up to the "
            "number of rows, as with w * len(w) / w.sum()."
        )


def na(given: Any) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """The numbers, and the texts, that mean missing."""
    if given is None:
        return (), ()
    if is_array(given):
        given = to_host(given).tolist()
    codes = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
    if not all(isinstance(code, str | Real) and not isinstance(code, bool) for code in codes):
        raise InputError(Option("na", given), " is not valid. Give a number, or a list of them.")
    numbers = [float(code) for code in codes if not isinstance(code, str)]
    texts = [code.strip() for code in codes if isinstance(code, str)]
    return tuple(sorted({code for code in numbers if not math.isnan(code)})), tuple(texts)


def clip(given: Any, standardizes: bool, missing: str) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not (isinstance(given, Real) and float(given) > 0):
        raise InputError(
            Option("clip", given), " is not valid. Give a positive number of standard deviations."
        )
    if not standardizes:
        raise InputError(
            Option("clip"), " counts standard deviations. Pass ", Option("scale", True), " too."
        )
    if missing == "impute":
        raise InputError(
            Option("clip"),
            " needs the deviations before the fit, and imputing changes them. Pass ",
            Option("missing", "mean"),
            ".",
        )
    return None if math.isinf(given) else float(given)


def scale(
    given: Any,
    n_features: int,
    names: tuple[str, ...] | None,
    preparation: Selects | None = None,
) -> bool | HostArray:
    """Numbers may also be given for the columns that the preparation leaves out."""
    if isinstance(given, FLAG_TYPES):
        return bool(given)
    ordered = in_order(given, names, "scale")
    if preparation is not None and ordered is given and preparation.input_width:
        ordered = vector("scale", given, None, "column")
        positions = preparation.positions(len(ordered))
        if positions is not None:
            ordered = ordered[positions]
    values = vector("scale", ordered, n_features, "column")
    _refuse("scale", values, values < 0, "positive, or 0 for a constant column")
    return values
