"""Any number of files, made to agree on their columns and read as one matrix."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from gpupca._errors import InputError, listed, warn
from gpupca._io.changes import Watch
from gpupca._io.common import refusal
from gpupca._io.formats import (
    OpenArray,
    TableDefaults,
    is_open_array,
    is_table,
    open_array,
    open_path,
)
from gpupca._io.options import check_options
from gpupca._io.paths import find_files
from gpupca._io.reader import FileBatch, Reader, convert, promote
from gpupca._io.transposed import TransposedReader
from gpupca._io.urls import Location, PathName
from gpupca._rows import roles
from gpupca._rows.origin import Origin
from gpupca._rows.roles import DOUBTFUL, Role, is_variable

# In fewer rows, a row number cannot be told from a measurement, so such a shard follows the
# largest. A higher limit would hide real differences between shards.
_FEW_ROWS = 10


class Files:
    """Files that are read, in order, as one matrix. Made by `open_files`.

    Attributes
    ----------
    paths : tuple of pathlib.Path
        The files, in the order of their rows. A URL is an object whose ``str`` is its address.
    n_rows : int
        The rows of all the files together.
    n_features : int
        The columns that are analysed.
    dtype : numpy.dtype
        The narrowest type for the values of every file.
    feature_names : tuple of str or None
        The names of those columns, if the files have any.
    vector_column : str
        The list column that holds the features. Empty if they are not in one.
    label_names : tuple of str
        The columns that identify rows and are not analysed.
    notes : tuple of str
        Sentences that say how the files were read.
    missing_codes : tuple of str
        The texts that were declared to mean a missing value in tables.
    decimal : str
        The decimal mark of text tables. Empty for other formats, or if nothing settles it.
    """

    def __init__(
        self,
        *,
        paths: tuple[Location, ...],
        readers: Sequence[Reader],
        options: Mapping[str, Any],
        defaults: TableDefaults,
        watch: Watch,
        notes: Sequence[str] = (),
        stored: OpenArray | None = None,
    ) -> None:
        self.paths = paths
        self._opened_from = paths if stored is None else stored
        self._shards = dict(zip(paths, readers, strict=False))
        self._options = options
        self._defaults = defaults
        self._watch = watch
        self._readers = [reader for reader in readers if reader.n_rows] or [readers[0]]
        first = self._readers[0]
        self.n_rows = sum(reader.n_rows for reader in self._readers)
        self.n_features = first.n_features
        self.dtype = promote(reader.dtype for reader in self._readers)
        self.feature_names = first.feature_names
        self.vector_column: str = getattr(first, "vector_column", "")
        self.label_names = tuple(dict.fromkeys(n for r in self._readers for n in r.label_names))
        read_notes = [note for reader in self._readers for note in reader.notes]
        self.notes = tuple(dict.fromkeys([*notes, *read_notes]))
        self._is_confirmed = False
        self._has_tables = any(is_table(path) for path in paths)
        self._parsing_seconds_per_byte = max(getattr(r, "seconds_per_byte", 0.0) for r in readers)
        self.missing_codes = _missing_codes(options, defaults) if self._has_tables else ()
        marks = {reader.decimal for reader in self._readers} - {""}
        self.decimal = marks.pop() if len(marks) == 1 else ""

    def __repr__(self) -> str:
        where = listed(self.paths, 3) or "an open array"
        return f"<Files: {self.n_rows:,} x {self.n_features:,} {self.dtype} in {where}>"

    @property
    def other_names(self) -> tuple[str, ...]:
        """The columns that `select` takes besides the named features: labels and lists."""
        lists = getattr(self._readers[0], "list_names", ())
        return (*self.label_names, *lists)

    def _confirm_columns(self) -> None:
        """Stop at a doubtful column, and warn of surprising labels.

        This waits until the rows are wanted, because `select` may yet settle the columns.
        """
        if self._is_confirmed:
            return
        found = {name: role for reader in self._readers for name, role in reader.roles.items()}
        if doubts := self._doubts():
            name, role = next(iter(doubts.items()))
            raise refusal(
                f"Column {name!r} of {listed(self.paths, 1)} {role.value}, so it may be a variable "
                "or a label.",
                "Keep it as a label with {exclude}, or name the variables with {columns}.",
                exclude=[*self._options.get("exclude", ()), *doubts],
            )
        self._is_confirmed = True
        surprising = {name: role for name, role in found.items() if role not in roles.EXPECTED}
        for note in roles.explain_labels(surprising):
            warn(f"{note} They are not analysed.")

    def _doubts(self) -> dict[str, roles.Role]:
        return {
            name: role
            for reader in self._readers
            for name, role in reader.roles.items()
            if role in roles.DOUBTFUL
        }

    @cached_property
    def buffer_bytes(self) -> int:
        """About the memory that decoding chunks or pages takes, however small the batches are."""
        with self._watch.unchanged():
            return max((r.buffer_bytes for r in self._readers if r.n_rows), default=0)

    @cached_property
    def origin(self) -> Origin | None:
        """What to give `batches` so that long integers and decimals keep their digits.

        A float64 vector with a typical value of each such column and 0 for the others. None if
        the values lose nothing as they are, which is usual.
        """
        if self.dtype != np.float64 or not self.n_rows:
            return None
        origin = np.zeros(self.n_features)
        for reader in self._readers:
            try:
                own = reader.origin
            except InputError:  # A file that was rewritten also looks damaged.
                self._watch.check()
                raise
            if own is not None:
                origin = np.where(origin == 0, own[self._order(reader)], origin)
        origin.flags.writeable = False
        return origin if origin.any() else None

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: ArrayLike | None = None
    ) -> Iterator[FileBatch]:
        """One pass over the rows, at most ``max_rows`` at a time, with their labels if asked.

        With an ``origin``, one float64 for each feature, the values are the float64 differences
        from it. It is subtracted from the stored values, before any rounding.
        """
        self._confirm_columns()
        if max_rows < 1:
            raise InputError(f"max_rows must be at least 1, not {max_rows}.")
        if origin is not None:
            origin = np.asarray(origin, np.float64)
            if origin.shape != (self.n_features,) or not np.isfinite(origin).all():
                raise InputError(f"origin must be {self.n_features} finite numbers, one a feature.")
        with self._watch.unchanged():
            for reader in self._readers:
                read = partial(reader.batches, max_rows, labels=labels)
                yield from self._align(reader, read, self.label_names if labels else (), origin)

    def _align(
        self,
        reader: Reader,
        read: Callable[..., Iterator[FileBatch]],
        label_names: Sequence[str],
        origin: Origin | None,
    ) -> Iterator[FileBatch]:
        """What ``read(origin=...)`` gives of one shard, in the order and type of them all."""
        order = self._order(reader)
        own_origin = None
        if origin is not None:
            own_origin = np.empty_like(origin)
            own_origin[order] = origin
        for batch in read(origin=own_origin):
            values = convert(batch, self.dtype) if origin is None else batch.values
            row_labels = {
                name: batch.labels[name] if name in batch.labels else np.full(len(values), None)
                for name in label_names
            }
            yield FileBatch(
                values=values[:, order],
                locate=batch.locate,
                labels=row_labels,
                origin=origin,
                record=batch.record,
            )

    def _order(self, reader: Reader) -> list[int] | slice:
        """Where each feature is among the reader's."""
        if not self.feature_names or reader.feature_names == self.feature_names:
            return slice(None)
        position = {name: j for j, name in enumerate(reader.feature_names or ())}
        return [position[name] for name in self.feature_names]

    def select(self, names: Iterable[str]) -> Files:
        """New `Files` for these files, with exactly the named feature columns, in this order.

        Files whose columns have no names are returned unchanged.
        """
        names = tuple(names)
        is_unnamed = self.feature_names is None and not set(names) <= set(self.other_names)
        if is_unnamed:
            return self
        if names in (self.feature_names, (self.vector_column,)) and not self._doubts():
            self._is_confirmed = True
            return self
        if self._options.get("transpose"):  # `columns` and `exclude` are about the file's own.
            options = {**self._options, "variables": names}
        else:
            exclude = [name for name in self._options.get("exclude", ()) if name not in names]
            options = {**self._options, "columns": names, "exclude": exclude}
        with self._watch.unchanged():
            return open_with_defaults(self._opened_from, self._defaults, **options)

    def _with_defaults(self, defaults: TableDefaults) -> Files:
        has_same_codes = _missing_codes(self._options, defaults) == self.missing_codes
        has_same_mark = "decimal" in self._options or defaults.decimal in ("", self.decimal)
        if not self._has_tables or (has_same_codes and has_same_mark):
            return self
        with self._watch.unchanged():
            return open_with_defaults(self._opened_from, defaults, **self._options)


