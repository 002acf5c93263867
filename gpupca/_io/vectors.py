"""The rules for a column of vectors, in files and in frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError

# Chosen: a list this many times longer than the numeric columns beside it is the embedding.
_EMBEDDING_RATIO = 4


def is_embedding(width: int, holds_floats: bool, n_others: int, others_hold_floats: bool) -> bool:
    """Whether a list column is plainly the features, although numeric columns stand beside it."""
    # Beside measurements, a list of integers is as likely to hold tags as an embedding.
    may_be_tags = others_hold_floats and not holds_floats
    return width >= _EMBEDDING_RATIO * n_others and not may_be_tags


def check_lengths(lengths: NDArray[Any], width: int, locate: Callable[[int], str]) -> None:
    """Name the first vector that is not as long as that of row 0. A null has length 0."""
    wrong = np.flatnonzero((lengths != width) | (lengths == 0))
    if not wrong.size:
        return
    row = int(wrong[0])
    found = f"{lengths[row]} values, but row 0 has {width}" if lengths[row] else "no values"
    raise InputError(
        f"{locate(row)} has {found}. Remove that row, or give every row a list of the same length."
    )
