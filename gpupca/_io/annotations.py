"""In a table of variables by samples, the columns that are no samples."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

# All chosen.
_EXAMINED_VARIABLES = 500
_EDGE_COLUMNS = 16  # Annotations come before the samples or after them.
_FEWEST_COLUMNS = 3
_FEWEST_TELLING = 8  # variables, for an order or a spread to mean anything
_OTHER_SCALE = 5
_UNRELATED = 0.5  # a correlation of ranks
_ALIKE = 0.9


@np.errstate(all="ignore")
def find_annotations(columns: NDArray[Any]) -> list[int]:
    """Samples resemble each other, as a gene's number, start or length do not resemble them.

    ``columns`` has a row for each column of the file.
    """
    n, p = columns.shape
    if n < _FEWEST_COLUMNS or p < _FEWEST_COLUMNS:
        return []
    spread_out = columns[:, :: max(1, p // _EXAMINED_VARIABLES)]

    def read(places: Any) -> NDArray[np.float64]:
        return np.nan_to_num(spread_out[places].astype(np.float64), posinf=0, neginf=0)

    def odd_ones(places: range, usual: range) -> list[int]:
        samples = read(usual[:: max(1, len(usual) // _EDGE_COLUMNS)])
        return [j for j in places if _is_odd(read(j), samples)]

    leading = odd_ones(range(min(_EDGE_COLUMNS, n - 2)), range(max(1, min(n // 2, n - 2)), n))
    usual = range(max(leading, default=-1) + 1, n)
    last = range(n - 1, max(usual[len(usual) // 2], n - 1 - _EDGE_COLUMNS), -1)
    trailing = odd_ones(last, range(usual.start, n - len(last)))
    # An odd sample among ordinary ones is a finding, not an annotation.
    is_at_edge = bool(leading) and leading[0] < 2
    return [*(leading if is_at_edge else ()), *takewhile(trailing.__contains__, last)]


def _is_odd(column: NDArray[np.float64], samples: NDArray[np.float64]) -> bool:
    if not column.any() or not samples.any():
        return False
    profile = _ranks(np.median(samples, 0))
    likeness = _correlation(_ranks(column), profile)
    if likeness > _ALIKE:
        return False
    size, spread = _scales(column)
    usual_size, usual_spread = np.median([_scales(each) for each in samples if each.any()], 0)
    if size > _OTHER_SCALE * usual_size:
        return True
    if len(column) < _FEWEST_TELLING:
        return False
    is_whole = not (column % 1).any()
    if is_whole and (np.diff(column) > 0).all():
        return True
    neighbours = map(_correlation, map(_ranks, samples), map(_ranks, samples[1:]))
    usual_likeness = np.median(list(neighbours))
    are_related = usual_likeness > _UNRELATED and len(column) >= 2 * _FEWEST_TELLING
    is_apart = are_related and likeness < usual_likeness / 2
    has_other_scale = _OTHER_SCALE * size < usual_size or spread > _OTHER_SCALE * usual_spread > 0
    is_lone_whole = is_whole and (samples % 1 > 0).mean() > 0.5
    is_unlike = likeness < _UNRELATED and (has_other_scale or is_lone_whole)
    return bool(is_unlike or (is_whole and is_apart))


def _scales(column: NDArray[np.float64]) -> tuple[float, float]:
    """The median size and the spread of the values that are not zero."""
    sizes = np.abs(column[column != 0])
    low, middle, high = np.quantile(sizes, [0.1, 0.5, 0.9])
    return middle, high - low


def _ranks(column: NDArray[np.float64]) -> NDArray[np.float64]:
    ordered = np.sort(column)
    return (np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right")) / 2


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    return float(np.nan_to_num(np.corrcoef(first, second)[0, 1]))