def open_with_defaults(
    paths: PathName | Iterable[PathName] | OpenArray | Files,
    defaults: TableDefaults,
    /,
    **options: Any,
) -> Files:
    """`open_files`, with defaults for tables. Files that are already open keep their options."""
    if isinstance(paths, Files):
        return paths._with_defaults(defaults)
    options = check_options(options)
    if is_open_array(paths):
        reader = open_array(paths, options, defaults)
        return Files(
            paths=(),
            readers=[reader],
            options=options,
            defaults=defaults,
            watch=Watch(()),
            stored=cast(OpenArray, paths),
        )
    found, notes = find_files(cast("PathName | Iterable[PathName]", paths))
    # The reader of a Zarr store watches only its own array's folder.
    watch = Watch(path for path in found if not path.is_dir())
    readers = {path: _open_shard(path, options, defaults) for path in found}
    largest = max(found, key=lambda path: readers[path].n_rows)
    lead = readers[largest]
    if lead.n_rows and not lead.n_features:
        raise InputError(f"{largest} has rows but no columns. Give a file with some features.")
    features = () if options.get("transpose") else _shared_features(readers.values(), lead)
    for path, reader in readers.items():
        if reader.n_rows and _should_follow(reader, features, lead):
            readers[path] = open_path(path, {**options, "columns": features}, defaults)
    for path, reader in readers.items():
        if reader.n_rows:
            _check_alike(path, reader, largest, readers[largest])
    files = Files(
        paths=found,
        readers=list(readers.values()),
        options=options,
        defaults=defaults,
        watch=watch,
        notes=notes,
    )
    if set(options.get("columns", ())) == set(files.feature_names or [None]):
        files.feature_names = options["columns"]
    return files


