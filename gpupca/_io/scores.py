"""Streams scores, with the labels of their rows, to a file of any format that takes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.destination import check_destination
from gpupca._io.formats import FORMATS
from gpupca._io.urls import PathName, locate
from gpupca._io.writing import ScoreTable

_WRITABLE = {suffix: format for format in FORMATS for suffix in format.score_suffixes}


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
    format = _WRITABLE.get(locate(path).suffix.lower())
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
    if not _WRITABLE[suffix].holds_labels:
        label_names = ()
    written = _distinct(label_names, names)
    columns = ((scores, [labels[n] for n in label_names]) for scores, labels in batches)
    writer.write_scores(Path(path), ScoreTable(columns, written, names, suffix, title))
    return written


def _load_writer(suffix: str, path: PathName) -> ModuleType:
    if suffix not in _WRITABLE:
        raise InputError(f"Cannot write scores to {path}. End its name in {', '.join(_WRITABLE)}.")
    return _WRITABLE[suffix].load_writer(f"Writing {suffix} files")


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
