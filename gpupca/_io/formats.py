"""The table of file formats.

A format is a row of `FORMATS` and a module, which is imported when such a file is met. The module
has `OPTIONS`, the keywords of `open_files` that apply, and ``open_file(path, options)``, which
takes them as `FileOptions` and returns a `Reader`. `Format` says what else it may have.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from gpupca._errors import InputError, require
from gpupca._io.common import option
from gpupca._io.options import FileOptions
from gpupca._io.reader import Reader
from gpupca._io.urls import Location, Url
from gpupca._rows.budget import Room


class Format(NamedTuple):
    """What must be known of a format before its module is imported."""

    module: str
    """The one that reads it, in this package."""
    suffixes: tuple[str, ...] = ()
    extra: str = ""
    """The extra that installs its libraries."""
    reads_with: tuple[str, ...] = ()
    reads_urls: bool = False
    """If not, a URL is downloaded first."""
    may_be_compressed: bool = False
    is_table: bool = False
    """Whether its cells may be text, so that missing codes and a decimal mark apply."""
    store_files: tuple[str, ...] = ()
    """If its data is a folder, the files of which any one shows that."""
    saved_as: str = ""
    """The module of another format whose files may hold this one.

    Its own module then has ``recognises(path, options)``.
    """
    classes: tuple[tuple[str, str], ...] = ()
    """The module and name of each class in which its library holds open data.

    Its module then has ``name_of(stored)`` and ``open_object(stored, options)``.
    """
    score_suffixes: tuple[str, ...] = ()
    """Those of the files that it writes.

    Its writer then has ``write_scores(path, table)``, and if it can hold only so many,
    ``check_size(n_rows, n_columns)``.
    """
    writer: str = ""
    """The module that writes scores, if it is another."""
    writes_with: tuple[str, ...] = ()
    holds_labels: bool = True

    def load_reader(self, purpose: str) -> ModuleType:
        return self._load(self.module, self.reads_with, purpose)

    def load_writer(self, purpose: str) -> ModuleType:
        return self._load(self.writer or self.module, self.writes_with, purpose)

    def _load(self, module: str, libraries: Sequence[str], purpose: str) -> ModuleType:
        """Raises an error that names the extra if a library is absent."""
        for library in libraries:
            require(library, self.extra, purpose)
        return _import(module)


TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma", ".zip")
FORMATS = (
    Format(
        module="npy",
        suffixes=(".npy",),
        reads_urls=True,
        score_suffixes=(".npy",),
        holds_labels=False,
    ),
    Format(
        module="tables.text",
        suffixes=TEXT_SUFFIXES,
        extra="tables",
        reads_with=("pyarrow", "fsspec", "chardet"),
        may_be_compressed=True,
        is_table=True,
        score_suffixes=(".csv", ".tsv"),
        writer="csv_scores",
    ),
    Format(
        module="parquet",
        suffixes=(".parquet", ".pq"),
        extra="parquet",
        reads_with=("pyarrow.parquet",),
        reads_urls=True,
        score_suffixes=(".parquet",),
        writes_with=("pyarrow.parquet",),
    ),
    Format(
        module="ipc",
        suffixes=(".arrow", ".arrows", ".feather", ".ipc"),
        extra="parquet",
        reads_with=("pyarrow",),
        reads_urls=True,
    ),
    Format(
        module="tables.workbook",
        suffixes=(".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
        extra="tables",
        reads_with=("python_calamine", "pyarrow"),
        is_table=True,
        score_suffixes=(".xlsx",),
        writer="xlsx_scores",
        writes_with=("openpyxl",),
    ),
    Format(
        module="safetensors",
        suffixes=(".safetensors",),
        extra="safetensors",
        reads_with=("safetensors",),
    ),
    Format(
        module="hdf5",
        suffixes=(".h5", ".hdf5", ".hdf"),
        extra="hdf5",
        reads_with=("h5py",),
        reads_urls=True,
        classes=(("h5py", "Dataset"),),
    ),
    Format(
        module="zarr",
        suffixes=(".zarr",),
        extra="zarr",
        reads_with=("zarr",),
        reads_urls=True,
        store_files=("zarr.json", ".zarray", ".zgroup"),
        classes=(("zarr", "Array"),),
    ),
    Format(
        module="annotated",
        suffixes=(".h5ad",),
        extra="anndata",
        reads_with=("anndata",),
        saved_as="zarr",
    ),
    Format(module="hugging_face", classes=(("datasets.arrow_dataset", "Dataset"),)),
)


class TableDefaults(NamedTuple):
    """How a model's own tables were read. Options, and a table's plain evidence, come first."""

    missing_codes: tuple[str, ...] = ()
    decimal: str = ""
    columns: tuple[str, ...] = ()
    """The features of Parquet and Arrow data that has them all: numeric, or one of vectors."""
    room: Room | None = None
    """For the numbers of text and workbooks. Without it, each pass parses them again."""


class OpenArray(Protocol):
    """An h5py Dataset or a Zarr array, to a type checker. Hugging Face's datasets are untyped."""

    @property
    def chunks(self) -> object: ...


