"""From the labels of rows to colours, and from users' text to text that is drawn as it is."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY = "#b4b4b4"
MOST_GROUPS = 18
_MISSING = ("None", "nan", "NaT", "<NA>")


def shortened(label: str, most: int = 28) -> str:
    """One line that fits beside a plot. Long names tend to differ at their ends."""
    label = "".join(c if c.isprintable() else " " for c in label)
    half = most // 2
    return label if len(label) <= most else f"{label[:half]}…{label[1 - half :]}"


def as_texts(labels: NDArray[Any]) -> list[str]:
    """Each label as text, which is empty for a missing one."""

    def text(label: object) -> str:
        return "" if (written := str(label)) in _MISSING else written

    values = (labels.astype(str) if labels.dtype.kind in "fmM" else labels).tolist()
    is_text = labels.dtype.kind in "OUT"
    return [label if is_text and isinstance(label, str) else text(label) for label in values]


def is_quantity(labels: NDArray[Any]) -> bool:
    """Whether labels are numbers or dates, with too many values to be groups."""
    return labels.dtype.kind in "iufM" and len(np.unique(labels)) > MOST_GROUPS


class Groups(NamedTuple):
    codes: NDArray[np.intp]
    """Each row's position in the other two."""
    names: list[str]
    colours: NDArray[np.float64]
    """RGBA."""


def _natural(name: str) -> list[Any]:
    return [float(x) if i % 2 else x for i, x in enumerate(re.split(r"(^-?\d+\.?\d*|\d+)", name))]


def grouped(labels: NDArray[Any]) -> Groups:
    """The largest groups get a colour each; the others, and missing labels, share grey."""
    from matplotlib import colormaps, colors

    seen: dict[str, int] = {}
    codes = np.array([seen.setdefault(text, len(seen)) for text in as_texts(labels)], np.intp)
    texts, by_size = list(seen), np.argsort(-np.bincount(codes), kind="stable")
    kept = [i for i in by_size[: MOST_GROUPS + 1].tolist() if texts[i]][:MOST_GROUPS]
    kept.sort(key=lambda i: _natural(texts[i]))
    positions = np.full(len(texts), len(kept))
    positions[kept] = range(len(kept))

    names = [shortened(texts[i]) for i in kept]
    others = len(texts) - len(kept) - ("" in seen)
    if rest := [f"{others:,} more"] * bool(others) + ["no label"] * ("" in seen):
        names.append(f"({', or '.join(rest)})")
    # The strong shades before the pale ones, without the palette's own greys.
    shades = [i for i in (*range(0, 20, 2), *range(1, 20, 2)) if i not in (14, 15)]
    palette = [*colormaps["tab20"](shades)[: len(kept)], colors.to_rgba(GREY)]
    return Groups(positions[codes], names, np.array(palette))


def add_legend(ax: Any, groups: Groups, title: str) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], ls="", marker="o", color=c) for c in groups.colours]
    # Names go in afterwards: matplotlib leaves out those that start with an underscore.
    legend = ax.legend(
        handles[: len(groups.names)],
        ["-"] * len(groups.names),
        title=shortened(title) or None,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        frameon=False,
        fontsize="small",
        handletextpad=0.2,
        labelspacing=0.35,
    )
    legend.get_title().set(**PLAIN)
    for entry, name in zip(legend.get_texts(), groups.names, strict=True):
        entry.set(text=name, **PLAIN)
