"""A netCDF file of one variable, which xarray opens and decodes."""

from __future__ import annotations

import os
from typing import Any

from gpupca._errors import InputError, require
from gpupca._io.common import reading
from gpupca._io.urls import Url, locate
from gpupca._rows import fields
from gpupca._rows.layout import Layout
from gpupca._rows.source import Source

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")


def matches(data: Any, layout: Layout) -> bool:
    return isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(SUFFIXES)


def open_rows(path: Any, layout: Layout) -> Source:
    xarray = require("xarray", "xarray", f"Reading {path}")
    local = locate(path)
    if isinstance(local, Url):
        local = local.local_copy
    if not local.is_file():
        raise InputError(
            f"{path} is not a file. Check the path. For several files, pass a variable of "
            "xarray.open_mfdataset."
        )
    # The cells' bounds then count as coordinates. The values stay on disk until they are read.
    with reading(local, "a netCDF file"), xarray.open_dataset(local, decode_coords="all") as file:
        return fields.open_rows(fields.only_variable(file, str(path)), layout)
