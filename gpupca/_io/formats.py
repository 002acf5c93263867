"""The reader for each format, and the options that it takes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gpupca._errors import InputError, require
from gpupca._io.common import option
from gpupca._io.flat import open_npy, open_safetensors
from gpupca._io.hdf5 import Hdf5Reader, open_hdf5
from gpupca._io.paths import format_of
from gpupca._io.reader import Reader
from gpupca._io.zarr import ZarrReader, open_zarr

_STORE_OPTIONS = {"array", "accept_unwritten"}


class TableDefaults(NamedTuple):
    """How a model's own tables were read. Options, and a table's plain evidence, come first."""

    missing_codes: tuple[str, ...] = ()
    decimal: str = ""


def open_path(path: Path, options: Mapping[str, Any], defaults: TableDefaults) -> Reader:
    kind = format_of(path)
    if kind == "table":
        from gpupca._io.tables import open_table

        _check_options(path, options, set(options) - _STORE_OPTIONS)
        return open_table(path, defaults.decimal, **{"na": defaults.missing_codes, **options})
    if kind == "Parquet":
        _check_options(path, options, {"columns", "exclude"})
        require("pyarrow.parquet", "parquet", f"Reading {path}")
        from gpupca._io.parquet import ParquetReader

        return ParquetReader(path, **options)
    if kind == "npy":
        _check_options(path, options, set())
        return open_npy(path)
    if kind == "safetensors":
        _check_options(path, options, {"array"})
        return open_safetensors(path, **options)
    _check_options(path, options, _STORE_OPTIONS)
    return (open_hdf5 if kind == "HDF5" else open_zarr)(path, **options)


def is_open_array(data: object) -> bool:
    return _is_instance(data, "h5py", "Dataset") or _is_instance(data, "zarr", "Array")


def open_array(stored: Any, options: Mapping[str, Any]) -> Reader:
    """The reader of an open h5py Dataset or Zarr array."""
    is_hdf5 = _is_instance(stored, "h5py", "Dataset")
    if is_hdf5 and not stored:
        raise InputError("The h5py dataset's file is closed. Keep it open, or give its path.")
    source = f"the {'h5py' if is_hdf5 else 'zarr'} array {stored.name or '/'!r}"
    _check_options(source, options, {"accept_unwritten"})
    reader = Hdf5Reader if is_hdf5 else ZarrReader
    return reader(source, partial(nullcontext, stored), options.get("accept_unwritten", False))


def _is_instance(data: object, module: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def _check_options(source: object, options: Mapping[str, Any], accepted: set[str]) -> None:
    for name in options:
        if name not in accepted:
            raise InputError(
                option(name), f" does not apply to the format of {source}. Leave it out."
            )
