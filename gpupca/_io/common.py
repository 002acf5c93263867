"""The errors that readers share, and their wording."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from string import Formatter
from typing import Any

from gpupca._errors import GpupcaError, InputError, Option, listed, quoted
from gpupca._io.urls import without_secrets

NESTED_NOTE = "Nested columns left out"


def option(name: str, value: object = ...) -> Option:
    """An argument of `open_files`, as a part of a message."""
    return Option(name, value, "open_files")


def refusal(problem: str, remedy: str, **values: object) -> InputError:
    """An error whose ``remedy`` names options of `open_files` in braces: "Pass {header}."

    ``values`` are those that it advises. One that is an `Option` stands as it is, so that a remedy
    can name an option twice. Users' text belongs in ``problem``, where braces mean nothing.
    """
    parts: list[str | Option] = [f"{problem} "]
    for text, name, _, _ in Formatter().parse(remedy):
        parts.append(text)
        if name:
            value = values.get(name, ...)
            parts.append(value if isinstance(value, Option) else option(name, value))
    return InputError(*parts)


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Report whatever a format's library raises as a fault of the file."""
    try:
        yield
    except (GpupcaError, MemoryError):
        raise
    except (PermissionError, FileNotFoundError, BlockingIOError) as error:
        raise InputError(
            f"Cannot open {source} ({error}). Check that it exists, that you may read it and "
            "that no other program is writing it."
        ) from error
    except Exception as error:  # codecs and parsers share no narrower base class
        cause = without_secrets(str(error)).partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"Cannot read {source}: it is truncated, damaged or not {kind} ({cause}). Copy or "
            "save it again."
        ) from error


class UnknownColumnsError(InputError):
    """Its fields let a front end say why the columns were wanted."""

    source: str
    names: Sequence[str]
    present: Sequence[str]


def unknown_columns(
    source: str, names: Sequence[str], present: Sequence[str], asked_by: str
) -> UnknownColumnsError:
    error = UnknownColumnsError(
        f"{source} has no column {quoted(names, 8)}, which ",
        option(asked_by),
        f" names. Its columns are {quoted(present)}.",
    )
    error.source = source
    error.names = names
    error.present = present
    return error


def choose_array(path: object, shapes: Mapping[str, Any], array: str | None) -> str:
    """The name of the array to read, among those that a file holds."""
    if not shapes:
        raise InputError(f"{path} holds no array. Give a file with a 2-D array of numbers.")
    if array is None and len(shapes) == 1:
        return next(iter(shapes))
    if array is not None and array in shapes:
        return array
    matrices_first = sorted(shapes, key=lambda name: len(shapes[name] or ()) != 2)
    problem = "holds several arrays" if array is None else f"has no array {array!r}"
    raise InputError(
        f"{path} {problem}. Name one with ",
        option("array"),
        f": {listed(f'{name!r} {shapes[name]}' for name in matrices_first)}.",
    )
