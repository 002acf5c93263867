"""The rows that are drawn, taken as the scores go by so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, InputError, Model
from gpupca.cli._scoring import Scored
from gpupca.cli._text import listed
from gpupca.plot._colours import MOST_GROUPS, Labels
from gpupca.plot._names import MOST_NAMED
from gpupca.plot._points import FAR
from gpupca.plot._scores import Rows
from gpupca.plot._text import as_texts

MOST_ROWS = 100_000  # chosen
_MOST_FAR_ROWS = 10_000  # chosen


class Sample:
    """The first two scores of random rows and of far ones, with the labels that may colour them."""

    def __init__(self, files: Files, colour: str | None) -> None:
        if colour is not None and colour not in files.label_names:
            raise InputError(
                f"--color {colour!r} is not a label column (labels: "
                f"{listed(files.label_names) or 'none'}). Make a variable one with --exclude."
            )
        self.n_rows = files.n_rows
        self._colour = colour
        size = min(MOST_ROWS, files.n_rows)
        self._wanted = np.sort(np.random.default_rng(0).choice(files.n_rows, size, replace=False))
        self._scores: list[NDArray[Any]] = []
        self._row_numbers: list[NDArray[Any]] = []
        candidates = files.label_names if colour is None else [colour]
        self._labels: dict[str, list[str]] = {name: [] for name in candidates}
        # Each column's distinct texts, so that a text which repeats is stored once.
        self._distinct: dict[str, dict[str, str]] = {name: {} for name in candidates}
        may_name = files.label_names if files.n_rows <= MOST_NAMED else ()
        self._names: dict[str, list[str]] = {name: [] for name in may_name if name != colour}

    def take_from(self, batches: Iterable[Scored], model: Model) -> Iterator[Scored]:
        """Keep the sampled rows, and pass the batches on unchanged."""
        deviations = 1.0 if model.whiten else np.sqrt(model.explained_variance[:2])
        start = 0
        room_for_far = _MOST_FAR_ROWS
        for scores, labels in batches:
            is_far = (abs(scores[:, :2]) > FAR * deviations).any(axis=1)
            far = np.flatnonzero(is_far)[:room_for_far]
            room_for_far -= len(far)
            first, last = np.searchsorted(self._wanted, [start, start + len(scores)])
            rows = np.union1d(self._wanted[first:last] - start, far)
            if len(rows):
                self._scores.append(scores[rows, :2])
                self._row_numbers.append(start + rows)
                for name in list(self._labels):
                    self._take_labels(name, labels[name][rows])
                for name, texts in self._names.items():
                    texts.extend(as_texts(labels[name][rows]))
            start += len(scores)
            yield scores, labels

    def _take_labels(self, name: str, labels: NDArray[Any]) -> None:
        distinct = self._distinct[name]
        self._labels[name] += [distinct.setdefault(text, text) for text in as_texts(labels)]
        if self._colour is None and len(distinct) > MOST_GROUPS:
            del self._distinct[name], self._labels[name]

    def rows(self) -> Rows:
        """The sampled rows on the first two components, or on the only one."""
        numbers = np.concatenate(self._row_numbers)
        return Rows(np.concatenate(self._scores), self._colouring(), self._row_names(), numbers)

    def _row_names(self) -> NDArray[Any] | None:
        """The first column that tells all rows apart."""
        for texts in self._names.values():
            if len(set(texts)) == len(texts):
                return np.array(texts, object)
        return None

    def _colouring(self) -> Labels | None:
        """The column that was asked for, or else the first that divides the rows into groups."""
        for name, texts in self._labels.items():
            count = len(self._distinct[name].keys() - {""})
            if name == self._colour and count > MOST_GROUPS:
                return Labels(_parse_quantities(texts), name)
            if name == self._colour or 2 <= count <= len(texts) / 2:
                return Labels(np.array(texts, object), name)
        return None


def _parse_quantities(texts: list[str]) -> NDArray[Any]:
    """A table's labels are text, even if they are numbers or dates."""
    for dtype, missing in (("float64", "nan"), ("datetime64[s]", "NaT")):
        with suppress(ValueError):
            return np.array([text or missing for text in texts], dtype)
    return np.array(texts, object)
