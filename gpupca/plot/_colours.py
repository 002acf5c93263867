"""From the labels of rows to colours and a legend."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupca.plot._text import PLAIN, as_texts, shorten

BLUE = "#1f77b4"
RED = "#b2182b"
GREY = "#b4b4b4"
# Entries of matplotlib's "tab20": the strong shades before the pale ones, without its greys.
_SHADES = (0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19)
MOST_GROUPS = len(_SHADES)  # derived


class Labels(NamedTuple):
    """What colours the rows."""

    values: NDArray[Any]
    title: str

    @property
    def is_quantity(self) -> bool:
        """Whether they are numbers or dates, with too many values to be groups."""
        return self.values.dtype.kind in "iufM" and len(np.unique(self.values)) > MOST_GROUPS


class Groups(NamedTuple):
    """Rows that share a label."""

    codes: NDArray[np.intp]
    """Each row's position in the other two."""
    names: list[str]
    colours: NDArray[np.float64]
    """RGBA. The last is the grey of the rows that are in no named group."""


def _natural_key(name: str) -> list[Any]:
    """Sorts 2 before 10."""
    words_and_numbers = re.split(r"(^-?\d+\.?\d*|\d+)", name)
    return [float(text) if i % 2 else text for i, text in enumerate(words_and_numbers)]


def find_groups(labels: NDArray[Any]) -> Groups:
    """The largest groups get a colour each; the others, and missing labels, share grey."""
    from matplotlib import colormaps, colors

    texts = as_texts(labels)
    sizes = Counter(texts)
    unlabelled = sizes.pop("", 0)
    largest = sorted((text for text, _ in sizes.most_common(MOST_GROUPS)), key=_natural_key)
    code_of = {text: code for code, text in enumerate(largest)}
    codes = np.array([code_of.get(text, len(largest)) for text in texts], np.intp)

    names = [shorten(text) for text in largest]
    in_grey = []
    if len(sizes) > len(largest):
        in_grey.append(f"{len(sizes) - len(largest):,} more")
    if unlabelled:
        in_grey.append("no label")
    if in_grey:
        names.append(f"({', or '.join(in_grey)})")
    palette = [*colormaps["tab20"](_SHADES)[: len(largest)], colors.to_rgba(GREY)]
    return Groups(codes=codes, names=names, colours=np.array(palette))


def add_legend(ax: Any, handles: list[Any], names: list[str], title: str = "") -> None:
    """Put a legend to the right of the Axes."""
    # Names go in afterwards: matplotlib leaves out those that start with an underscore.
    legend = ax.legend(
        handles,
        ["-"] * len(names),
        title=shorten(title) or None,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        frameon=False,
        fontsize="small",
        handletextpad=0.2,
        labelspacing=0.35,
    )
    legend.get_title().set(**PLAIN)
    for entry, name in zip(legend.get_texts(), names, strict=True):
        entry.set(text=name, **PLAIN)
