"""Writes names beside points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca.plot._text import PLAIN, as_texts, shorten

# More names do not fit a figure of the default size; fewer leave rows of small tables unnamed.
MOST_NAMED = 100
# The outermost rows. More reach into the cloud and cover it; fewer leave outliers unnamed.
_NAMED_OF_MANY = 15
# In characters. Longer names crowd each other out; shorter ones look alike.
_LONGEST_NAME = 20


class Name(NamedTuple):
    """A text, the point in data coordinates that it belongs to, and keywords of its Text."""

    text: str
    point: NDArray[Any]
    style: dict[str, Any]


def row_names(points: NDArray[Any], names: NDArray[Any] | None) -> list[Name]:
    """The names of all rows, or of the outermost of many, in the order in which to place them."""
    if names is None:
        return []
    spread = points.std(axis=0)
    distances = np.hypot(*((points - points.mean(axis=0)) / np.where(spread, spread, 1)).T)
    rows = np.argsort(distances, kind="stable")  # inner points have the least room, so go first
    if len(rows) > MOST_NAMED:
        rows = rows[-_NAMED_OF_MANY:]
    style = {"size": 7, "color": "0.2"}
    texts = as_texts(names[rows])
    return [
        Name(text=text, point=points[row], style=style)
        for row, text in zip(rows, texts, strict=True)
    ]


def write_names(ax: Any, names: Sequence[Name], obstacles: NDArray[Any]) -> None:
    """Write names clear of each other and, where possible, of the (m, 2) obstacles.

    Earlier names get the better places.
    """
    from gpupca.plot._placement import NameLayer  # which imports matplotlib

    annotations = [
        ax.annotate(
            shorten(name.text, _LONGEST_NAME),
            name.point,
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            annotation_clip=False,
            in_layout=False,
            **name.style,
            **PLAIN,
        )
        for name in names
        if name.text
    ]
    if annotations:
        ax.add_artist(NameLayer(annotations, obstacles))
