"""From paths, globs, folders and the tables of data lakes to files."""

from __future__ import annotations

import atexit
import functools
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from gpupca._errors import InputError, listed, require
from gpupca._io.common import reading
from gpupca._io.formats import format_of, known_suffixes
from gpupca._io.npy import holds_scores
from gpupca._io.urls import Location, PathName, Url, locate, underlying
from gpupca._io.web import address_of

# What Spark, Delta Lake and macOS leave among shards. The folders hold copies of rows.
_NOT_SHARDS = {
    "_temporary",
    "_delta_log",
    "_change_data",
    "_spark_metadata",
    "_SUCCESS",
    "__MACOSX",
}

_DELTA = "Delta"
# The folder in which each kind of table records which of its files are live.
_LOGS = {_DELTA: "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata"}
_SCAN = "In Python, gpupca.fit also takes the table as a lazy frame, such as polars.scan_delta's."


def find_files(paths: PathName | Iterable[PathName]) -> tuple[tuple[Location, ...], list[str]]:
    """The files that ``paths`` names, in order and each once, and notes on those left out."""
    found: dict[object, Location] = {}
    notes: list[str] = []
    scores: list[Location] = []
    lakes = _LakeTables()
    for name in [paths] if isinstance(paths, str | os.PathLike | Url) else paths:
        if not isinstance(name, str | os.PathLike | Url) or name == "":
            raise InputError(f"{name!r:.60} is not a path. Give files, folders or globs.")
        with reading(name, "a path"):
            files = _each_once(_live_files_at(name, lakes, notes), notes)
            earlier_scores = [key for key, file in files.items() if holds_scores(file)]
        if len(earlier_scores) == len(files):
            scores += files.values()
        else:
            notes += [f"Skipped {files.pop(key)}, which holds scores." for key in earlier_scores]
        for key, file in files.items():
            if key in found:
                alias = "" if file == found[key] else f", once as {found[key]}"
                raise InputError(
                    f"{file} is named twice{alias}, which would double its rows. Drop one."
                )
            found[key] = file
    if not found:
        raise InputError("The list of files is empty. Give at least one file, folder or glob.")
    if 0 < len(scores) < len(found):
        raise InputError(
            f"{scores[0]} holds scores that gpupca wrote, and the other files do not. Leave it out."
        )
    return tuple(found.values()), notes


def identity(file: Location) -> object:
    """A key for a file that exists, which is equal under each of its names."""
    file = underlying(file)
    if isinstance(file, Url):
        return address_of(file.key) if file.is_web else file
    status = file.stat()
    # Some network drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file)


def _live_files_at(name: PathName, lakes: _LakeTables, notes: list[str]) -> list[Location]:
    files = [file for match in _matches(name) for file in _files_at(match, lakes)]
    is_named = files == [locate(name)]
    live = [file for file in files if not lakes.is_retired(file, is_named)]
    if not live:
        raise InputError(
            f"{files[0]} lies in a Delta table that no longer counts its rows. Give the table's "
            "folder, which stands for its live files."
        )
    if retired := len(files) - len(live):
        notes.append(f"Files of {name} skipped, as their Delta table has removed them: {retired}.")
    return live


def _is_linked(file: Location) -> bool:
    return isinstance(file, Path) and any(map(Path.is_symlink, [file, *file.parents]))


def _each_once(files: list[Location], notes: list[str]) -> dict[object, Location]:
    """By identity, whatever links lead to them. A file keeps the place of its real name."""
    kept: dict[object, Location] = {}
    for file in sorted(files, key=_is_linked):
        key = identity(file)
        if kept.setdefault(key, file) != file:
            notes.append(f"Skipped {file}, which is the same file as {kept[key]}.")
    keys = {file: key for key, file in kept.items()}
    return {keys[file]: file for file in files if file in keys}


def _copy_standard_input() -> Path:
    """A table is read several times, and a pipe only once."""
    folder = tempfile.mkdtemp(prefix="gpupca-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, "stdin.csv")
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return path


def _matches(name: PathName) -> list[Location]:
    if name == "-":
        return [_copy_standard_input()]
    path = locate(name)
    if isinstance(path, Url):
        return _url_matches(path)
    if not path.exists():
        path = Path(os.path.expanduser(path))
    if path.exists():
        return [path]
    # The folders that exist are literal too, whatever brackets their names have.
    root = next((parent for parent in path.parents if parent.exists()), Path())
    pattern = str(path.relative_to(root))
    ignored = _NOT_SHARDS.difference(path.parts)
    matches = _shards(
        root / match
        for match in glob.glob(pattern, root_dir=root, recursive=True)
        if ignored.isdisjoint(Path(match).parts)
    )
    if not matches:
        raise InputError(
            f"No file matches {name}. Check the name against what is in {root.absolute()}."
        )
    return matches


def _url_matches(pattern: Url) -> list[Location]:
    urls = pattern.matches()
    if urls == [pattern]:
        return [pattern]
    ignored = _NOT_SHARDS.difference(pattern.parts)

    def is_wanted(url: Location) -> bool:
        # Unlike Python's glob, fsspec's enters hidden folders.
        is_hidden = any(name.startswith(".") for name in set(url.parts).difference(pattern.parts))
        return ignored.isdisjoint(url.parts) and not is_hidden

    matches = _shards(filter(is_wanted, urls))
    if not matches:
        raise InputError(f"No file matches {pattern}. Check the address, and your access to it.")
    return matches


def _files_at(path: Location, lakes: _LakeTables) -> list[Location]:
    if not path.is_dir() or format_of(path):
        return [path]
    files = _shards(lakes.files_in(path) or path.iterdir())
    if any(file.name == "dataset_info.json" for file in files):
        # Hugging Face keeps the results of map and shuffle beside the dataset's own rows.
        files = [file for file in files if not file.name.startswith("cache-")]
    formats = {file: kind for file in files if (kind := format_of(file))}
    if not formats:
        raise InputError(
            f"The folder {path} holds no data file. {known_suffixes()} For files in its "
            f"subfolders, give a glob such as '{path / '**' / '*.parquet'}'."
        )
    examples = {
        file.suffix.lower() if kind.is_table else kind: file for file, kind in formats.items()
    }
    if len(examples) > 1:
        raise InputError(
            f"The folder {path} mixes formats ({listed(f.name for f in examples.values())}). "
            f"Choose the shards with a glob such as '{path}/*{next(iter(formats)).suffix}'."
        )
    return list(formats)


def _shards(paths: Iterable[Location]) -> list[Location]:
    """In natural order (2 before 10), without hidden files and Excel's lock files."""

    def natural(path: Location) -> tuple[list[str | int], tuple[str, ...]]:
        pieces = re.split(r"(\d+)", str(path).casefold())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.parts

    return sorted((path for path in paths if not path.name.startswith((".", "~$"))), key=natural)


class _LakeTables:
    """Delta, Hudi and Iceberg tables, which keep files whose rows were deleted or rewritten.

    Each table's log is read once, so that all its files are of one version.
    """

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
