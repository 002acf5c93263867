"""The options of `open_files`, checked and in one spelling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca._errors import InputError, listed
from gpupca._io.common import option
from gpupca._rows.budget import Room

_DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


class FileOptions(NamedTuple):
    """How to read a file: the keywords of `open_files`, which describes them, and defaults."""

    array: str | None = None
    accept_unwritten: bool = False
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | str | None = None
    skip_lines: Sequence[int] = ()
    na: Sequence[str] = ()
    keep_totals: bool = False
    usual_decimal: str = ""
    """The decimal mark of a model's own tables, which decides what is ambiguous."""
    usual_columns: Sequence[str] = ()
    """A model's own features, which stand in for `columns` in Arrow data that has them all."""
    room: Room | None = None


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None."""
    options = {name: value for name, value in given.items() if value is not None}
    if "columns" in options:
        options["columns"] = _names(options["columns"], "columns")
    if exclude := _names(options.pop("exclude", ()), "exclude"):
        options["exclude"] = exclude
    if "na" in options:
        codes = [options["na"]] if np.isscalar(options["na"]) else options["na"]
        options["na"] = tuple(str(code).strip() for code in codes)
    if options.get("columns") == ():
        raise InputError(option("columns"), " is empty. Name at least one, or leave it out.")
    if options.get("decimal") not in (None, ".", ","):
        raise InputError(option("decimal"), f" must be '.' or ',', not {options['decimal']!r}.")
    if "skip_lines" in options:
        options["skip_lines"] = tuple(np.ravel(options["skip_lines"]).tolist())
        if not all(isinstance(line, int) and line > 0 for line in options["skip_lines"]):
            raise InputError(option("skip_lines"), " takes numbers of lines, counted from 1.")
    if "header" in options:
        options["header"] = _header_line(options["header"])
    if options.get("delimiter"):
        options["delimiter"] = _separator(options["delimiter"])
    return options


def _separator(given: str) -> str:
    separator = _DELIMITER_NAMES.get(given, given)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(option("delimiter", given), " is not one character, tab or space.")
    return separator


def _header_line(header: object) -> int | str:
    text = str(header).lower()
    if text == "none":
        return text
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise InputError(
        option("header"), f" must be a line number, from 1, or 'none', not {header!r}."
    )


def _names(given: Sequence[str], keyword: str) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(option(keyword), f" repeats {listed(repeated)}. Name each once.")
    return names