def _open_shard(path: Location, options: Mapping[str, Any], defaults: TableDefaults) -> Reader:
    options = dict(options)
    transpose = options.pop("transpose", False)
    variables = options.pop("variables", None)
    reader = open_path(path, options, defaults)
    if not transpose:
        return reader
    return TransposedReader(path.name, reader, variables, "columns" in options)


def _missing_codes(options: Mapping[str, Any], defaults: TableDefaults) -> tuple[str, ...]:
    return tuple(options.get("na", defaults.missing_codes))


def _shared_features(readers: Collection[Reader], lead: Reader) -> tuple[str, ...]:
    """The variables of all the shards together. ``lead`` is the one with the most rows."""
    long_enough = [reader for reader in readers if reader.n_rows >= min(_FEW_ROWS, lead.n_rows)]
    numbering = {
        name
        for reader in long_enough
        for name, role in reader.roles.items()
        if role is Role.ROW_NUMBERS
    }
    filled = {name for reader in readers for name in reader.feature_names or ()}
    if Role.EMPTY not in lead.roles.values() and not numbering:
        return lead.feature_names or ()
    return tuple(
        name
        for name, role in lead.roles.items()
        if name not in numbering and (is_variable(role) or (role is Role.EMPTY and name in filled))
    )


def _should_follow(reader: Reader, features: tuple[str, ...], lead: Reader) -> bool:
    """Whether a shard differs from the rest only where its own rows say too little."""
    if not reader.feature_names or not features or set(reader.roles) != set(lead.roles):
        return False
    different = set(reader.feature_names) ^ set(features)
    if reader.n_rows < _FEW_ROWS and reader is not lead:
        is_counting = any(reader.roles.get(name) is Role.COUNTING for name in features)
        return bool(different) or is_counting
    return bool(different) and all(
        reader.roles[name] in (Role.EMPTY, *DOUBTFUL) for name in different
    )


def _check_alike(path: Location, reader: Reader, lead_path: Location, lead: Reader) -> None:
    ours, theirs = reader.feature_names, lead.feature_names
    if (ours is None) != (theirs is None):
        named, unnamed = (lead_path, path) if ours is None else (path, lead_path)
        raise InputError(
            f"{named} names its features and {unnamed} does not, so they cannot be matched. "
            "Save every shard in the same way."
        )
    if different := sorted(set(ours or ()) ^ set(theirs or ())):
        raise refusal(
            f"{path} and {lead_path} have different features: only one of them has "
            f"{listed(map(repr, different))} as numbers.",
            "Name the shared columns with {columns}, or leave the odd file out.",
        )
    if reader.n_features != lead.n_features:
        raise InputError(
            f"{path} has {reader.n_features} features, but {lead_path} has {lead.n_features}. "
            "Every shard must have the same width: leave the odd file out."
        )
