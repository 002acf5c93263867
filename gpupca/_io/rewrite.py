"""Shards written again, with one list column of scores in place of their features."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpupca._errors import InputError, Option
from gpupca._io.columnar import ColumnarReader
from gpupca._io.destination import Transaction, check_destination, explain_write_errors, overwrites
from gpupca._io.parquet import ParquetReader
from gpupca._io.paths import identity
from gpupca._io.reader import FileBatch, Reader
from gpupca._io.shards import Files
from gpupca._io.urls import Location, PathName, Url, locate
from gpupca._rows.origin import SAMPLE_ROWS, Origin

# Larger batches take more memory and are no faster; smaller ones make small row groups.
_MOST_ROWS = 1 << 16
_RECORD_COPIES = 4  # derived: as read, the batch before it, as encoded and as compressed


class ScoreColumn(NamedTuple):
    """The new column, and how it is made."""

    name: str
    width: int
    dtype: np.dtype[Any]
    compute: Callable[[FileBatch], NDArray[Any]]
    origin: Origin | None
    """What to subtract from the rows as they are read."""
    row_bytes: int
    """The memory that computing takes for each row."""


def rewrite(
    files: Files, folder: PathName, column: ScoreColumn, memory: int, transaction: Transaction
) -> list[Location]:
    """Add an output for each shard to the transaction. Returns where they will be."""
    files._confirm_columns()
    root = locate(folder)
    if isinstance(root, Path):
        root = root.expanduser()
    shards = [_Shard(files, path, column) for path in files.paths]
    targets = [root / name for name in _output_names(shards)]
    for target in targets:
        with explain_write_errors(target):
            transaction.make_parents(target)
    _check_targets(targets, files.paths)
    for shard, target in zip(shards, targets, strict=True):
        with explain_write_errors(target), transaction.new(target) as temporary:
            shard.write(temporary, memory)
    return targets


def _output_names(shards: list[_Shard]) -> list[PurePosixPath]:
    """Each shard's path below the folder that holds them all."""
    paths = [_absolute(shard.path) for shard in shards]
    common = os.path.commonpath([path.parent for path in paths])
    relative = [path.relative_to(Path(common).as_posix()) for path in paths]
    names = [
        path if shard.keeps_format else path.with_suffix(".parquet")
        for shard, path in zip(shards, relative, strict=True)
    ]
    counts = Counter(names)  # a.npy and a.h5 keep their suffixes
    return [
        name if counts[name] == 1 or name == path else PurePosixPath(f"{path}.parquet")
        for name, path in zip(names, relative, strict=True)
    ]


def _absolute(path: Location) -> PurePosixPath:
    """A URL's scheme and host, and a drive, become folders."""
    parts = path.parts if isinstance(path, Url) else Path(os.path.abspath(path)).parts
    if isinstance(path, Url):
        parts = tuple(part.replace(":", "_") for part in parts)
    return PurePosixPath(
        "/", *(part.strip("\\").removesuffix(":") for part in parts if part != "..")
    )


def _check_targets(targets: list[Location], inputs: tuple[Location, ...]) -> None:
    sources = {identity(path): path for path in inputs}
    stores = [path for path in inputs if path.is_dir()]
    seen: dict[str, Location] = {}
    for target in targets:
        resolved = check_destination(target, stores)
        if resolved.exists() and identity(resolved) in sources:
            raise overwrites(target, sources[identity(resolved)])
        # Many disks ignore case.
        other = seen.setdefault(str(resolved).casefold(), target)
        if other is not target:
            raise InputError(f"Two outputs would be one file ({other}, {target}). Rename a shard.")


