"""The entries of a model file that say how rows are prepared. See docs/model-format.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpupca._backends import HostArray
from gpupca._rows.preparation import NO_PREPARATION, Preparation
from gpupca._rows.selection import Selection

VECTORS = ("fill", "lower", "upper")


def entries_of(preparation: Preparation) -> dict[str, Any]:
    chosen = preparation.chosen
    is_observed = np.zeros(0, bool)
    if preparation.observed is not None:
        is_observed = np.zeros(preparation.observed.width, bool)
        is_observed[preparation.observed.positions] = True
    vectors = {name: getattr(preparation, name) for name in VECTORS}
    return {
        "input_width": 0 if chosen is None else chosen.width,
        "columns": np.zeros(0, np.int64) if chosen is None else chosen.positions.astype(np.int64),
        "observed": is_observed,
        "na": np.array(preparation.na, np.float64),
        **{name: np.zeros(0) if vector is None else vector for name, vector in vectors.items()},
        "needs_float64": preparation.needs_float64,
    }


def parse(read: Callable[[str], HostArray], entry: Callable[..., Any], p: int) -> Preparation:
    """`read` gives an entry as it is, and `entry` checks its type and shape."""
    is_observed = entry("observed", "b", (read("observed").size,))
    observed = None
    if is_observed.size:
        observed = Selection(np.flatnonzero(is_observed), is_observed.size)
    positions = entry("columns", "i", (is_observed.size or p,), (0,))
    chosen = Selection(positions, entry("input_width", "i")) if positions.size else None
    if observed is not None and len(observed.positions) != p:
        raise ValueError("observed does not mark the features")
    if chosen is not None and not 0 <= positions.min() <= positions.max() < chosen.width:
        raise ValueError("columns are not among the input's")
    na = read("na")  # which may be infinite
    if na.dtype.kind != "f" or na.ndim != 1:
        raise ValueError("na has the wrong type or shape")

    fill, lower, upper = (entry(name, "f", (p,), (0,)) for name in VECTORS)
    if lower.size and not (upper.size and (lower <= upper).all()):
        raise ValueError("its bounds are not in order")
    preparation = Preparation(
        chosen=chosen,
        observed=observed,
        na=tuple(na.tolist()),
        fill=fill if fill.size else None,
        lower=lower if lower.size else None,
        upper=upper if upper.size else None,
        needs_float64=entry("needs_float64", "b"),
    )
    return NO_PREPARATION if preparation.is_empty else preparation
