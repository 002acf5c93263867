"""What the writers of scores share."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_CELLS_AS_TEXT = 1 << 12  # chosen: about 1 MB, so that writing text fits a small memory limit


class ScoreTable(NamedTuple):
    """What to write: the label columns, then the scores."""

    batches: Iterable[tuple[NDArray[Any], list[NDArray[Any]]]]
    """Each has some rows of scores, and their part of each label column."""
    label_names: Sequence[str]
    names: Sequence[str]
    suffix: str
    """The kind of file that was asked for, which a temporary path need not show."""
    title: str
    """What the numbers are, for a format that names its tables."""

    @property
    def header(self) -> list[str]:
        return [*self.label_names, *self.names]

    def text_rows(self) -> Iterator[tuple[list[Any], list[str]]]:
        """Each row's labels, and its scores as the shortest text that reads back exactly."""
        for scores, labels in self.batches:
            step = max(1, _CELLS_AS_TEXT // (scores.shape[1] + len(labels)))
            for start in range(0, len(scores), step):
                columns = [_plain(column[start : start + step]) for column in labels]
                for i, numbers in enumerate(scores[start : start + step].astype(str).tolist()):
                    yield [column[i] for column in columns], numbers


def _plain(column: NDArray[Any]) -> list[Any]:
    """Python values, with None for a missing one."""
    if column.dtype.kind in "mM":
        return [None if text == "NaT" else text for text in column.astype(str).tolist()]
    if column.dtype.kind == "f":  # so that float32 0.1 does not become 0.10000000149
        column = column.astype(str).astype(float)
    return [None if isinstance(v, float) and math.isnan(v) else v for v in column.tolist()]


def as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
