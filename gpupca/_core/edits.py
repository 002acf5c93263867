"""What `na`, `missing="mean"` and `clip` do to each value of a dense matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpupca._core.arrays import Array, namespace


def marked(values: Array, floats: Array, codes: Sequence[float]) -> Array:
    """The floats, with NaN where the values that they were cast from are one of the codes."""
    xp = namespace(floats)
    for code in codes:
        floats = xp.where(values == code, math.nan, floats)
    return floats


def filled(values: Array, fill: Array) -> Array:
    """With the fill in place of each NaN."""
    xp = namespace(values)
    return xp.where(xp.isnan(values), fill, values)


def clipped(values: Array, lower: Array | None, upper: Array) -> Array:
    """Within the bounds. NaN and infinity stay, so that they are reported."""
    xp = namespace(values)
    bounded = xp.minimum(values, upper)
    if lower is not None:
        bounded = xp.maximum(bounded, lower)
    return xp.where(xp.isinf(values), values, bounded)
