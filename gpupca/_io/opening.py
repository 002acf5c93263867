"""`open_files`: the public way to open files, with every option."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpupca._io.formats import OpenArray, TableDefaults
from gpupca._io.shards import Files, open_with_defaults
from gpupca._io.urls import PathName


def open_files(
    paths: PathName | Iterable[PathName] | OpenArray,
    *,
    array: str | None = None,
    columns: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    transpose: bool = False,
    accept_unwritten: bool = False,
    header: int | Literal["none"] | None = None,
    skip_lines: int | Sequence[int] | NDArray[np.integer[Any]] | None = None,
    na: str | float | Iterable[str | float] | None = None,
    keep_totals: bool = False,
    decimal: Literal[".", ","] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Files:
    """Open files as one matrix, to be read in batches.

    Parameters
    ----------
    paths : path or iterable of paths
        Files, globs or folders of shards, which may be fsspec URLs. Matches are taken in
        natural order, 2 before 10. ``"-"`` is a text table on standard input. An open h5py
        Dataset, Zarr array or Hugging Face dataset also works.
    array : str, optional
        Which array to read from a safetensors, HDF5 or Zarr file that holds several.
    columns : sequence of str, optional
        The numeric features, in order, or one column of vectors. Other columns become labels.
    exclude : sequence of str
        Columns to keep as labels and not analyse.
    transpose : bool
        Take each row of a file as a variable, named by the first label column. The header
        becomes the label column ``"name"``. Other options describe the file as it was saved.
    accept_unwritten : bool
        Take the rows of a .npy, HDF5 or Zarr array that seem never written as they read.
    header : int or "none", optional
        The line that holds the names. Lines above it are skipped. This and the options below
        are for text tables and workbooks, whose lines and rows count from 1.
    skip_lines : int or sequence of int, optional
        Lines to leave out.
    na : str, number or iterable of them, optional
        More codes for a missing value. Numbers match by value.
    keep_totals : bool
        Take rows that look like totals or other statistics as data.
    decimal : {".", ","}, optional
        The decimal mark.
    delimiter : str, optional
        One character, "tab" or "space".
    encoding : str, optional
        For text that is not UTF-8, UTF-16 or Windows-1252.
    sheet : str, optional
        The name of a sheet. By default, the only visible one that holds numbers.

    Returns
    -------
    Files
        What `fit`, `Model.transform` and `compress` take in place of the paths.

    Raises
    ------
    InputError
        If a file is missing or damaged, the files do not agree, or an option does not apply.
    """
    files = open_with_defaults(
        paths,
        TableDefaults(),
        array=array,
        columns=columns,
        exclude=exclude,
        transpose=transpose or None,
        accept_unwritten=accept_unwritten or None,
        header=header,
        skip_lines=skip_lines,
        na=na,
        keep_totals=keep_totals or None,
        decimal=decimal,
        delimiter=delimiter,
        encoding=encoding,
        sheet=sheet,
    )
    files._confirm_columns()
    return files