class _Shard:
    """One file, which becomes Parquet unless its reader has a ``new_writer`` of its own."""

    def __init__(self, files: Files, path: Location, column: ScoreColumn) -> None:
        self.path = path
        self._files = files
        self._reader: Reader = files._shards[path]
        self._column = column
        self.keeps_format = isinstance(self._reader, ParquetReader) or hasattr(
            self._reader, "new_writer"
        )
        self._features = set(files.feature_names or ())
        present = list(self._reader.label_names)
        if isinstance(self._reader, ColumnarReader):
            present = self._reader.schema.names
            # The columns of a shard without rows are known only from the others.
            owner = self._reader if self._reader.n_rows else files
            if owner.vector_column:
                self._features = {owner.vector_column}
        self._kept = [name for name in present if name not in self._features]
        # The scores take the place of the first feature.
        first = next((j for j, name in enumerate(present) if name in self._features), None)
        self._place = len(self._kept) if first is None else first
        if column.name in self._kept:
            raise InputError(
                f"{path} already has a column {column.name!r}. Give the scores another with ",
                Option("name"),
                ".",
            )

    def write(self, path: Path, memory: int) -> None:
        with ExitStack() as stack, self._files._watch.only(self.path).unchanged():
            writer = None
            for batch in self._batches(memory):
                kept = self._kept_columns(batch)
                if writer is None:
                    schema = self._schema([array.type for array in kept])
                    writer = stack.enter_context(self._new_writer(path, schema))
                cells = pa.array(self._column.compute(batch).ravel())
                scores = pa.FixedSizeListArray.from_arrays(cells, self._column.width)
                kept.insert(self._place, scores)
                writer.write_batch(pa.RecordBatch.from_arrays(kept, schema=schema))
            if writer is None:
                self._new_writer(path, self._schema([pa.null()] * len(self._kept))).close()

    def _batches(self, memory: int) -> Iterator[FileBatch]:
        reader = self._reader
        if not reader.n_rows:
            return iter(())
        row_bytes = self._column.row_bytes + _RECORD_COPIES * self._record_bytes()
        max_rows = max(1, min(_MOST_ROWS, memory // row_bytes))
        if isinstance(reader, ColumnarReader):
            read = partial(reader.records, max_rows)
            return self._files._align(reader, read, (), self._column.origin)
        read = partial(reader.batches, max_rows, labels=True)
        return self._files._align(reader, read, self._kept, self._column.origin)

    def _record_bytes(self) -> int:
        if hasattr(self._reader, "record_bytes"):
            return self._reader.record_bytes()
        if not self._kept:
            return 0
        head = next(self._reader.batches(SAMPLE_ROWS, labels=True))
        return sum(array.nbytes for array in self._kept_columns(head)) // len(head.values)

    def _kept_columns(self, batch: FileBatch) -> list[Any]:
        if batch.record is not None:
            return [batch.record[name] for name in self._kept]
        return [pa.array(batch.labels[name]) for name in self._kept]

    def _schema(self, kinds: list[Any]) -> Any:
        """``kinds`` are those of the first labels, for a format that has no types of its own."""
        column = self._column
        scores = pa.field(column.name, pa.list_(pa.from_numpy_dtype(column.dtype), column.width))
        if isinstance(self._reader, ColumnarReader):
            stored = self._reader.schema
            kept = pa.schema(map(stored.field, self._kept), _metadata(stored, self._features))
        else:
            kinds = [pa.string() if kind == pa.null() else kind for kind in kinds]
            kept = pa.schema(zip(self._kept, kinds, strict=True))
        return kept.insert(self._place, scores)

    def _new_writer(self, path: Path, schema: Any) -> Any:
        if hasattr(self._reader, "new_writer"):
            return self._reader.new_writer(path, schema)
        return pq.ParquetWriter(path, schema, use_dictionary=self._kept)


def _metadata(schema: Any, removed: set[str]) -> dict[bytes, bytes]:
    """Without what other libraries noted of the removed columns, which they would enforce."""
    metadata = dict(schema.metadata or {})
    metadata.pop(b"org.apache.spark.sql.parquet.row.metadata", None)
    if b"pandas" in metadata:
        notes = json.loads(metadata[b"pandas"])
        notes["columns"] = [each for each in notes["columns"] if each["field_name"] not in removed]
        metadata[b"pandas"] = json.dumps(notes).encode()
    if b"huggingface" in metadata:
        features = json.loads(metadata[b"huggingface"]).get("info", {}).get("features") or {}
        features = {name: kind for name, kind in features.items() if name not in removed}
        metadata[b"huggingface"] = json.dumps({"info": {"features": features}}).encode()
    return metadata
