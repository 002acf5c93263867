"""Streams scores, with the labels of their rows, to a file of any format that takes them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.destination import check_destination
from gpupca._io.formats import FORMATS
from gpupca._io.urls import PathName, locate

PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# Turned into text at once: about 1 MB. More would break a small memory limit; fewer are slower.
_CELLS_AS_TEXT = 1 << 12

WRITABLE = {suffix: format for format in FORMATS for suffix in format.score_suffixes}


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


def check_output(path: PathName, inputs: Iterable[PathName], *, n_rows: int = 0) -> str:
    """Refuse, before any work, a path that scores cannot go to. Returns its format, as ".csv"."""
    suffix = locate(path).suffix.lower()
    writer = _load_writer(suffix, path)
    check_destination(path, inputs)
    if hasattr(writer, "check_size"):
        writer.check_size(n_rows, 0)
    return suffix


def holds_labels(path: PathName) -> bool:
    """Whether scores written to ``path`` keep the labels of their rows."""
    format = WRITABLE.get(locate(path).suffix.lower())
    return format is None or format.holds_labels


def write_scores(
    path: str | Path,
    batches: Iterable[tuple[NDArray[Any], Mapping[str, NDArray[Any]]]],
    names: Sequence[str],
    label_names: Sequence[str] = (),
    *,
    format: str | None = None,
    title: str = "scores",
) -> tuple[str, ...]:
    """Write (scores, labels) pairs straight to ``path``, the label columns first.

    ``format`` is a suffix, by default that of ``path``. Returns the label columns as written:
    none for .npy, and with "_label" appended to one that is named like a score.
    """
    suffix = (format or locate(path).suffix).lower()
    writer = _load_writer(suffix, path)
    if not WRITABLE[suffix].holds_labels:
        label_names = ()
    written = _distinct(label_names, names)
    columns = ((scores, [labels[n] for n in label_names]) for scores, labels in batches)
    writer.write_scores(
        Path(path),
        ScoreTable(batches=columns, label_names=written, names=names, suffix=suffix, title=title),
    )
    return written


def _load_writer(suffix: str, path: PathName) -> ModuleType:
    if suffix not in WRITABLE:
        raise InputError(f"Cannot write scores to {path}. End its name in {', '.join(WRITABLE)}.")
    return WRITABLE[suffix].load_writer(f"Writing {suffix} files")


def _distinct(label_names: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    # Spreadsheets and SQL engines ignore case.
    scores = {name.casefold() for name in names}
    taken = scores | {name.casefold() for name in label_names}
    written = []
    for name in label_names:
        if name.casefold() in scores:
            while name.casefold() in taken:
                name += "_label"
            taken.add(name.casefold())
        written.append(name)
    return tuple(written)
