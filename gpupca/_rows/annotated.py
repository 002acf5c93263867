"""AnnData: in memory, backed, or as the path of an .h5ad file or a Zarr store."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from gpupca._errors import InputError
from gpupca._io.annotated import StoredAnnData, is_anndata_store, no_matrix
from gpupca._io.changes import Watch
from gpupca._io.formats import is_open_array
from gpupca._io.hdf5 import load_filters
from gpupca._rows import dask, labels, named
from gpupca._rows.mapping import RowFunction, map_table
from gpupca._rows.prepared import map_source
from gpupca._rows.resident import open_in_memory
from gpupca._rows.source import Opening, Source
from gpupca._rows.stored import StoredSparse, open_stored, reading

OWNER = "The AnnData"


class Annotated(NamedTuple):
    """A matrix of cells by genes, with their names."""

    matrix: Any
    genes: tuple[str, ...] | None
    cells: Any = None
    """A pandas Index."""
    path: Path | None = None
    """The file or store in which the matrix lies, if it is known."""


def is_annotated(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        return path.suffix.lower() == ".h5ad" or is_anndata_store(path)
    return isinstance(data, Annotated) or named.is_anndata(data) or _is_sparse_dataset(data)


def parts_of(data: Any, needs_cells: bool) -> Annotated:
    if isinstance(data, Annotated):
        return data
    if _is_sparse_dataset(data):
        return Annotated(data, genes=None)
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data).expanduser(), needs_cells)
    matrix = data.X
    if matrix is None:
        raise no_matrix(OWNER)
    path = getattr(data, "filename", None)
    return Annotated(matrix, tuple(map(str, data.var_names)), data.obs_names, path)


def _open_path(path: Path, needs_cells: bool) -> Annotated:
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    with reading(str(path)):
        data = StoredAnnData(path)
        cells = data.read_cells().index if needs_cells else None
    return Annotated(data.matrix, data.genes, cells, path)


def _is_on_disk(matrix: Any) -> bool:
    return is_open_array(matrix) or _is_sparse_dataset(matrix)


def _is_sparse_dataset(data: Any) -> bool:
    kinds = ("CSRDataset", "CSCDataset")
    return any(labels.is_instance(data, "anndata.abc", kind) for kind in kinds)


def _open_matrix(parts: Annotated, opening: Opening) -> Source:
    matrix = parts.matrix
    if dask.is_dask(matrix):
        return dask.open_dask(matrix, opening)
    if not _is_on_disk(matrix):
        return open_in_memory(matrix, opening._replace(columns=None))
    name = OWNER
    watched = []
    if parts.path is not None:
        name = str(parts.path)
        watched = [parts.path / "X" if parts.path.is_dir() else parts.path]
    load_filters(matrix.group if _is_sparse_dataset(matrix) else matrix)
    if _is_sparse_dataset(matrix):  # its own slicing is slow, and may copy the whole twice
        with reading(name):
            group = matrix.group
            vectors = (group["data"], group["indices"], group["indptr"][...])
            matrix = StoredSparse(matrix.format, matrix.shape, *vectors)
    return open_stored(matrix, name, Watch(watched), opening)


def open_annotated(data: Any, opening: Opening) -> Source:
    parts = parts_of(data, opening.needs_index)
    if opening.columns is not None:  # a missing gene is reported before anything is loaded
        opening.columns.among(parts.genes, parts.matrix.shape[1])
    return dataclasses.replace(_open_matrix(parts, opening), names=parts.genes, index=parts.cells)


def map_annotated(function: RowFunction, data: Any) -> Any:
    """An array of the results, as for `obsm`. It is lazy if X is a Dask array."""
    parts = parts_of(data, needs_cells=False)
    matrix = parts.matrix
    function = function.for_columns(parts.genes)
    positions = None if parts.genes is None else function.positions_among(parts.genes, OWNER)
    if dask.is_dask(matrix):
        return dask.map_dask(function, matrix if positions is None else matrix[:, positions])
    if positions is None and not _is_on_disk(matrix):
        return map_table(function, matrix)
    return map_source(function, _open_matrix(parts, Opening()), positions)
