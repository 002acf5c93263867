"""What gpupca raises. Every message names the cause and the remedy."""

from __future__ import annotations

import copyreg
import importlib
import itertools
import math
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple


class Option(NamedTuple):
    """An argument that a message names. Python spells it as a keyword, the command as a flag."""

    name: str
    value: object = ...
    """The value to pass, if the message advises one."""
    function: str = ""
    """The function that takes it, if that may not be the one that the user called."""

    def __str__(self) -> str:
        keyword = f"{self.name}={'...' if self.value is ... else _literal(self.value)}"
        return f"{self.function}(..., {keyword})" if self.function else keyword


def _literal(value: object) -> str:
    is_word = isinstance(value, str) and value.isidentifier()
    return f'"{value}"' if is_word else repr(value)


USE_CPU = (" Or use ", Option("device", "cpu"), ".")
"""The end of every message about a card."""


class GpupcaError(Exception):
    """Base of every error that gpupca raises on purpose.

    Its arguments are the parts of its message, each a text or an `Option`:
    ``InputError("Row 3 has a gap. Pass ", Option("missing", "drop"), ".")``.
    """

    def worded(self, spell: Callable[[Option], str]) -> str:
        """The message, with each option spelled as a front end takes it."""
        return "".join(spell(part) if isinstance(part, Option) else str(part) for part in self.args)

    def __str__(self) -> str:
        return self.worded(str)

    def __reduce__(self) -> tuple[Any, ...]:
        """Options are stored as plain tuples, so that a pickle does not name their class."""
        parts = [tuple(part) if isinstance(part, Option) else str(part) for part in self.args]
        state = {"format_version": 1, "parts": parts, "fields": vars(self)}
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        if state is not None and "parts" in state:
            parts = state["parts"]
            self.args = tuple(part if isinstance(part, str) else Option(*part) for part in parts)
            state = state["fields"]
        super().__setstate__(state)


class InputError(GpupcaError, ValueError):
    """The data, a file or an argument cannot be used."""


class NonFiniteError(InputError):
    """The data holds a missing or an infinite value.

    Attributes
    ----------
    kind : {"missing", "infinite"}
        Which of the two it is.
    place : str
        Its row and column, such as "row 3, column 'age'".
    """

    def __init__(
        self, kind: Literal["missing", "infinite"], place: str, *remedy: str | Option
    ) -> None:
        what = "Missing value (NaN)" if kind == "missing" else "Infinity"
        super().__init__(f"{what} at {place}. ", *remedy)
        self.kind = kind
        self.place = place


class AccuracyError(GpupcaError, ArithmeticError):
    """The result would be outside the accuracy contract."""


class DeviceError(GpupcaError, RuntimeError):
    """The device that was asked for cannot be used."""


class MemoryLimitError(GpupcaError, MemoryError):
    """The job needs more memory than it may use."""


class MissingExtraError(GpupcaError, ImportError):
    """An optional dependency is not installed."""


class GpupcaWarning(UserWarning):
    """The result is valid, but something about the input deserves a look."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which could not be imported. Install "
            f'the {extra!r} extra: pip install ".[{extra}]" in a clone of gpupca.'
        ) from error


def out_of_memory(device: str, error: MemoryError) -> MemoryLimitError:
    return MemoryLimitError(
        f"Out of memory on {device} ({error}). Pass ",
        Option("memory"),
        " with what is really free, so that gpupca plans for it, or ask for fewer components or "
        "rows at once.",
        *(() if device == "cpu" else USE_CPU),
    )


def warn(message: str) -> None:
    """Give a `GpupcaWarning` that points at the line which called into gpupca."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    depth = sum(1 for _ in itertools.takewhile(lambda name: name == __package__, packages))
    warnings.warn(message, GpupcaWarning, stacklevel=depth + 1)


class RouteFailed(Exception):
    """A way of solving cannot vouch for its result, so the planner takes another. No user sees it.

    The message completes "It failed because ...".
    """


def size_text(size: float) -> str:
    """Such as "1.25 GB"."""
    rounded = float(f"{max(size, 1):.3g}")
    power = min(4, int(math.log10(rounded)) // 3)
    return f"{rounded / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def too_little_memory(
    job: str, needed: float, allowed: float, *rest: str | Option
) -> MemoryLimitError:
    """The error for a job that does not fit. `rest` ends the sentence "Raise memory"."""
    return MemoryLimitError(
        f"{job} needs about {size_text(needed)} of memory, and {size_text(allowed)} is allowed. "
        "Raise ",
        Option("memory"),
        *rest,
    )


def listed(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, for a message."""
    words = [str(name) for name in names]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more


def quoted(names: Iterable[object], limit: int = 30) -> str:
    return listed(map(repr, names), limit)
