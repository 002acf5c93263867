"""Matching the columns of a table of scores to a model's components."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from gpupca._errors import InputError
from gpupca._rows import labels
from gpupca._rows.in_memory import is_table, names_in

SCORE_NAME = re.compile(r"[PR]C\d+")  # as a model and a rotation give them


def labels_of(data: Any) -> Sequence[str] | None:
    """The names of the columns of a table in memory, or of the entries of one row."""
    if not is_table(data) and (index := labels.index_of(data)) is not None:
        return [str(label) for label in index]
    first = data[0] if isinstance(data, list | tuple) and data else None
    return getattr(data, "_fields", None) or getattr(first, "_fields", None) or names_in(data)


def matched(own: tuple[str, ...], present: Collection[str]) -> tuple[str, ...]:
    """Those of a model's names that are present. None are, if the columns go by position."""
    scores = [name for name in present if SCORE_NAME.fullmatch(name)]
    given = set(scores)
    names = tuple(name for name in own if name in given)
    if scores and not names:
        raise InputError(
            f"The score {scores[0]} is not of these components, which end at {own[-1]}. Use the "
            "inverse_transform of the model or rotation that gave it, or pass an array to match "
            "by position."
        )
    return names
