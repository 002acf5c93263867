"""AnnData: in memory, backed, or as the path of an .h5ad file or a Zarr store."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpupca._errors import InputError
from gpupca._io.annotated import StoredAnnData, is_anndata_store, no_matrix
from gpupca._io.changes import Watch
from gpupca._io.formats import is_open_array
from gpupca._io.hdf5 import load_filters
from gpupca._io.stored import StoredSparse, explaining_damage, open_stored
from gpupca._rows import dask, in_memory, labels, named
from gpupca._rows.derived import with_columns
from gpupca._rows.layout import Layout
from gpupca._rows.source import Source

OWNER = "The AnnData"


@dataclass(frozen=True)
class Annotated:
    """A matrix of cells by genes, with their names."""

    matrix: Any
    genes: tuple[str, ...] | None
    cells: Any = None
    """A pandas Index."""
    path: Path | None = None
    """The file or store in which the matrix lies, if it is known."""


def matches(data: Any, layout: Layout) -> bool:
    return is_annotated(data)


def open_rows(data: Any, layout: Layout) -> Source:
    """Results for its rows come back as an array, as for `obsm`."""
    parts = parts_of(data, needs_cells=layout.weights is not None)
    if layout.expected is None:
        if layout.columns is not None:  # a missing gene is reported before anything is loaded
            layout.columns.among(parts.genes, parts.matrix.shape[1])
        return _open_matrix(parts, layout)._replace(names=parts.genes, row_labels=parts.cells)
    expected = layout.expected.among(parts.genes)
    positions = None if parts.genes is None else expected.positions_among(parts.genes, OWNER)
    source = _open_matrix(parts, Layout())._replace(names=parts.genes)
    return source if positions is None else with_columns(source, positions)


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
    with explaining_damage(str(path)):
        data = StoredAnnData(path)
        cells = data.read_cells().index if needs_cells else None
    return Annotated(data.matrix, data.genes, cells, path)


def _is_on_disk(matrix: Any) -> bool:
    return is_open_array(matrix) or _is_sparse_dataset(matrix)


def _is_sparse_dataset(data: Any) -> bool:
    kinds = ("CSRDataset", "CSCDataset")
    return any(labels.is_instance(data, "anndata.abc", kind) for kind in kinds)


def _open_matrix(parts: Annotated, layout: Layout) -> Source:
    matrix = parts.matrix
    if dask.is_dask(matrix):
        return dask.open_rows(matrix, layout)
    if not _is_on_disk(matrix):
        return in_memory.open_rows(matrix, layout._replace(columns=None))
    name = OWNER
    watched = []
    if parts.path is not None:
        name = str(parts.path)
        watched = [parts.path / "X" if parts.path.is_dir() else parts.path]
    load_filters(matrix.group if _is_sparse_dataset(matrix) else matrix)
    if _is_sparse_dataset(matrix):  # its own slicing is slow, and may copy the whole twice
        with explaining_damage(name):
            group = matrix.group
            vectors = (group["data"], group["indices"], group["indptr"][...])
            matrix = StoredSparse(matrix.format, matrix.shape, *vectors)
    return open_stored(matrix, name, Watch(watched), layout)
