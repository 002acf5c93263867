"""The table of file formats.

A format is a row here and a module, which is imported when such a file is met. The module has
`OPTIONS`, the keywords of `open_files` that apply, and ``open_file(path, **options)``, which
returns a `Reader`. A table of text cells has only ``TableFile(path, options)``, a `Source`.

If the format takes scores, its writer, which may be the same module, has
``write_scores(path, table)``, and if it can hold only so many, ``check_size(n_rows, n_columns)``.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gpupca._errors import InputError, require
from gpupca._io.annotated import is_anndata_store
from gpupca._io.common import option
from gpupca._io.hdf5 import Hdf5Reader
from gpupca._io.options import TableOptions
from gpupca._io.reader import Reader
from gpupca._io.urls import Location, Url
from gpupca._io.zarr import ZarrReader, is_zarr


class Format(NamedTuple):
    module: str
    """The one that reads it, in this package."""
    suffixes: tuple[str, ...]
    extra: str = ""
    """The extra that installs its libraries."""
    reads_with: tuple[str, ...] = ()
    score_suffixes: tuple[str, ...] = ()
    writer: str = ""
    """The module that writes scores, if it is another."""
    writes_with: tuple[str, ...] = ()
    holds_labels: bool = True
    may_be_compressed: bool = False
    is_table: bool = False
    """Whether its cells may be text, so that missing codes and a decimal mark apply."""
    is_columnar: bool = False
    """Whether its reader is a `ColumnarReader`."""
    reads_urls: bool = False
    """If not, a URL is downloaded first."""

    def load_reader(self, purpose: str) -> ModuleType:
        return self._load(self.module, self.reads_with, purpose)

    def load_writer(self, purpose: str) -> ModuleType:
        return self._load(self.writer or self.module, self.writes_with, purpose)

    def _load(self, module: str, libraries: Sequence[str], purpose: str) -> ModuleType:
        """Raises an error that names the extra if a library is absent."""
        for library in libraries:
            require(library, self.extra, purpose)
        return importlib.import_module(f"gpupca._io.{module}")


TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma", ".zip")
ZARR = Format("zarr", (".zarr",), "zarr", ("zarr",), reads_urls=True)
ANNDATA = Format("annotated", (".h5ad",), "anndata", ("anndata",))
HUGGING_FACE = Format("hugging_face", (), is_columnar=True)
FORMATS = (
    Format("npy", (".npy",), score_suffixes=(".npy",), holds_labels=False, reads_urls=True),
    Format(
        "tables.text",
        TEXT_SUFFIXES,
        "tables",
        ("pyarrow", "fsspec", "chardet"),
        score_suffixes=(".csv", ".tsv"),
        writer="csv_scores",
        may_be_compressed=True,
        is_table=True,
    ),
    Format(
        "parquet",
        (".parquet", ".pq"),
        "parquet",
        ("pyarrow.parquet",),
        score_suffixes=(".parquet",),
        writes_with=("pyarrow.parquet",),
        is_columnar=True,
        reads_urls=True,
    ),
    Format(
        "ipc",
        (".arrow", ".arrows", ".feather", ".ipc"),
        "parquet",
        ("pyarrow",),
        is_columnar=True,
        reads_urls=True,
    ),
    Format(
        "tables.workbook",
        (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
        "tables",
        ("python_calamine", "pyarrow"),
        score_suffixes=(".xlsx",),
        writer="xlsx_scores",
        writes_with=("openpyxl",),
        is_table=True,
    ),
    Format("safetensors", (".safetensors",), "safetensors", ("safetensors",)),
    Format("hdf5", (".h5", ".hdf5", ".hdf"), "hdf5", ("h5py",), reads_urls=True),
    ZARR,
    ANNDATA,
)


class TableDefaults(NamedTuple):
    """How a model's own tables were read. Options, and a table's plain evidence, come first."""

    missing_codes: tuple[str, ...] = ()
    decimal: str = ""
    columns: tuple[str, ...] = ()
    """The features of Parquet and Arrow data that has them all: numeric, or one of vectors."""


def format_of(path: Location) -> Format | None:
    """None for a file that gpupca does not read, and for a folder of shards."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return ZARR if suffix in ZARR.suffixes or is_zarr(path) else None
    candidates: Sequence[Format] = FORMATS
    if suffix in _COMPRESSED:
        candidates = [format for format in FORMATS if format.may_be_compressed]
        suffix = Path(path.stem).suffix.lower() or ".csv"
    return next((format for format in candidates if suffix in format.suffixes), None)


def is_table(path: Location) -> bool:
    format = format_of(path)
    return format is not None and format.is_table


def known_suffixes() -> str:
    suffixes = [suffix for format in FORMATS for suffix in format.suffixes]
    return (
        f"gpupca reads files that end in {', '.join(suffixes)}, and text tables "
        f"compressed as {', '.join(_COMPRESSED)}."
    )


def open_path(path: Location, options: Mapping[str, Any], defaults: TableDefaults) -> Reader:
    format = format_of(path)
    if format is None:
        raise InputError(f"Cannot tell the format of {path}. {known_suffixes()}")
    if isinstance(path, Path) and "array" not in options and is_anndata_store(path):
        format = ANNDATA
    module = format.load_reader(f"Reading {path}")
    _check_options(path, options, TableOptions._fields if format.is_table else module.OPTIONS)
    if isinstance(path, Url) and not format.reads_urls:
        path = path.local_copy
    if format.is_table:
        from gpupca._io.tables.table import TableReader  # It needs pyarrow.

        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        settings = TableOptions(na=defaults.missing_codes)._replace(**options)
        return TableReader(module.TableFile(path, settings), settings, defaults.decimal)
    if format.is_columnar:
        options = {"usual_columns": defaults.columns, **options}
    return module.open_file(path, **options)


def is_open_array(data: object) -> bool:
    """Whether this is stored data that its library has opened, and that is read like a file."""
    is_array = _is_instance(data, "h5py", "Dataset") or _is_instance(data, "zarr", "Array")
    return is_array or is_hugging_face(data)


def is_hugging_face(data: object) -> bool:
    """Whether this is a Dataset, or one of its columns."""
    if _is_instance(data, "datasets.arrow_dataset", "Column"):
        data = getattr(data, "source", None)
    return _is_instance(data, "datasets.arrow_dataset", "Dataset")


def open_array(stored: Any, options: Mapping[str, Any], defaults: TableDefaults) -> Reader:
    """The reader of an open h5py Dataset, Zarr array or Hugging Face dataset."""
    if is_hugging_face(stored):
        module = HUGGING_FACE.load_reader("Reading a dataset")
        _check_options("the dataset", options, module.OPTIONS)
        return module.DatasetReader(stored, usual_columns=defaults.columns, **options)
    is_hdf5 = _is_instance(stored, "h5py", "Dataset")
    if is_hdf5 and not stored:
        raise InputError("The h5py dataset's file is closed. Keep it open, or give its path.")
    source = f"the {'h5py' if is_hdf5 else 'zarr'} array {stored.name or '/'!r}"
    _check_options(source, options, {"accept_unwritten"})
    reader = Hdf5Reader if is_hdf5 else ZarrReader
    return reader(source, partial(nullcontext, stored), options.get("accept_unwritten", False))


def _is_instance(data: object, module: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def _check_options(source: object, options: Mapping[str, Any], accepted: Collection[str]) -> None:
    for name in options:
        if name not in accepted:
            raise InputError(
                option(name), f" does not apply to the format of {source}. Leave it out."
            )