def format_of(path: Location) -> Format | None:
    """None for a file that gpupca does not read, and for a folder of shards."""
    suffix = path.suffix.lower()
    if path.is_dir():
        for format in FORMATS:
            if format.store_files and (suffix in format.suffixes or _is_store_of(format, path)):
                return format
        return None
    candidates: Sequence[Format] = FORMATS
    if suffix in _COMPRESSED:
        candidates = [format for format in FORMATS if format.may_be_compressed]
        suffix = Path(path.stem).suffix.lower() or ".csv"
    return next((format for format in candidates if suffix in format.suffixes), None)


def is_store(path: Location) -> bool:
    """Whether this is a folder whose files together hold the data, as Zarr's do."""
    return any(_is_store_of(format, path) for format in FORMATS)


def _is_store_of(format: Format, path: Location) -> bool:
    return any((path / name).is_file() for name in format.store_files)


def is_table(path: Location) -> bool:
    format = format_of(path)
    return format is not None and format.is_table


def known_suffixes() -> str:
    suffixes = [suffix for format in FORMATS for suffix in format.suffixes]
    return (
        f"gpupca reads files that end in {', '.join(suffixes)}, and text tables "
        f"compressed as {', '.join(_COMPRESSED)}."
    )


def open_path(path: Location, given: Mapping[str, Any], defaults: TableDefaults) -> Reader:
    """The reader of one file. ``given`` are the keywords of `open_files`."""
    format = format_of(path)
    if format is None:
        raise InputError(f"Cannot tell the format of {path}. {known_suffixes()}")
    options = _file_options(given, defaults)
    for inner in FORMATS:
        if inner.saved_as == format.module and _import(inner.module).recognises(path, options):
            format = inner
    module = format.load_reader(f"Reading {path}")
    _check_applicable(path, given, module.OPTIONS)
    if isinstance(path, Url) and not format.reads_urls:
        path = path.local_copy
    if format.is_table and not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    return module.open_file(path, options)


def is_open_array(data: object) -> bool:
    """Whether this is stored data that its library has opened, and that is read like a file."""
    return _format_of_object(data) is not None


def open_array(stored: object, given: Mapping[str, Any], defaults: TableDefaults) -> Reader:
    """The reader of something for which `is_open_array` holds."""
    format = _format_of_object(stored)
    assert format is not None
    module = _import(format.module)
    # It is one array already, so there is none to choose.
    _check_applicable(module.name_of(stored), given, set(module.OPTIONS) - {"array"})
    return module.open_object(stored, _file_options(given, defaults))


def _format_of_object(data: object) -> Format | None:
    # A column of a Hugging Face dataset is read through the dataset, unless it is a nested one.
    if _is_instance(data, "datasets.arrow_dataset", "Column"):
        data = getattr(data, "source", None)
    for format in FORMATS:
        for module, name in format.classes:
            if _is_instance(data, module, name):
                return format
    return None


def _is_instance(data: object, module: str, name: str) -> bool:
    """Imports nothing: a library that is not loaded has made no object."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _import(module: str) -> ModuleType:
    return importlib.import_module(f"gpupca._io.{module}")


def _file_options(given: Mapping[str, Any], defaults: TableDefaults) -> FileOptions:
    """Leaves out unknown keywords, which `_check_applicable` refuses."""
    usual = FileOptions(
        na=defaults.missing_codes,
        usual_decimal=defaults.decimal,
        usual_columns=defaults.columns,
        room=defaults.room,
    )
    return usual._replace(**{name: given[name] for name in FileOptions._fields if name in given})


def _check_applicable(source: object, given: Collection[str], accepted: Collection[str]) -> None:
    for name in given:
        if name not in accepted:
            raise InputError(
                option(name), f" does not apply to the format of {source}. Leave it out."
            )
