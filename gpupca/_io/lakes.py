"""Tables that keep Parquet files after their rows were deleted or rewritten."""

from __future__ import annotations

import functools
from pathlib import Path

from gpupca._errors import InputError, require
from gpupca._io.common import reading
from gpupca._io.urls import Location, underlying

_DELTA = "Delta"
# The folder in which each kind of table records which of its files are live.
_LOGS = {_DELTA: "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata"}
_SCAN = "In Python, gpupca.fit also takes the table as a lazy frame, such as polars.scan_delta's."


class Lakes:
    """Reads each table's log once, so that all its files are of one version."""

    def __init__(self) -> None:
        self._table_of = functools.cache(_table_of)
        self._live_files = functools.cache(_live_files)

    def files_in(self, folder: Location) -> list[Path] | None:
        """The live files of a local Delta table. None for any other folder."""
        if not isinstance(folder, Path) or not (folder / _LOGS[_DELTA]).is_dir():
            return None
        root = folder.resolve()
        files = [folder / file.relative_to(root) for file in self._live_files(root)]
        if not files:
            raise InputError(f"The Delta table {folder} is empty. Give one that has rows.")
        return files

    def is_retired(self, file: Location, is_named: bool) -> bool:
        """Whether a table no longer counts this file. ``is_named`` if no glob or folder gave it."""
        file = underlying(file)
        if file.suffix.lower() != ".parquet" or (is_named and not isinstance(file, Path)):
            return False
        file = file.resolve() if isinstance(file, Path) else file
        table = self._table_of(file.parent)
        if table is None:
            return False
        kind, root = table
        # Even a named file is looked up, since a shell may have expanded a glob.
        if kind == _DELTA and isinstance(root, Path):
            return file not in self._live_files(root)
        if is_named:
            return False
        raise InputError(
            f"{file} belongs to the {kind} table {root}, which keeps files after their rows are "
            f"deleted. Give a list of its live files. {_SCAN}"
        )


def _table_of(folder: Location) -> tuple[str, Location] | None:
    """The kind and the root of the table to which this folder's files belong."""
    if folder.name in _LOGS.values():
        return None
    for kind, log in _LOGS.items():
        if (folder / log).exists() and (kind != "Iceberg" or _is_iceberg_log(folder / log)):
            return kind, folder
    # Looking above a URL costs requests, so it is done only from the folders that tables make.
    may_be_inside = isinstance(folder, Path) or "=" in folder.name or folder.name == "data"
    return _table_of(folder.parent) if may_be_inside and folder.parent != folder else None


def _is_iceberg_log(folder: Location) -> bool:
    return folder.is_dir() and any(f.name.endswith(".metadata.json") for f in folder.iterdir())


def _live_files(root: Path) -> frozenset[Path]:
    deltalake = require("deltalake", "delta", f"Telling the live files of the Delta table {root}")
    with reading(root, "a Delta table"):
        table = deltalake.DeltaTable(root)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"The Delta table {root} renames its files' columns. {_SCAN}")
        if any(batch.num_rows for batch in table.deletion_vectors()):
            raise InputError(
                f"The Delta table {root} marks rows as deleted within its files. {_SCAN}"
            )
        return frozenset(map(Path, table.file_uris()))
