"""The options of `open_files`, checked and in one spelling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpupca._errors import InputError
from gpupca._io.common import listed, option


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
    return options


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
