"""`open_files`: the public way to open files, with every option."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from gpupca._io.formats import TableDefaults, is_open_array
from gpupca._io.shards import Files, open_with_defaults
from gpupca._io.urls import PathName


def open_files(
    paths: PathName | Iterable[PathName],
    *,
    array: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    transpose: bool = False,
    accept_unwritten: bool = False,
    **table_options: Any,
) -> Files:
    """Open files as one matrix, to be read in batches.

    Parameters
    ----------
    paths : path or iterable of paths
        Files, globs or folders of shards, which may be fsspec URLs. Matches are taken in natural
        order, 2 before 10. ``"-"`` is a text table on standard input. An open h5py Dataset, Zarr
        array or Hugging Face dataset also works.
    array : str, optional
        Which array to read from a safetensors, HDF5 or Zarr file that holds several.
    columns : sequence of str, optional
        The numeric features, in order, or one column of vectors. Other columns become labels.
    exclude : sequence of str
        Columns to keep as labels and not analyse.
    transpose : bool
        Take each row of a file as a variable, named by the first label column. The header becomes
        the label column ``"name"``. Other options describe the file as it was saved.
    accept_unwritten : bool
        Take the rows of a .npy, HDF5 or Zarr array that seem never written as they read.
    **table_options
        How to read text tables and workbooks. Lines and sheet rows count from 1.

        header : int or "none"
            The line that holds the names. Lines above it are skipped.
        skip_lines : sequence of int
            Lines to leave out.
        na : sequence of str or numbers
            More codes for a missing value. Numbers match by value.
        keep_totals : bool
            Take rows that look like totals or other statistics as data.
        decimal : {".", ","}
            The decimal mark.
        delimiter : str
            One character, ``"tab"`` or ``"space"``.
        encoding : str
            For text that is not UTF-8, UTF-16 or Windows-1252.
        sheet : str
            By default, the only visible sheet that holds numbers.

    Returns
    -------
    Files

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
        **table_options,
    )
    files._confirm_columns()
    return files


def open_stored(stored: Any) -> Files | None:
    """Wrap an open h5py Dataset or Zarr array. None for anything else."""
    return open_files(stored) if is_open_array(stored) else None
