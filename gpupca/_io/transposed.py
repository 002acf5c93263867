"""A file whose rows are the variables, as in a table of genes by samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError
from gpupca._io.common import unknown_columns
from gpupca._io.reader import FileBatch, Reader
from gpupca._rows.origin import Origin, integer_origin, is_blurred, is_long_integer, subtract
from gpupca._rows.roles import Role

ROW_NAMES = "name"
"""The label column that holds the file's header."""
# Read at once: 2 MB of float64. More add to the peak memory; fewer are slower.
_READ_CELLS = 1 << 18

# The rest are for telling annotations from samples.

# More variables are slower to rank; fewer give noisier correlations.
_EXAMINED_VARIABLES = 500
# Examined at each end, as annotations come before the samples or after them. With more, odd samples
# are doubted too; with fewer, some annotations pass as samples.
_EDGE_COLUMNS = 16
# Two columns cannot show which of them is odd. A higher limit leaves small tables unchecked.
_FEWEST_COLUMNS = 3
# Fewer variables are often in order, or spread oddly, by chance. A higher limit lets the
# annotations of a short table pass.
_FEWEST_VARIABLES = 8
# Times the samples' size or spread. If larger, gene lengths pass as a sample; if smaller, a deeply
# sequenced sample is doubted.
_OTHER_SCALE = 5
# Correlations of ranks with the samples' median, below which a column may be odd and above which it
# never is. Higher ones doubt more samples; lower ones pass more annotations.
_UNRELATED = 0.5
_ALIKE = 0.9


class TransposedReader:
    """Holds the whole file, since each of its new rows has a value from every line."""

    def __init__(
        self, source: str, reader: Reader, variables: Sequence[str] | None, are_chosen: bool
    ) -> None:
        """``are_chosen`` says that the user has named the file's columns to take."""
        self._source = source
        self._row_names = reader.feature_names
        self.n_rows = reader.n_features
        self.label_names = (ROW_NAMES,) if self._row_names else ()
        self.decimal = reader.decimal
        self.roles = reader.roles
        self.dtype = reader.dtype
        self._values, names = self._load(reader)
        if self._row_names and not are_chosen:
            odd = [self._row_names[j] for j in _find_annotations(self._values)]
            self.roles = {**self.roles, **dict.fromkeys(odd, Role.ANNOTATION)}
        self.feature_names = _distinct(names) if names else None
        notes = [*reader.notes, "Transposed: each row of the file is a variable."]
        if self.feature_names:
            notes.append(f"Column {reader.label_names[0]!r} names the variables.")
            if self.feature_names != tuple(names):
                notes.append("Blank or repeated names of variables end in their row's number.")
        self.notes = tuple(notes)
        if variables is not None and self.feature_names:
            self._select(self.feature_names, variables)
        if self.dtype == np.float64:
            self._refuse_rounded_integers()
        self.n_features = self._values.shape[1]
        self.buffer_bytes = self._values.nbytes

    def _load(self, reader: Reader) -> tuple[NDArray[Any], list[str]]:
        values = np.empty((reader.n_features, reader.n_rows), self.dtype)
        names: list[str] = []
        max_rows = max(1, _READ_CELLS // max(1, reader.n_features))
        start = 0
        for batch in reader.batches(max_rows, labels=True):
            values[:, start : start + len(batch.values)] = batch.values.T
            start += len(batch.values)
            if reader.label_names:
                names += map(str, batch.labels[reader.label_names[0]])
        return values, names

    def _refuse_rounded_integers(self) -> None:
        """An origin keeps the digits of a column of the file, and cannot do so for a row."""
        highest = np.fmax.reduce(self._values, initial=-np.inf)
        lowest = np.fmin.reduce(self._values, initial=np.inf)
        if is_blurred(lowest, highest).any():
            raise InputError(
                f"A row of {self._source} holds long integers that differ only in their last "
                "digits, which transposing would round. Save the table with variables in columns."
            )

    def _select(self, present: Sequence[str], wanted: Sequence[str]) -> None:
        position = {name: j for j, name in enumerate(present)}
        if unknown := [name for name in wanted if name not in position]:
            raise unknown_columns(f"{self._source}, transposed,", unknown, present, "columns")
        self._values = self._values[:, [position[name] for name in wanted]]
        self.feature_names = tuple(wanted)

    @property
    def origin(self) -> Origin | None:
        if not self.n_rows or not is_long_integer(self.dtype):
            return None
        return integer_origin(self._values[0].astype(np.float64))

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        for start in range(0, self.n_rows, max_rows):
            yield self._batch(slice(start, start + max_rows), labels, origin)

    def _batch(self, span: slice, labels: bool, origin: Origin | None) -> FileBatch:
        names = (self._row_names or range(self.n_rows))[span]
        row_labels = {ROW_NAMES: np.array(names, object)} if labels and self._row_names else {}
        return FileBatch(
            values=self._rows(span, origin),
            locate=lambda row: f"the row made of column {names[row]!r} of {self._source}",
            labels=row_labels,
        )

    def _rows(self, span: slice, origin: Origin | None) -> NDArray[Any]:
        values = self._values[span]
        return values.copy() if origin is None else subtract(values, origin)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Gene symbols repeat, and a model matches its variables by name."""
    counts = Counter(names)
    distinct = tuple(
        name if name and counts[name] == 1 else f"{name or 'row'}_{i}"
        for i, name in enumerate(names, 1)
    )
    if len(set(distinct)) < len(distinct):
        raise InputError("The names of the variables repeat. Give each row a name of its own.")
    return distinct


@np.errstate(all="ignore")
def _find_annotations(columns: NDArray[Any]) -> list[int]:
    """The file's columns that are no samples, such as a gene's number, start or length.

    Samples resemble each other, and these do not resemble them.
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
    if len(column) < _FEWEST_VARIABLES:
        return False
    is_whole = not (column % 1).any()
    if is_whole and (np.diff(column) > 0).all():
        return True
    neighbours = map(_correlation, map(_ranks, samples), map(_ranks, samples[1:]))
    usual_likeness = np.median(list(neighbours))
    are_related = usual_likeness > _UNRELATED and len(column) >= 2 * _FEWEST_VARIABLES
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
