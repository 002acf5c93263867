"""Features as arrows from the origin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca.plot._colours import RED
from gpupca.plot._names import Name

_SAMPLES_ALONG_AN_ARROW = 40  # chosen: closer together than a name is high
_NAME_STYLE = {
    "size": 8,
    "color": RED,
    "weight": "bold",
    "bbox": {"boxstyle": "square,pad=0", "fc": "white", "ec": "none", "alpha": 0.6},
}


def longest(vectors: NDArray[Any], count: int | None) -> NDArray[np.intp]:
    """The rows of the longest (p, 2) vectors, longest first."""
    return np.argsort(-np.hypot(*vectors.T), kind="stable")[:count]


def draw_arrows(ax: Any, tips: NDArray[Any]) -> NDArray[Any]:
    """Draw an arrow to each tip. Returns points along them, for names to avoid."""
    origins = np.zeros_like(tips)
    ax.quiver(*origins.T, *tips.T, angles="xy", scale_units="xy", scale=1, width=0.003, color=RED)
    return np.linspace(origins, tips, _SAMPLES_ALONG_AN_ARROW).reshape(-1, 2)


def arrow_names(tips: NDArray[Any], features: Sequence[str]) -> list[Name]:
    """The features' names, at the tips of their arrows."""
    return [Name(feature, tip, _NAME_STYLE) for feature, tip in zip(features, tips, strict=True)]
